//! Holds the attempts that this node has taken on against the server's orders and what the executor observes.
//!
//! Whatever happens to an attempt, the response is to change what is known of it and to [`reconcile`] it. Orders carry
//! state rather than changes, so any of them may come twice.

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;

use trainyard_model::job::Ending;
use trainyard_model::sync::{Assignment, AttemptReport, Orders, Preparation, Revision};
use trainyard_model::{AttemptId, WaitKind, WaitReason};
use trainyard_supervisor::Notice;

use crate::error::RETRY_PAUSE;
use crate::executor::{Adoption, Executor, LiveAttempt, Observation, Offer, ReaderState, RunHistory};
use crate::gpus::GpuBooking;
use crate::host::{AgentHost, StartError, WatchUntil};

pub struct Reconciler<H> {
    attempts: BTreeMap<AttemptId, LiveAttempt>,
    /// The folders that were [`Adoption::Unclaimed`] at the agent's start, until the first orders come.
    unclaimed: Vec<AttemptId>,
    /// The revision of the latest orders.
    revision: Revision,
    pub(crate) executor: Box<dyn Executor>,
    pub(crate) host: H,
}

/// The part of the orders that is left to the node, which knows its cards and its disks.
pub enum Action {
    /// This goes on with [`Reconciler::begin_fetching`], [`Reconciler::start`] or [`Reconciler::hand_back`].
    Begin(Assignment),
    /// This goes on with [`Reconciler::grant`].
    Grant(Assignment),
}

/// Starting up, and what the node reads.
impl<H: AgentHost> Reconciler<H> {
    /// Takes over the attempts that earlier agents have left.
    pub fn recover(mut host: H, mut executor: Box<dyn Executor>) -> io::Result<Self> {
        let mut attempts = BTreeMap::new();
        let mut unclaimed = Vec::new();
        for id in host.unsettled()? {
            let mut attempt = LiveAttempt::new(id);
            if let Some(assignment) = host.assignment(id) {
                attempt.set_assignment(&assignment);
            }
            let adoption = executor.adopt(&mut host, &mut attempt);
            attempt.span().in_scope(|| tracing::debug!(?adoption, history = ?attempt.history, "found its folder"));
            if adoption == Adoption::Unclaimed {
                unclaimed.push(id);
                continue;
            }
            attempt.report.reading = host.last_reading(id).into();
            reconcile(&mut attempt, &mut *executor, &mut host);
            attempts.insert(id, attempt);
        }
        Ok(Self { attempts, unclaimed, revision: Revision::default(), executor, host })
    }

    pub fn offer(&self) -> Offer {
        self.executor.offer()
    }

    pub fn reports(&self) -> Vec<AttemptReport> {
        self.attempts.values().map(|attempt| attempt.report.clone()).collect()
    }

    pub(crate) fn is_live(&self, id: AttemptId) -> bool {
        self.attempts.get(&id).is_some_and(LiveAttempt::is_live)
    }

    /// Returns the cards that the attempt has or has had.
    pub(crate) fn gpu_booking(&self, id: AttemptId) -> Option<GpuBooking> {
        self.attempts.get(&id).map(booking)
    }

    pub(crate) fn gpu_bookings(&self) -> BTreeMap<AttemptId, GpuBooking> {
        let live = self.attempts.values().filter(|attempt| attempt.is_live());
        live.map(|attempt| (attempt.id(), booking(attempt))).collect()
    }

    pub(crate) fn output_dirs(&self) -> Vec<PathBuf> {
        let workspaces = self.attempts.values().filter_map(|attempt| attempt.workspace.as_ref());
        workspaces.map(|workspace| workspace.output_dir.clone()).collect()
    }

    /// Changes what is known of an attempt, which may be new to this agent, and acts on that.
    fn change(&mut self, id: AttemptId, change: impl FnOnce(&mut LiveAttempt)) {
        let attempt = self.attempts.entry(id).or_insert_with(|| LiveAttempt::new(id));
        change(attempt);
        reconcile(attempt, &mut *self.executor, &mut self.host);
    }
}

/// Carrying out orders.
impl<H: AgentHost> Reconciler<H> {
    /// Orders that are older than the last are refused, as those of a server that has been superseded are.
    pub fn accepts(&self, orders: &Orders) -> bool {
        orders.revision >= self.revision
    }

