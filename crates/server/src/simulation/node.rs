//! An agent's loop around the real reconciler and a real executor, on a simulated machine.
//!
//! The methods that stand for a turn of that loop return the report that follows, if one does.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use trainyard_agent::executor::local::{LocalExecutor, LocalSettings};
use trainyard_agent::executor::slurm::{SlurmExecutor, SlurmSettings};
use trainyard_agent::executor::{Executor, ExecutorEvent};
use trainyard_agent::reconciler::{Action, Reconciler};
use trainyard_model::card::Card;
use trainyard_model::node::{Gpus, Node, Settings};
use trainyard_model::sync::{Assignment, AttemptReport, Envelope, Orders, Report, Revision, Stamp};
use trainyard_model::{GpuUuid, NodeName, Size};

use super::cluster::{MAX_PENDING, TrackerTask};
use super::machine::{SimAgentEvent, SimHost, SimMachine};
use super::timeline::{self, Step, one_in};

pub(super) const CARD_MEMORY: u64 = 24 << 30;
pub(super) const SLOTS: usize = 3;

pub(super) struct SimNode {
    pub(super) machine: Rc<RefCell<SimMachine>>,
    /// The node's agent is in the server's process.
    pub(super) is_in_daemon: bool,
    agent: Option<SimAgent>,
    runs: u32,
}

struct SimAgent {
    reconciler: Reconciler<SimHost>,
    tracker: Option<TrackerTask>,
    stamp: Stamp,
    reported: Vec<AttemptReport>,
    /// The last sync has failed, and the next is not yet due.
    is_pausing: bool,
}

pub(super) fn name(number: usize) -> NodeName {
    NodeName(number.to_string())
}

impl SimNode {
    pub(super) fn new(machine: SimMachine, is_in_daemon: bool) -> Self {
        Self { machine: Rc::new(machine.into()), is_in_daemon, agent: None, runs: 0 }
    }

    pub(super) fn is_at_rest(&self) -> bool {
        self.agent.as_ref().is_some_and(|agent| agent.reported.is_empty()) && self.machine.borrow().is_idle()
    }

    pub(super) fn start_agent(&mut self) -> Option<Envelope> {
        if self.agent.is_some() {
            return None;
        }
        self.runs += 1;
        self.machine.borrow_mut().start_agent(self.runs);
        let (executor, tracker) = self.start_executor();
        self.agent = Some(SimAgent {
            reconciler: Reconciler::recover(SimHost(Rc::clone(&self.machine)), executor).unwrap(),
            tracker,
            stamp: Stamp { run: self.runs, start_ticks: self.runs.into(), sequence: 0 },
            reported: Vec::new(),
            is_pausing: false,
        });
        self.report()
    }

    fn start_executor(&self) -> (Box<dyn Executor>, Option<TrackerTask>) {
        let machine = self.machine.borrow();
        if machine.cluster.is_none() {
            return (Box::new(LocalExecutor::new(LocalSettings::default(), machine.boot_id(), 8, Size(1 << 40))), None);
        }
        let settings = SlurmSettings { sbatch: Vec::new(), max_pending: MAX_PENDING };
        let (executor, inbox) = SlurmExecutor::new(settings, "work");
        (Box::new(executor), Some(TrackerTask::start(Rc::clone(&self.machine), self.runs, inbox)))
    }

    /// Returns the run that has ended.
    pub(super) fn kill_agent(&mut self) -> Option<u32> {
        self.machine.borrow_mut().agent = None;
        self.agent.take().map(|agent| agent.stamp.run)
    }

