//! One attempt in Slurm's hands: what its folder shows, what Slurm says, and what is to be done about it.

mod conclusion;

use std::io::{self, ErrorKind};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use conclusion::{Doubt, PATIENCE, doubt};
use serde::{Deserialize, Serialize};
use trainyard_model::job::{Ending, ExternalCause, ExternalJob, Start};
use trainyard_model::sync::Delay;
use trainyard_model::{AttemptId, FailureKind, JobId};
use trainyard_supervisor::slurm::{FolderSnapshot, SharedFolder, StartMarker};
use trainyard_supervisor::{Claim, Folder};

use super::reasons;
use super::request::Request;
use super::status::{Row, Status};

/// A supervisor that has not ended so long after the job's grace is left to Slurm's own means.
const OVERDUE: Duration = Duration::from_mins(1);

pub(super) struct Case {
    id: AttemptId,
    folder: PathBuf,
    /// Absent if its spec cannot be read.
    request: Option<Request>,
    grace: Duration,
    notes: Notes,
    refusal: Option<String>,
    stopped_at: Option<Instant>,
    glimpse: FolderSnapshot,
    /// When the glimpse last changed, pulse and all.
    stirred_at: Instant,
    heard: Option<Heard>,
    /// When Slurm was last asked in vain.
    unheard_at: Option<Instant>,
    /// How often Slurm has dropped its job before the start, which this one may add to.
    pub(super) drops: u8,
    /// When anything last happened to it.
    news_at: Instant,
    told: Sighting,
}

/// What outlasts the agent.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct Notes {
    sending: Sending,
    /// Set if Slurm had a part in it, since Slurm forgets.
    ending: Option<Ending>,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Sending {
    #[default]
    Unsent,
    /// `sbatch` has been called, and has given no id.
    InDoubt,
    Sent(u32),
}

/// The last answer of Slurm.
struct Heard {
    /// Several if the answer to an `sbatch` was lost and Slurm was slow to show the job. Only one of them can run.
    rows: Vec<Row>,
    asked_at: Instant,
    /// Since when it has given this status.
    since: Instant,
}

/// What the agent reports of it.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Sighting {
    pub(crate) job: Option<ExternalJob>,
    pub(crate) delay: Option<Delay>,
    pub(crate) start: Option<Start>,
    pub(crate) winding_down: bool,
    pub(crate) ending: Option<Ending>,
}

impl Case {
    pub(super) fn open(id: AttemptId, folder: PathBuf, configured: &[String]) -> Self {
        let assignment = Folder::open(&folder).and_then(|it| it.assignment()).ok();
        let request = assignment.as_ref().map(|it| Request::new(it, &folder, configured));
        let mut notes = match SharedFolder::open(&folder).and_then(|it| it.read_notes()) {
            Ok(Some(notes)) => notes,
            Ok(None) if request.is_some() => Notes::default(),
            _ => Notes { sending: Sending::InDoubt, ending: None },
        };
        if let (Some(Err(problem)), Sending::Unsent) = (&request, notes.sending) {
            notes.ending = Some(refused(problem.clone()));
        }
        let now = Instant::now();
        Self {
            id,
            folder,
            request: request.and_then(Result::ok),
            grace: assignment.map(|it| it.spec.grace.into()).unwrap_or_default(),
            notes,
            refusal: None,
            stopped_at: None,
            glimpse: FolderSnapshot::default(),
            stirred_at: now,
            heard: None,
            unheard_at: None,
            drops: 0,
            news_at: now,
            told: Sighting::default(),
        }
    }

    pub(super) fn look(&mut self) {
        let glimpse = SharedFolder::open(&self.folder).and_then(|folder| {
            // On a full disk this fails, and `scancel` has to do.
            let _ = self.stopped_at.filter(|_| self.glimpse.marker == StartMarker::Absent).map(|_| folder.bar_start());
            folder.snapshot()
        });
        let glimpse = match glimpse {
            Ok(glimpse) => glimpse,
            // Nothing is left to show that it did not run.
            Err(error) if error.kind() == ErrorKind::NotFound => FolderSnapshot {
                marker: StartMarker::Claimed(self.claim().cloned().map(Box::new)),
                ..FolderSnapshot::default()
            },
            // What cannot be seen has not been seen to stand still.
            Err(_) => return self.stirred_at = Instant::now(),
        };
        if glimpse != self.glimpse {
            (self.glimpse, self.stirred_at) = (glimpse, Instant::now());
        }
    }

