//! The server's logic, with time as an argument. The store holds the truth. The engine adds an index of the live work,
//! so that a scheduling pass reads nothing, and rebuilds it if a commit fails.

mod submit;
mod sync;
mod view;

use std::collections::BTreeMap;
use std::time::Duration;

pub(crate) use submit::Submission;
use trainyard_model::api::Cancellation;
use trainyard_model::job::{Attempt, Event, LONGEST_PAUSE, State, StateName};
use trainyard_model::sync::Report;
use trainyard_model::{AttemptId, JobId, NodeName, Selector, Timestamp};
use trainyard_scheduler::{Holder, NodeState, Queue, Ticket};

use crate::Error;
use crate::store::{self, Entry, Filter, Store};

type Paused = BTreeMap<JobId, (Ticket, Timestamp)>;

pub(crate) struct Engine {
    store: Store,
    queue: Queue,
    /// The queued jobs that are pausing before a retry, and until when.
    paused: Paused,
    /// The jobs that have an attempt on a node.
    active: BTreeMap<JobId, Entry>,
    /// The latest from each node.
    reports: BTreeMap<NodeName, Report>,
    /// Since the last commit.
    changed: Vec<JobId>,
    /// Why the last commit failed, until one succeeds.
    trouble: Option<String>,
    started_at: Timestamp,
}

impl Engine {
    pub(crate) fn new(store: Store, now: Timestamp) -> Result<Self, store::Error> {
        let (queue, paused, active) = live_work(&store)?;
        Ok(Self {
            store,
            queue,
            paused,
            active,
            reports: BTreeMap::new(),
            changed: Vec::new(),
            trouble: None,
            started_at: now,
        })
    }

    /// Cancels all of the jobs, or none if a selector names no job.
    pub(crate) fn cancel(&mut self, selectors: &[Selector], now: Timestamp) -> Result<Vec<Cancellation>, Error> {
        if selectors.is_empty() {
            return Ok(Vec::new());
        }
        let filter = Filter { ids: self.resolve(selectors)?, ..Filter::default() };
        let ids = self.store.page(&filter, 0, u32::MAX)?;
        let cancel = |id| {
            let (state, changed) = self.apply(id, Event::CancelRequested, now)?;
            Ok(Cancellation { id, state, changed })
        };
        ids.into_iter().map(cancel).collect()
    }

    /// How long the engine may sleep if no request comes.
    pub(crate) fn next_wake(&self, now: Timestamp) -> Option<Duration> {
        let least = if self.trouble.is_some() { Duration::from_secs(1) } else { Duration::ZERO };
        self.paused.values().map(|&(_, until)| pause_left(until, now).max(least)).min()
    }

    /// Ends a batch: one sync covers its changes and the assignments that they made possible. Gives the changed jobs.
    pub(crate) fn schedule_and_commit(&mut self, now: Timestamp) -> Result<Vec<JobId>, Error> {
        for (_, (ticket, _)) in self.paused.extract_if(.., |_, &mut (_, until)| pause_left(until, now).is_zero()) {
            self.queue.insert(ticket);
        }
        if !self.queue.is_empty() {
            let mut nodes = node_states(&self.reports, &self.active);
            for placement in trainyard_scheduler::schedule(&mut self.queue, &mut nodes) {
                let node = &self.reports[&placement.node].node;
                let id = AttemptId(getrandom::u64().map_err(|error| Error::Storage(error.to_string()))?);
                // The random part keeps a job from finding the checkpoints of its namesake in another database.
                let new_dir = || node.outputs.join(format!("{}-{:.6}", placement.job, id.to_string()));
                let earlier =
                    self.entry(placement.job)?.job.attempts().last().map(|attempt| attempt.output_dir.clone());
                let attempt = Attempt::new(
                    id,
                    placement.node,
                    node.boot_id.clone(),
                    placement.gpus,
                    earlier.unwrap_or_else(new_dir),
                );
                self.apply(placement.job, Event::Assigned(attempt.into()), now)?;
            }
        }
        if self.store.commit()? && self.trouble.take().is_some() {
            tracing::info!("the database takes changes again");
        }
        Ok(std::mem::take(&mut self.changed))
    }

    pub(crate) fn roll_back(&mut self, cause: &Error) {
        if self.trouble.replace(cause.to_string()).is_none() {
            tracing::error!("{cause}");
        }
        self.store.roll_back();
        self.changed.clear();
        match live_work(&self.store) {
            Ok(work) => (self.queue, self.paused, self.active) = work,
            Err(error) => {
                // An index that is ahead of the store could start a job that was never saved. Jobs outlive the daemon.
                tracing::error!("stopping: {error}");
                std::process::exit(1);
            }
        }
    }

