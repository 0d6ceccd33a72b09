//! Reconciling one attempt with its folder. Whatever happens to an attempt, the response is [`Attempt::look`].

use std::io;
use std::path::PathBuf;
use std::sync::mpsc;
use std::time::{Duration, SystemTime};

use tokio::task::AbortHandle;
use trainyard_model::job::{Ending, Start};
use trainyard_model::sync::{Assignment, AttemptReport};
use trainyard_model::{AttemptId, JobId, Signal, Size};
use trainyard_supervisor::process::{self, Identity};
use trainyard_supervisor::{Claim, Condition, Folder, Preparing, clear_preparation, kill_survivors};

use crate::reading::{self, Message};
use crate::slurm::Slurm;
use crate::{Event, Events, RETRY, WorkDir};

/// How long a supervisor that is not our child may take between two steps of its claim.
const MOMENT: Duration = Duration::from_millis(10);

pub(super) struct Surroundings {
    pub(super) work_dir: WorkDir,
    /// On a cluster.
    pub(super) slurm: Option<Slurm>,
    pub(super) events: Events,
}

pub(super) struct Attempt {
    pub(super) report: AttemptReport,
    pub(super) history: History,
    /// Something is waiting on this attempt's behalf, and will send an event.
    pub(super) watched: bool,
    /// Until it has been told to stop.
    pub(super) supervisor: Option<Identity>,
    pub(super) reader: Reader,
    /// Its job, and its share of each card. Absent if its folder cannot be read.
    pub(super) booking: Option<(JobId, Option<Size>)>,
    /// Set if it has a work folder.
    pub(super) place: Option<Place>,
    pub(super) is_granted: bool,
    /// While what it needs from the server is on its way. It has no supervisor yet.
    pub(super) fetch: Option<AbortHandle>,
    custody: Custody,
}

pub(super) struct Place {
    pub(super) owner: String,
    pub(super) output_dir: PathBuf,
    pub(super) is_new: bool,
}

/// Who knows whether it lives, and can stop it.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Custody {
    Ours,
    Slurms { is_told_to_stop: bool },
}

pub(super) enum Reader {
    NotStarted,
    Following(mpsc::Sender<Message>),
    Concluding,
}

/// What is known beyond the folder. It decides between handing an attempt back and calling it lost.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum History {
    /// The server has seen no start, within this boot.
    Fresh,
    /// A supervisor was given the folder, so only an intact folder can show that nothing ran.
    Launched,
    MayHaveRun,
}

impl Attempt {
    pub(super) fn new(id: AttemptId) -> Self {
        Self {
            report: AttemptReport::new(id),
            history: History::Fresh,
            watched: false,
            supervisor: None,
            reader: Reader::NotStarted,
            booking: None,
            place: None,
            is_granted: false,
            fetch: None,
            custody: Custody::Ours,
        }
    }

    pub(super) fn note_assignment(&mut self, assignment: &Assignment) {
        self.report.gpus = assignment.gpus.iter().map(|gpu| gpu.uuid.clone()).collect();
        (self.booking, self.is_granted) = (Some((assignment.job, assignment.spec.vram)), assignment.is_granted);
        self.place = assignment.spec.has_supplies().then(|| Place {
            owner: assignment.owner.clone(),
            output_dir: assignment.output_dir.clone(),
            is_new: assignment.has_new_folder,
        });
        if assignment.is_granted {
            self.report.preparation = None;
        }
    }

    pub(super) fn look(&mut self, surroundings: &Surroundings) {
        if self.report.stop_ordered
            && let Some(fetch) = self.fetch.take()
        {
            fetch.abort();
        }
        let reconciled =
            if self.report.ending.is_none() && self.fetch.is_none() { self.reconcile(surroundings) } else { Ok(()) };
        if let Err(error) = reconciled.and_then(|()| self.keep_reading(surroundings)) {
            tracing::warn!("cannot look after attempt {}: {error}", self.report.id);
            self.look_again(surroundings, RETRY);
        }
        if let Some(supervisor) = self.supervisor.take_if(|_| self.report.stop_ordered && self.report.ending.is_none())
        {
            supervisor.signal(Signal::TERM);
        }
    }

    fn reconcile(&mut self, surroundings: &Surroundings) -> io::Result<()> {
        // A folder that is not granted never left this host.
        let is_unknown = self.history == History::MayHaveRun && self.booking.is_none();
        match &surroundings.slurm {
            Some(slurm) if self.is_granted || is_unknown => {
                self.leave_to(slurm);
                Ok(())
            }
            _ => self.reconcile_here(surroundings),
        }
    }

    fn leave_to(&mut self, slurm: &Slurm) {
        let custody = Custody::Slurms { is_told_to_stop: self.report.stop_ordered };
        let before = std::mem::replace(&mut self.custody, custody);
        if before == Custody::Ours {
            slurm.follow(self.report.id);
        }
        if before != custody && self.report.stop_ordered {
            slurm.stop(self.report.id);
        }
    }

