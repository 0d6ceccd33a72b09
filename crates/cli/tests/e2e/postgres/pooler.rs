//! Through a real pgbouncer.

use std::net::TcpListener;

use nix::sys::signal::Signal;
use trainyard_scratch_postgres::Postgres;

use super::{head, verdict};
use crate::yard::{Lab, Running, Yard, assert_contains, outcome, signal, until};

/// Gives it with the URL of the database `lab` behind it. `settings` continue its config.
fn pgbouncer(postgres: &Postgres, yard: &Yard, settings: &str) -> (Running, String) {
    let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let config = format!(
        "[databases]\nlab = host=127.0.0.1 port={}\n[pgbouncer]\nlisten_addr = 127.0.0.1\n\
         listen_port = {port}\nunix_socket_dir =\nauth_type = trust\nauth_file = users\nserver_login_retry = 1\n{settings}\n",
        postgres.port
    );
    yard.write("pgbouncer.ini", config);
    yard.write("users", "\"postgres\" \"\"\n");
    // It refuses to run as root.
    let user = if nix::unistd::geteuid().is_root() { &["--user=nobody"][..] } else { &[] };
    let pooler = Running::start(yard.program("pgbouncer").args(user).arg("pgbouncer.ini"));
    pooler.until_printed("process up");
    (pooler, format!("postgres://postgres@127.0.0.1:{port}/lab"))
}

#[test]
#[ignore = "needs PostgreSQL and pgbouncer"]
fn a_pooler_that_shares_sessions_is_refused_at_the_start() {
    let postgres = Postgres::create();
    let yard = Yard::without_gpus();
    postgres.database("lab");
    for settings in ["transaction", "statement", "transaction\nserver_round_robin = 1"] {
        let (_pooler, url) = pgbouncer(&postgres, &yard, &format!("pool_mode = {settings}"));
        assert_contains(&verdict(&head(&url)).unwrap_err(), "pool_mode = session");
        // Two sessions are in the pool after this.
        yard.bash(&format!("for _ in 1 2; do psql -X {url} -c 'SELECT pg_sleep(.3)' & done; wait")).ok();
        assert_contains(&verdict(&head(&url)).unwrap_err(), "pool_mode = session");
    }
    assert_eq!(postgres.sql("lab", "SELECT to_regclass('meta')"), "\n");

    let (_pooler, url) = pgbouncer(&postgres, &yard, "pool_mode = session\ndefault_pool_size = 1");
    assert_contains(&verdict(&head(&format!("{url}2"))).unwrap_err(), "cannot open the database");
    assert_eq!(verdict(&head(&url)), Ok(()));
}

#[test]
#[ignore = "needs PostgreSQL and pgbouncer"]
fn in_session_mode_an_outage_passes_and_a_silent_server_is_replaced() {
    let postgres = Postgres::create();
    let yard = Yard::without_gpus();
    postgres.database("lab");
    let (_pooler, url) = pgbouncer(&postgres, &yard, "pool_mode = session");
    let first = Lab::on(head(&url), "127.0.0.1:0");
    let _node = first.join("a", 0, &[]);
    let id = first.running("a", &first.anywhere(&["--gpus=0"]), "exit 7");

    postgres.stop();
    assert_contains(&first.run(&["cancel", &id]).fails(1), "the database is unreachable");
    let standby = head(&url);
    let second = standby.start(&["server", "--listen", "127.0.0.1:0"]);
    second.until_printed("cannot reach the database");
    postgres.start();
    first.release("a");
    until("the first to serve again", || (first.run(&["ls"]).code == Some(0)).then_some(()));
    assert_eq!(outcome(&first.finished(&id)), "failed exit 7");

    // To the pooler this looks like a host that has died: the connection stays, and nothing comes.
    signal(first.server.pid(), Signal::SIGSTOP);
    second.until_printed("listens on");
    assert_eq!(standby.ids(&[]), [1]);
}
