//! Reconciling each attempt with its folder. Whatever happens to an attempt, the response is [`Attempt::look`].

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::mpsc;
use std::time::{Duration, SystemTime};

use trainyard_model::job::Ending;
use trainyard_model::sync::{Assignment, AttemptReport};
use trainyard_model::{AttemptId, GpuUuid, Signal};
use trainyard_supervisor::process::{self, Identity};
use trainyard_supervisor::{Claim, Condition, Folder, Notice, kill_survivors, outputs};

use crate::reading::{self, CardSample, Message};
use crate::{Event, Events, RETRY, WorkDir};

/// How long a supervisor that is not our child may take between two steps of its claim.
const MOMENT: Duration = Duration::from_millis(10);

pub(crate) struct Attempts {
    all: BTreeMap<AttemptId, Attempt>,
    surroundings: Surroundings,
}

struct Surroundings {
    work_dir: WorkDir,
    events: Events,
}

struct Attempt {
    report: AttemptReport,
    history: History,
    /// Something is waiting on this attempt's behalf, and will send an event.
    watched: bool,
    /// Until it has been told to stop.
    supervisor: Option<Identity>,
    reader: Reader,
}

enum Reader {
    NotStarted,
    Following(mpsc::Sender<Message>),
    Concluding,
}

/// What is known beyond the folder. It decides between handing an attempt back and calling it lost.
#[derive(Clone, Copy, PartialEq, Eq)]
enum History {
    /// The server has seen no start, within this boot.
    Fresh,
    /// A supervisor was given the folder, so only an intact folder can show that nothing ran.
    Launched,
    MayHaveRun,
}

impl Attempts {
    pub(crate) fn found_in(work_dir: WorkDir, events: Events) -> io::Result<Self> {
        let mut attempts = Self { all: BTreeMap::new(), surroundings: Surroundings { work_dir, events } };
        for id in attempts.surroundings.work_dir.unsettled()? {
            let folder = attempts.surroundings.folder(id);
            // Only the server can tell whether a folder without a marker is of this boot, and may still start.
            if folder.as_ref().is_ok_and(|folder| folder.inspect().is_ok_and(|it| it == Condition::Unclaimed)) {
                continue;
            }
            let gpus = folder.and_then(|folder| folder.assignment()).map(|it| uuids(&it)).unwrap_or_default();
            let reading = reading::snapshot(&attempts.surroundings.work_dir.attempt(id)).into();
            attempts.change(id, |it| {
                (it.report.gpus, it.report.reading, it.history) = (gpus, reading, History::MayHaveRun);
            });
        }
        Ok(attempts)
    }

    /// Whether this node has the attempt. One that was settled is brought back: a database that was restored from a
    /// copy may ask for it again, and must get its result, not a second run.
    pub(crate) fn recall(&mut self, id: AttemptId) -> bool {
        let work_dir = &self.surroundings.work_dir;
        if !self.all.contains_key(&id) && std::fs::rename(work_dir.settled(id), work_dir.attempt(id)).is_ok() {
            self.change(id, |attempt| attempt.history = History::MayHaveRun);
        }
        self.all.contains_key(&id)
    }

    pub(crate) fn is_live(&self, id: AttemptId) -> bool {
        self.all.get(&id).is_some_and(|attempt| attempt.report.ending.is_none())
    }

    pub(crate) fn reports(&self) -> Vec<AttemptReport> {
        self.all.values().map(|attempt| attempt.report.clone()).collect()
    }

    pub(crate) fn booked_gpus(&self) -> BTreeSet<&GpuUuid> {
        let live = self.all.values().map(|attempt| &attempt.report).filter(|report| report.ending.is_none());
        live.flat_map(|report| &report.gpus).collect()
    }

    /// One that was not launched is handed back.
    pub(crate) fn take_on(&mut self, assignment: &Assignment, launched: bool) {
        let attempt = self.all.entry(assignment.id).or_insert_with(|| Attempt::new(assignment.id));
        attempt.report.gpus = uuids(assignment);
        if launched {
            (attempt.history, attempt.watched) = (History::Launched, true);
        } else {
            attempt.look(&self.surroundings);
        }
    }

    pub(crate) fn stop(&mut self, id: AttemptId) {
        self.recall(id);
        self.change(id, |attempt| attempt.report.stop_ordered = true);
    }

    pub(crate) fn account_for(&mut self, id: AttemptId) {
        self.recall(id);
        self.change(id, |attempt| attempt.history = History::MayHaveRun);
    }

