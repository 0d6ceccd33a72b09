//! The real server, with its thread and its connections played by hand.

use std::pin::Pin;
use std::time::Duration;

use futures_util::FutureExt;
use trainyard_model::sync::{Envelope, Orders};
use trainyard_model::{Limits, NodeName};
use trainyard_scheduler::PreparationCaps;

use super::timeline::{self, Step};
use super::users::SubmitAnswer;
use crate::engine::Engine;
use crate::store::faulty::FaultyDatabase;
use crate::worker::{Clock, Worker};
use crate::{Address, Error, Server, Setup};

/// The caps on preparing jobs are so low that they are reached.
pub(super) const CAPS: PreparationCaps = PreparationCaps { of_sweep: 2, of_owner: 2, waiting: 2 };

pub(super) type Pending<T> = Pin<Box<dyn Future<Output = Result<T, Error>>>>;

/// An agent goes by the number of its node, and its run.
type AgentId = (usize, u32);

pub(super) struct SimServer {
    pub(super) handle: Server,
    worker: Worker,
    reports: Vec<(AgentId, Pending<Orders>)>,
    requests: Vec<(usize, Pending<SubmitAnswer>)>,
    /// The engine has a turn only if it is woken or its time has come, so a wake-up that is missing shows.
    is_woken: bool,
    wakes_at: Option<Duration>,
}

pub(super) enum SimReply {
    Orders(AgentId, Option<Orders>),
    Outcome(usize, Result<SubmitAnswer, Error>),
}

impl SimServer {
    pub(super) fn start(database: &FaultyDatabase, own_node: Option<NodeName>) -> Self {
        let setup = Setup {
            database: Address::Sqlite("memory".into()),
            state_dir: "/".into(),
            has_waited: false,
            own_node,
            limits: Limits::default(),
        };
        let mut engine = Engine::new(database.open(), &setup, timeline::wall()).unwrap();
        engine.simulate_with(|| Ok(fastrand::u64(..)), CAPS);
        let (handle, wires) = Server::new();
        let worker = Worker::new(engine, wires, Clock { wall: timeline::wall, steady: timeline::steady });
        let mut server =
            Self { handle, worker, reports: Vec::new(), requests: Vec::new(), is_woken: false, wakes_at: None };
        server.wake();
        server
    }

    pub(super) fn take_report(&mut self, node: usize, envelope: Envelope, is_in_daemon: bool) {
        let handle = self.handle.clone();
        let agent = (node, envelope.stamp.run);
        let mut pending: Pending<_> = if is_in_daemon {
            // The agent in the server's own process drops the wait for its last report.
            self.hang_up(agent);
            Box::pin(async move { handle.sync(envelope.report).await })
        } else {
            Box::pin(async move { handle.sync_remote(envelope).await })
        };
        assert!(pending.as_mut().now_or_never().is_none());
        self.reports.push((agent, pending));
        self.wake();
    }

    pub(super) fn take_request(&mut self, request: usize, mut pending: Pending<SubmitAnswer>) {
        assert!(pending.as_mut().now_or_never().is_none());
        self.requests.push((request, pending));
        self.wake();
    }

    pub(super) fn hang_up(&mut self, agent: AgentId) {
        self.reports.retain(|(sender, _)| *sender != agent);
        self.wake();
    }

    fn wake(&mut self) {
        if !self.is_woken {
            self.is_woken = true;
            timeline::soon(Step::Serve);
        }
    }

    pub(super) fn serve(&mut self) {
        let is_due = self.wakes_at.is_some_and(|at| at <= timeline::now());
        if !self.is_woken && !is_due {
            return;
        }
        self.is_woken = false;
        self.worker.turn();
        timeline::soon(Step::SendReplies);
        let pause = self.worker.next_wake().max(Duration::from_millis(1));
        let wakes_at = timeline::now().checked_add(pause).filter(|_| pause < Duration::MAX);
        if wakes_at.is_some() && wakes_at != self.wakes_at {
            timeline::after(pause, Step::Serve);
        }
        self.wakes_at = wakes_at;
    }

    pub(super) fn take_replies(&mut self) -> Vec<SimReply> {
        let mut replies = Vec::new();
        self.reports.retain_mut(|(agent, pending)| {
            let Some(orders) = pending.now_or_never() else { return true };
            replies.push(SimReply::Orders(*agent, orders.ok()));
            false
        });
        self.requests.retain_mut(|(request, pending)| {
            let Some(outcome) = pending.now_or_never() else { return true };
            replies.push(SimReply::Outcome(*request, outcome));
            false
        });
        replies
    }

    /// Every request that has not been answered by now fails.
    pub(super) fn crash(self) -> Vec<SimReply> {
        let reports = self.reports.iter().map(|(agent, _)| SimReply::Orders(*agent, None));
        reports
            .chain(self.requests.iter().map(|(request, _)| SimReply::Outcome(*request, Err(Error::Stopping))))
            .collect()
    }
}
