//! The other jobs that a spec names, by `after`, `input` and `each`. Names count only once the server has resolved them.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::{Spec, Winner};
use crate::{JobId, Selector, without_overlaps};

impl Spec {
    /// What every job of the submit waits for.
    pub fn prerequisites(&self) -> impl Iterator<Item = &Selector> {
        self.after.iter().chain(self.input.values().map(|input| &input.job))
    }

    /// Whether the jobs of the submit may have to wait for any other job.
    pub fn is_dependent(&self) -> bool {
        self.prerequisites().chain(self.sweep.sources()).next().is_some()
    }

    /// The ranges of ids that must succeed first.
    pub fn dependencies(&self) -> Vec<(JobId, JobId)> {
        let inputs = self.input.values().filter_map(|input| input.job.ends());
        let awaited_inputs = inputs.filter(|(job, _)| !self.provenance.failed_sources.contains(job));
        without_overlaps(self.after.iter().filter_map(Selector::ends).chain(awaited_inputs))
    }

    /// The ranges of ids that must end first, in whatever way, so that the best job of each is known.
    pub fn awaited_winners(&self) -> BTreeSet<(JobId, JobId)> {
        let contenders = |selector: &Selector| match *selector {
            Selector::BestOf(first, last) => Some((first, last)),
            _ => None,
        };
        self.prerequisites().chain(self.sweep.sources()).filter_map(contenders).collect()
    }

    /// Puts `winner` wherever the spec has asked for the best of these jobs, and keeps that on record.
    pub fn pin_winner(&mut self, (first, last): (JobId, JobId), winner: JobId) {
        let inputs = self.input.values_mut().map(|input| &mut input.job);
        let sources = self.sweep.each.values_mut().flat_map(|each| Arc::make_mut(&mut each.jobs).iter_mut());
        for selector in self.after.iter_mut().chain(inputs).chain(sources) {
            if *selector == Selector::BestOf(first, last) {
                *selector = Selector::Id(winner);
            }
        }
        self.provenance.winners.push(Winner { job: winner, of: Selector::between(first, last) });
    }
}
