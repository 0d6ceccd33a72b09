//! Further attempts, and resuming from a checkpoint.

use std::fs;

use crate::yard::{Yard, assert_contains, outcome, text};

/// Counts to 6 from its checkpoint, saving each count, and hangs after every second one.
const COUNTER: &str = r#"count=0; [ $# = 0 ] || count=$(cat "$2")
while [ $count -lt 6 ]; do
    count=$((count + 1)); echo $count >"$TRAINYARD_OUTPUT_DIR/count-$count"; echo "step $count/6 loss=1"
    case $count in 2 | 4) sleep 1000 ;; esac
done"#;

const RESUME: [&str; 8] =
    ["--time-limit", "2s", "--checkpoint", "count-*", "--resume-arg", "--from", "--resume-arg", "{{checkpoint}}"];

#[test]
fn a_job_that_reaches_its_limit_is_requeued_and_resumes_in_the_same_folder() {
    let yard = Yard::with_gpus(1);
    fs::write(yard.work.join("count.sh"), COUNTER).unwrap();
    fs::write(yard.work.join("count-of-another-run"), "5").unwrap();
    let run = yard.run(&[&["run", "--requeue", "2"], &RESUME[..], &["--", "bash", "count.sh"]].concat());
    assert_contains(&run.stderr, "attempt 1: reached its time limit of 2s; going on to attempt 2");
    assert_eq!(run.ok().matches("step").count(), 6);

    let job = yard.job("1");
    let checkpoint = format!("{}/count-4", text(&job["attempts"][0]["output_dir"]));
    assert_eq!(job["command"], serde_json::json!(["bash", "count.sh", "--from", checkpoint]));
    assert_eq!(yard.ok(&["logs", "1", "--attempt", "2"]), "step 3/6 loss=1\nstep 4/6 loss=1\n");
    let points = yard.json(&["metrics", "1"])["loss"].take();
    assert!(points.as_array().unwrap().iter().map(|point| point["attempt"].as_u64().unwrap()).eq([1, 1, 2, 2, 3, 3]));

    let id = yard.submit(&[&["--requeue", "1", "--retries", "5"], &RESUME[..]].concat(), "bash count.sh");
    let job = yard.finished(&id);
    assert_eq!((outcome(&job).as_str(), &job["progress"]["step"]), ("failed timeout 143", &4.into()));
}

#[test]
fn a_requeued_job_whose_checkpoint_has_stopped_advancing_fails() {
    let yard = Yard::with_gpus(1);
    let id = yard
        .submit(&[&["--requeue", "100"], &RESUME[..]].concat(), "[ -e count-1 ] || echo 1 >count-1; sleep 1000; : $@");
    let job = yard.finished(&id);
    assert_eq!((outcome(&job).as_str(), &job["attempt"]), ("failed no_checkpoint 143", &2.into()));
    assert_eq!(text(&job["resumed_from"]), yard.work.join("count-1").to_str().unwrap());

    let id = yard.submit(
        &[&["--requeue", "100"], &RESUME[..]].concat(),
        "echo 5 >count-5; echo step 5 loss=1; sleep 1000; : $@",
    );
    let job = yard.finished(&id);
    assert_eq!((outcome(&job).as_str(), &job["attempt"]), ("failed no_checkpoint 143", &2.into()));
}

#[test]
fn a_lost_attempt_is_retried_and_a_cancelled_job_is_not() {
    let yard = Yard::with_gpus(2);
    let lost = yard.running("a", &["--retries", "1"], "");
    yard.kill("a.parent");
    yard.release("a");
    let job = yard.finished(&lost);
    assert_eq!((outcome(&job).as_str(), text(&job["attempts"][0]["failure"]["kind"])), ("succeeded 0", "lost"));

    let running = yard.running("b", &["--retries", "5"], "");
    let pausing = yard.start(&["run", "--retries", "50", "--", "false"]);
    pausing.until_printed("going on to attempt 2");
    yard.ok(&["cancel", "2-3"]);
    assert_ne!(pausing.finish().code, Some(125));
    assert_eq!((&yard.finished(&running)["attempt"], text(&yard.job("3")["state"])), (&1.into(), "cancelled"));
}

#[test]
fn what_a_lost_attempt_wrote_counts_and_what_another_job_wrote_does_not() {
    let yard = Yard::with_gpus(2);
    let flags = [
        "--cwd",
        "..",
        "--retries",
        "1",
        "--checkpoint",
        "**/*.ckpt",
        "--resume-arg",
        "{{checkpoint}}",
        "--expect",
        "*.ckpt",
    ];
    let id =
        yard.submit(&flags, r#"echo "$@"; [ $# = 1 ] || { echo own >own.ckpt; echo $PPID >work/parent; sleep 1000; }"#);
    yard.pid("parent");
    yard.ok(&["run", "--shell", "sleep .05; echo other >{{output_dir}}/others.ckpt"]);
    yard.kill("parent");
    assert!(yard.output(&id).ends_with("/own.ckpt\n"));
}
