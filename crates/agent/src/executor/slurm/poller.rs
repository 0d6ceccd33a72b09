//! Makes all calls to Slurm, one at a time, and no more often than a busy controller can bear.

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use trainyard_model::capabilities::ExecutorHealth;
use trainyard_model::{AttemptId, Warning, WarningKind};

use super::commands;
use super::job::TrackedJob;
use super::login_node::LoginNode;
use super::refusal::RefusalKind;
use super::request::SbatchRequest;
use super::status::JobRow;
use super::tracker::SlurmTracker;
use crate::executor::ExecutorEvent;

/// The pause between two polls is a quarter of the time since anything happened, within these bounds.
const MIN_POLL_PAUSE: Duration = Duration::from_secs(5);
const MAX_POLL_PAUSE: Duration = Duration::from_mins(1);
/// The pause after a refusal doubles from the first to the last of these.
const FIRST_BACKOFF: Duration = Duration::from_secs(5);
const MAX_BACKOFF: Duration = Duration::from_mins(1);
/// After this many in a row, a refusal that we do not understand is taken as final, unless Slurm has taken its like.
const MAX_UNCLEAR_REFUSALS: u32 = 4;
/// For this long a final refusal goes for all jobs with the same needs, so that a sweep asks once.
const FINAL_REFUSAL_LIFETIME: Duration = Duration::from_secs(5);
/// For this long an error of `sacct` holds up the jobs that it might explain.
const SACCT_RETRY_WINDOW: Duration = Duration::from_mins(5);

pub(super) struct SlurmPoller<'a> {
    tracker: &'a SlurmTracker,
    node: &'a dyn LoginNode,
    polled_at: Option<Instant>,
    /// These go by the needs that were refused, so a full partition does not hold up the jobs for another.
    backoffs: BTreeMap<Vec<String>, SlurmBackoff>,
    /// The text of each warning about a command that is failing.
    failures: BTreeMap<WarningKind, String>,
    has_accounting: bool,
    sacct_fails_since: Option<Instant>,
}

struct SbatchRefusal {
    kind: RefusalKind,
    message: String,
}

struct SlurmBackoff {
    refusal: SbatchRefusal,
    /// The number of refusals of this kind in a row.
    count: u32,
    until: Instant,
}

struct NextSubmit {
    id: AttemptId,
    request: SbatchRequest,
    not_before: Option<Instant>,
}

impl<'a> SlurmPoller<'a> {
    pub(super) fn new(tracker: &'a SlurmTracker) -> Self {
        Self {
            tracker,
            node: &*tracker.node,
            polled_at: None,
            backoffs: BTreeMap::new(),
            failures: BTreeMap::new(),
            has_accounting: true,
            sacct_fails_since: None,
        }
    }

    pub(super) async fn run(mut self) {
        loop {
            let poll_at = self.next_poll();
            let submit = self.next_submit();
            let submit_at = submit.as_ref().and_then(|submit| submit.not_before);
            let now = self.node.now();
            if poll_at.is_some_and(|at| at <= now) {
                self.poll().await;
            } else if let Some(NextSubmit { id, request, not_before: None }) = submit {
                self.submit(id, &request).await;
            } else if let Some(wake_at) = poll_at.into_iter().chain(submit_at).min() {
                tokio::select! {
                    biased;
                    () = self.tracker.changed.notified() => {}
                    () = self.node.sleep_until(wake_at) => {}
                }
            } else {
                self.backoffs.retain(|_, backoff| backoff.refusal.kind == RefusalKind::Final && now < backoff.until);
                self.set_failure(WarningKind::ExternalQueue, None);
                self.tracker.changed.notified().await;
            }
        }
    }

    /// A failure is logged once, and shown for as long as it lasts.
    fn set_failure(&mut self, kind: WarningKind, failure: Option<String>) {
        if self.failures.get(&kind) == failure.as_ref() {
            return;
        }
        if let Some(failure) = failure {
            tracing::warn!("{failure}");
            self.failures.insert(kind, failure);
        } else {
            self.failures.remove(&kind);
        }
        let warning = |(kind, failure): (&WarningKind, &String)| Warning::new(kind.clone(), failure);
        self.node.publish(ExecutorEvent::Health(ExecutorHealth {
            warnings: self.failures.iter().map(warning).collect(),
            outage: self.failures.get_key_value(&WarningKind::ExternalQueue).map(warning),
        }));
    }
}

