//! Making room for the jobs that could not start.
//!
//! Each pass plans anew, and no job is stopped before its time has come. So a plan costs nothing if the waiting job is
//! cancelled, or finds room by itself. Only a plan's deadline, and the node on which it has begun, carry over.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap};

use trainyard_model::{Amounts, JobId, SchedulingSpec, Size, Timestamp};

use super::{StartPass, StartingShape, WaitingJob};
use crate::capacity::{Capacity, ResourceClaim};
use crate::displacement::{Cost, Displacement, Victim, choose_victims};
use crate::node::Allocation;
use crate::plan::{Decision, PassPlan};
use crate::quota::Tenure;
use crate::rank::{QueueKey, Rank};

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
    /// Of the jobs that the present claimant has had to spare, the one whose respite ends first.
    first_respite: Option<(Timestamp, JobId)>,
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
            frees_room |= self.nodes[index].free.has_room_for_any(&reservation.claim);
        }
        // What was kept for a plan that has changed may be another job's now, and a job without a plan needs a reservation.
        let has_misled = |old: &Displacement| match displacements.iter().find(|new| new.rank.job == old.rank.job) {
            Some(new) => !new.keeps_the_same_as(old) && self.nodes[old.node].free.has_room_for_any(&old.hold),
            None => true,
        };
        !frees_room && !earlier.iter().any(has_misled)
    }

    fn plan_displacements(&mut self, shapes: &[StartingShape<'_>], earlier: &[Displacement]) {
        let Some(lowest_priority) = self.nodes.lowest_preemptible_priority() else { return };
        let mut survey = Survey { beyond_limit: self.jobs_beyond_limit(), nodes_compared: 0, first_respite: None };
        // Any job may displace one that is beyond its owner's limit.
        let floor = if survey.beyond_limit.is_empty() { i64::from(lowest_priority) + 1 } else { i64::MIN };

        // A shape takes turns until one of its jobs finds no room.
        let mut cursors = vec![Vec::new(); shapes.len()];
        let heads = shapes.iter().enumerate().filter_map(|(index, shape)| self.next_claimant(index, shape, floor, &[]));
        let mut turns: BinaryHeap<_> = heads.chain(self.lenders(shapes)).map(Reverse).collect();
        while self.plan.displacements.len() < MAX_DISPLACEMENTS
            && let Some(Reverse(WaitingJob { rank, shape: index, owner })) = turns.pop()
        {
            let shape = &shapes[index];
            let Some(scheduling) = shape.queue.scheduling(owner, rank.key()) else { continue };
            if self.plan.displacement_for(rank.job).is_some() {
                continue;
            }
            let earlier = earlier.iter().find(|it| it.rank.job == rank.job);
            // The clock may have jumped back.
            let full_wait = self.now + self.checkpoint_wait;
            let deadline = earlier.map_or(full_wait, |it| it.deadline.min(full_wait));
            if self.make_room(&Claimant { rank, owner, scheduling, earlier, deadline }, shape, &mut survey) {
                cursors[index].push((owner, rank.key()));
                turns.extend(self.next_claimant(index, shape, floor, &cursors[index]).map(Reverse));
            }
        }
    }

    /// Returns the shape's first job that has no plan yet, if its priority is at least `floor`. The jobs that have one are
    /// `planned`, each with its owner.
    fn next_claimant(
        &self,
        index: usize,
        shape: &StartingShape<'_>,
        floor: i64,
        planned: &[(usize, QueueKey)],
    ) -> Option<WaitingJob> {
        let may_displace = |key: &QueueKey| i64::from(key.priority.0) >= floor;
        let mut best: Option<WaitingJob> = None;
        for own in shape.queue.owners.iter().filter(|own| may_displace(&own.head)) {
            let is_unplanned = |key: &QueueKey| !planned.contains(&(own.owner, *key));
            let first = Some(shape.queue.first_of(own)).filter(is_unplanned);
            let Some(key) = first.or_else(|| own.jobs.keys().copied().find(is_unplanned)).filter(may_displace) else {
                continue;
            };
            let job = WaitingJob { rank: shape.queue.rank(&self.shares, own, key), shape: index, owner: own.owner };
            if best.is_none_or(|best| job < best) && self.has_quota(job, shape) {
                best = Some(job);
            }
        }
        best
    }

    fn has_quota(&self, WaitingJob { rank, owner, .. }: WaitingJob, shape: &StartingShape<'_>) -> bool {
        self.quotas.allows(owner, shape.tenure(rank.key()), shape.amounts.gpus) || self.reserving.contains(&rank.job)
    }

    /// The jobs that can have back what they have lent.
    fn lenders(&self, shapes: &[StartingShape<'_>]) -> Vec<WaitingJob> {
        let allocations = self.nodes.with_loans.ones().flat_map(|index| &self.nodes[index].snapshot.allocations);
        let lenders: BTreeSet<_> = allocations.filter_map(Allocation::yields_to).collect();
        let is_lender = |job: &WaitingJob| lenders.contains(&job.rank.job) && self.has_quota(*job, &shapes[job.shape]);
        self.first_in_line.iter().copied().filter(is_lender).collect()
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
        let nodes = self.nodes.could_be_cleared(&shape.queue.eligible_nodes, &wanted);
        // The earlier node may have no preemptible job left but for some that are leaving.
        let earlier_node =
            earlier.map(|it| it.node).filter(|&index| self.nodes.up[index] && shape.queue.eligible_nodes[index]);
        let mut best: Option<(Cost, usize, Vec<Victim>, Capacity)> = None;
        let mut compared = 0;
        for index in earlier_node.into_iter().chain(nodes.filter(|&index| Some(index) != earlier_node)) {
            let Some((victims, capacity)) = self.plan_on(index, claimant, survey) else { continue };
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
        if let Some((end, spared)) = survey.first_respite.take() {
            self.plan.expire_by(end);
            self.plan.respites.insert(rank.job, (spared, end));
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
        &self,
        index: usize,
        claimant: &Claimant<'_>,
        Survey { beyond_limit, first_respite, .. }: &mut Survey,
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
        for (position, allocation) in entry.snapshot.allocations.iter().enumerate() {
            let may_be_stopped = allocation.is_preemptible() && allocation.work.stop_requested_at.is_none();
            let must_yield = allocation.yields_to() == Some(claimant.rank.job)
                || allocation.job.is_some_and(|job| beyond_limit.contains(&job));
            let is_outranked = allocation.scheduling.priority < priority;
            let respite_end = allocation.respite_end(self.checkpoint_wait).filter(|&end| end > self.now);
            if may_be_stopped && is_outranked {
                *first_respite = first_respite.iter().copied().chain(respite_end.zip(allocation.job)).min();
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
        let victims = choose_victims(&mut capacity, &entry.claims, wanted, candidates, self.now)?;
        Some((victims, capacity))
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
