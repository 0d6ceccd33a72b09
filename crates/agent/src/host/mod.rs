//! All that the reconciler and the executors ask of the agent's own host: the attempt folders, supervisors, and the
//! threads that read logs. It is a trait so that a simulation can stand in for a host.

pub(crate) mod launcher;
mod linux;

use std::io;
use std::path::PathBuf;
use std::time::Duration;

pub(crate) use linux::LinuxHost;
use trainyard_model::job::{Ending, NewTimeLimit, Start};
use trainyard_model::reading::AttemptReading;
use trainyard_model::sync::{Assignment, AttemptReport};
use trainyard_model::{AttemptId, Signal};
use trainyard_supervisor::process::ProcessIdentity;
use trainyard_supervisor::{FolderState, StartRecord};

pub trait AgentHost {
    /// Lists the attempts that have a folder and have not been settled.
    fn unsettled(&self) -> io::Result<Vec<AttemptId>>;

    fn create_folder(&mut self, assignment: &Assignment) -> Result<(), StartError>;

    /// Gives the attempt's folder to a supervisor, whose notices and end then come as events.
    fn launch_supervisor(&mut self, id: AttemptId) -> Result<(), StartError>;

    /// Returns `None` if the attempt has no folder.
    fn inspect(&self, id: AttemptId) -> io::Result<Option<FolderState>>;

    fn assignment(&self, id: AttemptId) -> Option<Assignment>;

    /// Puts the grant where the attempt's supervisor will look for it.
    fn write_grant(&mut self, assignment: &mut Assignment) -> io::Result<()>;

    /// Competes for the start marker. `true` means that the attempt never ran and never will.
    fn withdraw(&mut self, id: AttemptId) -> io::Result<bool>;

    fn remove_folder(&mut self, id: AttemptId);

    /// Moves the folder of a settled attempt out of the way, and deletes what it no longer needs.
    fn archive(&mut self, id: AttemptId, ending: Option<&Ending>, workspace: Option<Workspace>);

    /// Brings back a folder that was archived, and returns whether there was one.
    fn unarchive(&mut self, id: AttemptId) -> bool;

    fn signal(&mut self, supervisor: &ProcessIdentity, signal: Signal);

    fn watch(&mut self, id: AttemptId, until: WatchUntil) -> io::Result<()>;

    /// Tells the attempt's supervisor to do without the hashes that it has yet to make.
    fn skip_hashes(&mut self, id: AttemptId);

    /// Puts the limit where the attempt's supervisor will look for it.
    fn write_time_limit(&mut self, id: AttemptId, limit: NewTimeLimit) -> io::Result<()>;

    fn abort_fetch(&mut self, id: AttemptId);

    /// Returns what an earlier agent had read of the attempt's log.
    fn last_reading(&self, id: AttemptId) -> AttemptReading;

    fn start_reader(&mut self, id: AttemptId, start: Option<Start>) -> io::Result<()>;

    /// Has the reader finish the log. The attempt's final report then comes as an event.
    fn finish_reader(&mut self, report: &AttemptReport);
}

/// What a watch waits for. Each ends with an event for the reconciler.
#[derive(Debug)]
pub enum WatchUntil {
    Elapsed(Duration),
    /// The supervisor has let go of the folder's lock. This needs no pid, and works on any kernel.
    SupervisorGone,
    /// The processes of a dead supervisor have been killed. The attempt is then lost.
    SurvivorsKilled(Option<Box<StartRecord>>),
}

/// The private copy of code and data that an attempt has beside its output folder.
pub struct Workspace {
    pub(crate) owner: String,
    pub(crate) output_dir: PathBuf,
    /// No earlier attempt of the job has had it.
    pub(crate) is_new: bool,
}

/// Why the node cannot start an attempt, through no fault of the job.
#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error("cannot write {}: {source}", path.display())]
    Folder { path: PathBuf, source: io::Error },
    #[error("cannot start a supervisor: {0}")]
    Supervisor(#[source] io::Error),
}
