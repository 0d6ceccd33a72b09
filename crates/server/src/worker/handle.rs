//! The handle through which the rest of the server reaches the engine's thread.

use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};

use tokio::sync::{oneshot, watch};
use trainyard_model::event::EventRun;
use trainyard_model::node_task::{NodeTask, NodeTaskId};
use trainyard_model::sync::{Envelope, Orders, Report, Stamp};
use trainyard_model::{Limits, NodeName, Timestamp};

use super::feed::Feed;
use super::node_tasks::{Delivery, NodeTasks};
use super::reads::{PendingRead, ReadSlice, ReadStep};
use super::reply::{Reply, respond};
use super::requests::{Answer, Request, WorkerChannels};
use super::{Clock, Worker};
use crate::engine::{Engine, EngineView, ValidTokens};
use crate::store::{self, Store};
use crate::{Error, OpenError, Setup, restore};

#[derive(Clone)]
pub struct Server {
    requests: mpsc::Sender<Request>,
    node_tasks: NodeTasks,
    feed: Feed,
    tokens: watch::Receiver<Arc<ValidTokens>>,
    is_ready: watch::Receiver<bool>,
}

impl Server {
    /// Returns a handle, and the other ends of its channels.
    pub(crate) fn new() -> (Self, WorkerChannels) {
        let (requests, inbox) = mpsc::channel();
        let channels = WorkerChannels {
            inbox,
            node_tasks: NodeTasks::default(),
            feed: Feed::new(),
            tokens: watch::Sender::default(),
            is_ready: watch::Sender::new(false),
        };
        let server = Self {
            requests,
            node_tasks: channels.node_tasks.clone(),
            feed: channels.feed.clone(),
            tokens: channels.tokens.subscribe(),
            is_ready: channels.is_ready.subscribe(),
        };
        (server, channels)
    }

    /// Starts the engine's thread, which opens the store. The thread ends, with the store closed, after
    /// [`Server::stop`].
    pub async fn start(setup: Setup) -> Result<(Self, JoinHandle<()>), OpenError> {
        let (server, channels) = Self::new();
        let (report_opening, opening) = oneshot::channel();
        let database = setup.database.to_string();
        // A report of the opening cannot be sent only if the start has been given up.
        let thread = thread::spawn(move || match open_engine(&setup) {
            Ok(engine) => {
                let _ = report_opening.send(Ok(()));
                Worker::new(engine, channels, Clock::REAL).run(setup.own_node.is_some());
            }
            Err(error) => {
                let _ = report_opening.send(Err(error));
            }
        });
        match opening.await {
            Ok(outcome) => outcome.map(|()| (server, thread)),
            Err(_) => Err(OpenError::Unavailable { database, problem: "the store crashed".to_owned() }),
        }
    }

    pub fn set_limits(&self, limits: Limits) {
        self.notify(Request::SetLimits(limits));
    }

    pub fn stop(&self) {
        self.notify(Request::Stop);
    }

    /// Returns once the server's own node, if it has one, has reported. Until then nobody knows whether there are GPUs.
    pub async fn ready(&self) {
        // The wait fails if the thread has ended, which the next request finds out.
        let _ = self.is_ready.clone().wait_for(|&is_ready| is_ready).await;
    }

    /// Returns if the engine's thread ends, as it does when another server has taken over the database.
    pub async fn superseded(&self) {
        // Nothing but the closing of the channel ends this wait.
        let _ = self.is_ready.clone().wait_for(|_| false).await;
    }

    /// Records the report of the agent in this process, and returns when there are orders that it does not reflect.
    pub async fn sync(&self, report: Report) -> Result<Orders, Error> {
        self.request(|reply| Request::Report(Box::new(report), None, reply)).await
    }

    /// Does the same for a remote agent, which also gets an answer after a heartbeat, or when its next report comes.
    pub(crate) async fn sync_remote(&self, Envelope { stamp, report }: Envelope) -> Result<Orders, Error> {
        let mut guard = HangUpGuard { server: self, unanswered: Some((report.node.name.clone(), stamp)) };
        let answer = self.request(|reply| Request::Report(Box::new(report), Some(stamp), reply)).await;
        guard.unanswered = None;
        answer
    }

    /// Hands the result of a node's task to the client that waits for it, and returns whether there is one.
    pub fn deliver_task_result(&self, node: &NodeName, task: NodeTaskId, delivery: Delivery) -> bool {
        self.node_tasks.deliver_task_result(node, task, delivery)
    }

    /// Puts a task among the node's orders. Dropping the receiver calls it off.
    pub(crate) fn start_node_task(&self, node: NodeName, task: NodeTask) -> oneshot::Receiver<Delivery> {
        let delivery = self.node_tasks.add(node.clone(), task);
        self.notify(Request::NewNodeTask(node));
        delivery
    }

    pub(crate) fn feed(&self) -> &Feed {
        &self.feed
    }

    /// Returns the next events. The first is not the one after `id` if that is no longer kept.
    pub(crate) async fn events_after(&self, id: u64) -> Result<Vec<EventRun>, Error> {
        match self.feed.events_after(id) {
            Some(event_runs) => Ok(event_runs),
            None => self.read_store(move |store| store.events_after(id)).await,
        }
    }

