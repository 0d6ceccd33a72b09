//! Whether a part's ending is a failure, and which state follows an attempt.
//!
//! The exit status and the expected files decide. The log only explains. A job that was stopped before it exited has
//! never succeeded, and a stop that came after the exit changes nothing about how the attempt is judged.

use super::part::{EndedRun, PartState};
use super::retry::RetryDecision;
use super::{
    Attempt, AttemptPart, Ending, Exit, ExternalCause, ExternalEnding, Failure, FailurePhase, Job, Start, State,
    StopCause, StopReason,
};
use crate::reading::FinalReport;
use crate::{EarlyStop, EarlyStopKind, FailureKind, Timestamp, Warning, WarningKind};

impl Job {
    /// Moves the job on from its latest attempt, if all parts of that are over.
    pub(super) fn conclude_if_over(&mut self, now: Timestamp) {
        let Some(attempt) = self.attempts.last().filter(|attempt| attempt.is_over()) else { return };
        if attempt.parts().all(AttemptPart::is_handed_back) {
            self.attempts.pop();
            self.state = self.requested_state(self.not_before_start(now)).unwrap_or(State::QUEUED);
            return;
        }
        let last_exit = attempt.parts().filter_map(AttemptPart::exit).map(|exit| exit.at).max();
        let at = self.not_before_start(last_exit.unwrap_or(now));
        self.state = match attempt.failure().cloned() {
            Some(failure) => self.state_after_failure(failure, at, now),
            None => self.state_without_failure(at),
        };
    }

    /// Clocks jump, and a job must not finish before it has started.
    pub(super) fn not_before_start(&self, time: Timestamp) -> Timestamp {
        self.latest_parts().filter_map(AttemptPart::start).map(|start| start.at).fold(time, Timestamp::max)
    }

    fn latest_parts(&self) -> impl Iterator<Item = &AttemptPart> {
        self.attempts.last().into_iter().flat_map(Attempt::parts)
    }

    /// The final state that a stop request, such as a cancel, has asked for.
    fn requested_state(&self, at: Timestamp) -> Option<State> {
        self.state.stop_requests().final_state(at)
    }

    fn state_without_failure(&mut self, at: Timestamp) -> State {
        if self.latest_parts().all(|part| part.exit().is_some_and(|exit| exit.stop.is_none())) {
            return State::Succeeded { at };
        }
        if let Some(state) = self.requested_state(at) {
            return state;
        }
        let unneeded = self.latest_parts().find_map(AttemptPart::why_unneeded);
        if unneeded.is_some() {
            self.early_stop = unneeded;
            return State::StoppedEarly { at };
        }
        let external_cancel = self.latest_parts().find_map(AttemptPart::external_cancel);
        if let Some(ending) = external_cancel {
            self.warnings
                .push(Warning::new(WarningKind::ExternalCancel, ending.failure(FailurePhase::Running).summary));
            return State::Cancelled { at };
        }
        // One part was handed back, and the others were stopped for that.
        State::QUEUED
    }

    fn state_after_failure(&mut self, failure: Failure, at: Timestamp, now: Timestamp) -> State {
        if self.requested_state(at).is_none() && self.rescue(&failure.kind) {
            return State::QUEUED;
        }
        let decision = self.allowance.decide(&failure.kind, self.has_no_new_checkpoint());
        match (decision, self.requested_state(at)) {
            // The job would have failed with or without a cancel that came too late to stop it.
            (RetryDecision::GiveUp, _) => State::Failed { at, failure },
            (_, Some(state)) => state,
            (RetryDecision::NoProgress, None) => State::Failed { at, failure: self.no_checkpoint_failure(failure) },
            (RetryDecision::Again(budget), None) => {
                self.allowance.spend(budget);
                State::Queued { not_before: budget.pause_end(&self.attempts, now) }
            }
        }
    }
}

impl Attempt {
    /// Why `part` has failed, if it has. `reason` is why the server wanted it stopped, if it did.
    pub(super) fn judge(
        &self,
        part: &AttemptPart,
        report: &FinalReport,
        reason: Option<StopReason>,
    ) -> Option<Failure> {
        let was_stopped_on_request = part.stop_cause().is_some_and(StopCause::is_requested);
        match reason.filter(|_| was_stopped_on_request) {
            Some(StopReason::Cancel | StopReason::EarlyStop | StopReason::PartFailed(_)) => None,
            Some(StopReason::Divergence(divergence)) => Some(divergence.failure()),
            Some(StopReason::Eviction(evicted)) => {
                let summary = self.part(evicted).unwrap_or(part).eviction_summary();
                Some(Failure::new(FailureKind::NodeStopped, summary, part.phase()))
            }
            Some(StopReason::Requeue(_)) => {
                Some(Failure::new(FailureKind::Requeued, "it was put back in line", part.phase()))
            }
            Some(StopReason::Preemption(_, job)) => {
                Some(Failure::new(FailureKind::Preempted, format!("it made way for job {job}"), part.phase()))
            }
            None => part.own_failure(report),
        }
    }

