//! The one thread that owns the engine, and with it the database.
//!
//! In each turn it takes all waiting commands and reports, applies them, runs the scheduler, commits once, and only
//! then answers. So a submit and its assignment share one sync, as do an exit and the next assignment, and requests
//! that arrive during one sync share the next.
//!
//! Reads are served between two commits, so they see nothing uncommitted. All of them together get one short slice of
//! each turn (see [`reads`]), so no number of readers holds up scheduling.

mod agent_polls;
mod feed;
mod handle;
mod node_tasks;
mod reads;
mod reply;
mod requests;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::sync::mpsc::RecvTimeoutError;
use std::time::{Duration, Instant, SystemTime};

use agent_polls::AgentPolls;
pub use handle::Server;
pub use node_tasks::Delivery;
use reads::ReadQueue;
pub(crate) use reads::ReadSlice;
use reply::{Reply, respond};
use requests::{Answer, Request, WorkerChannels};
use trainyard_model::sync::{Orders, Report, Stamp};
use trainyard_model::{NodeName, Timestamp};

use crate::Error;
use crate::engine::{Changes, Engine};

const MAX_REQUESTS_PER_TURN: usize = 512;
/// How often a database that can go away is asked whether it is there.
const STORE_CHECK_INTERVAL: Duration = Duration::from_secs(1);

/// The clocks are functions, so that a simulation can bring its own.
#[derive(Clone, Copy)]
pub(crate) struct Clock {
    pub(crate) wall: fn() -> Timestamp,
    pub(crate) steady: fn() -> Instant,
}

impl Clock {
    pub(crate) const REAL: Self = Self { wall: || SystemTime::now().into(), steady: Instant::now };
}

pub(crate) struct Worker {
    engine: Engine,
    channels: WorkerChannels,
    clock: Clock,
    polls: AgentPolls,
    reads: ReadQueue,
    store_checked_at: Instant,
}

/// The requests that share one commit.
#[derive(Default)]
struct CommitBatch {
    answers: Vec<Answer>,
    /// The nodes whose reports are in the batch.
    reporters: Vec<NodeName>,
    nodes_with_new_tasks: BTreeSet<NodeName>,
    /// The first error that makes the whole batch fail. No later request is applied.
    failure: Option<Error>,
}

impl Worker {
    pub(crate) fn new(engine: Engine, channels: WorkerChannels, clock: Clock) -> Self {
        Self {
            engine,
            channels,
            clock,
            polls: AgentPolls::new(clock.steady),
            reads: ReadQueue::default(),
            store_checked_at: (clock.steady)(),
        }
    }

    /// Returns after a request to stop, or when another server has taken over the database.
    fn run(mut self, has_own_node: bool) {
        let mut requests = Vec::new();
        loop {
            let is_last_turn = requests.iter().any(|request| matches!(request, Request::Stop));
            let has_report = requests.iter().any(|request| matches!(request, Request::Report(..)));
            self.serve(requests);
            if is_last_turn || self.engine.is_superseded() {
                return;
            }
            let is_ready = *self.channels.is_ready.borrow();
            if !is_ready && (has_report || !has_own_node) {
                self.channels.is_ready.send_replace(true);
            }
            let inbox = &self.channels.inbox;
            requests = match inbox.recv_timeout(self.next_wake()) {
                Ok(first) => [first].into_iter().chain(inbox.try_iter().take(MAX_REQUESTS_PER_TURN - 1)).collect(),
                Err(RecvTimeoutError::Timeout) => Vec::new(),
                Err(RecvTimeoutError::Disconnected) => return,
            };
        }
    }

    /// Takes one turn with the requests that have come, if any.
    #[cfg(test)]
    pub(crate) fn turn(&mut self) {
        self.serve(self.channels.inbox.try_iter().collect());
    }

    /// Returns how long the thread may sleep if no request comes.
    pub(crate) fn next_wake(&self) -> Duration {
        if !self.reads.is_empty() {
            return Duration::ZERO;
        }
        let store_check = self.engine.needs_store_checks().then(|| self.store_checked_at + STORE_CHECK_INTERVAL);
        let deadline = self.polls.next_deadline().into_iter().chain(store_check).min();
        let own_sleep = deadline.map(|deadline| deadline.saturating_duration_since((self.clock.steady)()));
        let engine_sleep = self.engine.next_wake((self.clock.wall)());
        own_sleep.into_iter().chain(engine_sleep).min().unwrap_or(Duration::MAX)
    }

