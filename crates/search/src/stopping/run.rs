//! What is kept of one run.

use trainyard_model::curve::{GoalCurve, GoalPoint};
use trainyard_model::metrics::Number;
use trainyard_model::spec::Direction;

use super::RunStatus;
use super::checkpoint::{Axis, Checkpoint, TOLERANCE, reach};
use super::rule::Trend;

/// How a run counts at a checkpoint.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Placing {
    /// It has no value there yet, or is no benchmark.
    Absent,
    /// It was stopped before, so it is behind all that got there.
    Beaten,
    /// Its lowest cost up to there.
    Cost(f64),
}

/// A step beyond 0 that has a point, from the first finite value on.
#[derive(Clone, Copy)]
struct Evaluation {
    step: f64,
    /// The lowest cost up to that step.
    cost: f64,
}

#[derive(Clone)]
pub(super) struct Run {
    pub status: RunStatus,
    /// The step of the last point.
    pub step: u64,
    pub length: Option<u64>,
    /// The last value, if it is not finite.
    pub diverged: Option<Number>,
    /// The lowest cost so far, once the run is beyond step 0.
    pub cost: Option<f64>,
    /// The checkpoint before the last point, if that lies beyond step 0.
    checkpoint: Option<Checkpoint>,
    pub trend: Option<Trend>,
    evaluations: Vec<Evaluation>,
}

#[expect(clippy::cast_precision_loss)]
impl Run {
    pub(super) fn new(curve: &GoalCurve, status: RunStatus, direction: Direction) -> Self {
        let step = curve.step().unwrap_or(0);
        let length = curve.length.filter(|&length| length > 0);
        let checkpoint = match length {
            _ if step == 0 => None,
            Some(length) => Some(Checkpoint::before(Axis::Share, step as f64 / length as f64)),
            None => Some(Checkpoint::before(Axis::Step, step as f64)),
        };
        let evaluations = evaluations(&curve.points, direction);
        Self {
            status,
            step,
            length,
            diverged: curve.last().filter(|_| curve.has_diverged()),
            cost: evaluations.last().map(|last| last.cost),
            checkpoint,
            trend: trend(&evaluations, &curve.points, direction),
            evaluations,
        }
    }

    pub(super) fn evaluations(&self) -> usize {
        self.evaluations.len()
    }

    pub(super) fn share_of(&self, length: u64) -> f64 {
        self.step as f64 / length as f64
    }

    /// Where the run is judged, if it can be stopped.
    pub(super) fn judged_at(&self) -> Option<Checkpoint> {
        self.checkpoint.filter(|_| self.status == RunStatus::Training)
    }

    /// The last step of a run that has succeeded, which tells how long the others may be.
    pub(super) fn end(&self) -> Option<u64> {
        (self.status == RunStatus::Succeeded && self.can_win() && self.step > 0).then_some(self.step)
    }

    pub(super) fn can_win(&self) -> bool {
        self.diverged.is_none() && !matches!(self.status, RunStatus::Stopped | RunStatus::Withdrawn)
    }

    pub(super) fn standing(&self, axis: Axis, position: f64) -> Placing {
        let step = match (axis, self.length) {
            _ if self.diverged.is_some() || self.status == RunStatus::Withdrawn => return Placing::Absent,
            (Axis::Share, None) => return Placing::Absent,
            (Axis::Share, Some(length)) => position * length as f64,
            (Axis::Step, _) => position,
        };
        match self.status {
            _ if self.step as f64 * TOLERANCE >= step => self.cost_near(step).map_or(Placing::Absent, Placing::Cost),
            RunStatus::Succeeded => self.cost.map_or(Placing::Absent, Placing::Cost),
            RunStatus::Stopped => Placing::Beaten,
            _ => Placing::Absent,
        }
    }

    /// The lowest cost up to `step`, or up to the next evaluation if that is the nearer one and within reach.
    fn cost_near(&self, step: f64) -> Option<f64> {
        let (earlier, later) = self.split_after(step);
        let before = earlier.last();
        let is_nearer = |next: f64| before.is_none_or(|before| next - step < step - before.step);
        let next = later.first().filter(|next| next.step <= reach(step) && is_nearer(next.step));
        next.or(before).map(|evaluation| evaluation.cost)
    }

    /// The lowest cost that this run had when it was as far as `other` is now. Unlike a checkpoint, this is exact, so a
    /// run never loses to a later evaluation of the same curve.
    pub(super) fn cost_level_with(&self, other: &Self) -> Option<f64> {
        let ratio = self.length.zip(other.length).map(|(own, others)| own as f64 / others as f64);
        let scale = ratio.filter(|ratio| ratio.max(ratio.recip()) > TOLERANCE).unwrap_or(1.0);
        let step = other.step as f64;
        let previous = other.evaluations.iter().nth_back(1).map_or(0.0, |evaluation| evaluation.step);
        let slack = (step * (TOLERANCE - 1.0)).min((step - previous) / 2.0);
        let (earlier, _) = self.split_after((step + slack) * scale);
        earlier.last().map(|evaluation| evaluation.cost)
    }

    fn split_after(&self, step: f64) -> (&[Evaluation], &[Evaluation]) {
        self.evaluations.split_at(self.evaluations.partition_point(|evaluation| evaluation.step <= step))
    }
}

fn finite_costs(points: &[GoalPoint], direction: Direction) -> impl Iterator<Item = f64> {
    // Adding 0 turns -0 into 0, so that equal costs also sort as equal.
    points.iter().map(move |point| direction.cost(point.1.0) + 0.0).filter(|cost| cost.is_finite())
}

#[expect(clippy::cast_precision_loss)]
fn evaluations(points: &[GoalPoint], direction: Direction) -> Vec<Evaluation> {
    let mut evaluations = Vec::with_capacity(points.len());
    let mut cost = f64::INFINITY;
    for same_step in points.chunk_by(|a, b| a.0 == b.0) {
        let GoalPoint(step, _) = same_step[0];
        cost = finite_costs(same_step, direction).fold(cost, f64::min);
        if step > 0 && cost.is_finite() {
            evaluations.push(Evaluation { step: step as f64, cost });
        }
    }
    evaluations
}

/// A trend takes two evaluations. It begins at the last one in the first half of the steps, or else at the first.
#[expect(clippy::cast_precision_loss)]
fn trend(evaluations: &[Evaluation], points: &[GoalPoint], direction: Direction) -> Option<Trend> {
    let (last, earlier) = evaluations.split_last()?;
    let start = earlier.iter().rfind(|evaluation| evaluation.step <= last.step / 2.0).or(earlier.first())?;
    let recent = &points[points.partition_point(|point| (point.0 as f64) < start.step)..];
    let highest = finite_costs(recent, direction).reduce(f64::max)?;
    let lowest = finite_costs(recent, direction).reduce(f64::min)?;
    Some(Trend { pace: (start.cost - last.cost) * last.step / (last.step - start.step), swing: highest - lowest })
}
