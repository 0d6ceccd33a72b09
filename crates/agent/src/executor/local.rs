//! The executor that runs jobs on the agent's own host, on the cards that our scheduler assigns.

use std::io;
use std::num::NonZero;

use trainyard_model::capabilities::Capabilities;
use trainyard_model::job::{Ending, NewTimeLimit};
use trainyard_model::sync::Assignment;
use trainyard_model::{AttemptId, BootId, Size};
use trainyard_supervisor::process;

use super::supervisors::Supervisors;
use super::{Adoption, Executor, ExecutorSettings, LiveAttempt, Offer};
use crate::host::{AgentHost, StartError};

#[derive(Clone, Copy, Debug, Default)]
pub struct LocalSettings {
    /// Jobs are held to their `cpus` and `memory`.
    pub enforce_limits: bool,
    pub has_podman: bool,
}

pub struct LocalExecutor {
    settings: LocalSettings,
    boot_id: BootId,
    cores: u32,
    memory: Size,
    supervisors: Supervisors,
}

impl LocalExecutor {
    pub fn new(settings: LocalSettings, boot_id: BootId, cores: u32, memory: Size) -> Self {
        Self { settings, boot_id, cores, memory, supervisors: Supervisors::default() }
    }

    pub(super) fn on_this_host(settings: LocalSettings) -> io::Result<Self> {
        let cores = std::thread::available_parallelism().map_or(1, NonZero::get).try_into().unwrap_or(u32::MAX);
        Ok(Self::new(settings, process::boot_id()?.clone(), cores, Size(trainyard_supervisor::host::memory()?)))
    }
}

impl Executor for LocalExecutor {
    fn configure(&mut self, settings: &ExecutorSettings) {
        if let ExecutorSettings::Local(settings) = settings {
            self.settings = *settings;
        }
    }

    fn offer(&self) -> Offer {
        Offer {
            capabilities: Capabilities { runs_containers: self.settings.has_podman, ..Capabilities::default() },
            boot_id: self.boot_id.clone(),
            cores: self.cores,
            memory: self.memory,
        }
    }

    fn adopt(&mut self, host: &mut dyn AgentHost, attempt: &mut LiveAttempt) -> Adoption {
        Supervisors::adopt(host, attempt)
    }

    fn start(
        &mut self,
        host: &mut dyn AgentHost,
        attempt: &mut LiveAttempt,
        assignment: &mut Assignment,
    ) -> Result<(), StartError> {
        assignment.local.enforce_limits = self.settings.enforce_limits;
        Supervisors::launch(host, attempt, assignment)
    }

    fn grant(&mut self, host: &mut dyn AgentHost, assignment: &mut Assignment, can_start: bool) -> bool {
        assignment.local.enforce_limits = self.settings.enforce_limits;
        self.supervisors.grant(host, assignment, can_start)
    }

    fn observe(&mut self, host: &mut dyn AgentHost, attempt: &mut LiveAttempt) -> io::Result<()> {
        self.supervisors.observe(host, attempt)
    }

    fn stop(&mut self, host: &mut dyn AgentHost, id: AttemptId) {
        self.supervisors.stop(host, id);
    }

    fn set_time_limit(&mut self, host: &mut dyn AgentHost, id: AttemptId, limit: NewTimeLimit) -> io::Result<()> {
        self.supervisors.set_time_limit(host, id, limit)
    }

    fn forget(&mut self, _: &mut dyn AgentHost, id: AttemptId, _: Option<&Ending>) {
        self.supervisors.forget(id);
    }
}
