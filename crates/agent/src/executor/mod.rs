//! The executors, each of which runs attempts in one kind of place.
//!
//! An executor owns liveness and stopping for its kind, because pids and locks do not cross machines. The rest of the
//! agent knows it only as an [`Executor`], and the server only by the [`Capabilities`] that it offers. A further one is
//! a folder here, a variant of [`ExecutorSettings`] with its table in the config, a
//! [`Backend`](trainyard_model::Backend), which has its words, and a `Cluster` in the sdk, which is its client's side.
//! `boundary_test.rs` lists every other place that names Slurm, among them the API's fields, and so every place that
//! needs a counterpart.
//!
//! Every attempt prepares on the agent's own host, so all executors share `supervisors` for that stage.

mod attempt;
#[cfg(test)]
mod boundary_test;
pub mod local;
mod settings;
pub mod slurm;
mod supervisors;

use std::io;

pub use attempt::LiveAttempt;
pub(crate) use attempt::{ReaderState, RunHistory};
pub use settings::ExecutorSettings;
use trainyard_model::capabilities::{Capabilities, ExecutorHealth};
use trainyard_model::job::{Ending, ExternalJob, NewTimeLimit, Start};
use trainyard_model::sync::{Assignment, Delay};
use trainyard_model::{AttemptId, BootId, Size};

use crate::host::{AgentHost, StartError};

/// No method may block for long, since all are called from the agent's loop.
pub trait Executor {
    /// Takes the settings of a config that was read again.
    fn configure(&mut self, settings: &ExecutorSettings);

    fn offer(&self) -> Offer;

    /// Takes over an attempt whose folder an earlier agent has left.
    fn adopt(&mut self, host: &mut dyn AgentHost, attempt: &mut LiveAttempt) -> Adoption;

    /// Starts a new attempt. One that has not been granted only prepares.
    fn start(
        &mut self,
        host: &mut dyn AgentHost,
        attempt: &mut LiveAttempt,
        assignment: &mut Assignment,
    ) -> Result<(), StartError>;

    /// Lets a prepared attempt run, if `can_start`. Returns `false` if the attempt has to be stopped instead.
    fn grant(&mut self, host: &mut dyn AgentHost, assignment: &mut Assignment, can_start: bool) -> bool;

    /// Brings the report of an unended attempt up to date, and sees to it that an event follows any further change.
    fn observe(&mut self, host: &mut dyn AgentHost, attempt: &mut LiveAttempt) -> io::Result<()>;

    /// Asks the attempt to stop. This is called after each observation until the attempt has ended.
    fn stop(&mut self, host: &mut dyn AgentHost, id: AttemptId);

    /// Gives a running attempt another time limit. The server orders that only for one whose start says that it takes it.
    fn set_time_limit(&mut self, _: &mut dyn AgentHost, _: AttemptId, _: NewTimeLimit) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

    /// Lets go of an attempt that the server has settled.
    fn forget(&mut self, host: &mut dyn AgentHost, id: AttemptId, ending: Option<&Ending>);
}

/// What an executor has for jobs, apart from cards.
#[derive(Clone, Debug)]
pub struct Offer {
    pub capabilities: Capabilities,
    /// This changes whenever unsynced start markers may have been lost. No attempt starts under a later one.
    pub boot_id: BootId,
    pub cores: u32,
    pub memory: Size,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Adoption {
    Adopted,
    /// Nothing has the folder. Only the server can tell whether it is of this boot, and so may still start.
    Unclaimed,
}

/// What an executor finds out in its own time.
#[derive(Clone, Debug)]
pub enum ExecutorEvent {
    Observed(AttemptId, Box<Observation>),
    Health(ExecutorHealth),
}

/// The state of an attempt that an external scheduler has.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Observation {
    pub job: Option<ExternalJob>,
    pub delay: Option<Delay>,
    pub start: Option<Start>,
    pub winding_down: bool,
    pub ending: Option<Ending>,
}
