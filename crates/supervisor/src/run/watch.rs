//! Staying with a job's processes until the last is gone: draining their output, keeping the time limit, and ending
//! what the main process leaves behind.

use std::collections::HashSet;
use std::io::{self, PipeReader, Read};
use std::os::fd::AsFd;
use std::os::unix::process::ExitStatusExt;
use std::time::{Duration, Instant, SystemTime};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{self, SigSet};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use trainyard_model::Signal;
use trainyard_model::job::{Exit, ExitStatus, StopCause, Usage};
use trainyard_model::spec::Spec;
use trainyard_model::{WaitKind, WaitReason};

use super::Agent;
use super::allocation::ExternalAllocation;
use super::stop::{Scope, Stop};
use crate::folder::feed::Activity;
use crate::folder::log::Log;
use crate::launch::container::{Container, Stage};
use crate::linux::cgroup::Cgroup;
use crate::linux::process::{Identity, Process, own_pid};
use crate::linux::usage;
use crate::{Claim, Notice};

/// A process that has outlived KILL for so long is named.
const UNDEAD: Duration = Duration::from_secs(3);
/// A process forked between a scan and its KILL is caught by the next.
const KILL_INTERVAL: Duration = Duration::from_millis(100);
const ENGINE_PATIENCE: Duration = Duration::from_secs(10);
/// A pipe's default capacity.
const CHUNK: usize = 64 * 1024;

pub(crate) struct Watch {
    /// The main process, and the group that it leads.
    main: i32,
    cgroup: Option<Cgroup>,
    /// With one, the main process is only the client of its engine.
    container: Option<Container>,
    engine: Engine,
    last_look: Instant,
    /// Absent once every writer has closed it.
    output: Option<PipeReader>,
    signals: SignalFd,
    allocation: Option<ExternalAllocation>,
    time_limit: Option<(trainyard_model::Duration, StopCause)>,
    stall_timeout: Option<trainyard_model::Duration>,
    stop_signal: Signal,
    grace: Duration,
    started: Instant,
    /// When it last printed, or was last known to have written a metric.
    last_sign: Instant,

    in_setup: bool,
    status: Option<ExitStatus>,
    stop: Option<StopCause>,
    kill_at: Option<Instant>,
    was_asked: bool,
    first_kill: Option<Instant>,
    has_named_undead: bool,
    /// From the stop signal until the end of the grace.
    stopping: Option<Stop>,
    /// The leftovers that have had their TERM.
    warned: Option<HashSet<Identity>>,
    leftovers: u32,
    usage: Usage,
}

/// How far the stop of a container has come.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Engine {
    Running,
    /// Its command is not yet there to take the stop signal.
    OwedStop,
    /// It has ended, or has had its KILL.
    Done,
}

impl Watch {
    pub(crate) fn signals() -> io::Result<SignalFd> {
        let signals =
            SigSet::from_iter([signal::SIGCHLD, signal::SIGTERM, signal::SIGINT, signal::SIGCONT, signal::SIGUSR1]);
        Ok(SignalFd::with_flags(&signals, SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC)?)
    }

    pub(crate) fn new(
        main: i32,
        started: Instant,
        spec: &Spec,
        claim: &Claim,
        allocation: Option<ExternalAllocation>,
        output: PipeReader,
        signals: SignalFd,
    ) -> Self {
        let own_limit = spec.time_limit.map(|limit| (limit, StopCause::TimeLimit(limit)));
        Self {
            main,
            cgroup: claim.cgroup.clone(),
            container: claim.container.clone(),
            engine: Engine::Running,
            last_look: Instant::now(),
            output: Some(output),
            signals,
            time_limit: allocation.as_ref().map_or(own_limit, |allocation| allocation.time_limit),
            allocation,
            stop_signal: spec.stop_signal,
            grace: spec.grace.into(),
            stall_timeout: spec.stall_timeout,
            started,
            last_sign: Instant::now(),
            in_setup: spec.setup.is_some(),
            status: None,
            stop: None,
            kill_at: None,
            was_asked: false,
            first_kill: None,
            has_named_undead: false,
            stopping: None,
            warned: None,
            leftovers: 0,
            usage: Usage::default(),
        }
    }

