//! Comparing jobs: the settings in which they differ, and their order by a metric. No I/O.

mod direction;
mod ranking;
mod settings;

pub(crate) use ranking::{ComparisonInput, Ranking, RankingRow};
pub(crate) use settings::{SubmitSettings, options};

/// The most jobs in one comparison.
pub(crate) const MAX_JOBS: usize = 10_000;
