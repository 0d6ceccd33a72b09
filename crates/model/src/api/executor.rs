//! How the API's answers name a node's executor, and what a client can conclude from that.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Run;
use crate::Backend;
use crate::capabilities::Capabilities;
use crate::job::ExternalJob;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ExecutorInfo {
    /// The node hands its jobs to a Slurm cluster, whose GPUs, CPUs and memory are not counted here.
    slurm: bool,
}

impl Run {
    /// Returns the job that an external scheduler has for this attempt. The field's name on the wire says which.
    pub fn external_job(&self) -> Option<(Backend, &ExternalJob)> {
        Some((Backend::Slurm, self.external.as_ref()?))
    }
}

impl ExecutorInfo {
    pub fn of(capabilities: &Capabilities) -> Self {
        match capabilities.external_scheduler.map(|scheduler| scheduler.backend) {
            Some(Backend::Slurm) => Self { slurm: true },
            None => Self { slurm: false },
        }
    }

    /// Returns the scheduler that places the node's jobs, unless ours does.
    pub fn cluster(self) -> Option<Backend> {
        self.slurm.then_some(Backend::Slurm)
    }

    pub fn is_cluster(self) -> bool {
        self.cluster().is_some()
    }
}
