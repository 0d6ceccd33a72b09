//! What a job's attempts show about its checkpoints. The lead part of an attempt speaks for it here.

use std::path::PathBuf;

use super::{AttemptPart, Exit, Failure, Job};
use crate::reading::Progress;
use crate::{FailureKind, Timestamp, Warning, WarningKind};

/// The most warnings of earlier attempts that a job shows. The logs have the rest.
const MAX_EARLIER_WARNINGS: usize = 3;

impl Job {
    /// The checkpoints from which an attempt has died without making a step, each with when that attempt began.
    pub fn failed_resumes(&self) -> Vec<(PathBuf, Timestamp)> {
        let mut failed = Vec::new();
        for [previous, attempt] in self.attempts.array_windows() {
            if attempt.failure().is_some_and(|failure| may_stem_from_checkpoint(&failure.kind))
                && !attempt.lead().has_advanced_from(previous.lead())
                && let Some(start) = attempt.lead().start()
                && let Some(checkpoint) = &start.resumed_from
            {
                failed.push((checkpoint.clone(), start.at));
            }
        }
        failed
    }

    /// The latest attempt that has run the command. Its folders have what the job has saved.
    pub fn last_started(&self) -> Option<&AttemptPart> {
        self.lead_parts().rfind(|attempt| attempt.start().is_some())
    }

    /// The warnings of the attempts before the latest that could not resume from the newest checkpoint.
    pub fn earlier_restarts(&self) -> impl Iterator<Item = Warning> {
        let earlier = self.lead_parts().take(self.attempts.len().saturating_sub(1));
        earlier
            .flat_map(AttemptPart::start_warnings)
            .filter(|warning| matches!(warning.kind, WarningKind::NotResumed | WarningKind::OlderCheckpoint))
            .take(MAX_EARLIER_WARNINGS)
            .cloned()
    }

    /// A warning for each attempt that could not stay with the output folder of the one before it.
    pub fn moves(&self) -> impl Iterator<Item = Warning> {
        (2..).zip(self.attempts.array_windows()).filter_map(|(number, [previous, attempt])| {
            let old = previous.lead();
            let new = attempt.lead();
            if old.output_dir == new.output_dir {
                return None;
            }
            let summary = format!(
                "attempt {number} started afresh on {}; the earlier output is {}:{}",
                new.node,
                old.node,
                old.output_dir.display()
            );
            Some(Warning::new(WarningKind::Moved, summary))
        })
    }

    /// Whether the latest attempt has left no checkpoint further on than the one that it resumed from.
    pub(super) fn has_no_new_checkpoint(&self) -> bool {
        let Some(latest) = self.latest_lead() else { return false };
        latest.exit().is_some_and(|exit| exit.lacks_due_checkpoint(self.attempt_number()))
            || self.previous_attempt().is_some_and(|previous| latest.repeats(previous.lead()))
    }

    /// Turns the timeout of an attempt that has no new checkpoint into the failure of the job.
    pub(super) fn no_checkpoint_failure(&self, timeout: Failure) -> Failure {
        let mut remedy = "save more often or raise time_limit, and check the checkpoint glob".to_owned();
        let warnings = self.latest_lead().map(AttemptPart::start_warnings).unwrap_or_default();
        if let Some(restart) = warnings.iter().find(|warning| warning.kind == WarningKind::NotResumed) {
            remedy = format!("{remedy}: {}", restart.summary);
        }
        Failure {
            kind: FailureKind::NoCheckpoint,
            summary: format!("attempt {} {} without a checkpoint further on", self.attempt_number(), timeout.summary),
            remedy: Some(remedy),
            ..timeout
        }
    }
}

impl Exit {
    /// Whether attempt `number` should have written a checkpoint, and has not. A first attempt is excused: it may have
    /// spent its time on downloads.
    pub(super) fn lacks_due_checkpoint(&self, number: u32) -> bool {
        number > 1 && self.checkpointed == Some(false)
    }
}

impl AttemptPart {
    fn start_warnings(&self) -> &[Warning] {
        self.start().map_or(&[], |start| &start.warnings)
    }

    fn final_progress(&self) -> Progress {
        self.final_report().map(|report| report.reading.progress).unwrap_or_default()
    }

    /// Whether the part has saved a checkpoint or made a step.
    fn has_advanced_from(&self, previous: &Self) -> bool {
        let has_saved = self.exit().is_some_and(|exit| exit.checkpointed == Some(true));
        let progress = self.final_progress();
        let previous_step = previous.final_progress().step;
        // A step without a loss may come from a line such as `resuming from step 40`, so it has to be a later one.
        has_saved || progress.loss.is_some() || (previous_step.is_some() && progress.step > previous_step)
    }

    /// Whether the part has only saved again what `previous` had, and has stopped at the same place.
    fn repeats(&self, previous: &Self) -> bool {
        let stopping_place = |part: &Self| {
            let Progress { epoch, step, loss, .. } = part.final_progress();
            Some((part.exit()?.checkpoint_id.clone()?, epoch, step, loss))
        };
        stopping_place(self).is_some_and(|place| Some(place) == stopping_place(previous))
    }
}

/// Whether a damaged checkpoint could make a job fail in this way.
fn may_stem_from_checkpoint(kind: &FailureKind) -> bool {
    match kind {
        FailureKind::Exit | FailureKind::Signal | FailureKind::Exception | FailureKind::HostOom => true,
        FailureKind::GpuOom
        | FailureKind::DiskFull
        | FailureKind::MissingModule
        | FailureKind::BadArgument
        | FailureKind::Nccl
        | FailureKind::Driver
        | FailureKind::Hardware
        | FailureKind::Timeout
        | FailureKind::NoCheckpoint
        | FailureKind::Stalled
        | FailureKind::Diverged
        | FailureKind::Interrupted
        | FailureKind::MissingOutput
        | FailureKind::Preparing
        | FailureKind::Input
        | FailureKind::Code
        | FailureKind::Data
        | FailureKind::Image
        | FailureKind::Dependencies
        | FailureKind::WaitTimeout
        | FailureKind::Container
        | FailureKind::Start
        | FailureKind::Setup
        | FailureKind::SourceStopped
        | FailureKind::Lost
        | FailureKind::NodeStopped
        | FailureKind::NodeFailed
        | FailureKind::Preempted
        | FailureKind::Requeued
        | FailureKind::ExternalRefusal
        | FailureKind::ExternalLaunch
        | FailureKind::ExternalCancel
        | FailureKind::Unknown(_) => false,
    }
}
