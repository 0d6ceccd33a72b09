//! A loss that stays not finite, and the key by which a job's owner asks that this ends the job.

use serde::{Deserialize, Serialize};
use serde_with::SerializeDisplay;

use super::{Failure, FailurePhase};
use crate::reading::Progress;
use crate::{FailureKind, ParseError};

const REMEDY: &str = "lower the learning rate, clip the gradients, or use bf16 in place of fp16; \
                      resume from a checkpoint that was saved before it diverged";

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
