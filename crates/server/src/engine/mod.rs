//! The server's logic, with time as an argument. The store holds the truth. The engine keeps the live work, the nodes
//! and the tokens in memory as well, and reads them again if a commit fails.

mod cancel;
mod nodes;
mod status;
mod submit;
mod sync;
mod tokens;
mod view;
mod work;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use nodes::Member;
pub(crate) use submit::Submission;
pub(crate) use tokens::Tokens;
use trainyard_model::access::Act;
use trainyard_model::job::{Attempt, Event, StateName};
use trainyard_model::{AttemptId, JobId, NodeName, Selector, Timestamp};
use trainyard_scheduler::Placement;
use work::Work;

use crate::Error;
use crate::store::{self, Entry, Store};

pub(crate) struct Engine {
    store: Store,
    work: Work,
    nodes: BTreeMap<NodeName, Member>,
    /// The node of the agent in this process.
    own_node: Option<NodeName>,
    changes: Changes,
    /// Something has happened that may let a job start.
    needs_pass: bool,
    /// Why the last commit failed, until one succeeds.
    trouble: Option<String>,
    /// Why the store cannot be read. What is in memory may then be ahead of it, so nothing is done or shown.
    outage: Option<store::Error>,
    started_at: Timestamp,
}

/// What a commit has changed.
#[derive(Default)]
pub(crate) struct Changes {
    pub(crate) jobs: Vec<JobId>,
    /// Those whose orders may differ.
    pub(crate) nodes: BTreeSet<NodeName>,
    pub(crate) tokens: Option<Tokens>,
}

impl Engine {
    pub(crate) fn new(store: Store, own_node: Option<NodeName>, now: Timestamp) -> Result<Self, store::Error> {
        let (work, nodes, changes, trouble, outage) = Default::default();
        let mut engine =
            Self { store, work, nodes, own_node, changes, needs_pass: true, trouble, outage, started_at: now };
        engine.load()?;
        Ok(engine)
    }

    /// How long the engine may sleep if no request comes.
    pub(crate) fn next_wake(&self, now: Timestamp) -> Option<Duration> {
        let retry = (self.needs_pass && !self.work.queue.is_empty()).then_some(Duration::ZERO);
        let least = if self.trouble.is_some() { Duration::from_secs(1) } else { Duration::ZERO };
        let next = retry.or_else(|| self.work.next_pause_end(now)).filter(|_| self.outage.is_none());
        next.map(|pause| pause.max(least))
    }

    /// Ends a batch: one sync covers its changes and the assignments that they made possible.
    pub(crate) fn schedule_and_commit(&mut self, now: Timestamp) -> Result<Changes, Error> {
        self.needs_pass |= self.work.end_pauses(now);
        if self.needs_pass && !self.work.queue.is_empty() {
            let mut nodes = nodes::states(&self.nodes, &self.work).collect::<Vec<_>>();
            for placement in trainyard_scheduler::schedule(&mut self.work.queue, &mut nodes) {
                self.assign(placement, now)?;
            }
        }
        self.needs_pass = false;
        let committed = self.store.commit();
        self.outage = committed.clone().err().filter(|error| matches!(error, store::Error::Superseded));
        if committed? && self.trouble.take().is_some() {
            tracing::info!("the database takes changes again");
        }
        Ok(std::mem::take(&mut self.changes))
    }

    pub(crate) fn roll_back(&mut self, cause: &Error) {
        if self.trouble.replace(cause.to_string()).is_none() {
            tracing::error!("{cause}");
        }
        self.store.roll_back();
        self.outage = self.outage.take().or_else(|| self.load().err());
    }

    /// Whether [`Engine::check_store`] has to be called now and then.
    pub(crate) fn watches_store(&self) -> bool {
        self.store.is_remote() || self.outage.is_some()
    }

