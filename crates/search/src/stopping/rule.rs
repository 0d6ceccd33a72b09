//! How many runs may go on. `scripts/bench search` shows what a change here costs.

/// By default, no run is stopped before this share of its length. Much earlier, a warm-up still hides the order.
pub(super) const FIRST_SHARE: f64 = 0.075;
/// From this share on, a stop would save too little to be worth the run's result.
pub const ALL_BUT_DONE: f64 = 0.9;
/// A run of unknown length needs this many evaluations to be judged, unless a succeeded run shows that more will come.
pub(super) const FIRST_EVALUATIONS: usize = 3;

/// The fraction of runs that is kept, times the share that they have come, in a sweep of [`REFERENCE_JOBS`].
const KEPT_TIMES_SHARE: f64 = 1.0 / 64.0;
const REFERENCE_JOBS: f64 = 64.0;
/// Curves flatten, so a run is expected to go on at this part of its recent pace.
const SLOWDOWN: f64 = 0.5;

/// What is known of a run that is behind the leader.
pub(super) struct Challenger {
    /// How many runs are better at its checkpoint. One that is just as good counts half.
    pub ahead: f64,
    /// How many runs are ranked there, itself included.
    pub ranked: f64,
    /// How far its cost lies above the leader's.
    pub gap: f64,
    pub trend: Option<Trend>,
}

/// How a run has moved over the latter half of its steps.
#[derive(Clone, Copy)]
pub(super) struct Trend {
    /// How far its lowest cost would fall in as many steps again as it has run, at the same pace.
    pub pace: f64,
    /// The distance between its highest and its lowest cost.
    pub swing: f64,
}

impl Challenger {
    /// Whether the run should stop at `share` of its length, in a sweep of `jobs`.
    ///
    /// The kept fraction halves whenever the share doubles, so each doubling costs about the same GPU time. A run that
    /// is catching up gets up to three times the places, and always second place if it is expected to close the gap.
    pub(super) fn has_lost_at(&self, share: f64, jobs: u32) -> bool {
        let share = share.max(FIRST_SHARE);
        let size_factor = (REFERENCE_JOBS / f64::from(jobs.max(1))).sqrt().sqrt();
        let kept = KEPT_TIMES_SHARE * size_factor / share;
        let hope = self.hope(share);
        let places = kept * (self.ranked + 1.0) * (1.0 + 2.0 * hope);
        self.ahead >= places.max(2.0 * hope)
    }

    /// From 0 for a run that stands still, through a half for one that is expected to just close the gap, towards 1.
    fn hope(&self, share: f64) -> f64 {
        let Some(trend) = self.trend else { return 0.5 };
        let gain = SLOWDOWN * trend.pace * (1.0 - share) / share;
        1.0 / (1.0 + self.gap / gain)
    }

    /// Whether the run should stop although it may have barely begun, so that its rank alone could be noise.
    pub(super) fn has_clearly_lost(&self) -> bool {
        self.ahead >= self.ranked / 2.0 && self.trend.is_some_and(|trend| self.gap > 2.0 * trend.swing)
    }
}
