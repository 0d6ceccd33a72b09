//! Tests of the store, and the jobs that they are built from.

mod conformance;
mod postgres;
mod sqlite;

use std::time::{Duration, Instant};

use trainyard_model::job::{Job, JobEvent, RetryAllowance, StateName, StopReason};
use trainyard_model::spec::{Draft, Origin, Spec, Table};
use trainyard_model::{JobId, Limits, SchedulingSpec, Timestamp};

use super::*;
use crate::Setup;

fn setup(database: &str, state_dir: &std::path::Path) -> Setup {
    Setup {
        database: database.parse().unwrap(),
        state_dir: state_dir.into(),
        has_waited: false,
        own_node: None,
        limits: Limits::default(),
    }
}

/// PostgreSQL frees the lock of a closed connection a moment later.
fn try_open(setup: &Setup) -> Result<Store, OpenError> {
    let began = Instant::now();
    loop {
        match Store::open(setup) {
            Err(OpenError::Taken { .. }) if began.elapsed() < Duration::from_mins(1) => {}
            result => return result,
        }
    }
}

fn open(setup: &Setup) -> Store {
    try_open(setup).unwrap()
}

fn spec(tag: Table) -> Spec {
    Draft { shell: Some("true".into()), tag, ..Draft::default() }.resolve().unwrap()
}

fn new_job(store: &Store, owner: &str) -> JobEntry {
    let job = Job::new(store.next_job_id(), owner.into(), RetryAllowance::default(), Timestamp(1));
    JobEntry { job, scheduling: SchedulingSpec { owner: owner.into(), ..SchedulingSpec::default() }.into() }
}

/// Adds a job, cancelled if `finished_at` is given.
fn add(store: &mut Store, owner: &str, finished_at: Option<i64>) -> JobEntry {
    let spec = spec(Table::from([("owner".into(), owner.into())]));
    let origin = Origin { env: Table::from([("USER".into(), owner.into())]), ..Origin::default() };
    let mut entry = new_job(store, owner);
    store.insert(&entry, &spec, Some(&origin), None).unwrap();
    if let Some(at) = finished_at {
        entry.job.apply(JobEvent::StopRequested(StopReason::Cancel), Timestamp(at));
        store.update(&[(StateName::Queued, entry.clone())]).unwrap();
    }
    entry
}
