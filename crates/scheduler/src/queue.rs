//! One line for each shape of request, with a lane for each owner. If the head of a line does not fit, nothing behind
//! it does, so a pass looks only at the heads and costs the same however long the lines are.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use fixedbitset::FixedBitSet;
use trainyard_model::node::Node;
use trainyard_model::{Duration, JobId, Needs, NodeName, Terms, Timestamp};

use crate::eligible::Sieve;
use crate::hosts::Hosts;
use crate::rank::{Place, Rank, Standings, Urgency};

/// How far down a lane the best job to borrow kept cards is looked for. Beyond that, the shortest has them.
const BACKFILL_SCAN: usize = 64;

/// After so many milliseconds at the head of its lane, a job is overdue.
const PATIENCE: i64 = 24 * 3600 * 1000;

/// A job that waits for nothing but the scheduler.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ticket {
    pub job: JobId,
    pub terms: Arc<Terms>,
    pub step: Step,
}

/// What a job waits for.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Step {
    /// A node, and its GPUs there.
    Start,
    /// A node to prepare on.
    Prepare(Party),
    /// Its GPUs, on the node where it has prepared.
    Ready(NodeName),
}

/// What tells apart the jobs that meet different [caps](crate::Caps).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Party {
    /// The first job of their sweep.
    pub sweep: Option<JobId>,
    pub has_wait_for: bool,
}

