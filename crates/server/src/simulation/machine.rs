//! A simulated host: its attempt folders, and what of them a power loss leaves.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::io;
use std::rc::Rc;

use trainyard_agent::executor::ExecutorEvent;
use trainyard_agent::executor::slurm::SubmissionNotes;
use trainyard_agent::host::{AgentHost, StartError, WatchUntil, Workspace};
use trainyard_model::job::{Ending, NewTimeLimit, Start};
use trainyard_model::reading::{AttemptReading, FinalReport};
use trainyard_model::sync::{Assignment, AttemptReport};
use trainyard_model::{AttemptId, BootId, Signal};
use trainyard_supervisor::process::ProcessIdentity;
use trainyard_supervisor::{FolderState, Notice, Preparing, StartRecord};

use super::checker::Checker;
use super::cluster::{ClusterStep, SimCluster};
use super::supervisor::SimSupervisor;
use super::timeline::{self, Step, one_in};
use super::{divergence, making_way, tuning};

pub(super) struct SimMachine {
    pub(super) number: usize,
    reboots: u32,
    pub(super) folders: BTreeMap<AttemptId, SimFolder>,
    /// The folders of settled attempts.
    pub(super) archive: BTreeMap<AttemptId, SimFolder>,
    pub(super) supervisors: BTreeMap<i32, SimSupervisor>,
    pub(super) last_pid: i32,
    pub(super) agent: Option<AgentProcess>,
    /// The cluster whose login node this is.
    pub(super) cluster: Option<SimCluster>,
    pub(super) checker: Rc<RefCell<Checker>>,
}

/// What a host has of its agent.
#[derive(Default)]
pub(super) struct AgentProcess {
    run: u32,
    pub(super) events: VecDeque<SimAgentEvent>,
    /// The attempts for whose folder's lock a thread waits.
    lock_waiters: BTreeSet<AttemptId>,
    /// The attempts whose reader waits for their supervisor to end.
    readers: BTreeSet<AttemptId>,
}

#[derive(Default)]
pub(super) struct SimFolder {
    pub(super) assignment: Option<Assignment>,
    /// The pid that holds the folder's lock.
    pub(super) lock: Option<i32>,
    pub(super) preparing: Option<Preparing>,
    pub(super) marker: Marker,
    pub(super) record: Option<Ending>,
    pub(super) is_synced: bool,
    /// How far the job's log has been read.
    step: u64,
    pub(super) shared: SharedFiles,
}

/// The further files of an attempt on a cluster.
#[derive(Default)]
pub(super) struct SharedFiles {
    pub(super) notes: Option<SubmissionNotes>,
    pub(super) has_heartbeat_file: bool,
    pub(super) heartbeat: u64,
    pub(super) is_preempted: bool,
    pub(super) is_complete: bool,
    pub(super) output: String,
}

#[derive(Default, PartialEq)]
pub(super) enum Marker {
    #[default]
    Absent,
    /// A power loss has taken its contents.
    Empty,
    Written(Box<StartRecord>),
    /// A cancel has won it.
    Barred,
}

#[derive(Clone, Debug)]
pub(super) enum SimAgentEvent {
    Notice(AttemptId, Notice),
    WatchEnded(AttemptId),
    Lost(AttemptId),
    LogRead(AttemptId),
    FinalReportReady(AttemptId),
    Fetched(Box<Assignment>),
    Executor(ExecutorEvent),
}

/// What happens on a machine in its own time. The steps with a run are that agent's doing, and end with it.
#[derive(Clone, Debug)]
pub(super) enum MachineStep {
    Supervisor { pid: i32, turn: u32 },
    TellAgent { run: u32, event: SimAgentEvent },
    KillSurvivors { run: u32, attempt: AttemptId },
    Cluster(ClusterStep),
}

impl SimMachine {
    pub(super) fn new(number: usize, cluster: Option<SimCluster>, checker: Rc<RefCell<Checker>>) -> Self {
        Self {
            number,
            reboots: 0,
            folders: BTreeMap::new(),
            archive: BTreeMap::new(),
            supervisors: BTreeMap::new(),
            last_pid: 0,
            agent: None,
            cluster,
            checker,
        }
    }

    pub(super) fn boot_id(&self) -> BootId {
        BootId(self.reboots.to_string())
    }

    pub(super) fn start_agent(&mut self, run: u32) {
        self.agent = Some(AgentProcess { run, ..AgentProcess::default() });
    }

    pub(super) fn agent_run(&self) -> Option<u32> {
        self.agent.as_ref().map(|agent| agent.run)
    }

    pub(super) fn is_idle(&self) -> bool {
        self.supervisors.is_empty() && self.folders.is_empty() && self.cluster.as_ref().is_none_or(SimCluster::is_idle)
    }

