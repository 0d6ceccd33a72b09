//! A loss that stays not finite, and the key by which a job's owner asks that this ends the job.

use serde::{Deserialize, Serialize};
use serde_with::SerializeDisplay;

use super::{AttemptPart, Failure, FailurePhase, Job};
use crate::reading::Progress;
use crate::{FailureKind, ParseError, Timestamp};

const REMEDY: &str = "lower the learning rate, clip the gradients, or use bf16 in place of fp16; \
                      `resume` goes on from a checkpoint that was saved before it diverged";

/// The value of the key `stop_on`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, SerializeDisplay, strum::Display, strum::EnumString)]
#[strum(serialize_all = "snake_case", ascii_case_insensitive, parse_err_ty = ParseError, parse_err_fn = not_a_condition)]
pub enum StopOn {
    Nan,
    /// This opts out of a default.
    Never,
}

fn not_a_condition(text: &str) -> ParseError {
    ParseError(format!("a job cannot be stopped on {text:?}; expected nan or never"))
}

deserialize_from_text!(StopOn, "\"nan\" or \"never\", in quotes", ["nan", "never"]);

/// Where a run's loss has ceased to be finite. Step and epoch count as those of its [`Progress`] do.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Divergence {
    pub epoch: Option<u64>,
    pub step: Option<u64>,
    /// The trainer logs a loss of 0 in its place, beside a norm of the gradients that is not finite.
    pub is_logged_as_zero: bool,
    /// When the attempt last reported a finite loss, by its node's clock. Weights that were saved later may be NaN.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_finite_at: Option<Timestamp>,
}

impl Divergence {
    pub(super) fn failure(self) -> Failure {
        let place = Progress { epoch: self.epoch, step: self.step, ..Progress::default() }.place();
        let mut summary = if place.is_empty() {
            "the loss has stayed not finite".to_owned()
        } else {
            format!("the loss has not been finite since {place}")
        };
        if self.is_logged_as_zero {
            summary += "; the trainer logs it as 0, with a grad_norm that is not finite";
        }
        Failure::new(FailureKind::Diverged, summary, FailurePhase::Running).with_remedy(REMEDY)
    }
}

impl Job {
    /// If the job's run has diverged, the time after which its checkpoints may have NaN weights.
    pub fn last_finite_loss_at(&self) -> Option<Timestamp> {
        let mut started = self.lead_parts().rev().filter_map(|part| Some((part, part.start()?.at)));
        let (last, mut since) = started.next()?;
        let divergence = last.final_report().and_then(|report| report.reading.divergence);
        if let Some(time) = divergence.and_then(|divergence| divergence.last_finite_at) {
            return Some(time);
        }
        let failure = self.attempts().iter().rev().find_map(|attempt| attempt.failure());
        if divergence.is_none() && failure.is_none_or(|failure| failure.kind != FailureKind::Diverged) {
            return None;
        }
        // An attempt that never had a finite loss may have been given NaN weights by the one before.
        for (_, began_at) in started.take_while(|(part, _)| has_ended_without_finite_loss(part)) {
            since = began_at;
        }
        Some(since)
    }
}

/// A 0 may stand for a NaN.
fn has_ended_without_finite_loss(part: &AttemptPart) -> bool {
    let loss = part.final_report().and_then(|report| report.reading.progress.loss);
    loss.is_some_and(|loss| !loss.0.is_normal())
}
