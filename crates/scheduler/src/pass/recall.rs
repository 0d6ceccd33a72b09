//! Moving jobs that have prepared on a busy node.

use fixedbitset::FixedBitSet;
use trainyard_model::{Duration, Timestamp};

use super::{StartPass, StartingShape};
use crate::node::{PreparationStatus, PreparingJob};
use crate::node_table::intersection;
use crate::plan::Decision;
use crate::queue::NextStep;
use crate::rank::Rank;

/// For this long, a job that has begun to prepare on a node is expected to use the room that is there.
const ARRIVAL_GRACE: Duration = Duration::from_secs(60);

impl StartPass<'_> {
    /// Recalls the best job that is ready and could start on another node. It is one at a time, or all that are ready
    /// would move for one free card.
    pub(super) fn move_one_ready_job(&mut self, shapes: &mut [StartingShape<'_>]) {
        let mut ready = shapes.iter_mut().filter(|shape| matches!(shape.step, NextStep::Ready(_))).peekable();
        let preparing = || self.nodes.up.ones().flat_map(|index| &self.nodes[index].snapshot.preparing);
        if ready.peek().is_none() || preparing().any(|job| job.status == PreparationStatus::Leaving) {
            return;
        }
        if let Some(end) = preparing().map(|job| job.since + ARRIVAL_GRACE).filter(|&end| end > self.now).min() {
            self.plan.expire_by(end);
        }
        // An arrival far in the future is from before a jump of the clock.
        let is_recent = |at: Timestamp| self.now < at + ARRIVAL_GRACE && at <= self.now + ARRIVAL_GRACE;
        let has_just_arrived = |job: &PreparingJob| job.is_progressing() && is_recent(job.since);
        let expects_none = |&index: &usize| !self.nodes[index].snapshot.preparing.iter().any(has_just_arrived);
        let destinations: FixedBitSet = self.nodes.up.ones().filter(expects_none).collect();

        let movable = ready.filter_map(|shape| Some((self.movable_job(shape, &destinations)?, shape)));
        if let Some(((rank, owner), shape)) = movable.min_by_key(|&((rank, _), _)| rank) {
            shape.queue.take(owner, rank.key());
            self.decisions.push(Decision::Recall(rank.job));
        }
    }

    fn movable_job(&self, shape: &StartingShape<'_>, destinations: &FixedBitSet) -> Option<(Rank, usize)> {
        let NextStep::Ready(name) = shape.step else { return None };
        // A node that is out of touch could not be told.
        if !self.nodes.named(name)?.snapshot.connected {
            return None;
        }
        let (rank, owner) = shape
            .queue
            .head(&self.shares, None, |owner, key| self.quotas.allows(owner, shape.tenure(key), shape.amounts.gpus))?;
        let scheduling = shape.queue.scheduling(owner, rank.key())?;
        self.plan.best_node(
            self.nodes,
            &intersection(&shape.queue.suitable_nodes, destinations),
            scheduling,
            self.now,
        )?;
        Some((rank, owner))
    }
}
