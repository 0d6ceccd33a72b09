//! What clients see of the nodes, their cards and the server itself.

use std::collections::BTreeMap;

use trainyard_model::api::{self, DaemonStatus, GpuStatus, NodeState, NodeStatus, OwnerUsage, Tenant};
use trainyard_model::card::Card;
use trainyard_model::job::State;
use trainyard_model::node::{Gpus, Mode};
use trainyard_model::{NodeName, Timestamp, Warning, WarningKind};

use super::{Engine, Member};
use crate::Error;
use crate::store::Entry;

impl Engine {
    pub(crate) fn node_statuses(&self, now: Timestamp) -> Vec<NodeStatus> {
        self.listed().map(|member| self.describe(member, now)).collect()
    }

    pub(crate) fn node_status(&self, name: &NodeName, now: Timestamp) -> Result<NodeStatus, Error> {
        Ok(self.describe(self.member(name)?, now))
    }

    pub(crate) fn gpus(&self) -> Result<Vec<GpuStatus>, Error> {
        let mut statuses = Vec::new();
        for member in self.listed() {
            let (node, node_state) = (&member.offer.name, self.state_of(member));
            let vacancy = self.work.scheduler.vacancy(node).map(|vacancy| vacancy.cards).unwrap_or_default();
            for (at, (card, (is_free, share))) in member.offer.gpus.cards().iter().zip(vacancy).enumerate() {
                let jobs = self.tenants(node, card)?;
                statuses.push(GpuStatus {
                    node: node.clone(),
                    node_state,
                    card: card.clone(),
                    free: is_free && node_state == NodeState::Ready,
                    memory_free: share.0,
                    job: jobs.first().map(|job| job.id),
                    jobs,
                    kept_for: self.work.scheduler.kept_for(node, at),
                });
            }
        }
        Ok(statuses)
    }

    fn tenants(&self, node: &NodeName, card: &Card) -> Result<Vec<Tenant>, Error> {
        let on_it =
            self.work.on(node).filter(|&(entry, it)| super::member::holder(entry, it).is_some_and(|it| it.has(card)));
        let tenant = |(Entry { job, terms }, _): (&Entry, _)| {
            let name = self.store.redactor(job.batch)?.name(self.outline(job)?);
            Ok(Tenant { id: job.id, name, owner: job.owner.clone(), vram: terms.needs.amounts.vram })
        };
        on_it.map(tenant).collect()
    }

    /// In the order of fair share.
    pub(crate) fn usage(&self, now: Timestamp) -> Vec<OwnerUsage> {
        let mut all = BTreeMap::<&str, OwnerUsage>::new();
        for (owner, balance) in self.work.scheduler.balances(now).filter(|(_, it)| it.spent.total > 0.0 || it.gpus > 0)
        {
            let (recent_gpu_hours, gpu_hours) = (balance.spent.recent / 3600.0, balance.spent.total / 3600.0);
            all.insert(owner, OwnerUsage { recent_gpu_hours, gpu_hours, gpus: balance.gpus, ..OwnerUsage::default() });
        }
        for (owner, &queued) in self.work.queued.iter().filter(|(_, queued)| **queued > 0) {
            all.entry(owner).or_default().waiting = queued;
        }
        for Entry { job, terms } in self.work.active.values() {
            let usage = all.entry(&job.owner).or_default();
            if *job.state() == State::Pending {
                usage.gpus = usage.gpus.saturating_sub(terms.needs.amounts.gpus.into());
            }
            *if job.is_waiting() { &mut usage.waiting } else { &mut usage.running } += 1;
        }
        let named = |(owner, usage): (&str, _)| OwnerUsage {
            owner: owner.to_owned(),
            gpu_limit: self.limits.gpus_per_user,
            ..usage
        };
        let mut all: Vec<_> = all.into_iter().map(named).collect();
        all.sort_by(|a, b| a.recent_gpu_hours.total_cmp(&b.recent_gpu_hours));
        all
    }

