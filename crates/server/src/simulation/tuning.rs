//! Searches, goals and budgets in a simulation: what users ask, the curves that jobs print, and what must hold.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::{Value, json};
use trainyard_model::curve::GoalCurve;
use trainyard_model::job::{AttemptPart, Job};
use trainyard_model::metrics::Number;
use trainyard_model::spec::Direction;
use trainyard_model::sync::Assignment;
use trainyard_model::{Duration, EarlyStopKind, JobId};

use super::timeline::one_in;

/// A job reports its goal at each of this many steps.
pub(super) const RUN_LENGTH: u64 = 12;
/// Each simulated attempt says that it has run for a second.
const BUDGET: Duration = Duration::from_secs(3);

pub(super) fn add_random_keys(keys: &mut Value) {
    if one_in(2) {
        keys["shell"] = json!("true {{x}}");
        keys["search"] = json!({ "x": "uniform(0,1)" });
        keys["trials"] = json!(if keys["array"].is_null() { fastrand::u8(1..14) } else { 2 });
    } else if keys["array"].is_null() {
        return;
    }
    if !one_in(5) {
        keys["goal"] = json!("min:loss");
        keys["early_stop"] = json!(!one_in(5));
    }
    if one_in(4) {
        keys["budget"] = json!(BUDGET);
    }
}

/// The curve of an attempt that has come to `step`. One job in seven diverges, and one in eleven prints no goal.
#[expect(clippy::cast_precision_loss)]
pub(super) fn curve_of(assignment: &Assignment, step: u64) -> Option<Arc<GoalCurve>> {
    let id = assignment.job.0;
    let level = assignment.spec.params.get("x").map_or(f64::from(id % 5), |x| x.parse().unwrap());
    let mut curve = GoalCurve { length: (!id.is_multiple_of(13)).then_some(RUN_LENGTH), ..GoalCurve::default() };
    for step in 1..=step {
        let value = if id.is_multiple_of(7) && step > 1 { f64::NAN } else { level + 1.0 / step as f64 };
        curve.push(step, Number(value), Direction::Lower);
    }
    (assignment.spec.goal.is_some() && step > 0 && !id.is_multiple_of(11)).then(|| curve.into())
}

/// A job runs with the values that are on record.
pub(super) fn check_start(job: &Job, assignment: &Assignment) {
    let has_placeholder = assignment.spec.program.argv().concat().contains("{{x}}");
    assert_eq!(has_placeholder, !job.drawn.is_empty(), "job {} starts with no values on record", job.id);
    assert_eq!(assignment.spec.params.get("x"), job.drawn.get("x"), "job {} starts with other values", job.id);
}

/// `jobs` are as the commit before has left them, and `keys` are those of the job's submit if that has been answered.
pub(super) fn check_change(jobs: &BTreeMap<JobId, Job>, job: &Job, keys: Option<&Value>) {
    let id = job.id;
    let Some(before) = jobs.get(&id) else { return };
    assert!(before.drawn.is_empty() || before.drawn == job.drawn, "the values of job {id} have changed");
    let grants = |job: &Job| job.lead_parts().filter_map(AttemptPart::granted_at).count();
    let is_granted = grants(job) > grants(before);
    assert!(!is_granted || before.early_stop().is_none(), "job {id} is granted after its early stop");

    let Some(keys) = keys else { return };
    match job.early_stop().map(|stop| &stop.kind) {
        None => {}
        Some(EarlyStopKind::Budget) => assert!(!keys["budget"].is_null(), "job {id} has no budget to be stopped for"),
        Some(kind) => {
            assert!(keys["early_stop"] == true, "job {id} is stopped, and nobody has asked for that");
            assert!(!id.0.is_multiple_of(11), "job {id} is stopped on a value that was never read");
            assert!(*kind != EarlyStopKind::Diverged || id.0.is_multiple_of(7), "job {id} has not diverged");
        }
    }

    let siblings = || job.batch.ids().filter_map(|id| jobs.get(&id));
    if !keys["budget"].is_null() && is_granted && before.awaits_first_start() {
        let parts = siblings().flat_map(Job::lead_parts);
        let spent = parts.filter_map(AttemptPart::runtime).fold(Duration::ZERO, |sum, runtime| sum + runtime);
        assert!(spent < BUDGET, "job {id} is granted after its budget is spent");
    }
    let jobs_per_trial = job.batch.size() / keys["trials"].as_u64().map_or(1, |trials| trials.try_into().unwrap());
    for other in siblings().filter(|other| other.position() / jobs_per_trial == job.position() / jobs_per_trial) {
        let is_alike = other.drawn.is_empty() || job.drawn.is_empty() || other.drawn == job.drawn;
        assert!(is_alike, "jobs {id} and {} are of one trial, and have other values", other.id);
    }
}
