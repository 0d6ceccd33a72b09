//! Stopping a job so that its trainers can save: they get the signal first, and the rest when they have exited.
//!
//! A stop goes in rounds. Each looks at the processes that have not had the signal, and [`recipients`] chooses among
//! them. The KILL at the end of the grace is the watch's.

mod pause;
mod recipients;
pub(crate) mod remote;
mod survey;

use std::collections::HashSet;
use std::time::{Duration, Instant};

use pause::{PausedLauncher, STOP};
use recipients::{Member, Plan, Role, Table};
use remote::RemoteStop;
pub(crate) use survey::Scope;
use trainyard_model::Signal;

use crate::linux::process::{Identity, Process};

/// The pause between two looks at the trainers, and between two rounds. The exit of a grandchild sends us no signal.
const TRAINER_POLL: Duration = Duration::from_millis(20);
const ROUND_INTERVAL: Duration = Duration::from_millis(100);
/// For so long after the last trainer's exit, what carries its output or its exit status may end by itself.
const FOLLOWER_TIMEOUT: Duration = Duration::from_secs(5);

pub(crate) struct Stop {
    scope: Scope,
    signal: Signal,
    /// The processes at the start of the stop, and the oldest of them.
    original: HashSet<Identity>,
    main: Option<Identity>,
    signalled: HashSet<Identity>,
    /// Those that ignored the signal, as a shell has its background jobs do with INT.
    ignoring: Vec<Identity>,
    trainers: Vec<Identity>,
    /// The paused ancestors of the trainers.
    paused: Vec<(Identity, Waking)>,
    launchers: Vec<PausedLauncher>,
    followers: HashSet<Identity>,
    /// With this, each step launcher stands for a trainer that has had its signal.
    tasks: Option<Box<dyn RemoteStop>>,
    last_trainer_seen: Instant,
    next_look: Instant,
}

/// What becomes of a paused ancestor when the trainers have exited.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Waking {
    Signal(Signal),
    /// It has a handler, and may have something to save itself.
    NextRound,
    /// It may be the one that saves what the trainers hand it.
    Follower,
}

impl Stop {
    pub(crate) fn begin(scope: Scope, signal: Signal) -> Self {
        scope.announce_stop();
        // No shell may start a command between the survey and the signal. The round wakes them again.
        let all = scope.processes();
        for shell in all.iter().filter(|process| survey::is_shell(process) && !survey::leads_terminal(process, &all)) {
            shell.identity.signal(STOP);
        }
        let processes = scope.processes();
        let original: HashSet<_> = processes.iter().map(|process| process.identity.clone()).collect();
        let mut stop = Self {
            tasks: if let Scope::Allocation(tasks) = &scope { tasks.begin_stop(&processes, signal) } else { None },
            scope,
            signal,
            main: original.iter().min_by_key(|it| (it.start_time, it.pid)).cloned(),
            original,
            signalled: HashSet::new(),
            ignoring: Vec::new(),
            trainers: Vec::new(),
            paused: Vec::new(),
            launchers: Vec::new(),
            followers: HashSet::new(),
            last_trainer_seen: Instant::now(),
            next_look: Instant::now() + TRAINER_POLL,
        };
        stop.round(&processes);
        stop
    }

    pub(crate) fn next_look(&self) -> Instant {
        self.next_look
    }

