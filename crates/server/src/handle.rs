//! The engine's thread, and the way to it. Requests that arrive while one commit is being synced share the next.

use std::collections::BTreeMap;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, SystemTime};

use tokio::sync::{broadcast, oneshot, watch};
use trainyard_model::sync::{Orders, Report};
use trainyard_model::{JobId, NodeName, Timestamp};

use crate::engine::Engine;
use crate::store::Store;
use crate::{Error, Location, OpenError};

const MAX_BATCH: usize = 512;
/// A subscriber that falls further behind looks at its job again.
const CHANGES_KEPT: usize = 1024;

type Reply<T> = oneshot::Sender<Result<T, Error>>;
/// Answers a request, once the fate of its batch is known.
type Answer = Box<dyn FnOnce(Result<&Engine, &Error>) + Send>;
/// Makes a change within a batch. `None` in place of the engine means that the batch has failed already.
type Change = Box<dyn FnOnce(Option<&mut Engine>, Timestamp) -> (Answer, Option<Error>) + Send>;

enum Request {
    Read(Box<dyn FnOnce(&Engine) + Send>),
    Write(Change),
    Sync(Report, Reply<Orders>),
    /// A job's pause is over.
    Wake,
    Stop,
}

#[derive(Clone)]
pub struct Server {
    requests: mpsc::Sender<Request>,
    changes: broadcast::Sender<JobId>,
    has_nodes: watch::Receiver<bool>,
}

impl Server {
    /// Opens the store. The thread ends, with the store closed, after [`Server::stop`].
    pub fn start(location: &Location) -> Result<(Self, JoinHandle<()>), OpenError> {
        let engine = Engine::new(Store::open(location)?, SystemTime::now().into())
            .map_err(|error| OpenError::from_store(location, &error))?;
        let (requests, inbox) = mpsc::channel();
        let changes = broadcast::Sender::new(CHANGES_KEPT);
        let (reported, has_nodes) = watch::channel(false);
        let worker = Worker { engine, held: BTreeMap::new(), changes: changes.clone(), reported };
        Ok((Self { requests, changes, has_nodes }, thread::spawn(move || worker.run(&inbox))))
    }

    pub fn stop(&self) {
        let _ = self.requests.send(Request::Stop);
    }

    /// Records the report, and returns when there are orders that it does not reflect.
    pub async fn sync(&self, report: Report) -> Result<Orders, Error> {
        self.request(|reply| Request::Sync(report, reply)).await
    }

    /// Returns once a node has reported. Until then nobody knows whether there are GPUs.
    pub async fn first_report(&self) {
        let _ = self.has_nodes.clone().wait_for(|&has_nodes| has_nodes).await;
    }

    /// The ids of jobs as their changes are committed.
    pub(crate) fn changes(&self) -> broadcast::Receiver<JobId> {
        self.changes.subscribe()
    }

    /// Sees only what is committed.
    pub(crate) async fn read<T: Send + 'static>(
        &self,
        query: impl FnOnce(&Engine) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        self.request(|reply| Request::Read(Box::new(|engine| drop(reply.send(query(engine)))))).await
    }

    /// Makes `change`, and gives its result to `then` once it is synced along with the placements that it led to.
    /// A change must refuse before it alters anything; only a storage error may interrupt it.
    pub(crate) async fn write<T: Send + 'static, U: Send + 'static>(
        &self,
        change: impl FnOnce(&mut Engine, Timestamp) -> Result<T, Error> + Send + 'static,
        then: impl FnOnce(&Engine, T) -> Result<U, Error> + Send + 'static,
    ) -> Result<U, Error> {
        self.request(|reply| {
            Request::Write(Box::new(|engine, now| {
                let result = engine.map_or(Err(Error::Stopping), |engine| change(engine, now));
                let failure = result.as_ref().err().filter(|error| matches!(error, Error::Storage(_))).cloned();
                let answer = |committed: Result<&Engine, &Error>| {
                    let _ = reply.send(committed.map_err(Error::clone).and_then(|engine| then(engine, result?)));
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

struct Worker {
    engine: Engine,
    /// The sync of each agent that waits for orders.
    held: BTreeMap<NodeName, Reply<Orders>>,
    changes: broadcast::Sender<JobId>,
    reported: watch::Sender<bool>,
}

impl Worker {
    fn run(mut self, inbox: &mpsc::Receiver<Request>) {
        loop {
            let first =
                match inbox.recv_timeout(self.engine.next_wake(SystemTime::now().into()).unwrap_or(Duration::MAX)) {
                    Ok(request) => request,
                    Err(RecvTimeoutError::Timeout) => Request::Wake,
                    Err(RecvTimeoutError::Disconnected) => return,
                };
            let batch: Vec<_> = [first].into_iter().chain(inbox.try_iter().take(MAX_BATCH - 1)).collect();
            let stop = batch.iter().any(|request| matches!(request, Request::Stop));
            self.serve(batch);
            if stop {
                return;
            }
        }
    }

    fn serve(&mut self, batch: Vec<Request>) {
        let now = SystemTime::now().into();
        let (mut reads, mut answers, mut reporters) = (Vec::new(), Vec::new(), Vec::new());
        let mut failure = None;
        for request in batch {
            match request {
                Request::Read(query) => reads.push(query),
                Request::Write(change) => {
                    let (answer, error) = change(failure.is_none().then_some(&mut self.engine), now);
                    answers.push(answer);
                    failure = failure.or(error);
                }
                Request::Sync(report, reply) => {
                    reporters.push(report.node.name.clone());
                    self.held.insert(report.node.name.clone(), reply);
                    failure = failure.or_else(|| self.engine.take_report(report, now).err());
                    self.reported.send_replace(true);
                }
                Request::Wake | Request::Stop => {}
            }
        }

        if !answers.is_empty() || !reporters.is_empty() || self.engine.next_wake(now).is_some() {
            let committed = failure.map_or_else(|| self.engine.schedule_and_commit(now), Err);
            match &committed {
                Ok(changed) => {
                    // Agents first: a job's start is the longer path.
                    self.send_orders();
                    for &job in changed {
                        let _ = self.changes.send(job);
                    }
                }
                Err(error) => {
                    self.engine.roll_back(error);
                    for reply in reporters.iter().filter_map(|node| self.held.remove(node)) {
                        let _ = reply.send(Err(error.clone()));
                    }
                }
            }
            for answer in answers {
                answer(committed.as_ref().map(|_| &self.engine));
            }
        }
        for query in reads {
            query(&self.engine);
        }
    }

    fn send_orders(&mut self) {
        for (node, reply) in std::mem::take(&mut self.held) {
            match self.engine.orders(&node).transpose() {
                Some(orders) => drop(reply.send(orders)),
                None => drop(self.held.insert(node, reply)),
            }
        }
    }
}
