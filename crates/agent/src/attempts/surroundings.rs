//! All that the reconciler asks of the world, so that a simulation can stand in for a host.

use std::io;
use std::path::PathBuf;
use std::time::Duration;

use trainyard_model::job::{Ending, Start};
use trainyard_model::reading::Reading;
use trainyard_model::sync::{Assignment, AttemptReport};
use trainyard_model::{AttemptId, Signal};
use trainyard_supervisor::process::Identity;
use trainyard_supervisor::{Claim, Condition};

pub trait Surroundings {
    /// The attempts that have a folder.
    fn unsettled(&self) -> io::Result<Vec<AttemptId>>;

    /// Nothing if it has no folder.
    fn inspect(&self, id: AttemptId) -> io::Result<Option<Condition>>;

    fn assignment(&self, id: AttemptId) -> Option<Assignment>;

    /// What an earlier agent had read of its log.
    fn last_reading(&self, id: AttemptId) -> Reading;

    /// Puts the grant where its supervisor will look.
    fn grant(&mut self, assignment: &mut Assignment) -> io::Result<()>;

    /// Competes for the start marker. True means that it never ran and never will.
    fn withdraw(&mut self, id: AttemptId) -> io::Result<bool>;

    fn retire(&mut self, id: AttemptId, ending: Option<&Ending>, place: Option<Place>);

    /// Brings back a folder that was retired, if there is one.
    fn revive(&mut self, id: AttemptId) -> bool;

    fn signal(&mut self, supervisor: &Identity, signal: Signal);

    fn wait(&mut self, id: AttemptId, wait: Wait) -> io::Result<()>;

    /// Tells its supervisor to do without the hashes that it has yet to make.
    fn skip_hashes(&mut self, id: AttemptId);

    fn abort_fetch(&mut self, id: AttemptId);

    fn begin_reading(&mut self, id: AttemptId, start: Option<Start>) -> io::Result<()>;

    /// Its account is to follow.
    fn conclude_reading(&mut self, report: &AttemptReport);

    fn is_cluster(&self) -> bool;

    /// On a cluster, this takes over an attempt that has been granted.
    fn tell_cluster(&mut self, id: AttemptId, is_new: bool, is_to_stop: bool);
}

/// Each ends with an event for the reconciler.
#[derive(Debug)]
pub enum Wait {
    Pause(Duration),
    /// Until it has let go of the folder.
    Supervisor,
    /// Until they have been killed. The attempt is then lost.
    Survivors(Option<Box<Claim>>),
}

/// An attempt's work folder.
pub struct Place {
    pub(crate) owner: String,
    pub(crate) output_dir: PathBuf,
    pub(crate) is_new: bool,
}
