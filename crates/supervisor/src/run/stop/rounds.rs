//! A stop goes in rounds. Each round looks at the processes that have not had the signal, sends it to the chosen ones, and
//! waits until the trainers among those have exited.

use std::collections::HashSet;
use std::thread::sleep;
use std::time::{Duration, Instant};

use trainyard_model::Signal;

use super::pause::{PausedLauncher, STOP};
use super::recipients::{self, ProcessRole, ProcessTable, ProcessTraits, SignalPlan};
use super::remote::RemoteStop;
use super::scope::ProcessScope;
use super::traits;
use crate::linux::process::{Process, ProcessIdentity};

/// The trainers are polled, since the exit of a grandchild sends us no signal.
const TRAINER_POLL_INTERVAL: Duration = Duration::from_millis(20);
const ROUND_INTERVAL: Duration = Duration::from_millis(100);
/// For this long after the last trainer's exit, the processes that carry its output or its status may end by themselves.
const FOLLOWER_TIMEOUT: Duration = Duration::from_secs(5);

pub(crate) struct GracefulStop {
    scope: ProcessScope,
    signal: Signal,
    /// The processes that existed when the stop began.
    original: HashSet<ProcessIdentity>,
    /// The oldest of those.
    main: Option<ProcessIdentity>,
    signalled: HashSet<ProcessIdentity>,
    /// The processes that have ignored the signal, as a shell makes its background jobs do with INT.
    ignoring: Vec<ProcessIdentity>,
    /// The trainers that have had the signal and have yet to exit.
    trainers: Vec<ProcessIdentity>,
    /// The paused ancestors of the trainers, other than launchers.
    paused: Vec<(ProcessIdentity, AfterPause)>,
    launchers: Vec<PausedLauncher>,
    /// The processes that are left to end by themselves.
    followers: HashSet<ProcessIdentity>,
    /// If this is set, each step launcher stands for a trainer that has had its signal.
    tasks: Option<Box<dyn RemoteStop>>,
    last_trainer_seen: Instant,
    next_poll: Instant,
}

/// What happens to a paused ancestor once the trainers have exited.
#[derive(Clone, Copy, PartialEq, Eq)]
enum AfterPause {
    Signal(Signal),
    /// It has a handler, and may have something to save itself, so the next round decides.
    NextRound,
    /// It is left to end by itself, since it may be the one that saves what the trainers have handed to it.
    Follower,
}

impl GracefulStop {
    pub(crate) fn begin(scope: ProcessScope, signal: Signal) -> Self {
        scope.announce_stop();
        // No shell may start a command between our look at the processes and our signal. The round continues them again.
        let all = scope.processes();
        for shell in all.iter().filter(|process| traits::is_shell(process) && !traits::leads_terminal(process, &all)) {
            shell.identity.signal(STOP);
        }
        let processes = scope.processes();
        let original: HashSet<_> = processes.iter().map(|process| process.identity.clone()).collect();
        let mut stop = Self {
            tasks: if let ProcessScope::Allocation(tasks) = &scope {
                tasks.begin_stop(&processes, signal)
            } else {
                None
            },
            scope,
            signal,
            main: original.iter().min_by_key(|identity| (identity.start_time, identity.pid)).cloned(),
            original,
            signalled: HashSet::new(),
            ignoring: Vec::new(),
            trainers: Vec::new(),
            paused: Vec::new(),
            launchers: Vec::new(),
            followers: HashSet::new(),
            last_trainer_seen: Instant::now(),
            next_poll: Instant::now() + TRAINER_POLL_INTERVAL,
        };
        stop.round(&processes);
        stop
    }

    pub(crate) fn next_poll(&self) -> Instant {
        self.next_poll
    }

