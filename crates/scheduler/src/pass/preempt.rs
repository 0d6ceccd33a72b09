//! Making room for the jobs that could not start.
//!
//! Each pass plans anew, and no job is stopped before its time has come. So a plan costs nothing if the waiting job is
//! cancelled, or finds room by itself. Only a plan's deadline, and the node on which it has begun, carry over.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap};
use std::ops::Bound;

use trainyard_model::{Amounts, JobId, SchedulingSpec, Size, Timestamp};

use super::{StartPass, StartingShape};
use crate::capacity::{Capacity, ResourceClaim};
use crate::displacement::{Cost, Displacement, Victim, choose_victims};
use crate::node::Allocation;
use crate::node_table::intersection;
use crate::plan::{Decision, PassPlan};
use crate::quota::Tenure;
use crate::rank::Rank;

/// Room is made for at most this many jobs at a time. The next has its turn when one of them starts.
const MAX_DISPLACEMENTS: usize = 16;
/// A pass compares this many nodes for one job, and that many for all. Beyond that, a job takes the first that will do.
const NODES_PER_JOB: usize = 16;
const NODES_PER_PASS: usize = 64;

/// A waiting job that may displace others.
struct Claimant<'a> {
    rank: Rank,
    owner: usize,
    scheduling: &'a SchedulingSpec,
    earlier: Option<&'a Displacement>,
    deadline: Timestamp,
}

/// What a pass knows of the running jobs that can be displaced.
struct Survey {
    /// The jobs by which their owners are beyond `gpus_per_user`.
    beyond_limit: BTreeSet<JobId>,
    nodes_compared: usize,
}