    pub(super) fn take_step(&mut self, step: MachineStep) {
        match step {
            MachineStep::Supervisor { pid, turn } => self.step_supervisor(pid, turn),
            MachineStep::TellAgent { run, event } => self.tell_agent(run, event),
            MachineStep::KillSurvivors { run, attempt } => {
                if self.agent_run() == Some(run) {
                    self.checker.borrow_mut().on_processes_gone(attempt);
                    self.tell_agent_soon(SimAgentEvent::Lost(attempt));
                }
            }
            MachineStep::Cluster(step) => self.take_cluster_step(step),
        }
        self.wake_waiters();
    }

    pub(super) fn tell_agent(&mut self, run: u32, event: SimAgentEvent) {
        if let Some(agent) = self.agent.as_mut().filter(|agent| agent.run == run) {
            agent.events.push_back(event);
            timeline::soon(Step::HandleEvent { node: self.number, run });
        }
    }

    pub(super) fn tell_agent_soon(&self, event: SimAgentEvent) {
        if let Some(run) = self.agent_run() {
            timeline::soon(Step::Machine(self.number, MachineStep::TellAgent { run, event }));
        }
    }

    /// Has the agent read the attempt's log in a while, if the job's figures or checkpoints matter, and it has more to print.
    fn read_log_later(&self, id: AttemptId) {
        let has_more = |folder: &SimFolder| {
            let is_watched = folder
                .assignment
                .as_ref()
                .is_some_and(|it| it.spec.goal.is_some() || it.spec.stop_on.is_some() || it.spec.checkpoint.is_some());
            is_watched && folder.record.is_none() && folder.step < tuning::RUN_LENGTH
        };
        if let Some(run) = self.agent_run().filter(|_| self.folders.get(&id).is_some_and(has_more)) {
            let step = MachineStep::TellAgent { run, event: SimAgentEvent::LogRead(id) };
            timeline::after(timeline::delay(), Step::Machine(self.number, step));
        }
    }

    /// Lets the attempt print one more step.
    pub(super) fn read_log(&mut self, id: AttemptId) -> AttemptReading {
        if let Some(folder) = self.folders.get_mut(&id) {
            folder.step += 1;
        }
        self.read_log_later(id);
        self.reading(id)
    }

    pub(super) fn reading(&self, id: AttemptId) -> AttemptReading {
        let Some(SimFolder { assignment: Some(assignment), step, .. }) = self.folders.get(&id) else {
            return AttemptReading::default();
        };
        AttemptReading {
            goal: tuning::curve_of(assignment, *step),
            divergence: divergence::reading_of(assignment, *step),
            saves: making_way::saves_of(assignment, *step),
            ..AttemptReading::default()
        }
    }

    pub(super) fn final_report(&self, id: AttemptId) -> FinalReport {
        let cause = self.folders.get(&id).and_then(|folder| making_way::cause_of(folder.assignment.as_ref()?));
        FinalReport { reading: self.reading(id), cause, ..FinalReport::default() }
    }

    pub(super) fn wake_waiters(&mut self) {
        let Some(agent) = &mut self.agent else { return };
        let is_unlocked = |id: &AttemptId| self.folders.get(id).is_none_or(|folder| folder.lock.is_none());
        let mut events: Vec<_> =
            agent.lock_waiters.extract_if(.., is_unlocked).map(SimAgentEvent::WatchEnded).collect();
        let is_over = |id: &AttemptId| !self.supervisors.values().any(|it| it.attempt == *id && it.has_claimed());
        events.extend(agent.readers.extract_if(.., is_over).map(SimAgentEvent::FinalReportReady));
        for event in events {
            self.tell_agent_soon(event);
        }
    }

    /// Any part of a folder that was not synced may be gone, and a move to the archive may be undone.
    pub(super) fn lose_power(&mut self) {
        self.reboots += 1;
        self.supervisors.clear();
        // The jobs of a cluster run on other hosts.
        if self.cluster.is_none() {
            self.checker.borrow_mut().on_power_loss(self.number);
        }
        self.folders.extend(self.archive.extract_if(.., |_, _| one_in(8)));
        self.folders.retain(|_, folder| folder.is_synced || !one_in(3));
        for folder in self.folders.values_mut() {
            folder.lock = None;
            if !folder.is_synced {
                folder.assignment.take_if(|_| one_in(3));
                folder.record.take_if(|_| one_in(2));
                folder.marker = match std::mem::take(&mut folder.marker) {
                    _ if one_in(3) => Marker::Absent,
                    Marker::Written(_) if one_in(2) => Marker::Empty,
                    marker => marker,
                };
            }
        }
    }
}

