//! The waiting jobs. There is one queue for each *shape* of request, which knows the nodes that could run it, and in
//! that one for each owner. If the head of a shape's queue does not fit, nothing behind it does. So a pass looks only
//! at the heads, and costs the same however long the queues are.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use fixedbitset::FixedBitSet;
use trainyard_model::node::Node;
use trainyard_model::{Duration, JobId, Needs, NodeName, SchedulingSpec, Timestamp};

use crate::filter::NodeFilter;
use crate::ledger::Ledger;
use crate::node_table::NodeTable;
use crate::rank::{FairShares, OwnerShare, QueueKey, Rank, RecentUsage, Urgency};

/// The best job to backfill is looked for among this many of an owner's. Beyond them, the shortest is taken.
const BACKFILL_SCAN: usize = 64;
const DAY_MS: i64 = 24 * 3600 * 1000;

/// A job that waits for nothing but the scheduler.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct QueuedJob {
    pub job: JobId,
    pub scheduling: Arc<SchedulingSpec>,
    pub step: NextStep,
}

/// What a job waits for.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum NextStep {
    /// A node, and its GPUs there.
    Start,
    /// A node to prepare on.
    Prepare(PreparationGroup),
    /// Its GPUs, on the node where it has prepared.
    Ready(NodeName),
}

/// The jobs of one group meet the same [caps](crate::PreparationCaps). Each group has a queue of its own, so that the
/// caps can count only the jobs that come before one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct PreparationGroup {
    /// The first job of their sweep.
    pub sweep: Option<JobId>,
    pub has_wait_for: bool,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Queue {
    pub(crate) shapes: BTreeMap<(Needs, NextStep), ShapeQueue>,
}

#[derive(Clone, Debug)]
pub(crate) struct ShapeQueue {
    filter: NodeFilter,
    pub(crate) wants_gpus: bool,
    is_returning: bool,
    /// The nodes that could run such a job, if they were empty.
    pub(crate) suitable_nodes: FixedBitSet,
    /// The same, except that jobs which have prepared have only the node where they are.
    pub(crate) eligible_nodes: FixedBitSet,
    pub(crate) owners: Vec<OwnerQueue>,
    pub(crate) sticky: Option<StickyReservation>,
    /// The time in which the owners' `days_at_head` are right. It is empty once one of them has a new head.
    ages_hold: Range<Timestamp>,
}

/// A job stays with the nodes that have begun to empty for it, from one pass to the next.
#[derive(Clone, Debug)]
pub(crate) struct StickyReservation {
    pub(crate) owner: usize,
    pub(crate) key: QueueKey,
    pub(crate) nodes: Vec<usize>,
}

#[derive(Clone, Debug)]
pub(crate) struct OwnerQueue {
    pub(crate) owner: usize,
    /// The first of `jobs`, kept here to spare a visit to the tree.
    pub(crate) head: QueueKey,
    pub(crate) jobs: BTreeMap<QueueKey, Arc<SchedulingSpec>>,
    /// The jobs that have a time limit, by the longest that they can keep their cards.
    by_span: BTreeSet<(Duration, QueueKey)>,
    /// The first pass that found the present head there, and the whole days since.
    head_since: Option<Timestamp>,
    days_at_head: usize,
}

impl NextStep {
    pub(crate) fn preparation_group(&self) -> Option<PreparationGroup> {
        if let Self::Prepare(group) = self { Some(*group) } else { None }
    }
}

impl QueuedJob {
    /// Returns the job's order among its owner's. The lowest goes first.
    pub fn sort_key(&self) -> (Reverse<i32>, JobId) {
        (Reverse(self.scheduling.priority), self.job)
    }

    pub(crate) fn key(&self) -> QueueKey {
        QueueKey { priority: Reverse(self.scheduling.priority), job: self.job }
    }

    fn shape(&self) -> (Needs, NextStep) {
        (self.scheduling.needs.clone(), self.step.clone())
    }
}

