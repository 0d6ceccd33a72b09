//! Tuning a Lightning script that knows nothing of the queue.

use serde_json::Value;

use super::{WAIT_TIMEOUT, script, submit_python};
use crate::yard::{Yard, text, until_within, words};

#[test]
#[ignore = "needs PyTorch, named by TRAINYARD_TEST_PYTHON"]
fn a_lightning_script_is_tuned_through_a_daemon_kill() {
    let yard = Yard::with_gpus(2);
    let flags = "--name tune --search lr=log(1e-6,1e-1) --search bs=choice(16,32) --trials 8 --seed 1
        --goal min:val_loss --early-stop";
    let trainer = script("examples/lightning_regression.py");
    submit_python(&yard, &words(flags), &[&trainer, "--lr", "{{lr}}", "--bs", "{{bs}}", "--out", "{{output_dir}}"]);

    let all = || (1..=8).map(|id| yard.job(&id.to_string())).collect::<Vec<_>>();
    let before = until_within(WAIT_TIMEOUT, "a stop beside a running trial", || {
        let jobs = all();
        assert!(jobs.iter().all(|job| job["state"] != "failed"), "{}", yard.ok(&["logs", "1"]));
        let has = |state: &str| jobs.iter().any(|job| job["state"] == state);
        (has("stopped_early") && has("running")).then_some(jobs)
    });
    yard.kill_daemon();
    yard.start(&["wait", "@tune"]).finish_within(WAIT_TIMEOUT).ok();

    let jobs = all();
    for (before, after) in before.iter().zip(&jobs).filter(|(before, _)| before["attempt"] == 1) {
        assert_eq!((&before["command"][3], &after["attempt"]), (&after["command"][3], &1.into()));
    }
    let best = |job: &Value| job["score"]["best"].as_f64().unwrap();
    let winner = jobs.iter().min_by(|a, b| best(a).total_cmp(&best(b))).unwrap();
    assert_eq!((text(&winner["state"]), &winner["progress"]["epoch"]), ("succeeded", &20.into()));
    let stopped: Vec<_> = jobs.iter().filter(|job| job["state"] == "stopped_early").collect();
    assert!(stopped.len() >= 3, "{}", yard.ok(&["compare", "@tune"]));
    for job in stopped {
        assert!(text(&job["stopped_early"]["summary"]).contains("% of its run"), "{job:#}");
    }

    yard.ok(&words("get best@tune --to model"));
    let checkpoint = |folder: &std::path::Path| std::fs::read(folder.join("model.ckpt")).unwrap();
    assert_eq!(checkpoint(&yard.work.join("model")), checkpoint(text(&winner["output_dir"]).as_ref()));
}