    fn reconcile_here(&mut self, surroundings: &Surroundings) -> io::Result<()> {
        let folder = match surroundings.folder(self.report.id) {
            Ok(folder) => folder,
            Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
            Err(_) if self.history == History::Fresh => {
                self.report.ending = Some(Ending::Withdrawn);
                return Ok(());
            }
            Err(_) => return self.bury(surroundings, None),
        };
        match folder.inspect()? {
            Condition::Ended(claim, ending) => {
                self.note_claim(claim.as_ref());
                self.report.ending = Some(ending);
            }
            Condition::Preparing(Preparing { supervisor, preparation, commit }) => {
                self.report.commit = commit;
                (self.report.preparation, self.supervisor) =
                    (Some(preparation).filter(|_| !self.is_granted), Some(supervisor));
                // One that is not our child sends no notices.
                self.look_again(surroundings, RETRY);
            }
            Condition::Supervised(Some(claim)) => {
                self.note_claim(Some(&claim));
                let id = self.report.id;
                self.watch(surroundings, move || {
                    if folder.wait_for_supervisor().is_err() {
                        std::thread::sleep(RETRY);
                    }
                    Event::WatchEnded(id)
                })?;
            }
            Condition::Abandoned(claim) => {
                self.note_claim(claim.as_ref());
                self.bury(surroundings, claim)?;
            }
            Condition::Unclaimed if self.history == History::MayHaveRun => self.bury(surroundings, None)?,
            Condition::Unclaimed if self.watched && !self.report.stop_ordered => {}
            Condition::Unclaimed => self.withdraw(folder, surroundings)?,
            // A supervisor is in the middle of its claim.
            Condition::Supervised(None) => self.look_again(surroundings, MOMENT),
        }
        Ok(())
    }

    fn withdraw(&mut self, folder: Folder, surroundings: &Surroundings) -> io::Result<()> {
        let prepared = folder.assignment().ok().filter(|assignment| assignment.spec.has_preparation());
        if !folder.withdraw()? {
            // A supervisor has it, and has yet to say what it is doing.
            self.look_again(surroundings, MOMENT);
            return Ok(());
        }
        self.report.ending = Some(Ending::Withdrawn);
        if let Some(assignment) = prepared {
            let _ = assignment.has_new_folder.then(|| std::fs::remove_dir(&assignment.output_dir));
            // A supervisor that has died has left its `wait_for` line or its build running.
            std::thread::Builder::new().spawn(move || clear_preparation(&assignment))?;
        }
        Ok(())
    }

    /// An attempt has a reader from its start, or else from its end, until it is accounted for.
    fn keep_reading(&mut self, surroundings: &Surroundings) -> io::Result<()> {
        let AttemptReport { id, start, ending, .. } = &self.report;
        let has_run = ending.as_ref().map_or(start.is_some(), |ending| *ending != Ending::Withdrawn);
        if has_run && matches!(self.reader, Reader::NotStarted) {
            let start = start.clone().unwrap_or_else(|| Start::new(SystemTime::now().into(), 0));
            let events = surroundings.events.clone();
            self.reader = Reader::Following(reading::start(*id, &surroundings.work_dir, start, events)?);
        }
        if let (Reader::Following(reader), Some(_)) = (&self.reader, ending) {
            let _ = reader.send(Message::Ended(self.report.clone().into()));
            self.reader = Reader::Concluding;
        }
        Ok(())
    }

    fn note_claim(&mut self, claim: Option<&Claim>) {
        (self.history, self.report.preparation) = (History::MayHaveRun, None);
        if let (Some(claim), None) = (claim, &self.report.start) {
            self.report.start = Some(claim.start.clone());
            self.report.supervisor_pid = Some(claim.supervisor.pid);
            self.supervisor = Some(claim.supervisor.clone());
        }
    }

    /// Its cards stay booked until no survivor is left.
    fn bury(&mut self, surroundings: &Surroundings, claim: Option<Claim>) -> io::Result<()> {
        let summary = match &claim {
            Some(claim) if claim.supervisor.boot_id == *process::boot_id()? => {
                "its supervisor died, so its exit status is unknown"
            }
            Some(_) => "the host restarted before it ended",
            None => "the host restarted, or the attempt's folder was removed, before it ended",
        };
        let id = self.report.id;
        self.watch(surroundings, move || {
            kill_survivors(id, claim.as_ref());
            Event::Lost(id, summary)
        })
    }

    fn look_again(&mut self, surroundings: &Surroundings, pause: Duration) {
        if !std::mem::replace(&mut self.watched, true) {
            let (id, events) = (self.report.id, surroundings.events.clone());
            tokio::spawn(async move {
                tokio::time::sleep(pause).await;
                let _ = events.send(Event::WatchEnded(id));
            });
        }
    }

    /// Runs `wait` on a thread, unless something watches already: its end will bring another look.
    fn watch(&mut self, surroundings: &Surroundings, wait: impl FnOnce() -> Event + Send + 'static) -> io::Result<()> {
        if !self.watched {
            let events = surroundings.events.clone();
            std::thread::Builder::new().spawn(move || drop(events.send(wait())))?;
            self.watched = true;
        }
        Ok(())
    }
}

impl Surroundings {
    pub(super) fn folder(&self, id: AttemptId) -> io::Result<Folder> {
        Folder::open(&self.work_dir.attempt(id))
    }
}