    pub(crate) fn advance(&mut self, now: Instant) {
        if now < self.next_look {
            return;
        }
        if let Some(tasks) = &mut self.tasks {
            tasks.advance(now, self.signal);
        }
        if self.has_trainers(now) {
            return;
        }

        self.launchers.retain(|launcher| !launcher.resume());
        let released = std::mem::take(&mut self.paused);
        for (ancestor, waking) in &released {
            match waking {
                Waking::Signal(signal) => {
                    ancestor.signal(*signal);
                    self.signalled.insert(ancestor.clone());
                }
                Waking::NextRound => {}
                Waking::Follower => {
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
        for (ancestor, _) in &released {
            if self.paused.iter().all(|(paused_again, _)| paused_again != ancestor) {
                ancestor.signal(Signal::CONT);
            }
        }
        if !self.main.as_ref().is_some_and(Identity::is_alive) && self.trainers.is_empty() {
            for leftover in self.ignoring.drain(..) {
                leftover.signal(Signal::TERM);
            }
        }
        self.next_look = Instant::now() + ROUND_INTERVAL;
    }

    /// Looks after the trainers that are still saving, and says whether there are any.
    fn has_trainers(&mut self, now: Instant) -> bool {
        let before = self.trainers.len();
        self.trainers.retain(Identity::is_alive);
        if !self.trainers.is_empty() {
            if self.trainers.len() < before {
                self.launchers.iter().for_each(PausedLauncher::note_exit_of_rank);
            }
            if self.paused.iter().any(|(_, waking)| !matches!(waking, Waking::Signal(_)))
                && self.trainers.iter().any(survey::is_blocked_on_pipe)
            {
                self.wake_receivers();
            }
            self.last_trainer_seen = now;
            self.next_look = now + TRAINER_POLL;
        }
        !self.trainers.is_empty()
    }

    /// A trainer may send its state to its parent, as through a `multiprocessing.Queue`.
    fn wake_receivers(&mut self) {
        for (ancestor, _) in self.paused.extract_if(.., |(_, waking)| !matches!(waking, Waking::Signal(_))) {
            ancestor.signal(Signal::CONT);
            self.followers.insert(ancestor);
        }
    }

    fn round(&mut self, processes: &[Process]) {
        let plan = self.plan(processes);
        // Ancestors first, so that none sees a trainer exit.
        for process in processes.iter().filter(|process| plan.paused.contains(&process.identity.pid)) {
            self.pause(process, &survey::describe(process, processes, self.signal));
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
            // Not all of them, since srun remarks on it. A shell's STOP may still be on its way.
            if process.is_stopped || survey::is_shell(process) {
                process.identity.signal(Signal::CONT);
            }
        }
    }

    /// Each process gets the signal once. What it then starts, as a trap does to clean up, is spared unless it trains.
    fn plan(&self, processes: &[Process]) -> Plan {
        let describe = |process| {
            let member = survey::describe(process, processes, self.signal);
            if self.stands_for_tasks(process) {
                return Member {
                    role: Role::Other,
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
        let is_candidate = |(process, member): &(&Process, &Member)| {
            let cleans_up = !self.original.contains(&process.identity)
                && !member.has_framework
                && Table(&members).ancestors(member).any(|it| signalled.contains(&it.pid));
            !cleans_up && !signalled.contains(&member.pid) && !self.followers.contains(&process.identity)
        };
        let candidates = processes.iter().zip(&members).filter(is_candidate);
        let (old, new): (Vec<_>, Vec<_>) = candidates.partition(|(it, _)| self.original.contains(&it.identity));
        let mut plan = recipients::plan(&old.into_iter().map(|(_, member)| member.clone()).collect::<Vec<_>>());
        // What has started since the stop is not waited for, or a wrapper that goes through a list would never end.
        if plan.trainers.is_empty() {
            plan.sent_term.extend(new.iter().map(|(_, member)| member.pid));
        }
        plan
    }

    fn stands_for_tasks(&self, process: &Process) -> bool {
        self.tasks.as_ref().is_some_and(|tasks| tasks.stands_for_tasks(process))
    }

    fn pause(&mut self, process: &Process, member: &Member) {
        let identity = process.identity.clone();
        // bash goes on to its next command after an INT that the last one has handled. WINCH and URG end nothing.
        let would_go_on =
            process.ignores(self.signal) || [libc::SIGINT, libc::SIGWINCH, libc::SIGURG].contains(&self.signal.0);
        let waking = match member.role {
            Role::Launcher => {
                self.launchers.push(PausedLauncher::new(identity));
                return;
            }
            Role::Other if member.handles_signal => Waking::NextRound,
            Role::Other if member.has_framework => Waking::Follower,
            _ if survey::is_shell(process) && !would_go_on => Waking::Signal(self.signal),
            _ => Waking::Signal(Signal::TERM),
        };
        identity.signal(STOP);
        self.paused.push((identity, waking));
    }
}
