//! One attempt in Slurm's hands: what its folder shows, what Slurm says, and what is to be done about it.
//!
//! An attempt starts at most once although `sbatch` may give no answer. The agent notes that it is about to call
//! `sbatch`, and if no id comes back it looks for the attempt's name before it calls again. A duplicate that slips
//! through loses the start marker. To cancel a pending attempt, the agent wins that marker first.

mod ending;

use std::io::{self, ErrorKind};
use std::rc::Rc;
use std::time::{Duration, Instant};

use ending::{HEARTBEAT_TIMEOUT, SlurmCheck};
use serde::{Deserialize, Serialize};
use trainyard_content::disk;
use trainyard_model::job::{Ending, ExternalCause, ExternalJob};
use trainyard_model::sync::Delay;
use trainyard_model::{AttemptId, Backend, FailureKind, JobId};
use trainyard_supervisor::StartRecord;
use trainyard_supervisor::slurm::{FolderSnapshot, StartMarker};

use super::login_node::LoginNode;
use super::reasons;
use super::request::SbatchRequest;
use super::status::{JobRow, SlurmStatus};
use crate::executor::Observation;

/// A supervisor that has not ended this long after the job's grace is left to Slurm's own means.
const STOP_TIMEOUT: Duration = Duration::from_mins(1);

pub(super) struct TrackedJob {
    node: Rc<dyn LoginNode>,
    id: AttemptId,
    /// This is absent if the attempt's spec cannot be read, or has no grant.
    request: Option<SbatchRequest>,
    grace: Duration,
    notes: SubmissionNotes,
    /// The last refusal of a job with the same needs.
    refusal: Option<String>,
    stop_requested_at: Option<Instant>,
    snapshot: FolderSnapshot,
    /// When the snapshot last changed, its heartbeat included.
    snapshot_changed_at: Instant,
    last_poll: Option<PollResult>,
    poll_failed_at: Option<Instant>,
    /// How often Slurm has dropped the job before its start, in this attempt and earlier ones.
    pub(super) drops: u8,
    /// When anything last happened to the attempt.
    active_at: Instant,
    reported: Observation,
}

/// What outlasts the agent, in the attempt's folder.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SubmissionNotes {
    #[serde(rename = "sending")]
    submission: SubmissionState,
    /// This is set if Slurm had a part in the ending, since Slurm forgets.
    ending: Option<Ending>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum SubmissionState {
    #[default]
    Unsent,
    /// `sbatch` has been called, and has given no id.
    InDoubt,
    Sent(u32),
}

impl SubmissionNotes {
    const IN_DOUBT: Self = Self { submission: SubmissionState::InDoubt, ending: None };
}

struct PollResult {
    /// There are several if the answer to an `sbatch` was lost and Slurm was slow to show the job. Only one can run.
    rows: Vec<JobRow>,
    asked_at: Instant,
    status_since: Instant,
}

/// Taking in what has happened.
impl TrackedJob {
    pub(super) fn open(node: Rc<dyn LoginNode>, id: AttemptId, configured_options: &[String]) -> Self {
        // An attempt whose state is unknown comes here too. Without a grant it is only looked for, and never submitted.
        let assignment = node.assignment(id).ok().filter(|assignment| assignment.is_granted);
        let folder = node.work_dir().attempt(id);
        let request = assignment.as_ref().map(|assignment| SbatchRequest::new(assignment, &folder, configured_options));
        let mut notes = match node.read_notes(id) {
            Ok(Some(notes)) => notes,
            Ok(None) if request.is_some() => SubmissionNotes::default(),
            _ => SubmissionNotes::IN_DOUBT,
        };
        if let Some(Err(problem)) = &request
            && notes.submission == SubmissionState::Unsent
        {
            notes.ending = Some(refused(problem.to_string()));
        }
        let now = node.now();
        Self {
            node,
            id,
            request: request.and_then(Result::ok),
            grace: assignment.map(|assignment| assignment.spec.grace.into()).unwrap_or_default(),
            notes,
            refusal: None,
            stop_requested_at: None,
            snapshot: FolderSnapshot::default(),
            snapshot_changed_at: now,
            last_poll: None,
            poll_failed_at: None,
            drops: 0,
            active_at: now,
            reported: Observation::default(),
        }
    }

