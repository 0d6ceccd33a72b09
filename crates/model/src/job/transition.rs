//! The one function that changes a job, and a handler for each event.
//!
//! Agents repeat their reports, and a cancel may come after the exit. So an event that does not fit the job's state is
//! ignored rather than refused, and applying an event twice is the same as applying it once. Each handler returns
//! whether it has changed the job.

use super::part::{EndedRun, Grant, PartState};
use super::{
    Attempt, AttemptPart, Ending, ExternalJob, Job, Loan, NewTimeLimit, Start, State, StopCause, StopReason,
    StopRequest, StopRequests,
};
use crate::card::Gpu;
use crate::reading::FinalReport;
use crate::{AttemptId, EarlyStop, Timestamp};

/// An [`AttemptId`] in an event addresses one part of the active attempt.
#[derive(Clone, Debug)]
pub enum JobEvent {
    /// A job that waits is to go on waiting until it is released.
    Held,
    /// The database was restored from a backup. An attempt that has begun goes on, and the next waits for a release.
    HeldAfterRestore,
    Released,
    Placed(Box<Attempt>),
    /// The part needs only its GPUs now.
    Prepared(AttemptId),
    /// All parts get their slots and GPUs at once. The list names each part, in order.
    Granted(Vec<(AttemptId, Vec<Gpu>)>),
    /// The part has its GPUs on this loan, or no longer on any.
    Lent(AttemptId, Option<Loan>),
    TimeLimitEdited(NewTimeLimit),
    /// An external scheduler has given the part an id, or a host.
    Located(AttemptId, ExternalJob),
    Started(AttemptId, Start),
    /// The part has shown no progress for too long.
    Stalled(AttemptId),
    /// The supervisor has signalled the part's processes, and is waiting out the grace period.
    WindingDown(AttemptId),
    /// The part's last process is gone.
    Ended(AttemptId, Ending),
    /// The part's whole log has been read, and its outputs are on record.
    Reported(AttemptId, Box<FinalReport>),
    StopRequested(StopReason),
    /// A stop request for [`StopReason::EarlyStop`], with its explanation.
    StoppedEarly(EarlyStop),
}

impl Job {
    /// Applies `event`, and returns whether it has changed anything.
    pub fn apply(&mut self, event: JobEvent, now: Timestamp) -> bool {
        if self.finished_at().is_some() {
            return false;
        }
        let clock_time = now;
        // Clocks jump, and nothing may be shown to happen to a job before its submit.
        let now = now.max(self.submitted_at);
        match event {
            JobEvent::Held => self.on_held(now),
            JobEvent::HeldAfterRestore => self.set_held(true),
            JobEvent::Released => self.set_held(false),
            JobEvent::Placed(attempt) => self.on_placed(*attempt, clock_time),
            JobEvent::Prepared(id) => self.on_prepared(id),
            JobEvent::Granted(grants) => self.on_granted(grants, now),
            JobEvent::Lent(id, loan) => self.on_lent(id, loan),
            JobEvent::TimeLimitEdited(limit) => self.on_time_limit_edited(limit),
            JobEvent::Located(id, external) => self.on_located(id, external),
            JobEvent::Started(id, start) => self.on_started(id, start),
            JobEvent::Stalled(id) => self.on_stalled(id),
            JobEvent::WindingDown(id) => self.on_winding_down(id),
            JobEvent::Ended(id, ending) => self.on_ended(id, ending, now),
            JobEvent::Reported(id, report) => self.on_reported(id, report, now),
            JobEvent::StopRequested(reason) => self.on_stop_requested(reason, now),
            JobEvent::StoppedEarly(why) => self.on_stopped_early(why, now),
        }
    }

    fn on_held(&mut self, now: Timestamp) -> bool {
        if self.held || !self.is_waiting() {
            return false;
        }
        self.held = true;
        if let Some(id) = self.active_attempt().map(Attempt::id) {
            self.add_stop_request(StopReason::Eviction(id), now);
        }
        true
    }

