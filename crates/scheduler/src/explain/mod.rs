//! Waiting reasons. They are worked out when someone asks, so that a long queue costs nothing to keep.

mod preemption;
mod shortage;

use std::cmp::Reverse;

pub use shortage::never_fits;
use trainyard_model::api::NodeReason;
use trainyard_model::node::{Gpus, NodeMode};
use trainyard_model::{Needs, Timestamp, WaitKind, WaitReason, count, joined};

use crate::filter::{NodeFilter, UnmetNeed};
use crate::node::NodeEntry;
use crate::plan::{QuotaHold, Reservation};
use crate::preparation::{Candidate, CapReached};
use crate::quota::Tenure;
use crate::{NextStep, QueuedJob, Scheduler};

pub struct Explanation {
    pub reason: WaitReason,
    /// The node that is nearest to running the job comes first.
    pub nodes: Vec<NodeReason>,
}

impl Scheduler {
    /// Says why a job is still in the queue after a pass, judged on the node that comes nearest to running it.
    pub fn why(&self, job: &QueuedJob, now: Timestamp) -> WaitReason {
        let needs = &job.scheduling.needs;
        let filter = NodeFilter::new(needs, &self.nodes);
        let Some(index) = (0..self.nodes.len()).max_by_key(|&index| self.nearness(job, &filter, index)) else {
            return no_node(needs, UnmetNeed::AnyNode);
        };
        let entry = &self.nodes[index];
        if let Err(unmet) = filter.test(entry) {
            return no_node(needs, unmet);
        }
        let could_start = entry.when_idle.fits(&needs.amounts) && self.plan.displacement_for(job.job).is_none();
        if let Some(limit) = self.over_limit(job, now).filter(|_| could_start) {
            return limit;
        }

        let mut reason = self.reason_on_node(job, index, now);
        reason.summary.extend(self.sparing(job.job, now));
        let name = &entry.node().name;
        let has_others = self.nodes.iter().filter(|it| it.snapshot.mode != NodeMode::Removed).nth(1).is_some();
        if has_others && reason.kind != WaitKind::Node {
            reason.summary = format!("on {name}: {}", reason.summary);
        }
        if has_others && needs.earlier_node.as_ref() == Some(name) && entry.snapshot.mode != NodeMode::Stopped {
            reason.summary += "; the job stays with its output folder there";
        }
        reason
    }

    /// Says the same as [`why`](Self::why), and also what is in the way on each node.
    pub fn explain(&self, job: &QueuedJob, now: Timestamp) -> Explanation {
        let needs = &job.scheduling.needs;
        let filter = NodeFilter::new(needs, &self.nodes);
        let mut order: Vec<_> =
            (0..self.nodes.len()).filter(|&index| self.nodes[index].snapshot.mode != NodeMode::Removed).collect();
        order.sort_by_cached_key(|&index| Reverse(self.nearness(job, &filter, index)));
        let node_reason = |index: usize| {
            let entry = &self.nodes[index];
            let reason = match filter.test(entry) {
                Ok(()) => self.reason_on_node(job, index, now),
                Err(unmet) => ruled_out(needs, entry, unmet),
            };
            NodeReason { node: entry.node().name.clone(), reason }
        };
        Explanation { reason: self.why(job, now), nodes: order.into_iter().map(node_reason).collect() }
    }

    /// Returns the reason if `gpus_per_user` keeps the job from starting.
    pub(crate) fn over_limit(&self, job: &QueuedJob, now: Timestamp) -> Option<WaitReason> {
        let owner = &job.scheduling.owner;
        let wanted = u32::from(job.scheduling.needs.amounts.gpus);
        let limit = self.limits.gpus_per_user.filter(|_| wanted > 0 && job.step.preparation_group().is_none())?;
        let owner_index = self.ledger.find(owner);
        let tenure = Tenure::of(&job.scheduling.needs, job.scheduling.priority);
        let gpus = owner_index.and_then(|index| self.ledger.gpus_in_use().nth(index));
        let in_use = gpus.map_or(0, |gpus| gpus.counting_against(tenure));
        let rank = self.rank(job, now).without_usage();
        let is_for_earlier_job = |hold: &&QuotaHold| {
            Some(hold.owner) == owner_index
                && hold.tenure.counts_against(tenure)
                && hold.rank.job != rank.job
                && hold.rank.without_usage() < rank
        };
        let holds: Vec<_> = self.plan.quota_holds.iter().filter(is_for_earlier_job).collect();
        let held: u32 = holds.iter().map(|hold| u32::from(hold.gpus)).sum();
        let rest = match holds.first() {
            _ if in_use + held + wanted <= limit => return None,
            _ if job.scheduling.needs.is_preemptible => ", and no card is idle".to_owned(),
            _ if wanted > limit => ", so it cannot start until one of the two is changed".to_owned(),
            Some(first) if in_use + wanted <= limit => format!(", and their job {} goes first", first.rank.job),
            _ => String::new(),
        };
        let needs = count(wanted, "GPU");
        Some(WaitReason::new(
            WaitKind::Limit,
            format!("needs {needs}; {owner} has {in_use} of the {limit} that [limits] gpus_per_user allows{rest}"),
        ))
    }

