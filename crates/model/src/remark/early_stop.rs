//! The reasons for which a job of a sweep is stopped early. `docs/tuning.md` describes them.

use serde_with::{DeserializeFromStr, SerializeDisplay};
use strum::{Display, EnumString};

use super::RemarkKind;

#[derive(Clone, Debug, PartialEq, Eq, Display, EnumString, SerializeDisplay, DeserializeFromStr)]
#[strum(serialize_all = "snake_case")]
pub enum EarlyStopKind {
    /// Other runs were better at the same point.
    Outranked,
    /// The goal's metric was not finite.
    Diverged,
    /// The sweep's GPU time was spent before the job had started.
    Budget,
    /// The job whose file it was to take by `each` was stopped early, and has not written that.
    SourceStopped,
    #[strum(default)]
    Unknown(String),
}

impl RemarkKind for EarlyStopKind {
    fn is_public(&self) -> bool {
        match self {
            Self::Budget | Self::SourceStopped => true,
            Self::Outranked | Self::Diverged | Self::Unknown(_) => false,
        }
    }
}