    fn set_held(&mut self, held: bool) -> bool {
        std::mem::replace(&mut self.held, held) != held
    }

    fn on_placed(&mut self, mut attempt: Attempt, now: Timestamp) -> bool {
        if self.held || !self.is_queued() {
            return false;
        }
        for part in attempt.parts_mut() {
            part.placed_at = now;
        }
        self.attempts.push(attempt);
        self.state = State::Preparing;
        true
    }

    fn on_prepared(&mut self, id: AttemptId) -> bool {
        if self.state != State::Preparing {
            return false;
        }
        let Some(part) = self.active_part(id).filter(|part| part.is_preparing()) else { return false };
        part.state = PartState::Ready;
        true
    }

    fn on_granted(&mut self, grants: Vec<(AttemptId, Vec<Gpu>)>, now: Timestamp) -> bool {
        let (State::Preparing, Some(attempt)) = (&self.state, self.attempts.last_mut()) else { return false };
        let names_each_part = attempt.parts().map(|part| part.id).eq(grants.iter().map(|(id, _)| *id));
        if !names_each_part || attempt.parts().any(|part| part.grant().is_some()) {
            return false;
        }
        for (part, (_, gpus)) in attempt.parts_mut().zip(grants) {
            part.state = PartState::Granted(Grant { at: now, gpus });
        }
        if attempt.awaits_gpus() {
            self.state = State::Pending;
        }
        true
    }

    fn on_lent(&mut self, id: AttemptId, loan: Option<Loan>) -> bool {
        self.active_part(id).is_some_and(|part| std::mem::replace(&mut part.loan, loan) != loan)
    }

    fn on_time_limit_edited(&mut self, limit: NewTimeLimit) -> bool {
        let (State::Running, Some(attempt)) = (&self.state, self.attempts.last_mut()) else { return false };
        let is_new = attempt.lead().new_time_limit != Some(limit);
        for part in attempt.parts_mut() {
            part.new_time_limit = Some(limit);
        }
        is_new
    }

    fn on_located(&mut self, id: AttemptId, external: ExternalJob) -> bool {
        let Some(known) = self.active_part(id).and_then(|part| part.external.as_mut()) else { return false };
        // Once the part has a host, its external job is the one that runs there.
        if known.host.is_some() || *known == external {
            return false;
        }
        *known = external;
        true
    }

    fn on_started(&mut self, id: AttemptId, mut start: Start) -> bool {
        start.at = start.at.max(self.submitted_at);
        let Some(part) = self.active_part(id) else { return false };
        let PartState::Granted(grant) = &part.state else { return false };
        part.state = PartState::Started(grant.clone(), Box::new(start));
        if matches!(self.state, State::Preparing | State::Pending) {
            self.state = State::Running;
        }
        true
    }

    fn on_stalled(&mut self, id: AttemptId) -> bool {
        let Some(part) = self.active_part(id).filter(|part| !part.has_stalled) else { return false };
        part.has_stalled = true;
        true
    }

    fn on_winding_down(&mut self, id: AttemptId) -> bool {
        let is_last_part = self.active_part(id).is_some() && !self.has_other_live_part(id);
        if self.state != State::Running || !is_last_part {
            return false;
        }
        self.enter_stopping();
        true
    }

    fn on_ended(&mut self, id: AttemptId, mut ending: Ending, now: Timestamp) -> bool {
        let submitted_at = self.submitted_at;
        let is_given_up = self.state.stop_requests().final_state(now).is_some();
        let was_stopped = ending.exit().is_some_and(|exit| exit.stop == Some(StopCause::Request));
        let skips_hashes = was_stopped && self.state.stop_requests().is_pause();
        let Some(part) = self.active_part(id).filter(|part| !part.has_ended()) else { return false };
        if let Ending::Exited(exit) = &mut ending {
            exit.at = exit.at.max(part.start().map_or(submitted_at, |start| start.at));
        }
        let is_success = ending.exit().is_some_and(|exit| exit.failure().is_none());
        part.state = if counts_as_run(part, &ending, is_given_up) {
            let run = EndedRun::new(part.grant().cloned(), part.start().cloned(), ending, now);
            PartState::Ended { run, skips_hashes }
        } else {
            PartState::HandedBack
        };

        if !self.has_other_live_part(id) {
            self.enter_stopping();
        } else if !is_success && !self.is_to_stop() {
            self.add_stop_request(StopReason::PartFailed(id), now);
        }
        self.conclude_if_over(now);
        true
    }

