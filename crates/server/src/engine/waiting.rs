//! Why a job waits: for its owner, for other jobs, for its preparation or its files, for a cluster, or for the scheduler.

use trainyard_model::access::Caller;
use trainyard_model::api::Why;
use trainyard_model::job::{AttemptPart, Job, State};
use trainyard_model::sync::{Delay, Preparation};
use trainyard_model::{Backend, Duration, JobId, Timestamp, WaitKind, WaitReason};
use trainyard_scheduler::{Scheduler, Ticket};

use super::{Engine, work};
use crate::Error;
use crate::store::Entry;

/// For so long after its exit, a job that is still being concluded needs no reason.
const BRIEF: Duration = Duration::from_secs(5);

enum Wait {
    Own(WaitReason),
    InLine(Ticket),
    External(Backend, Delay),
}

impl Engine {
    pub(super) fn waiting_reason(&self, entry: &Entry, now: Timestamp) -> Option<WaitReason> {
        self.wait(entry, now).map(|wait| match wait {
            Wait::Own(reason) => reason,
            Wait::External(backend, Delay { reason, estimated_start }) => {
                let left =
                    estimated_start.map(|at| at.since(now).rounded_down(2)).filter(|&left| left > Duration::ZERO);
                let outlook = left.map(|left| format!("; {backend} expects to start it in {left}"));
                WaitReason::new(WaitKind::ExternalQueue, reason + &outlook.unwrap_or_default())
            }
            Wait::InLine(ticket) => self.work.scheduler.why(&ticket, now),
        })
    }

    /// All but the estimate. That takes longer, and is left to the caller with a copy of the scheduler.
    pub(crate) fn why(&self, id: JobId, caller: &Caller, now: Timestamp) -> Result<(Why, Option<Scheduler>), Error> {
        let (entry, scheduler) = (self.entry(id)?, &self.work.scheduler);
        let mut estimated_start = None;
        let (waiting, place, nodes) = match self.wait(&entry, now) {
            Some(Wait::InLine(ticket)) => {
                let verdict = scheduler.explain(&ticket, now);
                (Some(verdict.reason), scheduler.place(&ticket, now), verdict.nodes)
            }
            Some(Wait::Own(reason)) => (Some(reason), None, Vec::new()),
            Some(Wait::External(_, delay)) => {
                estimated_start = delay.estimated_start;
                (Some(WaitReason::new(WaitKind::ExternalQueue, delay.reason)), None, Vec::new())
            }
            None => Default::default(),
        };
        let redactor = self.redactor(&entry.job, caller)?;
        let waiting = waiting.map(|it| redactor.redact(it));
        let why = Why { id, state: entry.job.state().name(), waiting, place, estimated_start, nodes };
        Ok((why, place.map(|_| scheduler.clone())))
    }

    fn wait(&self, entry: &Entry, now: Timestamp) -> Option<Wait> {
        if let Some(reason) = entry.job.active_lead().and_then(|attempt| self.slow_step(attempt, now)) {
            return Some(Wait::Own(reason));
        }
        let job = Some(&entry.job).filter(|job| job.is_waiting())?;
        let held = || {
            let by = job.history.iter().rfind(|act| act.action.starts_with("hold")).map_or(&job.owner, |act| &act.user);
            let sweep = (job.batch.size() > 1)
                .then(|| format!(", or `release {}-{}` for its sweep", job.batch.first, job.batch.last));
            job.is_held().then(|| {
                WaitReason::new(
                    WaitKind::Held,
                    format!("held by {by}, until `trainyard release {}`{}", job.id, sweep.unwrap_or_default()),
                )
            })
        };
        let pause = || {
            let failure = job.attempts().last()?.failure().filter(|_| self.work.paused.contains_key(&job.id))?;
            Some(WaitReason::new(WaitKind::Retry, format!("pausing before a retry: {}", failure.summary)))
        };
        let storage = self.storage_warning().map(|warning| WaitReason::new(WaitKind::Storage, warning.summary));
        let own = storage.or_else(held).or_else(pause);
        if let (None, State::Pending, Some(attempt)) = (&own, job.state(), job.active_lead())
            && let Some(member) = self.nodes.get(&attempt.node)
            && let Some(backend) = member.offer.external_scheduler().map(|scheduler| scheduler.backend)
        {
            let delay = member.seen(attempt.id).and_then(|seen| seen.delay.clone());
            let unheard = || Delay { reason: format!("on its way into {backend}'s queue"), estimated_start: None };
            return Some(Wait::External(backend, delay.unwrap_or_else(unheard)));
        }
        own.or_else(|| self.preparation(job)).map(Wait::Own).or_else(|| {
            let ticket = work::ticket(entry)?;
            Some(self.work.gates.reason(job.batch, &ticket).map_or(Wait::InLine(ticket), Wait::Own))
        })
    }

    /// A supervisor that has outlived its agent, or runs on a cluster, cannot say what it is at.
    fn slow_step(&self, attempt: &AttemptPart, now: Timestamp) -> Option<WaitReason> {
        let seen = self.nodes.get(&attempt.node).filter(|member| member.connected)?.seen(attempt.id)?;
        let is_late = attempt.ended_at().is_some_and(|at| now.since(at) > BRIEF);
        let in_general =
            || WaitReason::new(WaitKind::Outputs, "its outputs are being hashed, or its log is being read");
        seen.slow_step.clone().or_else(|| is_late.then(in_general))
    }

    fn preparation(&self, job: &Job) -> Option<WaitReason> {
        let attempt = job.active_lead()?;
        let seen = self.nodes.get(&attempt.node).and_then(|member| member.seen(attempt.id));
        match seen.and_then(|seen| seen.preparation.clone()) {
            _ if job.is_to_stop() => {
                Some(WaitReason::new(WaitKind::Preparing, format!("leaving {}, to go back in line", attempt.node)))
            }
            _ if attempt.is_ready() => None,
            Some(Preparation::Busy(reason) | Preparation::Waiting { reason, .. }) => Some(reason),
            _ => Some(WaitReason::new(
                WaitKind::Preparing,
                format!("preparing on {}, and holding no GPU yet", attempt.node),
            )),
        }
    }
}
