//! The real host: the attempt folders, and the processes, threads and tasks that work for the attempts.

use std::collections::BTreeMap;
use std::sync::mpsc;
use std::time::{Duration, SystemTime};
use std::{fs, io, thread};

use tokio::task::AbortHandle;
use trainyard_model::job::{Ending, NewTimeLimit, Start};
use trainyard_model::reading::AttemptReading;
use trainyard_model::sync::{Assignment, AttemptReport};
use trainyard_model::{AttemptId, Signal};
use trainyard_supervisor::process::{self, ProcessIdentity};
use trainyard_supervisor::{
    AttemptRegistry, Folder, FolderState, StartRecord, clear_preparation, kill_survivors, outputs,
};

use super::launcher::SupervisorLauncher;
use super::{AgentHost, StartError, WatchUntil, Workspace};
use crate::error::RETRY_PAUSE;
use crate::event::{AgentEvent, Events};
use crate::reading::{self, CardSample, ReaderMessage};
use crate::work_dir::WorkDir;

pub(crate) struct LinuxHost {
    work_dir: WorkDir,
    events: Events,
    readers: BTreeMap<AttemptId, mpsc::Sender<ReaderMessage>>,
    pub(crate) launcher: SupervisorLauncher,
    pub(crate) fetches: BTreeMap<AttemptId, AbortHandle>,
}

impl LinuxHost {
    pub(crate) fn new(work_dir: WorkDir, events: Events) -> Self {
        let launcher = SupervisorLauncher::new(events.clone());
        Self { work_dir, events, readers: BTreeMap::new(), launcher, fetches: BTreeMap::new() }
    }

    pub(crate) fn send_card_samples(&self, samples_of: impl Fn(AttemptId) -> Vec<CardSample>, idle_after: Duration) {
        for (&id, reader) in &self.readers {
            let samples = samples_of(id);
            if !samples.is_empty() {
                log_failure("reach a reader", reader.send(ReaderMessage::Cards { samples, idle_after }));
            }
        }
    }

    fn folder(&self, id: AttemptId) -> io::Result<Folder> {
        Folder::open(&self.work_dir.attempt(id))
    }

    fn on_a_thread(&self, work: impl FnOnce() -> AgentEvent + Send + 'static) -> io::Result<()> {
        let events = self.events.clone();
        thread::Builder::new().spawn(move || events.send(work())).map(drop)
    }
}

impl AgentHost for LinuxHost {
    fn unsettled(&self) -> io::Result<Vec<AttemptId>> {
        self.work_dir.unsettled()
    }

    fn create_folder(&mut self, assignment: &Assignment) -> Result<(), StartError> {
        let path = self.work_dir.attempt(assignment.id);
        Folder::create(&path, assignment).map(drop).map_err(|source| StartError::Folder { path, source })
    }

    fn launch_supervisor(&mut self, id: AttemptId) -> Result<(), StartError> {
        self.launcher.launch(id, &self.work_dir.attempt(id)).map_err(StartError::Supervisor)
    }

