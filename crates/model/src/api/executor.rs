//! How the API's answers name a node's executor and an attempt's external job. Each back end has a field of its own.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Backend;
use crate::capabilities::Capabilities;
use crate::job::ExternalJob;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ExecutorInfo {
    /// The node hands its jobs to a Slurm cluster, whose GPUs, CPUs and memory are not counted here.
    slurm: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ExternalJobInfo {
    /// Set if the node is a cluster.
    slurm: Option<SlurmJob>,
}

/// An attempt as the cluster's own scheduler has it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
struct SlurmJob {
    /// The scheduler's id for it, once that has accepted it.
    job_id: Option<u32>,
    /// The compute node, once it has started.
    host: Option<String>,
    /// The scheduler's own mask of its cards, once it has started.
    gpus: Option<String>,
}

impl ExternalJobInfo {
    pub fn of(job: Option<&ExternalJob>) -> Self {
        match job.cloned() {
            Some(ExternalJob { backend: Backend::Slurm, job_id, host, gpus }) => {
                Self { slurm: Some(SlurmJob { job_id, host, gpus }) }
            }
            None => Self::default(),
        }
    }

    /// Returns the job that an external scheduler has for the attempt, if one has.
    pub fn job(&self) -> Option<ExternalJob> {
        let SlurmJob { job_id, host, gpus } = self.slurm.clone()?;
        Some(ExternalJob { backend: Backend::Slurm, job_id, host, gpus })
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
