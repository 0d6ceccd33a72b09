//! What clients see of the queue as a whole.

use std::collections::BTreeMap;

use trainyard_model::Warning;
use trainyard_model::api::{self, DaemonStatus, ExecutorInfo, OwnerUsage};
use trainyard_model::job::{State, Waste};

use super::EngineView;
use super::nodes::node_warnings;
use crate::engine::nodes::LiveNode;
use crate::store::JobEntry;

/// This is the only view that may be asked for during an outage of the store.
pub(crate) fn daemon_status(view: EngineView<'_>) -> DaemonStatus {
    let standalone = view.nodes.is_standalone();
    let mut warnings: Vec<_> = view.store.warning.iter().cloned().chain(view.health.warning()).collect();
    for node in view.nodes.listed() {
        let prefix = if standalone { String::new() } else { format!("{}: ", node.name()) };
        for warning in node_warnings(view, node) {
            warnings.push(Warning { summary: format!("{prefix}{}", warning.summary), ..warning });
        }
    }
    let connected: Vec<_> = view.nodes.listed().filter(|node| node.is_connected()).map(LiveNode::offer).collect();
    // A job that waits in a cluster's own queue is on a node, but its owner sees it as queued.
    let pending = view.jobs.active().filter(|entry| *entry.job.state() == State::Pending).count();
    DaemonStatus {
        pid: std::process::id(),
        version: api::VERSION.to_owned(),
        started_at: view.started_at,
        database: view.store.name().to_owned(),
        listen: None,
        url: None,
        shared: false,
        executor: view.nodes.own().map(|own| ExecutorInfo::of(&own.offer().capabilities)).unwrap_or_default(),
        standalone,
        nodes: view.nodes.listed().map(|node| node.name().clone()).collect(),
        max_parallel: connected.iter().map(|node| node.settings.max_parallel).fold(0, usize::saturating_add),
        gpus: connected.iter().map(|node| node.gpus.cards().len()).sum(),
        queued: view.jobs.queued_count() + pending,
        running: view.jobs.active().len() - pending,
        warnings,
    }
}

/// Returns the GPU time and the jobs of each owner, in the order of fair share.
pub(crate) fn usage(view: EngineView<'_>) -> Vec<OwnerUsage> {
    let mut by_owner = BTreeMap::<&str, OwnerUsage>::new();
    for (owner, balance) in view.queue.scheduler().balances(view.now) {
        if balance.spent.total > 0.0 || balance.gpus > 0 {
            let usage = by_owner.entry(owner).or_default();
            usage.recent_gpu_hours = balance.spent.recent / 3600.0;
            usage.gpu_hours = balance.spent.total / 3600.0;
            let Waste { repeated, failed, idle } = view.usage.waste(owner);
            let hours = |seconds: f64| seconds.max(0.0) / 3600.0;
            usage.useful_gpu_hours = hours(balance.spent.total - repeated - failed - idle);
            usage.repeated_gpu_hours = hours(repeated);
            usage.failed_gpu_hours = hours(failed);
            usage.idle_gpu_hours = hours(idle);
            usage.gpus = balance.gpus;
        }
    }
    for (owner, queued) in view.jobs.queued_by_owner() {
        by_owner.entry(owner).or_default().waiting = queued;
    }
    for JobEntry { job, scheduling } in view.jobs.active() {
        let usage = by_owner.entry(&job.owner).or_default();
        // The scheduler counts the GPUs that a job has asked a cluster for, but its owner does not have them yet.
        if *job.state() == State::Pending {
            usage.gpus = usage.gpus.saturating_sub(scheduling.needs.amounts.gpus.into());
        }
        if job.is_waiting() {
            usage.waiting += 1;
        } else {
            usage.running += 1;
        }
    }
    let gpu_limit = view.limits.gpus_per_user;
    let mut all: Vec<_> =
        by_owner.into_iter().map(|(owner, usage)| OwnerUsage { owner: owner.to_owned(), gpu_limit, ..usage }).collect();
    all.sort_by(|a, b| a.recent_gpu_hours.total_cmp(&b.recent_gpu_hours));
    all
}
