//! The supervisor's event loop while a job runs. It drains the job's output, stops the job on request or at a limit, and
//! ends what the main process leaves behind. It returns when the last descendant is gone.
//!
//! Whether the job is stopped or its main process exits by itself, the remaining processes get the grace period, and then
//! KILL.

use std::io::{self, PipeReader, Read};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use nix::sys::signalfd::SignalFd;
use trainyard_model::job::{Exit, ExitStatus, StopCause};
use trainyard_model::saves::SavePhase;
use trainyard_model::spec::Spec;
use trainyard_model::sync::Assignment;
use trainyard_model::{Signal, WaitKind, WaitReason};

use super::allocation::ExternalAllocation;
use super::job::PreparedJob;
use super::metrics_copier::MetricsActivity;
use super::reaper::Reaper;
use super::save_watcher::SaveWatcher;
use super::stop::{GracefulStop, HeldStop, ProcessScope};
use super::time_limits::TimeLimits;
use crate::folder::log::LogWriter;
use crate::folder::{Folder, StartRecord};
use crate::launch::container::{Container, ContainerPhase};
use crate::linux::cgroup::Cgroup;
use crate::linux::process::Process;
use crate::linux::signals::{self, Readiness};
use crate::notice::{AgentSocket, Notice};
use crate::stacks::HangRecorder;

/// A process that is still there this long after KILL is reported as stuck.
const STUCK_PROCESS_THRESHOLD: Duration = Duration::from_secs(3);
/// KILL is repeated this often, since a process may fork between our listing and our signal.
const KILL_INTERVAL: Duration = Duration::from_millis(100);
/// podman gets this long to kill a container, or to clean up after it, before we kill podman itself.
const PODMAN_EXIT_TIMEOUT: Duration = Duration::from_secs(10);
const PIPE_CAPACITY: usize = 64 * 1024;

pub(super) struct Watch {
    /// The job's stdout and stderr, or `None` once every writer has closed that.
    output: Option<PipeReader>,
    signals: SignalFd,
    reaper: Reaper,
    limits: TimeLimits,
    saves: Option<SaveWatcher>,
    cgroup: Option<Cgroup>,
    /// If this is set, the main process is only podman's client.
    container: Option<Container>,
    container_state: ContainerState,
    allocation: Option<ExternalAllocation>,
    stop_signal: Signal,
    grace: Duration,

    /// Set until the job's `setup` has ended.
    in_setup: bool,
    last_handled: Instant,
    was_asked_to_stop: bool,
    /// How long the stop signal may wait for a save. A job that saves on that signal finishes any save by itself.
    longest_hold: Duration,
    held_stop: Option<HeldStop>,
    /// Set if we have stopped the job before its main process exited.
    stop_cause: Option<StopCause>,
    /// Set from the stop signal until the end of the grace period.
    graceful_stop: Option<GracefulStop>,
    next_kill_at: Option<Instant>,
    first_kill_at: Option<Instant>,
    has_reported_stuck_process: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum ContainerState {
    Running,
    /// The job is to be stopped, but its command has not started yet, and so cannot take the signal.
    StopDeferred,
    /// The container has exited, or podman has been told to kill it.
    Ending,
}

pub(super) struct WatchOutcome {
    pub(super) exit: Exit,
    /// Set even if the request came after the main process had exited.
    pub(super) was_asked_to_stop: bool,
}

impl Watch {
    pub(super) fn new(
        main_pid: i32,
        started: Instant,
        spec: &Spec,
        start_record: &StartRecord,
        allocation: Option<ExternalAllocation>,
        output: PipeReader,
        signals: SignalFd,
    ) -> Self {
        let time_limit = match &allocation {
            Some(allocation) => allocation.time_limit,
            None => spec.time_limit.map(|limit| (limit, StopCause::TimeLimit(limit))),
        };
        Self {
            output: Some(output),
            signals,
            reaper: Reaper::new(main_pid),
            limits: TimeLimits {
                started,
                last_activity: Instant::now(),
                time_limit,
                stall_timeout: spec.stall_timeout,
                checkpoint_wait: None,
                overtime_until: None,
            },
            saves: None,
            cgroup: start_record.cgroup.clone(),
            container: start_record.container.clone(),
            container_state: ContainerState::Running,
            allocation,
            stop_signal: spec.stop_signal,
            grace: spec.grace.into(),
            in_setup: spec.setup.is_some(),
            last_handled: Instant::now(),
            was_asked_to_stop: false,
            longest_hold: if spec.saves_on_stop { Duration::ZERO } else { (spec.grace / 2).into() },
            held_stop: None,
            stop_cause: None,
            graceful_stop: None,
            next_kill_at: None,
            first_kill_at: None,
            has_reported_stuck_process: false,
        }
    }

