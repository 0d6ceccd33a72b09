//! The progress and curves of real trainers, as they run and resume.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};

use super::{WAIT_TIMEOUT, script, submit_python};
use crate::yard::{Yard, assert_contains, text, until_within, words};

fn points(yard: &Yard, id: &str, name: &str) -> Vec<Value> {
    yard.json(&["metrics", id])[name].as_array().cloned().unwrap_or_default()
}

fn steps(yard: &Yard, id: &str, name: &str) -> Vec<u64> {
    points(yard, id, name).iter().map(|point| point["step"].as_u64().unwrap_or(0)).collect()
}

#[test]
#[ignore = "needs PyTorch, named by TRAINYARD_TEST_PYTHON"]
fn lightning_with_rich_shows_live_progress_and_curves() {
    let yard = Yard::with_gpus(3);
    let trainer = script("crates/cli/tests/scripts/waiting_lightning.py");
    let [events, table, unlogged] =
        ["default", "csv", "none"].map(|logger| submit_python(&yard, &[], &[&trainer, logger]));

    // Each job waits before the first step of its third epoch.
    for (id, expected) in [(&events, &[4, 9, 14, 19]), (&table, &[4, 9, 14, 19])] {
        until_within(WAIT_TIMEOUT, "a live curve", || {
            assert_ne!(yard.job(id)["state"], "failed", "{}", yard.ok(&["logs", id]));
            (steps(&yard, id, "unshown") == expected).then_some(())
        });
        until_within(WAIT_TIMEOUT, "live results", || (steps(&yard, id, "val_loss") == [9, 19]).then_some(()));
    }
    until_within(WAIT_TIMEOUT, "results from the bar", || {
        (steps(&yard, &unlogged, "val_loss").len() > 1).then_some(())
    });
    assert_eq!(steps(&yard, &unlogged, "val_loss"), [10, 20], "{}", yard.ok(&["logs", "--raw", &unlogged]));
    let progress = |id: &str| {
        let job = yard.job(id);
        json!(["epoch", "total_epochs", "step", "total_steps", "loss"].map(|name| &job["progress"][name]))
    };
    for id in [&events, &table, &unlogged] {
        until_within(WAIT_TIMEOUT, "live progress", || (progress(id) == json!([2, 3, 10, 10, 81.0])).then_some(()));
    }

    yard.release("train");
    yard.start(&["wait", "1-3"]).finish_within(WAIT_TIMEOUT).ok();
    for id in [&events, &table, &unlogged] {
        let raw = yard.ok(&["logs", "--raw", id]);
        assert_eq!(progress(id), json!([3, 3, 10, 10, 71.0]), "{raw}");
        assert_contains(&raw, "rich sees no terminal");
        assert_eq!(steps(&yard, id, "val_loss").len(), 3, "{raw}");
        assert!(points(&yard, id, "hp_metric").is_empty());
        yard.until_warnings(id, &[]);
    }
}

fn assert_resumed_curve_is_as_in_state(more_flags: &str) {
    let yard = Yard::with_gpus(1);
    let trainer = script("crates/cli/tests/scripts/crashing_trainer.py");
    let flags =
        [words("--retries 1 --checkpoint checkpoint-* --resume-arg {{checkpoint}}"), words(more_flags)].concat();
    let id = submit_python(&yard, &flags, &[&trainer, "{{output_dir}}"]);
    yard.start(&["wait", &id]).finish_within(WAIT_TIMEOUT).ok();
    let state = Path::new(text(&yard.job(&id)["output_dir"])).join("checkpoint-80/trainer_state.json");
    let state: Value = serde_json::from_slice(&fs::read(state).unwrap()).unwrap();
    let raw = yard.ok(&["logs", "--raw", &id]);
    assert_eq!(steps(&yard, &id, "loss"), (5..=80).step_by(5).collect::<Vec<_>>(), "{raw}");
    for (point, row) in points(&yard, &id, "loss").iter().zip(state["log_history"].as_array().unwrap()) {
        assert_eq!(point["attempt"], if row["step"].as_u64() > Some(30) { 2 } else { 1 });
        assert!((point["value"].as_f64().unwrap() - row["loss"].as_f64().unwrap()).abs() < 1e-3, "{point} {row}");
    }
}

#[test]
#[ignore = "needs PyTorch, named by TRAINYARD_TEST_PYTHON"]
fn the_log_of_a_resumed_trainer_gives_the_steps_of_its_state() {
    assert_resumed_curve_is_as_in_state("");
}

#[test]
#[ignore = "needs PyTorch, named by TRAINYARD_TEST_PYTHON"]
fn the_states_of_a_resumed_trainer_give_each_point_once() {
    assert_resumed_curve_is_as_in_state("--metrics-from trainer_state.json");
}
