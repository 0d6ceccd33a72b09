//! Real PyTorch, on the CPU.

mod curves;
mod hangs;
mod killed_saves;
mod profiles;
mod saving;
mod sweep;
mod tuning;

use std::path::Path;
use std::time::Duration;

use serde_json::Value;

use crate::yard::{Running, Yard, assert_contains, outcome, repository, text, until_within};

const WAIT_TIMEOUT: Duration = Duration::from_mins(15);

fn python() -> String {
    std::env::var("TRAINYARD_TEST_PYTHON").unwrap()
}

fn submit_python(yard: &Yard, flags: &[&str], arguments: &[&str]) -> String {
    let mut command = yard.command(&[&["submit"], flags, &["--", &python()], arguments].concat());
    // The model comes from the hub, by this machine's certificates and proxies.
    let for_hub =
        |name: &str| ["HF_", "SSL_", "_CA_BUNDLE", "_PROXY"].iter().any(|part| name.to_uppercase().contains(part));
    command.env("HF_HOME", Path::new(env!("CARGO_TARGET_TMPDIR")).join("huggingface")).env("OMP_NUM_THREADS", "1");
    command.envs(std::env::vars().filter(|(name, _)| for_hub(name))).env("HF_HUB_DISABLE_TELEMETRY", "1");
    Running::start(&mut command).finish().ok().trim().to_owned()
}

fn script(name: &str) -> String {
    repository().join(name).to_str().unwrap().to_owned()
}

#[test]
#[ignore = "needs PyTorch, named by TRAINYARD_TEST_PYTHON"]
fn a_trainer_shows_live_progress_and_resumes_after_its_time_limit() {
    let yard = Yard::with_gpus(1);
    // Its steps take 45 s at the least, so no machine finishes within one limit.
    let flags =
        "--time-limit 40s --requeue 9 --checkpoint checkpoint-*/trainer_state.json --resume-arg --resume={{checkpoint}}
        --expect model.safetensors --metrics-from events";
    let flags: Vec<_> = flags.split_whitespace().collect();
    let id = submit_python(&yard, &flags, &[&script("crates/cli/tests/scripts/slow_trainer.py"), "{{output_dir}}"]);

    let is_live = |job: &Value| {
        job["state"] == "running" && job["progress"]["eta_s"].is_u64() && job["progress"]["loss"].is_f64()
    };
    let live = until_within(WAIT_TIMEOUT, "live progress", || {
        Some(yard.job(&id)).filter(|job| is_live(job) || job["state"] == "failed")
    });
    assert_eq!(live["progress"]["total_steps"], 150, "{live:#}");
    yard.start(&["wait", &id]).finish_within(WAIT_TIMEOUT).ok();

    let job = yard.job(&id);
    let attempts = job["attempts"].as_array().unwrap();
    assert_eq!((text(&attempts[0]["failure"]["kind"]), &job["progress"]["step"]), ("timeout", &150.into()), "{job:#}");
    assert_contains(text(&job["resumed_from"]), "/checkpoint-");
    assert_eq!(text(&job["outputs"][0]["sha256"]).len(), 64);
    let metrics = yard.json(&["metrics", &id]);
    let losses = metrics["loss"].as_array().unwrap();
    let resumed = losses.iter().find(|point| point["attempt"] == job["attempt"]).unwrap();
    assert!(resumed["step"].as_u64() > Some(10) && losses.last().unwrap()["step"] == 150, "{losses:?}");
    // TensorBoard's own writer made these.
    assert!(metrics["train/loss"].as_array().unwrap().iter().any(|point| point["step"] == 150));
}

#[test]
#[ignore = "needs PyTorch, named by TRAINYARD_TEST_PYTHON"]
fn a_torchrun_job_is_reported_with_the_error_of_the_rank_that_raised() {
    let yard = Yard::with_gpus(2);
    let launch =
        ["-m", "torch.distributed.run", "--nproc_per_node=2", &script("crates/cli/tests/scripts/failing_rank.py")];
    let id = submit_python(&yard, &["--gpus", "2"], &launch);
    yard.start(&["wait", &id]).finish_within(WAIT_TIMEOUT);
    let job = yard.job(&id);
    assert_eq!(
        text(&job["failure"]["summary"]),
        "ValueError: sample 5 is corrupt (rank 1)",
        "{}",
        yard.ok(&["logs", &id])
    );
    assert_eq!((outcome(&job).as_str(), &job["progress"]["total_steps"]), ("failed exception 1", &20.into()));
}

#[test]
#[ignore = "needs PyTorch, named by TRAINYARD_TEST_PYTHON"]
fn fine_tunings_outlast_a_killed_daemon_and_a_cancel() {
    let yard = Yard::with_gpus(1);
    let finetune = script("examples/finetune.py");
    let readme = script("README.md");
    let submit =
        |steps: &str| submit_python(&yard, &[], &[&finetune, &readme, "--steps", steps, "--out", "{{output_dir}}"]);
    let until_training = |id: &str, steps: &str| {
        let follow = yard.start(&["logs", "--raw", "-f", id]);
        follow.until_printed_within(WAIT_TIMEOUT, &format!(" 1/{steps} "));
    };
    let [first, second, third] = ["10", "100000", "5"].map(submit);

    until_training(&first, "10");
    yard.kill_daemon();
    until_training(&second, "100000");
    yard.ok(&["cancel", &second]);
    yard.start(&["wait", &first, &third]).finish_within(WAIT_TIMEOUT).ok();

    assert_eq!(outcome(&yard.job(&second)), "cancelled 143");
    for (id, steps) in [(first, 10), (third, 5)] {
        let raw = yard.ok(&["logs", "--raw", &id]);
        assert_eq!(raw.matches("{'loss':").count(), steps / 5, "{raw}");
        assert_contains(&yard.output(&id), &format!("| {steps}/{steps} ["));
        let model = Path::new(text(&yard.job(&id)["output_dir"])).join("model.safetensors");
        assert!(model.metadata().unwrap().len() > 300_000_000);
    }
}

#[test]
#[ignore = "needs PyTorch, named by TRAINYARD_TEST_PYTHON"]
fn two_jobs_of_two_ranks_run_at_once_through_the_launcher() {
    let yard = Yard::with_gpus(4);
    let meeting = script("crates/cli/tests/scripts/meeting.py");
    let python = python();
    let bin = Path::new(&python).parent().unwrap().to_str().unwrap();
    let flags = ["--gpus", "2", "--launcher", "torchrun", "--path", bin];
    // torchrun could take the first name for one of its own options.
    let by_path = yard.ok(&[&["submit"], &flags[..], &["--", &meeting, "--log", "b"]].concat()).trim().to_owned();
    let ids = [by_path, submit_python(&yard, &flags, &[&meeting, "b", "--log"])];
    yard.start(&["wait", "1-2"]).finish_within(WAIT_TIMEOUT).ok();
    let ports = ids.each_ref().map(|id| yard.job(id)["port"].clone());
    assert_ne!(ports[0], ports[1]);
    for (id, port) in ids.iter().zip(ports) {
        assert_contains(&yard.output(id), &format!("2 ranks sum to 3 on port {port}"));
    }
}
