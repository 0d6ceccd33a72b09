//! Preemption, requeues, new time limits and rescues in a simulation: what users ask, what jobs do, and what must hold.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use trainyard_model::api::JobChange;
use trainyard_model::job::{Attempt, Failure, FailurePhase, Job};
use trainyard_model::saves::{SavePhase, Saves};
use trainyard_model::spec::Edit;
use trainyard_model::sync::Assignment;
use trainyard_model::{Duration, FailureKind, JobId};

use super::timeline::one_in;
use super::tuning::RUN_LENGTH;
use super::users::UserRequest;

const LADDER: [u8; 3] = [16, 8, 4];

/// Turns some of the ordinary requests into those of this file. Such a job always has a `checkpoint`.
pub(super) fn vary(request: &mut UserRequest) {
    match request {
        UserRequest::Submit(_, keys) => {
            keys["checkpoint"] = json!("*.pt");
            keys["priority"] = json!(fastrand::i8(0..3));
            keys["preemptible"] = json!(!one_in(3));
            keys["saves_on_stop"] = json!(one_in(4));
            if one_in(3) {
                keys["shell"] = json!(format!("{} {{{{bs}}}}", keys["shell"].as_str().unwrap()));
                keys["on_oom"] = json!({ "bs": LADDER });
            }
        }
        UserRequest::Change(_, change) if one_in(4) => *change = JobChange::Requeue,
        UserRequest::Change(_, change) if one_in(3) => {
            let limit = fastrand::choice([json!("+1m"), json!("3h"), Value::Null]).unwrap();
            *change = JobChange::Edit(Edit([("time_limit".to_owned(), limit)].into_iter().collect()));
        }
        UserRequest::Change(..) | UserRequest::Node(..) => {}
    }
}

/// What has been seen of an attempt's checkpoints by its report of this number. Some jobs stay stuck in writing one.
pub(super) fn saves_of(assignment: &Assignment, report: u64) -> Saves {
    if assignment.spec.checkpoint.is_none() {
        return Saves::default();
    }
    let phase = match report % 5 {
        _ if report >= RUN_LENGTH && assignment.job.0.is_multiple_of(3) => SavePhase::Writing,
        3 => SavePhase::Writing,
        4 => SavePhase::JustSaved,
        _ => SavePhase::Working,
    };
    Saves { last: (report >= 4).then_some(Duration::ZERO), interval: Some(Duration::from_secs(2)), phase }
}

/// What the log says of an attempt that fails. It follows from the attempt's id, so each reading gives the same.
pub(super) fn cause_of(assignment: &Assignment) -> Option<Failure> {
    let kind = match assignment.id.0 % 6 {
        _ if assignment.spec.checkpoint.is_none() => return None,
        0 => FailureKind::Hardware,
        1 => FailureKind::Nccl,
        2 | 3 => FailureKind::GpuOom,
        _ => return None,
    };
    Some(Failure::new(kind, "the log says so", FailurePhase::Running))
}

pub(super) fn check_start(job: &Job, assignment: &Assignment) {
    let on_record = job.active_lead().and_then(|part| part.rung.as_ref()?.values.get("bs"));
    assert_eq!(
        assignment.spec.params.get("bs"),
        on_record,
        "job {} starts with other values than are on record",
        job.id
    );
    let is_oom = |attempt: &&Attempt| attempt.failure().is_some_and(|failure| failure.kind == FailureKind::GpuOom);
    let due = LADDER[job.attempts().iter().filter(is_oom).count().min(LADDER.len() - 1)].to_string();
    assert!(on_record.is_none_or(|value| *value == due), "job {} is on the wrong rung", job.id);
}

/// `jobs` are as they were before the commit that has `changed` some, `job` among them. `keys` are those of the answered
/// submits.
pub(super) fn check_change(jobs: &BTreeMap<JobId, Job>, changed: &[Job], job: &Job, keys: &BTreeMap<JobId, Value>) {
    let id = job.id;
    let Some((before, own)) = jobs.get(&id).zip(keys.get(&job.batch.first)) else { return };
    if let Some(by) = job.state().stop_requests().displaced_by()
        && !before.is_to_stop()
    {
        assert_eq!(own["preemptible"], true, "job {id} is displaced, and is not preemptible");
        let part = job.active_lead().unwrap();
        assert!(part.external.is_none(), "job {id} is displaced on a cluster");
        let priority = |job: &Job| job.edit.0.get("priority").or(keys.get(&job.batch.first)?.get("priority"))?.as_i64();
        if let Some(other_priority) = changed.iter().find(|other| other.id == by).or(jobs.get(&by)).and_then(priority) {
            let is_lender = part.loan.is_some_and(|loan| loan.lender == by);
            let has_right = Some(other_priority) > priority(job) || is_lender;
            assert!(has_right, "job {id} is displaced for job {by}, which has no right");
        }
    }
    let failure = |job: &Job| job.attempts().last().and_then(Attempt::failure).map(|failure| failure.kind.clone());
    if failure(job) != failure(before) && matches!(failure(job), Some(FailureKind::Preempted | FailureKind::Requeued)) {
        assert_eq!(job.allowance(), before.allowance(), "job {id} pays for making way");
        assert!(job.state().name().as_str() != "failed", "job {id} fails of making way");
    }
}