    /// With `may_refuse`, the node finds now and then that it cannot start what it is sent.
    pub(super) fn on_answer(&mut self, run: u32, orders: Option<Orders>, may_refuse: bool) -> Option<Envelope> {
        let agent = self.agent.as_mut().filter(|agent| agent.stamp.run == run)?;
        let mut orders = match orders {
            Some(orders) if orders.revision == Revision::default() => return None,
            Some(orders) if agent.reconciler.accepts(&orders) => orders,
            _ => {
                agent.is_pausing = true;
                timeline::after(Duration::from_secs(1), Step::RetrySync { node: self.machine.borrow().number, run });
                return None;
            }
        };
        for action in agent.reconciler.apply(&mut orders) {
            let can_start = !(may_refuse && one_in(12));
            match action {
                Action::Begin(assignment) if assignment.spec.has_preparation() && one_in(2) => {
                    agent.reconciler.begin_fetching(&assignment);
                    self.machine.borrow().tell_agent_soon(SimAgentEvent::Fetched(assignment.into()));
                }
                Action::Begin(assignment) if can_start => agent.start(assignment),
                Action::Begin(assignment) => agent.reconciler.hand_back(&assignment),
                Action::Grant(assignment) => agent.reconciler.grant(assignment, can_start),
            }
        }
        for id in orders.settled {
            agent.reconciler.settle(id);
        }
        self.report()
    }

    pub(super) fn retry_sync(&mut self, run: u32) -> Option<Envelope> {
        let is_due = self.agent.as_ref().is_some_and(|agent| agent.stamp.run == run && agent.is_pausing);
        if is_due { self.report() } else { None }
    }

    pub(super) fn handle_event(&mut self, run: u32) -> Option<Envelope> {
        let agent = self.agent.as_mut().filter(|agent| agent.stamp.run == run)?;
        let event = self.machine.borrow_mut().agent.as_mut()?.events.pop_front()?;
        let reconciler = &mut agent.reconciler;
        match event {
            SimAgentEvent::Notice(id, notice) => reconciler.on_notice(id, &notice),
            SimAgentEvent::WatchEnded(id) => reconciler.on_watch_ended(id),
            SimAgentEvent::Lost(id) => reconciler.on_lost(id, "lost"),
            SimAgentEvent::LogRead(id) => {
                let reading = self.machine.borrow_mut().read_log(id);
                reconciler.update_report(id, |report| report.reading = reading.into());
            }
            SimAgentEvent::FinalReportReady(id) => {
                let final_report = self.machine.borrow().final_report(id);
                reconciler.update_report(id, |report| report.final_report = Some(final_report.into()));
            }
            SimAgentEvent::Fetched(assignment) => {
                if reconciler.end_fetching(assignment.id) {
                    agent.start(*assignment);
                }
            }
            SimAgentEvent::Executor(ExecutorEvent::Observed(id, observation)) => {
                reconciler.on_observed(id, *observation);
            }
            SimAgentEvent::Executor(ExecutorEvent::Health(_)) => {}
        }
        if agent.reconciler.reports() == agent.reported { None } else { self.report() }
    }

    pub(super) fn poll_tracker(&mut self, run: u32) {
        if let Some(SimAgent { tracker: Some(tracker), stamp, .. }) = &mut self.agent
            && stamp.run == run
        {
            tracker.poll();
        }
    }

    fn report(&mut self) -> Option<Envelope> {
        let agent = self.agent.as_mut()?;
        agent.reported = agent.reconciler.reports();
        agent.is_pausing = false;
        agent.stamp.sequence += 1;

        let number = self.machine.borrow().number;
        let offer = agent.reconciler.offer();
        let card = |index| Card {
            index,
            uuid: Some(GpuUuid(format!("{number}:{index}"))),
            memory_total: Some(CARD_MEMORY),
            memory_used: Some(0),
            ..Card::default()
        };
        let cards = if offer.capabilities.external_scheduler.is_some() { 0 } else { 2 };
        let node = Node {
            name: name(number),
            boot_id: offer.boot_id,
            settings: Settings { max_parallel: SLOTS, ..Settings::default() },
            capabilities: offer.capabilities,
            gpus: Gpus::Known((0..cards).map(card).collect()),
            cores: offer.cores,
            memory: offer.memory,
            ..Node::default()
        };
        let report = Report { node, attempts: agent.reported.clone(), node_tasks: Vec::new() };
        Some(Envelope { stamp: agent.stamp, report })
    }
}

impl SimAgent {
    fn start(&mut self, assignment: Assignment) {
        self.reconciler.start(assignment).expect("a simulated host can always start a supervisor");
    }
}