    /// Begins to watch the job's checkpoints, if it has any.
    pub(super) fn with_saves(mut self, folder: &Folder, job: &Arc<PreparedJob>, assignment: &Assignment) -> Self {
        self.saves = SaveWatcher::start(folder, job, self.limits.started, assignment.save_interval);
        self.limits.checkpoint_wait = assignment.checkpoint_wait;
        self
    }

    pub(super) fn run(
        mut self,
        folder: &Folder,
        log: &mut LogWriter,
        agent: &AgentSocket,
        metrics: &MetricsActivity,
        mut hangs: HangRecorder<'_>,
    ) -> io::Result<WatchOutcome> {
        let mut buffer = vec![0; PIPE_CAPACITY];
        let status = loop {
            let was_winding_down = self.next_kill_at.is_some();
            let was_dropping = log.is_dropping();
            let Readiness { has_signal, pipes: [has_output] } =
                signals::wait(&self.signals, [self.output.as_ref()], Some(hangs.next_poll_or(self.next_deadline())))?;
            hangs.answer_request();
            if has_output {
                self.copy_output(&mut buffer, log);
                self.limits.last_activity = Instant::now();
            }
            self.limits.last_activity = self.limits.last_activity.max(metrics.last());
            let has_event = has_signal || self.next_deadline().is_some_and(|deadline| deadline <= Instant::now());
            if has_event && let Some(status) = self.handle_events(folder, &mut hangs)? {
                break status;
            }
            if self.next_kill_at.is_some() != was_winding_down {
                agent.send(&Notice::WindingDown);
            }
            self.report_stuck_process(agent);
            if log.is_dropping() != was_dropping {
                agent.send(&Notice::DroppingOutput(log.is_dropping()));
            }
        };

        // Only what is in the pipe now is read, since a process outside the job may have been handed its other end.
        let mut bytes_left = self.output.as_ref().and_then(|pipe| rustix::io::ioctl_fionread(pipe).ok()).unwrap_or(0);
        while bytes_left > 0 && self.output.is_some() {
            bytes_left = bytes_left.saturating_sub(self.copy_output(&mut buffer, log) as u64);
        }
        // The setup may have ended, and the command too, since the signals were last read.
        self.read_signals()?;
        if self.has_reported_stuck_process {
            agent.send(&Notice::SlowStep(None));
        }
        let exit = Exit {
            stop: self.stop_cause,
            in_setup: self
                .container
                .as_ref()
                .map_or(self.in_setup, |container| container.phase() == ContainerPhase::Setup),
            dropped_bytes: log.dropped_bytes(),
            leftovers: self.reaper.killed_leftovers,
            usage: self.reaper.usage,
            ..Exit::new(status, SystemTime::now().into(), self.limits.started.elapsed().into())
        };
        Ok(WatchOutcome { exit, was_asked_to_stop: self.was_asked_to_stop })
    }

