//! A density over the space: a weighted sum of one kernel around each of some points, and of an even prior.

use std::f64::consts::TAU;

use fastrand::Rng;

use super::axis::Axis;
use super::space::{Point, Space};
use super::tpe::knob;

pub(super) struct Density<'a> {
    space: &'a Space<'a>,
    kernels: Vec<Kernel>,
    prior_weight: f64,
}

struct Kernel {
    weight: f64,
    /// The logarithm of the weight times the density at the centre.
    log_peak: f64,
    spreads: Vec<Spread>,
}

/// A kernel along one axis.
#[derive(Clone, Copy)]
enum Spread {
    /// A normal distribution that is cut off at the ends of the axis.
    Normal { centre: f64, width: f64 },
    /// Keeps the choice at `centre`, or with the chance `redraw` takes any of them.
    Choice { centre: f64, redraw: f64, log_peak: f64, log_drop: f64 },
}

impl<'a> Density<'a> {
    /// The weights are in trials: the prior counts as one.
    pub(super) fn new(space: &'a Space<'a>, points: &[(&Point, f64)], min_width: f64, redraw: f64, scale: f64) -> Self {
        let empty = |&(_, weight): &(&Point, f64)| Kernel {
            weight,
            log_peak: weight.ln(),
            spreads: Vec::with_capacity(space.axes.len()),
        };
        let mut kernels: Vec<Kernel> = points.iter().map(empty).collect();
        for (dimension, axis) in space.axes.iter().enumerate() {
            let values: Vec<f64> = points.iter().map(|(point, _)| point.0[dimension]).collect();
            for (kernel, spread) in kernels.iter_mut().zip(spreads(axis, &values, min_width, redraw, scale)) {
                kernel.log_peak += spread.log_peak();
                kernel.spreads.push(spread);
            }
        }
        Self { space, kernels, prior_weight: knob("PRIOR", 1.0) }
    }

    pub(super) fn sample(&self, random: &mut Rng) -> Point {
        let total = self.prior_weight + self.kernels.iter().map(|kernel| kernel.weight).sum::<f64>();
        let mut left = random.f64() * total;
        for kernel in &self.kernels {
            left -= kernel.weight;
            if left < 0.0 {
                let along = self.space.axes.iter().zip(&kernel.spreads);
                return Point(along.map(|(axis, spread)| axis.value_at(spread.sample(random))).collect());
            }
        }
        self.sample_prior(random)
    }

    pub(super) fn sample_prior(&self, random: &mut Rng) -> Point {
        Point(self.space.axes.iter().map(|axis| axis.value_at(random.f64())).collect())
    }

    /// The logarithm of the density, but for a constant.
    pub(super) fn log_at(&self, point: &Point) -> f64 {
        let positions: Vec<f64> =
            self.space.axes.iter().zip(&point.0).map(|(axis, &it)| axis.position_of(it)).collect();
        let mut terms: Vec<f64> = self.kernels.iter().map(|kernel| kernel.log_at(&positions)).collect();
        terms.push(self.prior_weight.ln());
        let largest = terms.iter().copied().fold(f64::MIN, f64::max);
        largest + terms.iter().map(|term| (term - largest).exp()).sum::<f64>().ln()
    }
}

impl Kernel {
    fn log_at(&self, positions: &[f64]) -> f64 {
        self.log_peak - self.spreads.iter().zip(positions).map(|(spread, &it)| spread.log_drop(it)).sum::<f64>()
    }
}

fn spreads(axis: &Axis<'_>, values: &[f64], min_width: f64, redraw: f64, scale: f64) -> Vec<Spread> {
    let centres: Vec<f64> = values.iter().map(|&value| axis.position_of(value)).collect();
    if let Some(count) = axis.count().filter(|_| axis.is_choice()) {
        let log_peak = (redraw + (1.0 - redraw) * count as f64).ln();
        let log_drop = log_peak - redraw.ln();
        return centres.into_iter().map(|centre| Spread::Choice { centre, redraw, log_peak, log_drop }).collect();
    }
    let mut sorted = centres.clone();
    sorted.sort_unstable_by(f64::total_cmp);
    let n = centres.len() as f64;
    let mean = centres.iter().sum::<f64>() / n;
    let sd = (centres.iter().map(|it| (it - mean).powi(2)).sum::<f64>() / n).sqrt();
    let cell = knob("CELL", 0.5);
    let by_sd = knob("SD", 0.0);
    let normal = |(&centre, &value): (&f64, &f64)| {
        let at = sorted.partition_point(|&other| other < centre);
        let below = at.checked_sub(1).map_or(0.0, |at| centre - sorted[at]);
        let above = sorted.get(at + 1).map_or(0.0, |next| next - centre);
        let width = (scale * below.max(above)).max(by_sd * sd).max(min_width).max(cell * axis.share_of(value));
        Spread::Normal { centre, width }
    };
    centres.iter().zip(values).map(normal).collect()
}

impl Spread {
    fn log_peak(self) -> f64 {
        match self {
            Self::Normal { centre, width } => {
                let within = normal_below((1.0 - centre) / width) - normal_below(-centre / width);
                -(TAU.sqrt() * width * within).ln()
            }
            Self::Choice { log_peak, .. } => log_peak,
        }
    }

    /// How far the logarithm of the density at `position` is below that at the centre.
    fn log_drop(self, position: f64) -> f64 {
        match self {
            Self::Normal { centre, width } => 0.5 * ((position - centre) / width).powi(2),
            Self::Choice { centre, .. } if centre.to_bits() == position.to_bits() => 0.0,
            Self::Choice { log_drop, .. } => log_drop,
        }
    }

    fn sample(self, random: &mut Rng) -> f64 {
        match self {
            // No width is above 1, so a third of the tries at least are on the axis.
            Self::Normal { centre, width } => loop {
                let position = centre + width * standard_normal(random);
                if (0.0..=1.0).contains(&position) {
                    return position;
                }
            },
            Self::Choice { redraw, .. } if random.f64() < redraw => random.f64(),
            Self::Choice { centre, .. } => centre,
        }
    }
}

/// The share of a standard normal distribution below `x`, to within 0.01.
fn normal_below(x: f64) -> f64 {
    1.0 / (1.0 + (-1.702 * x).exp())
}

/// The Box-Muller transform.
fn standard_normal(random: &mut Rng) -> f64 {
    (-2.0 * (1.0 - random.f64()).ln()).sqrt() * (TAU * random.f64()).cos()
}
