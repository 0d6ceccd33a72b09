//! The engine's thread. Requests that arrive while one commit is being synced share the next.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant, SystemTime};

use tokio::sync::{broadcast, oneshot, watch};
use trainyard_model::errand::ErrandId;
use trainyard_model::sync::{HEARTBEAT, Orders, Report, Stamp};
use trainyard_model::{JobId, Limits, NodeName, Timestamp};

use crate::Error;
use crate::engine::{Changes, Engine, Tokens};
use crate::errands::Errands;
use crate::feed::Feed;

const MAX_BATCH: usize = 512;
/// How often a database that can go away is asked whether it is there.
const STORE_CHECK: Duration = Duration::from_secs(1);
/// An agent that has had an answer, and sends no report within this time, is unreachable.
const NEXT_REPORT: Duration = Duration::from_secs(5);

pub(crate) type Reply<T> = oneshot::Sender<Result<T, Error>>;
/// Answers a request, once the fate of its batch is known.
type Answer = Box<dyn FnOnce(Result<&Engine, &Error>) + Send>;
/// Makes a change within a batch. `None` in place of the engine means that the batch has failed already.
type Change = Box<dyn FnOnce(Option<&mut Engine>, Timestamp) -> (Answer, Option<Error>) + Send>;

pub(crate) enum Request {
    Read(Box<dyn FnOnce(&Engine) + Send>),
    Write(Change),
    Sync(Box<Report>, Option<Stamp>, Reply<Orders>),
    HungUp(NodeName, Stamp),
    ErrandFor(NodeName),
    Limit(Limits),
    Stop,
}

/// The worker's ends of the channels to the rest of the server.
pub(crate) struct Wires {
    pub(crate) inbox: mpsc::Receiver<Request>,
    pub(crate) errands: Errands,
    pub(crate) changes: broadcast::Sender<JobId>,
    pub(crate) feed: Feed,
    pub(crate) tokens: watch::Sender<Arc<Tokens>>,
    pub(crate) is_ready: watch::Sender<bool>,
}

/// A simulation brings its own.
pub(crate) struct Clock {
    pub(crate) wall: fn() -> Timestamp,
    pub(crate) steady: fn() -> Instant,
}

impl Clock {
    pub(crate) const REAL: Self = Self { wall: || SystemTime::now().into(), steady: Instant::now };
}

pub(crate) struct Worker {
    engine: Engine,
    wires: Wires,
    clock: Clock,
    lines: BTreeMap<NodeName, Line>,
    store_checked_at: Instant,
}

/// An agent's latest report.
struct Line {
    /// Until it is answered.
    reply: Option<Reply<Orders>>,
    errands: Vec<ErrandId>,
    /// Its agent has had no orders yet, and learns even from empty ones which of its folders are not wanted.
    is_new: bool,
    /// For an agent elsewhere: its stamp, and when to answer it or, after that, to stop waiting for the next.
    remote: Option<(Stamp, Instant)>,
}

impl Worker {
    pub(crate) fn new(engine: Engine, wires: Wires, clock: Clock) -> Self {
        Self { engine, wires, lines: BTreeMap::new(), store_checked_at: (clock.steady)(), clock }
    }

    pub(crate) fn run(mut self, has_own_node: bool) {
        let mut batch = Vec::new();
        loop {
            let stop = batch.iter().any(|request| matches!(request, Request::Stop));
            let has_reported = batch.iter().any(|request| matches!(request, Request::Sync(..)));
            self.serve(batch);
            if stop || self.engine.is_superseded() {
                return;
            }
            let Wires { inbox, is_ready, .. } = &self.wires;
            is_ready.send_if_modified(|is_ready| (has_reported || !has_own_node) && !std::mem::replace(is_ready, true));
            batch = match inbox.recv_timeout(self.next_wake()) {
                Ok(first) => [first].into_iter().chain(inbox.try_iter().take(MAX_BATCH - 1)).collect(),
                Err(RecvTimeoutError::Timeout) => Vec::new(),
                Err(RecvTimeoutError::Disconnected) => return,
            };
        }
    }

    /// Serves the requests that have come, if any.
    #[cfg(test)]
    pub(crate) fn turn(&mut self) {
        self.serve(self.wires.inbox.try_iter().collect());
    }

    pub(crate) fn next_wake(&self) -> Duration {
        let check = self.engine.watches_store().then(|| self.store_checked_at + STORE_CHECK);
        let next = self.lines.values().filter_map(|line| Some(line.remote?.1)).chain(check).min();
        let pauses = [
            next.map(|at| at.saturating_duration_since((self.clock.steady)())),
            self.engine.next_wake((self.clock.wall)()),
        ];
        pauses.into_iter().flatten().min().unwrap_or(Duration::MAX)
    }