    pub(super) fn stop(&mut self) {
        self.news_at = *self.stopped_at.get_or_insert_with(Instant::now);
        self.look();
    }

    pub(super) fn unsent(&self) -> Option<&Request> {
        let is_wanted = self.glimpse.marker == StartMarker::Absent && self.stopped_at.is_none();
        self.request.as_ref().filter(|_| is_wanted && self.notes.sending == Sending::Unsent)
    }

    pub(super) fn may_be_in_slurm(&self) -> bool {
        self.notes.sending != Sending::Unsent || matches!(self.glimpse.marker, StartMarker::Claimed(_))
    }

    /// An end that waits to be confirmed is news for as long as it does.
    pub(super) fn news_at(&self) -> Instant {
        let is_ending =
            self.glimpse.ending.is_some() || self.stirred_at.elapsed() > PATIENCE / 2 && self.claim().is_some();
        let is_in_doubt = self.heard.is_some() && self.status().is_none_or(Status::is_over);
        if (is_ending && self.status() != Some(Status::Suspended)) || is_in_doubt {
            Instant::now()
        } else {
            self.news_at
        }
    }

    pub(super) fn job_id(&self) -> Option<u32> {
        let sent = if let Sending::Sent(id) = self.notes.sending { Some(id) } else { None };
        self.claim().and_then(|claim| claim.slurm.as_ref()?.job_id).or(sent)
    }

    pub(super) fn job(&self) -> Option<JobId> {
        self.request.as_ref().map(|request| request.place.1)
    }

    pub(super) fn has_needs(&self, needs: &[String]) -> bool {
        self.request.as_ref().is_some_and(|request| request.needs == needs)
    }

    /// If the controller has forgotten it.
    pub(super) fn needs_accounting(&self) -> bool {
        self.stopped_at.is_none() && self.glimpse.ending.as_ref().is_none_or(|ending| doubt(ending) == Doubt::Grave)
    }

    /// Comes first, so that an agent that dies in `sbatch` looks for the job before it sends another.
    pub(super) fn begin_sending(&mut self) -> io::Result<()> {
        SharedFolder::open(&self.folder)?.write_notes(&Notes { sending: Sending::InDoubt, ending: None })?;
        (self.notes.sending, self.heard) = (Sending::InDoubt, None);
        Ok(())
    }

    pub(super) fn end_sending(&mut self, job_id: Option<u32>) {
        self.news_at = Instant::now();
        job_id.into_iter().for_each(|id| self.note_sent(id));
    }

    pub(super) fn refuse(&mut self, message: String) {
        self.notes.ending = Some(refused(message));
        // A refusal that we do not understand may have left a job.
        let _ = SharedFolder::open(&self.folder).and_then(|folder| folder.bar_start());
        self.keep_notes();
    }

    pub(super) fn note_refusal(&mut self, needs: &[String], message: &str) {
        if self.job_id().is_none() && self.has_needs(needs) {
            self.refusal = Some(message.to_owned());
        }
    }

    pub(super) fn note_silence(&mut self, asked_at: Instant) {
        self.unheard_at = Some(asked_at);
    }

    pub(super) fn hear(&mut self, rows: Vec<Row>, asked_at: Instant) {
        let before = self.heard.as_ref().map(|heard| (self.status(), heard.since));
        self.heard = Some(Heard { rows, asked_at, since: asked_at });
        if let (Some((status, since)), now, Some(heard)) = (before, self.status(), &mut self.heard)
            && status == now
        {
            heard.since = since;
        }
        match self.row().map(|row| row.job_id) {
            Some(id) if self.notes.sending != Sending::Sent(id) => self.note_sent(id),
            None if self.notes.sending == Sending::InDoubt && self.request.is_some() => {
                self.notes.sending = Sending::Unsent;
            }
            _ => {}
        }
    }

    /// The Slurm job whose supervisor is to be asked to stop. One that is chosen for preemption can save only before
    /// its `GraceTime` is over, and Slurm's own notice does not reach a batch script.
    pub(super) fn to_stop(&self) -> Option<u32> {
        let is_at_work = matches!(self.glimpse.marker, StartMarker::Claimed(_)) && self.glimpse.ending.is_none();
        let row = self.row().filter(|row| is_at_work && row.status == Status::Active)?;
        (self.stopped_at.is_some() || row.is_preempted).then_some(row.job_id)
    }

