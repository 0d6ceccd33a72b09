//! `restore` beside `pg_restore`.

use trainyard_scratch_postgres::Postgres;

use crate::yard::{Yard, assert_contains, outcome, words};

#[test]
#[ignore = "needs PostgreSQL"]
fn jobs_that_may_have_run_since_the_dump_are_held_whichever_is_restored_first() {
    for files_first in [false, true] {
        let postgres = Postgres::create();
        let yard = Yard::with_gpus(1);
        let url = postgres.database("lab");
        yard.configure(&format!("[server]\ndatabase = '{url}'"));
        let running = yard.running("a", &[], "exit 7");
        let waiting = yard.submit(&[], "echo ran >>runs");
        postgres.run("pg_dump", &["-Fc", "-f", "dump", &url]);
        yard.ok(&words("backup saved"));
        yard.release("a");
        yard.output(&waiting);
        yard.ok(&words("daemon stop"));
        postgres.sql("postgres", "DROP DATABASE lab WITH (FORCE)");
        postgres.database("lab");

        if files_first {
            yard.ok(&words("restore saved"));
            assert_contains(&yard.run(&["ls"]).fails(1), "run pg_restore first");
        }
        postgres.run("pg_restore", &["-d", &url, "dump"]);
        if !files_first {
            yard.ok(&words("restore saved"));
        }
        assert_eq!(outcome(&yard.finished(&running)), "failed exit 7");
        yard.until_waiting(&waiting, "held by");
        yard.ok(&words("run -- true"));
        assert_eq!(yard.written("runs"), "ran\n");

        // Only that one start holds jobs.
        yard.running("b", &[], "");
        yard.ok(&["release", &waiting]);
        yard.kill_daemon();
        yard.release("b");
        yard.output(&waiting);
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_trial_does_not_take_the_originals_database() {
    let postgres = Postgres::create();
    let yard = Yard::without_gpus();
    let trial = Yard::without_gpus();
    let url = postgres.database("lab");
    yard.configure(&format!("[server]\ndatabase = '{url}'"));
    let id = yard.running("a", &[], "");
    postgres.run("pg_dump", &["-Fc", "-f", "dump", &url]);
    yard.ok(&words("backup saved"));
    let folder = yard.work.join("saved").display().to_string();
    std::fs::remove_dir_all(&trial.home).unwrap();
    assert_contains(&trial.run(&["restore", &folder]).fails(1), "is the database of the queue in");

    let copy = postgres.database("copy");
    postgres.run("pg_restore", &["-d", &copy, "dump"]);
    trial.configure(&format!("[server]\ndatabase = '{copy}'"));
    trial.ok(&["restore", &folder]);
    assert_eq!(outcome(&trial.finished(&id)), "failed lost null");
    yard.release("a");
    yard.output(&id);
}
