//! Job records as release 0.1.0 wrote them, and their conversion to format 2.
//!
//! The types here are frozen, and the result is JSON, so that no change to the model can alter either side. An attempt
//! of format 1 ran on one node, and a row of optional fields and flags told how far it was.

use serde::Deserialize;
use serde_json::{Map, Value, json};

#[derive(Deserialize)]
struct JobV1 {
    not_before: Value,
    state: Map<String, Value>,
    attempts: Vec<AttemptV1>,
    #[serde(flatten)]
    unchanged: Map<String, Value>,
}

#[derive(Deserialize)]
struct AttemptV1 {
    id: Value,
    node: Value,
    boot_id: Value,
    placed_at: Value,
    stage: StageV1,
    gpus: Value,
    slurm: Option<Map<String, Value>>,
    output_dir: Value,
    start: Option<Value>,
    evicted: bool,
    #[serde(default)]
    has_stalled: bool,
    ending: Option<Value>,
    ended_at: Value,
    account: Option<Value>,
    failure: Value,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum StageV1 {
    Placed,
    Ready,
    Granted(Value),
}

pub(super) fn upgrade(record: &str) -> serde_json::Result<Value> {
    let JobV1 { not_before, mut state, attempts, unchanged: mut job } = serde_json::from_str(record)?;
    match state.get("name").and_then(Value::as_str) {
        Some("queued") => {
            state.insert("not_before".to_owned(), not_before);
        }
        Some("stopping") => {
            let is_cancelled = state.remove("cancelled") == Some(true.into());
            let requests = attempts.last().map(|attempt| stop_requests(attempt, is_cancelled));
            state.insert("requests".to_owned(), requests.unwrap_or_default().into());
        }
        _ => {}
    }
    job.insert("state".to_owned(), state.into());
    job.insert("attempts".to_owned(), attempts.into_iter().map(upgrade_attempt).collect());
    Ok(job.into())
}

/// Format 1 did not note when a stop was requested, so the earliest possible time stands in.
fn stop_requests(attempt: &AttemptV1, is_cancelled: bool) -> Vec<Value> {
    let mut requests = Vec::new();
    if is_cancelled {
        requests.push(json!({ "reason": "cancel", "when": attempt.placed_at }));
    }
    if attempt.evicted {
        requests.push(json!({ "reason": { "eviction": attempt.id }, "when": attempt.placed_at }));
    }
    requests
}

fn upgrade_attempt(attempt: AttemptV1) -> Value {
    let grant = match &attempt.stage {
        StageV1::Granted(at) => Some(json!({ "at": at, "gpus": attempt.gpus })),
        StageV1::Placed | StageV1::Ready => None,
    };
    let state = if let Some(ending) = attempt.ending.map(upgrade_ending) {
        let run = json!({ "grant": grant, "start": attempt.start, "ending": ending, "at": attempt.ended_at });
        match attempt.account {
            Some(report) => json!({ "reported": { "run": run, "report": report, "failure": attempt.failure } }),
            None => json!({ "ended": { "run": run, "skips_hashes": false } }),
        }
    } else {
        match (attempt.stage, attempt.start) {
            (StageV1::Placed, _) => json!("placed"),
            (StageV1::Ready, _) => json!("ready"),
            (StageV1::Granted(_), None) => json!({ "granted": grant }),
            (StageV1::Granted(_), Some(start)) => json!({ "started": [grant, start] }),
        }
    };
    json!({
        "lead": {
            "id": attempt.id,
            "node": attempt.node,
            "boot_id": attempt.boot_id,
            "placed_at": attempt.placed_at,
            "external": attempt.slurm.map(upgrade_external_job),
            "output_dir": attempt.output_dir,
            "has_stalled": attempt.has_stalled,
            "state": state,
        }
    })
}

/// Format 1 knew no other external scheduler.
fn upgrade_external_job(mut job: Map<String, Value>) -> Map<String, Value> {
    job.insert("backend".to_owned(), "slurm".into());
    job
}

/// Format 1 had variants of its own for Slurm: one ending, and one cause of a stop.
fn upgrade_ending(mut ending: Value) -> Value {
    if ending["kind"] == "slurm" {
        return json!({ "kind": "external", "backend": "slurm", "cause": ending["verdict"] });
    }
    if let Some(cause) = ending["stop"].get("slurm") {
        ending["stop"] = json!({ "external": { "backend": "slurm", "cause": cause } });
    }
    ending
}
