//! A scheduling pass.
//!
//! The heads of the shapes' queues take turns by rank. Each starts, or makes a reservation on a node that no earlier
//! job could use. If a shape could use what is reserved somewhere, its best job that would end in time has a turn too:
//! that is backfill. Then room is made for the jobs that may displace others ([`preempt`]), and what is still idle goes
//! to preemptible jobs ([`lend`]). Last, the jobs that have something to prepare are placed.

mod lend;
mod preempt;
mod recall;
mod reserve;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap};
use std::sync::Arc;

use fixedbitset::FixedBitSet;
use trainyard_model::job::Loan;
use trainyard_model::{Amounts, Duration, JobId, Needs, SchedulingSpec, Timestamp};

use crate::Scheduler;
use crate::displacement::Displacement;
use crate::ledger::Ledger;
use crate::node::{Allocation, Work};
use crate::node_table::NodeTable;
use crate::plan::{Decision, PassPlan, QuotaHold, Tenancy};
use crate::preparation::PreparationPass;
use crate::queue::{NextStep, QueuedJob, ShapeQueue};
use crate::quota::{Quotas, Tenure};
use crate::rank::{FairShares, QueueKey, Rank};

const MAX_ROUNDS: usize = 3;

impl Scheduler {
    /// Takes every job that may go on now out of the queue, and books it on its node.
    pub fn pass(&mut self, now: Timestamp) -> Vec<Decision> {
        self.queue.age_heads(now);
        let mut decisions = Vec::new();
        for round in 1..=MAX_ROUNDS {
            if self.run_round(now, round == MAX_ROUNDS, &mut decisions) {
                break;
            }
        }
        self.queue.shapes.retain(|_, shape| !shape.owners.is_empty());
        decisions
    }

    /// Returns whether the pass is complete. It is not if the jobs have had their turns under displacements that no
    /// longer stand, unless this `is_last` round.
    fn run_round(&mut self, now: Timestamp, is_last: bool, decisions: &mut Vec<Decision>) -> bool {
        let mut pass = StartPass {
            now,
            checkpoint_wait: self.limits.checkpoint_wait(),
            shares: self.queue.fair_shares(&self.ledger, &self.nodes, now, false),
            quotas: Quotas::new(self.limits.gpus_per_user, self.ledger.gpus_in_use()),
            reserving: BTreeSet::new(),
            first_in_line: Vec::new(),
            later_displacements: Vec::new(),
            unclaimed: self.nodes.up.clone(),
            nodes: &mut self.nodes,
            ledger: &mut self.ledger,
            made_way_for: &mut self.made_way_for,
            left_queue: &mut self.left_queue,
            plan: PassPlan::default(),
            decisions,
        };
        let mut to_prepare = Vec::new();
        let mut to_start = Vec::new();
        for ((needs, step), queue) in &mut self.queue.shapes {
            match step.preparation_group() {
                Some(group) => to_prepare.push((group, queue)),
                None => to_start.push(StartingShape { amounts: needs.amounts, needs, step, queue }),
            }
        }
        pass.carry_over(std::mem::take(&mut self.plan.displacements), &to_start);
        pass.start_jobs(&mut to_start);
        let is_settled = pass.displace(&to_start);
        if !is_settled && !is_last {
            self.plan = pass.plan;
            return false;
        }
        pass.lend_idle_room(&mut to_start);
        pass.review_loans();
        let mut preparation = PreparationPass {
            now,
            caps: self.caps,
            nodes: pass.nodes,
            plan: &mut pass.plan,
            quotas: &pass.quotas,
            last_turns: &mut self.last_turns,
            decisions: pass.decisions,
        };
        preparation.place_all(&mut to_prepare);
        preparation.recall_surplus();
        pass.move_one_ready_job(&mut to_start);

        self.plan = pass.plan;
        true
    }

    /// Whether the next pass would start a new job, if the last has started all else that it could.
    pub fn would_start(&self, job: &QueuedJob, now: Timestamp) -> bool {
        let mut plan = self.plan.clone();
        // Shares drift between passes, so only a higher priority is sure to go before a reservation.
        plan.reservations.retain(|_, reservation| reservation.rank.priority <= job.key().priority);
        plan.displacements.retain(|displacement| displacement.rank.priority <= job.key().priority);
        let eligible = ShapeQueue::new(&job.scheduling.needs, &job.step, &self.nodes).eligible_nodes;
        let best = plan.best_node(&self.nodes, &eligible, &job.scheduling, now);
        self.over_limit(job, now).is_none() && best.is_some_and(|index| !self.nodes[index].is_cluster())
    }
}

/// A queue of jobs that wait for their GPUs.
struct StartingShape<'a> {
    amounts: Amounts,
    needs: &'a Needs,
    step: &'a NextStep,
    queue: &'a mut ShapeQueue,
}

impl StartingShape<'_> {
    fn tenure(&self, key: QueueKey) -> Tenure {
        Tenure::of(self.needs, key.priority.0)
    }
}

