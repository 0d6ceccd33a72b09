//! Drawing the values of a trial.

use trainyard_model::spec::{Sampler, SearchSpace, Table};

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
pub fn draw(space: &SearchSpace, sampler: Sampler, seed: u64, number: u32, earlier: &[Trial<'_>]) -> Table {
    let _ = (sampler, seed, earlier);
    space
        .iter()
        .map(|(name, it)| (name.clone(), it.examples()[number as usize % it.examples().len()].clone()))
        .collect()
}
