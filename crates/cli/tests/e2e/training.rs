//! The README's example: a real model, trained through the queue.

use std::fs;

use crate::yard::{Running, Yard, assert_contains, outcome, repository, text};

#[test]
fn the_example_learns_and_a_cancelled_run_resumes_to_the_same_model() {
    let yard = Yard::without_gpus();
    let script = repository().join("examples/train.py");
    let train = |more: &[&str]| {
        let mut command = yard.command(&["run", "--", "python3", script.to_str().unwrap(), "--steps", "160"]);
        Running::start(command.args(more).env("PATH", env!("PATH")))
    };
    let log = train(&[]).finish().ok();
    let losses: Vec<f64> = log.lines().filter_map(|line| line.strip_prefix("val_loss=")?.parse().ok()).collect();
    assert!(losses[1] < losses[0] - 0.8, "{log}");

    let interrupted = train(&["--out", "resumed"]);
    interrupted.until_printed("step 20/160");
    yard.ok(&["cancel", "2"]);
    assert_contains(&interrupted.finish().stdout, "saved the checkpoint");
    assert_eq!(outcome(&yard.job("2")), "cancelled 143");
    assert_contains(&train(&["--out", "resumed"]).finish().ok(), "resuming from step");
    let unbroken = fs::read(format!("{}/model.json", text(&yard.job("1")["output_dir"]))).unwrap();
    assert!(fs::read(yard.work.join("resumed/model.json")).unwrap() == unbroken);
}
