//! What clients see of the nodes, their cards and the server itself.

use trainyard_model::api::{self, DaemonStatus, GpuStatus, NodeState, NodeStatus};
use trainyard_model::node::{Gpus, Mode};
use trainyard_model::{NodeName, Remark, Timestamp};

use super::Engine;
use super::nodes::Member;
use crate::Error;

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
            let (state, node_state) = (member.state(&self.work), self.state_of(member));
            for card in state.node.gpus.cards() {
                let job = state.holder_of(card).and_then(|holder| holder.job);
                let job_name = job.map(|job| self.store.spec(job)).transpose()?.flatten().map(|spec| spec.name);
                let (node, free) = (state.node.name.clone(), state.is_free(card) && node_state == NodeState::Ready);
                statuses.push(GpuStatus { node, node_state, card: card.clone(), free, job, job_name });
            }
        }
        Ok(statuses)
    }

    /// This alone can be asked during an outage.
    pub(crate) fn status(&self) -> DaemonStatus {
        let mut warnings: Vec<_> = self.store.warning.iter().cloned().chain(self.storage_warning()).collect();
        for member in self.listed() {
            let prefix = if self.is_standalone() { String::new() } else { format!("{}: ", member.offer.name) };
            let named = |warning: Remark| Remark { summary: format!("{prefix}{}", warning.summary), ..warning };
            warnings.extend(self.warnings_of(member).into_iter().map(named));
        }
        let in_touch = || self.listed().filter(|member| member.connected).map(|member| &member.offer);
        DaemonStatus {
            pid: std::process::id(),
            version: api::VERSION.to_owned(),
            started_at: self.started_at,
            database: self.store.name().to_owned(),
            listen: None,
            url: None,
            shared: false,
            standalone: self.is_standalone(),
            nodes: self.listed().map(|member| member.offer.name.clone()).collect(),
            max_parallel: in_touch().map(|node| node.settings.max_parallel).fold(0, usize::saturating_add),
            gpus: in_touch().map(|node| node.gpus.cards().len()).sum(),
            queued: self.work.queue.len() + self.work.paused.len(),
            running: self.work.active.len(),
            warnings,
        }
    }

    pub(super) fn storage_warning(&self) -> Option<Remark> {
        let trouble = self.outage.as_ref().map(ToString::to_string).or_else(|| self.trouble.clone())?;
        Some(Remark::new("storage", format!("{trouble}; results are kept, and recorded as soon as that passes")))
    }

    fn listed(&self) -> impl Iterator<Item = &Member> {
        self.nodes.values().filter(|member| member.record.mode != Mode::Removed)
    }

    fn describe(&self, member: &Member, now: Timestamp) -> NodeStatus {
        let Member { record, offer, connected, .. } = member;
        let state = member.state(&self.work);
        let is_own = self.own_node.as_ref() == Some(&offer.name);
        NodeStatus {
            name: offer.name.clone(),
            state: self.state_of(member),
            connected: *connected,
            last_seen: if is_own { now } else { record.last_seen },
            labels: offer.settings.labels.clone(),
            gpus: offer.gpus.cards().len(),
            free_gpus: offer.gpus.cards().iter().filter(|card| state.takes_jobs() && state.is_free(card)).count(),
            jobs: self.work.on(&offer.name).map(|(entry, _)| entry.job.id).collect(),
            max_parallel: offer.settings.max_parallel,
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

    fn warnings_of(&self, member: &Member) -> Vec<Remark> {
        let node = &member.offer;
        let mut warnings: Vec<_> = node.trouble.iter().map(|trouble| Remark::new("node", trouble)).collect();
        match &node.gpus {
            Gpus::Unknown(problem) => warnings.push(Remark::new("driver", problem)),
            Gpus::Known(cards) => {
                let absent =
                    node.settings.gpus.iter().flatten().filter(|&&index| cards.iter().all(|it| it.index != index));
                warnings.extend(
                    absent.map(|index| Remark::new("gpus", format!("GPU {index} is allowed, but does not exist"))),
                );
            }
        }
        warnings.extend(member.strays(&self.work).filter(|stray| !stray.stop_ordered).map(|stray| {
            let stop = stray.supervisor_pid.map(|pid| format!(", and `kill {pid}` stops it")).unwrap_or_default();
            let summary =
                format!("a job that is not in the database still runs; its log is attempts/{}/log in the node's work folder{stop}", stray.id);
            Remark::new("unknown_job", summary)
        }));
        warnings
    }
}
