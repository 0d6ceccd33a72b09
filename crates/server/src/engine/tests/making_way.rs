//! Preemption, `requeue`, `node stop` and a new time limit, as a job's record and its node see them.

use std::sync::Arc;

use serde_json::json;
use trainyard_model::api::{JobChange, NodeChange};
use trainyard_model::job::{NewTimeLimit, StateName};
use trainyard_model::saves::{SavePhase, Saves};
use trainyard_model::{Duration, Limits};

use super::harness::{OWN_NODE, TestQueue, assert_contains};
use crate::engine::views;

fn time(text: &str) -> Duration {
    text.parse().unwrap()
}

impl TestQueue {
    /// The job has just written a checkpoint, and does that every 20 minutes.
    fn save(&mut self, id: u32) {
        let now = self.now;
        self.alter_attempt(id, |report| {
            let last = Some(now.since(report.start.as_ref().unwrap().at));
            Arc::make_mut(&mut report.reading).saves =
                Saves { last, interval: Some(time("20m")), phase: SavePhase::Working };
        });
    }

    pub(super) fn failures(&self, id: u32) -> Vec<String> {
        self.job(id).attempts.iter().filter_map(|attempt| Some(attempt.failure.as_ref()?.kind.to_string())).collect()
    }

    fn limit_on_node(&mut self, id: u32) -> Option<NewTimeLimit> {
        let mut limit = None;
        self.alter_attempt(id, |report| limit = report.new_time_limit);
        limit
    }
}

#[test]
fn a_job_is_displaced_after_its_next_checkpoint_and_goes_on_at_no_cost() {
    let mut queue = TestQueue::standalone(1);
    queue.start(json!({"preemptible": true}));
    queue.try_submit("bob", json!({})).unwrap();
    queue.advance("20m");
    queue.save(1);
    queue.advance("5m");
    queue.submit(json!({"priority": 1}));
    assert_eq!(queue.waiting(3, "job 1 makes way at a checkpoint in about 15m"), "preempting");
    assert_contains(&queue.why(1).making_way.unwrap().summary, "for job 3 at a checkpoint in about 15m");
    assert_eq!(queue.job(1).warnings[0].kind.to_string(), "making_way");

    queue.restart();
    queue.advance("15m");
    assert_eq!(queue.running(), [1]);
    queue.save(1);
    assert_eq!(queue.running(), [3]);
    assert_eq!(queue.job(1).attempts[0].failure.as_ref().unwrap().summary, "it made way for job 3");
    queue.restart();
    queue.exit(3, 0);
    // Fair share alone would prefer bob's job.
    assert_eq!(queue.running(), [1]);
    queue.exit(1, 0);
    assert_eq!((queue.outcome(1), queue.failures(1)), ("succeeded 0".to_owned(), vec!["preempted".to_owned()]));
}

#[test]
fn the_config_bounds_the_wait_for_a_checkpoint_that_is_being_written() {
    let mut queue = TestQueue::standalone(1);
    queue.command(|engine, _| engine.set_limits(Limits { checkpoint_wait: Some(time("2m")), ..Limits::default() }));
    queue.start(json!({"preemptible": true}));
    queue.alter_attempt(1, |report| Arc::make_mut(&mut report.reading).saves.phase = SavePhase::Writing);
    queue.submit(json!({"priority": 1}));
    queue.advance("119s");
    assert_eq!(queue.running(), [1]);
    queue.advance("1s");
    assert_eq!(queue.running(), [2]);
}

#[test]
fn requeue_puts_only_running_jobs_back_in_line() {
    let mut queue = TestQueue::standalone(1);
    queue.submit(json!({"array": "1-2"}));
    queue.submit(json!({"priority": 1}));
    let changed = queue.try_change("1-2", &JobChange::Requeue, &super::harness::user("ada")).unwrap();
    assert_eq!(changed.iter().map(|job| job.changed).collect::<Vec<_>>(), [true, false]);
    assert_eq!(queue.running(), [3]);
    queue.exit(3, 0);
    assert_eq!((queue.running(), queue.failures(1)), (vec![1], vec!["requeued".to_owned()]));
}

#[test]
fn node_stop_waits_for_a_checkpoint_that_is_due_soon_and_resume_calls_that_off() {
    let mut queue = TestQueue::standalone(4);
    for keys in [json!({}), json!({}), json!({}), json!({"saves_on_stop": true})] {
        queue.start(keys);
    }
    for id in [1, 2, 4] {
        queue.save(id);
    }
    queue.advance("5m");
    queue.change_node(OWN_NODE, NodeChange::Stop);
    assert_eq!(queue.running(), [1, 2]);
    assert_contains(&queue.why(1).making_way.unwrap().summary, "at its next checkpoint, in about 15m");
    queue.restart();
    queue.advance("15m");
    queue.save(1);
    assert_eq!(queue.running(), [2]);
    queue.advance("11m");
    assert_eq!((queue.running(), queue.failures(2)), (vec![], vec!["node_stopped".to_owned()]));

    queue.change_node(OWN_NODE, NodeChange::Resume);
    queue.save(1);
    queue.advance("5m");
    queue.change_node(OWN_NODE, NodeChange::Stop);
    queue.change_node(OWN_NODE, NodeChange::Resume);
    queue.advance("1h");
    assert_eq!(queue.job(1).attempt, 2);
}

