//! Why a job waits: for its owner, other jobs, its preparation or its files, a cluster, or the scheduler.

use trainyard_model::access::Caller;
use trainyard_model::api::Why;
use trainyard_model::job::{AttemptPart, Job, State};
use trainyard_model::sync::{Delay, Preparation};
use trainyard_model::{Backend, Duration, JobId, WaitKind, WaitReason};
use trainyard_scheduler::{QueuedJob, Scheduler};

use super::{EngineView, job_warnings};
use crate::Error;
use crate::engine::queue;
use crate::store::JobEntry;

/// For this long after its exit, a job whose outputs are still being recorded needs no reason.
const NORMAL_WRAP_UP_TIME: Duration = Duration::from_secs(5);

/// Who can say why a job waits.
enum WaitCause {
    Known(WaitReason),
    Scheduler(QueuedJob),
    Cluster(Backend, Delay),
}

/// Returns the reason in one line, or `None` if the job does not wait.
pub(super) fn waiting_reason(view: EngineView<'_>, entry: &JobEntry) -> Option<WaitReason> {
    Some(match wait_cause(view, entry)? {
        WaitCause::Known(reason) => reason,
        WaitCause::Scheduler(queued_job) => view.queue.scheduler().why(&queued_job, view.now),
        WaitCause::Cluster(backend, Delay { reason, estimated_start }) => {
            let time_left = estimated_start.map(|start| start.since(view.now).rounded_down(2));
            match time_left.filter(|&left| left > Duration::ZERO) {
                Some(left) => WaitReason::new(
                    WaitKind::ExternalQueue,
                    format!("{reason}; {backend} expects to start it in {left}"),
                ),
                None => WaitReason::new(WaitKind::ExternalQueue, reason),
            }
        }
    })
}

/// Explains the wait node by node. Estimating the start takes long, so for that the caller gets a copy of the
/// scheduler.
pub(crate) fn why(view: EngineView<'_>, id: JobId, caller: &Caller) -> Result<(Why, Option<Scheduler>), Error> {
    let entry = view.entry(id)?;
    let redactor = view.redactor(&entry.job, caller)?;
    let scheduler = view.queue.scheduler();
    let state = entry.job.state().name();
    let making_way = job_warnings::making_way(view, &entry).map(|warning| redactor.redact(warning));
    let mut why = Why { id, state, waiting: None, making_way, place: None, estimated_start: None, nodes: Vec::new() };
    let reason = match wait_cause(view, &entry) {
        None => return Ok((why, None)),
        Some(WaitCause::Known(reason)) => reason,
        Some(WaitCause::Scheduler(queued_job)) => {
            let explanation = scheduler.explain(&queued_job, view.now);
            why.place = scheduler.position(&queued_job, view.now);
            why.nodes = explanation.nodes;
            explanation.reason
        }
        Some(WaitCause::Cluster(_, delay)) => {
            why.estimated_start = delay.estimated_start;
            WaitReason::new(WaitKind::ExternalQueue, delay.reason)
        }
    };
    why.waiting = Some(redactor.redact(reason));
    let copy = why.place.map(|_| scheduler.clone());
    Ok((why, copy))
}

fn wait_cause(view: EngineView<'_>, entry: &JobEntry) -> Option<WaitCause> {
    let job = &entry.job;
    if let Some(reason) = job.active_lead().and_then(|attempt| slow_step(view, attempt)) {
        return Some(WaitCause::Known(reason));
    }
    if !job.is_waiting() {
        return None;
    }
    let storage = view.health.warning().map(|warning| WaitReason::new(WaitKind::Storage, warning.summary));
    if let Some(reason) = storage.or_else(|| hold(job)).or_else(|| retry_pause(view, job)) {
        return Some(WaitCause::Known(reason));
    }
    if let Some(attempt) = job.active_lead() {
        if *job.state() == State::Pending
            && let Some(cause) = cluster_delay(view, attempt)
        {
            return Some(cause);
        }
        if let Some(reason) = preparation(view, job, attempt) {
            return Some(WaitCause::Known(reason));
        }
    }
    let queued_job = queue::queued_job_of(entry)?;
    Some(match view.queue.why_withheld(job.batch, &queued_job) {
        Some(reason) => WaitCause::Known(reason),
        None => WaitCause::Scheduler(queued_job),
    })
}

/// Returns what the attempt's supervisor has been busy with for a while, before the start or after the exit.
fn slow_step(view: EngineView<'_>, attempt: &AttemptPart) -> Option<WaitReason> {
    let report = view.nodes.get(&attempt.node).filter(|node| node.is_connected())?.report_of(attempt.id)?;
    if report.slow_step.is_some() {
        return report.slow_step.clone();
    }
    // A supervisor that has outlived its agent, or runs on a cluster, cannot say what it is doing.
    let is_late = attempt.ended_at().is_some_and(|end| view.now.since(end) > NORMAL_WRAP_UP_TIME);
    is_late.then(|| WaitReason::new(WaitKind::Outputs, "its outputs are being hashed, or its log is being read"))
}

fn hold(job: &Job) -> Option<WaitReason> {
    if !job.is_held() {
        return None;
    }
    let user = job.history.iter().rfind(|act| act.action.starts_with("hold")).map_or(&job.owner, |act| &act.user);
    let for_sweep = match job.batch.sweep() {
        Some(first) => format!(", or `release {first}-{}` for its sweep", job.batch.last),
        None => String::new(),
    };
    Some(WaitReason::new(WaitKind::Held, format!("held by {user}, until `trainyard release {}`{for_sweep}", job.id)))
}

fn retry_pause(view: EngineView<'_>, job: &Job) -> Option<WaitReason> {
    if !view.queue.is_pausing(job.id) {
        return None;
    }
    let failure = job.attempts().last()?.failure()?;
    Some(WaitReason::new(WaitKind::Retry, format!("pausing before a retry: {}", failure.summary)))
}

fn cluster_delay(view: EngineView<'_>, attempt: &AttemptPart) -> Option<WaitCause> {
    let node = view.nodes.get(&attempt.node)?;
    let backend = node.offer().external_scheduler()?.backend;
    let delay = match node.report_of(attempt.id).and_then(|report| report.delay.clone()) {
        Some(delay) => delay,
        None => Delay { reason: format!("on its way into {backend}'s queue"), estimated_start: None },
    };
    Some(WaitCause::Cluster(backend, delay))
}

/// Returns `None` once the attempt has prepared, and waits only for its GPUs.
fn preparation(view: EngineView<'_>, job: &Job, attempt: &AttemptPart) -> Option<WaitReason> {
    let node = &attempt.node;
    if job.is_to_stop() {
        return Some(WaitReason::new(WaitKind::Preparing, format!("leaving {node}, to go back in line")));
    }
    if attempt.is_ready() {
        return None;
    }
    match view.nodes.report_of(attempt).and_then(|report| report.preparation.clone()) {
        Some(Preparation::Busy(reason) | Preparation::Waiting { reason, .. }) => Some(reason),
        _ => Some(WaitReason::new(WaitKind::Preparing, format!("preparing on {node}, and holding no GPU yet"))),
    }
}
