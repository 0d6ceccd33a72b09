//! Comparing jobs: the settings in which they differ, their order by a metric, and means over seeds. No I/O.

pub(crate) mod direction;
mod groups;
mod metrics;
mod ranking;
mod runs;
mod settings;
#[cfg(test)]
mod tests;

pub(crate) use ranking::{RankedItem, Ranking};
pub(crate) use runs::ComparisonInput;
pub(crate) use settings::{SubmitSettings, options, parameters};

/// The most jobs in one comparison.
pub(crate) const MAX_JOBS: usize = 10_000;