/// Submitting.
impl SlurmPoller<'_> {
    fn next_submit(&self) -> Option<NextSubmit> {
        let not_before = |request: &SbatchRequest| {
            let backoff = self.active_backoff(request).filter(|backoff| !self.is_final(backoff, request));
            backoff.map(|backoff| backoff.until)
        };
        let jobs = self.tracker.jobs.borrow();
        let unsent = jobs.iter().filter_map(|(&id, tracked)| Some((id, tracked.unsent_request()?)));
        let (id, request) = unsent.min_by_key(|(_, request)| (not_before(request), request.priority, request.job))?;
        Some(NextSubmit { id, request: request.clone(), not_before: not_before(request) })
    }

    fn active_backoff(&self, request: &SbatchRequest) -> Option<&SlurmBackoff> {
        self.backoffs.get(&request.needs).filter(|backoff| self.node.now() < backoff.until)
    }

    fn is_final(&self, backoff: &SlurmBackoff, request: &SbatchRequest) -> bool {
        match backoff.refusal.kind {
            RefusalKind::Final => true,
            RefusalKind::Transient => false,
            RefusalKind::Unclear => {
                let is_accepted_alike = |it: &TrackedJob| it.slurm_id().is_some() && it.has_needs(&request.needs);
                backoff.count >= MAX_UNCLEAR_REFUSALS
                    && !request.was_accepted_before
                    && !self.tracker.jobs.borrow().values().any(is_accepted_alike)
            }
        }
    }

    async fn submit(&mut self, id: AttemptId, request: &SbatchRequest) {
        if self.active_backoff(request).is_none() {
            match self.call_sbatch(id, request).await {
                Ok(slurm_id) => {
                    self.backoffs.remove(&request.needs);
                    self.tracker.change(id, |tracked| tracked.end_submission(Some(slurm_id)));
                    return;
                }
                Err(refusal) => self.back_off(request, refusal),
            }
        }
        let backoff = &self.backoffs[&request.needs];
        let message = &backoff.refusal.message;
        if self.is_final(backoff, request) {
            self.tracker.change(id, |tracked| tracked.fail_as_refused(message.clone()));
        } else {
            // Slurm may have taken the job all the same, which the next poll shows.
            self.tracker.change(id, |tracked| tracked.end_submission(None));
            self.tracker.change_all(|tracked| tracked.on_refusal(&request.needs, message));
        }
    }

    async fn call_sbatch(&self, id: AttemptId, request: &SbatchRequest) -> Result<u32, SbatchRefusal> {
        let options = request.options();
        let script = self.prepare_submission(id, &options).map_err(|error| SbatchRefusal {
            kind: RefusalKind::Transient,
            message: format!("cannot write to {}: {error}", self.node.work_dir().root.display()),
        })?;
        commands::sbatch(self.node, options, &script).await.map_err(|error| {
            let message = error.to_string();
            SbatchRefusal { kind: RefusalKind::of(&message), message }
        })
    }

    fn prepare_submission(&self, id: AttemptId, options: &[String]) -> io::Result<PathBuf> {
        let script = self.node.write_script(id, options)?;
        let mut begun = Ok(());
        self.tracker.change(id, |tracked| begun = tracked.begin_submission());
        begun.map(|()| script)
    }

    fn back_off(&mut self, request: &SbatchRequest, refusal: SbatchRefusal) {
        let same_kind = self.backoffs.get(&request.needs).filter(|backoff| backoff.refusal.kind == refusal.kind);
        let earlier = same_kind.map_or(0, |backoff| backoff.count);
        let pause = if refusal.kind == RefusalKind::Final {
            FINAL_REFUSAL_LIFETIME
        } else {
            if earlier == 0 {
                tracing::warn!("{}; trying again", refusal.message);
            }
            (FIRST_BACKOFF * (1 << earlier.min(16))).min(MAX_BACKOFF)
        };
        let backoff = SlurmBackoff { refusal, count: earlier + 1, until: self.node.now() + pause };
        self.backoffs.insert(request.needs.clone(), backoff);
    }
}