    /// The attempt as the server will record it, for a node that writes the manifest before the server has answered.
    /// A node does not know why it was ordered to stop a part, and takes any such order for a cancel, unless it has
    /// read a divergence.
    pub fn as_reported(
        mut part: AttemptPart,
        start: Option<Start>,
        ending: Ending,
        report: &FinalReport,
        was_stop_ordered: bool,
        now: Timestamp,
    ) -> Self {
        let run = EndedRun::new(None, start, ending, now);
        part.state = PartState::Ended { run: run.clone(), skips_hashes: false };
        let reason = report.reading.divergence.map_or(StopReason::Cancel, StopReason::Divergence);
        let failure = Self::from(part.clone()).judge(&part, report, was_stop_ordered.then_some(reason));
        part.state = PartState::Reported { run, report: Box::new(report.clone()), failure };
        Self::from(part)
    }
}

impl AttemptPart {
    /// Whether the part has ended because someone, here or in an external scheduler, wanted it to.
    pub fn was_stopped_on_request(&self) -> bool {
        self.stop_cause().is_some_and(StopCause::is_requested)
            && self.failure().is_none_or(|failure| failure.kind == FailureKind::NodeStopped)
    }

    fn stop_cause(&self) -> Option<StopCause> {
        match self.ending()? {
            Ending::Exited(exit) => exit.stop,
            Ending::External(ending) => Some(StopCause::External(*ending)),
            Ending::StoppedInPreparation => Some(StopCause::Request),
            Ending::Withdrawn | Ending::Unstartable { .. } | Ending::Lost { .. } => None,
        }
    }

    fn external_cancel(&self) -> Option<ExternalEnding> {
        let StopCause::External(ending) = self.stop_cause()? else { return None };
        (ending.cause == ExternalCause::Cancelled).then_some(ending)
    }

    /// Set if the part has found that its source was stopped before it wrote the file to work on.
    fn why_unneeded(&self) -> Option<EarlyStop> {
        let Ending::Unstartable { cause: FailureKind::SourceStopped, summary } = self.ending()? else { return None };
        Some(EarlyStop::new(EarlyStopKind::SourceStopped, summary))
    }

    fn phase(&self) -> FailurePhase {
        if self.start().is_some() { FailurePhase::Running } else { FailurePhase::Preparing }
    }

    fn eviction_summary(&self) -> String {
        match self.external {
            Some(_) => format!("it was called back from {}", self.node),
            None => format!("node {} was stopped", self.node),
        }
    }

    /// The failure of a part whose ending no request of the server explains.
    fn own_failure(&self, report: &FinalReport) -> Option<Failure> {
        // Whoever cancels a job in an external scheduler does not want it tried again.
        if self.external_cancel().is_some() {
            return None;
        }
        match self.ending()? {
            Ending::Withdrawn
            | Ending::StoppedInPreparation
            | Ending::Unstartable { cause: FailureKind::SourceStopped, .. } => None,
            Ending::Unstartable { cause, summary } => {
                let mut failure = Failure::new(cause.clone(), summary, FailurePhase::Preparing);
                failure.log = report.cause.as_ref().map(|cause| cause.log.clone()).unwrap_or_default();
                if let (FailureKind::ExternalRefusal, Some(job)) = (cause, &self.external) {
                    failure = failure.with_remedy(job.backend.words().refusal_remedy);
                }
                Some(failure)
            }
            Ending::External(ending) => Some(ending.failure(self.phase())),
            Ending::Lost { summary } => Some(Failure::new(FailureKind::Lost, summary, self.phase())),
            Ending::Exited(exit) => explained_failure(exit, report),
        }
    }
}

/// The failure of an exit, with what the log adds to it. The log's cause replaces a bare exit code or signal.
fn explained_failure(exit: &Exit, report: &FinalReport) -> Option<Failure> {
    let failure = exit.failure()?;
    let Some(cause) = report.cause.clone() else { return Some(failure) };
    if matches!(failure.kind, FailureKind::Exit | FailureKind::Signal) {
        let summary = match report.crowded_by {
            Some(job) => format!("{}, while job {job} was above its share of the card", cause.summary),
            None => cause.summary,
        };
        Some(Failure { phase: failure.phase, summary, ..cause })
    } else {
        Some(Failure { log: cause.log, ..failure })
    }
}