    /// Waits for the current trainers, and once they are gone, runs the next round.
    pub(crate) fn advance(&mut self, now: Instant) {
        if now < self.next_poll {
            return;
        }
        if let Some(tasks) = &mut self.tasks {
            tasks.advance(now, self.signal);
        }
        if self.poll_trainers(now) {
            return;
        }

        self.launchers.retain(|launcher| !launcher.resume());
        let released = std::mem::take(&mut self.paused);
        for (ancestor, after_pause) in &released {
            match after_pause {
                AfterPause::Signal(signal) => {
                    ancestor.signal(*signal);
                    self.signalled.insert(ancestor.clone());
                }
                AfterPause::NextRound => {}
                AfterPause::Follower => {
                    self.followers.insert(ancestor.clone());
                }
            }
        }
        if now >= self.last_trainer_seen + FOLLOWER_TIMEOUT {
            self.followers.clear();
        }
        let mut processes = self.scope.processes();
        processes.retain(|process| !self.tasks.as_ref().is_some_and(|tasks| tasks.is_own(process)));
        self.round(&processes);
        // The released ancestors continue only now, when the round has seen them and may have paused them again.
        for (ancestor, _) in &released {
            if self.paused.iter().all(|(paused_again, _)| paused_again != ancestor) {
                ancestor.signal(Signal::CONT);
            }
        }
        if !self.main.as_ref().is_some_and(ProcessIdentity::is_alive) && self.trainers.is_empty() {
            for leftover in self.ignoring.drain(..) {
                leftover.signal(Signal::TERM);
            }
        }
        self.next_poll = Instant::now() + ROUND_INTERVAL;
    }

    /// Forgets the trainers that have exited, and returns whether any is still saving.
    fn poll_trainers(&mut self, now: Instant) -> bool {
        let count_before = self.trainers.len();
        self.trainers.retain(ProcessIdentity::is_alive);
        if self.trainers.is_empty() {
            return false;
        }
        if self.trainers.len() < count_before {
            for launcher in &self.launchers {
                launcher.on_rank_exit();
            }
        }
        let has_paused_receiver =
            self.paused.iter().any(|(_, after_pause)| !matches!(after_pause, AfterPause::Signal(_)));
        if has_paused_receiver && self.trainers.iter().any(traits::is_blocked_on_pipe) {
            self.wake_receivers();
        }
        self.last_trainer_seen = now;
        self.next_poll = now + TRAINER_POLL_INTERVAL;
        true
    }

    /// A trainer may send its state to its parent, as through a `multiprocessing.Queue`, and would block while that is paused.
    fn wake_receivers(&mut self) {
        for (ancestor, _) in
            self.paused.extract_if(.., |(_, after_pause)| !matches!(after_pause, AfterPause::Signal(_)))
        {
            ancestor.signal(Signal::CONT);
            self.followers.insert(ancestor);
        }
    }

    fn round(&mut self, processes: &[Process]) {
        let plan = self.plan(processes);
        // The ancestors are paused first, so that none of them sees a trainer exit.
        for process in processes.iter().filter(|process| plan.paused.contains(&process.identity.pid)) {
            self.pause(process, &traits::describe(process, processes, self.signal));
        }
        for process in processes {
            let identity = &process.identity;
            if plan.trainers.contains(&identity.pid) {
                self.trainers.push(identity.clone());
            }
            if plan.followers.contains(&identity.pid) {
                self.followers.insert(identity.clone());
            }
            if plan.trainers.contains(&identity.pid) || plan.signalled.contains(&identity.pid) {
                if !self.stands_for_tasks(process) {
                    identity.signal(self.signal);
                }
                self.signalled.insert(identity.clone());
                if process.ignores(self.signal) {
                    self.ignoring.push(identity.clone());
                }
            } else if plan.sent_term.contains(&identity.pid) {
                identity.signal(Signal::TERM);
                self.signalled.insert(identity.clone());
            }
        }
        for process in processes.iter().filter(|process| !plan.paused.contains(&process.identity.pid)) {
            // Only these get CONT, since srun prints a remark about it. A shell's STOP may not show in `/proc` yet.
            if process.is_stopped || traits::is_shell(process) {
                process.identity.signal(Signal::CONT);
            }
        }
    }