    fn next_deadline(&self) -> Option<Instant> {
        let hold_poll = self.held_stop.as_ref().map(|hold| hold.next_poll);
        let kill_or_limit = self.next_kill_at.or(hold_poll).or(self.limits.next().map(|(deadline, _)| deadline));
        let deferred_stop =
            (self.container_state == ContainerState::StopDeferred).then_some(self.last_handled + KILL_INTERVAL);
        let stop_poll = self.graceful_stop.as_ref().map(GracefulStop::next_poll);
        [kill_or_limit, deferred_stop, stop_poll].into_iter().flatten().min()
    }

    /// Returns the number of bytes copied.
    fn copy_output(&mut self, buffer: &mut [u8], log: &mut LogWriter) -> usize {
        let length = self.output.as_mut().and_then(|pipe| pipe.read(buffer).ok()).unwrap_or(0);
        if length == 0 {
            self.output = None;
        } else {
            log.append(&buffer[..length]);
        }
        length
    }

    /// Acts on signals and deadlines. Returns the status of the main process once no process is left.
    fn handle_events(&mut self, folder: &Folder, hangs: &mut HangRecorder<'_>) -> io::Result<Option<ExitStatus>> {
        let mut requested = self.read_signals()?;
        let was_running = self.reaper.main_status.is_none();
        // Reaping comes before any stop, so that a job that has exited by itself keeps its outcome.
        let has_processes = self.reaper.reap();
        let has_exited_unasked = was_running && self.reaper.main_status.is_some() && self.stop_cause.is_none();
        if has_exited_unasked && let Some(allocation) = &self.allocation {
            std::thread::sleep(allocation.signal_lag);
            requested = requested.or(self.read_signals()?);
            self.stop_cause = requested.filter(|&cause| cause == StopCause::Request);
        }
        if !has_processes || !self.reaper.reap() {
            return Ok(self.reaper.main_status);
        }

        let now = Instant::now();
        self.last_handled = now;
        let has_main_exited = self.reaper.main_status.is_some();
        // When podman's client has exited, the container is gone, and there is nothing left to stop.
        let has_container_exited = has_main_exited && self.container.is_some();
        if self.next_kill_at.is_some_and(|kill_at| kill_at <= now) {
            self.kill(now);
        } else if !has_container_exited && let Some(stop) = &mut self.graceful_stop {
            stop.advance(now);
        } else if has_main_exited {
            self.end_leftovers(now);
        } else if self.container_state == ContainerState::StopDeferred {
            self.begin_graceful_stop();
        } else if let Some(mut hold) = self.held_stop.take() {
            // A cluster's own KILL may follow its signal soon.
            let is_urged = requested.is_some() && self.allocation.is_some();
            if is_urged || hold.is_over(now, self.longest_hold, self.is_seen_writing()) {
                self.stop(hold.cause, hold.since);
            } else {
                self.held_stop = Some(hold);
            }
        } else if self.stop_cause.is_none() {
            if let Some(limit) = folder.new_time_limit() {
                self.limits.replace(limit);
            }
            let reached = self.limits.reached_at(now, self.saves.as_ref().map(SaveWatcher::saves));
            let has_stalled = requested.is_none() && matches!(reached, Some(StopCause::Stalled(_)));
            if has_stalled && hangs.record_before_stop(self.limits.last_activity) {
                return Ok(None);
            }
            if reached.or(requested).is_some() && folder.has_diverged() {
                self.stop_cause = reached.or(requested);
                self.kill(now);
            } else if let Some(cause) = reached.or(requested) {
                let is_urged = has_stalled || (requested.is_some() && self.allocation.is_some());
                if !is_urged && !self.longest_hold.is_zero() {
                    self.held_stop = HeldStop::begin(cause, now, self.is_seen_writing());
                }
                if self.held_stop.is_none() {
                    self.stop(cause, now);
                }
            }
        }
        Ok(None)
    }

    fn is_seen_writing(&self) -> bool {
        self.saves.as_ref().is_some_and(|watcher| watcher.saves().phase == SavePhase::Writing)
    }

