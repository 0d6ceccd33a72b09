//! The failures that a job gets over without using its retries, because their cause is known and can be removed.

use super::{Attempt, AttemptPart, Job};
use crate::spec::Table;
use crate::{Duration, FailureKind, Warning, WarningKind, joined};

/// A neighbour may overrun for days, and may not be the job's only trouble.
const MAX_CROWDED_RETRIES: usize = 3;

impl Job {
    /// Returns whether the latest attempt has failed in a way that earns another one for free. If that takes the next
    /// values of `on_oom`, the job has them afterwards.
    pub(super) fn rescue(&mut self, failure: &FailureKind) -> bool {
        let Some(failed) = self.attempts.last().and_then(Attempt::first_failed_part) else { return false };
        match failure {
            // A second such failure points to the job rather than to the cards.
            FailureKind::Hardware => self.hardware_failures().count() == 1,
            FailureKind::GpuOom if failed.was_crowded() && self.crowded_attempts() <= MAX_CROWDED_RETRIES => true,
            FailureKind::GpuOom => {
                let next = self.latest_lead().and_then(|lead| lead.rung.as_ref()).map(|rung| rung.next.clone());
                let Some(next) = next.filter(|next| !next.is_empty()) else { return false };
                self.stepped_down = next;
                true
            }
            _ => false,
        }
    }

    /// The parts that have failed of a fault in a card, the oldest first.
    pub fn hardware_failures(&self) -> impl Iterator<Item = &AttemptPart> {
        let failed = self.attempts.iter().filter_map(Attempt::first_failed_part);
        failed.filter(|part| part.failure().is_some_and(|failure| failure.kind == FailureKind::Hardware))
    }

    fn crowded_attempts(&self) -> usize {
        self.attempts.iter().filter_map(Attempt::first_failed_part).filter(|part| part.was_crowded()).count()
    }

    /// Says that the job no longer has the values with which it was submitted.
    pub fn step_down_warning(&self) -> Option<Warning> {
        let pairs = |values: &Table| joined(values.iter().map(|(name, value)| format!("{name}={value}")), " ");
        let now = pairs(&self.stepped_down)?;
        let first = pairs(&self.lead_parts().find_map(|part| part.rung.as_ref())?.values)?;
        let summary = format!("it ran out of GPU memory with {first}, and has stepped down to {now}");
        Some(Warning::new(WarningKind::SteppedDown, summary))
    }

    /// If the job was displaced from its previous attempt, returns the most work that it has lost in that way since it
    /// last saved.
    pub fn lost_to_preemption(&self) -> Option<Duration> {
        let mut lost = None;
        for part in self.lead_parts().rev().filter(|part| part.is_over()).take_while(|part| part.was_displaced()) {
            lost = lost.max(Some(part.unsaved().unwrap_or_default()));
            if part.unsaved() < part.runtime() {
                break;
            }
        }
        lost
    }
}

impl AttemptPart {
    fn was_crowded(&self) -> bool {
        self.final_report().is_some_and(|report| report.crowded_by.is_some())
    }

    /// Whether the part was stopped to make way for another of our jobs.
    pub fn was_displaced(&self) -> bool {
        self.external.is_none() && self.failure().is_some_and(|failure| failure.kind == FailureKind::Preempted)
    }

    /// How long the part has run after its last checkpoint, once it is over.
    pub fn unsaved(&self) -> Option<Duration> {
        let runtime = self.runtime()?;
        let saves = self.final_report()?.reading.saves;
        Some(self.exit().and_then(|exit| exit.unsaved).unwrap_or_else(|| saves.unsaved(runtime)).min(runtime))
    }
}