    /// Also says whether a stop was asked for, even after the exit.
    pub(crate) fn until_all_are_gone(
        mut self,
        log: &mut Log,
        agent: &Agent,
        metrics: &Activity,
    ) -> io::Result<(Exit, bool)> {
        let mut buffer = vec![0; CHUNK];
        let status = loop {
            let before = (self.kill_at.is_some(), log.is_dropping());
            let (signalled, [readable]) = sleep(&self.signals, [self.output.as_ref()], self.deadline())?;
            if readable {
                self.drain(&mut buffer, log);
                self.last_sign = Instant::now();
            }
            self.last_sign = self.last_sign.max(metrics.last());
            if (signalled || self.deadline().is_some_and(|deadline| deadline <= Instant::now()))
                && let Some(status) = self.attend()?
            {
                break status;
            }
            if self.kill_at.is_some() != before.0 {
                agent.tell(&Notice::WindingDown);
            }
            self.name_undead(agent);
            if log.is_dropping() != before.1 {
                agent.tell(&Notice::DroppingOutput(log.is_dropping()));
            }
        };

        // Only what is in the pipe now: a process outside the job may have been handed its other end.
        let mut rest = self.output.as_ref().and_then(|pipe| rustix::io::ioctl_fionread(pipe).ok()).unwrap_or(0);
        while rest > 0 && self.output.is_some() {
            rest = rest.saturating_sub(self.drain(&mut buffer, log) as u64);
        }
        // The setup may have ended, and the command too, since the signals were last read.
        self.read_signals()?;
        if self.has_named_undead {
            agent.tell(&Notice::SlowStep(None));
        }
        let exit = Exit {
            stop: self.stop,
            in_setup: self.container.as_ref().map_or(self.in_setup, |it| it.stage() == Stage::Setup),
            dropped_bytes: log.dropped(),
            leftovers: self.leftovers,
            usage: self.usage,
            ..Exit::new(status, SystemTime::now().into(), self.started.elapsed().into())
        };
        Ok((exit, self.was_asked))
    }

    /// A process that is stuck in the kernel may still have its memory on the card.
    fn name_undead(&mut self, agent: &Agent) {
        if self.has_named_undead || self.first_kill.is_none_or(|at| at.elapsed() < UNDEAD) {
            return;
        }
        let Some(process) = Process::descendants().pop() else { return };
        let (pid, name) = (process.identity.pid, &process.name);
        let summary = format!(
            "its process {pid} ({name}) is stuck in a driver or on a mount, and outlives KILL; its GPUs stay booked \
             until that has gone"
        );
        self.has_named_undead = true;
        agent.tell(&Notice::SlowStep(Some(WaitReason::new(WaitKind::Processes, summary))));
    }

    /// The next limit that the job will reach if it goes on as it is.
    fn limit(&self) -> Option<(Instant, StopCause)> {
        let time_limit = self.time_limit.map(|(limit, cause)| (self.started + Duration::from(limit), cause));
        let stall = self.stall_timeout.map(|limit| (self.last_sign + Duration::from(limit), StopCause::Stalled(limit)));
        time_limit.into_iter().chain(stall).min_by_key(|&(at, _)| at)
    }

    fn deadline(&self) -> Option<Instant> {
        let next = self.kill_at.or(self.limit().map(|(at, _)| at));
        let owed_stop = (self.engine == Engine::OwedStop).then_some(self.last_look + KILL_INTERVAL);
        [next, owed_stop, self.stopping.as_ref().map(Stop::next_look)].into_iter().flatten().min()
    }

    fn drain(&mut self, buffer: &mut [u8], log: &mut Log) -> usize {
        let length = self.output.as_mut().and_then(|pipe| pipe.read(buffer).ok()).unwrap_or(0);
        if length == 0 {
            self.output = None;
        } else {
            log.append(&buffer[..length]);
        }
        length
    }

    /// Acts on signals and deadlines. Gives the main process's status once no process is left.
    fn attend(&mut self) -> io::Result<Option<ExitStatus>> {
        let (mut asked, was_running) = (self.read_signals()?, self.status.is_none());
        // Before any stop, so that a job that has exited by itself keeps its outcome.
        let has_processes = self.reap();
        if let Some(allocation) = &self.allocation
            && was_running
            && self.status.is_some()
            && self.stop.is_none()
        {
            std::thread::sleep(allocation.signal_lag);
            asked = asked.or(self.read_signals()?);
            self.stop = asked.filter(|&cause| cause == StopCause::Request);
        }
        if !(has_processes && self.reap()) {
            return Ok(self.status);
        }

        let now = Instant::now();
        self.last_look = now;
        if self.kill_at.is_some_and(|kill_at| kill_at <= now) {
            self.stopping = None;
            // The engine is given a moment to do it, and to report it.
            if let Some(container) = self.container.as_ref().filter(|_| self.engine != Engine::Done) {
                container.signal(Signal::KILL);
                (self.kill_at, self.engine) = (Some(now + ENGINE_PATIENCE), Engine::Done);
                return Ok(None);
            }
            self.first_kill.get_or_insert(now);
            self.cgroup.iter().for_each(Cgroup::kill);
            for process in Process::descendants() {
                process.identity.signal(Signal::KILL);
            }
            self.kill_at = Some(now + KILL_INTERVAL);
        } else if let Some(stop) = self.stopping.as_mut().filter(|_| self.status.is_none() || self.container.is_none())
        {
            stop.advance(now);
        } else if self.status.is_some() {
            self.stopping = None;
            if self.container.is_none() {
                self.warn_leftovers();
                self.kill_at.get_or_insert(now + self.grace);
            } else if std::mem::replace(&mut self.engine, Engine::Done) != Engine::Done {
                // What is left is podman, which is tidying up.
                self.kill_at = Some(now + ENGINE_PATIENCE);
            }
        } else if self.engine == Engine::OwedStop {
            self.begin_stopping();
        } else if self.stop.is_none() {
            let reached = self.limit().filter(|&(at, _)| at <= now).map(|(_, cause)| cause);
            self.stop = reached.or(asked);
            if self.stop.is_some() {
                self.begin_stopping();
                self.kill_at = Some(now + self.grace);
            }
        }
        Ok(None)
    }

