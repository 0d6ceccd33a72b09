//! A density over the space: a weighted sum of one kernel around each of some points, and of an even prior.

use std::f64::consts::TAU;

use fastrand::Rng;

use super::axis::Axis;
use super::space::{Point, Space};

/// The prior counts as one trial.
const PRIOR_WEIGHT: f64 = 1.0;
/// The chance that a number is drawn from its whole range. Changing one value of a good trial leads out of a local optimum.
const NUMBER_REDRAW: f64 = 0.1;
/// The densities along this many axes can be multiplied without leaving the range of a float.
const AXES_IN_PRODUCT: usize = 32;

/// How far a kernel reaches.
#[derive(Clone, Copy)]
pub(super) struct Bandwidth {
    /// The standard deviation along a range, as a share of it. At most 1.
    pub(super) width: f64,
    /// The chance that a choice is drawn anew.
    pub(super) choice_redraw: f64,
}

pub(super) struct Density<'a> {
    space: &'a Space<'a>,
    kernels: Vec<Kernel>,
}

impl<'a> Density<'a> {
    /// Each point comes with its weight, in trials.
    pub(super) fn new<'p>(
        space: &'a Space<'a>,
        points: impl Iterator<Item = (&'p Point, f64)>,
        bandwidth: Bandwidth,
    ) -> Self {
        let kernel = |(point, weight)| {
            let spreads = space.along(point).map(|(axis, value)| Spread::new(axis, value, bandwidth)).collect();
            Kernel { weight, spreads }
        };
        Self { space, kernels: points.map(kernel).collect() }
    }

    pub(super) fn sample(&self, random: &mut Rng) -> Point {
        let total = PRIOR_WEIGHT + self.kernels.iter().map(|kernel| kernel.weight).sum::<f64>();
        let mut left = random.f64() * total;
        for kernel in &self.kernels {
            left -= kernel.weight;
            if left < 0.0 {
                return self.space.point_at(kernel.spreads.iter().map(|spread| spread.sample(random)));
            }
        }
        self.sample_prior(random)
    }

    pub(super) fn sample_prior(&self, random: &mut Rng) -> Point {
        self.space.point_at(std::iter::repeat_with(|| random.f64()))
    }

    /// The logarithm of the density, but for a constant.
    pub(super) fn log_at(&self, point: &Point) -> f64 {
        let positions: Vec<f64> = self.space.along(point).map(|(axis, value)| axis.position_of(value)).collect();
        let mut terms: Vec<f64> = self.kernels.iter().map(|kernel| kernel.log_at(&positions)).collect();
        terms.push(PRIOR_WEIGHT.ln());
        let largest = terms.iter().copied().fold(f64::MIN, f64::max);
        largest + terms.iter().map(|term| (term - largest).exp()).sum::<f64>().ln()
    }
}

struct Kernel {
    weight: f64,
    spreads: Vec<Spread>,
}

impl Kernel {
    fn log_at(&self, positions: &[f64]) -> f64 {
        let log_product = |(spreads, positions): (&[Spread], &[f64])| {
            spreads.iter().zip(positions).map(|(spread, &position)| spread.at(position)).product::<f64>().ln()
        };
        let chunks = self.spreads.chunks(AXES_IN_PRODUCT).zip(positions.chunks(AXES_IN_PRODUCT));
        self.weight.ln() + chunks.map(log_product).sum::<f64>()
    }
}

/// A kernel along one axis: with the chance `redraw` any position, and otherwise one near `centre`.
struct Spread {
    centre: f64,
    redraw: f64,
    /// The deviation of a normal distribution that is cut off at the ends of the axis. Choices have no neighbours.
    width: Option<f64>,
    /// What the density at the centre has above that far from it.
    peak: f64,
}

impl Spread {
    fn new(axis: &Axis<'_>, value: f64, bandwidth: Bandwidth) -> Self {
        let centre = axis.position_of(value);
        if axis.is_choice() {
            let redraw = bandwidth.choice_redraw;
            return Self { centre, redraw, width: None, peak: (1.0 - redraw) / axis.share_of(value) };
        }
        // A narrower kernel would never leave its whole number.
        let width = bandwidth.width.max(axis.share_of(value) / 2.0);
        let on_axis = normal_below((1.0 - centre) / width) - normal_below(-centre / width);
        let peak = (1.0 - NUMBER_REDRAW) / (TAU.sqrt() * width * on_axis);
        Self { centre, redraw: NUMBER_REDRAW, width: Some(width), peak }
    }

    fn at(&self, position: f64) -> f64 {
        let nearness = match self.width {
            Some(width) => (-0.5 * ((position - self.centre) / width).powi(2)).exp(),
            None => f64::from(position.to_bits() == self.centre.to_bits()),
        };
        self.redraw + self.peak * nearness
    }

    fn sample(&self, random: &mut Rng) -> f64 {
        if random.f64() < self.redraw {
            return random.f64();
        }
        let Some(width) = self.width else { return self.centre };
        // No width is above 1, so at least a third of the tries are on the axis.
        loop {
            let position = self.centre + width * standard_normal(random);
            if (0.0..=1.0).contains(&position) {
                return position;
            }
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
