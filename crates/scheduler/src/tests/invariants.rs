//! The promises that the harness checks after each pass, worked out without the scheduler's own arithmetic.

use super::*;
use crate::filter::NodeFilter;
use crate::plan::Reservation;

/// The bytes of a card that a job could have, and whether it could have the whole of it.
fn left_of(state: &NodeSnapshot, card: &Card) -> (u64, bool) {
    let gpu_jobs: Vec<_> =
        state.allocations.iter().filter(|it| it.has(card)).map(|it| it.scheduling.needs.amounts.vram).collect();
    let is_shut = matches!(card.obstacle, Some(Obstacle::Broken(_) | Obstacle::Locked(_))) || gpu_jobs.contains(&None);
    let booked = gpu_jobs.iter().flatten().map(|share| share.0).sum::<u64>() + card.foreign_memory().0;
    let bytes = card.memory_total.unwrap_or(state.node.memory.0).saturating_sub(booked);
    (if is_shut { 0 } else { bytes }, gpu_jobs.is_empty() && card.obstacle.is_none())
}

fn suits(state: &NodeSnapshot, card: &Card, amounts: &Amounts) -> bool {
    let (bytes, is_whole) = left_of(state, card);
    (card.mig.is_none() || amounts.gpus == 1) && amounts.vram.map_or(is_whole, |share| share.0 <= bytes)
}

/// The kinds of reason that hold on a node, if `kept` is set aside there too.
fn shortages(state: &NodeSnapshot, amounts: &Amounts, kept: Option<&Reservation>) -> Vec<&'static str> {
    let all = || {
        state
            .allocations
            .iter()
            .map(|it| it.scheduling.needs.amounts)
            .chain(kept.map(|it| it.claim.amounts))
            .chain([*amounts])
    };
    let has_room = |&(at, card): &(usize, &Card)| match kept.filter(|kept| kept.claim.cards.contains(&at)) {
        Some(kept) => kept
            .wanted
            .vram
            .zip(amounts.vram)
            .is_some_and(|(a, b)| suits(state, card, amounts) && a.0 + b.0 <= left_of(state, card).0),
        None => suits(state, card, amounts),
    };
    let lacks_cards = state.node.gpus.cards().iter().enumerate().filter(has_room).count() < amounts.gpus.into();
    let is_out = state.mode != NodeMode::Open || !state.connected || state.node.problem.is_some();
    let on_a_host = [
        ("node", is_out),
        ("driver", matches!(state.node.gpus, Gpus::Unknown(_)) && lacks_cards),
        ("gpus", lacks_cards),
        ("vram", lacks_cards && amounts.vram.is_some()),
        ("slots", state.allocations.len() >= state.node.settings.max_parallel),
        ("cpus", all().map(|it| it.cpus).sum::<u32>() > state.node.cpus()),
        (
            "memory",
            amounts.memory.is_some()
                && all().filter_map(|it| it.memory).map(|it| it.0).sum::<u64>() > state.node.memory.0,
        ),
    ];
    let pending = state.allocations.iter().filter(|it| it.is_pending).count();
    let facts = state.node.external_scheduler().map_or(on_a_host.into(), |cluster| {
        let is_full = pending >= cluster.max_pending || state.allocations.len() >= state.node.settings.max_parallel;
        vec![("node", is_out), ("vram", amounts.vram.is_some()), ("slots", is_full)]
    });
    facts.into_iter().filter(|&(_, holds)| holds).map(|(kind, _)| kind).collect()
}

impl Harness {
    /// Nothing is overbooked.
    pub(super) fn check_start(&self, scheduling: &SchedulingSpec, at: usize, given: &[GpuUuid]) {
        let state = &self.nodes[at];
        let amounts = &scheduling.needs.amounts;
        assert_eq!(shortages(state, amounts, None), [""; 0]);
        let cards = state.node.gpus.cards().iter().filter(|card| given.contains(card.uuid.as_ref().unwrap()));
        let due = if state.node.is_cluster() { 0 } else { amounts.gpus.into() };
        assert_eq!((cards.filter(|card| suits(state, card, amounts)).count(), given.len()), (due, due));
        let is_firm = |it: &SchedulingSpec| it.owner == scheduling.owner && !it.needs.is_preemptible;
        let firm = self.allocations().map(|it| &*it.scheduling).chain([scheduling]).filter(|it| is_firm(it));
        assert!(firm.map(|it| u32::from(it.needs.amounts.gpus)).sum::<u32>() <= self.limit());
    }

