//! Losses that stay not finite in a simulation: who asks for a stop, what nodes read, and what must hold.

use serde_json::{Value, json};
use trainyard_model::job::{Attempt, Divergence, Job, StateName};
use trainyard_model::sync::Assignment;
use trainyard_model::{FailureKind, JobId};

const FIRST_BAD_STEP: u64 = 2;

fn diverges(id: JobId) -> bool {
    id.0.is_multiple_of(3)
}

/// The choice follows from the number of jobs so far, since a further draw would change the run of every seed.
pub(super) fn add_key(keys: &mut Value, jobs: u32) {
    if jobs % 4 == 1 {
        keys["stop_on"] = json!("nan");
    }
}

/// What the node has read at `step`. Unlike a real one it reports this unasked, which must stop nothing.
pub(super) fn reading_of(assignment: &Assignment, step: u64) -> Option<Divergence> {
    let has_diverged = diverges(assignment.job) && step > FIRST_BAD_STEP;
    has_diverged.then(|| Divergence { step: Some(FIRST_BAD_STEP), ..Divergence::default() })
}

/// `keys` are those of the job's submit, if that has been answered.
pub(super) fn check_change(job: &Job, keys: Option<&Value>) {
    let id = job.id;
    let is_divergence = |attempt: &Attempt| attempt.failure().is_some_and(|it| it.kind == FailureKind::Diverged);
    let has_failed_so = job.attempts().iter().any(is_divergence);
    if has_failed_so || job.state().stop_requests().has_divergence() {
        assert!(diverges(id), "job {id} is stopped on a value that was never read");
        assert!(keys.is_none_or(|keys| keys["stop_on"] == "nan"), "job {id} is stopped for its loss unasked");
    }
    assert!(!has_failed_so || job.state().name() == StateName::Failed, "job {id} goes on after it has diverged");
}