    /// Each process gets the signal once. What it then starts, as a shell's trap does to clean up, is spared unless it trains.
    fn plan(&self, processes: &[Process]) -> SignalPlan {
        let describe = |process| {
            let member = traits::describe(process, processes, self.signal);
            if self.stands_for_tasks(process) {
                return ProcessTraits {
                    role: ProcessRole::Other,
                    handles_signal: true,
                    has_framework: true,
                    is_rank: true,
                    ..member
                };
            }
            member
        };
        let members: Vec<_> = processes.iter().map(describe).collect();
        let signalled = processes.iter().filter(|process| self.signalled.contains(&process.identity));
        let signalled: HashSet<_> = signalled.map(|process| process.identity.pid).collect();
        let is_candidate = |(process, member): &(&Process, &ProcessTraits)| {
            let cleans_up = !self.original.contains(&process.identity)
                && !member.has_framework
                && ProcessTable(&members).ancestors(member).any(|ancestor| signalled.contains(&ancestor.pid));
            !cleans_up && !signalled.contains(&member.pid) && !self.followers.contains(&process.identity)
        };
        let candidates = processes.iter().zip(&members).filter(is_candidate);
        let (old, new): (Vec<_>, Vec<_>) =
            candidates.partition(|(process, _)| self.original.contains(&process.identity));
        let mut plan = recipients::plan(&old.into_iter().map(|(_, member)| member.clone()).collect::<Vec<_>>());
        // A process that has started since the stop began is not waited for, or a script that runs a list would never end.
        if plan.trainers.is_empty() {
            plan.sent_term.extend(new.iter().map(|(_, member)| member.pid));
        }
        plan
    }

    fn stands_for_tasks(&self, process: &Process) -> bool {
        self.tasks.as_ref().is_some_and(|tasks| tasks.stands_for_tasks(process))
    }

    fn pause(&mut self, process: &Process, member: &ProcessTraits) {
        let identity = process.identity.clone();
        // bash goes on to its next command after an INT that the last one has handled. WINCH and URG end no process.
        let would_go_on =
            process.ignores(self.signal) || [libc::SIGINT, libc::SIGWINCH, libc::SIGURG].contains(&self.signal.0);
        let after_pause = match member.role {
            ProcessRole::Launcher => {
                self.launchers.push(PausedLauncher::new(identity));
                return;
            }
            ProcessRole::Other if member.handles_signal => AfterPause::NextRound,
            ProcessRole::Other if member.has_framework => AfterPause::Follower,
            _ if traits::is_shell(process) && !would_go_on => AfterPause::Signal(self.signal),
            _ => AfterPause::Signal(Signal::TERM),
        };
        identity.signal(STOP);
        self.paused.push((identity, after_pause));
    }
}

/// Stops a cluster's tasks on one host. The trainers save and exit first, then `wait_for_other_hosts` runs, and only then
/// are the remaining processes ended.
pub(crate) fn stop_tasks(scope: &ProcessScope, signal: Signal, wait_for_other_hosts: impl FnOnce()) {
    let processes = scope.processes();
    let members: Vec<_> = processes.iter().map(|process| traits::describe(process, &processes, signal)).collect();
    let mut begun = None;
    if !recipients::plan(&members).trainers.is_empty() {
        let stop = begun.insert(GracefulStop::begin(scope.clone(), signal));
        while stop.poll_trainers(Instant::now()) {
            sleep(TRAINER_POLL_INTERVAL);
        }
    }
    wait_for_other_hosts();

    let mut stop = begun.unwrap_or_else(|| GracefulStop::begin(scope.clone(), signal));
    while !scope.processes().is_empty() {
        sleep(stop.next_poll().saturating_duration_since(Instant::now()));
        stop.advance(Instant::now());
    }
}
