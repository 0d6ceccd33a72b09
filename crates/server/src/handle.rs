//! The way to the engine's thread.

use std::path::PathBuf;
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};
use std::time::SystemTime;

use tokio::sync::{Mutex, broadcast, oneshot, watch};
use trainyard_model::errand::{Errand, ErrandId};
use trainyard_model::event::Burst;
use trainyard_model::sync::{Envelope, Orders, Report, Stamp};
use trainyard_model::{JobId, Limits, NodeName, Timestamp};

use crate::engine::{Engine, Tokens};
use crate::errands::{Delivery, Errands};
use crate::feed::Feed;
use crate::store::Store;
use crate::worker::{Clock, Reply, Request, Wires, Worker};
use crate::{Address, Error, OpenError};

/// A subscriber that falls further behind looks at its job again.
const CHANGES_KEPT: usize = 1024;

#[derive(Clone, Debug)]
pub struct Setup {
    pub database: Address,
    /// Where the server notes how far a database file had come, to notice if it loses its end.
    pub state_dir: PathBuf,
    /// An earlier try has found the database taken or away.
    pub has_waited: bool,
    /// The node of the agent in this process, if there is one.
    pub own_node: Option<NodeName>,
    pub limits: Limits,
}

#[derive(Clone)]
pub struct Server {
    requests: mpsc::Sender<Request>,
    errands: Errands,
    changes: broadcast::Sender<JobId>,
    pub(crate) feed: Feed,
    tokens: watch::Receiver<Arc<Tokens>>,
    is_ready: watch::Receiver<bool>,
    /// There is one freeze of the database at a time, since each begins by changing its file.
    pub(crate) freeze: Arc<Mutex<()>>,
}

impl Server {
    /// With the other ends of its channels.
    pub(crate) fn new() -> (Self, Wires) {
        let (requests, inbox) = mpsc::channel();
        let (errands, changes, feed) = (Errands::default(), broadcast::Sender::new(CHANGES_KEPT), Feed::new());
        let (tokens, is_ready) = (watch::Sender::default(), watch::Sender::new(false));
        let server = Self {
            requests,
            errands: errands.clone(),
            changes: changes.clone(),
            feed: feed.clone(),
            tokens: tokens.subscribe(),
            is_ready: is_ready.subscribe(),
            freeze: Arc::default(),
        };
        (server, Wires { inbox, errands, changes, feed, tokens, is_ready })
    }

    /// Opens the store. The thread ends, with the store closed, after [`Server::stop`].
    pub async fn start(setup: Setup) -> Result<(Self, JoinHandle<()>), OpenError> {
        let (server, wires) = Self::new();
        let (opened, outcome) = oneshot::channel();
        let database = setup.database.to_string();
        let thread = thread::spawn(move || {
            let Setup { database, own_node, .. } = &setup;
            let engine = Store::open(&setup).and_then(|store| {
                let now = SystemTime::now().into();
                let mut engine =
                    Engine::new(store, &setup, now).map_err(|error| OpenError::from_store(database, error))?;
                engine.finish_restore(&setup.state_dir, now).map_err(|error| OpenError::Unavailable {
                    database: database.to_string(),
                    problem: format!("cannot hold the jobs that were restored: {error}"),
                })?;
                Ok(engine)
            });
            match engine {
                Ok(engine) => {
                    let _ = opened.send(Ok(()));
                    Worker::new(engine, wires, Clock::REAL).run(own_node.is_some());
                }
                Err(error) => drop(opened.send(Err(error))),
            }
        });
        let crashed = |_| OpenError::Unavailable { database, problem: "the store crashed".to_owned() };
        outcome.await.map_err(crashed)?.map(|()| (server, thread))
    }

    pub fn set_limits(&self, limits: Limits) {
        let _ = self.requests.send(Request::Limit(limits));
    }

    pub fn stop(&self) {
        let _ = self.requests.send(Request::Stop);
    }

    /// Returns once its own node, if it has one, has reported. Until then nobody knows whether there are GPUs.
    pub async fn ready(&self) {
        let _ = self.is_ready.clone().wait_for(|&is_ready| is_ready).await;
    }

    /// Returns if another server has taken over the database.
    pub async fn superseded(&self) {
        let _ = self.is_ready.clone().wait_for(|_| false).await;
    }