#[test]
fn a_running_job_takes_a_new_time_limit_within_the_limits() {
    let mut queue = TestQueue::standalone(1);
    queue.command(|engine, _| engine.set_limits(Limits { max_time_limit: Some(time("8h")), ..Limits::default() }));
    assert_contains(&queue.try_submit("ada", json!({"time_limit": "9h"})).unwrap_err(), "at most 8h");
    queue.start(json!({"time_limit": "3h"}));
    queue.submit(json!({}));
    assert_eq!(queue.job(2).spec.time_limit, Some(time("8h")));
    queue.advance("2h");
    queue.try_edit("1", json!({"time_limit": "+2h"})).unwrap();
    assert_eq!(queue.limit_on_node(1), Some(NewTimeLimit { limit: Some(time("5h")) }));
    assert_eq!(queue.why(2).estimated_start, Some(queue.now + time("3h30s")));

    for (limit, problem) in [(json!("+4h"), "at most 8h"), (json!(null), "at most 8h"), (json!("2h"), "has run for 2h")]
    {
        assert_contains(&queue.try_edit("1", json!({"time_limit": limit})).unwrap_err(), problem);
    }
    assert!(!queue.try_edit("1", json!({"time_limit": "6h", "gpus": 1})).unwrap()[0].changed);
    assert_eq!((queue.job(1).spec.time_limit, queue.job(1).attempt), (Some(time("5h")), 1));
}

#[test]
fn a_new_time_limit_never_delays_the_job_whose_cards_are_borrowed() {
    let mut queue = TestQueue::standalone(2);
    queue.start(json!({"time_limit": "3h"}));
    queue.submit(json!({"gpus": 2}));
    queue.start(json!({"time_limit": "1h"}));
    queue.restart();
    queue.try_edit("3", json!({"time_limit": "3h"})).unwrap();
    for limit in [json!("+1s"), json!(null)] {
        assert_contains(&queue.try_edit("3", json!({"time_limit": limit})).unwrap_err(), "kept for job 2");
    }
    queue.change("2", &JobChange::Cancel);
    queue.try_edit("3", json!({"time_limit": null})).unwrap();
    assert_eq!(queue.limit_on_node(3), Some(NewTimeLimit { limit: None }));
}

#[test]
fn usage_says_where_the_time_went() {
    let mut queue = TestQueue::standalone(2);
    queue.start(json!({"gpus": 2}));
    queue.advance("1h");
    queue.save(1);
    queue.advance("30m");
    queue.change("1", &JobChange::Requeue);
    queue.advance("2h");
    queue.exit(1, 0);

    queue.start(json!({}));
    queue.advance("4h");
    queue.alter_attempt(2, |report| {
        let usage = Arc::make_mut(&mut report.reading).gpu_usage.get_or_insert_default();
        usage.samples = 100;
        usage.idle_samples = 25;
    });
    queue.exit(2, 1);
    queue.restart();
    assert_eq!(queue.job(2).state, StateName::Failed);
    let it = &views::usage(queue.view())[0];
    let hours = [it.gpu_hours, it.useful_gpu_hours, it.repeated_gpu_hours, it.failed_gpu_hours, it.idle_gpu_hours];
    assert_eq!(hours.map(|hours| format!("{hours:.3}")), ["11.000", "6.000", "1.000", "3.000", "1.000"]);
}

#[test]
fn a_loan_passes_to_whoever_takes_the_lenders_place_in_line() {
    let mut queue = TestQueue::standalone(2);
    queue.start(json!({}));
    queue.submit(json!({"gpus": 2}));
    queue.start(json!({"preemptible": true}));
    queue.advance("1h");
    queue.try_submit("bob", json!({"gpus": 2})).unwrap();
    // After a restart nothing has stood idle for job 2, so fair share puts bob's job first.
    queue.restart();
    queue.exit(1, 0);
    assert_eq!(queue.running(), [4]);
    queue.exit(4, 0);
    assert_eq!(queue.running(), [2]);
}

#[test]
fn an_urgent_job_prepares_where_it_can_displace_another() {
    let mut queue = TestQueue::server();
    queue.join("a", 1);
    queue.join("b", 1);
    queue.start(json!({"node": "a"}));
    queue.start(json!({"node": "b", "preemptible": true}));
    queue.start(json!({"priority": 1, "wait_for": "true"}));
    assert_eq!(queue.failures(2), ["preempted"]);
}

#[test]
fn a_job_that_is_past_its_time_limit_says_what_it_waits_for() {
    let mut queue = TestQueue::standalone(1);
    queue.start(json!({"time_limit": "10m", "requeue": 1}));
    queue.save(1);
    queue.advance("9m");
    assert!(queue.why(1).making_way.is_none());
    queue.advance("3m");
    assert_contains(
        &queue.why(1).making_way.unwrap().summary,
        "past its time limit, and goes back in line at its next checkpoint, in about 8m",
    );
}