    fn serve(&mut self, batch: Vec<Request>) {
        if self.engine.watches_store() && (self.clock.steady)() >= self.store_checked_at + STORE_CHECK {
            self.engine.check_store((self.clock.wall)());
            self.store_checked_at = (self.clock.steady)();
        }
        let now = (self.clock.wall)();
        let (mut reads, mut answers, mut reporters, mut called) = (Vec::new(), Vec::new(), Vec::new(), BTreeSet::new());
        let outage = self.engine.available().err();
        let mut failure = outage.clone();
        for request in batch {
            match request {
                Request::Read(query) => reads.push(query),
                Request::Write(change) => {
                    let (answer, error) = change(failure.is_none().then_some(&mut self.engine), now);
                    answers.push(answer);
                    failure = failure.or(error);
                }
                Request::Sync(report, Some(stamp), reply) if self.engine.is_overtaken(&report.node.name, stamp) => {
                    let _ = reply.send(Ok(Orders::default()));
                }
                Request::Sync(report, stamp, reply) => {
                    let (name, errands) = (report.node.name.clone(), report.errands.clone());
                    match failure.clone().map_or_else(|| self.engine.take_report(*report, stamp, now), Err) {
                        Ok(()) => {
                            let remote = stamp.map(|stamp| (stamp, self.next_heartbeat(&name)));
                            let is_new = self.lines.get(&name).is_none_or(|line| line.is_new);
                            self.hold(&name, Line { reply: Some(reply), errands, is_new, remote });
                            reporters.push(name);
                        }
                        Err(error) => {
                            failure = failure.or(error.is_the_stores().then(|| error.clone()));
                            let _ = reply.send(Err(error));
                        }
                    }
                }
                Request::HungUp(name, stamp) => {
                    if self.lines.get(&name).and_then(|line| line.remote).is_some_and(|(last, _)| last == stamp) {
                        self.drop_line(&name);
                    }
                }
                Request::ErrandFor(name) => drop(called.insert(name)),
                Request::Limit(limits) => self.engine.set_limits(limits),
                Request::Stop => self.engine.save_nodes(),
            }
        }
        self.due(false).iter().for_each(|name| self.drop_line(name));

        let committed = failure.map_or_else(|| self.engine.schedule_and_commit(now), Err);
        let committed = committed.map(|changes| self.publish(changes, called)).inspect_err(|error| {
            if outage.is_none() {
                self.engine.roll_back(error, now);
            }
            reporters.iter().chain(&self.due(true)).for_each(|name| self.answer(name, Err(error.clone())));
        });
        for answer in answers {
            answer(committed.as_ref().map(|()| &self.engine));
        }
        for query in reads {
            query(&self.engine);
        }
    }

    /// An agent that has just got in touch is answered at once, and a stream of reports does not put the answer off.
    fn next_heartbeat(&self, name: &NodeName) -> Instant {
        match self.lines.get(name) {
            Some(Line { reply: Some(_), remote: Some((_, due)), .. }) => *due,
            Some(_) => (self.clock.steady)() + HEARTBEAT,
            None => (self.clock.steady)(),
        }
    }

    /// The report before it gets an empty answer, so that its connection can be used again.
    fn hold(&mut self, name: &NodeName, line: Line) {
        self.answer(name, Ok(Orders::default()));
        self.lines.insert(name.clone(), line);
    }

    fn drop_line(&mut self, name: &NodeName) {
        self.lines.remove(name);
        self.engine.lose_touch(name);
    }

    /// The held reports that must be answered now, or else the agents whose next report is overdue.
    fn due(&self, is_held: bool) -> Vec<NodeName> {
        let now = (self.clock.steady)();
        let is_due = |line: &Line| line.reply.is_some() == is_held && line.remote.is_some_and(|(_, at)| at <= now);
        self.lines.iter().filter(|(_, line)| is_due(line)).map(|(name, _)| name.clone()).collect()
    }

    fn publish(&mut self, changes: Changes, called: BTreeSet<NodeName>) {
        let Changes { jobs, nodes, tokens, events, advances, has_tracking, .. } = changes;
        if let Some(tokens) = tokens {
            self.wires.tokens.send_replace(tokens.into());
        }
        // Agents first: a job's start is the longer path.
        nodes.into_iter().chain(called).for_each(|name| self.send_orders(&name, false));
        self.due(true).iter().for_each(|name| self.send_orders(name, true));
        for job in jobs {
            let _ = self.wires.changes.send(job);
        }
        self.wires.feed.publish(events, self.engine.last_event(), advances);
        has_tracking.then(|| self.wires.feed.tracked.notify_one());
    }

    fn send_orders(&mut self, name: &NodeName, even_without_news: bool) {
        let Some(line) = self.lines.get_mut(name).filter(|line| line.reply.is_some()) else { return };
        let even_without_news = std::mem::take(&mut line.is_new) || even_without_news;
        let errands = self.wires.errands.of(name);
        let has_new_errand = errands.iter().any(|errand| !line.errands.contains(&errand.id));
        match self.engine.orders(name) {
            Ok((_, false)) if !has_new_errand && !even_without_news => {}
            orders => self.answer(name, orders.map(|(orders, _)| Orders { errands, ..orders })),
        }
    }

    fn answer(&mut self, name: &NodeName, answer: Result<Orders, Error>) {
        let Some(line) = self.lines.get_mut(name) else { return };
        if let Some(reply) = line.reply.take() {
            let _ = reply.send(answer);
        }
        line.remote = line.remote.map(|(stamp, _)| (stamp, (self.clock.steady)() + NEXT_REPORT));
    }
}