impl SimFolder {
    fn condition(&self) -> FolderState {
        let start_record = if let Marker::Written(start_record) = &self.marker {
            Some(StartRecord::clone(start_record))
        } else {
            None
        };
        match (&self.marker, self.record.clone()) {
            (Marker::Barred, _) => FolderState::Ended(None, Ending::Withdrawn),
            (_, Some(ending)) => FolderState::Ended(start_record, ending),
            (Marker::Absent, None) => {
                self.lock.and(self.preparing.clone()).map_or(FolderState::Unclaimed, FolderState::Preparing)
            }
            _ if self.lock.is_some() => FolderState::Supervised(start_record),
            _ => FolderState::Abandoned(start_record),
        }
    }
}

/// A machine as the real reconciler and executors see it.
pub(super) struct SimHost(pub(super) Rc<RefCell<SimMachine>>);

impl AgentHost for SimHost {
    fn unsettled(&self) -> io::Result<Vec<AttemptId>> {
        Ok(self.0.borrow().folders.keys().copied().collect())
    }

    fn create_folder(&mut self, assignment: &Assignment) -> Result<(), StartError> {
        let mut machine = self.0.borrow_mut();
        let folder = machine.folders.entry(assignment.id).or_default();
        if folder.lock.is_none() {
            folder.preparing = None;
        }
        folder.assignment = Some(assignment.clone());
        Ok(())
    }

    fn launch_supervisor(&mut self, id: AttemptId) -> Result<(), StartError> {
        self.0.borrow_mut().launch_supervisor(id);
        Ok(())
    }

    fn inspect(&self, id: AttemptId) -> io::Result<Option<FolderState>> {
        Ok(self.0.borrow().folders.get(&id).map(SimFolder::condition))
    }

    fn assignment(&self, id: AttemptId) -> Option<Assignment> {
        self.0.borrow().folders.get(&id)?.assignment.clone()
    }

    fn write_grant(&mut self, assignment: &mut Assignment) -> io::Result<()> {
        let mut machine = self.0.borrow_mut();
        let folder = machine.folders.get_mut(&assignment.id).ok_or(io::ErrorKind::NotFound)?;
        folder.assignment = Some(assignment.clone());
        Ok(())
    }

    fn withdraw(&mut self, id: AttemptId) -> io::Result<bool> {
        let folders = &mut self.0.borrow_mut().folders;
        let is_untouched = folders.get(&id).is_some_and(|it| it.lock.is_none() && it.marker == Marker::Absent);
        if is_untouched {
            folders.remove(&id);
        }
        Ok(is_untouched)
    }

    fn remove_folder(&mut self, id: AttemptId) {
        self.0.borrow_mut().folders.remove(&id);
    }

    fn archive(&mut self, id: AttemptId, _: Option<&Ending>, _: Option<Workspace>) {
        let mut machine = self.0.borrow_mut();
        if let Some(folder) = machine.folders.remove(&id) {
            machine.archive.insert(id, SimFolder { assignment: None, ..folder });
        }
    }

    fn unarchive(&mut self, id: AttemptId) -> bool {
        let mut machine = self.0.borrow_mut();
        let Some(folder) = machine.archive.remove(&id) else { return false };
        machine.folders.insert(id, folder);
        true
    }

    fn signal(&mut self, supervisor: &ProcessIdentity, signal: Signal) {
        self.0.borrow_mut().signal_supervisor(supervisor.pid, signal);
    }

    fn watch(&mut self, id: AttemptId, until: WatchUntil) -> io::Result<()> {
        let mut machine = self.0.borrow_mut();
        let node = machine.number;
        let agent = machine.agent.as_mut().unwrap();
        let run = agent.run;
        match until {
            WatchUntil::Elapsed(pause) => {
                let step = MachineStep::TellAgent { run, event: SimAgentEvent::WatchEnded(id) };
                timeline::after(pause * 5, Step::Machine(node, step));
            }
            WatchUntil::SupervisorGone => {
                agent.lock_waiters.insert(id);
            }
            WatchUntil::SurvivorsKilled(_) => {
                timeline::soon(Step::Machine(node, MachineStep::KillSurvivors { run, attempt: id }));
            }
        }
        Ok(())
    }

    fn skip_hashes(&mut self, _: AttemptId) {}

    fn write_time_limit(&mut self, id: AttemptId, _: NewTimeLimit) -> io::Result<()> {
        self.0.borrow().folders.get(&id).map(drop).ok_or(io::ErrorKind::NotFound.into())
    }

    /// The end of the fetch may be on its way already, so this lets it come.
    fn abort_fetch(&mut self, _: AttemptId) {}

    fn last_reading(&self, id: AttemptId) -> AttemptReading {
        self.0.borrow().reading(id)
    }

    fn start_reader(&mut self, id: AttemptId, _: Option<Start>) -> io::Result<()> {
        self.0.borrow().read_log_later(id);
        Ok(())
    }

    fn finish_reader(&mut self, report: &AttemptReport) {
        let mut machine = self.0.borrow_mut();
        machine.agent.as_mut().unwrap().readers.insert(report.id);
        machine.wake_waiters();
    }
}
