//! A server on a real PostgreSQL.

mod connecting;
mod pooler;
mod restoring;

use nix::sys::signal::Signal;
use trainyard_scratch_postgres::Postgres;

use crate::yard::{Lab, Yard, assert_contains, outcome, signal, text, until};

fn head(database: &str) -> Yard {
    Yard::without_gpus().with(&[("TRAINYARD_DATABASE", database)])
}

/// Starts a server and ends it again. Gives what it said if it would not start.
fn verdict(yard: &Yard) -> Result<(), String> {
    let server = yard.start(&["server", "--listen", "127.0.0.1:0"]);
    let is_up = until("a verdict", || match yard.run(&["daemon", "status"]).code {
        Some(0) => Some(true),
        _ => (!crate::yard::is_alive(server.pid())).then_some(false),
    });
    if is_up { Ok(()) } else { Err(server.finish().stderr) }
}

fn until_it_serves(yard: &Yard) {
    until("the server to serve", || (yard.run(&["ls"]).code == Some(0)).then_some(()));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_second_server_waits_and_then_takes_over_with_jobs_running() {
    let postgres = Postgres::create();
    let mut lab = Lab::on(head(&postgres.database("lab")), "127.0.0.1:0");
    let _node = lab.join("a", 1, &[]);
    let running = lab.running("a", &lab.anywhere(&["--setup", "echo before"]), "echo after; exit 7");
    let queued = lab.submit(&lab.anywhere(&[]), "echo ran >>runs");
    until("the first line", || (lab.ok(&["logs", &running]) == "before\n").then_some(()));

    // One shares the first one's state folder and waits for that. The other, as if on another host, waits in the database.
    let beside = lab.start_server();
    beside.until_printed("another server or daemon is active");
    drop(beside);
    std::fs::write(lab.home.join("config.toml"), "[node]\nname = 'second'").unwrap();
    let second = lab.start_server();
    second.until_printed("another server is active on the database");
    lab.configure("");

    postgres.stop();
    postgres.start();
    until_it_serves(&lab);
    assert_eq!(lab.daemon_pid(), lab.server.pid(), "the first keeps its place through a restart of the database");

    lab.server.kill();
    second.until_printed("listens on");
    lab.server = second;
    std::fs::write(lab.home.join("config.toml"), "[node]\nname = 'second'").unwrap();
    lab.release("a");
    assert_eq!([&running, &queued].map(|id| outcome(&lab.finished(id))), ["failed exit 7", "succeeded 0"]);
    assert_eq!((lab.ok(&["logs", &running]).as_str(), lab.written("runs").as_str()), ("before\nafter\n", "ran\n"));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_server_that_was_replaced_while_it_hung_ends_without_a_commit() {
    let postgres = Postgres::create();
    let url = postgres.database("lab");
    let first = Lab::on(head(&url), "127.0.0.1:0");
    signal(first.server.pid(), Signal::SIGSTOP);
    postgres.sql("lab", "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = 'trainyard'");
    let second = Lab::on(head(&url), "127.0.0.1:0");
    signal(first.server.pid(), Signal::SIGCONT);
    assert_ne!(first.run(&["submit", "--", "true"]).code, Some(0));
    first.server.until_printed("another server has taken over");
    assert_eq!(second.submit(&[], "true"), "1");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_daemon_rides_out_its_database_and_so_does_a_wait() {
    let postgres = Postgres::create();
    let yard = Yard::with_gpus(1);
    yard.configure(&format!(
        "[server]\ndatabase = '{}'",
        postgres.database("lab").replace("postgres@", "postgres:hush@")
    ));
    let id = yard.running("a", &["--setup", "echo up"], "exit 7");
    let queued = yard.submit(&[], "true");
    let follower = yard.start(&["logs", "-f", &id]);
    follower.until_printed("up");
    postgres.stop();
    assert_contains(&yard.run(&["cancel", &id]).fails(1), "the database is unreachable");
    let status = yard.json(&["daemon", "status"]);
    assert!(text(&status["warnings"][0]["kind"]) == "storage" && !status.to_string().contains("hush"), "{status}");

    yard.release("a");
    postgres.start();
    follower.finish().ok();
    assert_eq!([id, queued].map(|id| outcome(&yard.finished(&id))), ["failed exit 7", "succeeded 0"]);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn sslmode_means_what_it_does_to_libpq() {
    let postgres = Postgres::create();
    let url = postgres.database("lab");
    let try_with = |url: &str| {
        let yard = head(url);
        let server = yard.start(&["server", "--listen", "127.0.0.1:0"]);
        let is_up = until("a verdict", || match yard.run(&["daemon", "status"]).code {
            Some(0) => Some(true),
            _ => (!crate::yard::is_alive(server.pid())).then_some(false),
        });
        if is_up {
            postgres.sql("lab", "SELECT bool_or(ssl) FROM pg_stat_ssl JOIN pg_stat_activity USING (pid) WHERE application_name = 'trainyard'")
        } else {
            server.finish().stderr
        }
    };
    assert_eq!(try_with(&url), "f\n");
    assert_contains(&try_with(&format!("{url}?sslmode=require")), "does not support TLS");
    assert_contains(&try_with(&format!("{url}?sslmode=on")), "sslmode is one of");
    assert_contains(&try_with(&format!("{url}2")), r#"database "lab2" does not exist"#);

    let sign = "key='-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes'
        for name in ca other; do openssl req -x509 $key -subj /CN=$name -keyout $name.key -out $name.pem; done
        openssl req -x509 $key -subj /CN=db -keyout data/server.key -out data/server.crt -CA ca.pem -CAkey ca.key \\
            -addext subjectAltName=DNS:localhost -addext basicConstraints=CA:FALSE
        echo ssl = on >>data/postgresql.conf";
    postgres.run("sh", &["-ec", sign]);
    postgres.stop();
    postgres.start();
    let root = |name: &str| format!("sslrootcert={}/{name}.pem", postgres.folder().display());
    let cases = [
        (format!("{url}?sslmode=disable"), "f\n"),
        (url.clone(), "t\n"),
        (format!("{url}?sslmode=require"), "t\n"),
        (format!("{url}?sslmode=verify-ca&{}", root("ca")), "t\n"),
        (format!("{url}?sslmode=verify-full&{}", root("ca")).replace("127.0.0.1", "localhost"), "t\n"),
    ];
    for (url, expected) in cases {
        assert_eq!(try_with(&url), expected, "{url}");
    }
    assert_contains(&try_with(&format!("{url}?sslmode=verify-full&{}", root("ca"))), "not valid for name");
    assert_contains(&try_with(&format!("{url}?sslmode=verify-ca&{}", root("other"))), "UnknownIssuer");
}
