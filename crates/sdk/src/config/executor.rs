//! The choice of a node's executor, and what in the config depends on it.

use std::path::PathBuf;

use trainyard_model::NodeName;

use super::Config;
use crate::cluster::{Cluster, slurm};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ExecutorKind {
    Local,
    Slurm,
}

impl ExecutorKind {
    pub const ALL: [Self; 2] = [Self::Local, Self::Slurm];

    /// Returns the executor that the flags of `daemon start` or `agent` choose.
    pub fn from_flags(slurm: bool) -> Self {
        if slurm { Self::Slurm } else { Self::Local }
    }

    /// Returns the cluster to which this executor hands its jobs, unless it runs them itself.
    pub fn cluster(self) -> Option<&'static Cluster> {
        match self {
            Self::Local => None,
            Self::Slurm => Some(&slurm::CLUSTER),
        }
    }

    /// Returns the flag of `daemon start` that chooses this executor, whichever was chosen before.
    pub fn daemon_flag(self) -> &'static str {
        match self {
            Self::Local => "--slurm=false",
            Self::Slurm => "--slurm=true",
        }
    }

    /// Says whether the config has a table that only this executor reads.
    pub(crate) fn has_table_in(self, config: &Config) -> bool {
        match self {
            Self::Local => false,
            Self::Slurm => config.has_slurm,
        }
    }

    /// Says whether the jobs run on other hosts than the agent's.
    pub fn is_cluster(self) -> bool {
        self.cluster().is_some()
    }

    /// Returns the work folder of `node`, if the config places it.
    pub fn configured_work_dir(self, config: &Config, node: &NodeName) -> Option<PathBuf> {
        match self {
            Self::Local => config.work_dir.clone(),
            // Several hosts may share the work folder of a cluster, so each node has its own in there.
            Self::Slurm => Some(config.slurm_work_dir.as_ref()?.join(&node.0)),
        }
    }
}