impl Queue {
    pub(crate) fn insert(&mut self, job: &QueuedJob, owner: usize, nodes: &NodeTable) {
        let key = job.key();
        let shape =
            self.shapes.entry(job.shape()).or_insert_with_key(|(needs, step)| ShapeQueue::new(needs, step, nodes));
        let own = if let Some(position) = shape.owners.iter().position(|own| own.owner == owner) {
            &mut shape.owners[position]
        } else {
            shape.ages_hold = Range::default();
            shape.owners.push_mut(OwnerQueue::new(owner, key))
        };
        own.head = own.head.min(key);
        own.jobs.insert(key, Arc::clone(&job.scheduling));
        if let Some(span) = job.scheduling.span {
            own.by_span.insert((span, key));
        }
    }

    pub(crate) fn remove(&mut self, job: &QueuedJob, owner: usize) {
        let shape = job.shape();
        let Some(queue) = self.shapes.get_mut(&shape) else { return };
        if queue.take(owner, job.key()).is_some() && queue.owners.is_empty() {
            self.shapes.remove(&shape);
        }
    }

    pub(crate) fn age_heads(&mut self, now: Timestamp) {
        for shape in self.shapes.values_mut().filter(|shape| !shape.ages_hold.contains(&now)) {
            let mut next_day = Timestamp(i64::MAX);
            for own in &mut shape.owners {
                let since = *own.head_since.get_or_insert(now);
                let days = ((now.0 - since.0) / DAY_MS).max(0);
                own.days_at_head = usize::try_from(days).unwrap_or(0);
                next_day = next_day.min(Timestamp(since.0 + (days + 1) * DAY_MS));
            }
            shape.ages_hold = now..next_day;
        }
    }

    pub(crate) fn shape_of(&self, job: &QueuedJob) -> Option<&ShapeQueue> {
        self.shapes.get(&job.shape())
    }

    /// The node at `index` is new, or is not as it was `before`.
    pub(crate) fn on_node_changed(&mut self, index: usize, before: Option<&Node>, nodes: &NodeTable) {
        for ((needs, step), shape) in &mut self.shapes {
            if before.into_iter().chain([nodes[index].node()]).any(|node| shape.filter.depends_on(node)) {
                shape.filter = NodeFilter::new(needs, nodes);
                shape.test_all_nodes(step, nodes);
            } else {
                shape.test_node(index, step, nodes);
            }
        }
    }

    /// The shares can rank a job without a GPU only if one is in the queue, or if `ranks_any_job`.
    #[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss)]
    pub(crate) fn fair_shares(
        &self,
        ledger: &Ledger,
        nodes: &NodeTable,
        now: Timestamp,
        ranks_any_job: bool,
    ) -> FairShares {
        let mut shares = Vec::new();
        for balance in ledger.balances_by_index(now) {
            let usage = RecentUsage { gpu_milliseconds: (balance.spent.recent * 1000.0) as u64, gpus: balance.gpus };
            shares.push(OwnerShare { usage, oldest_gpu_job: None });
        }
        if !ranks_any_job && self.shapes.values().all(|shape| shape.wants_gpus) {
            return FairShares(shares);
        }
        let for_gpus = self.shapes.values().filter(|it| it.wants_gpus && !it.eligible_nodes.is_disjoint(&nodes.up));
        for own in for_gpus.flat_map(|shape| &shape.owners) {
            let oldest = shares[own.owner].oldest_gpu_job.get_or_insert(own.head.job);
            *oldest = own.head.job.min(*oldest);
        }
        FairShares(shares)
    }
}

impl ShapeQueue {
    pub(crate) fn new(needs: &Needs, step: &NextStep, nodes: &NodeTable) -> Self {
        let mut shape = Self {
            filter: NodeFilter::new(needs, nodes),
            wants_gpus: needs.amounts.gpus > 0,
            is_returning: needs.is_returning,
            suitable_nodes: FixedBitSet::new(),
            eligible_nodes: FixedBitSet::new(),
            owners: Vec::new(),
            sticky: None,
            ages_hold: Range::default(),
        };
        shape.test_all_nodes(step, nodes);
        shape
    }

    fn test_all_nodes(&mut self, step: &NextStep, nodes: &NodeTable) {
        for index in 0..nodes.len() {
            self.test_node(index, step, nodes);
        }
    }

