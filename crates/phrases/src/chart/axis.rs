//! An axis of numbers, with round ticks.

use trainyard_model::metrics::Number;
use trainyard_model::spec::Direction;

/// Values are limited to this size, so that the span between two stays finite.
const LARGEST: f64 = 1e300;
/// The share of an axis that stays free at each end, so that no mark lies on the frame.
const MARGIN: f64 = 0.04;
/// A goal's axis reaches this many times as far from the best value as three quarters of the values do.
const OUTLIER_REACH: f64 = 5.0;
/// A goal's axis has a log scale if its top is this many times its bottom.
const LOG_RATIO: f64 = 30.0;
/// No place is more than this many frames away, since renderers fail on huge coordinates.
const FARTHEST: f64 = 100.0;
const MOST_TICKS: f64 = 5.0;

pub struct Tick {
    /// From 0 to 1.
    pub place: f64,
    pub label: String,
}

#[derive(Clone, Copy, Debug)]
pub struct Axis {
    low: f64,
    high: f64,
    is_log: bool,
}

impl Axis {
    pub fn new(low: f64, high: f64, is_log: bool) -> Self {
        let low = low.clamp(-LARGEST, LARGEST);
        let high = high.clamp(-LARGEST, LARGEST);
        if low < high {
            return Self { low, high, is_log: is_log && low > 0.0 };
        }
        let room = if low.is_normal() { low.abs() / 10.0 } else { 1.0 };
        Self { low: low - room, high: low + room, is_log: false }
    }

    /// Returns an axis for the finite `values`, and its worse end if some lie beyond that. One run that has blown up
    /// would otherwise flatten all others.
    pub(super) fn for_goal(values: impl Iterator<Item = f64>, direction: Direction) -> Option<(Self, Option<Number>)> {
        Self::with_cut_off(values, &[], direction)
    }

    /// Returns an axis for the finite `values` of any metric. It cuts off outliers as for a goal, but none of `kept`.
    pub fn for_metric(values: impl Iterator<Item = f64>, kept: &[f64], direction: Option<Direction>) -> Self {
        let axis = if let Some(direction) = direction {
            Self::with_cut_off(values, kept, direction).map(|(axis, _)| axis)
        } else {
            let ranges = values.filter(|value| value.is_finite()).map(|value| (value, value));
            ranges.reduce(|a, b| (a.0.min(b.0), a.1.max(b.1))).map(|(low, high)| Self::new(low, high, false))
        };
        axis.unwrap_or(Self::new(0.0, 1.0, false))
    }

    fn with_cut_off(
        values: impl Iterator<Item = f64>,
        kept: &[f64],
        direction: Direction,
    ) -> Option<(Self, Option<Number>)> {
        let cost = |value: f64| value.is_finite().then(|| direction.cost(value));
        let mut costs: Vec<_> = values.filter_map(cost).collect();
        costs.sort_by(f64::total_cmp);
        let best = *costs.first()?;
        let worst = *costs.last()?;
        let reach = best + OUTLIER_REACH * (costs[(costs.len() - 1) * 3 / 4] - best);
        let reach = kept.iter().copied().filter_map(cost).fold(reach, f64::max);
        let cut_off = (best < reach && reach < worst).then_some(reach);
        let ends = [best, cut_off.unwrap_or(worst)].map(|cost| direction.cost(cost));
        let low = ends[0].min(ends[1]);
        let high = ends[0].max(ends[1]);
        // A log scale spreads the low values, which helps only where those are the good ones.
        let is_log = direction == Direction::Lower && high >= low * LOG_RATIO;
        Some((Self::new(low, high, is_log), cut_off.map(|cost| Number(direction.cost(cost)))))
    }

    pub fn is_log(self) -> bool {
        self.is_log
    }

    /// Returns where a finite value lies, from 0 to 1. One that is beyond the axis lies on the frame.
    pub fn place(self, value: f64) -> f64 {
        self.place_beyond_frame(value).clamp(0.0, 1.0)
    }

