//! The trials of one search. A trial is one set of values, and has a job for each point of the sweep's grid.

use std::collections::BTreeMap;

use trainyard_model::JobId;
use trainyard_model::job::Job;
use trainyard_model::spec::{Sampler, Spec, Sweep, Table};
use trainyard_search::sampling::{self, Outcome, Trial};

pub(super) struct Search {
    sweep: Sweep,
    sampler: Sampler,
    seed: u64,
    /// The values of each trial that has any, by its number.
    values: BTreeMap<u32, Table>,
    /// The trial and the outcome of each job that has its values.
    outcomes: BTreeMap<JobId, (u32, Outcome)>,
}

impl Search {
    pub(super) fn of(spec: &Spec) -> Option<Self> {
        Some(Self {
            sampler: spec.sampler?,
            seed: spec.seed?,
            sweep: spec.sweep.clone(),
            values: BTreeMap::new(),
            outcomes: BTreeMap::new(),
        })
    }

    pub(super) fn learns(&self) -> bool {
        self.sampler == Sampler::Tpe
    }

    /// A search without a goal has no `outcome`.
    pub(super) fn see_job(&mut self, job: &Job, outcome: Option<Outcome>) {
        if !job.drawn.is_empty() {
            let trial = self.sweep.trial_at(job.position());
            self.values.entry(trial).or_insert_with(|| job.drawn.clone());
            self.outcomes.insert(job.id, (trial, outcome.unwrap_or(Outcome::Unknown)));
        }
    }

    pub(super) fn draw(&self, job: &Job) -> Table {
        let number = self.sweep.trial_at(job.position());
        if let Some(values) = self.values.get(&number) {
            return values.clone();
        }
        let trial = |&(number, outcome): &(u32, Outcome)| Some(Trial { values: self.values.get(&number)?, outcome });
        let earlier = if self.learns() { self.outcomes.values().filter_map(trial).collect() } else { Vec::new() };
        sampling::draw(&self.sweep.search, self.sampler, self.seed, number, &earlier)
    }
}
