//! What a run has reported of its sweep's goal. It travels in each of the agent's reports, so it is kept small.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::metrics::Number;
use crate::spec::Direction;

/// A longer curve is thinned.
pub const MAX_CURVE_POINTS: usize = 64;
/// Thinning keeps points at equal ratios of their steps, down to about this share of the latest.
const FINEST_SHARE: f64 = 0.02;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct GoalCurve {
    /// The steps never fall. Where points have been thinned, one stands for them, with the last step and the best value.
    /// The last point is always as it was read.
    pub points: Vec<GoalPoint>,
    /// The step at which the run will end, if that is known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub length: Option<u64>,
}

/// A step and a value.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct GoalPoint(pub u64, pub Number);

impl GoalCurve {
    /// Adds a point. One that lies before the last, as after a return to a checkpoint, counts at the last's step.
    pub fn push(&mut self, step: u64, value: Number, direction: Direction) {
        let step = step.max(self.step().unwrap_or(0));
        self.points.push(GoalPoint(step, value));
        if self.points.len() > MAX_CURVE_POINTS {
            self.thin(direction);
        }
    }

    /// Continues the curve with that of a later attempt. One that starts over replaces the points of the steps that it
    /// repeats, since the model that gave those is gone.
    pub fn extend(&mut self, later: &Self, is_resumed: bool, direction: Direction) {
        if self.points.is_empty() {
            return self.clone_from(later);
        }
        // What an attempt measures before its first step has no place of its own.
        let points = &later.points[later.points.partition_point(|point| point.0 == 0)..];
        let Some(&GoalPoint(first, _)) = points.first() else { return };
        let offset = self.steps_left_out_by(later).unwrap_or(0);
        // A run that shows no counter has its points numbered from 1 in each attempt, also if it resumes by itself.
        let may_have_no_counter = first == 1 && later.length.is_none();
        if !is_resumed && !may_have_no_counter {
            self.points.truncate(self.points.partition_point(|point| point.0 < first.saturating_add(offset)));
        }
        for &GoalPoint(step, value) in points {
            self.push(step.saturating_add(offset), value, direction);
        }
        self.length = later.length.map(|length| length.saturating_add(offset)).or(self.length);
    }

    /// A later attempt may count only what is left, as `tqdm(range(start, end))` does. Then it is shorter by as many
    /// steps as this one has come, which is less than one evaluation beyond its last point.
    fn steps_left_out_by(&self, later: &Self) -> Option<u64> {
        let last = self.step()?;
        let interval = last - self.points.iter().rfind(|point| point.0 < last).map_or(0, |point| point.0);
        self.length?.checked_sub(later.length?).filter(|&done| done <= last.saturating_add(interval))
    }

    /// Merges the point whose neighbours are closest into the next.
    #[expect(clippy::cast_precision_loss)]
    fn thin(&mut self, direction: Direction) {
        let Some((&GoalPoint(latest, _), earlier)) = self.points.split_last() else { return };
        let place = |point: GoalPoint| point.0 as f64 + 1.0 + latest as f64 * FINEST_SHARE;
        let gaps = earlier.array_windows().map(|&[before, _, after]| place(after) / place(before));
        let Some((at, _)) = gaps.enumerate().min_by(|a, b| a.1.total_cmp(&b.1)) else { return };
        let GoalPoint(_, dropped) = self.points.remove(at + 1);
        let GoalPoint(_, kept) = &mut self.points[at + 1];
        *kept = best_of([dropped, *kept], direction).unwrap_or(*kept);
    }

    /// The step of the last point.
    pub fn step(&self) -> Option<u64> {
        self.points.last().map(|point| point.0)
    }

    pub fn last(&self) -> Option<Number> {
        self.points.last().map(|point| point.1)
    }

    /// The best of the finite values.
    pub fn best(&self, direction: Direction) -> Option<Number> {
        best_of(self.points.iter().map(|point| point.1), direction)
    }

    /// Whether the last value is not finite.
    pub fn has_diverged(&self) -> bool {
        self.last().is_some_and(|last| !last.0.is_finite())
    }
}

fn best_of(values: impl IntoIterator<Item = Number>, direction: Direction) -> Option<Number> {
    let finite = values.into_iter().filter(|value| value.0.is_finite());
    finite.min_by(|a, b| direction.cost(a.0).total_cmp(&direction.cost(b.0)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_curve_keeps_its_best_its_last_and_its_early_shape() {
        let mut curve = GoalCurve::default();
        for step in 1..=100_000u32 {
            let value = if step == 777 { 0.0 } else { 1.0 / f64::from(step) };
            curve.push(step.into(), Number(value), Direction::Lower);
        }
        curve.push(100_001, Number(f64::NAN), Direction::Lower);
        assert_eq!((curve.points.len(), curve.best(Direction::Lower)), (MAX_CURVE_POINTS, Some(Number(0.0))));
        assert!(curve.has_diverged());
        let is_close = |&[before, after]: &[GoalPoint; 2]| after.0 - before.0 <= before.0 / 7 + 400;
        assert!(curve.points.array_windows().all(is_close), "{curve:?}");
    }

    #[test]
    fn only_an_attempt_that_starts_over_replaces_earlier_points() {
        let curve = |points: &[(u64, f64)], length| GoalCurve {
            points: points.iter().map(|&(step, value)| GoalPoint(step, Number(value))).collect(),
            length,
        };
        let continued = |later: GoalCurve, is_resumed| {
            let mut whole = curve(&[(10, 0.5), (20, 0.7)], Some(100));
            whole.extend(&later, is_resumed, Direction::Higher);
            whole
        };
        assert_eq!(continued(curve(&[(10, 0.1)], None), false), curve(&[(10, 0.1)], Some(100)));
        let followed_by = |step, length| curve(&[(10, 0.5), (20, 0.7), (step, 0.6)], Some(length));
        assert_eq!(continued(curve(&[(0, 0.9)], Some(100)), true), curve(&[(10, 0.5), (20, 0.7)], Some(100)));
        assert_eq!(continued(curve(&[(10, 0.6)], Some(100)), true), followed_by(20, 100), "resumed");
        assert_eq!(continued(curve(&[(1, 0.6)], None), false), followed_by(20, 100), "no counter");
        assert_eq!(continued(curve(&[(10, 0.6)], Some(80)), false), followed_by(30, 100), "counts what is left");
        assert_eq!(continued(curve(&[(10, 0.6)], Some(50)), false), curve(&[(10, 0.6)], Some(50)), "a better estimate");
    }
}
