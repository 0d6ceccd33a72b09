//! An agent's loop around the real reconciler, on a simulated machine.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;
use std::time::Duration;

use trainyard_agent::attempts::{Attempts, Task};
use trainyard_model::card::Card;
use trainyard_model::node::{self, Gpus, Settings};
use trainyard_model::sync::{Assignment, AttemptReport, Envelope, Orders, Report, Revision, Stamp};
use trainyard_model::{GpuUuid, NodeName, Size};

use super::agenda::{self, Step, one_in};
use super::machine::{Machine, News, Shared};

pub(super) const CARD_MEMORY: u64 = 24 << 30;
pub(super) const SLOTS: usize = 3;

pub(super) struct Node {
    pub(super) machine: Rc<RefCell<Machine>>,
    /// Its agent is in the server's process.
    pub(super) is_own: bool,
    agent: Option<Agent>,
    runs: u32,
}

struct Agent {
    attempts: Attempts<Shared>,
    stamp: Stamp,
    reported: Vec<AttemptReport>,
    is_pausing: bool,
}

pub(super) fn name(number: usize) -> NodeName {
    NodeName(number.to_string())
}

impl Node {
    pub(super) fn new(machine: Machine, is_own: bool) -> Self {
        Self { machine: Rc::new(machine.into()), is_own, agent: None, runs: 0 }
    }

    pub(super) fn is_at_rest(&self) -> bool {
        let has_no_attempt = |agent: &Agent| agent.reported.is_empty();
        let machine = self.machine.borrow();
        self.agent.as_ref().is_some_and(has_no_attempt) && machine.supervisors.is_empty() && machine.folders.is_empty()
    }

    pub(super) fn start_agent(&mut self) -> Option<Envelope> {
        self.agent.is_none().then_some(())?;
        self.runs += 1;
        self.machine.borrow_mut().agent = Some((self.runs, VecDeque::new()));
        let attempts = Attempts::found_in(Shared(Rc::clone(&self.machine))).unwrap();
        let stamp = Stamp { run: self.runs, began: self.runs.into(), sequence: 0 };
        self.agent = Some(Agent { attempts, stamp, reported: Vec::new(), is_pausing: false });
        self.report()
    }

    /// Gives the run that has ended.
    pub(super) fn kill_agent(&mut self) -> Option<u32> {
        self.machine.borrow_mut().lose_agent();
        self.agent.take().map(|agent| agent.stamp.run)
    }

    /// This and the next two give the report that follows, if one does.
    pub(super) fn hear(&mut self, run: u32, orders: Option<Orders>, may_fail: bool) -> Option<Envelope> {
        let agent = self.agent.as_mut().filter(|agent| agent.stamp.run == run)?;
        let mut orders = match orders {
            Some(orders) if orders.revision == Revision::default() => return None,
            Some(orders) if agent.attempts.heeds(&orders) => orders,
            _ => {
                agent.is_pausing = true;
                agenda::after(Duration::from_secs(1), Step::Retry(self.machine.borrow().number, run));
                return None;
            }
        };
        for task in agent.attempts.obey(&mut orders) {
            let is_usable = !(may_fail && one_in(12));
            match task {
                Task::Begin(assignment) if assignment.spec.has_preparation() && one_in(2) => {
                    agent.attempts.begin_fetching(&assignment);
                    self.machine.borrow().tell_soon(News::Fetched(assignment.into()));
                }
                Task::Begin(assignment) => agent.start(&self.machine, &assignment, is_usable),
                Task::Grant(assignment) => agent.attempts.grant(assignment, is_usable),
            }
        }
        orders.settled.into_iter().for_each(|id| agent.attempts.settle(id));
        self.report()
    }

    pub(super) fn retry(&mut self, run: u32) -> Option<Envelope> {
        self.agent.as_ref().filter(|agent| agent.stamp.run == run && agent.is_pausing)?;
        self.report()
    }

    pub(super) fn attend(&mut self, run: u32) -> Option<Envelope> {
        let agent = self.agent.as_mut().filter(|agent| agent.stamp.run == run)?;
        let news = self.machine.borrow_mut().agent.as_mut()?.1.pop_front()?;
        match news {
            News::Notice(id, notice) => agent.attempts.note(id, &notice),
            News::WatchEnded(id) => agent.attempts.watch_ended(id),
            News::Lost(id) => agent.attempts.lose(id, "lost"),
            News::Accounted(id) => agent.attempts.update(id, |report| report.account = Some(Box::default())),
            News::Fetched(it) if agent.attempts.end_fetching(it.id) => agent.start(&self.machine, &it, true),
            News::Fetched(_) => {}
        }
        (agent.attempts.reports() != agent.reported).then(|| self.report())?
    }

    fn report(&mut self) -> Option<Envelope> {
        let (agent, machine) = (self.agent.as_mut()?, self.machine.borrow());
        (agent.reported, agent.is_pausing) = (agent.attempts.reports(), false);
        agent.stamp.sequence += 1;
        let card = |index| {
            let uuid = Some(GpuUuid(format!("{}:{index}", machine.number)));
            Card { index, uuid, memory_total: Some(CARD_MEMORY), memory_used: Some(0), ..Card::default() }
        };
        let node = node::Node {
            name: name(machine.number),
            boot_id: machine.boot_id(),
            settings: Settings { max_parallel: SLOTS, ..Settings::default() },
            gpus: Gpus::Known((0..2).map(card).collect()),
            cores: 8,
            memory: Size(1 << 40),
            ..node::Node::default()
        };
        Some(Envelope {
            stamp: agent.stamp,
            report: Report { node, attempts: agent.reported.clone(), errands: Vec::new() },
        })
    }
}

impl Agent {
    fn start(&mut self, machine: &RefCell<Machine>, assignment: &Assignment, is_usable: bool) {
        is_usable.then(|| machine.borrow_mut().launch(assignment));
        self.attempts.take_on(assignment, is_usable);
    }
}
