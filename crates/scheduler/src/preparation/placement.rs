//! The part of a pass that sends jobs to nodes to prepare, and recalls them.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::ops::Bound;

use trainyard_model::{Duration, JobId, SchedulingSpec, Timestamp};

use super::caps::{Candidate, CapReached, PreparationCaps, preparing_of};
use crate::node::{NodeEntry, PreparationStatus, PreparingJob};
use crate::node_table::NodeTable;
use crate::plan::{Decision, PassPlan};
use crate::queue::{PreparationGroup, ShapeQueue};
use crate::quota::{Quotas, Tenure};
use crate::rank::QueueKey;

/// A job whose `wait_for` line keeps failing stays this long, when others have yet to try theirs.
const WAIT_FOR_TURN: Duration = Duration::from_secs(60);

pub(crate) struct PreparationPass<'a> {
    pub(crate) now: Timestamp,
    pub(crate) caps: PreparationCaps,
    pub(crate) nodes: &'a mut NodeTable,
    pub(crate) plan: &'a mut PassPlan,
    pub(crate) quotas: &'a Quotas,
    /// For each owner, the last job that has been given a turn to try its `wait_for` line.
    pub(crate) last_turns: &'a mut BTreeMap<usize, QueueKey>,
    pub(crate) decisions: &'a mut Vec<Decision>,
}

type PreparingShape<'a> = (PreparationGroup, &'a mut ShapeQueue);

/// Placing.
impl PreparationPass<'_> {
    /// Preparing takes nothing from anyone, so there is no order to keep between owners.
    pub(crate) fn place_all(&mut self, shapes: &mut [PreparingShape<'_>]) {
        let mut heads = BinaryHeap::new();
        for (index, (_, queue)) in shapes.iter().enumerate() {
            heads.extend(queue.owners.iter().map(|own| Reverse((own.head, index, own.owner))));
        }
        // For each owner, this has the shapes whose next job needs a turn to try its `wait_for` line.
        let mut needing_turns = BTreeMap::<_, Vec<_>>::new();
        while let Some(Reverse((head, index, owner))) = heads.pop() {
            let (group, queue) = &mut shapes[index];
            let placed = self.place(queue, *group, owner, head);
            let is_placed = placed.is_ok()
                || self
                    .backfill_job(queue, owner)
                    .is_some_and(|other| other != head && self.place(queue, *group, owner, other).is_ok());
            if is_placed {
                heads.extend(queue.of_owner(owner).map(|own| Reverse((own.head, index, owner))));
            } else if matches!(placed, Err(Some(CapReached::Waiting(_)))) {
                needing_turns.entry(owner).or_default().push(index);
            }
        }
        for (owner, among) in needing_turns {
            while self.give_turn(shapes, owner, &among).is_some() {}
        }
    }

    /// Returns the owner's job that could use what is reserved for another.
    fn backfill_job(&self, queue: &ShapeQueue, owner: usize) -> Option<QueueKey> {
        let reservations = self.plan.reservations.iter().filter(|(index, _)| queue.eligible_nodes[**index]);
        let window = reservations.filter_map(|(_, reservation)| reservation.backfill_window(self.now)).max()?;
        queue.of_owner(owner)?.first_within(window)
    }

    /// The error has no cap if no node could take the job anyway.
    fn place(
        &mut self,
        queue: &mut ShapeQueue,
        group: PreparationGroup,
        owner: usize,
        key: QueueKey,
    ) -> Result<(), Option<CapReached>> {
        let scheduling = queue.scheduling(owner, key).ok_or(None)?;
        let amounts = &scheduling.needs.amounts;
        let job = Candidate { key, scheduling, group };
        if let Some(cap) = self.caps.check_sweep(self.nodes, queue, job) {
            return Err(Some(cap));
        }
        let has_quota = job.scheduling.needs.is_preemptible || self.quotas.allows(owner, Tenure::Firm, amounts.gpus);
        let mut best = None;
        let mut refusal = None;
        for index in self.nodes.up_among(&queue.eligible_nodes).into_ones() {
            let entry = &self.nodes[index];
            let has_room = self.plan.usable_capacity(self.nodes, index, scheduling.span, self.now).fits(amounts);
            let could_start = has_room && has_quota && !self.is_room_taken_past_cap(entry, scheduling);
            match self.caps.check_owner(entry, job, could_start) {
                Some(cap @ CapReached::Waiting(_)) => refusal = Some(cap),
                Some(cap) => refusal = refusal.or(Some(cap)),
                None => {
                    let is_blocked = !entry.when_idle.fits(amounts);
                    let crowd = entry.snapshot.preparing.len();
                    let fragmentation = entry.free.fragmentation(amounts);
                    let could_make_room = entry.preemptible.lowest_priority.is_some_and(|it| it < scheduling.priority)
                        && entry.without_preemptible().fits(amounts);
                    let rating = (
                        !has_room,
                        !has_room && !could_make_room,
                        is_blocked,
                        entry.is_cluster(),
                        crowd,
                        fragmentation,
                        index,
                    );
                    if best.is_none_or(|best| rating < best) {
                        best = Some(rating);
                    }
                }
            }
        }
        let (.., index) = best.ok_or(refusal)?;
        self.send_to_node(queue, group, owner, key, index);
        Ok(())
    }

    /// Whether the node's room will go to like jobs that have got in past the cap. More would only be recalled.
    fn is_room_taken_past_cap(&self, entry: &NodeEntry, scheduling: &SchedulingSpec) -> bool {
        let progressing = preparing_of(entry, &scheduling.owner).filter(|job| job.is_progressing());
        let past_cap = progressing.clone().count().saturating_sub(self.caps.owner_cap_on(entry));
        let alike = progressing
            .filter(|job| job.status == PreparationStatus::Working && job.scheduling.needs == scheduling.needs);
        past_cap.min(alike.count()) >= entry.free.most_at_once(&scheduling.needs.amounts)
    }

    fn send_to_node(
        &mut self,
        queue: &mut ShapeQueue,
        group: PreparationGroup,
        owner: usize,
        key: QueueKey,
        index: usize,
    ) {
        let Some(scheduling) = queue.take(owner, key) else { return };
        let job = key.job;
        let preparing =
            PreparingJob { job, sweep: group.sweep, scheduling, since: self.now, status: PreparationStatus::Working };
        self.nodes.preparing_mut(index).push(preparing);
        self.decisions.push(Decision::Prepare { job, node: self.nodes[index].node().name.clone() });
    }
}

