//! Scripts with no line for stopping or resuming, which have only `--trainer`.

use std::fs;
use std::path::PathBuf;

use serde_json::Value;

use super::{WAIT_TIMEOUT, python, script};
use crate::yard::{Yard, assert_contains, text, until_within, words};

/// Each job gets a folder of its own. `line` may use `$PYTHON` and `$SCRIPTS`.
fn submit(yard: &Yard, folder: &str, flags: &str, line: &str) -> String {
    fs::create_dir(yard.work.join(folder)).unwrap();
    let python = python();
    let scripts = script("crates/cli/tests/scripts");
    let shell = yard.with(&[("PYTHON", &python), ("SCRIPTS", &scripts), ("OMP_NUM_THREADS", "1")]);
    shell.submit(&words(&format!("--cwd {folder} {flags}")), line)
}

fn output(job: &Value, name: &str) -> PathBuf {
    PathBuf::from(text(&job["output_dir"])).join(name)
}

/// Waits until `mishaps.py` has begun to wait in its attempt of this number.
fn until_waiting(yard: &Yard, id: &str, number: u32) -> Value {
    let job = until_within(WAIT_TIMEOUT, "the training to wait", || {
        Some(yard.job(id)).filter(|job| output(job, &format!("waiting-{number}")).exists() || job["state"] == "failed")
    });
    assert_eq!(job["state"], "running", "{}", yard.ok(&["logs", id]));
    job
}

fn stop_node(yard: &Yard, id: &str) {
    let job = until_waiting(yard, id, 1);
    let node = text(&job["node"]);
    yard.ok(&["node", "stop", node]);
    until_within(WAIT_TIMEOUT, "its stop", || (yard.job(id)["state"] == "queued").then_some(()));
    yard.ok(&["node", "resume", node]);
}

fn preempt(yard: &Yard, id: &str) {
    until_waiting(yard, id, 3);
    succeeded(yard, &yard.submit(&["--priority", "1"], "true"));
}

fn succeeded(yard: &Yard, id: &str) -> Value {
    yard.start(&["wait", id]).finish_within(WAIT_TIMEOUT);
    let job = yard.job(id);
    assert_eq!(job["state"], "succeeded", "{job:#}\n{}", yard.ok(&["logs", id]));
    job
}

/// Runs `line` as it is, and then with `flags`, beside `meddle`. Both must end with the same weights at step 120.
fn assert_same_result(trainer: &str, line: &str, flags: &str, meddle: fn(&Yard, &str), failures: &[&str]) {
    let yard = Yard::with_gpus(1);
    let calm = succeeded(&yard, &submit(&yard, "calm", "", line));
    let id = submit(&yard, "rough", &format!("--trainer {trainer} {flags}"), line);
    meddle(&yard, &id);
    let rough = succeeded(&yard, &id);

    let result = |job| fs::read_to_string(output(job, "result")).unwrap();
    assert_contains(&result(&calm), "120 steps");
    assert_eq!(result(&rough), result(&calm), "{}", yard.ok(&["logs", &id]));
    let mut kinds: Vec<_> =
        rough["attempts"].as_array().unwrap().iter().map(|it| text(&it["failure"]["kind"])).collect();
    // On a busy machine, any attempt may reach the time limit.
    assert_eq!(kinds[0], failures[0]);
    kinds.retain(|kind| *kind != "timeout" && !kind.is_empty());
    assert_eq!(kinds, failures.iter().copied().filter(|kind| *kind != "timeout").collect::<Vec<_>>());
    assert!(!rough["warnings"].to_string().contains("not_resumed"), "{rough:#}");
    assert_contains(&yard.ok(&["logs", &id, "--attempt", "1"]), "trainyard: saved step");
    // An older checkpoint would give the same weights, so each attempt must have had a later one than the last.
    let resumes = rough["attempts"].as_array().unwrap().iter().filter_map(|attempt| attempt["resumed_from"].as_str());
    let resumes: Vec<_> = resumes.collect();
    assert!(resumes.len() >= failures.len() && resumes.windows(2).all(|pair| pair[0] != pair[1]), "{resumes:?}");
}

#[test]
#[ignore = "needs PyTorch, named by TRAINYARD_TEST_PYTHON"]
fn a_trainer_outlasts_a_time_limit_kills_and_a_preemption_with_the_same_result() {
    let flags = "--preemptible --time-limit 60s --requeue 5 --retries 2 --env MISHAPS=wait,kill,wait,late";
    let failures = ["timeout", "signal", "preempted", "signal"];
    assert_same_result("hf", "$PYTHON $SCRIPTS/plain_trainer.py", flags, preempt, &failures);
}