    fn over_preparation_cap(&self, job: &QueuedJob, entry: &NodeEntry) -> Option<WaitReason> {
        let candidate = Candidate { key: job.key(), scheduling: &job.scheduling, group: job.step.preparation_group()? };
        let of_sweep = self.queue.shape_of(job).and_then(|shape| self.caps.check_sweep(&self.nodes, shape, candidate));
        let owner = &job.scheduling.owner;
        let (kind, summary) = match of_sweep.or_else(|| self.caps.check_owner(entry, candidate, false))? {
            CapReached::Sweep(ahead) => (WaitKind::Sweep, format!("its sweep has {} preparing", count(ahead, "job"))),
            CapReached::Owner(ahead) => (WaitKind::Slots, format!("{owner} has {} preparing", count(ahead, "job"))),
            CapReached::Waiting(others) => {
                let others = count(others, "job");
                (WaitKind::WaitFor, format!("it takes turns with {others} of {owner} to try its wait_for line"))
            }
        };
        Some(WaitReason::new(kind, summary))
    }

    /// Rates how near a node comes to running the job. The greatest is the nearest.
    fn nearness(&self, job: &QueuedJob, filter: &NodeFilter, index: usize) -> impl Ord + use<> {
        let entry = &self.nodes[index];
        let amounts = &job.scheduling.needs.amounts;
        // A node that fails a later test has passed more of them.
        let eligibility = match filter.test(entry) {
            Ok(()) => (true, UnmetNeed::AnyNode),
            Err(unmet) => (false, unmet),
        };
        let is_reserved_for_it = self.plan.reservations.get(&index).is_some_and(|it| it.rank.job == job.job);
        let is_being_cleared = self.plan.displacement_for(job.job).is_some_and(|it| it.node == index);
        let likelihood = (
            entry.nominal.fits(amounts),
            entry.when_idle.fits(amounts),
            entry.takes_jobs(),
            is_being_cleared,
            is_reserved_for_it,
        );
        let room =
            (entry.free.fits(amounts), entry.free.suitable_cards(amounts).count(), entry.node().gpus.cards().len());
        (eligibility, !is_elsewhere(job, entry), likelihood, room, Reverse(index))
    }

    fn reason_on_node(&self, job: &QueuedJob, index: usize, now: Timestamp) -> WaitReason {
        let entry = &self.nodes[index];
        let node = entry.node();
        let name = &node.name;
        let amounts = &job.scheduling.needs.amounts;
        let usable = |span| self.plan.usable_capacity(&self.nodes, index, span, now);
        if let (Gpus::Unknown(problem), 1..) = (&node.gpus, amounts.gpus) {
            let needs = count(amounts.gpus, "GPU");
            WaitReason::new(WaitKind::Driver, format!("needs {needs}, but {problem}; a job with --gpus 0 would run"))
        } else if let Some(too_small) = never_fits(node, amounts, &name.0) {
            too_small
        } else if entry.snapshot.mode != NodeMode::Open {
            let mode = if entry.snapshot.mode == NodeMode::Drained { "drained" } else { "stopped" };
            WaitReason::new(WaitKind::Node, format!("{name} is {mode}, until `trainyard node resume {name}`"))
        } else if !entry.snapshot.connected {
            WaitReason::new(WaitKind::Node, format!("{name} is unreachable"))
        } else if let Some(problem) = &node.problem {
            WaitReason::new(WaitKind::Node, format!("{name} can start nothing: {problem}"))
        } else if let Some(cap) = self.over_preparation_cap(job, entry) {
            cap
        } else if let Some((_, reason)) = self.displacing(job.job, now).filter(|&(node, _)| node == index) {
            reason
        } else if let Some(shortage) = shortage::at_present(entry, amounts) {
            shortage
        } else if let Some(limit) = self.over_limit(job, now) {
            limit
        } else if let Some(displacement) = self.plan.displacements.iter().find(|it| it.node == index)
            && !usable(job.scheduling.span).fits(amounts)
        {
            let first = displacement.rank.job;
            WaitReason::new(WaitKind::Reserved, format!("the free room is kept for job {first}, while others make way"))
        } else if let Some(reservation) = self.plan.reservations.get(&index)
            && !usable(job.scheduling.span).fits(amounts)
        {
            reserved(reservation, amounts.gpus > 0 && !usable(None).has_cards(amounts), now)
        } else if is_elsewhere(job, entry) {
            WaitReason::new(WaitKind::Preparing, "it has room, but the job has prepared on another node")
        } else if let Some(external) = node.external_scheduler() {
            WaitReason::new(WaitKind::ExternalQueue, format!("it has to go through {}'s queue", external.backend))
        } else {
            WaitReason::new(WaitKind::Starting, "it has room, and the job is next")
        }
    }
}