    pub(super) fn scan_folder(&mut self) {
        if self.is_to_stop() && self.snapshot.marker == StartMarker::Absent {
            self.try_to_bar_start();
        }
        let snapshot = match self.node.snapshot(self.id) {
            Ok(snapshot) => snapshot,
            // Nothing is left to show that the attempt did not run.
            Err(error) if error.kind() == ErrorKind::NotFound => FolderSnapshot {
                marker: StartMarker::Claimed(self.start_record().cloned().map(Box::new)),
                ..FolderSnapshot::default()
            },
            // A heartbeat that cannot be seen has not been seen to stand still.
            Err(error) => {
                tracing::debug!("cannot read the attempt's folder: {error}");
                self.snapshot_changed_at = self.node.now();
                return;
            }
        };
        if snapshot != self.snapshot {
            self.snapshot = snapshot;
            self.snapshot_changed_at = self.node.now();
        }
    }

    pub(super) fn request_stop(&mut self) {
        self.active_at = *self.stop_requested_at.get_or_insert(self.node.now());
        self.scan_folder();
    }

    /// This comes before `sbatch`, so that an agent that dies in the call looks for the job before it sends another.
    pub(super) fn begin_submission(&mut self) -> io::Result<()> {
        self.node.write_notes(self.id, &SubmissionNotes::IN_DOUBT)?;
        self.notes.submission = SubmissionState::InDoubt;
        self.last_poll = None;
        Ok(())
    }

    pub(super) fn end_submission(&mut self, slurm_id: Option<u32>) {
        tracing::debug!(slurm_id, "sbatch has returned");
        self.active_at = self.node.now();
        if let Some(slurm_id) = slurm_id {
            self.record_slurm_id(slurm_id);
        }
    }

    /// This or an earlier `sbatch` may have left a job, so the refusal ends the attempt only if that cannot start.
    pub(super) fn fail_as_refused(&mut self, message: String) {
        if self.rule_out_start() {
            self.notes.ending = Some(refused(message));
            self.save_notes();
        } else {
            // The next poll finds the job, or else lets the attempt be sent again.
            self.notes.submission = SubmissionState::InDoubt;
            self.last_poll = None;
        }
    }

    pub(super) fn on_refusal(&mut self, needs: &[String], message: &str) {
        if self.slurm_id().is_none() && self.has_needs(needs) {
            self.refusal = Some(message.to_owned());
        }
    }

    pub(super) fn on_poll_failed(&mut self, asked_at: Instant) {
        self.poll_failed_at = Some(asked_at);
    }

    pub(super) fn on_polled(&mut self, rows: Vec<JobRow>, asked_at: Instant) {
        let status = self.choose_row(&rows).map(|row| row.status);
        let status_since = match &self.last_poll {
            Some(last) if self.status() == status => last.status_since,
            _ => asked_at,
        };
        self.last_poll = Some(PollResult { rows, asked_at, status_since });
        match self.row().map(|row| row.slurm_id) {
            Some(id) if self.notes.submission != SubmissionState::Sent(id) => self.record_slurm_id(id),
            None if self.notes.submission == SubmissionState::InDoubt && self.request.is_some() => {
                tracing::debug!("Slurm does not have it, so it will be sent again");
                self.notes.submission = SubmissionState::Unsent;
            }
            _ => {}
        }
    }

    pub(super) fn on_cancelled(&mut self, slurm_ids: &[u32]) {
        // Only of a job that cannot have started is it certain that `scancel` has ended it.
        if self.snapshot.marker == StartMarker::Barred
            && let Some(poll) = &mut self.last_poll
        {
            for row in poll.rows.iter_mut().filter(|row| slurm_ids.contains(&row.slurm_id)) {
                row.status = SlurmStatus::EndedBySlurm(ExternalCause::Cancelled);
            }
        }
    }

