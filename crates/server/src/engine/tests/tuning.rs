//! Searches, early stops and budgets.

use std::sync::Arc;

use serde_json::{Value, json};
use trainyard_model::JobId;
use trainyard_model::api::JobChange;
use trainyard_model::job::StateName;
use trainyard_model::metrics::Number;

use super::fake_agent::record_goal;
use super::harness::{TestQueue, assert_contains};

fn search(trials: u32, more: Value) -> Value {
    let mut keys = json!({ "shell": "train {{lr}}", "search": { "lr": "log(1e-5,1)" }, "trials": trials });
    keys.as_object_mut().unwrap().extend(serde_json::from_value::<serde_json::Map<_, _>>(more).unwrap());
    keys
}

fn stopping(jobs: u32) -> Value {
    json!({ "array": format!("1-{jobs}"), "goal": "min:val_loss", "early_stop": true })
}

impl TestQueue {
    fn lr(&self, id: u32) -> Option<String> {
        self.job(id).spec.params.get("lr").cloned()
    }

    /// Has a job report `value` at each tenth of its run up to `percent`, for as long as it runs.
    fn train(&mut self, id: u32, percent: u64, value: f64) {
        for step in (10..=percent).step_by(10) {
            if self.job(id).state == StateName::Running {
                self.alter_attempt(id, |report| record_goal(report, step, 100, value));
            }
        }
    }

    fn train_to_the_end(&mut self, id: u32, value: f64) {
        self.train(id, 100, value);
        if self.job(id).state == StateName::Running {
            self.exit(id, 0);
        }
    }
}

#[test]
fn a_trial_gets_its_values_at_its_turn_and_keeps_them_through_a_retry_and_a_restart() {
    let mut queue = TestQueue::standalone(1);
    queue.submit(search(2, json!({ "retries": 1, "max_running": 1, "hold": true })));
    queue.change("1", &JobChange::Release);
    let first = queue.lr(1).unwrap();
    assert_eq!((queue.job(1).command.last().unwrap(), queue.lr(2)), (&format!("train {first}"), None));

    queue.exit(1, 1);
    queue.restart();
    queue.advance("5s");
    assert_eq!((queue.job(1).attempt, queue.lr(1)), (2, Some(first.clone())));
    queue.exit(1, 0);
    queue.change("2", &JobChange::Release);
    assert_ne!(queue.lr(2).unwrap(), first);
}

#[test]
fn a_seed_repeats_a_search_and_none_gives_a_new_one() {
    let mut queue = TestQueue::standalone(8);
    let firsts =
        [json!({ "seed": 5 }), json!({ "seed": 5 }), json!({}), json!({})].map(|it| queue.submit(search(2, it)));
    let values = firsts.map(|first| [queue.lr(first).unwrap(), queue.lr(first + 1).unwrap()]);
    assert_eq!(values[0], values[1]);
    assert_ne!(values[2], values[3]);
}

#[test]
fn the_jobs_of_one_trial_share_its_values_also_across_a_restart() {
    let mut queue = TestQueue::standalone(1);
    queue.submit(search(2, json!({ "array": "1-2", "goal": "min:val_loss" })));
    for id in 1..=4 {
        queue.train_to_the_end(id, 1.0);
        queue.restart();
    }
    let [a, b, c, d] = [1, 2, 3, 4].map(|id| queue.lr(id).unwrap());
    assert!(a == b && c == d && a != c, "{a} {b} {c} {d}");
}

#[test]
fn a_search_learns_where_its_goal_is_best_and_a_restart_changes_no_draw() {
    let tune = |restarts: bool| {
        let mut queue = TestQueue::standalone(1);
        queue.submit(search(30, json!({ "goal": "max:acc", "seed": 1 })));
        let mut distances = Vec::new();
        for id in 1..=30 {
            let distance = (queue.lr(id).unwrap().parse::<f64>().unwrap().log10() + 1.0).abs();
            distances.push(distance);
            queue.alter_attempt(id, |report| record_goal(report, 1, 1, -distance));
            queue.exit(id, 0);
            if restarts {
                queue.restart();
            }
        }
        distances
    };
    let distances = tune(false);
    let [early, late] = [&distances[..10], &distances[20..]].map(|some| some.iter().sum::<f64>());
    assert!(late < early * 0.6, "{distances:?}");
    assert_eq!(tune(true), distances);
}

#[test]
fn a_search_that_learns_lets_only_a_few_trials_prepare_ahead() {
    let mut queue = TestQueue::standalone(1);
    queue.submit(search(9, json!({ "goal": "min:val_loss", "wait_for": "true" })));
    assert_eq!((1..=9).filter(|&id| queue.lr(id).is_some()).count(), 5);
    assert_eq!(queue.waiting(6, "to learn from more results"), "search");
    queue.exit(1, 0);
    assert!(queue.lr(6).is_some() && queue.lr(7).is_none());
}

#[test]
fn a_trial_without_values_can_be_edited_whatever_its_parameters_are() {
    let mut queue = TestQueue::standalone(1);
    queue.submit(search(3, json!({ "params": { "lr": { "type": "float" } }, "goal": "min:val_loss" })));
    queue.try_edit("3", json!({ "priority": 5 })).unwrap();
    queue.try_edit("1-3", json!({ "max_running": 1 })).unwrap();
    queue.exit(1, 0);
    assert_eq!((queue.running(), queue.lr(3).is_some()), (vec![3], true));
}