/// Polling.
impl SlurmPoller<'_> {
    /// Returns `None` while Slurm has no job of ours.
    fn next_poll(&self) -> Option<Instant> {
        let jobs = self.tracker.jobs.borrow();
        let active_at = jobs.values().filter(|tracked| tracked.may_be_in_slurm()).map(TrackedJob::active_at).max()?;
        let Some(polled_at) = self.polled_at else { return Some(active_at) };
        let quiet_for = polled_at.saturating_duration_since(active_at);
        Some(polled_at + (quiet_for / 4).clamp(MIN_POLL_PAUSE, MAX_POLL_PAUSE))
    }

    async fn poll(&mut self) {
        let asked_at = self.node.now();
        let mut asked_about = self.tracker.attempts_where(TrackedJob::may_be_in_slurm);
        let answer = commands::squeue(self.node).await;
        self.polled_at = Some(self.node.now());
        let failure = answer.as_ref().err().map(|error| format!("{error}; jobs go on, and keep their state"));
        self.set_failure(WarningKind::ExternalQueue, failure);
        let Ok(mut rows) = answer else {
            // An error says nothing about any job.
            self.tracker.change_all(|tracked| tracked.on_poll_failed(asked_at));
            return;
        };

        let forgotten = self.forgotten_jobs(&rows);
        match self.ask_accounting(&forgotten).await {
            Some(accounted) => rows.extend(accounted),
            None => asked_about.retain(|id| !forgotten.contains_key(id)),
        }
        let mut rows_by_attempt = BTreeMap::<_, Vec<JobRow>>::new();
        for row in rows {
            rows_by_attempt.entry(row.attempt).or_default().push(row);
        }

        // These get only ids that the controller has just shown to be ours: one that loses its state reuses them.
        let mut to_signal = Vec::new();
        let mut to_cancel = Vec::new();
        for id in asked_about {
            self.tracker.change(id, |tracked| {
                let was_in_doubt = tracked.slurm_id().is_none();
                tracked.on_polled(rows_by_attempt.remove(&id).unwrap_or_default(), asked_at);
                if was_in_doubt && tracked.slurm_id().is_some() {
                    // What looked like a refusal was none.
                    self.backoffs.retain(|needs, _| !tracked.has_needs(needs));
                }
                to_signal.extend(tracked.id_to_signal());
                to_cancel.extend(tracked.ids_to_cancel());
            });
        }
        self.end_jobs(&to_cancel, &to_signal).await;
    }

    async fn end_jobs(&self, to_cancel: &[u32], to_signal: &[u32]) {
        if !to_cancel.is_empty() {
            tracing::debug!(?to_cancel, "cancelling jobs in Slurm");
            match commands::scancel(self.node, to_cancel).await {
                Ok(()) => self.tracker.change_all(|tracked| tracked.on_cancelled(to_cancel)),
                Err(error) => tracing::warn!("{error}"),
            }
        }
        // This fails for a job that has ended meanwhile. For any other, the next poll asks again.
        if !to_signal.is_empty()
            && let Err(error) = commands::signal_supervisors(self.node, to_signal).await
        {
            tracing::debug!("{error}");
        }
    }

    /// Returns Slurm's id for each attempt that `squeue` no longer lists, and that accounting could explain.
    fn forgotten_jobs(&self, listed: &[JobRow]) -> BTreeMap<AttemptId, u32> {
        let jobs = self.tracker.jobs.borrow();
        jobs.iter()
            .filter(|(id, tracked)| tracked.needs_accounting() && listed.iter().all(|row| row.attempt != **id))
            .filter_map(|(&id, tracked)| Some((id, tracked.slurm_id()?)))
            .collect()
    }

    /// Returns the final rows of jobs that the controller has forgotten, or `None` if it is worth asking again.
    async fn ask_accounting(&mut self, forgotten: &BTreeMap<AttemptId, u32>) -> Option<Vec<JobRow>> {
        if forgotten.is_empty() || !self.has_accounting {
            return Some(Vec::new());
        }
        let slurm_ids: Vec<_> = forgotten.values().copied().collect();
        match commands::sacct(self.node, &slurm_ids).await {
            Ok(rows) => {
                self.sacct_fails_since = None;
                self.set_failure(WarningKind::ExternalAccounting, None);
                // Accounting lags, and may go on calling a job running that no controller knows.
                let is_final =
                    |row: &JobRow| row.status.is_over() && forgotten.get(&row.attempt) == Some(&row.slurm_id);
                Some(rows.into_iter().rev().filter(is_final).collect())
            }
            Err(error) => {
                let now = self.node.now();
                let failing_for = now.saturating_duration_since(*self.sacct_fails_since.get_or_insert(now));
                self.has_accounting = !error.to_string().contains("disabled");
                let consequence = "a job that squeue has forgotten is judged by its folder alone";
                self.set_failure(WarningKind::ExternalAccounting, Some(format!("{error}; {consequence}")));
                if self.has_accounting && failing_for < SACCT_RETRY_WINDOW { None } else { Some(Vec::new()) }
            }
        }
    }
}
