//! One node: what is booked on it, and when it will have room.
//!
//! A reservation is found by letting the node's jobs go in the order of their expected ends until the waiting job fits.
//! If one of those ends is unknown, every card that could serve is reserved.

use std::borrow::Cow;
use std::sync::Arc;

use trainyard_model::card::Card;
use trainyard_model::job::Loan;
use trainyard_model::node::{Node, NodeMode};
use trainyard_model::saves::Saves;
use trainyard_model::{Amounts, Duration, GpuUuid, JobId, SchedulingSpec, Size, Timestamp};

use crate::capacity::{Capacity, ResourceClaim, unsigned};
use crate::ledger::{UsageMeter, WHOLE_CARD};
use crate::quota::Tenure;

/// For choosing a node only, an attempt whose end is unknown is taken to go on this long.
const ASSUMED_RUNTIME: Duration = Duration::from_secs(24 * 3600);

/// A node and its attempts, as the server tells the scheduler of them.
#[derive(Clone, Debug)]
pub struct NodeSnapshot {
    pub node: Arc<Node>,
    pub mode: NodeMode,
    /// The node's agent is in touch.
    pub connected: bool,
    pub allocations: Vec<Allocation>,
    pub preparing: Vec<PreparingJob>,
}

/// The slot and the cards that an attempt has been granted.
#[derive(Clone, Debug, Default)]
pub struct Allocation {
    /// This is absent for an attempt that the server does not know.
    pub job: Option<JobId>,
    pub scheduling: Arc<SchedulingSpec>,
    pub gpus: Vec<GpuUuid>,
    pub since: Timestamp,
    /// The expected end, by the job's limit or its own estimate, whichever is earlier.
    pub until: Option<Timestamp>,
    /// The attempt waits in a cluster's queue. Its GPUs count against its owner's limit, and cost nothing yet.
    pub is_pending: bool,
    pub loan: Option<Loan>,
    pub work: Work,
}

/// What a stop would mean for an attempt.
#[derive(Clone, Copy, Debug, Default)]
pub struct Work {
    pub saves: Saves,
    pub stop_requested_at: Option<Timestamp>,
    /// Set if the job was displaced from its previous attempt.
    pub lost_to_preemption: Option<Duration>,
}

/// The preemptible jobs of a node, so that a pass can pass over most nodes at a glance.
#[derive(Clone, Debug, Default)]
pub(crate) struct PreemptibleJobs {
    pub(crate) lowest_priority: Option<i32>,
    /// The capacity without them, and without the jobs that are being stopped.
    capacity: Option<Capacity>,
}

/// An attempt that is on a node to prepare, and has booked nothing.
#[derive(Clone, Debug)]
pub struct PreparingJob {
    pub job: JobId,
    /// The first job of its sweep.
    pub sweep: Option<JobId>,
    pub scheduling: Arc<SchedulingSpec>,
    pub since: Timestamp,
    pub status: PreparationStatus,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PreparationStatus {
    Working,
    /// The job waits for its `wait_for` line to succeed.
    Waiting {
        /// All jobs of its sweep wait for the same.
        is_shared: bool,
        /// The wait has a timeout, which beginning anew would put off.
        has_timeout: bool,
    },
    /// The job needs only its GPUs.
    Ready,
    /// The job has been recalled.
    Leaving,
}

#[derive(Clone, Debug)]
pub(crate) struct NodeEntry {
    /// Its allocations are in the order in which they are expected to end.
    pub(crate) snapshot: NodeSnapshot,
    /// The claim of each allocation, in the same order.
    pub(crate) claims: Vec<ResourceClaim>,
    /// The capacity with every card in order and unused.
    pub(crate) nominal: Capacity,
    /// The capacity without any of our jobs, but with broken cards and other users.
    pub(crate) when_idle: Capacity,
    /// The capacity that is left now.
    pub(crate) free: Capacity,
    pub(crate) preemptible: PreemptibleJobs,
    pub(crate) has_loans: bool,
}

/// What would have to be reserved on a node for a job that does not fit there yet.
pub(crate) struct ReservationProposal {
    pub(crate) claim: ResourceClaim,
    /// When the job should fit. This is absent if it takes the end of an attempt whose end is unknown.
    pub(crate) until: Option<Timestamp>,
    /// Something would stand unused for the job's sake.
    pub(crate) idles_resources: bool,
}

impl Allocation {
    /// Of the allocations whose end is unknown, the oldest count as ending first.
    fn end_order(&self) -> (bool, Option<Timestamp>, Timestamp, Option<JobId>) {
        (self.until.is_none(), self.until, self.since, self.job)
    }

    pub(crate) fn is_preemptible(&self) -> bool {
        self.scheduling.needs.is_preemptible
    }

    /// Returns the job that may displace this one whenever it needs what it has lent.
    pub(crate) fn yields_to(&self) -> Option<JobId> {
        self.loan.filter(|loan| loan.due.is_none()).map(|loan| loan.lender)
    }

