//! A supervisor as a row of moves, between any two of which anything else may happen. They follow the real one's order.

use std::time::Duration;

use trainyard_model::job::{Ending, Exit, ExitStatus, Start, StopCause};
use trainyard_model::sync::{Assignment, Preparation};
use trainyard_model::{AttemptId, FailureKind, Signal, WaitKind, WaitReason};
use trainyard_supervisor::process::Identity;
use trainyard_supervisor::{Claim, Notice, Preparing};

use super::agenda::{self, Step, one_in};
use super::machine::{Machine, Marker, Move, News};
use super::users::{NEVER, RESTLESS};

pub(super) struct Supervisor {
    pub(super) attempt: AttemptId,
    /// The run of the agent that hears its notices.
    parent: u32,
    phase: Phase,
    turn: u32,
    is_told_to_stop: bool,
    /// As it has last read it.
    assignment: Option<Assignment>,
}

#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Phase {
    Called,
    Locked,
    Preparing,
    /// For a `wait_for` line that never succeeds.
    Waiting,
    Ready,
    Granted,
    Claimed,
    Running,
    WindingDown,
    Exited,
    Recorded,
}

impl Supervisor {
    pub(super) fn has_claimed(&self) -> bool {
        self.phase >= Phase::Claimed
    }

    fn has_cards(&self) -> bool {
        (Phase::Claimed..=Phase::Exited).contains(&self.phase)
    }
}

impl Machine {
    pub(super) fn launch(&mut self, assignment: &Assignment) {
        let folder = self.folders.entry(assignment.id).or_default();
        folder.preparing.take_if(|_| folder.lock.is_none());
        folder.assignment = Some(assignment.clone());
        self.last_pid += 1;
        let (attempt, parent) = (assignment.id, self.run().unwrap());
        let new =
            Supervisor { attempt, parent, phase: Phase::Called, turn: 0, is_told_to_stop: false, assignment: None };
        self.supervisors.insert(self.last_pid, new);
        self.go_on(self.last_pid, agenda::delay());
    }

    pub(super) fn signal(&mut self, pid: i32, signal: Signal) {
        let Some(supervisor) = self.supervisors.get_mut(&pid) else { return };
        supervisor.is_told_to_stop |= signal == Signal::TERM;
        if supervisor.phase == Phase::Ready || signal == Signal::TERM {
            self.go_on(pid, agenda::delay());
        }
    }

    /// Its job's processes live on.
    pub(super) fn kill(&mut self, pid: i32) {
        let Supervisor { attempt, phase, .. } = self.supervisors[&pid];
        (phase < Phase::Recorded).then(|| self.witness.borrow_mut().supervisor_dies(attempt));
        self.exit(pid);
        self.release_waiters();
    }

    fn exit(&mut self, pid: i32) {
        let Supervisor { attempt, parent, .. } = self.supervisors.remove(&pid).unwrap();
        self.folders.get_mut(&attempt).map(|folder| folder.lock.take_if(|holder| *holder == pid));
        self.tell(parent, News::WatchEnded(attempt));
    }

    /// This takes the place of any move that it was to make.
    fn go_on(&mut self, pid: i32, pause: Duration) {
        let supervisor = self.supervisors.get_mut(&pid).unwrap();
        supervisor.turn += 1;
        agenda::after(pause, Step::Machine(self.number, Move::Supervisor(pid, supervisor.turn)));
    }

    pub(super) fn supervise(&mut self, pid: i32, turn: u32) {
        let Some(was) = self.supervisors.get(&pid).filter(|it| it.turn == turn) else { return };
        let (id, parent, is_stopped) = (was.attempt, was.parent, was.is_told_to_stop);
        let Some((phase, notice)) = self.advance(pid) else { return self.exit(pid) };
        self.supervisors.get_mut(&pid).unwrap().phase = phase;
        notice.into_iter().for_each(|notice| self.tell(parent, News::Notice(id, notice)));
        let is_granted = || self.folders[&id].assignment.as_ref().is_some_and(|it| it.is_granted);
        let is_restless = self.supervisors[&pid].assignment.as_ref().is_some_and(|it| it.owner == RESTLESS);
        match phase {
            Phase::Running if !is_stopped && is_restless => {}
            Phase::Waiting if !is_stopped => {}
            Phase::Ready if !is_stopped && !is_granted() => {}
            Phase::Preparing | Phase::Running if !is_stopped => self.go_on(pid, agenda::delay() * 20),
            _ => self.go_on(pid, agenda::delay()),
        }
    }