    /// As [`Self::place`], for a chart that clips its lines at the frame.
    pub fn place_beyond_frame(self, value: f64) -> f64 {
        let scaled = |value: f64| if self.is_log { value.max(f64::MIN_POSITIVE).ln() } else { value };
        let share = (scaled(value) - scaled(self.low)) / (scaled(self.high) - scaled(self.low));
        (MARGIN + share * (1.0 - 2.0 * MARGIN)).clamp(-FARTHEST, FARTHEST)
    }

    /// Two ticks are at least `min_step` apart.
    pub fn ticks(self, min_step: f64) -> Vec<Tick> {
        let powers = if self.is_log { self.powers_of_ten() } else { Vec::new() };
        if powers.len() > 1 { powers } else { self.round_numbers(min_step) }
    }

    #[expect(clippy::cast_possible_truncation)]
    fn powers_of_ten(self) -> Vec<Tick> {
        // The logarithm of a power of ten may be off by a rounding.
        let first = (self.low.log10() - 1e-9).ceil() as i32;
        let last = (self.high.log10() + 1e-9).floor() as i32;
        let stride = usize::try_from(last - first).unwrap_or(0) / 6 + 1;
        let powers = (first..=last).step_by(stride).map(|exponent| 10f64.powi(exponent));
        powers.map(|value| Tick { place: self.place(value), label: Number(value).to_string() }).collect()
    }

    #[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss)]
    fn round_numbers(self, min_step: f64) -> Vec<Tick> {
        let least = ((self.high - self.low) / MOST_TICKS).max(min_step);
        let power = 10f64.powf(least.log10().floor());
        let step = [1.0, 2.0, 5.0].map(|it| it * power).into_iter().find(|&it| it >= least).unwrap_or(10.0 * power);
        let decimals = (-step.log10() - 1e-9).ceil().max(0.0) as usize;
        let is_plain = (1e-3..1e6).contains(&self.low.abs().max(self.high.abs()));
        let label = |value: f64| if is_plain { format!("{value:.decimals$}") } else { Number(value).to_string() };
        let first = (self.low / step - 1e-9).ceil();
        let values = (0..=MOST_TICKS as u32).map(|index| (first + f64::from(index)) * step);
        let within = values.take_while(|&value| value <= self.high + step * 1e-9);
        within.map(|value| Tick { place: self.place(value), label: label(value) }).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn labels(axis: Axis, min_step: f64) -> String {
        axis.ticks(min_step).into_iter().map(|tick| tick.label).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn ticks_are_round_and_tell_close_values_apart() {
        assert_eq!(labels(Axis::new(1e-5, 1e-1, true), 0.0), "1e-5 1e-4 0.001 0.01 0.1");
        assert_eq!(labels(Axis::new(2.0, 8.0, true), 0.0), "2 4 6 8");
        assert_eq!(labels(Axis::new(-0.3, 0.5, false), 0.0), "-0.2 0.0 0.2 0.4");
        assert_eq!(labels(Axis::new(0.999_905, 0.999_945, false), 0.0), "0.99991 0.99992 0.99993 0.99994");
        assert_eq!(labels(Axis::new(0.0, 2.0, false), 1.0), "0 1 2");
    }

    #[test]
    fn one_run_that_has_blown_up_leaves_the_others_their_room() {
        let (axis, cut_off) = Axis::for_goal([1.0, 1.5, 2.0, 3.0, 1e30].into_iter(), Direction::Lower).unwrap();
        assert_eq!(cut_off, Some(Number(11.0)));
        assert!(axis.place(3.0) > 0.2 && axis.place(1e30) >= 1.0);
    }

    #[test]
    fn any_values_lie_within_the_frame() {
        let extremes = [0.0, -0.0, 5e-324, 1.0, 1.0 + f64::EPSILON, -1.0, f64::MAX, f64::MIN];
        for (a, b) in extremes.into_iter().flat_map(|a| extremes.map(|b| (a, b))) {
            for direction in [Direction::Lower, Direction::Higher] {
                let (axis, _) = Axis::for_goal([a, b, f64::NAN].into_iter(), direction).unwrap();
                let mut places =
                    axis.ticks(0.0).into_iter().map(|tick| tick.place).chain([a, b].map(|it| axis.place(it)));
                assert!(places.all(|place| (0.0..=1.0).contains(&place)), "{a} {b}");
            }
        }
    }
}