/// The lowest goes first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Turn {
    rank: Rank,
    shape: usize,
    /// This is set once the shape's first job has had to wait, so that only backfill is left.
    backfill_window: Option<Duration>,
    owner: usize,
    /// The pass's count of changes when the job was ranked.
    ranked_at: usize,
}

/// The lowest goes first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct WaitingJob {
    rank: Rank,
    shape: usize,
    owner: usize,
}

struct StartPass<'a> {
    now: Timestamp,
    checkpoint_wait: Duration,
    nodes: &'a mut NodeTable,
    ledger: &'a mut Ledger,
    made_way_for: &'a mut BTreeMap<JobId, JobId>,
    left_queue: &'a mut BTreeSet<JobId>,
    shares: FairShares,
    quotas: Quotas,
    /// The jobs that are within their owners' limit, and have had their part of it set aside.
    reserving: BTreeSet<JobId>,
    /// The jobs for which something may be kept.
    first_in_line: Vec<WaitingJob>,
    /// The last pass's displacements for jobs whose turn has yet to come, the next last. An earlier job may take their
    /// room.
    later_displacements: Vec<Displacement>,
    /// The nodes for which no job is first in line yet.
    unclaimed: FixedBitSet,
    plan: PassPlan,
    decisions: &'a mut Vec<Decision>,
}

