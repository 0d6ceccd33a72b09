//! All that the Slurm executor asks of the world: the clock, the shared folders and Slurm's commands.

use std::io;
use std::path::PathBuf;
use std::time::Instant;

use trainyard_model::AttemptId;
use trainyard_model::sync::Assignment;
use trainyard_supervisor::Folder;
use trainyard_supervisor::slurm::{FolderSnapshot, SharedFolder};

use super::commands::{CommandError, Commands, LocalFuture, SlurmProgram};
use super::job::SubmissionNotes;
use super::programs::InstalledPrograms;
use super::request::OUTPUT_FILE;
use super::script;
use crate::event::{AgentEvent, Events};
use crate::executor::ExecutorEvent;
use crate::work_dir::WorkDir;

pub trait LoginNode: Commands {
    fn now(&self) -> Instant;

    fn sleep_until(&self, deadline: Instant) -> LocalFuture<'_, ()>;

    fn work_dir(&self) -> &WorkDir;

    fn assignment(&self, id: AttemptId) -> io::Result<Assignment>;

    fn read_notes(&self, id: AttemptId) -> io::Result<Option<SubmissionNotes>>;

    /// Records how far the attempt's `sbatch` has come, so that a restarted agent does not send it twice. When this
    /// returns, the notes and the attempt's spec would survive a power loss.
    fn write_notes(&self, id: AttemptId, notes: &SubmissionNotes) -> io::Result<()>;

    fn snapshot(&self, id: AttemptId) -> io::Result<FolderSnapshot>;

    /// Competes for the start marker, and returns whether it has won.
    fn bar_start(&self, id: AttemptId) -> io::Result<bool>;

    /// Returns what the batch script and Slurm have printed, as far as that can be read.
    fn batch_output(&self, id: AttemptId) -> String;

    /// Writes the batch script, and returns its path.
    fn write_script(&self, id: AttemptId, options: &[String]) -> io::Result<PathBuf>;

    fn publish(&self, event: ExecutorEvent);
}

pub(super) struct RealLoginNode {
    work_dir: WorkDir,
    programs: InstalledPrograms,
    events: Events,
}

impl RealLoginNode {
    pub(super) fn new(work_dir: WorkDir, events: Events) -> Self {
        Self { work_dir, programs: InstalledPrograms::default(), events }
    }

    fn folder(&self, id: AttemptId) -> io::Result<SharedFolder> {
        SharedFolder::open(&self.work_dir.attempt(id))
    }
}

impl Commands for RealLoginNode {
    fn run(&self, program: SlurmProgram, arguments: Vec<String>) -> LocalFuture<'_, Result<String, CommandError>> {
        self.programs.run(program, arguments)
    }
}

impl LoginNode for RealLoginNode {
    fn now(&self) -> Instant {
        Instant::now()
    }

    fn sleep_until(&self, deadline: Instant) -> LocalFuture<'_, ()> {
        Box::pin(tokio::time::sleep_until(deadline.into()))
    }

    fn work_dir(&self) -> &WorkDir {
        &self.work_dir
    }

    fn assignment(&self, id: AttemptId) -> io::Result<Assignment> {
        Folder::open(&self.work_dir.attempt(id))?.assignment()
    }

    fn read_notes(&self, id: AttemptId) -> io::Result<Option<SubmissionNotes>> {
        self.folder(id)?.read_notes()
    }

    fn write_notes(&self, id: AttemptId, notes: &SubmissionNotes) -> io::Result<()> {
        self.folder(id)?.write_notes(notes)
    }

    fn snapshot(&self, id: AttemptId) -> io::Result<FolderSnapshot> {
        self.folder(id)?.snapshot()
    }

    fn bar_start(&self, id: AttemptId) -> io::Result<bool> {
        self.folder(id)?.bar_start()
    }

    fn batch_output(&self, id: AttemptId) -> String {
        let bytes = std::fs::read(self.work_dir.attempt(id).join(OUTPUT_FILE)).unwrap_or_default();
        String::from_utf8_lossy(&bytes).into_owned()
    }

    fn write_script(&self, id: AttemptId, options: &[String]) -> io::Result<PathBuf> {
        let is_only_attempt = self.work_dir.unsettled()? == [id];
        let binary = script::provide_binary(&self.work_dir.root.join("bin"), is_only_attempt)?;
        script::write(&self.work_dir.attempt(id), &binary, options)
    }

    fn publish(&self, event: ExecutorEvent) {
        self.events.send(AgentEvent::Executor(event));
    }
}