#[test]
#[ignore = "needs PyTorch, named by TRAINYARD_TEST_PYTHON"]
fn lightning_outlasts_a_time_limit_kills_and_a_preemption_with_the_same_result() {
    let flags = "--preemptible --time-limit 60s --requeue 5 --retries 2 --env MISHAPS=wait,kill,wait,late";
    let failures = ["timeout", "signal", "preempted", "signal"];
    let line = "$PYTHON $SCRIPTS/plain_lightning.py";
    assert_same_result("lightning", line, flags, preempt, &failures);
}

#[test]
#[ignore = "needs PyTorch, named by TRAINYARD_TEST_PYTHON"]
fn two_ranks_of_a_trainer_save_together_and_go_on() {
    let line = "$PYTHON -m torch.distributed.run --nproc_per_node=2 $SCRIPTS/plain_trainer.py";
    assert_same_result("hf", line, "--env MISHAPS=wait", stop_node, &["node_stopped"]);
}

#[test]
#[ignore = "needs PyTorch, named by TRAINYARD_TEST_PYTHON"]
fn two_ranks_of_lightning_save_together_and_go_on() {
    let line = "RANKS=2 $PYTHON $SCRIPTS/plain_lightning.py";
    assert_same_result("lightning", line, "--env MISHAPS=wait", stop_node, &["node_stopped"]);
}

#[test]
#[ignore = "needs PyTorch, named by TRAINYARD_TEST_PYTHON"]
fn each_fold_goes_on_from_its_own_weights_and_never_from_another() {
    let yard = Yard::with_gpus(2);
    let ids = ["all", "skip"].map(|folds| {
        submit(&yard, folds, "--trainer lightning --retries 1", &format!("$PYTHON $SCRIPTS/folds_lightning.py {folds}"))
    });
    for (id, folds) in ids.iter().zip([&[(0, 0), (1, 4), (2, 8)][..], &[(2, 8)]]) {
        let job = succeeded(&yard, id);
        let log = yard.ok(&["logs", id]);
        for (fold, steps) in folds {
            assert_contains(&log, &format!("fold {fold} has made {steps} steps, on the weights of fold {fold}"));
        }
        assert_eq!(job["warnings"].to_string().contains("no training has taken"), folds.len() == 1, "{job:#}");
    }
}

#[test]
#[ignore = "needs PyTorch, named by TRAINYARD_TEST_PYTHON"]
fn lightning_comes_to_the_same_end_wherever_it_is_stopped() {
    let yard = Yard::with_gpus(1);
    let id = submit(&yard, "all", "--trainer lightning", "$PYTHON $SCRIPTS/lightning_stop_points.py");
    succeeded(&yard, &id);
    assert_contains(&yard.ok(&["logs", &id]), "checked 7 set-ups");
}

#[test]
#[ignore = "needs PyTorch, named by TRAINYARD_TEST_PYTHON"]
fn a_resume_trains_longer_with_a_new_rate_and_batch_size_and_rotates_only_its_own_checkpoints() {
    let yard = Yard::with_gpus(2);
    let old = ["hf", "lightning"].map(|trainer| {
        let line = format!(
            "$PYTHON $SCRIPTS/longer_training.py {trainer} {{{{output_dir}}}} {{{{steps}}}} {{{{lr}}}} {{{{bs}}}}"
        );
        submit(&yard, trainer, &format!("--trainer {trainer} --set steps=4 --set lr=1e-2 --set bs=4"), &line)
    });
    let new = old.each_ref().map(|id| {
        succeeded(&yard, id);
        yard.ok(&words(&format!("resume {id} --set steps=10 --set lr=1e-3 --set bs=2"))).trim().to_owned()
    });
    for (old, new) in old.iter().zip(&new) {
        assert_eq!(succeeded(&yard, new)["warnings"], serde_json::json!([]));
        assert_contains(&yard.ok(&["logs", new]), "made 6 steps with [(0.001, 2)]");
        yard.ok(&["verify", old]);
    }
    let losses = yard.json(&["metrics", &new[0]])["loss"].take();
    assert!(losses.as_array().unwrap().iter().map(|point| point["step"].as_u64().unwrap()).eq(1..=10), "{losses}");
}
