//! A supervisor as a row of steps, between any two of which anything else may happen. They follow the real one's order.

use std::time::Duration;

use trainyard_model::job::{Ending, Exit, ExitStatus, Start, StopCause};
use trainyard_model::sync::{Assignment, Preparation};
use trainyard_model::{AttemptId, FailureKind, Signal, WaitKind, WaitReason};
use trainyard_supervisor::process::ProcessIdentity;
use trainyard_supervisor::{Notice, Preparing, StartRecord};

use super::machine::{MachineStep, Marker, SimAgentEvent, SimMachine};
use super::timeline::{self, Step, one_in};
use super::users::{ENDLESS_USER, NEVER_READY};

pub(super) struct SimSupervisor {
    pub(super) attempt: AttemptId,
    /// The run of the agent that hears its notices.
    parent: u32,
    phase: SupervisorPhase,
    /// Only the latest step that was scheduled for it counts, and this is its number.
    turn: u32,
    is_told_to_stop: bool,
    /// The assignment as the supervisor has last read it.
    assignment: Option<Assignment>,
}

#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum SupervisorPhase {
    Launched,
    Locked,
    Preparing,
    /// It waits for a `wait_for` line that never succeeds.
    Waiting,
    Ready,
    Granted,
    Claimed,
    Running,
    WindingDown,
    Exited,
    Recorded,
}

impl SimSupervisor {
    pub(super) fn has_claimed(&self) -> bool {
        self.phase >= SupervisorPhase::Claimed
    }

    fn has_cards(&self) -> bool {
        (SupervisorPhase::Claimed..=SupervisorPhase::Exited).contains(&self.phase)
    }
}

/// A job that has a time limit ends `at_limit` half of the time.
pub(super) fn random_exit(is_told_to_stop: bool, at_limit: Option<StopCause>) -> Exit {
    let status = ExitStatus::Code(if one_in(3) { fastrand::i32(1..100) } else { 0 });
    let at_limit = at_limit.filter(|_| one_in(2));
    let stop = if is_told_to_stop { Some(StopCause::Request) } else { at_limit };
    Exit { stop, ..Exit::new(status, timeline::wall(), Duration::from_secs(1).into()) }
}

impl SimMachine {
    pub(super) fn launch_supervisor(&mut self, attempt: AttemptId) {
        self.last_pid += 1;
        let supervisor = SimSupervisor {
            attempt,
            parent: self.agent_run().unwrap(),
            phase: SupervisorPhase::Launched,
            turn: 0,
            is_told_to_stop: false,
            assignment: None,
        };
        self.supervisors.insert(self.last_pid, supervisor);
        self.schedule_supervisor(self.last_pid, timeline::delay());
    }

    pub(super) fn signal_supervisor(&mut self, pid: i32, signal: Signal) {
        let Some(supervisor) = self.supervisors.get_mut(&pid) else { return };
        supervisor.is_told_to_stop |= signal == Signal::TERM;
        if supervisor.phase == SupervisorPhase::Ready || signal == Signal::TERM {
            self.schedule_supervisor(pid, timeline::delay());
        }
    }

    /// The job's processes live on.
    pub(super) fn kill_supervisor(&mut self, pid: i32) {
        let SimSupervisor { attempt, phase, .. } = self.supervisors[&pid];
        // On a login node it has only prepared, and its death excuses nothing that happens in the cluster.
        if phase < SupervisorPhase::Recorded && self.cluster.is_none() {
            self.checker.borrow_mut().on_supervisor_death(attempt);
        }
        self.exit_supervisor(pid);
        self.wake_waiters();
    }

    fn exit_supervisor(&mut self, pid: i32) {
        let SimSupervisor { attempt, parent, .. } = self.supervisors.remove(&pid).unwrap();
        if let Some(folder) = self.folders.get_mut(&attempt)
            && folder.lock == Some(pid)
        {
            folder.lock = None;
        }
        self.tell_agent(parent, SimAgentEvent::WatchEnded(attempt));
    }

    /// This takes the place of any step that the supervisor was to make.
    fn schedule_supervisor(&mut self, pid: i32, pause: Duration) {
        let supervisor = self.supervisors.get_mut(&pid).unwrap();
        supervisor.turn += 1;
        timeline::after(pause, Step::Machine(self.number, MachineStep::Supervisor { pid, turn: supervisor.turn }));
    }

