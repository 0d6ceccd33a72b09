//! Trainers that save when they are stopped.

use std::fs;
use std::path::PathBuf;

use super::{WAIT_TIMEOUT, python, script};
use crate::yard::{Yard, assert_contains, text, until_within, words};

/// `line` may use `$PYTHON` and `$SCRIPTS`. Its script makes the file `training` once it trains.
fn submit(yard: &Yard, flags: &str, line: &str) -> String {
    let python = python();
    let scripts = script("crates/cli/tests/scripts");
    let shell = yard.with(&[("PYTHON", &python), ("SCRIPTS", &scripts), ("OMP_NUM_THREADS", "1")]);
    shell.submit(&words(&format!("--grace 10m {flags}")), line)
}

/// Says whether the job trains, as soon as it does or has ended.
fn gets_to_train(yard: &Yard, id: &str) -> bool {
    until_within(WAIT_TIMEOUT, "the training to begin", || {
        let job = yard.job(id);
        let trains = PathBuf::from(text(&job["output_dir"])).join("training").exists();
        (trains || job["state"] == "failed").then_some(trains)
    })
}

/// The output folder and the log of a job that must end in this way, and well within its grace.
fn ended(yard: &Yard, id: &str, state: &str, failure: &str) -> (PathBuf, String) {
    yard.start(&["wait", id]).finish_within(WAIT_TIMEOUT / 3);
    let job = yard.job(id);
    let log = yard.ok(&["logs", id]);
    assert_eq!((text(&job["state"]), text(&job["failure"]["kind"])), (state, failure), "{log}");
    (text(&job["output_dir"]).into(), log)
}

fn cancelled(yard: &Yard, flags: &str, line: &str) -> (PathBuf, String) {
    let id = submit(yard, flags, line);
    assert!(gets_to_train(yard, &id), "{}", yard.ok(&["logs", &id]));
    yard.ok(&["cancel", &id]);
    ended(yard, &id, "cancelled", "")
}

/// On a busy machine the limit may come during the imports, and then a longer one is tried.
fn timed_out(yard: &Yard, line: &str) -> (PathBuf, String) {
    let mut tries = [30, 90, 300].into_iter().map(|limit| submit(yard, &format!("--time-limit {limit}s"), line));
    let id = tries.find(|id| gets_to_train(yard, id)).unwrap();
    ended(yard, &id, "failed", "timeout")
}

fn on_a_cancel_and_at_a_time_limit(line: &str, check: fn((PathBuf, String))) {
    let yard = Yard::without_gpus();
    std::thread::scope(|scope| {
        scope.spawn(|| check(timed_out(&yard, line)));
        check(cancelled(&yard, "", line));
    });
}

fn assert_loop_saved((folder, log): (PathBuf, String)) {
    assert_contains(&log, "saved after 1 signal\n");
    assert!(folder.join("saved.pt").exists());
}

#[test]
#[ignore = "needs PyTorch, named by TRAINYARD_TEST_PYTHON"]
fn the_trainer_with_loader_workers_saves_on_a_cancel_and_at_a_time_limit() {
    on_a_cancel_and_at_a_time_limit("$PYTHON $SCRIPTS/stopped_trainer.py {{output_dir}}", |(folder, log)| {
        let mut entries = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
        let checkpoint = entries.find(|path| path.join("trainer_state.json").exists()).expect(&log);
        assert!(checkpoint.join("model.safetensors").exists());
        assert!(!checkpoint.join("checkpoint-is-incomplete.txt").exists());
    });
}

/// The other rank exits 1 at once, on which torchrun would send TERM, and KILL 30 s later.
#[test]
#[ignore = "needs PyTorch, named by TRAINYARD_TEST_PYTHON"]
fn a_rank_under_torchrun_saves_for_over_30_seconds_on_a_cancel_and_at_a_time_limit() {
    let line = "$PYTHON -m torch.distributed.run --nproc_per_node=2 --master_port={{port}} \
        $SCRIPTS/stopped_loop.py {{output_dir}} --save-seconds 33";
    on_a_cancel_and_at_a_time_limit(line, assert_loop_saved);
}

#[test]
#[ignore = "needs PyTorch, named by TRAINYARD_TEST_PYTHON"]
fn a_loop_with_loader_workers_saves_whatever_has_started_it_and_whichever_the_signal() {
    let accelerate = "$PYTHON -m accelerate.commands.launch";
    let cases = [
        ("$PYTHON".to_owned(), "TERM", "--workers fork 2>&1 | tee log"),
        ("$PYTHON".to_owned(), "INT", "--workers forkserver"),
        ("$PYTHON".to_owned(), "TERM", "--spawn"),
        (format!("{accelerate} --num_processes=1"), "INT", "--workers spawn"),
        (format!("{accelerate} --multi_gpu --num_processes=2 --main_process_port={{{{port}}}}"), "USR1", ""),
    ];
    let yard = &Yard::without_gpus();
    std::thread::scope(|scope| {
        for (start, signal, rest) in cases {
            let line = format!("{start} $SCRIPTS/stopped_loop.py {{{{output_dir}}}} --signal {signal} {rest}");
            scope.spawn(move || assert_loop_saved(cancelled(yard, &format!("--stop-signal {signal}"), &line)));
        }
    });
}

#[test]
#[ignore = "needs PyTorch, named by TRAINYARD_TEST_PYTHON"]
fn lightning_saves_with_the_ranks_that_it_has_started_itself() {
    let yard = Yard::without_gpus();
    let (folder, log) = cancelled(&yard, "", "$PYTHON $SCRIPTS/stopped_lightning.py {{output_dir}}");
    assert!(folder.join("saved.ckpt").exists(), "{log}");
    assert_eq!(log.matches("Received SIGTERM").count(), 2, "{log}");
}

#[test]
#[ignore = "needs PyTorch, named by TRAINYARD_TEST_PYTHON"]
fn the_ranks_of_fabric_save_and_so_does_a_parent_that_is_sent_the_weights() {
    let yard = Yard::without_gpus();
    for script in ["stopped_fabric.py", "stopped_sender.py"] {
        let (folder, log) = cancelled(&yard, "", &format!("$PYTHON $SCRIPTS/{script} {{{{output_dir}}}}"));
        assert!(folder.join("saved.ckpt").exists(), "{script}: {log}");
    }
}