    /// No job is displaced but for one that has a right to its room.
    pub(super) fn check_displacement(&self, victim: &Allocation, by: &QueuedJob) {
        let own = &victim.scheduling;
        let is_beyond_limit = self.held_by(&own.owner) > self.limit();
        let has_right = by.scheduling.priority > own.priority || victim.yields_to() == Some(by.job) || is_beyond_limit;
        assert!(own.needs.is_preemptible && has_right, "{victim:?} is displaced for {by:?}");
    }

    /// On each node, each job that waits has a reason, and it is true. So none that could start is left waiting.
    pub(super) fn check_waiting_jobs(&self) {
        for queued in self.waiting.values() {
            let explanation = self.scheduler.explain(queued, self.now);
            // The sums below know nothing of displacements.
            if self.has_preemptible_jobs {
                assert_ne!(explanation.reason.kind.to_string(), "starting", "job {} could start", queued.job);
                continue;
            }
            let kinds: Vec<_> = explanation.nodes.iter().map(|it| it.reason.kind.to_string()).collect();
            match explanation.reason.kind.to_string().as_str() {
                "limit" => assert!(self.is_limited(queued), "{}", explanation.reason.summary),
                kind => assert!(kinds.iter().any(|it| it == kind) || kinds.is_empty(), "{kind} holds on no node"),
            }
            for it in &explanation.nodes {
                let at = self.nodes.iter().position(|state| state.node.name == it.node).unwrap();
                assert!(
                    self.is_true(&it.reason.kind.to_string(), queued, at),
                    "job {} on {}: {:?}",
                    queued.job,
                    it.node,
                    it.reason
                );
            }
        }
    }

    fn is_true(&self, kind: &str, queued: &QueuedJob, at: usize) -> bool {
        let (state, SchedulingSpec { needs, span, priority, .. }) = (&self.nodes[at], &*queued.scheduling);
        match kind {
            "no_node" => NodeFilter::new(needs, &self.scheduler.nodes).test(&self.scheduler.nodes[at]).is_err(),
            "limit" => self.is_limited(queued),
            "reserved" => self.scheduler.plan.reservations.get(&at).is_some_and(|kept| {
                let first = &self.waiting[&kept.rank.job.0].scheduling;
                let claim = &kept.claim;
                let wanted = first.needs.amounts;
                let is_modest = (claim.cards.len() == usize::from(wanted.gpus) || kept.until.is_none())
                    && claim.amounts.cpus <= wanted.cpus
                    && claim.amounts.memory <= wanted.memory;
                let ends_in_time = span.zip(kept.until).is_some_and(|(span, until)| self.now + span <= until);
                let is_ahead = kept.rank.job != queued.job && first.priority >= *priority;
                is_modest && is_ahead && !ends_in_time && !shortages(state, &needs.amounts, Some(kept)).is_empty()
            }),
            kind => shortages(state, &needs.amounts, None).contains(&kind),
        }
    }

    /// With the GPUs that its owner's jobs before it need, if they could run.
    fn is_limited(&self, queued: &QueuedJob) -> bool {
        let rank = |it: &QueuedJob| self.scheduler.rank(it, self.now);
        let fits_on = |it: &QueuedJob, state: &NodeSnapshot| {
            shortages(&NodeSnapshot { allocations: vec![], ..state.clone() }, &it.scheduling.needs.amounts, None)
                .is_empty()
        };
        let could_run = |it: &QueuedJob| it.job == queued.job || self.nodes.iter().any(|state| fits_on(it, state));
        let own = self
            .waiting
            .values()
            .filter(|it| it.scheduling.owner == queued.scheduling.owner && rank(it) <= rank(queued) && could_run(it));
        self.held_by(&queued.scheduling.owner) + own.map(|it| u32::from(it.scheduling.needs.amounts.gpus)).sum::<u32>()
            > self.limit()
    }

    fn held_by(&self, owner: &str) -> u32 {
        self.allocations()
            .filter(|it| it.scheduling.owner == owner)
            .map(|it| u32::from(it.scheduling.needs.amounts.gpus))
            .sum()
    }

    fn limit(&self) -> u32 {
        self.scheduler.limits.gpus_per_user.unwrap_or(u32::MAX)
    }
}