    /// Applies all but `orders.settled`, which is not on the way to any job's start and so comes after the actions.
    pub fn apply(&mut self, orders: &mut Orders) -> Vec<Action> {
        self.revision = orders.revision;
        orders.stop.extend(orders.unprepared.iter().filter(|id| !self.attempts.contains_key(id)));
        for &id in &orders.stop {
            self.unarchive(id);
            self.change(id, |attempt| attempt.report.stop_ordered = true);
        }
        for &id in &orders.skip_hashes {
            self.host.skip_hashes(id);
            self.update_report(id, |report| report.skips_hashes = true);
        }
        for &(id, limit) in &orders.time_limits {
            if self.attempts.contains_key(&id) {
                self.change(id, |attempt| {
                    attempt.report.new_time_limit = Some(limit);
                    attempt.unsent_time_limit = Some(limit);
                });
            }
        }
        for &id in &orders.missing {
            self.unarchive(id);
            self.change(id, |attempt| attempt.history = RunHistory::MayHaveRun);
        }
        // An earlier agent's supervisor may yet take a folder that is no longer wanted, and must not go unseen.
        for id in std::mem::take(&mut self.unclaimed) {
            if orders.start.iter().all(|assignment| assignment.id != id) {
                self.change(id, |_| {});
            }
        }

        let mut actions = Vec::new();
        for assignment in orders.start.drain(..) {
            self.unarchive(assignment.id);
            match self.attempts.get(&assignment.id) {
                None => actions.push(Action::Begin(assignment)),
                Some(attempt) if assignment.is_granted && awaits_grant(attempt) => {
                    actions.push(Action::Grant(assignment));
                }
                Some(_) => {}
            }
        }
        actions
    }

    /// Brings back an attempt that was settled. A database that was restored from a copy may ask for it again, and must
    /// get its result, not a second run.
    fn unarchive(&mut self, id: AttemptId) {
        if !self.attempts.contains_key(&id) && self.host.unarchive(id) {
            self.change(id, |attempt| attempt.history = RunHistory::MayHaveRun);
        }
    }

    pub fn begin_fetching(&mut self, assignment: &Assignment) {
        self.change(assignment.id, |attempt| {
            attempt.set_assignment(assignment);
            attempt.is_fetching = true;
        });
        self.on_fetch_progress(assignment.id, WaitReason::new(WaitKind::Preparing, "fetching what it needs"));
    }

    /// Returns whether the attempt is to go on, which it is not after a stop.
    pub fn end_fetching(&mut self, id: AttemptId) -> bool {
        self.attempts.get_mut(&id).is_some_and(|attempt| std::mem::take(&mut attempt.is_fetching))
    }

    /// An attempt that cannot be started is handed back.
    pub fn start(&mut self, mut assignment: Assignment) -> Result<(), StartError> {
        let attempt = self.attempts.entry(assignment.id).or_insert_with(|| LiveAttempt::new(assignment.id));
        attempt.set_assignment(&assignment);
        let started = attempt.span().in_scope(|| {
            tracing::debug!(is_granted = assignment.is_granted, "starting");
            self.executor.start(&mut self.host, attempt, &mut assignment)
        });
        if started.is_err() {
            self.hand_back(&assignment);
        }
        started
    }

    /// Has the attempt reported as withdrawn, unless a supervisor of an earlier agent has taken it after all.
    pub fn hand_back(&mut self, assignment: &Assignment) {
        self.change(assignment.id, |attempt| {
            attempt.set_assignment(assignment);
            attempt.is_granted = false;
            attempt.span().in_scope(|| tracing::debug!("handing it back unstarted"));
        });
    }

    /// An attempt that cannot start is stopped, and so handed back.
    pub fn grant(&mut self, mut assignment: Assignment, can_start: bool) {
        let span = self.attempts.get(&assignment.id).map_or_else(tracing::Span::none, LiveAttempt::span);
        let may_run = span.in_scope(|| self.executor.grant(&mut self.host, &mut assignment, can_start));
        tracing::debug!(parent: &span, may_run, "granted");
        self.change(assignment.id, |attempt| {
            attempt.set_assignment(&assignment);
            attempt.report.stop_ordered |= !may_run;
        });
    }

    pub(crate) fn settle_if_reported(&mut self, id: AttemptId) {
        if self.attempts.get(&id).is_some_and(|attempt| attempt.report.final_report.is_some()) {
            self.settle(id);
        }
    }

    /// Lets go of an attempt that the server has wholly on record.
    pub fn settle(&mut self, id: AttemptId) {
        let attempt = self.attempts.remove(&id).unwrap_or_else(|| LiveAttempt::new(id));
        let _span = attempt.span().entered();
        tracing::debug!("settled");
        self.executor.forget(&mut self.host, id, attempt.report.ending.as_ref());
        self.host.archive(id, attempt.report.ending.as_ref(), attempt.workspace);
    }
}

/// Taking in events.
impl<H: AgentHost> Reconciler<H> {
    pub(crate) fn on_fetch_progress(&mut self, id: AttemptId, progress: WaitReason) {
        if let Some(attempt) = self.attempts.get_mut(&id)
            && attempt.is_fetching
        {
            attempt.report.preparation = Some(Preparation::Busy(progress));
        }
    }

