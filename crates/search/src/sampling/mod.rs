//! Drawing the values of a trial.

#![expect(
    clippy::cast_possible_truncation,
    clippy::cast_precision_loss,
    clippy::cast_sign_loss,
    reason = "counts and whole values are exact as floats, and a seed may lose bits"
)]

mod axis;
mod decimal;
mod even;
mod history;
mod parzen;
mod space;
#[cfg(test)]
mod tests;
mod tpe;

use trainyard_model::spec::{Sampler, SearchSpace, Table};

use space::Space;

/// A job that has been given its values.
#[derive(Clone, Copy, Debug)]
pub struct Trial<'a> {
    pub values: &'a Table,
    pub outcome: Outcome,
}

/// A cost is the best value of the goal, turned so that lower is better. It is finite.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Outcome {
    /// The job has not finished.
    Running,
    Finished {
        cost: f64,
    },
    /// The job has lost against others. `reached` is its share of a whole run, from 0 to 1.
    Stopped {
        cost: f64,
        reached: f64,
    },
    /// The job has crashed or diverged.
    Failed,
    /// The job says nothing about its values: it was cancelled, or never reported the goal.
    Unknown,
}

/// Returns the values of the trial with this `number`, from 0.
///
/// `earlier` has the oldest trial first. Jobs with the same values count as one trial, and names that the space does
/// not have are ignored. [`Sampler::Random`] does not look at `earlier`.
pub fn draw(space: &SearchSpace, sampler: Sampler, seed: u64, number: u32, earlier: &[Trial<'_>]) -> Table {
    let space = Space::new(space);
    let point = match sampler {
        Sampler::Random => even::draw(&space, seed, number),
        Sampler::Tpe => tpe::draw(&space, seed, number, earlier),
    };
    space.write(&point)
}