/// Whether the job has prepared on another node than this.
fn is_elsewhere(queued: &QueuedJob, entry: &NodeEntry) -> bool {
    matches!(&queued.step, NextStep::Ready(name) if *name != entry.node().name)
}

fn reserved(reservation: &Reservation, is_about_cards: bool, now: Timestamp) -> WaitReason {
    let (what, need) = match reservation.wanted.vram {
        Some(share) if is_about_cards => {
            ("the free GPU memory is", format!("{share} on {}", shortage::cards(reservation.wanted.gpus)))
        }
        None if is_about_cards => ("the free GPUs are", count(reservation.wanted.gpus, "GPU")),
        _ => ("the free CPUs and memory are", shortage::host_needs(&reservation.wanted)),
    };
    let window = reservation
        .backfill_window(now)
        .map(|window| window.rounded_down(2))
        .filter(|&window| window > trainyard_model::Duration::ZERO);
    let backfill =
        window.map(|window| format!("; only a job whose time limit and grace end within {window} may go first"));
    let first = reservation.rank.job;
    WaitReason::new(
        WaitKind::Reserved,
        format!("{what} kept for job {first}, which is first in line and needs {need}{}", backfill.unwrap_or_default()),
    )
}

fn ruled_out(needs: &Needs, entry: &NodeEntry, unmet: UnmetNeed) -> WaitReason {
    let summary = match (unmet, &needs.submit_host) {
        (UnmetNeed::SubmitHost, Some(submit_host)) => {
            format!("it does not have the job's folder and environment, which are on {}", submit_host.host)
        }
        (UnmetNeed::Labels, _) => {
            format!("it lacks the labels {}", listed(needs.labels.difference(&entry.node().settings.labels)))
        }
        (UnmetNeed::Container, _) => "it runs no containers".to_owned(),
        (UnmetNeed::EarlierNode, _) => {
            format!("the job stays with its output folder on {}", listed(&needs.earlier_node))
        }
        _ => format!("the job asks for node {}", listed(&needs.node)),
    };
    WaitReason::new(WaitKind::NoNode, summary)
}

fn no_node(needs: &Needs, unmet: UnmetNeed) -> WaitReason {
    let labels = listed(&needs.labels);
    let host = needs.submit_host.as_ref().map_or("", |submit_host| &submit_host.host);
    let summary = match (unmet, &needs.node, &needs.earlier_node) {
        (UnmetNeed::Name, Some(node), _) => format!("there is no node {node}"),
        (UnmetNeed::EarlierNode, _, Some(node)) => {
            format!("its output folder is on {node}, which no longer suits it; `node stop {node}` lets it go elsewhere")
        }
        (UnmetNeed::SubmitHost, node, _) => {
            let others = node
                .as_ref()
                .map_or("no node is there or declares".to_owned(), |node| format!("{node} does not declare"));
            format!(
                "it needs its folder and environment on {host}, and {others} the same [node] filesystem; a job with \
                 --snapshot or --clean-env runs on any node"
            )
        }
        (UnmetNeed::Labels, ..) if needs.submit_host.is_some() || needs.node.is_some() => {
            format!("it requires the labels {labels}, which no node has on which it may run")
        }
        (UnmetNeed::Labels, ..) => format!("it requires the labels {labels}, which no node has"),
        (UnmetNeed::Container, ..) => "it needs podman, which no node has on which it may run".to_owned(),
        _ => "no node has joined yet; `trainyard agent` makes a host one".to_owned(),
    };
    WaitReason::new(WaitKind::NoNode, summary)
}

fn listed(items: impl IntoIterator<Item = impl ToString>) -> String {
    joined(items, ", ").unwrap_or_default()
}