    /// A job that has to give back its room whenever that is needed delays nobody, as if it had ended already.
    fn with_end_of_loan(self) -> Self {
        if self.yields_to().is_some() { Self { until: Some(self.since), ..self } } else { self }
    }

    pub fn has(&self, card: &Card) -> bool {
        card.uuid.as_ref().is_some_and(|uuid| self.gpus.contains(uuid))
    }
}

impl PreparingJob {
    /// Whether the job is getting ready or is ready, and so will want room soon.
    pub(crate) fn is_progressing(&self) -> bool {
        matches!(self.status, PreparationStatus::Working | PreparationStatus::Ready)
    }
}

impl NodeEntry {
    pub(crate) fn new(mut snapshot: NodeSnapshot) -> Self {
        let mut allocations = std::mem::take(&mut snapshot.allocations);
        // In this order each is appended, which counts on a cluster with thousands.
        allocations.sort_by_key(Allocation::end_order);
        let when_idle = Capacity::when_idle(&snapshot.node);
        let nominal = Capacity::nominal(&snapshot.node);
        let preemptible = PreemptibleJobs::default();
        let mut entry = Self {
            snapshot,
            claims: Vec::new(),
            nominal,
            free: when_idle.clone(),
            when_idle,
            preemptible,
            has_loans: false,
        };
        for allocation in allocations {
            entry.allocate(allocation);
        }
        if let Some(external) = entry.node().external_scheduler() {
            let may_be_sent = external.max_pending.saturating_sub(entry.pending());
            entry.free.slots = entry.free.slots.min(may_be_sent.try_into().unwrap_or(i64::MAX));
        }
        entry
    }

    pub(crate) fn node(&self) -> &Node {
        &self.snapshot.node
    }

    pub(crate) fn is_cluster(&self) -> bool {
        self.node().is_cluster()
    }

    pub(crate) fn pending(&self) -> usize {
        self.snapshot.allocations.iter().filter(|allocation| allocation.is_pending).count()
    }

    /// Returns how many such jobs the node could start at once if it were empty, at most.
    pub(crate) fn most_at_once(&self, amounts: &Amounts) -> usize {
        let most = self.nominal.most_at_once(amounts);
        self.node().external_scheduler().map_or(most, |external| most.min(external.max_pending))
    }

    pub(crate) fn allocate(&mut self, allocation: Allocation) {
        let allocation = allocation.with_end_of_loan();
        let cards = self.node().gpus.cards().iter().enumerate().filter(|(_, card)| allocation.has(card));
        let cards = cards.map(|(index, _)| index).collect();
        let claim = ResourceClaim { amounts: allocation.scheduling.needs.amounts, cards };
        self.note_preemptible(&allocation, &claim);
        self.has_loans |= allocation.loan.is_some();
        self.free.book(&claim);
        let position = self.snapshot.allocations.partition_point(|other| other.end_order() <= allocation.end_order());
        self.snapshot.allocations.insert(position, allocation);
        self.claims.insert(position, claim);
    }

    /// A cluster would give the cards of a displaced job to whom it likes, so there none counts as preemptible.
    fn note_preemptible(&mut self, allocation: &Allocation, claim: &ResourceClaim) {
        if self.is_cluster() {
            return;
        }
        let summary = &mut self.preemptible;
        if allocation.is_preemptible() {
            summary.lowest_priority = summary.lowest_priority.into_iter().chain([allocation.scheduling.priority]).min();
        }
        if allocation.is_preemptible() || allocation.work.stop_requested_at.is_some() {
            summary.capacity.get_or_insert_with(|| self.free.clone());
        } else if let Some(capacity) = &mut summary.capacity {
            capacity.book(claim);
        }
    }

    pub(crate) fn without_preemptible(&self) -> &Capacity {
        self.preemptible.capacity.as_ref().unwrap_or(&self.free)
    }

    pub(crate) fn takes_jobs(&self) -> bool {
        self.snapshot.mode == NodeMode::Open && self.snapshot.connected && self.node().problem.is_none()
    }

    pub(crate) fn suits_the_same_jobs_as(&self, other: &Self) -> bool {
        self.nominal == other.nominal
            && self.snapshot.mode == other.snapshot.mode
            && self.node().host == other.node().host
            && self.node().filesystem == other.node().filesystem
            && self.node().settings.labels == other.node().settings.labels
            && self.node().capabilities.runs_containers == other.node().capabilities.runs_containers
    }

    pub(crate) fn meters(&self) -> impl Iterator<Item = UsageMeter<'_>> {
        self.snapshot.allocations.iter().filter_map(|allocation| self.meter(allocation))
    }