    fn inspect(&self, id: AttemptId) -> io::Result<Option<FolderState>> {
        match self.folder(id) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            folder => folder?.inspect().map(Some),
        }
    }

    fn assignment(&self, id: AttemptId) -> Option<Assignment> {
        self.folder(id).and_then(|folder| folder.assignment()).ok()
    }

    fn write_grant(&mut self, assignment: &mut Assignment) -> io::Result<()> {
        let folder = self.folder(assignment.id)?;
        let prepared = folder.assignment()?.local;
        assignment.local.inputs = prepared.inputs;
        assignment.local.in_place = prepared.in_place;
        folder.replace_assignment(assignment)
    }

    fn withdraw(&mut self, id: AttemptId) -> io::Result<bool> {
        let prepared = self.assignment(id).filter(|assignment| assignment.spec.has_preparation());
        let is_withdrawn = self.folder(id)?.withdraw()?;
        if is_withdrawn && let Some(assignment) = prepared {
            if assignment.has_new_folder {
                log_failure("remove an unused output folder", fs::remove_dir(&assignment.output_dir));
            }
            // A supervisor that has died has left its `wait_for` line or its build running.
            log_failure("end a preparation", thread::Builder::new().spawn(move || clear_preparation(&assignment)));
        }
        Ok(is_withdrawn)
    }

    fn remove_folder(&mut self, id: AttemptId) {
        log_failure("remove the attempt's folder", fs::remove_dir_all(self.work_dir.attempt(id)));
    }

    fn archive(&mut self, id: AttemptId, ending: Option<&Ending>, workspace: Option<Workspace>) {
        if matches!(ending, Some(Ending::Withdrawn | Ending::StoppedInPreparation))
            && let Some(Workspace { owner, output_dir, is_new: true }) = workspace
        {
            tokio::task::spawn_blocking(move || outputs::discard_work(&owner, &output_dir));
        }
        self.readers.remove(&id);
        // Most attempts have no such file.
        let _ = fs::remove_file(outputs::metrics_file(&self.work_dir.outputs, id));
        // An attempt that was lost could not do this itself.
        AttemptRegistry::of(&self.work_dir.outputs).unregister(id);
        let inputs = outputs::inputs_folder(&self.work_dir.outputs, id);
        if inputs.exists() {
            tokio::task::spawn_blocking(|| log_failure("remove an attempt's inputs", fs::remove_dir_all(inputs)));
        }
        // A folder that stays behind is reported again after a restart, and settled again.
        let moved = self.folder(id).and_then(|folder| folder.retire(&self.work_dir.settled(id)));
        log_failure("archive the attempt's folder", moved);
    }

    fn unarchive(&mut self, id: AttemptId) -> bool {
        fs::rename(self.work_dir.settled(id), self.work_dir.attempt(id)).is_ok()
    }

    fn signal(&mut self, supervisor: &ProcessIdentity, signal: Signal) {
        supervisor.signal(signal);
    }

    fn watch(&mut self, id: AttemptId, until: WatchUntil) -> io::Result<()> {
        match until {
            WatchUntil::Elapsed(pause) => {
                self.events.send_after(pause, AgentEvent::WatchEnded(id));
                Ok(())
            }
            WatchUntil::SupervisorGone => {
                let folder = self.folder(id)?;
                self.on_a_thread(move || {
                    if folder.wait_for_supervisor().is_err() {
                        thread::sleep(RETRY_PAUSE);
                    }
                    AgentEvent::WatchEnded(id)
                })
            }
            WatchUntil::SurvivorsKilled(start_record) => {
                let summary = why_lost(start_record.as_deref())?;
                self.on_a_thread(move || {
                    kill_survivors(id, start_record.as_deref());
                    AgentEvent::Lost(id, summary)
                })
            }
        }
    }

    fn skip_hashes(&mut self, id: AttemptId) {
        if let Err(error) = self.folder(id).and_then(|folder| folder.skip_hashes()) {
            tracing::warn!("cannot end the hashing of attempt {id}: {error}");
        }
    }

    fn write_time_limit(&mut self, id: AttemptId, limit: NewTimeLimit) -> io::Result<()> {
        self.folder(id)?.write_time_limit(limit)
    }

    fn abort_fetch(&mut self, id: AttemptId) {
        if let Some(fetch) = self.fetches.remove(&id) {
            fetch.abort();
        }
    }

    fn last_reading(&self, id: AttemptId) -> AttemptReading {
        reading::snapshot(&self.work_dir.attempt(id))
    }

    fn start_reader(&mut self, id: AttemptId, start: Option<Start>) -> io::Result<()> {
        let start = start.unwrap_or_else(|| Start::new(SystemTime::now().into(), 0));
        self.readers.insert(id, reading::start(id, &self.work_dir, start, self.events.clone())?);
        Ok(())
    }

    fn finish_reader(&mut self, report: &AttemptReport) {
        if let Some(reader) = self.readers.remove(&report.id) {
            log_failure("reach a reader", reader.send(ReaderMessage::Ended(report.clone().into())));
        }
    }
}

fn why_lost(start_record: Option<&StartRecord>) -> io::Result<&'static str> {
    Ok(match start_record {
        Some(start_record) if start_record.supervisor.boot_id == *process::boot_id()? => {
            "its supervisor died, so its exit status is unknown"
        }
        Some(_) => "the host restarted before it ended",
        None => "the host restarted, or the attempt's folder was removed, before it ended",
    })
}

/// Logs the failure of a step that the agent can do without.
fn log_failure<T>(step: &str, result: Result<T, impl std::fmt::Display>) {
    if let Err(error) = result {
        tracing::debug!("cannot {step}: {error}");
    }
}