    fn on_reported(&mut self, id: AttemptId, report: Box<FinalReport>, now: Timestamp) -> bool {
        let Some(attempt) = self.active_attempt() else { return false };
        let Some(part) = attempt.part(id) else { return false };
        let PartState::Ended { run, .. } = &part.state else { return false };
        let failure = attempt.judge(part, &report, self.state.stop_requests().reason_for(id));
        let reported = PartState::Reported { run: run.clone(), report, failure };
        if let Some(part) = self.active_part(id) {
            part.state = reported;
        }
        self.conclude_if_over(now);
        true
    }

    fn on_stop_requested(&mut self, reason: StopReason, now: Timestamp) -> bool {
        // A part that has ended, or belongs to an earlier attempt, is no reason to stop anything.
        if reason.part().is_some_and(|id| self.active_part(id).is_none_or(|part| part.has_ended())) {
            return false;
        }
        if self.is_queued() {
            let Some(state) = reason.final_state(self.not_before_start(now)) else { return false };
            self.state = state;
            return true;
        }
        let skips_hashes = reason.skips_hashes() && self.skip_hashes();
        self.add_stop_request(reason, now) || skips_hashes
    }

    fn on_stopped_early(&mut self, why: EarlyStop, now: Timestamp) -> bool {
        let is_new = self.on_stop_requested(StopReason::EarlyStop, now);
        if is_new {
            self.early_stop = Some(why);
        }
        is_new
    }

    /// Tells each part that has exited to give up hashing its outputs. Returns whether any had not been told before.
    fn skip_hashes(&mut self) -> bool {
        let mut is_new_order = false;
        for part in self.attempts.last_mut().into_iter().flat_map(Attempt::parts_mut) {
            if let PartState::Ended { run, skips_hashes: skips_hashes @ false } = &mut part.state
                && run.ending.exit().is_some()
            {
                *skips_hashes = true;
                is_new_order = true;
            }
        }
        is_new_order
    }

    /// Returns whether the reason is new.
    fn add_stop_request(&mut self, reason: StopReason, now: Timestamp) -> bool {
        let mut requests = self.state.stop_requests().clone();
        let is_new = requests.add(StopRequest { reason, when: now });
        self.state = State::Stopping { requests };
        is_new
    }

    fn enter_stopping(&mut self) {
        if !matches!(self.state, State::Stopping { .. }) {
            self.state = State::Stopping { requests: StopRequests::NONE };
        }
    }

    /// The part with this id, unless it is over or belongs to an earlier attempt.
    fn active_part(&mut self, id: AttemptId) -> Option<&mut AttemptPart> {
        self.attempts.last_mut()?.parts_mut().find(|part| part.id == id && !part.is_over())
    }

    /// Whether the latest attempt has a part besides `id` that has not ended.
    fn has_other_live_part(&self, id: AttemptId) -> bool {
        self.attempts.last().is_some_and(|attempt| attempt.parts().any(|part| part.id != id && !part.has_ended()))
    }
}

/// Whether a part that ends so stays on the job's record. It does not if nothing of the job's command can have run.
fn counts_as_run(part: &AttemptPart, ending: &Ending, is_given_up: bool) -> bool {
    match ending {
        Ending::Withdrawn => false,
        // The log of the preparation is worth keeping only if no other attempt follows.
        Ending::StoppedInPreparation => is_given_up,
        Ending::Lost { .. } => part.grant().is_some(),
        Ending::Unstartable { .. } | Ending::Exited(_) | Ending::External(_) => true,
    }
}
