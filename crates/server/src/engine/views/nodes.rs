//! What clients see of the nodes and their cards.

use trainyard_model::api::{ExecutorInfo, GpuJob, GpuStatus, NodeState, NodeStatus};
use trainyard_model::card::Card;
use trainyard_model::node::{Gpus, Node, NodeMode};
use trainyard_model::sync::AttemptReport;
use trainyard_model::{NodeName, Warning, WarningKind};

use super::EngineView;
use super::job::outline;
use crate::Error;
use crate::engine::nodes::{LiveNode, booking_of};

pub(crate) fn node_statuses(view: EngineView<'_>) -> Vec<NodeStatus> {
    view.nodes.listed().map(|node| describe(view, node)).collect()
}

pub(crate) fn node_status(view: EngineView<'_>, name: &NodeName) -> Result<NodeStatus, Error> {
    Ok(describe(view, view.nodes.require(name)?))
}

pub(crate) fn gpus(view: EngineView<'_>) -> Result<Vec<GpuStatus>, Error> {
    let scheduler = view.queue.scheduler();
    let mut statuses = Vec::new();
    for node in view.nodes.listed() {
        let name = node.name();
        let node_state = state_of(view, node);
        let free_cards = scheduler.free_capacity(name).unwrap_or_default().cards;
        for (position, (card, (is_free, free_memory))) in node.offer().gpus.cards().iter().zip(free_cards).enumerate() {
            let jobs = jobs_on_card(view, name, card)?;
            statuses.push(GpuStatus {
                node: name.clone(),
                node_state,
                card: card.clone(),
                free: is_free && node_state == NodeState::Ready,
                memory_free: free_memory.0,
                job: jobs.first().map(|job| job.id),
                jobs,
                kept_for: scheduler.kept_for(name, position),
            });
        }
    }
    Ok(statuses)
}

pub(super) fn node_warnings(view: EngineView<'_>, node: &LiveNode) -> Vec<Warning> {
    let offer = node.offer();
    let mut warnings: Vec<_> = offer.problem.iter().map(|problem| Warning::new(WarningKind::Node, problem)).collect();
    warnings.extend(offer.health.warnings.iter().cloned());
    match &offer.gpus {
        _ if offer.is_cluster() => {}
        Gpus::Unknown(problem) => warnings.push(Warning::new(WarningKind::Driver, problem)),
        Gpus::Known(cards) => {
            for &index in offer.settings.gpus.iter().flatten() {
                if cards.iter().all(|card| card.index != index) {
                    warnings
                        .push(Warning::new(WarningKind::Gpus, format!("GPU {index} is allowed, but does not exist")));
                }
            }
        }
    }
    for report in node.unknown_attempts(view.jobs) {
        if !report.stop_ordered {
            warnings.push(unknown_job_warning(offer, report));
        }
    }
    warnings
}

fn unknown_job_warning(node: &Node, report: &AttemptReport) -> Warning {
    let external_id = report.external.as_ref().and_then(|job| job.job_id);
    let stop_command = match (node.external_scheduler(), external_id) {
        (Some(scheduler), Some(id)) => Some(format!("{} {id}", scheduler.backend.words().cancel_command)),
        _ => report.supervisor_pid.map(|pid| format!("kill {pid}")),
    };
    let advice = stop_command.map(|command| format!(", and `{command}` stops it")).unwrap_or_default();
    let summary = format!(
        "a job that is not in the database still runs; its log is attempts/{}/log in the node's work folder{advice}",
        report.id
    );
    Warning::new(WarningKind::UnknownJob, summary)
}

fn jobs_on_card(view: EngineView<'_>, node: &NodeName, card: &Card) -> Result<Vec<GpuJob>, Error> {
    let mut gpu_jobs = Vec::new();
    for (entry, attempt) in view.jobs.on_node(node) {
        if booking_of(entry, attempt).is_some_and(|booking| booking.has(card)) {
            let job = &entry.job;
            let name = view.store.redactor(job.batch)?.name(outline(view, job)?);
            gpu_jobs.push(GpuJob {
                id: job.id,
                name,
                owner: job.owner.clone(),
                vram: entry.scheduling.needs.amounts.vram,
            });
        }
    }
    Ok(gpu_jobs)
}

fn describe(view: EngineView<'_>, node: &LiveNode) -> NodeStatus {
    let name = node.name();
    let offer = node.offer();
    let record = node.record();
    let state = state_of(view, node);
    let free_capacity = view.queue.scheduler().free_capacity(name).unwrap_or_default();
    let takes_jobs = state == NodeState::Ready && offer.problem.is_none();
    let is_own = view.nodes.own_name() == Some(name);
    NodeStatus {
        name: name.clone(),
        state,
        connected: node.is_connected(),
        last_seen: if is_own { view.now } else { record.last_seen },
        labels: offer.settings.labels.clone(),
        gpus: offer.gpus.cards().len(),
        free_gpus: free_capacity.cards.iter().filter(|&&(is_free, _)| takes_jobs && is_free).count(),
        cpus: offer.cpus(),
        free_cpus: free_capacity.cpus,
        memory: offer.memory,
        free_memory: free_capacity.memory,
        jobs: view.jobs.on_node(name).map(|(entry, _)| entry.job.id).collect(),
        max_parallel: offer.settings.max_parallel,
        executor: ExecutorInfo::of(&offer.capabilities),
        host: offer.host.clone(),
        filesystem: offer.filesystem.clone(),
        version: offer.version.clone(),
        configured: record.node.settings.clone(),
        overrides: record.overrides.clone(),
        warnings: node_warnings(view, node),
        history: record.history.clone(),
    }
}

fn state_of(view: EngineView<'_>, node: &LiveNode) -> NodeState {
    match node.record().mode {
        NodeMode::Open if node.is_connected() => NodeState::Ready,
        NodeMode::Open => NodeState::Unreachable,
        NodeMode::Drained if view.jobs.has_any_on(node.name()) => NodeState::Draining,
        NodeMode::Drained => NodeState::Drained,
        NodeMode::Stopped => NodeState::Stopped,
        NodeMode::Removed => NodeState::Removed,
    }
}