    /// The grace period counts from `since`.
    fn stop(&mut self, cause: StopCause, since: Instant) {
        self.stop_cause = Some(cause);
        self.begin_graceful_stop();
        self.next_kill_at = Some(since + self.grace);
    }

    /// Returns the cause of a stop, if one of the signals asks for that.
    fn read_signals(&mut self) -> io::Result<Option<StopCause>> {
        let mut requested = None;
        while let Some(info) = self.signals.read_signal()? {
            match info.ssi_signo.cast_signed() {
                libc::SIGTERM | libc::SIGINT => requested = Some(StopCause::Request),
                libc::SIGUSR1 => {
                    requested = requested.or(self.allocation.as_ref().map(|allocation| allocation.warning));
                }
                libc::SIGCONT => self.in_setup = false,
                _ => {}
            }
        }
        self.was_asked_to_stop |= requested.is_some();
        Ok(requested)
    }

    fn begin_graceful_stop(&mut self) {
        if self.container.as_ref().is_some_and(|container| container.phase() == ContainerPhase::NotStarted) {
            self.container_state = ContainerState::StopDeferred;
            return;
        }
        self.container_state = ContainerState::Running;
        self.graceful_stop = Some(GracefulStop::begin(self.scope(), self.stop_signal));
    }

    pub(super) fn scope(&self) -> ProcessScope {
        match (&self.container, &self.allocation) {
            (Some(container), _) => ProcessScope::Container(container.init_script()),
            (None, Some(allocation)) => ProcessScope::Allocation(allocation.tasks),
            (None, None) => ProcessScope::Host,
        }
    }

    /// The main process has exited, and others are still there.
    fn end_leftovers(&mut self, now: Instant) {
        self.graceful_stop = None;
        if self.container.is_none() {
            // If a cluster has signalled the job's whole group, a second TERM could interrupt a checkpoint.
            let spares_main_group = self.allocation.is_some() && self.stop_cause.is_some();
            self.reaper.terminate_leftovers(spares_main_group);
            self.next_kill_at.get_or_insert(now + self.grace);
        } else if self.container_state != ContainerState::Ending {
            // What is left is podman, which is cleaning up.
            self.container_state = ContainerState::Ending;
            self.next_kill_at = Some(now + PODMAN_EXIT_TIMEOUT);
        }
    }

    /// The grace period is over.
    fn kill(&mut self, now: Instant) {
        self.graceful_stop = None;
        // podman gets the first try, so that it can report the container's exit.
        if let Some(container) = &self.container
            && self.container_state != ContainerState::Ending
        {
            container.signal(Signal::KILL);
            self.container_state = ContainerState::Ending;
            self.next_kill_at = Some(now + PODMAN_EXIT_TIMEOUT);
            return;
        }
        self.first_kill_at.get_or_insert(now);
        if let Some(cgroup) = &self.cgroup {
            cgroup.kill();
        }
        for process in Process::descendants() {
            process.identity.signal(Signal::KILL);
        }
        self.next_kill_at = Some(now + KILL_INTERVAL);
    }

    /// A process that is stuck in the kernel may still have its memory on the card, so we keep waiting, and say why.
    fn report_stuck_process(&mut self, agent: &AgentSocket) {
        if self.has_reported_stuck_process
            || self.first_kill_at.is_none_or(|time| time.elapsed() < STUCK_PROCESS_THRESHOLD)
        {
            return;
        }
        let Some(process) = Process::descendants().pop() else { return };
        let summary = format!(
            "its process {} ({}) is stuck in a driver or on a mount, and outlives KILL; its GPUs stay booked until that \
             has gone",
            process.identity.pid, process.name
        );
        self.has_reported_stuck_process = true;
        agent.send(&Notice::SlowStep(Some(WaitReason::new(WaitKind::Processes, summary))));
    }
}
