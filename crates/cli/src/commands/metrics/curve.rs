//! The curves of a plot: one run's through all its attempts, and the mean of several runs.
#![expect(clippy::cast_precision_loss, reason = "a plot is far coarser than a float")]

use trainyard_model::metrics::{Mean, Sample};

/// A longer curve is averaged down to this many points.
pub(super) const MAX_POINTS: usize = 1000;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum XAxis {
    Step,
    /// For a metric that was reported without steps.
    Report,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Point {
    pub(super) x: f64,
    /// A value that is not finite leaves a gap.
    pub(super) y: f64,
    /// The standard deviation among the runs of a mean.
    pub(super) spread: Option<f64>,
}

/// Its points rise in `x`.
#[derive(Default)]
pub(super) struct Curve {
    pub(super) points: Vec<Point>,
    pub(super) is_averaged: bool,
}

impl Curve {
    /// A run that goes back, as a retry does, replaces what it had from there on.
    pub(super) fn push(&mut self, sample: Sample, axis: XAxis) {
        let x = match (axis, sample.step) {
            (XAxis::Report, _) => self.points.len() as u64 + 1,
            (XAxis::Step, Some(step)) => step,
            (XAxis::Step, None) => return,
        } as f64;
        self.points.truncate(self.points.partition_point(|point| point.x < x));
        self.points.push(Point { x, y: sample.value.0, spread: None });
    }

    pub(super) fn shortened(self) -> Self {
        if self.points.len() <= MAX_POINTS {
            return self;
        }
        let mean = |stretch: &[Point]| {
            let finite: Vec<_> = stretch.iter().copied().filter(|point| point.y.is_finite()).collect();
            let counted = if finite.is_empty() { stretch } else { &finite };
            let mean_of = |of: fn(&Point) -> f64| counted.iter().map(|it| of(it) / counted.len() as f64).sum();
            Point { x: mean_of(|point| point.x), y: mean_of(|point| point.y), spread: None }
        };
        let points = self.points.chunks(self.points.len().div_ceil(MAX_POINTS)).map(mean).collect();
        Self { points, is_averaged: true }
    }

    /// The mean goes as far as all of the runs have come, so that it never jumps where one ends.
    pub(super) fn mean_of(runs: &[Self]) -> Self {
        let densest = runs.iter().max_by_key(|run| run.points.len());
        // A test comes once, at whatever step a run has ended.
        let are_single = runs.iter().all(|run| run.points.len() == 1);
        let mean_at = |&Point { x, .. }: &Point| {
            let values = runs
                .iter()
                .map(|run| if are_single { Some(run.points[0].y) } else { run.value_at(x) })
                .collect::<Option<Vec<_>>>()?;
            let Mean { mean, std, .. } = Mean::of(&values)?;
            Some(Point { x, y: mean.0, spread: std.map(|std| std.0) })
        };
        Self {
            points: densest.iter().flat_map(|run| &run.points).filter_map(mean_at).collect(),
            is_averaged: runs.iter().any(|run| run.is_averaged),
        }
    }

    /// Between two points, the value lies on the line that joins them.
    fn value_at(&self, x: f64) -> Option<f64> {
        let at = self.points.partition_point(|point| point.x < x);
        let after = self.points.get(at)?;
        if after.x <= x {
            return Some(after.y);
        }
        let before = self.points[..at].last()?;
        Some(before.y + (after.y - before.y) * (x - before.x) / (after.x - before.x))
    }
}

#[cfg(test)]
mod tests {
    use trainyard_model::Timestamp;
    use trainyard_model::metrics::Number;

    use super::*;

    fn curve(points: impl IntoIterator<Item = (u64, f64)>) -> Curve {
        let mut curve = Curve::default();
        for (step, value) in points {
            let sample = Sample { attempt: 1, step: Some(step), time: Timestamp(0), value: Number(value) };
            curve.push(sample, XAxis::Step);
        }
        curve
    }

    fn pairs(curve: &Curve) -> Vec<(f64, f64)> {
        curve.points.iter().map(|point| (point.x, point.y)).collect()
    }

    #[test]
    fn a_resumed_run_replaces_the_steps_that_it_repeats() {
        let resumed = curve([(1, 9.0), (2, 8.0), (3, 7.0), (2, 6.0), (4, 5.0)]);
        assert_eq!(pairs(&resumed), [(1.0, 9.0), (2.0, 6.0), (4.0, 5.0)]);
    }

    #[test]
    fn a_mean_covers_the_steps_that_all_runs_share_though_they_report_at_others() {
        let mean = Curve::mean_of(&[curve([(1, 0.0), (2, 1.0), (3, 2.0), (5, 0.0)]), curve([(2, 3.0), (4, 5.0)])]);
        let spread = Some(2f64.sqrt());
        assert_eq!(mean.points, [Point { x: 2.0, y: 2.0, spread }, Point { x: 3.0, y: 3.0, spread }]);
    }

    #[test]
    fn a_long_curve_is_averaged_and_keeps_its_gaps() {
        let long =
            curve((0..2000).map(|step| (step, if (2..5).contains(&step) { f64::NAN } else { (step % 2) as f64 })));
        let short = long.shortened();
        assert!(short.is_averaged && short.points.len() == MAX_POINTS && short.points[1].y.is_nan());
        assert_eq!([pairs(&short)[0], pairs(&short)[2]], [(0.5, 0.5), (5.0, 1.0)]);
    }
}