    fn record_slurm_id(&mut self, slurm_id: u32) {
        self.notes.submission = SubmissionState::Sent(slurm_id);
        self.save_notes();
    }

    fn save_notes(&self) {
        // If this fails, the next agent finds out again.
        if let Err(error) = self.node.write_notes(self.id, &self.notes) {
            tracing::debug!("cannot save the notes on its submission: {error}");
        }
    }

    /// Competes for the start marker, and returns whether it is now certain that the attempt never ran and never will.
    fn rule_out_start(&self) -> bool {
        // On a full disk no supervisor could claim the marker either.
        self.node.bar_start(self.id).unwrap_or_else(|error| disk::is_full(&error))
    }

    fn try_to_bar_start(&self) {
        // On a full disk this fails, and `scancel` has to do.
        if let Err(error) = self.node.bar_start(self.id) {
            tracing::debug!("cannot take the start marker: {error}");
        }
    }
}

/// What is to be done.
impl TrackedJob {
    pub(super) fn unsent_request(&self) -> Option<&SbatchRequest> {
        let is_wanted = self.snapshot.marker == StartMarker::Absent && !self.is_to_stop();
        self.request.as_ref().filter(|_| is_wanted && self.notes.submission == SubmissionState::Unsent)
    }

    pub(super) fn may_be_in_slurm(&self) -> bool {
        self.notes.submission != SubmissionState::Unsent || self.has_started()
    }

    /// Returns when anything last happened. An end that waits to be confirmed counts as happening all the while.
    pub(super) fn active_at(&self) -> Instant {
        let is_silent =
            self.start_record().is_some() && self.time_since(self.snapshot_changed_at) > HEARTBEAT_TIMEOUT / 2;
        let is_ending = (self.snapshot.ending.is_some() || is_silent) && self.status() != Some(SlurmStatus::Suspended);
        if is_ending || self.is_gone_from_slurm() { self.node.now() } else { self.active_at }
    }

    /// Whether accounting should be asked about the job, if the controller has forgotten it.
    pub(super) fn needs_accounting(&self) -> bool {
        let is_unexplained = |record: &Ending| SlurmCheck::of(record) == SlurmCheck::AwaitFinalState;
        !self.is_to_stop() && self.snapshot.ending.as_ref().is_none_or(is_unexplained)
    }

    /// Returns the Slurm job whose supervisor is to be asked to stop. One that is chosen for preemption can save only
    /// before its `GraceTime` is over, and Slurm's own notice does not reach a batch script.
    pub(super) fn id_to_signal(&self) -> Option<u32> {
        let row = self.row()?;
        let is_running = self.has_started() && self.snapshot.ending.is_none() && row.status == SlurmStatus::Active;
        (is_running && (self.is_to_stop() || row.is_preempted)).then_some(row.slurm_id)
    }

    /// Returns the Slurm jobs that have nothing to run, or that do not end when asked.
    pub(super) fn ids_to_cancel(&self) -> Vec<u32> {
        let rows = self.last_poll.iter().flat_map(|poll| &poll.rows);
        rows.filter(|row| !row.status.is_over() && self.is_unwanted(row)).map(|row| row.slurm_id).collect()
    }

    fn is_unwanted(&self, row: &JobRow) -> bool {
        let is_duplicate = self.start_record().is_some() && Some(row.slurm_id) != self.slurm_id();
        match (&self.snapshot.marker, row.status) {
            (StartMarker::Barred, _) => true,
            (StartMarker::Claimed(_), _) if is_duplicate => true,
            (StartMarker::Claimed(_), SlurmStatus::Pending) => self.confirmed_end().is_some(),
            (StartMarker::Absent, _) | (StartMarker::Claimed(_), SlurmStatus::Suspended) => self.is_to_stop(),
            (StartMarker::Claimed(_), _) => {
                let is_overdue = |requested_at| self.time_since(requested_at) > self.grace + STOP_TIMEOUT;
                self.stop_requested_at.is_some_and(is_overdue) && self.snapshot.ending.is_none()
            }
        }
    }