    /// Returns the committed tokens. They are at hand even while the database is away.
    pub(crate) fn tokens(&self) -> &watch::Receiver<Arc<ValidTokens>> {
        &self.tokens
    }

    /// Runs `query` on the committed state. It holds up scheduling while it runs, so it must be short.
    pub(crate) async fn read<T: Send + 'static>(
        &self,
        query: impl FnOnce(EngineView<'_>) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        self.read_even_in_outage(|view| view.check_available().and_then(|()| query(view))).await
    }

    pub(crate) async fn read_even_in_outage<T: Send + 'static>(
        &self,
        query: impl FnOnce(EngineView<'_>) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        self.request(|reply| Request::Read(PendingRead::single(|view| respond(reply, query(view))))).await
    }

    pub(crate) async fn read_store<T: Send + 'static>(
        &self,
        query: impl FnOnce(&Store) -> Result<T, store::Error> + Send + 'static,
    ) -> Result<T, Error> {
        self.read(|view| Ok(query(view.store())?)).await
    }

    /// Runs a read that gets as far as it can between two commits. `query` has to return once its slice is used up.
    pub(crate) async fn read_for_one_slice<T: Send + 'static>(
        &self,
        query: impl FnOnce(EngineView<'_>, ReadSlice) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        self.request(|reply| {
            Request::Read(PendingRead::with_whole_slice(|view, slice| {
                respond(reply, view.check_available().and_then(|()| query(view, slice)));
            }))
        })
        .await
    }

    /// Runs a long read: calls `step` on `state` until it breaks. Scheduling goes on between the steps.
    pub(crate) async fn read_in_steps<S: Send + 'static>(&self, state: S, step: ReadStep<S>) -> Result<S, Error> {
        self.request(|reply| Request::Read(PendingRead::in_steps(state, step, reply))).await
    }

    /// Runs `action` between two commits, and does not wait for that.
    pub(crate) fn read_detached(&self, action: fn(EngineView<'_>)) {
        self.notify(Request::Read(PendingRead::single(action)));
    }

    /// Runs `command`, and returns once that is synced along with the placements that it led to. A command must refuse
    /// before it changes anything; only an error of the store may interrupt it.
    pub(crate) async fn write<T: Send + 'static>(
        &self,
        command: impl FnOnce(&mut Engine, Timestamp) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        self.write_then_read(command, |_, value| Ok(value)).await
    }

    /// Changes records of which the engine keeps no copy.
    pub(crate) async fn write_store<T: Send + 'static>(
        &self,
        change: impl FnOnce(&Store) -> Result<T, store::Error> + Send + 'static,
    ) -> Result<T, Error> {
        self.write(|engine, _| Ok(change(engine.store_mut())?)).await
    }

    /// Does what [`Server::write`] does, and gives the result to `query` right after the commit.
    pub(crate) async fn write_then_read<T: Send + 'static, U: Send + 'static>(
        &self,
        command: impl FnOnce(&mut Engine, Timestamp) -> Result<T, Error> + Send + 'static,
        query: impl FnOnce(EngineView<'_>, T) -> Result<U, Error> + Send + 'static,
    ) -> Result<U, Error> {
        self.request(|reply| {
            Request::Write(Box::new(|engine, now| {
                // Without an engine the batch has failed, and its failure replaces this error.
                let result = engine.map_or(Err(Error::Stopping), |engine| command(engine, now));
                let failure = result.as_ref().err().filter(|error| error.requires_rollback()).cloned();
                let answer: Answer = Box::new(|committed| {
                    let answer = match (committed, result) {
                        (Err(failure), _) => Err(failure.clone()),
                        (Ok(_), Err(refusal)) => Err(refusal),
                        (Ok(view), Ok(value)) => query(view, value).map_err(|error| Error::Saved(error.into())),
                    };
                    respond(reply, answer);
                });
                (answer, failure)
            }))
        })
        .await
    }

    async fn request<T>(&self, build: impl FnOnce(Reply<T>) -> Request) -> Result<T, Error> {
        let (reply, answer) = oneshot::channel();
        self.requests.send(build(reply)).map_err(|_| Error::Stopping)?;
        answer.await.map_err(|_| Error::Stopping)?
    }

    /// Sends a request that has no answer.
    fn notify(&self, request: Request) {
        if self.requests.send(request).is_err() {
            tracing::debug!("a request was dropped, since the engine's thread has ended");
        }
    }
}

/// Tells the worker if the wait for an answer is dropped, which happens when the agent's connection closes.
struct HangUpGuard<'a> {
    server: &'a Server,
    unanswered: Option<(NodeName, Stamp)>,
}

impl Drop for HangUpGuard<'_> {
    fn drop(&mut self) {
        if let Some((node, stamp)) = self.unanswered.take() {
            self.server.notify(Request::AgentHungUp(node, stamp));
        }
    }
}

fn open_engine(setup: &Setup) -> Result<Engine, OpenError> {
    let store = Store::open(setup)?;
    let now = (Clock::REAL.wall)();
    let mut engine = Engine::new(store, setup, now).map_err(|error| OpenError::from_store(&setup.database, error))?;
    restore::finish(&mut engine, &setup.state_dir, now).map_err(|error| OpenError::Unavailable {
        database: setup.database.to_string(),
        problem: format!("cannot hold the jobs that were restored: {error}"),
    })?;
    Ok(engine)
}