    /// Nothing, if it exits.
    fn advance(&mut self, pid: i32) -> Option<(Phase, Option<Notice>)> {
        let (identity, is_shut_out) = (Identity { boot_id: self.boot_id(), pid, start_time: 0 }, self.is_shut_out(pid));
        let (own, mut witness) = (self.supervisors.get_mut(&pid)?, self.witness.borrow_mut());
        let (id, folder) = (own.attempt, self.folders.get_mut(&own.attempt)?);
        let mut prepare = |preparation| {
            folder.preparing = Some(Preparing { supervisor: identity.clone(), preparation, commit: None });
            Some(Notice::Preparing)
        };
        Some(match own.phase {
            Phase::Locked if own.assignment.as_ref()?.spec.has_preparation() => {
                (Phase::Preparing, prepare(Preparation::Busy(WaitReason::new(WaitKind::WaitFor, ""))))
            }
            Phase::Preparing if own.assignment.as_ref()?.spec.wait_for.as_deref() == Some(NEVER) => {
                let reason = WaitReason::new(WaitKind::WaitFor, "");
                (Phase::Waiting, prepare(Preparation::Waiting { reason, is_shared: false, has_timeout: false }))
            }
            Phase::Waiting => return None,
            Phase::Preparing if !own.is_told_to_stop && !one_in(10) => (Phase::Ready, prepare(Preparation::Ready)),
            Phase::Called if folder.lock.is_some() || folder.marker != Marker::Absent || folder.record.is_some() => {
                return None;
            }
            Phase::Called => {
                (folder.lock, own.assignment) = (Some(pid), folder.assignment.clone());
                (Phase::Locked, None)
            }
            Phase::Preparing => {
                let failure = Ending::Unstartable { cause: FailureKind::WaitTimeout, summary: String::new() };
                folder.record =
                    if own.is_told_to_stop { one_in(2).then_some(Ending::CalledOff) } else { Some(failure) };
                return None;
            }
            Phase::Ready if own.is_told_to_stop => return None,
            Phase::Ready => {
                own.assignment.clone_from(&folder.assignment);
                (if own.assignment.as_ref()?.is_granted { Phase::Granted } else { Phase::Ready }, None)
            }
            Phase::Locked | Phase::Granted if is_shut_out => {
                witness.host_lock_steps_in(self.number);
                return None;
            }
            Phase::Locked | Phase::Granted => {
                folder.marker = Marker::Written(Claim::new(identity, Start::new(agenda::wall(), 0)).into());
                (Phase::Claimed, None)
            }
            Phase::Claimed => {
                witness.job_starts(self.number, own.assignment.as_ref()?);
                (Phase::Running, Some(Notice::Started))
            }
            Phase::Running => {
                let status = ExitStatus::Code(if one_in(3) { fastrand::i32(1..100) } else { 0 });
                let stop = own.is_told_to_stop.then_some(StopCause::Request);
                let stop =
                    stop.or(own.assignment.as_ref()?.spec.time_limit.filter(|_| one_in(2)).map(StopCause::TimeLimit));
                witness
                    .job_exits(id, Exit { stop, ..Exit::new(status, agenda::wall(), Duration::from_secs(1).into()) });
                (Phase::WindingDown, stop.map(|_| Notice::WindingDown))
            }
            Phase::WindingDown => {
                witness.processes_end(id);
                (Phase::Exited, None)
            }
            Phase::Exited => {
                (folder.record, folder.lock) = (Some(Ending::Exited(witness.exit_of(id).into())), None);
                (Phase::Recorded, Some(Notice::Ended))
            }
            Phase::Recorded => {
                folder.is_synced = true;
                witness.record_is_synced(id);
                return None;
            }
        })
    }

    /// By the host-wide lock on one of its cards.
    fn is_shut_out(&self, pid: i32) -> bool {
        let holders = self.supervisors.values().filter(|it| it.has_cards()).filter_map(|it| it.assignment.as_ref());
        holders.into_iter().any(|other| {
            self.supervisors[&pid].assignment.as_ref().is_some_and(|own| {
                own.spec.vram.and(other.spec.vram).is_none() && own.gpus.iter().any(|gpu| other.gpus.contains(gpu))
            })
        })
    }
}
