//! The part of a job's GPU time that has brought nothing. The rest counts as useful.

use serde::{Deserialize, Serialize};

use super::{AttemptPart, Job, State};
use crate::{Amounts, Duration, FailureKind};

/// In seconds of one whole card. No second counts twice.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Waste {
    /// Work after the last checkpoint of an attempt that was stopped, which the next attempt does again.
    pub repeated: f64,
    /// All other work of a job that has failed, and the unsaved work of an attempt that has.
    pub failed: f64,
    /// The cards were booked, and did nothing.
    pub idle: f64,
}

impl Waste {
    /// Adds what one job's waste has grown by.
    pub fn add_change(&mut self, before: Self, after: Self) {
        self.repeated += after.repeated - before.repeated;
        self.failed += after.failed - before.failed;
        self.idle += after.idle - before.idle;
    }
}

impl Job {
    /// Sums up the attempts that are over. The job has `asked` for its cards.
    pub fn waste(&self, asked: Amounts) -> Waste {
        let seconds = |time: Duration| std::time::Duration::from(time).as_secs_f64();
        let has_failed = matches!(self.state, State::Failed { .. });
        let mut waste = Waste::default();
        for (number, attempt) in (1..).zip(&self.attempts) {
            let is_last = number == self.attempt_number() && self.finished_at().is_some();
            for part in attempt.parts() {
                let Some((runtime, unsaved)) = part.runtime().zip(part.unsaved()) else { continue };
                let cards = part.booked_cards(asked);
                let idle_share = part.idle_share();
                let work = |time| seconds(time) * cards * (1.0 - idle_share);
                let lost = if is_last { 0.0 } else { work(unsaved) };
                waste.idle += seconds(runtime) * cards * idle_share;
                if attempt.failure().is_none_or(|failure| is_stop(&failure.kind)) {
                    waste.repeated += lost;
                } else {
                    waste.failed += lost;
                }
                if has_failed {
                    waste.failed += work(runtime) - lost;
                }
            }
        }
        waste
    }
}

/// Whether the attempt was cut short from outside, rather than by a fault of its own.
fn is_stop(kind: &FailureKind) -> bool {
    use FailureKind::{Interrupted, Lost, NodeFailed, NodeStopped, Preempted, Requeued, Timeout};
    matches!(kind, Timeout | Preempted | Requeued | NodeStopped | NodeFailed | Interrupted | Lost)
}

#[expect(clippy::cast_precision_loss, reason = "sizes and counts of samples are far below 2^53")]
impl AttemptPart {
    /// A share of a card counts as that share of a GPU. A cluster does not name its cards.
    fn booked_cards(&self, asked: Amounts) -> f64 {
        let cards = if self.external.is_some() { asked.gpus.into() } else { self.gpus().len() as f64 };
        let card_memory = self.final_report().and_then(|report| report.reading.gpu_usage?.card_memory);
        let share = asked.vram.zip(card_memory).map(|(share, total)| (share.0 as f64 / total as f64).min(1.0));
        cards * share.unwrap_or(1.0)
    }

    fn idle_share(&self) -> f64 {
        let usage = self.final_report().and_then(|report| report.reading.gpu_usage).unwrap_or_default();
        usage.idle_samples as f64 / usage.samples.max(1) as f64
    }
}