#[test]
fn a_run_that_loses_is_stopped_says_against_what_and_fails_nothing() {
    let mut queue = TestQueue::standalone(1);
    queue.submit(json!({ "retries": 3, "array": "1-6", "goal": "min:val_loss", "early_stop": true }));
    let dependent = queue.submit(json!({ "after": "1-6" }));
    queue.train_to_the_end(1, 0.25);
    for id in 2..=6 {
        // The runs that have finished are known only from their records.
        queue.restart();
        queue.train_to_the_end(id, f64::from(id));
    }
    assert_eq!([1, 6].map(|id| queue.outcome(id)), ["succeeded 0", "stopped_early 143"]);
    let loser = queue.job(6);
    assert_contains(&loser.stopped_early.unwrap().summary, "job 1 had 0.25");
    assert_eq!((loser.attempt, loser.score.unwrap().last.0, queue.running()), (1, 6.0, vec![dependent]));
}

#[test]
fn a_stop_that_has_been_decided_outlasts_a_restart_and_yields_to_a_cancel() {
    for (is_cancelled, outcome) in [(false, "stopped_early 143"), (true, "cancelled 143")] {
        let mut queue = TestQueue::server();
        queue.join("a", 2);
        queue.submit(stopping(2));
        queue.alter_agent_and_disconnect("a", |agent| record_goal(agent.running(JobId(2)).unwrap(), 10, 100, f64::NAN));
        assert_eq!(queue.job(2).state, StateName::Stopping);
        if is_cancelled {
            queue.change("2", &JobChange::Cancel);
        }
        queue.restart();
        assert_eq!(queue.outcome(2), outcome);
        assert_eq!(queue.job(2).stopped_early.is_none(), is_cancelled);
    }
}

#[test]
fn nothing_is_stopped_without_early_stop_or_without_a_value() {
    let mut queue = TestQueue::standalone(8);
    queue.submit(json!({ "array": "1-4", "goal": "min:val_loss" }));
    queue.submit(stopping(4));
    for (id, value) in [(1, 0.1), (2, 5.0), (3, 9.0), (4, f64::NAN), (5, 0.1)] {
        queue.train(id, 60, value);
    }
    assert_eq!(queue.running().len(), 8);
}

#[test]
fn a_budget_counts_running_jobs_and_leaves_the_rest_unstarted() {
    let mut queue = TestQueue::standalone(4);
    queue.submit(json!({ "array": "1-5", "gpus": 2, "budget": "1h", "retries": 1 }));
    let dependent = queue.submit(json!({ "after": "1-5" }));
    queue.advance("10m");
    queue.exit(1, 0);
    queue.restart();
    queue.advance("4m");
    assert_eq!((queue.running(), queue.job(4).state), (vec![2, 3], StateName::Queued));

    queue.advance("61s");
    assert_eq!((queue.running(), queue.ids(&[StateName::StoppedEarly])), (vec![2, 3], vec![4, 5]));
    assert_contains(&queue.job(4).stopped_early.unwrap().summary, "budget of 1h");
    // A job that has begun keeps its retries.
    queue.exit(2, 1);
    queue.advance("5s");
    for id in [2, 3] {
        queue.exit(id, 0);
    }
    assert_eq!(queue.running(), [dependent]);
}

#[test]
fn a_run_that_is_all_but_done_is_spared_however_long_ago_it_has_evaluated() {
    for (fraction, state) in [(0.6, StateName::StoppedEarly), (0.99, StateName::Running)] {
        let mut queue = TestQueue::standalone(6);
        queue.submit(stopping(6));
        queue.train(1, 50, 9.0);
        queue.alter_attempt(1, |report| Arc::make_mut(&mut report.reading).progress.fraction = Some(fraction));
        for id in 2..=6 {
            queue.train(id, 50, 1.0 / f64::from(id));
        }
        assert_eq!(queue.job(1).state, state);
    }
}

#[test]
fn a_retry_is_not_ranked_by_the_attempt_that_has_failed() {
    let mut queue = TestQueue::standalone(1);
    queue.submit(json!({ "array": "1-1", "goal": "min:val_loss", "early_stop": true, "retries": 1 }));
    queue.alter_attempt(1, |report| {
        record_goal(report, 10, 100, 0.1);
        record_goal(report, 95, 100, 0.1);
    });
    queue.exit(1, 1);
    queue.advance("5s");
    queue.train_to_the_end(1, 0.9);
    assert_eq!(queue.job(1).score.unwrap().best.unwrap().0.to_string(), "0.9");
}

#[test]
fn a_run_that_has_ended_with_a_nan_loss_stops_no_other() {
    let mut queue = TestQueue::standalone(1);
    queue.submit(stopping(2));
    queue.train(1, 100, 0.1);
    queue.alter_attempt(1, |report| Arc::make_mut(&mut report.reading).progress.loss = Some(Number(f64::NAN)));
    queue.exit(1, 0);
    queue.train_to_the_end(2, 5.0);
    assert_eq!(queue.outcome(2), "succeeded 0");
}

#[test]
fn a_search_goes_on_drawing_after_one_of_its_jobs_was_edited_before_a_restart() {
    let mut queue = TestQueue::standalone(1);
    queue.submit(json!({"shell": "train {{x}}", "search": {"x": "uniform(0,1)"}, "trials": 2}));
    queue.try_edit("1", json!({"time_limit": "1h"})).unwrap();
    queue.restart();
    queue.exit(1, 0);
    assert!(queue.job(2).spec.params.contains_key("x"));
}