    pub(crate) fn note(&mut self, id: AttemptId, notice: &Notice) {
        let Some(attempt) = self.all.get_mut(&id) else { return };
        attempt.history = History::MayHaveRun;
        match *notice {
            Notice::WindingDown => attempt.report.winding_down = true,
            Notice::DroppingOutput(dropping) => attempt.report.dropping_output = dropping,
            Notice::Started | Notice::Ended | Notice::Declined(_) => attempt.look(&self.surroundings),
        }
    }

    pub(crate) fn watch_ended(&mut self, id: AttemptId) {
        if self.all.contains_key(&id) {
            self.change(id, |attempt| attempt.watched = false);
        }
    }

    pub(crate) fn lose(&mut self, id: AttemptId, summary: &str) {
        if self.is_live(id) {
            tracing::warn!("attempt {id} is lost: {summary}");
            self.change(id, |attempt| attempt.report.ending = Some(Ending::Lost { summary: summary.to_owned() }));
        }
    }

    pub(crate) fn update(&mut self, id: AttemptId, change: impl FnOnce(&mut AttemptReport)) {
        if let Some(attempt) = self.all.get_mut(&id) {
            change(&mut attempt.report);
        }
    }

    pub(crate) fn sample_cards(&self, sample: impl Fn(&GpuUuid) -> Option<CardSample>, idle_after: Duration) {
        for attempt in self.all.values().filter(|attempt| !attempt.report.gpus.is_empty()) {
            if let Reader::Following(reader) = &attempt.reader {
                let _ =
                    reader.send(Message::Cards(attempt.report.gpus.iter().filter_map(&sample).collect(), idle_after));
            }
        }
    }

    pub(crate) fn settle(&mut self, id: AttemptId) {
        self.all.remove(&id);
        let to = self.surroundings.work_dir.settled(id);
        let _ = std::fs::remove_file(outputs::metrics_file(&self.surroundings.work_dir.outputs, id));
        // A folder that stays behind is reported again after a restart, and settled again.
        let _ = self.surroundings.folder(id).and_then(|folder| folder.retire(&to));
    }

    fn change(&mut self, id: AttemptId, change: impl FnOnce(&mut Attempt)) {
        let attempt = self.all.entry(id).or_insert_with(|| Attempt::new(id));
        change(attempt);
        attempt.look(&self.surroundings);
    }
}

impl Attempt {
    fn new(id: AttemptId) -> Self {
        Self {
            report: AttemptReport::new(id),
            history: History::Fresh,
            watched: false,
            supervisor: None,
            reader: Reader::NotStarted,
        }
    }

    fn look(&mut self, surroundings: &Surroundings) {
        let reconciled = if self.report.ending.is_none() { self.reconcile(surroundings) } else { Ok(()) };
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
            Condition::Unclaimed if folder.withdraw()? => self.report.ending = Some(Ending::Withdrawn),
            // A supervisor is in the middle of its claim.
            Condition::Unclaimed | Condition::Supervised(None) => self.look_again(surroundings, MOMENT),
        }
        Ok(())
    }

    /// An attempt has a reader from its start, or else from its end, until it is accounted for.
    fn keep_reading(&mut self, surroundings: &Surroundings) -> io::Result<()> {
        let AttemptReport { id, start, ending, .. } = &self.report;
        let has_run = ending.as_ref().map_or(start.is_some(), |ending| *ending != Ending::Withdrawn);
        if has_run && matches!(self.reader, Reader::NotStarted) {
            let started_at = start.as_ref().map_or_else(|| SystemTime::now().into(), |start| start.at);
            let (folder, events) = (surroundings.work_dir.attempt(*id), surroundings.events.clone());
            self.reader = Reader::Following(reading::start(*id, folder, started_at, events)?);
        }
        if let (Reader::Following(reader), Some(ending)) = (&self.reader, ending) {
            let _ = reader.send(Message::Ended(ending.clone()));
            self.reader = Reader::Concluding;
        }
        Ok(())
    }

    fn note_claim(&mut self, claim: Option<&Claim>) {
        self.history = History::MayHaveRun;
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
    fn folder(&self, id: AttemptId) -> io::Result<Folder> {
        Folder::open(&self.work_dir.attempt(id))
    }
}

fn uuids(assignment: &Assignment) -> Vec<GpuUuid> {
    assignment.gpus.iter().map(|gpu| gpu.uuid.clone()).collect()
}
