//! How many runs may go on. `scripts/bench search` shows what a change here costs.

/// By default, no run is stopped before this share of its length.
pub(super) const FIRST_SHARE: f64 = 0.05;
/// From this share on, a stop would save too little to be worth the run's result.
pub(super) const ALL_BUT_DONE: f64 = 0.9;
/// With no length to go by, a run needs this many evaluations to be judged.
pub(super) const FIRST_EVALUATIONS: usize = 3;

/// A run is stopped when this many others are ahead of it, out of `seen` that have been ranked.
#[expect(clippy::cast_precision_loss)]
pub(super) fn places(share: Option<f64>, seen: usize, jobs: u32) -> f64 {
    let kept = share.map_or(0.5, |share| 0.3 / share / f64::from(jobs.max(64)).sqrt());
    kept * (seen + 1) as f64
}
