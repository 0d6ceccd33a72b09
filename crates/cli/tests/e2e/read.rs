//! `read`: what would be read from a file, with no daemon.

use std::fmt::Write;

use serde_json::{Value, json};
use trainyard_formats::series::Point;
use trainyard_model::Timestamp;
use trainyard_model::metrics::Number;
use trainyard_trainlog::{event_file_header, scalar_event};

use crate::yard::{Yard, assert_contains, text, words};

const LOG: &str = "step 10/100 loss=0.9\nstep 20/100 loss=0.6\nValidation: loss 0.7\nstep 30/100 loss=0.4\n";

fn pairs(points: &Value) -> Vec<Value> {
    points.as_array().unwrap().iter().map(|point| json!([point["step"], point["value"]])).collect()
}

#[test]
fn a_log_shows_its_progress_and_metrics_and_starts_no_daemon() {
    let yard = Yard::without_gpus();
    yard.write("train.log", LOG);
    let shown = yard.ok(&words("read train.log"));
    assert_eq!(
        shown,
        "progress  step 30/100, loss 0.4, 30% done\n\n\
         METRIC    POINTS  FIRST STEP  LAST STEP  LAST\n\
         loss      3       10          30         0.4\n\
         val_loss  1       20          20         0.7\n"
    );
    assert_eq!(yard.bash(r#"cat train.log | "$TY" read -"#).ok(), shown);
    assert!(!yard.state().join("daemon.sock").exists());
}

#[test]
fn the_points_are_those_that_a_job_gets_from_the_same_log() {
    let yard = Yard::without_gpus();
    let mut log = "step 1 loss=9\nstep 1 loss=8\nBLEU is 21.5\n".to_owned();
    for step in 2..400 {
        writeln!(log, "step {step} loss=0.{step} sample_{step}=2").unwrap();
    }
    yard.write("train.log", log);
    let flags = ["--total-steps", "500", "--metric", "own=BLEU is ([0-9.]+)"];
    let job = yard.finished(&yard.submit(&flags, "cat train.log"));
    let of_job = yard.json(&words("metrics 1"));
    let read = yard.json(&[&["read", "train.log", "--exit-code", "0"], &flags[..]].concat());

    assert_eq!((&read["progress"], &read["progress"]["total_steps"]), (&job["progress"], &json!(500)));
    assert_eq!(pairs(&read["metrics"]["loss"]["points"])[0], json!([1, 8.0]));
    assert_eq!(read["metrics"]["own"]["last"], 21.5);
    assert_eq!(read["metrics"].as_object().unwrap().len(), of_job.as_object().unwrap().len());
    for (name, points) in of_job.as_object().unwrap() {
        assert_eq!(pairs(&read["metrics"][name]["points"]), pairs(points), "{name}");
        assert_eq!(read["metrics"][name]["count"], pairs(points).len(), "{name}");
    }
    for warning in read["warnings"].as_array().unwrap() {
        assert!(job["warnings"].as_array().unwrap().contains(warning), "{warning}");
    }
}

#[test]
fn a_cause_shows_if_the_log_names_one_or_the_exit_code_is_given() {
    let yard = Yard::without_gpus();
    yard.write("plain.log", format!("{LOG}goodbye\n"));
    yard.write("oom.log", format!("{LOG}torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB\n"));
    let kind = |arguments: &str| yard.json(&words(&format!("read {arguments}")))["failure"]["kind"].take();
    assert_eq!(["plain.log", "oom.log --exit-code 0"].map(kind), [Value::Null, Value::Null]);
    assert_eq!(
        ["oom.log", "plain.log --exit-code 3", "plain.log --exit-code 139"].map(kind),
        ["gpu_oom", "exit", "signal"]
    );
    assert_contains(&yard.ok(&words("read plain.log --exit-code 3")), "exited with code 3: goodbye");
    assert_contains(&yard.ok(&words("read plain.log --exit-code 0")), "it exited 0 at step 30/100");
}

#[test]
fn secrets_and_escape_sequences_are_not_printed() {
    let yard = Yard::without_gpus();
    let yard = yard.with(&[("MY_API_TOKEN", "sesame0123456789")]);
    yard.write(
        "a.log",
        "\x1b]0;title\x07\x1b[31mValueError: sesame0123456789 at https://ada:hunter22@example.com\x1b[2J\n",
    );
    yard.write("a.jsonl", r#"{"step": 1, "a\u001b[2Jb": 1, "of_sesame0123456789": 2}"#);
    for arguments in ["a.log --exit-code 1", "a.log --exit-code 1 --json", "a.jsonl", "a.jsonl --json"] {
        let shown = yard.ok(&words(&format!("read {arguments}")));
        assert_contains(&shown, "<hidden>");
        assert!(!["sesame", "hunter22", "\x1b"].iter().any(|it| shown.contains(it)), "{shown}");
    }
}

#[test]
fn a_metrics_file_is_read_as_one() {
    let yard = Yard::without_gpus();
    let rows = "step,loss\n1,0.5\n2\n3,0.25";
    yard.write("val.csv", rows);
    yard.write("training.log", rows);
    let read = yard.json(&words("read val.csv"));
    assert_eq!(pairs(&read["metrics"]["val_loss"]["points"]), [json!([1, 0.5]), json!([3, 0.25])]);
    assert_contains(text(&read["warnings"][0]["summary"]), "val.csv: line 3");
    assert_eq!(yard.json(&words("read training.log --as metrics"))["progress"]["loss"], 0.25);
    assert_contains(&yard.run(&words("read val.csv --metric a=b")).fails(2), "--as log");

    let now = Timestamp(1);
    let point = Point { step: Some(7), time: now, value: Number(0.5) };
    yard.write("renamed", [event_file_header(now), scalar_event("acc", 0, point)].concat());
    assert_eq!(pairs(&yard.json(&words("read renamed"))["metrics"]["acc"]["points"]), [json!([7, 0.5])]);
}

#[test]
fn what_cannot_be_read_is_refused_with_a_remedy() {
    let yard = Yard::without_gpus();
    yard.write("a.log", LOG);
    yard.write("trainer_state.json", "{}");
    yard.bash("mkdir runs; gzip -k a.log; iconv -t utf-16 a.log >marked; iconv -t utf-16be a.log >bare; : >empty").ok();
    let refusals = [
        ("runs", "runs is a folder"),
        ("absent.log", "there is no file absent.log"),
        ("12", "trainyard logs 12 --raw"),
        ("a.log.gz", "gzip -dc a.log.gz | trainyard read -"),
        ("marked", "iconv -f utf-16 -t utf-8 marked"),
        ("bare", "iconv -f utf-16be"),
        ("trainer_state.json", "log_history"),
        ("a.log --metric a=(", "bad regex"),
        ("a.log --total-steps 0", "at least 1"),
    ];
    for (arguments, problem) in refusals {
        assert_contains(&yard.run(&words(&format!("read {arguments}"))).fails(2), problem);
    }
    assert_eq!(yard.ok(&words("read empty")), "progress  unknown\n");
}

#[test]
fn the_number_of_names_is_capped_as_for_a_job() {
    let yard = Yard::without_gpus();
    yard.bash(r#"for i in $(seq 300); do echo "{\"step\": $i, \"m$i\": 1}"; done >many.jsonl"#).ok();
    let read = yard.json(&words("read many.jsonl"));
    assert_eq!(read["metrics"].as_object().unwrap().len(), 200);
    assert_eq!(read["warnings"][0]["kind"], "too_many_metrics");
}
