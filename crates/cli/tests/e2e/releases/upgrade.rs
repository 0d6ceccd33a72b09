//! An upgrade from the real program of the last release, in the middle of its work. `scripts/test` builds that program.

use std::fs;
use std::path::PathBuf;

use trainyard_scratch_postgres::Postgres;

use super::dropped;
use crate::yard::{Yard, assert_contains, is_alive, outcome, text, until, words};

const NO_GPU: &[&str] = &["--gpus", "0"];
const ONE_GPU: &[&str] = &["--gpus", "1"];

/// The same queue, driven by the last release.
fn with_last_release(yard: &Yard) -> Yard {
    let program = std::env::var_os("TRAINYARD_TEST_RELEASE").expect("scripts/test sets TRAINYARD_TEST_RELEASE");
    let mut old = yard.clone();
    old.binary = PathBuf::from(program).canonicalize().unwrap();
    old
}

/// The job has written its supervisor's pid to `NAME.parent`.
#[track_caller]
fn assert_supervised_by(old: &Yard, name: &str) {
    let supervisor = old.pid(&format!("{name}.parent"));
    assert_eq!(fs::read_link(format!("/proc/{supervisor}/exe")).unwrap(), old.binary);
}

/// `yard` has one GPU.
fn upgrade_at_work(yard: &Yard) {
    let old = with_last_release(yard);
    let succeeded = old.submit(NO_GPU, "echo 'step 3/3 loss=0.5'");
    let failed = old.submit(&words("--gpus 0 --retries 1"), "echo 'RuntimeError: no good'; exit 3");
    assert_eq!(outcome(&old.finished(&succeeded)), "succeeded 0");
    assert_eq!(outcome(&old.finished(&failed)), "failed exception 3");
    let adopted = old.running("adopted", ONE_GPU, "echo after the upgrade; exit 7");
    let cancelled = old.running("cancelled", NO_GPU, "true");
    let unattended = old.running("unattended", NO_GPU, "echo alone; exit 5");
    let queued = old.submit(ONE_GPU, "echo queued");
    let held = old.submit(&words("--gpus 0 --hold"), "echo held");
    let preparing =
        old.hold("preparing", &["--gpus", "0", "--wait-for", "echo tried >tried; test -e data"], "echo ready");
    old.written("tried");
    old.until_waiting(&preparing, "exits with code 1");
    let before = [&succeeded, &failed, &adopted, &queued, &held].map(|id| (id, old.job(id)));

    old.ok(&words("daemon stop"));
    old.release("unattended");
    let supervisor = old.pid("unattended.parent");
    until("the supervisor to end with no daemon", || (!is_alive(supervisor)).then_some(()));

    assert_eq!(outcome(&yard.finished(&unattended)), "failed exit 5");
    assert_eq!(yard.ok(&["logs", &unattended]), "alone\n");
    assert_eq!(fs::read_link(format!("/proc/{}/exe", yard.daemon_pid())).unwrap(), yard.binary.canonicalize().unwrap());
    for (id, mut job) in before {
        if job["state"] == "running" {
            // Samples of its card keep coming.
            job.as_object_mut().unwrap().retain(|key, _| !["gpu_usage", "attempts"].contains(&key.as_str()));
        }
        assert_eq!(dropped(&job, &yard.job(id)), None, "job {id}");
    }

    assert_supervised_by(&old, "cancelled");
    yard.ok(&["cancel", &cancelled]);
    assert_eq!(outcome(&yard.finished(&cancelled)), "cancelled 143");

    fs::write(yard.work.join("data"), "").unwrap();
    yard.until_state(&preparing, "running");
    assert_supervised_by(&old, "preparing");
    yard.release("preparing");
    assert_eq!(yard.output(&preparing), "ready\n");

    assert_supervised_by(&old, "adopted");
    assert_eq!(yard.job(&queued)["state"], "queued", "the adopted job keeps its GPU");
    yard.release("adopted");
    let job = yard.finished(&adopted);
    assert_eq!((outcome(&job).as_str(), &job["attempt"]), ("failed exit 7", &1.into()));
    assert_contains(text(&job["failure"]["summary"]), "after the upgrade");
    assert_eq!(yard.output(&queued), "queued\n");
    yard.ok(&["release", &held]);
    assert_eq!(yard.output(&held), "held\n");

    yard.ok(&words("daemon stop"));
    assert_contains(&old.run(&["ls"]).fails(1), "has format 2, and this trainyard knows 1 at most");
    assert_eq!(outcome(&yard.job(&adopted)), "failed exit 7");
}

#[test]
#[ignore = "needs the last release's program"]
fn sqlite_keeps_its_jobs_and_adopts_those_that_run() {
    upgrade_at_work(&Yard::with_gpus(1));
}

#[test]
#[ignore = "needs the last release's program, and PostgreSQL"]
fn postgres_keeps_its_jobs_and_adopts_those_that_run() {
    let postgres = Postgres::create();
    let yard = Yard::with_gpus(1);
    yard.configure(&format!("[server]\ndatabase = '{}'", postgres.database("lab")));
    upgrade_at_work(&yard);
}
