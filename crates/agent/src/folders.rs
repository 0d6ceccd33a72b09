//! The reconciler's real surroundings: the attempt folders, and the threads and tasks that work for the attempts.

use std::collections::BTreeMap;
use std::sync::mpsc;
use std::time::{Duration, SystemTime};
use std::{fs, io, thread};

use tokio::task::AbortHandle;
use trainyard_model::job::{Ending, Start};
use trainyard_model::reading::Reading;
use trainyard_model::sync::{Assignment, AttemptReport};
use trainyard_model::{AttemptId, Signal};
use trainyard_supervisor::process::{self, Identity};
use trainyard_supervisor::{Claim, Condition, Folder, Peers, clear_preparation, kill_survivors, outputs};

use crate::attempts::{Place, Surroundings, Wait};
use crate::reading::{self, CardSample, Message};
use crate::slurm::Slurm;
use crate::{Event, Events, RETRY, WorkDir};

pub(crate) struct Folders {
    work_dir: WorkDir,
    slurm: Option<Slurm>,
    events: Events,
    readers: BTreeMap<AttemptId, mpsc::Sender<Message>>,
    pub(crate) fetches: BTreeMap<AttemptId, AbortHandle>,
}

impl Folders {
    pub(crate) fn new(work_dir: WorkDir, slurm: Option<Slurm>, events: Events) -> Self {
        Self { work_dir, slurm, events, readers: BTreeMap::new(), fetches: BTreeMap::new() }
    }

    pub(crate) fn sample_cards(&self, samples: impl Fn(AttemptId) -> Vec<CardSample>, idle_after: Duration) {
        for (samples, reader) in self.readers.iter().map(|(&id, reader)| (samples(id), reader)) {
            let _ = (!samples.is_empty()).then(|| reader.send(Message::Cards(samples, idle_after)));
        }
    }

    fn folder(&self, id: AttemptId) -> io::Result<Folder> {
        Folder::open(&self.work_dir.attempt(id))
    }

    fn on_a_thread(&self, work: impl FnOnce() -> Event + Send + 'static) -> io::Result<()> {
        let events = self.events.clone();
        thread::Builder::new().spawn(move || drop(events.send(work()))).map(drop)
    }
}

impl Surroundings for Folders {
    fn unsettled(&self) -> io::Result<Vec<AttemptId>> {
        self.work_dir.unsettled()
    }

    fn inspect(&self, id: AttemptId) -> io::Result<Option<Condition>> {
        match self.folder(id) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            folder => folder?.inspect().map(Some),
        }
    }

    fn assignment(&self, id: AttemptId) -> Option<Assignment> {
        self.folder(id).and_then(|folder| folder.assignment()).ok()
    }

    fn last_reading(&self, id: AttemptId) -> Reading {
        reading::snapshot(&self.work_dir.attempt(id))
    }

    fn grant(&mut self, assignment: &mut Assignment) -> io::Result<()> {
        let folder = self.folder(assignment.id)?;
        let prepared = folder.assignment()?.local;
        assignment.local.inputs = prepared.inputs;
        assignment.local.in_place = prepared.in_place;
        folder.replace_assignment(assignment)
    }

    fn withdraw(&mut self, id: AttemptId) -> io::Result<bool> {
        let prepared = self.assignment(id).filter(|assignment| assignment.spec.has_preparation());
        let is_withdrawn = self.folder(id)?.withdraw()?;
        if let Some(assignment) = prepared.filter(|_| is_withdrawn) {
            let _ = assignment.has_new_folder.then(|| fs::remove_dir(&assignment.output_dir));
            // A supervisor that has died has left its `wait_for` line or its build running.
            let _ = thread::Builder::new().spawn(move || clear_preparation(&assignment));
        }
        Ok(is_withdrawn)
    }

    fn retire(&mut self, id: AttemptId, ending: Option<&Ending>, place: Option<Place>) {
        if let (Some(Ending::Withdrawn | Ending::CalledOff), Some(Place { owner, output_dir, is_new: true })) =
            (ending, place)
        {
            tokio::task::spawn_blocking(move || outputs::discard_work(&owner, &output_dir));
        }
        if ending == Some(&Ending::Withdrawn) && self.slurm.is_some() {
            let _ = fs::remove_dir_all(self.work_dir.attempt(id));
        }
        self.readers.remove(&id);
        let _ = fs::remove_file(outputs::metrics_file(&self.work_dir.outputs, id));
        // An attempt that was lost could not do this itself.
        Peers::of(&self.work_dir.outputs).leave(id);
        let inputs = outputs::inputs_folder(&self.work_dir.outputs, id);
        if inputs.exists() {
            tokio::task::spawn_blocking(|| fs::remove_dir_all(inputs));
        }
        // A folder that stays behind is reported again after a restart, and settled again.
        let _ = self.folder(id).and_then(|folder| folder.retire(&self.work_dir.settled(id)));
    }

    fn revive(&mut self, id: AttemptId) -> bool {
        fs::rename(self.work_dir.settled(id), self.work_dir.attempt(id)).is_ok()
    }

    fn signal(&mut self, supervisor: &Identity, signal: Signal) {
        supervisor.signal(signal);
    }

    fn wait(&mut self, id: AttemptId, wait: Wait) -> io::Result<()> {
        match wait {
            Wait::Pause(pause) => {
                let events = self.events.clone();
                tokio::spawn(async move {
                    tokio::time::sleep(pause).await;
                    let _ = events.send(Event::WatchEnded(id));
                });
                Ok(())
            }
            Wait::Supervisor => {
                let folder = self.folder(id)?;
                self.on_a_thread(move || {
                    folder.wait_for_supervisor().unwrap_or_else(|_| thread::sleep(RETRY));
                    Event::WatchEnded(id)
                })
            }
            Wait::Survivors(claim) => {
                let summary = why_lost(claim.as_deref())?;
                self.on_a_thread(move || {
                    kill_survivors(id, claim.as_deref());
                    Event::Lost(id, summary)
                })
            }
        }
    }

    fn skip_hashes(&mut self, id: AttemptId) {
        if let Err(error) = self.folder(id).and_then(|folder| folder.skip_hashes()) {
            tracing::warn!("cannot end the hashing of attempt {id}: {error}");
        }
    }

    fn abort_fetch(&mut self, id: AttemptId) {
        self.fetches.remove(&id).inspect(AbortHandle::abort);
    }

    fn begin_reading(&mut self, id: AttemptId, start: Option<Start>) -> io::Result<()> {
        let start = start.unwrap_or_else(|| Start::new(SystemTime::now().into(), 0));
        self.readers.insert(id, reading::start(id, &self.work_dir, start, self.events.clone())?);
        Ok(())
    }

    fn conclude_reading(&mut self, report: &AttemptReport) {
        self.readers.remove(&report.id).map(|reader| reader.send(Message::Ended(report.clone().into())));
    }

    fn is_cluster(&self) -> bool {
        self.slurm.is_some()
    }

    fn tell_cluster(&mut self, id: AttemptId, is_new: bool, is_to_stop: bool) {
        let Some(slurm) = &self.slurm else { return };
        is_new.then(|| slurm.follow(id));
        is_to_stop.then(|| slurm.stop(id));
    }
}

fn why_lost(claim: Option<&Claim>) -> io::Result<&'static str> {
    Ok(match claim {
        Some(claim) if claim.supervisor.boot_id == *process::boot_id()? => {
            "its supervisor died, so its exit status is unknown"
        }
        Some(_) => "the host restarted before it ended",
        None => "the host restarted, or the attempt's folder was removed, before it ended",
    })
}