    /// Every change of a job passes through here. Gives its state, and whether the event changed anything.
    fn apply(&mut self, id: JobId, event: Event, now: Timestamp) -> Result<(StateName, bool), Error> {
        let mut entry = self.entry(id)?;
        let changed = entry.job.apply(event, now);
        let state = entry.job.state().name();
        if changed {
            self.store.update(&entry.job)?;
            let was_active = self.active.get(&id).and_then(|before| before.job.active_attempt()).map(|it| it.id);
            if let Some(ended) =
                entry.job.attempts().iter().find(|it| Some(it.id) == was_active && it.account.is_some())
            {
                self.store.insert_ended_attempt(ended.id, id)?;
            }
            self.index(entry);
        }
        Ok((state, changed))
    }

    fn index(&mut self, entry: Entry) {
        let id = entry.job.id;
        self.changed.push(id);
        self.queue.remove(entry.ticket);
        self.paused.remove(&id);
        match entry.job.not_before() {
            Some(until) => drop(self.paused.insert(id, (entry.ticket, until))),
            None if *entry.job.state() == State::Queued => self.queue.insert(entry.ticket),
            None => {}
        }
        if entry.job.active_attempt().is_some() {
            self.active.insert(id, entry);
        } else {
            self.active.remove(&id);
        }
    }

    pub(crate) fn entry(&self, id: JobId) -> Result<Entry, Error> {
        match self.active.get(&id) {
            Some(entry) => Ok(entry.clone()),
            None => self.store.entry(id)?.ok_or_else(|| no_such_job(&Selector::Id(id))),
        }
    }

    fn resolve(&self, selectors: &[Selector]) -> Result<Vec<(JobId, JobId)>, Error> {
        selectors.iter().map(|selector| self.store.resolve(selector)?.ok_or_else(|| no_such_job(selector))).collect()
    }
}

fn no_such_job(selector: &Selector) -> Error {
    Error::NotFound(match selector {
        Selector::Id(id) => format!("there is no job {id}"),
        Selector::Range(first, last) => format!("there is no job from {first} to {last}"),
        Selector::Name(name) => format!("there is no job named {name:?}"),
    })
}

/// A pause that seems longer than any is one that a jump of the clock has stretched, and is over.
fn pause_left(until: Timestamp, now: Timestamp) -> Duration {
    if until.0 - now.0 > LONGEST_PAUSE { Duration::ZERO } else { until.since(now).into() }
}

fn live_work(store: &Store) -> Result<(Queue, Paused, BTreeMap<JobId, Entry>), store::Error> {
    let (mut queue, mut paused) = (Queue::default(), Paused::new());
    for (ticket, not_before) in store.queued()? {
        match not_before {
            Some(until) => drop(paused.insert(ticket.job, (ticket, until))),
            None => queue.insert(ticket),
        }
    }
    Ok((queue, paused, store.active()?.into_iter().map(|entry| (entry.job.id, entry)).collect()))
}

/// The active attempts on `node`, by id, each with its job.
fn attempts_on<'a>(
    node: &NodeName,
    active: &'a BTreeMap<JobId, Entry>,
) -> BTreeMap<AttemptId, (&'a Entry, &'a Attempt)> {
    let attempts = active.values().filter_map(|entry| Some((entry, entry.job.active_attempt()?)));
    attempts.filter(|(_, attempt)| attempt.node == *node).map(|pair| (pair.1.id, pair)).collect()
}

/// A card is booked if either side thinks so: the server may have lost its database, the agent may not have heard yet.
fn node_states<'a>(reports: &'a BTreeMap<NodeName, Report>, active: &BTreeMap<JobId, Entry>) -> Vec<NodeState<'a>> {
    let state = |(name, report): (&NodeName, &'a Report)| {
        let known = attempts_on(name, active);
        let ours = known.values().filter(|(_, attempt)| attempt.ending.is_none()).map(|(entry, attempt)| Holder {
            job: Some(entry.job.id),
            gpus: attempt.gpus.iter().map(|gpu| gpu.uuid.clone()).collect(),
        });
        let strays = report.attempts.iter().filter(|seen| seen.ending.is_none() && !known.contains_key(&seen.id));
        let holders = ours.chain(strays.map(|seen| Holder { job: None, gpus: seen.gpus.clone() })).collect();
        NodeState { node: &report.node, holders }
    };
    reports.iter().map(state).collect()
}
