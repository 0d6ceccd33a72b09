//! The points at which runs are compared.

/// Each checkpoint lies this many times as far into a run as the one before it.
const SPACING: f64 = 1.05;
/// Two runs' evaluations count as being at the same point when they differ by this factor, as lengths are not exact.
pub(super) const TOLERANCE: f64 = 1.02;

/// How progress is measured.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Axis {
    /// As a share of each run's own length.
    Share,
    Step,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Checkpoint {
    pub axis: Axis,
    index: i32,
}

impl Checkpoint {
    /// The last checkpoint at or before `position`, which is above 0.
    #[expect(clippy::cast_possible_truncation)]
    pub(super) fn before(axis: Axis, position: f64) -> Self {
        Self { axis, index: position.log(SPACING).floor() as i32 }
    }

    pub(super) fn position(self) -> f64 {
        SPACING.powi(self.index)
    }
}

/// How far an evaluation may lie beyond the checkpoint at `position` and still count for it. A run is judged at the
/// checkpoint before its last evaluation, and must meet the same evaluation of the others there.
pub(super) fn reach(position: f64) -> f64 {
    position * SPACING * TOLERANCE
}