    fn test_node(&mut self, index: usize, step: &NextStep, nodes: &NodeTable) {
        let is_suitable = self.filter.passes(&nodes[index]);
        let has_prepared_elsewhere = matches!(step, NextStep::Ready(name) if *name != nodes[index].node().name);
        self.suitable_nodes.grow(nodes.len());
        self.suitable_nodes.set(index, is_suitable);
        self.eligible_nodes.grow(nodes.len());
        self.eligible_nodes.set(index, is_suitable && !has_prepared_elsewhere);
    }

    pub(crate) fn of_owner(&self, owner: usize) -> Option<&OwnerQueue> {
        self.owners.iter().find(|own| own.owner == owner)
    }

    pub(crate) fn scheduling(&self, owner: usize, key: QueueKey) -> Option<&Arc<SchedulingSpec>> {
        self.of_owner(owner)?.jobs.get(&key)
    }

    pub(crate) fn days_overdue(&self, key: QueueKey) -> usize {
        self.owners.iter().find(|own| own.head == key).map_or(0, |own| own.days_at_head)
    }

    pub(crate) fn take(&mut self, owner: usize, key: QueueKey) -> Option<Arc<SchedulingSpec>> {
        let position = self.owners.iter().position(|own| own.owner == owner)?;
        let own = &mut self.owners[position];
        let scheduling = own.jobs.remove(&key)?;
        if let Some(span) = scheduling.span {
            own.by_span.remove(&(span, key));
        }
        match own.jobs.keys().next() {
            Some(&head) if head == own.head => {}
            Some(&head) => {
                own.head = head;
                own.head_since = None;
                own.days_at_head = 0;
                self.ages_hold = Range::default();
            }
            None => {
                self.owners.swap_remove(position);
            }
        }
        self.sticky.take_if(|sticky| sticky.key == key);
        Some(scheduling)
    }

    pub(crate) fn rank(&self, shares: &FairShares, own: &OwnerQueue, key: QueueKey) -> Rank {
        let urgency = match &self.sticky {
            Some(sticky) if sticky.key == key => Urgency::Reserved,
            _ if self.is_returning => Urgency::Returning,
            _ if own.days_at_head > 0 && key == own.head => Urgency::Overdue,
            _ => Urgency::Ordinary,
        };
        shares.rank(own.owner, key, self.wants_gpus, urgency)
    }

    /// Returns the owner's job whose turn it is.
    pub(crate) fn first_of(&self, own: &OwnerQueue) -> QueueKey {
        match &self.sticky {
            Some(sticky) if sticky.owner == own.owner && sticky.key.priority <= own.head.priority => sticky.key,
            _ => own.head,
        }
    }

    /// Returns the first job and its owner, among the owners whose head `may_start`. With `backfill_window`, only a job that
    /// ends within it counts.
    pub(crate) fn head(
        &self,
        shares: &FairShares,
        backfill_window: Option<Duration>,
        may_start: impl Fn(usize, QueueKey) -> bool,
    ) -> Option<(Rank, usize)> {
        let mut best: Option<(Rank, usize)> = None;
        for own in self.owners.iter().filter(|own| may_start(own.owner, own.head)) {
            let beats_best = |rank: Rank| best.is_none_or(|(best, _)| rank < best);
            let first = if backfill_window.is_none() { self.first_of(own) } else { own.head };
            let mut rank = self.rank(shares, own, first);
            // None of an owner's jobs ranks before their first, so most owners need no scan.
            if let Some(window) = backfill_window
                && beats_best(rank)
            {
                let Some(key) = own.first_within(window) else { continue };
                rank = self.rank(shares, own, key);
            }
            if beats_best(rank) {
                best = Some((rank, own.owner));
            }
        }
        best
    }
}

impl OwnerQueue {
    fn new(owner: usize, head: QueueKey) -> Self {
        Self { owner, head, jobs: BTreeMap::new(), by_span: BTreeSet::new(), head_since: None, days_at_head: 0 }
    }

    /// Returns the best job that is sure to end within `window`.
    pub(crate) fn first_within(&self, window: Duration) -> Option<QueueKey> {
        let &(_, shortest) = self.by_span.first().filter(|&&(span, _)| span <= window)?;
        let mut scanned = self.jobs.iter().take(BACKFILL_SCAN);
        let found = scanned.find(|(_, scheduling)| scheduling.span.is_some_and(|span| span <= window));
        Some(found.map_or(shortest, |(&key, _)| key))
    }
}
