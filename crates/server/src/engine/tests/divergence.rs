//! Stopping a job whose loss stays not finite.

use std::sync::Arc;

use serde_json::json;
use trainyard_model::JobId;
use trainyard_model::api::JobChange;
use trainyard_model::job::{Divergence, ExitStatus, StateName};
use trainyard_model::sync::AttemptReport;

use super::fake_agent::{record_exit, record_goal};
use super::harness::{TestQueue, assert_contains};

fn diverge(report: &mut AttemptReport) {
    Arc::make_mut(&mut report.reading).divergence = Some(Divergence { step: Some(1200), ..Divergence::default() });
}

/// Returns a queue whose job 1 is to be stopped for its loss, on a node that has yet to hear of that.
fn stopping_unheard() -> TestQueue {
    let mut queue = TestQueue::server();
    queue.join("a", 1);
    queue.start(json!({ "stop_on": "nan", "retries": 1 }));
    queue.alter_agent_and_disconnect("a", |agent| diverge(agent.running(JobId(1)).unwrap()));
    assert_eq!(queue.job(1).state, StateName::Stopping);
    queue
}

#[test]
fn a_diverged_job_fails_with_its_step_and_is_not_tried_again() {
    let mut queue = TestQueue::standalone(1);
    queue.start(json!({ "stop_on": "nan", "retries": 3, "requeue": 3 }));
    queue.submit(json!({}));
    queue.alter_attempt(1, diverge);

    assert_eq!((queue.outcome(1).as_str(), queue.job(1).attempt), ("failed diverged 143", 1));
    let failure = queue.job(1).failure.unwrap();
    assert_eq!(failure.summary, "the loss has not been finite since step 1,200");
    assert_contains(failure.remedy.as_ref().unwrap(), "learning rate");
    assert_eq!(queue.running(), [2]);
}

#[test]
fn a_job_whose_owner_has_not_asked_runs_on() {
    let mut queue = TestQueue::standalone(2);
    for keys in [json!({}), json!({ "stop_on": "never" })] {
        let id = queue.start(keys);
        queue.alter_attempt(id, diverge);
    }
    assert_eq!(queue.running(), [1, 2]);
    assert_contains(&queue.try_submit("ada", json!({ "stop_on": "loss" })).unwrap_err(), "expected nan or never");
}

#[test]
fn the_stop_and_its_step_outlast_a_restart() {
    let mut queue = stopping_unheard();
    queue.alter_agent_and_disconnect("a", |agent| agent.running(JobId(1)).unwrap().reading = Arc::default());
    queue.restart();
    assert_eq!(queue.outcome(1), "failed diverged 143");
    assert_contains(&queue.job(1).failure.unwrap().summary, "step 1,200");
}

#[test]
fn an_exit_that_comes_before_the_stop_decides_and_so_does_a_cancel() {
    let mut queue = stopping_unheard();
    let now = queue.now;
    queue.alter_attempt(1, |report| record_exit(report, ExitStatus::Code(0), None, now));
    assert_eq!(queue.outcome(1), "succeeded 0");

    let mut queue = stopping_unheard();
    queue.change("1", &JobChange::Cancel);
    queue.sync("a");
    assert_eq!(queue.outcome(1), "cancelled 143");
}

#[test]
fn a_search_learns_from_a_diverged_trial_what_it_learns_from_a_crashed_one() {
    let draws = |diverges: bool| {
        let mut queue = TestQueue::standalone(1);
        let space = json!({ "lr": "uniform(0,1)" });
        queue.submit(json!({
            "shell": "train {{lr}}", "search": space, "trials": 20, "seed": 1, "goal": "min:val_loss", "stop_on": "nan",
        }));
        let mut draws = Vec::new();
        for id in 1..=20 {
            let lr: f64 = queue.job(id).spec.params["lr"].parse().unwrap();
            // The trials that go wrong have had the best values until then.
            queue.alter_attempt(id, |report| record_goal(report, 10, 100, 1.0 - lr));
            match (lr > 0.6, diverges) {
                (true, true) => queue.alter_attempt(id, diverge),
                (goes_wrong, _) => queue.exit(id, goes_wrong.into()),
            }
            draws.push((lr.to_string(), queue.job(id).state));
        }
        draws
    };
    let with_divergences = draws(true);
    assert!(with_divergences.iter().any(|(_, state)| *state == StateName::Failed));
    assert_eq!(with_divergences, draws(false));
}