    /// This alone can be asked during an outage.
    pub(crate) fn status(&self) -> DaemonStatus {
        let mut warnings: Vec<_> = self.store.warning.iter().cloned().chain(self.storage_warning()).collect();
        for member in self.listed() {
            let prefix = if self.is_standalone() { String::new() } else { format!("{}: ", member.offer.name) };
            let named = |warning: Warning| Warning { summary: format!("{prefix}{}", warning.summary), ..warning };
            warnings.extend(self.warnings_of(member).into_iter().map(named));
        }
        let in_touch = || self.listed().filter(|member| member.connected).map(|member| &member.offer);
        let pending = self.work.active.values().filter(|entry| *entry.job.state() == State::Pending).count();
        let own = self.own_node.as_ref().and_then(|name| self.nodes.get(name));
        DaemonStatus {
            pid: std::process::id(),
            version: api::VERSION.to_owned(),
            started_at: self.started_at,
            database: self.store.name().to_owned(),
            listen: None,
            url: None,
            shared: false,
            executor: own.map(|own| api::ExecutorInfo::of(&own.offer.capabilities)).unwrap_or_default(),
            standalone: self.is_standalone(),
            nodes: self.listed().map(|member| member.offer.name.clone()).collect(),
            max_parallel: in_touch().map(|node| node.settings.max_parallel).fold(0, usize::saturating_add),
            gpus: in_touch().map(|node| node.gpus.cards().len()).sum(),
            queued: self.work.queued.values().sum::<usize>() + pending,
            running: self.work.active.len() - pending,
            warnings,
        }
    }

    pub(super) fn storage_warning(&self) -> Option<Warning> {
        let trouble = self.outage.as_ref().map(ToString::to_string).or_else(|| self.trouble.clone())?;
        Some(Warning::new(
            WarningKind::Storage,
            format!("{trouble}; results are kept, and recorded as soon as that passes"),
        ))
    }

    fn describe(&self, member: &Member, now: Timestamp) -> NodeStatus {
        let Member { record, offer, connected, .. } = member;
        let vacancy = self.work.scheduler.vacancy(&offer.name).unwrap_or_default();
        let takes_jobs = self.state_of(member) == NodeState::Ready && offer.trouble.is_none();
        let is_own = self.own_node.as_ref() == Some(&offer.name);
        NodeStatus {
            name: offer.name.clone(),
            state: self.state_of(member),
            connected: *connected,
            last_seen: if is_own { now } else { record.last_seen },
            labels: offer.settings.labels.clone(),
            gpus: offer.gpus.cards().len(),
            free_gpus: vacancy.cards.iter().filter(|&&(is_free, _)| takes_jobs && is_free).count(),
            cpus: offer.cpus(),
            free_cpus: vacancy.cpus,
            memory: offer.memory,
            free_memory: vacancy.memory,
            jobs: self.work.on(&offer.name).map(|(entry, _)| entry.job.id).collect(),
            max_parallel: offer.settings.max_parallel,
            executor: api::ExecutorInfo::of(&offer.capabilities),
            host: offer.host.clone(),
            filesystem: offer.filesystem.clone(),
            version: offer.version.clone(),
            configured: record.node.settings.clone(),
            overrides: record.overrides.clone(),
            warnings: self.warnings_of(member),
            history: record.history.clone(),
        }
    }

    fn state_of(&self, member: &Member) -> NodeState {
        match member.record.mode {
            Mode::Open if member.connected => NodeState::Ready,
            Mode::Open => NodeState::Unreachable,
            Mode::Drained if self.work.on(&member.offer.name).next().is_some() => NodeState::Draining,
            Mode::Drained => NodeState::Drained,
            Mode::Stopped => NodeState::Stopped,
            Mode::Removed => NodeState::Removed,
        }
    }

    fn warnings_of(&self, member: &Member) -> Vec<Warning> {
        let node = &member.offer;
        let mut warnings: Vec<_> =
            node.trouble.iter().map(|trouble| Warning::new(WarningKind::Node, trouble)).collect();
        warnings.extend(node.health.warnings.iter().cloned());
        match &node.gpus {
            _ if node.is_cluster() => {}
            Gpus::Unknown(problem) => warnings.push(Warning::new(WarningKind::Driver, problem)),
            Gpus::Known(cards) => {
                let absent =
                    node.settings.gpus.iter().flatten().filter(|&&index| cards.iter().all(|it| it.index != index));
                warnings.extend(absent.map(|index| {
                    Warning::new(WarningKind::Gpus, format!("GPU {index} is allowed, but does not exist"))
                }));
            }
        }
        warnings.extend(member.strays(&self.work).filter(|stray| !stray.stop_ordered).map(|stray| {
            let external = node.external_scheduler().zip(stray.slurm.as_ref().and_then(|job| job.job_id));
            let cancel = external.map(|(scheduler, id)| format!("{} {id}", scheduler.backend.cancel_command()));
            let stop = cancel.or(stray.supervisor_pid.map(|pid| format!("kill {pid}")));
            let stop = stop.map(|command| format!(", and `{command}` stops it")).unwrap_or_default();
            let summary = format!(
                "a job that is not in the database still runs; its log is attempts/{}/log in the node's work \
                 folder{stop}",
                stray.id
            );
            Warning::new(WarningKind::UnknownJob, summary)
        }));
        warnings
    }
}