impl StartPass<'_> {
    /// Keeps the room that is being made for jobs which still wait.
    fn carry_over(&mut self, displacements: Vec<Displacement>, shapes: &[StartingShape<'_>]) {
        for displacement in displacements.into_iter().filter(|it| self.nodes.up[it.node]) {
            let key = displacement.rank.key();
            let owner = displacement.owner;
            let alike = shapes.iter().enumerate().filter(|(_, shape)| shape.amounts == displacement.claim.amounts);
            let mut places = alike.filter_map(|(index, shape)| {
                let own = shape.queue.of_owner(owner).filter(|own| own.jobs.contains_key(&key))?;
                Some((index, shape.queue.rank(&self.shares, own, key)))
            });
            if let Some((shape, rank)) = places.next() {
                self.first_in_line.push(WaitingJob { rank, shape, owner });
                self.later_displacements.push(Displacement { rank, ..displacement });
            }
        }
        self.later_displacements.sort_by_key(|displacement| Reverse(displacement.rank));
    }

    fn start_jobs(&mut self, shapes: &mut [StartingShape<'_>]) {
        let first_turn = |(index, shape)| {
            let (rank, owner) = self.head(shape, None)?;
            Some(Reverse(Turn { rank, shape: index, backfill_window: None, owner, ranked_at: self.changes() }))
        };
        let mut turns: BinaryHeap<_> = shapes.iter().enumerate().filter_map(first_turn).collect();
        while let Some(Reverse(mut turn)) = turns.pop() {
            while let Some(earlier) = self.later_displacements.pop_if(|it| it.rank < turn.rank) {
                self.plan.displacements.push(earlier);
            }
            let shape = &mut shapes[turn.shape];
            let eligible = &shape.queue.eligible_nodes;
            let can_reserve = !eligible.is_disjoint(&self.unclaimed);
            if !can_reserve && self.nodes.fitting(eligible, shape.amounts).next().is_none() {
                continue;
            }
            // The job's owner may have been served since it was ranked, and then the shape only goes back in line.
            let is_current = turn.ranked_at == self.changes();
            let head = if is_current { Some((turn.rank, turn.owner)) } else { self.head(shape, turn.backfill_window) };
            if let Some((rank, owner)) = head
                && rank == turn.rank
                && !self.take_turn(shape.queue, rank, owner, turn.backfill_window.is_none())
            {
                self.first_in_line.push(WaitingJob { rank, shape: turn.shape, owner });
                let Some(window) = self.longest_backfill_window(shape) else { continue };
                turn.backfill_window = Some(window);
            }
            if let Some((rank, owner)) = self.head(shape, turn.backfill_window) {
                turns.push(Reverse(Turn { rank, owner, ranked_at: self.changes(), ..turn }));
            }
        }
    }

    /// Counts what may have changed the head of another shape: starts, and what is held under a limit.
    fn changes(&self) -> usize {
        self.decisions.len() + self.quotas.limit().map_or(0, |_| self.plan.quota_holds.len())
    }

    fn head(&self, shape: &StartingShape<'_>, backfill_window: Option<Duration>) -> Option<(Rank, usize)> {
        let gpus = shape.amounts.gpus;
        let is_above_limit = self.quotas.limit().is_some_and(|limit| u32::from(gpus) > limit);
        if is_above_limit || shape.queue.eligible_nodes.is_disjoint(&self.nodes.up) {
            return None;
        }
        shape
            .queue
            .head(&self.shares, backfill_window, |owner, key| self.quotas.allows(owner, shape.tenure(key), gpus.min(1)))
    }

    fn longest_backfill_window(&self, shape: &StartingShape<'_>) -> Option<Duration> {
        let fitting = self.nodes.fitting(&shape.queue.eligible_nodes, shape.amounts);
        // What is kept for a job that displaces others is lent for no time at all.
        let can_be_lent = |&index: &usize| {
            self.plan.displacements.iter().all(|displacement| displacement.node != index)
                || self.plan.usable_capacity(self.nodes, index, Some(Duration::ZERO), self.now).fits(&shape.amounts)
        };
        fitting
            .filter(can_be_lent)
            .filter_map(|index| self.plan.reservations.get(&index)?.backfill_window(self.now))
            .max()
    }

    /// Returns whether the shape's next job has a chance too.
    fn take_turn(&mut self, queue: &mut ShapeQueue, rank: Rank, owner: usize, may_reserve: bool) -> bool {
        let Some(scheduling) = queue.scheduling(owner, rank.key()).cloned() else { return false };
        let amounts = scheduling.needs.amounts;
        let tenure = Tenure::of(&scheduling.needs, scheduling.priority);
        if !self.quotas.allows(owner, tenure, amounts.gpus) {
            let up = self.nodes.up_among(&queue.eligible_nodes);
            let could_run = up.ones().any(|index| self.nodes[index].when_idle.fits(&amounts));
            if could_run {
                self.hold_quota(rank, owner, tenure, amounts.gpus);
            }
            return could_run;
        }
        let displacement = self.take_displacement(rank.job);
        if let Some(index) = self.plan.best_node(self.nodes, &queue.eligible_nodes, &scheduling, self.now) {
            queue.take(owner, rank.key());
            self.start(rank.job, owner, scheduling, index, Tenancy::Ordinary);
            return true;
        }
        let is_making_room = displacement.is_some();
        self.plan.displacements.extend(displacement);
        if may_reserve && (is_making_room || self.reserve(queue, rank, owner, amounts)) {
            self.hold_quota(rank, owner, tenure, amounts.gpus);
            self.reserving.insert(rank.job);
        }
        false
    }

    fn take_displacement(&mut self, job: JobId) -> Option<Displacement> {
        let lists = [&mut self.later_displacements, &mut self.plan.displacements];
        lists.into_iter().find_map(|list| list.extract_if(.., |it| it.rank.job == job).next())
    }

    /// Without this, an owner's own small jobs could starve their large one.
    fn hold_quota(&mut self, rank: Rank, owner: usize, tenure: Tenure, gpus: u16) {
        self.quotas.take(owner, tenure, gpus);
        self.plan.quota_holds.push(QuotaHold { rank, owner, tenure, gpus });
    }

    fn start(&mut self, job: JobId, owner: usize, scheduling: Arc<SchedulingSpec>, index: usize, tenancy: Tenancy) {
        let node = self.nodes[index].node();
        let amounts = scheduling.needs.amounts;
        let cards = match tenancy {
            Tenancy::Ordinary => {
                self.plan.usable_capacity(self.nodes, index, scheduling.span, self.now).pick_cards(&amounts, node)
            }
            Tenancy::UntilNeeded => self.nodes[index].free.pick_cards(&amounts, node),
        };
        let loan = self.loan_of(index, &amounts, &cards, tenancy);
        let gpus: Vec<_> = cards.into_iter().filter_map(|card| node.gpus.cards()[card].as_gpu()).collect();
        let is_pending = node.is_cluster();
        let allocation = Allocation {
            job: Some(job),
            gpus: gpus.iter().map(|gpu| gpu.uuid.clone()).collect(),
            since: self.now,
            until: if is_pending { None } else { scheduling.span.map(|span| self.now + span) },
            is_pending,
            scheduling,
            loan,
            work: Work::default(),
        };
        self.decisions.push(Decision::Start { job, node: node.name.clone(), gpus, loan });

        if let Some(meter) = self.nodes[index].meter(&allocation) {
            self.quotas.take(owner, meter.tenure, meter.gpus);
            self.ledger.open(meter, self.now);
        }
        self.nodes.allocate(index, allocation);
        self.nodes.preparing_mut(index).retain(|preparing| preparing.job != job);
        self.made_way_for.retain(|_, waiting| *waiting != job);
        self.left_queue.insert(job);
        self.shares.add_gpus(owner, amounts.gpus);
    }

    /// Returns the loan of a job that starts with these cards, if it takes any of what is reserved.
    fn loan_of(&self, index: usize, amounts: &Amounts, cards: &[usize], tenancy: Tenancy) -> Option<Loan> {
        let reservation = self.plan.reservations.get(&index)?;
        let unreserved = self.plan.usable_capacity(self.nodes, index, None, self.now);
        let is_unreserved = |card: &usize| unreserved.suitable_cards(amounts).any(|other| other == *card);
        if unreserved.fits(amounts) && cards.iter().all(is_unreserved) {
            return None;
        }
        Some(Loan { lender: reservation.rank.job, due: reservation.until.filter(|_| tenancy == Tenancy::Ordinary) })
    }
}
