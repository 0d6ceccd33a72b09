//! Giving preemptible jobs what would stand idle after all other jobs have had their turns: cards beyond their owners'
//! limit, and those that are reserved for a job which cannot start yet.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use trainyard_model::SchedulingSpec;
use trainyard_model::job::Loan;

use super::{StartPass, StartingShape};
use crate::plan::{Decision, Tenancy};
use crate::rank::QueueKey;

impl StartPass<'_> {
    pub(super) fn lend_idle_room(&mut self, shapes: &mut [StartingShape<'_>]) {
        let head = |pass: &Self, index: usize, shape: &StartingShape<'_>| {
            let has_room = pass.nodes.fitting(&shape.queue.eligible_nodes, shape.amounts).next().is_some();
            let may_borrow = |_, key: QueueKey| {
                !pass.made_way_for.contains_key(&key.job) && pass.plan.displacement_for(key.job).is_none()
            };
            let (rank, owner) = has_room.then(|| shape.queue.head(&pass.shares, None, may_borrow))??;
            Some(Reverse((rank, index, owner)))
        };
        let preemptible = shapes.iter().enumerate().filter(|(_, shape)| shape.needs.is_preemptible);
        let mut turns: BinaryHeap<_> = preemptible.filter_map(|(index, shape)| head(self, index, shape)).collect();
        while let Some(Reverse((rank, index, owner))) = turns.pop() {
            let shape = &mut shapes[index];
            let Some(scheduling) = shape.queue.scheduling(owner, rank.key()).cloned() else { continue };
            let Some((node, tenancy)) = self.idle_room(shape, &scheduling) else { continue };
            shape.queue.take(owner, rank.key());
            self.plan.reservations.retain(|_, reservation| reservation.rank.job != rank.job);
            self.start(rank.job, owner, scheduling, node, tenancy);
            turns.extend(head(self, index, shape));
        }
    }

    /// A loan passes to the job that has taken its lender's place in line. It ends if the lender no longer waits, and the
    /// borrower has passed nobody else who does.
    pub(super) fn review_loans(&mut self) {
        let left_queue = std::mem::take(self.left_queue);
        for index in self.nodes.with_loans.ones() {
            let reserving = self.plan.reservations.get(&index).map(|it| it.rank);
            let displacing = self.plan.displacements.iter().filter(|it| it.node == index).map(|it| it.rank);
            let waiting = displacing.chain(reserving).map(|rank| rank.job);
            for allocation in &self.nodes[index].snapshot.allocations {
                let (Some(job), Some(loan)) = (allocation.job, allocation.loan) else { continue };
                if allocation.work.stop_requested_at.is_none() && waiting.clone().all(|other| other != loan.lender) {
                    let heir = waiting.clone().find(|&other| other < job || !left_queue.contains(&loan.lender));
                    self.decisions.push(Decision::ChangeLoan(job, heir.map(|lender| Loan { lender, ..loan })));
                }
            }
        }
    }

    /// Prefers room that is kept for nobody. A cluster has none that we know to be idle. A node on which jobs are being
    /// displaced is left alone, since the plan for it goes by the positions of its allocations.
    fn idle_room(&self, shape: &StartingShape<'_>, scheduling: &SchedulingSpec) -> Option<(usize, Tenancy)> {
        let fitting = self.nodes.fitting(&shape.queue.eligible_nodes, shape.amounts);
        let is_quiet = |&index: &usize| self.plan.displacements.iter().all(|it| it.node != index);
        let nodes: Vec<_> = fitting.filter(|&index| !self.nodes[index].is_cluster()).filter(is_quiet).collect();
        let among = nodes.iter().copied().collect();
        if let Some(index) = self.plan.best_node(self.nodes, &among, scheduling, self.now) {
            return Some((index, Tenancy::Ordinary));
        }
        // The job works longest where the room is needed last.
        let needed_at = |index: &usize| self.plan.reservations.get(index).map(|it| (it.until.is_none(), it.until));
        nodes.into_iter().max_by_key(needed_at).map(|index| (index, Tenancy::UntilNeeded))
    }
}
