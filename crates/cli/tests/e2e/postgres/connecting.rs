//! The ways in which libpq's users say where a database is and who they are.

use trainyard_scratch_postgres::Postgres;

use super::{head, verdict};
use crate::yard::{Yard, assert_contains};

/// Has ada log in by `method`, and gives the URL of a new database of hers.
fn for_ada(postgres: &Postgres, name: &str, method: &str) -> String {
    postgres.sql("postgres", "CREATE ROLE ada LOGIN PASSWORD 'a:b'");
    postgres.run("sh", &["-ec", &format!("sed -i '1i {method}' data/pg_hba.conf")]);
    postgres.stop();
    postgres.start();
    postgres.database(&format!("{name} OWNER ada"));
    format!("postgres://ada@127.0.0.1:{}/{name}", postgres.port)
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_password_file_and_the_variables_complete_a_url() {
    let postgres = Postgres::create();
    let url = for_ada(&postgres, "lab", "host all ada 127.0.0.1/32 scram-sha-256");
    let port = postgres.port.to_string();
    let with_file = |yard: Yard, file: &str, mode: &str| {
        yard.write(file, format!("*:*:other:*:wrong\n127.0.0.1:{port}:*:ada:a\\:b\n"));
        yard.bash(&format!("chmod {mode} {file}")).ok();
        verdict(&yard)
    };
    assert_contains(&with_file(head(&url), "../.pgpass", "644").unwrap_err(), "mode 600");
    assert_eq!(with_file(head(&url), "../.pgpass", "600"), Ok(()));
    assert_eq!(with_file(head(&format!("{url}?passfile=mine&gssencmode=disable")), "mine", "600"), Ok(()));

    let variables = [("PGHOST", "127.0.0.1"), ("PGPORT", &port), ("PGUSER", "ada"), ("PGPASSFILE", "mine")];
    assert_eq!(with_file(head("postgres:///lab").with(&variables), "mine", "600"), Ok(()));
    // The first host is not there, and a socket has no TLS.
    let sockets = format!("{0}/absent,{0}", postgres.folder().display());
    let variables = [("PGHOST", sockets.as_str()), ("PGPORT", &port), ("PGSSLMODE", "require")];
    assert_eq!(verdict(&head("postgres://ada@/lab").with(&variables)), Ok(()));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_client_certificate_logs_in() {
    let postgres = Postgres::create();
    let sign = "key='-newkey rsa:2048 -nodes'
        openssl req -x509 $key -subj /CN=ca -keyout ca.key -out root.crt
        openssl req -x509 $key -subj /CN=db -keyout data/server.key -out data/server.crt -CA root.crt -CAkey ca.key \\
            -addext basicConstraints=CA:FALSE
        openssl req -new $key -subj /CN=ada -keyout postgresql.key |
            openssl x509 -req -CA root.crt -CAkey ca.key -out postgresql.crt
        printf '%s\n' 'ssl = on' \"ssl_ca_file = '$PWD/root.crt'\" >>data/postgresql.conf";
    postgres.run("sh", &["-ec", sign]);
    let url = for_ada(&postgres, "lab", "hostssl all ada 127.0.0.1/32 cert");
    let folder = postgres.folder().display();

    assert_contains(&verdict(&head(&url)).unwrap_err(), "requires a valid client certificate");
    let named = format!("{url}?sslcert={folder}/postgresql.crt&sslkey={folder}/postgresql.key");
    assert_eq!(verdict(&head(&named)), Ok(()));
    assert_contains(&verdict(&head(&format!("{named}2"))).unwrap_err(), "postgresql.key2");

    let yard = head(&format!("{url}?sslmode=verify-ca"));
    yard.bash(&format!("mkdir ~/.postgresql; cp {folder}/root.crt {folder}/postgresql.* ~/.postgresql")).ok();
    assert_eq!(verdict(&yard), Ok(()));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_server_certificate_without_extensions_serves_to_encrypt() {
    let postgres = Postgres::create();
    let sign = "openssl req -new -newkey rsa:2048 -nodes -subj /CN=db -keyout data/server.key -out request
        openssl x509 -req -in request -signkey data/server.key -out data/server.crt
        echo ssl = on >>data/postgresql.conf";
    postgres.run("sh", &["-ec", sign]);
    let url = for_ada(&postgres, "lab", "hostssl all ada 127.0.0.1/32 scram-sha-256");
    assert_eq!(verdict(&head(&format!("{url}?sslmode=require&channel_binding=require&password=a:b"))), Ok(()));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_database_that_cannot_hold_all_characters_is_refused_at_the_start() {
    let postgres = Postgres::create();
    let url = |encoding: &str| {
        postgres.database(&format!("{encoding} ENCODING {encoding} TEMPLATE template0"));
        format!("postgres://postgres@127.0.0.1:{}/{encoding}", postgres.port)
    };
    assert_contains(&verdict(&head(&url("latin1"))).unwrap_err(), "its encoding is LATIN1");
    assert_eq!(postgres.sql("latin1", "SELECT to_regclass('meta')"), "\n");

    let yard = Yard::without_gpus();
    yard.configure(&format!("[server]\ndatabase = '{}'", url("sql_ascii")));
    let job = yard.finished(&yard.submit(&["--name", "é✗"], "echo 'RuntimeError: ✗'; exit 1"));
    assert_contains(&job["failure"].to_string(), "✗");
    assert_eq!(yard.ids(&["@é✗"]), [1]);
}
