//! A wall clock that jumps under the daemon.

use std::fs;

use crate::yard::{Yard, assert_contains, outcome, text};

#[test]
#[ignore = "needs faketime"]
fn a_jump_of_an_hour_either_way_causes_no_timeout_no_lost_node_and_no_negative_duration() {
    let yard = Yard::without_gpus();
    let shift = |offset: &str| fs::write(yard.work.join("offset"), offset).unwrap();
    shift("+0");
    let start = r#"LD_PRELOAD=$(faketime -m -f +0 printenv LD_PRELOAD) FAKETIME_TIMESTAMP_FILE=$PWD/offset \
        FAKETIME_NO_CACHE=1 FAKETIME_DONT_FAKE_MONOTONIC=1 "$TY" daemon start --listen 127.0.0.1:0"#;
    yard.bash(start).ok();
    let across =
        yard.running("across", &["--time-limit", "30m", "--stall-timeout", "30m", "--setup", "echo step 1/9"], "");
    yard.until_step(&across, 1);
    let url = yard.json(&["daemon", "status"])["url"].take();
    let host = Yard::without_gpus();
    let _agent = host.with(&[("TRAINYARD_TOKEN", &yard.token("a", "node"))]).start(&[
        "agent",
        "--server",
        text(&url),
        "--name",
        "a",
    ]);
    yard.until_node("a", "ready");

    let mut jobs = Vec::new();
    for offset in ["+1h", "-1h"] {
        shift(offset);
        jobs.push(yard.finished(&yard.submit(&["--time-limit", "30m", "--gpus", "0"], "true")));
        assert_eq!(yard.until_warnings(&across, &["no_gpu"])["state"], "running");
    }
    assert!(text(&jobs[1]["submitted_at"]) < text(&jobs[0]["submitted_at"]), "the clock did not jump");
    assert!(!fs::read_to_string(yard.state().join("daemon.log")).unwrap().contains("unreachable"));
    yard.release("across");
    jobs.push(yard.finished(&across));

    for job in jobs {
        assert_eq!(outcome(&job), "succeeded 0");
        assert!(["submitted_at", "started_at", "finished_at"].map(|time| text(&job[time])).is_sorted(), "{job:#}");
        assert!((0.0..600.0).contains(&job["runtime_s"].as_f64().unwrap()));
    }
    assert_contains(&yard.ok(&["ls", "2"]), "just now");
}