impl StartPass<'_> {
    /// Returns whether all that was kept for waiting jobs during their turns still has to be.
    pub(super) fn displace(&mut self, shapes: &[StartingShape<'_>]) -> bool {
        let mut earlier = std::mem::take(&mut self.plan.displacements);
        earlier.append(&mut self.later_displacements);
        self.plan_displacements(shapes, &earlier);

        let PassPlan { displacements, reservations, .. } = &mut self.plan;
        let is_displacing = |job: JobId| displacements.iter().any(|it| it.rank.job == job);
        let mut frees_room = false;
        for (index, reservation) in reservations.extract_if(.., |_, it| is_displacing(it.rank.job)) {
            let Amounts { cpus, memory, .. } = reservation.claim.amounts;
            frees_room |= self.nodes[index].free.has_gpu_room() || cpus > 0 || memory > Some(Size(0));
        }
        let stands = |old: &Displacement| displacements.iter().any(|new| new.keeps_the_same_as(old));
        !frees_room && earlier.iter().all(stands)
    }

    fn plan_displacements(&mut self, shapes: &[StartingShape<'_>], earlier: &[Displacement]) {
        let preemptible = self.nodes.with_preemptible.ones().map(|index| &self.nodes[index].preemptible);
        let Some(lowest_priority) = preemptible.filter_map(|summary| summary.lowest_priority).min() else { return };
        let mut survey = Survey { beyond_limit: self.jobs_beyond_limit(), nodes_compared: 0 };

        // A shape takes turns until one of its jobs finds no room.
        let mut turns = BinaryHeap::new();
        let mut cursors = BTreeMap::new();
        let lenders = self.lenders();
        let may_displace = |rank: Rank| {
            rank.priority.0 > lowest_priority || !survey.beyond_limit.is_empty() || lenders.contains(&rank.job)
        };
        for (index, shape) in shapes.iter().enumerate() {
            if let Some((rank, owner)) = self.next_claimant(shape, index, &cursors).filter(|it| may_displace(it.0)) {
                turns.push(Reverse((rank, index, owner)));
            }
        }
        while self.plan.displacements.len() < MAX_DISPLACEMENTS
            && let Some(Reverse((rank, index, owner))) = turns.pop()
        {
            let shape = &shapes[index];
            let Some(scheduling) = shape.queue.scheduling(owner, rank.key()) else { continue };
            let earlier = earlier.iter().find(|it| it.rank.job == rank.job);
            // The clock may have jumped back.
            let full_wait = self.now + self.checkpoint_wait;
            let deadline = earlier.map_or(full_wait, |it| it.deadline.min(full_wait));
            if self.make_room(&Claimant { rank, owner, scheduling, earlier, deadline }, shape, &mut survey) {
                cursors.insert((index, owner), rank);
                turns.extend(
                    self.next_claimant(shape, index, &cursors).map(|(rank, owner)| Reverse((rank, index, owner))),
                );
            }
        }
    }

    /// Returns the shape's first job that has no plan yet. `cursors` has the last that has one, by shape and owner.
    fn next_claimant(
        &self,
        shape: &StartingShape<'_>,
        index: usize,
        cursors: &BTreeMap<(usize, usize), Rank>,
    ) -> Option<(Rank, usize)> {
        let mut best: Option<(Rank, usize)> = None;
        for own in &shape.queue.owners {
            let key = match cursors.get(&(index, own.owner)) {
                Some(last) => own.jobs.range((Bound::Excluded(last.key()), Bound::Unbounded)).next().map(|it| *it.0),
                None => Some(shape.queue.first_of(own)),
            };
            let Some(rank) = key.map(|key| shape.queue.rank(&self.shares, own, key)) else { continue };
            let has_quota = || {
                self.reserving.contains(&rank.job)
                    || self.quotas.allows(own.owner, shape.tenure(rank.key()), shape.amounts.gpus)
            };
            if best.is_none_or(|(best, _)| rank < best) && has_quota() {
                best = Some((rank, own.owner));
            }
        }
        best
    }

    /// The jobs that can have back what they have lent.
    fn lenders(&self) -> BTreeSet<JobId> {
        let allocations = self.nodes.with_loans.ones().flat_map(|index| &self.nodes[index].snapshot.allocations);
        allocations.filter_map(Allocation::yields_to).collect()
    }

    /// Of an owner's preemptible jobs, those with the lowest priority are beyond the limit, and then the newest.
    fn jobs_beyond_limit(&self) -> BTreeSet<JobId> {
        let Some(limit) = self.quotas.limit() else { return BTreeSet::new() };
        let mut excess: BTreeMap<_, _> = self.ledger.beyond(limit).collect();
        let mut running = Vec::new();
        // A job on a node that is out of use has its turn too, though nobody can have its cards.
        for entry in self.nodes.iter().filter(|entry| !excess.is_empty() && entry.preemptible.lowest_priority.is_some())
        {
            let allocations = entry.snapshot.allocations.iter();
            running.extend(allocations.filter(|it| it.is_preemptible() && excess.contains_key(&*it.scheduling.owner)));
        }
        running.sort_by_key(|it| (!it.is_leaving(self.now), it.scheduling.priority, Reverse((it.since, it.job))));
        let mut jobs = BTreeSet::new();
        for Allocation { job, scheduling, .. } in running {
            let gpus = u32::from(scheduling.needs.amounts.gpus);
            if let Some(left) = excess.get_mut(&*scheduling.owner).filter(|left| **left > 0 && gpus > 0) {
                *left = left.saturating_sub(gpus);
                jobs.extend(job);
            }
        }
        jobs
    }

    /// Returns whether there is a plan for the job.
    fn make_room(&mut self, claimant: &Claimant<'_>, shape: &StartingShape<'_>, survey: &mut Survey) -> bool {
        let Claimant { rank, owner, scheduling, earlier, deadline } = *claimant;
        let wanted = shape.amounts;
        let nodes = intersection(&shape.queue.eligible_nodes, &self.nodes.with_preemptible);
        // The earlier node may have no preemptible job left but for some that are leaving.
        let earlier_node =
            earlier.map(|it| it.node).filter(|&index| self.nodes.up[index] && shape.queue.eligible_nodes[index]);
        let mut best: Option<(Cost, usize, Vec<Victim>, Capacity)> = None;
        let mut compared = 0;
        for index in earlier_node.into_iter().chain(nodes.ones().filter(|&index| Some(index) != earlier_node)) {
            let Some((victims, capacity)) = self.plan_on(index, claimant, &survey.beyond_limit) else { continue };
            let cost = Cost::of(&victims, wanted.gpus, self.now);
            if best.as_ref().is_none_or(|best| cost < best.0) {
                best = Some((cost, index, victims, capacity));
            }
            compared += 1;
            survey.nodes_compared += 1;
            let is_bound = Some(index) == earlier_node && earlier.is_some_and(|it| it.has_begun);
            if is_bound || compared == NODES_PER_JOB || survey.nodes_compared >= NODES_PER_PASS {
                break;
            }
        }
        let Some((_, node, victims, capacity)) = best else { return false };

        let entry = &self.nodes[node];
        let claim = ResourceClaim { amounts: wanted, cards: capacity.pick_cards(&wanted, entry.node()) };
        let hold = without(&claim, victims.iter().map(|victim| &entry.claims[victim.position].amounts));
        let has_begun = earlier.is_some_and(|it| it.has_begun && it.node == node);
        let mut displacement = Displacement { rank, owner, node, claim, hold, victims, deadline, has_begun };
        for (job, position) in displacement.due_stops() {
            self.nodes.note_stop_request(node, position, self.now);
            self.made_way_for.insert(job, rank.job);
            self.decisions.push(Decision::Preempt { job, by: rank.job });
        }
        self.plan.expire_by(displacement.expires_at(self.now));
        self.plan.displacements.push(displacement);
        if !self.reserving.contains(&rank.job) {
            self.hold_quota(rank, owner, Tenure::of(&scheduling.needs, scheduling.priority), wanted.gpus);
        }
        true
    }

    /// Returns the jobs that would have to leave the node, and its capacity without them.
    fn plan_on(
        &mut self,
        index: usize,
        claimant: &Claimant<'_>,
        beyond_limit: &BTreeSet<JobId>,
    ) -> Option<(Vec<Victim>, Capacity)> {
        let entry = &self.nodes[index];
        let wanted = &claimant.scheduling.needs.amounts;
        let priority = claimant.scheduling.priority;
        let is_earlier_node = claimant.earlier.is_some_and(|it| it.node == index);
        // Whatever became free would be kept for an earlier job that waits for this node.
        let first = self.plan.reservations.get(&index).map(|reservation| reservation.rank);
        let goes_first = |rank: Rank| rank < claimant.rank && rank.job != claimant.rank.job;
        if first.is_some_and(|rank| goes_first(rank) && self.plan.displacement_for(rank.job).is_none()) {
            return None;
        }
        let may_have_victims = entry.preemptible.lowest_priority.is_some_and(|lowest| lowest < priority)
            || self.nodes.with_loans[index]
            || !beyond_limit.is_empty();
        if !is_earlier_node && (!may_have_victims || !entry.without_preemptible().fits(wanted)) {
            return None;
        }

        let earlier_plans = || self.plan.displacements.iter().filter(|it| it.node == index);
        let mut candidates = Vec::new();
        let mut first_respite_end = None;
        for (position, allocation) in entry.snapshot.allocations.iter().enumerate() {
            let may_be_stopped = allocation.is_preemptible() && allocation.work.stop_requested_at.is_none();
            let must_yield = allocation.yields_to() == Some(claimant.rank.job)
                || allocation.job.is_some_and(|job| beyond_limit.contains(&job));
            let is_outranked = allocation.scheduling.priority < priority;
            let respite_end = allocation.respite_end(self.checkpoint_wait).filter(|&end| end > self.now);
            if may_be_stopped && is_outranked {
                first_respite_end = first_respite_end.into_iter().chain(respite_end).min();
            }
            let can_go = allocation.is_leaving(self.now)
                || (may_be_stopped && (must_yield || (is_outranked && respite_end.is_none())));
            if can_go && earlier_plans().flat_map(|it| &it.victims).all(|victim| victim.position != position) {
                candidates.extend(Victim::new(allocation, position, self.now, claimant.deadline));
            }
        }

        let mut capacity = entry.free.clone();
        for earlier in earlier_plans() {
            for victim in &earlier.victims {
                capacity.release(&entry.claims[victim.position]);
            }
            capacity.book(&earlier.claim);
        }
        let victims = choose_victims(&mut capacity, &entry.claims, wanted, candidates, self.now);
        if let Some(end) = first_respite_end {
            self.plan.expire_by(end);
        }
        Some((victims?, capacity))
    }
}

/// Returns `claim` without the CPUs and the memory that these jobs will give back.
fn without<'a>(claim: &ResourceClaim, given_back: impl Iterator<Item = &'a Amounts>) -> ResourceClaim {
    let mut rest = claim.clone();
    for Amounts { cpus, memory, .. } in given_back {
        rest.amounts.cpus = rest.amounts.cpus.saturating_sub(*cpus);
        rest.amounts.memory = rest.amounts.memory.map(|own| Size(own.0.saturating_sub(memory.unwrap_or_default().0)));
    }
    rest
}