impl Step {
    pub(crate) fn party(&self) -> Option<Party> {
        if let Self::Prepare(party) = self { Some(*party) } else { None }
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Queue {
    pub(crate) lines: BTreeMap<(Needs, Step), Line>,
}

#[derive(Clone, Debug)]
pub(crate) struct Line {
    sieve: Sieve,
    pub(crate) wants_gpus: bool,
    /// The nodes that could run such a job, if they were empty.
    pub(crate) suited: FixedBitSet,
    /// The same, but for jobs that are ready: these have only the node where they are.
    pub(crate) able: FixedBitSet,
    pub(crate) lanes: Vec<Lane>,
    pub(crate) promise: Option<Promise>,
}

/// A job stays with the nodes that have begun to empty for it.
#[derive(Clone, Debug)]
pub(crate) struct Promise {
    pub(crate) owner: usize,
    pub(crate) place: Place,
    pub(crate) hosts: Vec<usize>,
}

#[derive(Clone, Debug)]
pub(crate) struct Lane {
    pub(crate) owner: usize,
    /// The first of `jobs`, without a visit to the tree.
    pub(crate) head: Place,
    pub(crate) jobs: BTreeMap<Place, Arc<Terms>>,
    by_span: BTreeSet<(Duration, Place)>,
    /// The first pass that found this job at its head.
    stuck_since: Option<Timestamp>,
    /// How many times it has run out of [`PATIENCE`] since.
    overdue: usize,
}

impl Ticket {
    pub fn place(&self) -> (Reverse<i32>, JobId) {
        (Reverse(self.terms.priority), self.job)
    }

    fn shape(&self) -> (Needs, Step) {
        (self.terms.needs.clone(), self.step.clone())
    }
}

impl Queue {
    pub(crate) fn insert(&mut self, ticket: &Ticket, owner: usize, hosts: &Hosts) {
        let line = self.lines.entry(ticket.shape()).or_insert_with_key(|(needs, step)| Line::new(needs, step, hosts));
        let (place, (jobs, by_span)) = (ticket.place(), Default::default());
        let own = match line.lanes.iter().position(|it| it.owner == owner) {
            Some(at) => &mut line.lanes[at],
            None => line.lanes.push_mut(Lane { owner, head: place, jobs, by_span, stuck_since: None, overdue: 0 }),
        };
        own.head = own.head.min(place);
        own.jobs.insert(place, Arc::clone(&ticket.terms));
        own.by_span.extend(ticket.terms.span.map(|span| (span, place)));
    }

    pub(crate) fn remove(&mut self, ticket: &Ticket, owner: usize) {
        let shape = ticket.shape();
        if self
            .lines
            .get_mut(&shape)
            .is_some_and(|line| line.take(owner, ticket.place()).is_some() && line.lanes.is_empty())
        {
            self.lines.remove(&shape);
        }
    }

    pub(crate) fn note_time(&mut self, now: Timestamp) {
        for lane in self.lines.values_mut().flat_map(|line| &mut line.lanes) {
            lane.overdue = usize::try_from((now.0 - lane.stuck_since.get_or_insert(now).0) / PATIENCE).unwrap_or(0);
        }
    }

    pub(crate) fn line_of(&self, ticket: &Ticket) -> Option<&Line> {
        self.lines.get(&ticket.shape())
    }

    /// The node at `at` is new, or is not as it was `before`.
    pub(crate) fn review(&mut self, at: usize, before: Option<&Node>, hosts: &Hosts) {
        for ((needs, step), line) in &mut self.lines {
            if before.into_iter().chain([hosts[at].node()]).any(|node| line.sieve.hinges_on(node)) {
                line.sieve = Sieve::new(needs, hosts);
                (0..hosts.len()).for_each(|at| line.judge(at, step, hosts));
            } else {
                line.judge(at, step, hosts);
            }
        }
    }
}

impl Line {
    pub(crate) fn new(needs: &Needs, step: &Step, hosts: &Hosts) -> Self {
        let (suited, able, lanes, promise) = Default::default();
        let mut line =
            Self { sieve: Sieve::new(needs, hosts), wants_gpus: needs.amounts.gpus > 0, suited, able, lanes, promise };
        (0..hosts.len()).for_each(|at| line.judge(at, step, hosts));
        line
    }

    fn judge(&mut self, at: usize, step: &Step, hosts: &Hosts) {
        let is_suited = self.sieve.passes(&hosts[at]);
        let is_elsewhere = matches!(step, Step::Ready(name) if *name != hosts[at].node().name);
        for (set, is_in) in [(&mut self.suited, is_suited), (&mut self.able, is_suited && !is_elsewhere)] {
            set.grow(hosts.len());
            set.set(at, is_in);
        }
    }

    pub(crate) fn lane(&self, owner: usize) -> Option<&Lane> {
        self.lanes.iter().find(|lane| lane.owner == owner)
    }

    pub(crate) fn terms(&self, owner: usize, place: Place) -> Option<&Arc<Terms>> {
        self.lane(owner)?.jobs.get(&place)
    }

    pub(crate) fn days_overdue(&self, place: Place) -> usize {
        self.lanes.iter().find(|lane| lane.head == place).map_or(0, |lane| lane.overdue)
    }

    pub(crate) fn take(&mut self, owner: usize, place: Place) -> Option<Arc<Terms>> {
        let at = self.lanes.iter().position(|lane| lane.owner == owner)?;
        let lane = &mut self.lanes[at];
        let terms = lane.jobs.remove(&place)?;
        terms.span.map(|span| lane.by_span.remove(&(span, place)));
        match lane.jobs.keys().next() {
            Some(&head) if head == lane.head => {}
            Some(&head) => (lane.head, lane.stuck_since, lane.overdue) = (head, None, 0),
            None => drop(self.lanes.swap_remove(at)),
        }
        self.promise.take_if(|promise| promise.place == place);
        Some(terms)
    }

    pub(crate) fn rank(&self, standings: &Standings, lane: &Lane, place: Place) -> Rank {
        let urgency = match &self.promise {
            Some(promise) if promise.place == place => Urgency::Promised,
            _ if lane.overdue > 0 && place == lane.head => Urgency::Overdue,
            _ => Urgency::Ordinary,
        };
        standings.rank(lane.owner, place, self.wants_gpus).with(urgency)
    }

    /// The first job and its owner, among the owners that are `in_play`. With `window`, only a job that ends within it.
    pub(crate) fn head(
        &self,
        standings: &Standings,
        window: Option<Duration>,
        in_play: impl Fn(usize) -> bool,
    ) -> Option<(Rank, usize)> {
        let mut best: Option<(Rank, usize)> = None;
        for lane in self.lanes.iter().filter(|lane| in_play(lane.owner)) {
            let promised =
                self.promise.as_ref().filter(|it| it.owner == lane.owner && window.is_none()).map(|it| it.place);
            let first = promised.filter(|place| place.0 <= lane.head.0).unwrap_or(lane.head);
            // Nothing in a lane ranks before its first job, so most need no scan.
            let is_better = |rank: &Rank| best.is_none_or(|(best, _)| *rank < best);
            let first = Some(self.rank(standings, lane, first)).filter(is_better);
            let rank = first.and_then(|first| match window {
                Some(window) => Some(self.rank(standings, lane, lane.first_within(window)?)).filter(is_better),
                None => Some(first),
            });
            if let Some(rank) = rank {
                best = Some((rank, lane.owner));
            }
        }
        best
    }
}

impl Lane {
    pub(crate) fn first_within(&self, window: Duration) -> Option<Place> {
        let &(_, shortest) = self.by_span.first().filter(|&&(span, _)| span <= window)?;
        let mut first = self.jobs.iter().take(BACKFILL_SCAN);
        Some(
            first
                .find(|(_, terms)| terms.span.is_some_and(|span| span <= window))
                .map_or(shortest, |(&place, _)| place),
        )
    }
}
