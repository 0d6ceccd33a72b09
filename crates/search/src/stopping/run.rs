//! What is kept of one run.

use trainyard_model::curve::{GoalCurve, GoalPoint};
use trainyard_model::metrics::Number;
use trainyard_model::spec::Direction;

use super::RunStatus;
use super::checkpoint::{Axis, Checkpoint, TOLERANCE, reach};

/// How a run counts at a checkpoint.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Standing {
    /// It has no value there yet, or cannot win.
    Absent,
    /// It was stopped before, so it is behind all that got there.
    Beaten,
    /// Its lowest cost up to there.
    Cost(f64),
}

#[derive(Clone)]
pub(super) struct Run {
    pub status: RunStatus,
    /// The step of the last point.
    pub step: u64,
    pub length: Option<u64>,
    /// The last value, if it is not finite.
    pub diverged: Option<Number>,
    /// The checkpoint before the last point, if that lies beyond step 0.
    pub checkpoint: Option<Checkpoint>,
    /// Each step beyond 0 that has a point, with the lowest cost up to it, from the first finite value on.
    lowest: Vec<(f64, f64)>,
}

#[expect(clippy::cast_precision_loss)]
impl Run {
    pub(super) fn new(curve: &GoalCurve, status: RunStatus, direction: Direction) -> Self {
        let mut lowest = Vec::with_capacity(curve.points.len());
        let mut cost = f64::INFINITY;
        for same_step in curve.points.chunk_by(|a, b| a.0 == b.0) {
            let values = same_step.iter().map(|&GoalPoint(_, Number(value))| value).filter(|value| value.is_finite());
            cost = values.map(|value| direction.cost(value)).fold(cost, f64::min);
            if same_step[0].0 > 0 && cost.is_finite() {
                // Adding 0 turns -0 into 0, so that equal costs also sort as equal.
                lowest.push((same_step[0].0 as f64, cost + 0.0));
            }
        }
        let step = curve.step().unwrap_or(0);
        let length = curve.length.filter(|&length| length > 0);
        let checkpoint = match length {
            _ if step == 0 => None,
            Some(length) => Some(Checkpoint::before(Axis::Share, step as f64 / length as f64)),
            None => Some(Checkpoint::before(Axis::Step, step as f64)),
        };
        let diverged = curve.last().filter(|_| curve.has_diverged());
        Self { status, step, length, diverged, checkpoint, lowest }
    }

    /// The lowest cost so far.
    pub(super) fn cost(&self) -> Option<f64> {
        self.lowest.last().map(|&(_, cost)| cost)
    }

    pub(super) fn evaluations(&self) -> usize {
        self.lowest.len()
    }

    pub(super) fn share_of(&self, length: u64) -> f64 {
        self.step as f64 / length as f64
    }

    pub(super) fn can_win(&self) -> bool {
        self.diverged.is_none() && !matches!(self.status, RunStatus::Stopped | RunStatus::Withdrawn)
    }

    pub(super) fn standing(&self, axis: Axis, position: f64) -> Standing {
        let step = match (axis, self.length) {
            _ if self.diverged.is_some() || self.status == RunStatus::Withdrawn => return Standing::Absent,
            (Axis::Share, None) => return Standing::Absent,
            (Axis::Share, Some(length)) => position * length as f64,
            (Axis::Step, _) => position,
        };
        match self.status {
            _ if self.step as f64 * TOLERANCE >= step => self.cost_at(step).map_or(Standing::Absent, Standing::Cost),
            RunStatus::Succeeded => self.cost().map_or(Standing::Absent, Standing::Cost),
            RunStatus::Stopped => Standing::Beaten,
            _ => Standing::Absent,
        }
    }

    /// The lowest cost up to `step`, or up to the next evaluation if that is the nearer one and within reach.
    fn cost_at(&self, step: f64) -> Option<f64> {
        let (earlier, later) = self.lowest.split_at(self.lowest.partition_point(|point| point.0 <= step));
        let before = earlier.last();
        let is_nearer = |next: f64| before.is_none_or(|before| next - step < step - before.0);
        let next = later.first().filter(|next| next.0 <= reach(step) && is_nearer(next.0));
        next.or(before).map(|&(_, cost)| cost)
    }
}