    pub fn on_notice(&mut self, id: AttemptId, notice: &Notice) {
        let Some(attempt) = self.attempts.get_mut(&id) else { return };
        attempt.span().in_scope(|| tracing::debug!(?notice, "heard from its supervisor"));
        if !matches!(notice, Notice::Preparing | Notice::SlowStep(_)) {
            attempt.history = RunHistory::MayHaveRun;
        }
        match notice {
            Notice::SlowStep(step) => attempt.report.slow_step.clone_from(step),
            Notice::WindingDown => attempt.report.winding_down = true,
            Notice::DroppingOutput(is_dropping) => attempt.report.dropping_output = *is_dropping,
            Notice::Preparing | Notice::Started | Notice::Ended | Notice::Idle | Notice::Declined(_) => {
                reconcile(attempt, &mut *self.executor, &mut self.host);
            }
        }
    }

    pub fn on_observed(&mut self, id: AttemptId, observation: Observation) {
        if self.is_live(id) {
            self.change(id, |LiveAttempt { report, .. }| {
                report.external = observation.job;
                report.delay = observation.delay;
                report.start = observation.start;
                report.winding_down = observation.winding_down;
                report.ending = observation.ending;
            });
        }
    }

    pub fn on_watch_ended(&mut self, id: AttemptId) {
        if self.attempts.contains_key(&id) {
            self.change(id, |attempt| attempt.is_watched = false);
        }
    }

    pub fn on_lost(&mut self, id: AttemptId, summary: &str) {
        if self.is_live(id) {
            tracing::warn!("attempt {id} is lost: {summary}");
            self.change(id, |attempt| attempt.report.ending = Some(Ending::Lost { summary: summary.to_owned() }));
        }
    }

    /// Changes a part of the report that nothing here depends on.
    pub fn update_report(&mut self, id: AttemptId, update: impl FnOnce(&mut AttemptReport)) {
        if let Some(attempt) = self.attempts.get_mut(&id) {
            update(&mut attempt.report);
        }
    }
}

fn booking(attempt: &LiveAttempt) -> GpuBooking {
    let report = &attempt.report;
    GpuBooking { job: attempt.job, supervisor: report.supervisor_pid, gpus: report.gpus.clone(), share: attempt.vram }
}

fn awaits_grant(attempt: &LiveAttempt) -> bool {
    attempt.is_live() && attempt.report.preparation == Some(Preparation::Ready)
}

/// Observes the attempt, and does whatever is due for it. Doing this twice does no harm.
fn reconcile(attempt: &mut LiveAttempt, executor: &mut dyn Executor, host: &mut dyn AgentHost) {
    let _span = attempt.span().entered();
    let id = attempt.id();
    if attempt.is_fetching && attempt.report.stop_ordered {
        attempt.is_fetching = false;
        host.abort_fetch(id);
    }
    let observed = if attempt.is_live() && !attempt.is_fetching { executor.observe(host, attempt) } else { Ok(()) };
    let driven = observed.and_then(|()| drive_reader(attempt, host));
    if let Err(error) = driven.and_then(|()| send_time_limit(attempt, executor, host)) {
        tracing::warn!("cannot look after attempt {id}: {error}");
        if let Err(error) = attempt.watch(host, WatchUntil::Elapsed(RETRY_PAUSE)) {
            tracing::debug!("cannot schedule another try: {error}");
        }
    }
    if attempt.is_live() && attempt.report.stop_ordered {
        executor.stop(host, id);
    }
}

fn send_time_limit(attempt: &mut LiveAttempt, executor: &mut dyn Executor, host: &mut dyn AgentHost) -> io::Result<()> {
    if let Some(limit) = attempt.unsent_time_limit.filter(|_| attempt.is_live()) {
        executor.set_time_limit(host, attempt.id(), limit)?;
        attempt.unsent_time_limit = None;
    }
    Ok(())
}

/// An attempt has a reader from its start, or else from its end, until it is accounted for.
fn drive_reader(attempt: &mut LiveAttempt, host: &mut dyn AgentHost) -> io::Result<()> {
    let report = &attempt.report;
    let has_log = match &report.ending {
        Some(ending) => *ending != Ending::Withdrawn,
        None => report.start.is_some(),
    };
    if has_log && attempt.reader == ReaderState::NotStarted {
        host.start_reader(report.id, report.start.clone())?;
        attempt.reader = ReaderState::Following;
    }
    if attempt.reader == ReaderState::Following && report.ending.is_some() {
        tracing::debug!("it has ended, and its log is being read to the end");
        host.finish_reader(report);
        attempt.reader = ReaderState::Finishing;
    }
    Ok(())
}
