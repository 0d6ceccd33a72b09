//! Where a job stands in the queue, and when it is likely to start.

use trainyard_model::{JobId, Timestamp};

use crate::displacement::ready_at;
use crate::rank::{FairShares, Rank, Urgency};
use crate::{Decision, QueuedJob, Scheduler};

/// An estimate plays through this many ends of attempts. One that is further off would be a guess anyway.
const MAX_ENDS_PLAYED: usize = 2000;

impl Scheduler {
    fn fair_shares(&self, now: Timestamp) -> FairShares {
        self.queue.fair_shares(&self.ledger, &self.nodes, now, true)
    }

    /// The job need not be in the queue.
    pub(crate) fn rank(&self, job: &QueuedJob, now: Timestamp) -> Rank {
        let owner = self.ledger.find(&job.scheduling.owner).unwrap_or(usize::MAX);
        let shares = self.fair_shares(now);
        if let Some(shape) = self.queue.shape_of(job)
            && let Some(own) = shape.of_owner(owner)
        {
            return shape.rank(&shares, own, job.key());
        }
        shares.rank(owner, job.key(), job.scheduling.needs.amounts.gpus > 0, Urgency::Ordinary)
    }

    /// Returns the job's position, from 1, among the jobs that could have one of its nodes, as fair share stands now.
    pub fn position(&self, job: &QueuedJob, now: Timestamp) -> Option<usize> {
        let own_shape = self.queue.shape_of(job)?;
        if own_shape.eligible_nodes.is_clear() || job.step.preparation_group().is_some() {
            return None;
        }
        let rank = self.rank(job, now);
        let shares = self.fair_shares(now);
        let mut ahead = 0;
        for ((_, step), shape) in &self.queue.shapes {
            let competes = (shape.wants_gpus || !own_shape.wants_gpus)
                && step.preparation_group().is_none()
                && !shape.eligible_nodes.is_disjoint(&own_shape.eligible_nodes);
            if competes {
                for own in &shape.owners {
                    ahead += own.jobs.keys().filter(|&&key| shape.rank(&shares, own, key) < rank).count();
                }
            }
        }
        Some(1 + ahead)
    }

    /// Returns the first `most` jobs, as fair share stands now.
    pub fn next_in_line(&self, most: usize, now: Timestamp) -> Vec<JobId> {
        let shares = self.fair_shares(now);
        let mut ranks = Vec::new();
        for shape in self.queue.shapes.values() {
            for own in &shape.owners {
                ranks.extend(own.jobs.keys().take(most).map(|&key| shape.rank(&shares, own, key)));
            }
        }
        ranks.sort_unstable();
        ranks.into_iter().take(most).map(|rank| rank.job).collect()
    }

    /// Plays the queue forward, with each attempt ending when it is expected to and no other ever ending.
    pub fn estimate_start(mut self, job: JobId, mut now: Timestamp) -> Option<Timestamp> {
        if let Some(displacement) = self.plan.displacement_for(job) {
            return Some(ready_at(&displacement.victims).unwrap_or(now));
        }
        for _ in 0..MAX_ENDS_PLAYED {
            let ends = self.nodes.iter().filter_map(|entry| Some((entry.snapshot.allocations.first()?.until?, entry)));
            let (end, entry) = ends.min_by_key(|&(end, _)| end)?;
            now = now.max(end);
            let mut snapshot = entry.snapshot.clone();
            let ended = snapshot.allocations.remove(0);
            self.charge(&snapshot.node.name, &ended, now);
            self.set_node(snapshot, now);
            for decision in self.pass(now) {
                if let Decision::Start { job: started, node, .. } = decision
                    && started == job
                {
                    // On a cluster the job's wait would only begin.
                    return (!self.nodes.named(&node)?.is_cluster()).then_some(now);
                }
            }
        }
        None
    }
}