    /// The Slurm jobs that have nothing to run, or that do not end when asked.
    pub(super) fn to_cancel(&self) -> Vec<u32> {
        let is_overdue = self.stopped_at.is_some_and(|at| at.elapsed() > self.grace + OVERDUE);
        let is_unwanted = |row: &&Row| match (&self.glimpse.marker, row.status) {
            (StartMarker::Barred, _) => true,
            (StartMarker::Claimed(_), _) if self.claim().is_some() && Some(row.job_id) != self.job_id() => true,
            (StartMarker::Claimed(_), Status::Pending) => self.end().is_some(),
            (StartMarker::Absent, _) | (StartMarker::Claimed(_), Status::Suspended) => self.stopped_at.is_some(),
            (StartMarker::Claimed(_), _) => is_overdue && self.glimpse.ending.is_none(),
        };
        let live = self.heard.iter().flat_map(|heard| &heard.rows).filter(|row| !row.status.is_over());
        live.filter(is_unwanted).map(|row| row.job_id).collect()
    }

    pub(super) fn note_cancelled(&mut self, ids: &[u32]) {
        let rows = self.heard.iter_mut().flat_map(|heard| &mut heard.rows);
        for row in rows.filter(|row| ids.contains(&row.job_id) && self.glimpse.marker == StartMarker::Barred) {
            row.status = Status::EndedBySlurm(ExternalCause::Cancelled);
        }
    }

    /// What there is to report, if that has changed.
    pub(super) fn news(&mut self) -> Option<Sighting> {
        let ending = self.notes.ending.clone().or_else(|| self.conclude());
        let sent = self.job_id().map(|id| ExternalJob { job_id: Some(id), ..ExternalJob::default() });
        let sighting = Sighting {
            job: self.claim().and_then(|claim| claim.slurm.clone()).or(sent),
            delay: self.delay().filter(|_| ending.is_none()),
            start: self.claim().map(|claim| claim.start.clone()),
            winding_down: self.glimpse.ending.is_some(),
            ending,
        };
        if (&sighting.job, sighting.winding_down) != (&self.told.job, self.told.winding_down) {
            self.news_at = Instant::now();
        }
        (sighting != self.told).then(|| self.told.clone_from(&sighting)).map(|()| sighting)
    }

    fn claim(&self) -> Option<&Claim> {
        if let StartMarker::Claimed(claim) = &self.glimpse.marker { claim.as_deref() } else { None }
    }

    /// That of the job that has run it, or else of one that still may.
    fn row(&self) -> Option<&Row> {
        let rows = self.heard.as_ref()?.rows.iter();
        rows.filter(|row| self.claim().is_none() || Some(row.job_id) == self.job_id())
            .min_by_key(|row| row.status.is_over())
    }

    fn status(&self) -> Option<Status> {
        self.row().map(|row| row.status)
    }

    fn delay(&self) -> Option<Delay> {
        let (reason, estimated_start) = match self.row() {
            Some(Row { status: Status::Suspended, .. }) => ("Slurm has suspended it".to_owned(), None),
            _ if self.glimpse.marker != StartMarker::Absent => return None,
            Some(Row { status: Status::Pending, reason, start, .. }) => (reasons::pending(reason), *start),
            Some(Row { status: Status::Active, .. }) => ("in Slurm, which is starting it".to_owned(), None),
            _ if self.job_id().is_some() => (reasons::pending(""), None),
            _ => (format!("Slurm does not take it for now, so it is tried again: {}", self.refusal.as_ref()?), None),
        };
        Some(Delay { reason, estimated_start })
    }

    fn note_sent(&mut self, job_id: u32) {
        self.notes.sending = Sending::Sent(job_id);
        self.keep_notes();
    }

    /// If this fails, the next agent finds out again.
    fn keep_notes(&self) {
        let _ = SharedFolder::open(&self.folder).and_then(|folder| folder.write_notes(&self.notes));
    }
}

fn refused(summary: String) -> Ending {
    Ending::Unstartable { cause: FailureKind::ExternalRefusal, summary }
}