    /// Notices that the store has gone or come back.
    pub(crate) fn check_store(&mut self) {
        let was_out = self.outage.is_some();
        self.outage =
            self.store.check().and_then(|was_away| if was_away || was_out { self.load() } else { Ok(()) }).err();
        match (&self.outage, was_out) {
            (Some(outage), false) => tracing::error!("{outage}"),
            (None, true) => {
                tracing::info!("the database is back");
                self.trouble = None;
            }
            _ => {}
        }
    }

    pub(crate) fn is_superseded(&self) -> bool {
        matches!(self.outage, Some(store::Error::Superseded))
    }

    pub(crate) fn available(&self) -> Result<(), Error> {
        self.outage.clone().map_or(Ok(()), |outage| Err(outage.into()))
    }

    fn load(&mut self) -> Result<(), store::Error> {
        self.work = Work::load(&self.store)?;
        self.load_nodes()?;
        let (jobs, nodes) = (self.work.active.keys().copied().collect(), self.nodes.keys().cloned().collect());
        self.changes = Changes { jobs, nodes, tokens: Some(Tokens::load(&self.store)?) };
        self.needs_pass = true;
        Ok(())
    }

    fn assign(&mut self, Placement { job, node: name, gpus }: Placement, now: Timestamp) -> Result<(), Error> {
        let node = &self.member(&name)?.offer;
        let id = AttemptId(getrandom::u64().map_err(|error| Error::Storage(error.to_string()))?);
        let earlier =
            self.entry(job)?.job.attempts().last().filter(|it| it.node == name).map(|it| it.output_dir.clone());
        // The random part keeps a job from finding the checkpoints of its namesake in another database.
        let output_dir = earlier.unwrap_or_else(|| node.outputs.join(format!("{job}-{:.6}", id.to_string())));
        let attempt = Attempt::new(id, name, node.boot_id.clone(), gpus, output_dir);
        self.apply(job, Event::Assigned(attempt.into()), None, now).map(drop)
    }

    /// Every change of a job passes through here. Gives its state, and whether the event changed anything.
    fn apply(&mut self, id: JobId, event: Event, by: Option<&Act>, now: Timestamp) -> Result<(StateName, bool), Error> {
        let mut entry = self.entry(id)?;
        let was_active = entry.job.active_attempt().map(|it| it.id);
        if !entry.job.apply(event, now) {
            return Ok((entry.job.state().name(), false));
        }
        entry.job.history.extend(by.cloned());
        let before = self.work.remove(&entry.ticket);
        self.changes.nodes.extend(before.iter().filter_map(|it| it.job.active_attempt()).map(|it| it.node.clone()));
        if entry.job.state().name() == StateName::Queued {
            Arc::make_mut(&mut entry.ticket.needs).earlier_node = entry.job.attempts().last().map(|it| it.node.clone());
        }
        self.store.update(&entry)?;
        if let Some(ended) = entry.job.attempts().iter().find(|it| Some(it.id) == was_active && it.account.is_some()) {
            self.store.insert_ended_attempt(ended.id, id)?;
        }
        let state = entry.job.state().name();
        self.index(entry);
        Ok((state, true))
    }

    fn index(&mut self, entry: Entry) {
        self.needs_pass = true;
        self.changes.jobs.push(entry.job.id);
        self.changes.nodes.extend(entry.job.active_attempt().map(|it| it.node.clone()));
        self.work.insert(entry);
    }

    pub(crate) fn entry(&self, id: JobId) -> Result<Entry, Error> {
        match self.work.active.get(&id) {
            Some(entry) => Ok(entry.clone()),
            None => self.store.entry(id)?.ok_or_else(|| no_such_job(&Selector::Id(id))),
        }
    }

    fn resolve(&self, selector: &Selector, user: &str) -> Result<(JobId, JobId), Error> {
        self.store.resolve(selector, user)?.ok_or_else(|| no_such_job(selector))
    }
}

fn no_such_job(selector: &Selector) -> Error {
    Error::NotFound(match selector {
        Selector::Id(id) => format!("there is no job {id}"),
        Selector::Range(first, last) => format!("there is no job from {first} to {last}"),
        Selector::Name(name) => format!("there is no job named {name:?}"),
    })
}