    /// Returns how an allocation adds to its owner's usage, if it does. A share of a card costs that share of a GPU.
    pub(crate) fn meter<'a>(&self, allocation: &'a Allocation) -> Option<UsageMeter<'a>> {
        let Amounts { gpus, vram, .. } = allocation.scheduling.needs.amounts;
        if allocation.job.is_none() || gpus == 0 {
            return None;
        }
        let weight = match vram {
            _ if allocation.is_pending => 0,
            None => WHOLE_CARD * u64::from(gpus),
            Some(Size(share)) => {
                let cards = self.node().gpus.cards().iter().filter(|card| allocation.has(card));
                let totals = cards.map(|card| card.memory_total.unwrap_or(self.node().memory.0).max(1));
                totals.map(|total| (share.saturating_mul(WHOLE_CARD) / total).clamp(1, WHOLE_CARD)).sum()
            }
        };
        let SchedulingSpec { owner, needs, priority, .. } = &*allocation.scheduling;
        // No job is displaced on a cluster, so its cards there count in full.
        let tenure = if self.is_cluster() { Tenure::Firm } else { Tenure::of(needs, *priority) };
        Some(UsageMeter { owner, gpus, tenure, weight, since: allocation.since })
    }
}

/// Looking ahead.
impl NodeEntry {
    /// Returns when the job is likely to fit, unless that is after `latest`.
    pub(crate) fn fits_at(&self, amounts: &Amounts, now: Timestamp, latest: Option<Timestamp>) -> Option<Timestamp> {
        let is_in_time = |time: Timestamp| latest.is_none_or(|latest| time <= latest);
        let assumed_end = now + ASSUMED_RUNTIME;
        let ends = self.snapshot.allocations.iter().map(|it| it.until.map_or(assumed_end, |until| until.max(now)));
        let ending_in_time =
            if is_in_time(assumed_end) { usize::MAX } else { ends.clone().take_while(|&end| is_in_time(end)).count() };
        let (awaited, _) = self.release_until_fits(amounts, ending_in_time)?;
        let fits_at = ends.take(awaited).next_back().unwrap_or(now);
        is_in_time(fits_at).then_some(fits_at)
    }

    /// Returns how many allocations have to end for the job to fit, if `most` are enough, and the capacity then.
    fn release_until_fits(&self, amounts: &Amounts, most: usize) -> Option<(usize, Cow<'_, Capacity>)> {
        let mut capacity = Cow::Borrowed(&self.free);
        let mut released = 0;
        while !capacity.fits(amounts) {
            let next = self.claims.get(released).filter(|_| released < most)?;
            capacity.to_mut().release(next);
            released += 1;
        }
        Some((released, capacity))
    }

    pub(crate) fn propose_reservation(&self, amounts: &Amounts) -> Option<ReservationProposal> {
        let (awaited, free_then) = self.release_until_fits(amounts, usize::MAX)?;
        let until = self.snapshot.allocations[..awaited].last().and_then(|last| last.until);
        let lacks_cards = !self.free.has_cards(amounts);

        // Where nobody knows which job ends first, the job may get any card that could serve.
        let pool = if until.is_some() { &*free_then } else { &self.when_idle };
        let mut cards: Vec<_> = pool.suitable_cards(amounts).collect();
        if until.is_some() || !lacks_cards {
            let free_now: Vec<_> = self.free.suitable_cards(amounts).collect();
            cards.sort_by_key(|card| !free_now.contains(card));
            cards.truncate(amounts.gpus.into());
        }

        // What the jobs that end are sure to give back need not be reserved now.
        let (cpus_back, memory_back) = if until.is_some() {
            (u32::try_from(free_then.cpus - self.free.cpus).unwrap_or(0), unsigned(free_then.memory - self.free.memory))
        } else {
            self.least_given_back(amounts, &cards)
        };
        let cpus = amounts.cpus.saturating_sub(cpus_back);
        let memory = amounts.memory.map(|memory| Size(memory.0.saturating_sub(memory_back.0)));

        let idles_cards = lacks_cards && cards.iter().any(|&card| self.free.can_take_sharer(card));
        let idles_others = !self.free.has_cpus(amounts) || !self.free.has_memory(amounts);
        Some(ReservationProposal {
            claim: ResourceClaim { amounts: Amounts { cpus, memory, ..*amounts }, cards },
            until,
            idles_resources: self.free.has_slot_and_cpu() && (idles_cards || idles_others),
        })
    }

    /// Returns the least CPUs and the least memory that the end of any job in the waiting job's way would give back.
    fn least_given_back(&self, amounts: &Amounts, wanted_cards: &[usize]) -> (u32, Size) {
        let lacks_cards = !self.free.has_cards(amounts);
        let is_in_the_way = |claim: &&ResourceClaim| {
            if lacks_cards {
                claim.cards.iter().any(|card| wanted_cards.contains(card))
            } else if self.free.has_memory(amounts) {
                self.free.slots <= 0
            } else {
                claim.amounts.memory.is_some()
            }
        };
        let in_the_way = || self.claims.iter().filter(is_in_the_way).map(|claim| claim.amounts);
        let cpus = in_the_way().map(|it| it.cpus).min().unwrap_or(0);
        let memory = in_the_way().map(|it| it.memory).min().flatten().unwrap_or_default();
        (cpus, memory)
    }
}
