//! Lightning and Hydra, with their default folders.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::{WAIT_TIMEOUT, python, script, submit_python};
use crate::yard::{Running, Yard, assert_contains, outcome, text, words};

const POINTS: [(&str, &str); 6] =
    [("0.01", "4"), ("0.01", "8"), ("0.03", "4"), ("0.03", "8"), ("0.1", "4"), ("0.1", "8")];

fn numbers(list: &Value) -> Vec<f64> {
    list.as_array().unwrap().iter().map(|number| number.as_f64().unwrap()).collect()
}

#[track_caller]
fn assert_close(found: &[f64], expected: &[f64]) {
    let is_close = found.len() == expected.len() && found.iter().zip(expected).all(|(a, b)| (a - b).abs() < 1e-6);
    assert!(is_close, "{found:?} differs from {expected:?}");
}

#[test]
#[ignore = "needs PyTorch, named by TRAINYARD_TEST_PYTHON"]
fn each_job_of_a_sweep_ends_as_that_point_does_alone_despite_edits_and_resumes() {
    let yard = Yard::with_gpus(3).with(&[("OMP_NUM_THREADS", "1")]);
    let by_hand =
        |line: &str| Running::start(yard.program("bash").args(["-ec", line])).finish_within(WAIT_TIMEOUT).ok();
    let project = script("crates/cli/tests/scripts/lightning_project");
    let python = python();
    by_hand(&format!("cp -r {project}/* ."));

    let flags = "--hold --sweep lr=0.01,0.03,0.1 --sweep width=4,8 --time-limit 60s --requeue 5
        --checkpoint lightning_logs/*/checkpoints/*.ckpt --resume-arg ckpt_path={{checkpoint}}
        --expect outputs/*/*/model.pt --metrics-from lightning_logs";
    submit_python(&yard, &words(flags), &["train.py", "lr={{lr}}", "width={{width}}", "crawl=true"]);
    by_hand("sed -i s/Tanh/ReLU/ model.py; sed -i 's/decay: 0.01/decay: 0.90/' conf/config.yaml");
    yard.ok(&["release", "1-6"]);
    yard.start(&["wait", "1-6"]).finish_within(WAIT_TIMEOUT);

    let mut folders = Vec::new();
    for (id, (lr, width)) in (1..).zip(POINTS) {
        yard.output(&id.to_string());
        by_hand(&format!("cp -r {project} ../alone-{id}; cd ../alone-{id}; {python} train.py lr={lr} width={width}"));
        by_hand(&format!("$TY get {id} --to ../queued-{id}"));
        folders.push(format!("../alone-{id} ../queued-{id}"));
    }
    let results =
        by_hand(&format!("{python} {} {}", script("crates/cli/tests/scripts/lightning_results.py"), folders.join(" ")));
    let results: Vec<Value> = results.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(results.iter().map(|it| it["weights"].to_string()).collect::<BTreeSet<_>>().len(), POINTS.len());

    for (id, [alone, queued]) in (1..).map(|id: u32| id.to_string()).zip(results.as_chunks().0) {
        assert_contains(text(&yard.job(&id)["resumed_from"]), "/checkpoints/epoch=");
        assert_close(&numbers(&queued["weights"]), &numbers(&alone["weights"]));
        // A step that was made again after the resume counts once.
        let points = yard.json(&["metrics", &id])["train_loss"].take();
        let mut curve = BTreeMap::new();
        for point in points.as_array().unwrap() {
            let value = point["value"].as_f64().unwrap();
            let before = curve.insert(point["step"].as_u64().unwrap(), value);
            assert_close(&[before.unwrap_or(value)], &[value]);
        }
        let expected: Vec<_> = alone["curve"].as_array().unwrap().iter().map(|point| numbers(point)[1]).collect();
        assert_eq!(expected.len(), 20);
        assert_close(&curve.into_values().collect::<Vec<_>>(), &expected);
    }
}

#[test]
#[ignore = "needs PyTorch, named by TRAINYARD_TEST_PYTHON"]
fn jobs_that_start_together_get_folders_of_their_own_from_hydra_and_lightning() {
    let yard = Yard::with_gpus(3);
    let flags = words("--array 1-3 --expect outputs/*/*/job.txt --expect lightning_logs/version_*/job.txt");
    submit_python(&yard, &flags, &[&script("crates/cli/tests/scripts/same_second.py")]);
    yard.start(&["wait", "1-3"]).finish_within(WAIT_TIMEOUT);
    for id in ["1", "2", "3"] {
        yard.output(id);
        assert_eq!(yard.bash(&format!("$TY get {id} --to ../{id} | xargs cat")).ok(), id.repeat(2));
    }
    assert!(yard.work.join("outputs/2026-01-02/03-04-05/job.txt").exists());

    let id = submit_python(&yard, &[], &[&script("crates/cli/tests/scripts/same_second.py"), "+path=a=b.ckpt"]);
    yard.start(&["wait", &id]).finish_within(WAIT_TIMEOUT);
    assert_eq!(outcome(&yard.job(&id)), "failed bad_argument 1");
}