    fn begin_stopping(&mut self) {
        let scope = match &self.container {
            None => self.allocation.as_ref().map_or(Scope::Host, |allocation| Scope::Allocation(allocation.tasks)),
            Some(container) if container.stage() == Stage::Unstarted => {
                self.engine = Engine::OwedStop;
                return;
            }
            Some(container) => Scope::Container(container.init_script()),
        };
        self.engine = Engine::Running;
        self.stopping = Some(Stop::begin(scope, self.stop_signal));
    }

    /// Says why a stop was asked for, if one was.
    fn read_signals(&mut self) -> io::Result<Option<StopCause>> {
        let mut asked = None;
        while let Some(info) = self.signals.read_signal()? {
            match info.ssi_signo.cast_signed() {
                libc::SIGTERM | libc::SIGINT => asked = Some(StopCause::Request),
                libc::SIGUSR1 => asked = asked.or(self.allocation.as_ref().map(|allocation| allocation.warning)),
                libc::SIGCONT => self.in_setup = false,
                _ => {}
            }
        }
        self.was_asked |= asked.is_some();
        Ok(asked)
    }

    /// Says whether any process is left. As a subreaper, this process has children for as long as it has descendants.
    fn reap(&mut self) -> bool {
        loop {
            let usage = self.usage;
            match usage::reap(&mut self.usage) {
                // A launcher that a stop has paused. What it has used is counted when it exits.
                Ok(Some((_, status))) if status.stopped_signal().is_some() => self.usage = usage,
                Ok(Some((pid, status))) if pid == self.main && self.status.is_none() => {
                    let signal = status.signal().map(ExitStatus::Signal);
                    self.status = signal.or(status.code().map(ExitStatus::Code));
                }
                Ok(Some((_, status))) => {
                    let by_us = self.warned.is_some() && matches!(status.signal(), Some(libc::SIGTERM | libc::SIGKILL));
                    self.leftovers += u32::from(by_us);
                }
                Ok(None) => return true,
                Err(_) => return false,
            }
        }
    }

    /// Sends TERM to what the main process left behind, and later to each new orphan. What a leftover starts in order
    /// to clean up is spared, and so is a group that a cluster has signalled: it may be writing a checkpoint.
    fn warn_leftovers(&mut self) {
        let first_round = self.warned.is_none();
        let warned = self.warned.get_or_insert_default();
        for process in Process::descendants() {
            let spared = self.allocation.is_some() && self.stop.is_some() && process.group == self.main;
            if !spared && (first_round || process.parent == own_pid()) && warned.insert(process.identity.clone()) {
                process.identity.signal(Signal::TERM);
                process.identity.signal(Signal::CONT);
            }
        }
    }
}

/// Sleeps until the deadline at most. Says whether there is a signal, and which of the pipes can be read.
pub(crate) fn sleep<const N: usize>(
    signals: &SignalFd,
    pipes: [Option<&PipeReader>; N],
    deadline: Option<Instant>,
) -> io::Result<(bool, [bool; N])> {
    let timeout = deadline.map_or(PollTimeout::NONE, |deadline| {
        let rounded_up = deadline.saturating_duration_since(Instant::now()) + Duration::from_micros(999);
        PollTimeout::try_from(rounded_up).unwrap_or(PollTimeout::MAX)
    });
    let sources = [signals.as_fd()].into_iter().chain(pipes.into_iter().flatten().map(AsFd::as_fd));
    let mut sources: Vec<_> = sources.map(|fd| PollFd::new(fd, PollFlags::POLLIN)).collect();
    match poll(&mut sources, timeout) {
        Ok(_) | Err(nix::Error::EINTR) => {}
        Err(error) => return Err(error.into()),
    }
    let mut ready = sources.iter().map(|source| source.any().unwrap_or(false));
    Ok((ready.next() == Some(true), pipes.map(|pipe| pipe.is_some() && ready.next() == Some(true))))
}
