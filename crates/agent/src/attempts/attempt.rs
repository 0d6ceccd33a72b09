//! Reconciling one attempt with its folder. Whatever happens to an attempt, the response is [`Attempt::look`].

use std::io;
use std::time::Duration;

use trainyard_model::job::Ending;
use trainyard_model::sync::{Assignment, AttemptReport};
use trainyard_model::{AttemptId, JobId, Signal, Size};
use trainyard_supervisor::process::Identity;
use trainyard_supervisor::{Claim, Condition, Preparing};

use super::{Place, Surroundings, Wait};
use crate::RETRY;

/// How long a supervisor that is not our child may take between two steps of its claim.
const MOMENT: Duration = Duration::from_millis(10);

pub(super) struct Attempt {
    pub(super) report: AttemptReport,
    pub(super) history: History,
    /// Something is waiting on this attempt's behalf, and will send an event.
    pub(super) watched: bool,
    /// Until it has been told to stop.
    pub(super) supervisor: Option<Identity>,
    reader: Reader,
    /// Its job, and its share of each card. Absent if its folder cannot be read.
    pub(super) booking: Option<(JobId, Option<Size>)>,
    /// Set if it has a work folder.
    pub(super) place: Option<Place>,
    pub(super) is_granted: bool,
    /// While what it needs from the server is on its way. It has no supervisor yet.
    pub(super) is_fetching: bool,
    custody: Custody,
}

/// Who knows whether it lives, and can stop it.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Custody {
    Ours,
    Slurms { is_told_to_stop: bool },
}

#[derive(PartialEq, Eq)]
enum Reader {
    NotStarted,
    Following,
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
            is_fetching: false,
            custody: Custody::Ours,
        }
    }

    pub(super) fn note_assignment(&mut self, assignment: &Assignment) {
        self.report.gpus = assignment.gpus.iter().map(|gpu| gpu.uuid.clone()).collect();
        (self.booking, self.is_granted) = (Some((assignment.job, assignment.spec.vram)), assignment.is_granted);
        let has_work_folder = assignment.spec.has_supplies() || assignment.spec.provenance.record.is_some();
        self.place = has_work_folder.then(|| Place {
            owner: assignment.owner.clone(),
            output_dir: assignment.output_dir.clone(),
            is_new: assignment.has_new_folder,
        });
        if assignment.is_granted {
            self.report.preparation = None;
        }
    }

    pub(super) fn look(&mut self, surroundings: &mut impl Surroundings) {
        if self.report.stop_ordered && std::mem::take(&mut self.is_fetching) {
            surroundings.abort_fetch(self.report.id);
        }
        let is_open = self.report.ending.is_none() && !self.is_fetching;
        let reconciled = if is_open { self.reconcile(surroundings) } else { Ok(()) };
        if let Err(error) = reconciled.and_then(|()| self.keep_reading(surroundings)) {
            tracing::warn!("cannot look after attempt {}: {error}", self.report.id);
            let _ = self.watch(surroundings, Wait::Pause(RETRY));
        }
        if let Some(supervisor) = self.supervisor.take_if(|_| self.report.stop_ordered && self.report.ending.is_none())
        {
            surroundings.signal(&supervisor, Signal::TERM);
        }
    }

    fn reconcile(&mut self, surroundings: &mut impl Surroundings) -> io::Result<()> {
        // A folder that is not granted never left this host.
        let is_unknown = self.history == History::MayHaveRun && self.booking.is_none();
        if !(surroundings.is_cluster() && (self.is_granted || is_unknown)) {
            return self.reconcile_here(surroundings);
        }
        let custody = Custody::Slurms { is_told_to_stop: self.report.stop_ordered };
        let before = std::mem::replace(&mut self.custody, custody);
        let is_to_stop = before != custody && self.report.stop_ordered;
        surroundings.tell_cluster(self.report.id, before == Custody::Ours, is_to_stop);
        Ok(())
    }

    /// One that is lost keeps its cards until no survivor is left.
    fn reconcile_here(&mut self, surroundings: &mut impl Surroundings) -> io::Result<()> {
        let wait = match surroundings.inspect(self.report.id)? {
            None if self.history == History::Fresh => return self.end(Ending::Withdrawn),
            None => Wait::Survivors(None),
            Some(Condition::Ended(claim, ending)) => {
                self.note_claim(claim.as_ref());
                return self.end(ending);
            }
            Some(Condition::Preparing(Preparing { supervisor, preparation, commit })) => {
                self.report.commit = commit;
                (self.report.preparation, self.supervisor) =
                    (Some(preparation).filter(|_| !self.is_granted), Some(supervisor));
                // One that is not our child sends no notices.
                Wait::Pause(RETRY)
            }
            Some(Condition::Supervised(Some(claim))) => {
                self.note_claim(Some(&claim));
                Wait::Supervisor
            }
            Some(Condition::Abandoned(claim)) => {
                self.note_claim(claim.as_ref());
                Wait::Survivors(claim.map(Box::new))
            }
            Some(Condition::Unclaimed) if self.history == History::MayHaveRun => Wait::Survivors(None),
            Some(Condition::Unclaimed) if self.watched && !self.report.stop_ordered => return Ok(()),
            Some(Condition::Unclaimed) if surroundings.withdraw(self.report.id)? => return self.end(Ending::Withdrawn),
            // A supervisor has it, and has yet to say what it is doing.
            Some(Condition::Unclaimed | Condition::Supervised(None)) => Wait::Pause(MOMENT),
        };
        self.watch(surroundings, wait)
    }

    #[expect(clippy::unnecessary_wraps)]
    fn end(&mut self, ending: Ending) -> io::Result<()> {
        self.report.ending = Some(ending);
        Ok(())
    }

    /// An attempt has a reader from its start, or else from its end, until it is accounted for.
    fn keep_reading(&mut self, surroundings: &mut impl Surroundings) -> io::Result<()> {
        let AttemptReport { id, start, ending, .. } = &self.report;
        let has_run = ending.as_ref().map_or(start.is_some(), |ending| *ending != Ending::Withdrawn);
        if has_run && self.reader == Reader::NotStarted {
            surroundings.begin_reading(*id, start.clone())?;
            self.reader = Reader::Following;
        }
        if self.reader == Reader::Following && ending.is_some() {
            surroundings.conclude_reading(&self.report);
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

    /// Unless something watches already: its end will bring another look.
    fn watch(&mut self, surroundings: &mut impl Surroundings, wait: Wait) -> io::Result<()> {
        if !self.watched {
            surroundings.wait(self.report.id, wait)?;
            self.watched = true;
        }
        Ok(())
    }
}