    fn serve(&mut self, requests: Vec<Request>) {
        self.check_store_if_due();
        let now = (self.clock.wall)();
        let outage = self.engine.view(now).check_available().err();
        let is_outage = outage.is_some();
        let mut batch = CommitBatch { failure: outage, ..CommitBatch::default() };
        for request in requests {
            self.apply(request, &mut batch, now);
        }
        for node in self.polls.silent_agents() {
            self.disconnect(&node);
        }

        let outcome = match batch.failure {
            Some(failure) => Err(failure),
            None => self.engine.schedule_and_commit(now),
        };
        let failure = match outcome {
            Ok(changes) => {
                self.publish(changes, batch.nodes_with_new_tasks, now);
                None
            }
            Err(failure) => {
                if !is_outage {
                    self.engine.roll_back(&failure, now);
                }
                for node in batch.reporters.iter().chain(&self.polls.due_heartbeats()) {
                    self.polls.answer(node, Err(failure.clone()));
                }
                Some(failure)
            }
        };
        for answer in batch.answers {
            answer(failure.as_ref().map_or(Ok(self.engine.view(now)), Err));
        }
        self.reads.serve_slice(self.engine.view((self.clock.wall)()), self.clock.steady);
    }

    fn check_store_if_due(&mut self) {
        if self.engine.needs_store_checks() && (self.clock.steady)() >= self.store_checked_at + STORE_CHECK_INTERVAL {
            self.engine.check_store((self.clock.wall)());
            self.store_checked_at = (self.clock.steady)();
        }
    }

    fn apply(&mut self, request: Request, batch: &mut CommitBatch, now: Timestamp) {
        match request {
            Request::Read(read) => self.reads.push(read),
            Request::Write(command) => {
                let engine = batch.failure.is_none().then_some(&mut self.engine);
                let (answer, failure) = command(engine, now);
                batch.answers.push(answer);
                batch.failure = batch.failure.take().or(failure);
            }
            Request::Report(report, stamp, reply) => self.apply_report(*report, stamp, reply, batch, now),
            Request::AgentHungUp(node, stamp) => {
                if self.polls.is_latest(&node, stamp) {
                    self.disconnect(&node);
                }
            }
            Request::NewNodeTask(node) => {
                batch.nodes_with_new_tasks.insert(node);
            }
            Request::SetLimits(limits) => self.engine.set_limits(limits),
            Request::Stop => self.engine.save_connected_nodes(),
        }
    }

    fn apply_report(
        &mut self,
        report: Report,
        stamp: Option<Stamp>,
        reply: Reply<Orders>,
        batch: &mut CommitBatch,
        now: Timestamp,
    ) {
        let node = report.node.name.clone();
        if stamp.is_some_and(|stamp| self.engine.view(now).is_report_outdated(&node, stamp)) {
            tracing::debug!(%node, "a report has been overtaken by the next, and is ignored");
            return respond(reply, Ok(Orders::default()));
        }
        if let Some(failure) = &batch.failure {
            return respond(reply, Err(failure.clone()));
        }
        let known_tasks = report.node_tasks.clone();
        match self.engine.take_report(report, stamp, now) {
            Ok(()) => {
                self.polls.hold(&node, reply, stamp, known_tasks);
                batch.reporters.push(node);
            }
            Err(error) => {
                if error.requires_rollback() {
                    batch.failure = Some(error.clone());
                }
                respond(reply, Err(error));
            }
        }
    }

    fn disconnect(&mut self, node: &NodeName) {
        self.polls.remove(node);
        self.engine.disconnect_node(node);
    }

    /// Tells the rest of the server of a commit. Agents come before clients, since a job's start is the longer path.
    fn publish(&mut self, changes: Changes, nodes_with_new_tasks: BTreeSet<NodeName>, now: Timestamp) {
        let view = self.engine.view(now);
        let WorkerChannels { tokens, node_tasks, feed, .. } = &self.channels;
        if let Some(valid) = changes.tokens {
            tokens.send_replace(valid.into());
        }
        for node in changes.nodes.into_iter().chain(nodes_with_new_tasks) {
            self.polls.send_changed_orders(&node, view, node_tasks);
        }
        self.polls.send_heartbeats(view, node_tasks);
        feed.publish_changed_jobs(changes.jobs);
        feed.publish_events(changes.events, view.last_event());
        feed.publish_progress(changes.progress);
        if changes.has_new_tracking {
            feed.publish_new_tracking();
        }
    }
}
