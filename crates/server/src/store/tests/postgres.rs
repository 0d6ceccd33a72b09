//! The conformance suite on PostgreSQL, and what happens when its connection breaks.

use trainyard_scratch_postgres::Postgres;

use super::*;

#[test]
#[ignore = "needs PostgreSQL"]
fn conforms() {
    let postgres = Postgres::create();
    for (number, case) in conformance::CASES.into_iter().enumerate() {
        case(&setup(&postgres.database(&format!("case{number}")), postgres.folder()));
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_transaction_dies_with_its_connection_and_a_server_that_was_replaced_meanwhile_stays_out() {
    let postgres = Postgres::create();
    let setup = setup(&postgres.database("lab"), postgres.folder());
    let restart = || (postgres.stop(), postgres.start());
    let mut first = open(&setup);
    add(&mut first, "ada", None);
    restart();
    assert!(matches!(first.commit(), Err(Error::Unreachable(_))));
    first.roll_back();
    assert_eq!((first.check().unwrap(), first.check().unwrap(), first.usage().unwrap()), (true, false, vec![]));
    assert!(matches!(Store::open(&setup), Err(OpenError::Taken { .. })));

    restart();
    drop(open(&setup));
    assert!(matches!(first.check(), Err(Error::Superseded)));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_database_that_comes_back_without_its_last_commits_is_not_used() {
    let postgres = Postgres::create();
    let mut store = open(&setup(&postgres.database("lab"), postgres.folder()));
    add(&mut store, "ada", None);
    store.commit().unwrap();
    postgres.sql("lab", "TRUNCATE submissions CASCADE; UPDATE meta SET commits = 0, last_job = 0, job_count = 0");
    postgres.stop();
    postgres.start();
    assert!(matches!((store.check(), store.check()), (Err(Error::Behind(1)), Err(Error::Behind(1)))));
}
