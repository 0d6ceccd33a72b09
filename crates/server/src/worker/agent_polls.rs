//! The long polls of the agents. The answer to a report is held back until there is something new to say.
//!
//! A remote agent also gets an answer after a [`HEARTBEAT`], which prompts its next report. If that report does not
//! come, the agent is out of touch.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use trainyard_model::NodeName;
use trainyard_model::node_task::NodeTaskId;
use trainyard_model::sync::{HEARTBEAT, Orders, Stamp};

use super::node_tasks::NodeTasks;
use super::reply::{Reply, respond};
use crate::Error;
use crate::engine::EngineView;
use crate::engine::views::{self, NodeOrders};

/// An agent that has had an answer, and sends no report within this time, is out of touch.
const NEXT_REPORT_TIMEOUT: Duration = Duration::from_secs(5);

pub(super) struct AgentPolls {
    by_node: BTreeMap<NodeName, AgentPoll>,
    steady_clock: fn() -> Instant,
}

/// An agent's latest report.
struct AgentPoll {
    /// `None` once the report has been answered.
    reply: Option<Reply<Orders>>,
    /// The tasks that the agent has begun.
    known_tasks: Vec<NodeTaskId>,
    /// The agent has had no orders yet. Even from empty ones it learns which of its folders are not wanted.
    needs_first_orders: bool,
    /// `None` for the agent in this process.
    remote: Option<RemotePoll>,
}

#[derive(Clone, Copy)]
struct RemotePoll {
    stamp: Stamp,
    /// When to answer the report or, once that is done, when to stop waiting for the next.
    deadline: Instant,
}

impl AgentPolls {
    pub(super) fn new(steady_clock: fn() -> Instant) -> Self {
        Self { by_node: BTreeMap::new(), steady_clock }
    }

    /// Keeps the reply to a report until there are orders for it.
    pub(super) fn hold(
        &mut self,
        node: &NodeName,
        reply: Reply<Orders>,
        stamp: Option<Stamp>,
        known_tasks: Vec<NodeTaskId>,
    ) {
        let remote = stamp.map(|stamp| RemotePoll { stamp, deadline: self.next_heartbeat(node) });
        let needs_first_orders = self.by_node.get(node).is_none_or(|poll| poll.needs_first_orders);
        // The report before it gets an empty answer, so that its connection can be used again.
        self.answer(node, Ok(Orders::default()));
        self.by_node.insert(node.clone(), AgentPoll { reply: Some(reply), known_tasks, needs_first_orders, remote });
    }

    pub(super) fn remove(&mut self, node: &NodeName) {
        self.by_node.remove(node);
    }

    /// Returns whether `stamp` is that of the node's latest report.
    pub(super) fn is_latest(&self, node: &NodeName, stamp: Stamp) -> bool {
        self.by_node.get(node).and_then(|poll| poll.remote).is_some_and(|remote| remote.stamp == stamp)
    }

    pub(super) fn next_deadline(&self) -> Option<Instant> {
        self.by_node.values().filter_map(|poll| Some(poll.remote?.deadline)).min()
    }

    /// Returns the nodes whose report has been held for a whole heartbeat.
    pub(super) fn due_heartbeats(&self) -> Vec<NodeName> {
        self.past_deadline(|poll| poll.reply.is_some())
    }

    /// Returns the nodes whose next report is overdue.
    pub(super) fn silent_agents(&self) -> Vec<NodeName> {
        self.past_deadline(|poll| poll.reply.is_none())
    }

    /// Answers the node's report if there are orders that it does not reflect.
    pub(super) fn send_changed_orders(&mut self, node: &NodeName, view: EngineView<'_>, tasks: &NodeTasks) {
        self.send_orders(node, view, tasks, false);
    }

    pub(super) fn send_heartbeats(&mut self, view: EngineView<'_>, tasks: &NodeTasks) {
        for node in self.due_heartbeats() {
            self.send_orders(&node, view, tasks, true);
        }
    }

    pub(super) fn answer(&mut self, node: &NodeName, answer: Result<Orders, Error>) {
        let Some(poll) = self.by_node.get_mut(node) else { return };
        if let Some(reply) = poll.reply.take() {
            respond(reply, answer);
        }
        if let Some(remote) = &mut poll.remote {
            remote.deadline = (self.steady_clock)() + NEXT_REPORT_TIMEOUT;
        }
    }

    fn send_orders(&mut self, node: &NodeName, view: EngineView<'_>, tasks: &NodeTasks, is_heartbeat: bool) {
        let Some(poll) = self.by_node.get_mut(node).filter(|poll| poll.reply.is_some()) else { return };
        let is_first = std::mem::take(&mut poll.needs_first_orders);
        let tasks = tasks.for_node(node);
        let has_new_task = tasks.iter().any(|task| !poll.known_tasks.contains(&task.id));
        match views::orders(view, node) {
            Ok(NodeOrders { orders, has_changes }) if has_changes || has_new_task || is_first || is_heartbeat => {
                if !orders.start.is_empty() || !orders.stop.is_empty() {
                    tracing::debug!(%node, start = orders.start.len(), stop = orders.stop.len(), "sending orders");
                }
                self.answer(node, Ok(Orders { node_tasks: tasks, ..orders }));
            }
            Ok(_) => {}
            Err(error) => self.answer(node, Err(error)),
        }
    }

    /// An agent that has just got in touch is answered at once, and a stream of reports does not put the answer off.
    fn next_heartbeat(&self, node: &NodeName) -> Instant {
        match self.by_node.get(node) {
            Some(AgentPoll { reply: Some(_), remote: Some(remote), .. }) => remote.deadline,
            Some(_) => (self.steady_clock)() + HEARTBEAT,
            None => (self.steady_clock)(),
        }
    }

    fn past_deadline(&self, is_wanted: fn(&AgentPoll) -> bool) -> Vec<NodeName> {
        let now = (self.steady_clock)();
        let is_due = |poll: &AgentPoll| is_wanted(poll) && poll.remote.is_some_and(|remote| remote.deadline <= now);
        self.by_node.iter().filter(|(_, poll)| is_due(poll)).map(|(node, _)| node.clone()).collect()
    }
}
