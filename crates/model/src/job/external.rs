//! Attempts that an external scheduler runs: how it knows them, and how it ends them.

use serde::{Deserialize, Serialize};

use super::{Failure, FailurePhase};
use crate::{Backend, FailureKind};

/// An attempt as the cluster's own scheduler has it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ExternalJob {
    pub backend: Backend,
    /// The scheduler's id for it, once that has accepted it.
    pub job_id: Option<u32>,
    /// The compute node, once it has started.
    pub host: Option<String>,
    /// The scheduler's own mask of its cards, once it has started.
    pub gpus: Option<String>,
}

impl ExternalJob {
    /// A job that `backend` has yet to accept.
    pub fn new(backend: Backend) -> Self {
        Self { backend, job_id: None, host: None, gpus: None }
    }

    /// `4711 on gpu-07`.
    pub fn place(&self) -> Option<String> {
        let id = self.job_id?;
        Some(self.host.as_ref().map_or_else(|| id.to_string(), |host| format!("{id} on {host}")))
    }
}

/// Which external scheduler has ended a job, and why.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ExternalEnding {
    pub backend: Backend,
    pub cause: ExternalCause,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ExternalCause {
    Cancelled,
    Timeout,
    Preempted,
    NodeFailure,
    OutOfMemory,
}

impl ExternalEnding {
    pub(super) fn failure(self, phase: FailurePhase) -> Failure {
        let Self { backend, cause } = self;
        match cause {
            ExternalCause::Cancelled => {
                let summary =
                    format!("cancelled in {backend}, by {} or by an administrator", backend.words().cancel_command);
                Failure::new(FailureKind::ExternalCancel, summary, phase)
            }
            ExternalCause::Timeout => {
                Failure::new(FailureKind::Timeout, format!("reached its time limit in {backend}"), phase)
                    .with_remedy("that limit includes the grace; --requeue with --checkpoint carries a job past it")
            }
            ExternalCause::Preempted => {
                let summary = format!("{backend} took its allocation away for another job");
                Failure::new(FailureKind::Preempted, summary, phase)
            }
            ExternalCause::NodeFailure => Failure::new(FailureKind::NodeFailed, "its compute node failed", phase),
            ExternalCause::OutOfMemory => {
                let summary = format!("{backend} killed it for using more memory than it had asked for");
                Failure::new(FailureKind::HostOom, summary, phase).with_remedy("raise --memory")
            }
        }
    }
}