    pub(super) fn step_supervisor(&mut self, pid: i32, turn: u32) {
        let Some(supervisor) = self.supervisors.get(&pid).filter(|it| it.turn == turn) else { return };
        let SimSupervisor { attempt, parent, is_told_to_stop, .. } = *supervisor;
        let Some((phase, notice)) = self.advance_supervisor(pid) else { return self.exit_supervisor(pid) };
        self.supervisors.get_mut(&pid).unwrap().phase = phase;
        if let Some(notice) = notice {
            self.tell_agent(parent, SimAgentEvent::Notice(attempt, notice));
        }
        let is_granted = || self.folders[&attempt].assignment.as_ref().is_some_and(|it| it.is_granted);
        let is_endless = self.supervisors[&pid].assignment.as_ref().is_some_and(|it| it.owner == ENDLESS_USER);
        let pause = match phase {
            _ if is_told_to_stop => timeline::delay(),
            // Only a signal wakes it from these three.
            SupervisorPhase::Running if is_endless => return,
            SupervisorPhase::Waiting => return,
            SupervisorPhase::Ready if !is_granted() => return,
            SupervisorPhase::Preparing | SupervisorPhase::Running => timeline::delay() * 20,
            _ => timeline::delay(),
        };
        self.schedule_supervisor(pid, pause);
    }

    /// Returns the supervisor's next phase and what it tells its agent, or `None` if it exits.
    fn advance_supervisor(&mut self, pid: i32) -> Option<(SupervisorPhase, Option<Notice>)> {
        use SupervisorPhase::{
            Claimed, Exited, Granted, Launched, Locked, Ready, Recorded, Running, Waiting, WindingDown,
        };

        let identity = ProcessIdentity { boot_id: self.boot_id(), pid, start_time: 0 };
        let is_locked_out = self.is_locked_out(pid);
        let own = self.supervisors.get_mut(&pid)?;
        let id = own.attempt;
        let folder = self.folders.get_mut(&id)?;
        let mut checker = self.checker.borrow_mut();
        let mut announce = |preparation| {
            folder.preparing = Some(Preparing { supervisor: identity.clone(), preparation, commit: None });
            Some(Notice::Preparing)
        };
        Some(match own.phase {
            Locked if own.assignment.as_ref()?.spec.has_preparation() => {
                (SupervisorPhase::Preparing, announce(Preparation::Busy(WaitReason::new(WaitKind::WaitFor, ""))))
            }
            SupervisorPhase::Preparing if own.assignment.as_ref()?.spec.wait_for.as_deref() == Some(NEVER_READY) => {
                let reason = WaitReason::new(WaitKind::WaitFor, "");
                (Waiting, announce(Preparation::Waiting { reason, is_shared: false, has_timeout: false }))
            }
            SupervisorPhase::Preparing if !own.is_told_to_stop && !one_in(10) => (Ready, announce(Preparation::Ready)),
            SupervisorPhase::Preparing => {
                let failure = Ending::Unstartable { cause: FailureKind::WaitTimeout, summary: String::new() };
                folder.record =
                    if own.is_told_to_stop { one_in(2).then_some(Ending::StoppedInPreparation) } else { Some(failure) };
                return None;
            }
            Launched if folder.lock.is_some() || folder.marker != Marker::Absent || folder.record.is_some() => {
                return None;
            }
            Launched => {
                folder.lock = Some(pid);
                own.assignment.clone_from(&folder.assignment);
                (Locked, None)
            }
            Waiting => return None,
            Ready if own.is_told_to_stop => return None,
            Ready => {
                own.assignment.clone_from(&folder.assignment);
                (if own.assignment.as_ref()?.is_granted { Granted } else { Ready }, None)
            }
            Locked | Granted if own.assignment.as_ref()?.local.is_external => return None,
            Locked | Granted if is_locked_out => {
                checker.on_card_lock_refusal(self.number);
                return None;
            }
            Locked | Granted => {
                let start = Start { takes_new_limit: true, ..Start::new(timeline::wall(), 0) };
                folder.marker = Marker::Written(StartRecord::new(identity, start).into());
                (Claimed, None)
            }
            Claimed => {
                checker.on_job_start(self.number, own.assignment.as_ref()?);
                (Running, Some(Notice::Started))
            }
            Running => {
                let at_limit = own.assignment.as_ref()?.spec.time_limit.map(StopCause::TimeLimit);
                let exit = random_exit(own.is_told_to_stop, at_limit);
                let notice = exit.stop.map(|_| Notice::WindingDown);
                checker.on_job_exit(id, exit);
                (WindingDown, notice)
            }
            WindingDown => {
                checker.on_processes_gone(id);
                (Exited, None)
            }
            Exited => {
                folder.record = Some(Ending::Exited(checker.exit_of(id).into()));
                folder.lock = None;
                (Recorded, Some(Notice::Ended))
            }
            Recorded => {
                folder.is_synced = true;
                checker.on_record_synced(id);
                return None;
            }
        })
    }

    /// Whether the host-wide lock on one of the supervisor's cards is another's.
    fn is_locked_out(&self, pid: i32) -> bool {
        let Some(own) = &self.supervisors[&pid].assignment else { return false };
        let mut holders = self.supervisors.values().filter(|it| it.has_cards()).filter_map(|it| it.assignment.as_ref());
        holders.any(|other| {
            let both_share = own.spec.vram.is_some() && other.spec.vram.is_some();
            !both_share && own.gpus.iter().any(|gpu| other.gpus.contains(gpu))
        })
    }
}