    /// Returns what there is to report, if that has changed.
    pub(super) fn new_observation(&mut self) -> Option<Observation> {
        let ending = self.notes.ending.clone().or_else(|| self.conclude());
        let submitted = self.slurm_id().map(|id| ExternalJob { job_id: Some(id), ..ExternalJob::new(Backend::Slurm) });
        let observation = Observation {
            job: self.start_record().and_then(|start_record| start_record.external.clone()).or(submitted),
            delay: if ending.is_none() { self.delay() } else { None },
            start: self.start_record().map(|start_record| start_record.start.clone()),
            winding_down: self.snapshot.ending.is_some(),
            ending,
        };
        if observation == self.reported {
            return None;
        }
        if observation.job != self.reported.job || observation.winding_down != self.reported.winding_down {
            self.active_at = self.node.now();
        }
        self.reported = observation.clone();
        Some(observation)
    }

    fn delay(&self) -> Option<Delay> {
        let row = self.row();
        let reason = match row {
            Some(JobRow { status: SlurmStatus::Suspended, .. }) => "Slurm has suspended it".to_owned(),
            _ if self.snapshot.marker != StartMarker::Absent => return None,
            Some(JobRow { status: SlurmStatus::Pending, reason, .. }) => reasons::pending(reason),
            Some(JobRow { status: SlurmStatus::Active, .. }) => "in Slurm, which is starting it".to_owned(),
            _ if self.slurm_id().is_some() => reasons::pending(""),
            _ => format!("Slurm does not take it for now, so it is tried again: {}", self.refusal.as_ref()?),
        };
        let estimated_start = row.filter(|row| row.status == SlurmStatus::Pending).and_then(|row| row.start);
        Some(Delay { reason, estimated_start })
    }
}

/// What is known.
impl TrackedJob {
    /// Returns the id of the Slurm job that has run the attempt, or else of the one that was submitted for it.
    pub(super) fn slurm_id(&self) -> Option<u32> {
        let sent = if let SubmissionState::Sent(id) = self.notes.submission { Some(id) } else { None };
        self.start_record().and_then(|start_record| start_record.external.as_ref()?.job_id).or(sent)
    }

    pub(super) fn job(&self) -> Option<JobId> {
        self.request.as_ref().map(|request| request.job)
    }

    pub(super) fn has_needs(&self, needs: &[String]) -> bool {
        self.request.as_ref().is_some_and(|request| request.needs == needs)
    }

    fn is_to_stop(&self) -> bool {
        self.stop_requested_at.is_some()
    }

    fn has_started(&self) -> bool {
        matches!(self.snapshot.marker, StartMarker::Claimed(_))
    }

    fn start_record(&self) -> Option<&StartRecord> {
        if let StartMarker::Claimed(start_record) = &self.snapshot.marker { start_record.as_deref() } else { None }
    }

    fn row(&self) -> Option<&JobRow> {
        self.choose_row(&self.last_poll.as_ref()?.rows)
    }

    /// Returns the row of the job that has run the attempt, or else of one that still may.
    fn choose_row<'a>(&self, rows: &'a [JobRow]) -> Option<&'a JobRow> {
        let candidates =
            rows.iter().filter(|row| self.start_record().is_none() || Some(row.slurm_id) == self.slurm_id());
        candidates.min_by_key(|row| row.status.is_over())
    }

    fn status(&self) -> Option<SlurmStatus> {
        self.row().map(|row| row.status)
    }

    fn is_gone_from_slurm(&self) -> bool {
        self.last_poll.is_some() && self.status().is_none_or(SlurmStatus::is_over)
    }

    fn time_since(&self, earlier: Instant) -> Duration {
        self.node.now().saturating_duration_since(earlier)
    }
}

fn refused(summary: String) -> Ending {
    Ending::Unstartable { cause: FailureKind::ExternalRefusal, summary }
}