    /// Records the report of the agent in this process, and returns when there are orders that it does not reflect.
    pub async fn sync(&self, report: Report) -> Result<Orders, Error> {
        self.request(|reply| Request::Sync(Box::new(report), None, reply)).await
    }

    /// The same for an agent elsewhere, which also gets an answer after a heartbeat, or when its next report comes.
    pub(crate) async fn sync_remote(&self, Envelope { stamp, report }: Envelope) -> Result<Orders, Error> {
        /// The future is dropped when the agent's connection closes.
        struct HangUp<'a>(&'a Server, Option<(NodeName, Stamp)>);

        impl Drop for HangUp<'_> {
            fn drop(&mut self) {
                self.1.take().map(|(node, stamp)| self.0.requests.send(Request::HungUp(node, stamp)));
            }
        }

        let mut hang_up = HangUp(self, Some((report.node.name.clone(), stamp)));
        let answer = self.request(|reply| Request::Sync(Box::new(report), Some(stamp), reply)).await;
        hang_up.1 = None;
        answer
    }

    /// Hands what an agent has fetched to the client that is waiting for it, and says whether there is one.
    pub fn deliver(&self, node: &NodeName, errand: ErrandId, delivery: Delivery) -> bool {
        self.errands.deliver(node, errand, delivery)
    }

    pub(crate) fn send_on_errand(&self, node: NodeName, errand: Errand) -> oneshot::Receiver<Delivery> {
        let delivery = self.errands.add(node.clone(), errand);
        let _ = self.requests.send(Request::ErrandFor(node));
        delivery
    }

    /// The ids of jobs as their changes are committed.
    pub(crate) fn changes(&self) -> broadcast::Receiver<JobId> {
        self.changes.subscribe()
    }

    /// The next events. The first is not the one after `id` if that is no longer kept.
    pub(crate) async fn events_after(&self, id: u64) -> Result<Vec<Burst>, Error> {
        match self.feed.after(id) {
            Some(bursts) => Ok(bursts),
            None => self.read(move |engine| Ok(engine.store().events_after(id)?)).await,
        }
    }

    /// As committed. They are at hand even while the database is away.
    pub(crate) fn tokens(&self) -> &watch::Receiver<Arc<Tokens>> {
        &self.tokens
    }

    /// Sees only what is committed.
    pub(crate) async fn read<T: Send + 'static>(
        &self,
        query: impl FnOnce(&Engine) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        self.read_anyway(|engine| engine.available().and_then(|()| query(engine))).await
    }

    /// As [`Server::read`], but also while the database is away.
    pub(crate) async fn read_anyway<T: Send + 'static>(
        &self,
        query: impl FnOnce(&Engine) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        self.request(|reply| Request::Read(Box::new(|engine| drop(reply.send(query(engine)))))).await
    }

    /// Between two commits, and with nobody waiting for it.
    pub(crate) fn in_passing(&self, act: fn(&Engine)) {
        let _ = self.requests.send(Request::Read(Box::new(act)));
    }

    /// Makes `change`, and gives its result to `then` once it is synced along with the placements that it led to.
    /// A change must refuse before it alters anything; only an error of the store may interrupt it.
    pub(crate) async fn write<T: Send + 'static, U: Send + 'static>(
        &self,
        change: impl FnOnce(&mut Engine, Timestamp) -> Result<T, Error> + Send + 'static,
        then: impl FnOnce(&Engine, T) -> Result<U, Error> + Send + 'static,
    ) -> Result<U, Error> {
        self.request(|reply| {
            Request::Write(Box::new(|engine, now| {
                let result = engine.map_or(Err(Error::Stopping), |engine| change(engine, now));
                let failure = result.as_ref().err().filter(|error| error.is_the_stores()).cloned();
                let answer = |committed: Result<&Engine, &Error>| {
                    let result = committed.map_err(Error::clone).and_then(|engine| Ok((engine, result?)));
                    let saved = |error: Error| Error::Saved(error.to_string());
                    let _ = reply.send(result.and_then(|(engine, value)| then(engine, value).map_err(saved)));
                };
                (Box::new(answer), failure)
            }))
        })
        .await
    }

    async fn request<T>(&self, build: impl FnOnce(Reply<T>) -> Request) -> Result<T, Error> {
        let (reply, answer) = oneshot::channel();
        self.requests.send(build(reply)).map_err(|_| Error::Stopping)?;
        answer.await.map_err(|_| Error::Stopping)?
    }
}