/// Recalling.
impl PreparationPass<'_> {
    /// Has the job that has waited longest make way for the owner's next one, round and round. Returns `None` if no
    /// turn is due.
    fn give_turn(&mut self, shapes: &mut [PreparingShape<'_>], owner: usize, among: &[usize]) -> Option<()> {
        let next_after = |last: Bound<QueueKey>| {
            let next_in_shape = |&index: &usize| {
                let (group, queue) = &shapes[index];
                let (&key, scheduling) = queue.of_owner(owner)?.jobs.range((last, Bound::Unbounded)).next()?;
                let cap = self.caps.check_sweep(self.nodes, queue, Candidate { key, scheduling, group: *group });
                cap.is_none().then_some((key, index))
            };
            among.iter().filter_map(next_in_shape).min()
        };
        let after_last = self.last_turns.get(&owner).and_then(|&last| next_after(Bound::Excluded(last)));
        let (key, shape) = after_last.or_else(|| next_after(Bound::Unbounded))?;
        let (group, queue) = &mut shapes[shape];

        let (ends_at, yielding_job, node) = self.first_turn_to_end(queue, &queue.scheduling(owner, key)?.owner)?;
        if ends_at > self.now {
            self.plan.expire_by(ends_at);
            return None;
        }
        self.recall(node, yielding_job);
        self.send_to_node(queue, *group, owner, key, node);
        self.last_turns.insert(owner, key);
        Some(())
    }

    /// Returns when the first of the owner's turns ends on a node that suits the shape, with that job and its node.
    fn first_turn_to_end(&self, queue: &ShapeQueue, owner: &str) -> Option<(Timestamp, JobId, usize)> {
        let now = self.now;
        let turns = self.nodes.up_among(&queue.eligible_nodes).into_ones().flat_map(|index| {
            // Beginning anew would put off the timeout of a job that has one.
            let can_yield =
                |job: &&PreparingJob| matches!(job.status, PreparationStatus::Waiting { has_timeout: false, .. });
            preparing_of(&self.nodes[index], owner).filter(can_yield).map(move |job| {
                // A start in the future is from before a jump of the clock.
                let ends_at = if job.since > now + WAIT_FOR_TURN { now } else { job.since + WAIT_FOR_TURN };
                (ends_at, job.job, index)
            })
        });
        turns.min()
    }

    /// Recalls the jobs that earlier ones have pushed past the cap. One that is at work may finish that, unless it is
    /// far past.
    pub(crate) fn recall_surplus(&mut self) {
        for index in self.nodes.up.clone().into_ones() {
            let entry = &self.nodes[index];
            let cap = self.caps.owner_cap_on(entry);
            if entry.snapshot.preparing.len() <= cap {
                continue;
            }
            let mut progressing: Vec<_> = entry.snapshot.preparing.iter().filter(|job| job.is_progressing()).collect();
            progressing.sort_by_key(|job| (&job.scheduling.owner, job.key()));
            let mut surplus = Vec::new();
            for own in progressing.chunk_by(|a, b| a.scheduling.owner == b.scheduling.owner) {
                for (position, job) in own.iter().enumerate().skip(cap) {
                    if job.status == PreparationStatus::Ready || position >= 2 * cap {
                        surplus.push(job.job);
                    }
                }
            }
            for job in surplus {
                self.recall(index, job);
            }
        }
    }

    fn recall(&mut self, node: usize, job: JobId) {
        for preparing in self.nodes.preparing_mut(node).iter_mut().filter(|preparing| preparing.job == job) {
            preparing.status = PreparationStatus::Leaving;
        }
        self.decisions.push(Decision::Recall(job));
    }
}
