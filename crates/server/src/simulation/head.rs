//! The real server, with its thread and its connections played by hand.

use std::pin::Pin;
use std::time::Duration;

use futures_util::FutureExt;
use trainyard_model::sync::{Envelope, Orders};
use trainyard_model::{Limits, NodeName};
use trainyard_scheduler::Caps;

use super::agenda::{self, Step};
use super::users::Outcome;
use crate::engine::Engine;
use crate::store::fickle::Fickle;
use crate::worker::Worker;
use crate::{Address, Error, Server, Setup};

pub(super) const CAPS: Caps = Caps { of_sweep: 2, of_owner: 2, waiting: 2 };

pub(super) type Pending<T> = Pin<Box<dyn Future<Output = Result<T, Error>>>>;

pub(super) struct Head {
    pub(super) server: Server,
    worker: Worker,
    /// By the node and the run of their agent.
    reports: Vec<((usize, u32), Pending<Orders>)>,
    requests: Vec<(usize, Pending<Outcome>)>,
    /// It is left alone unless it has this or its time has come, so a wake-up that is missing shows.
    has_mail: bool,
    due: Option<Duration>,
}

pub(super) enum Reply {
    Orders((usize, u32), Option<Orders>),
    Outcome(usize, Result<Outcome, Error>),
}

impl Head {
    pub(super) fn start(database: &Fickle, own_node: Option<NodeName>) -> Self {
        let (address, limits) = (Address::Sqlite("memory".into()), Limits::default());
        let setup = Setup { database: address, state_dir: "/".into(), has_waited: false, own_node, limits };
        let mut engine = Engine::new(database.open(), &setup, agenda::wall()).unwrap();
        engine.simulate_with(|| Ok(fastrand::u64(..)), CAPS);
        let (server, wires) = Server::new();
        let worker = Worker::new(engine, wires, agenda::CLOCK);
        let mut head = Self { server, worker, reports: Vec::new(), requests: Vec::new(), has_mail: false, due: None };
        head.wake();
        head
    }

    pub(super) fn take_report(&mut self, node: usize, envelope: Envelope, is_own: bool) {
        let (server, agent) = (self.server.clone(), (node, envelope.stamp.run));
        let mut pending: Pending<_> = if is_own {
            // The agent in the server's own process drops the wait for its last report.
            self.hang_up(agent);
            Box::pin(async move { server.sync(envelope.report).await })
        } else {
            Box::pin(async move { server.sync_remote(envelope).await })
        };
        assert!(pending.as_mut().now_or_never().is_none());
        self.reports.push((agent, pending));
        self.wake();
    }

    pub(super) fn take_request(&mut self, request: usize, mut pending: Pending<Outcome>) {
        assert!(pending.as_mut().now_or_never().is_none());
        self.requests.push((request, pending));
        self.wake();
    }

    pub(super) fn hang_up(&mut self, agent: (usize, u32)) {
        self.reports.retain(|(sender, _)| *sender != agent);
        self.wake();
    }

    fn wake(&mut self) {
        if !std::mem::replace(&mut self.has_mail, true) {
            agenda::soon(Step::Serve);
        }
    }

    pub(super) fn serve(&mut self) {
        if !std::mem::take(&mut self.has_mail) && self.due.is_none_or(|due| agenda::now() < due) {
            return;
        }
        self.worker.turn();
        agenda::soon(Step::Reply);
        let pause = self.worker.next_wake().max(Duration::from_millis(1));
        let due = agenda::now().checked_add(pause).filter(|_| pause < Duration::MAX);
        if std::mem::replace(&mut self.due, due) != due && due.is_some() {
            agenda::after(pause, Step::Serve);
        }
    }

    pub(super) fn replies(&mut self) -> Vec<Reply> {
        let mut replies = Vec::new();
        self.reports.retain_mut(|(agent, pending)| {
            pending.now_or_never().map(|orders| replies.push(Reply::Orders(*agent, orders.ok()))).is_none()
        });
        self.requests.retain_mut(|(request, pending)| {
            pending.now_or_never().map(|outcome| replies.push(Reply::Outcome(*request, outcome))).is_none()
        });
        replies
    }

    /// Whatever has not left it by now is lost.
    pub(super) fn crash(self) -> Vec<Reply> {
        let reports = self.reports.iter().map(|(agent, _)| Reply::Orders(*agent, None));
        reports.chain(self.requests.iter().map(|(request, _)| Reply::Outcome(*request, Err(Error::Stopping)))).collect()
    }
}
