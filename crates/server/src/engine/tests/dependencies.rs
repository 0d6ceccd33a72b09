//! Jobs that come after others, and sweeps that may run only so many at once.

use serde_json::json;
use trainyard_model::api::JobChange;
use trainyard_model::job::StateName;

use super::harness::{TestQueue, assert_contains};
use crate::Error;

#[test]
fn a_job_starts_when_all_before_it_have_succeeded_and_holds_up_nobody() {
    let mut queue = TestQueue::standalone(1);
    queue.start(json!({ "name": "parts", "gpus": 0, "array": "1-2" }));
    let last = queue.submit(json!({ "after": ["@parts"] }));
    assert_eq!(queue.waiting(last, "needs jobs 1-2 (2 unfinished) to succeed"), "after");
    // The name was resolved at the submit, so a later job of that name does not count.
    let namesake = queue.start(json!({ "name": "parts" }));
    queue.exit(namesake, 0);
    queue.exit(2, 0);
    queue.restart();
    queue.waiting(last, "(1 unfinished)");
    queue.exit(1, 0);
    queue.exit(last, 0);
    assert_eq!(queue.outcome(last), "succeeded 0");

    queue.start(json!({ "after": [1, 3] }));
    let Err(Error::Invalid(refusal)) = queue.try_submit("ada", json!({ "after": ["1-99"] })) else {
        panic!("it was not refused as invalid")
    };
    assert_contains(&refusal, "there is no job 99");
}

#[test]
fn a_cancel_runs_down_a_whole_pipeline_in_one_commit() {
    let mut queue = TestQueue::standalone(1);
    let first = queue.submit(json!({ "hold": true }));
    let second = queue.submit(json!({ "after": [first], "array": "1-2" }));
    let third = queue.submit(json!({ "after": [second + 1] }));
    let commits = queue.database.commits();
    queue.change("1", &JobChange::Cancel);
    assert_eq!((queue.ids(&[StateName::Cancelled]), queue.database.commits()), (vec![1, 2, 3, 4], commits + 1));
    assert_eq!(queue.job(third).warnings[0].summary, "job 3 was cancelled, so this one will not run");
}

#[test]
fn a_throttled_sweep_gives_its_room_to_its_best_job_also_while_that_waits_for_a_card() {
    let mut queue = TestQueue::standalone(1);
    let blocker = queue.start(json!({}));
    queue.submit(json!({ "array": "1-3", "max_running": 1 }));
    assert_eq!(queue.waiting(4, "0 jobs under way and 1 in line, from job 2 on"), "max_running");
    queue.try_edit("4", json!({ "priority": 1 })).unwrap();
    queue.waiting(2, "1 in line, from job 4 on");
    queue.exit(blocker, 0);
    assert_eq!(queue.running(), [4]);
}

#[test]
fn a_lowered_max_running_stops_nothing_and_starts_nothing_until_there_is_room() {
    let mut queue = TestQueue::standalone(0);
    queue.submit(json!({ "array": "1-4", "max_running": 2 }));
    queue.try_edit("1-4", json!({ "max_running": 1 })).unwrap();
    assert_eq!(queue.running(), [1, 2]);
    queue.exit(1, 0);
    assert_eq!(queue.running(), [2]);
    queue.restart();
    queue.exit(2, 1);
    assert_eq!(queue.running(), [3]);
}
