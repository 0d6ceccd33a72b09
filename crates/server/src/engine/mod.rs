//! The server's logic, with time as an argument. The store holds the truth. The engine keeps the live work, the nodes
//! and the tokens in memory as well, and reads them again if a commit fails.

mod admit;
mod change;
mod data;
mod events;
mod gates;
mod member;
mod meter;
mod nodes;
mod orders;
mod prune;
mod rerun;
mod restore;
mod schedule;
mod status;
mod submit;
mod sync;
mod tokens;
mod view;
mod waiting;
mod work;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use member::Member;
use meter::{Measures, Meter};
pub(crate) use prune::{Plan, Scope};
pub use restore::{Restored, restore};
pub(crate) use submit::Submission;
pub(crate) use tokens::Tokens;
use trainyard_model::access::Act;
use trainyard_model::api::Changed;
use trainyard_model::event::{Advance, Burst};
use trainyard_model::job::{AttemptPart, Event};
use trainyard_model::{JobId, Limits, NodeName, Selector, Timestamp};
use work::Work;

use crate::store::{self, Entry, Store};
use crate::{Error, Setup};

pub(crate) struct Engine {
    store: Store,
    work: Work,
    nodes: BTreeMap<NodeName, Member>,
    /// The node of the agent in this process.
    own_node: Option<NodeName>,
    limits: Limits,
    changes: Changes,
    last_event: u64,
    meter: Meter,
    /// The nodes that the scheduler has yet to hear the news of.
    stale_nodes: BTreeSet<NodeName>,
    /// When the next `foreign_cooldown` ends, on each node that has one running.
    cooldowns: BTreeMap<NodeName, Timestamp>,
    /// Something has happened that may let a job start.
    needs_pass: bool,
    /// Why the last commit failed, until one succeeds.
    trouble: Option<String>,
    /// Why the store cannot be read. What is in memory may then be ahead of it, so nothing is done or shown.
    outage: Option<store::Error>,
    started_at: Timestamp,
    /// For the ids of attempts. A simulation brings its own.
    pub(crate) random: fn() -> Result<u64, getrandom::Error>,
    /// A simulation has lower ones, which its few jobs reach.
    pub(crate) caps: trainyard_scheduler::Caps,
}

/// What a commit has changed.
#[derive(Default)]
pub(crate) struct Changes {
    pub(crate) jobs: Vec<JobId>,
    /// Those whose orders may differ.
    pub(crate) nodes: BTreeSet<NodeName>,
    pub(crate) tokens: Option<Tokens>,
    pub(crate) events: Vec<Burst>,
    /// Each with the job's owner.
    pub(crate) advances: Vec<(String, Advance)>,
    /// There may be a new job to report to MLflow.
    pub(crate) has_tracking: bool,
    measures: Measures,
}

impl Engine {
    pub(crate) fn new(store: Store, setup: &Setup, now: Timestamp) -> Result<Self, store::Error> {
        let (work, nodes, changes, stale_nodes, cooldowns, trouble, outage) = Default::default();
        let (own_node, limits, needs_pass) = (setup.own_node.clone(), setup.limits, true);
        let mut engine = Self {
            store,
            work,
            nodes,
            own_node,
            limits,
            changes,
            last_event: 0,
            meter: Meter::new().map_err(|error| store::Error::Failed(error.to_string()))?,
            stale_nodes,
            cooldowns,
            needs_pass,
            trouble,
            outage,
            started_at: now,
            random: getrandom::u64,
            caps: trainyard_scheduler::Caps::default(),
        };
        engine.load(now)?;
        Ok(engine)
    }

    pub(crate) fn set_limits(&mut self, limits: Limits) {
        (self.limits, self.needs_pass) = (limits, true);
        self.work.scheduler.set_gpus_per_user(limits.gpus_per_user);
    }

    /// How long the engine may sleep if no request comes.
    pub(crate) fn next_wake(&self, now: Timestamp) -> Option<Duration> {
        let least = if self.trouble.is_some() { Duration::from_secs(1) } else { Duration::ZERO };
        let due = self
            .cooldowns
            .values()
            .copied()
            .chain(self.work.scheduler.next_pass())
            .min()
            .map(|at| at.since(now).into());
        let pauses = [self.needs_pass.then_some(Duration::ZERO), self.work.next_pause_end(now), due];
        pauses.into_iter().flatten().min().filter(|_| self.outage.is_none()).map(|pause| pause.max(least))
    }

    /// Ends a batch: one sync covers its changes and the assignments that they made possible.
    pub(crate) fn schedule_and_commit(&mut self, now: Timestamp) -> Result<Changes, Error> {
        self.schedule(now)?;
        self.save_events()?;
        let committed = self.store.commit();
        self.outage = committed.clone().err().filter(|error| matches!(error, store::Error::Superseded));
        if committed? && self.trouble.take().is_some() {
            tracing::info!("the database takes changes again");
        }
        self.meter.add(std::mem::take(&mut self.changes.measures));
        Ok(std::mem::take(&mut self.changes))
    }

    pub(crate) fn roll_back(&mut self, cause: &Error, now: Timestamp) {
        if self.trouble.replace(cause.to_string()).is_none() {
            tracing::error!("{cause}");
        }
        self.store.roll_back();
        self.outage = self.outage.take().or_else(|| self.load(now).err());
    }

    /// Whether [`Engine::check_store`] has to be called now and then.
    pub(crate) fn watches_store(&self) -> bool {
        self.store.is_remote() || self.outage.is_some()
    }

    /// Notices that the store has gone or come back.
    pub(crate) fn check_store(&mut self, now: Timestamp) {
        let was_out = self.outage.is_some();
        self.outage =
            self.store.check().and_then(|was_away| if was_away || was_out { self.load(now) } else { Ok(()) }).err();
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

    fn load(&mut self, now: Timestamp) -> Result<(), store::Error> {
        self.work = Work::load(&self.store)?;
        self.load_nodes(now)?;
        let (jobs, nodes) = (self.work.active.keys().copied().collect(), self.nodes.keys().cloned().collect());
        let tokens = Some(Tokens::load(&self.store)?);
        self.changes = Changes { jobs, nodes, tokens, has_tracking: true, ..Changes::default() };
        self.last_event = self.store.last_event()?;
        self.set_limits(self.limits);
        self.nodes.values().for_each(|member| self.work.scheduler.set_node(member.state(&self.work, now), now));
        Ok(())
    }

    fn apply(&mut self, id: JobId, event: Event, by: Option<&Act>, now: Timestamp) -> Result<(), Error> {
        let mut event = Some(event);
        self.alter(vec![self.entry(id)?], by, now, |entry| {
            event.take().is_some_and(|event| entry.job.apply(event, now))
        })
        .map(drop)
    }

    /// Every change of a job passes through here. `change` says whether it has changed anything.
    fn alter(
        &mut self,
        entries: Vec<Entry>,
        by: Option<&Act>,
        now: Timestamp,
        mut change: impl FnMut(&mut Entry) -> bool,
    ) -> Result<Vec<Changed>, Error> {
        let (mut outcomes, mut changed) = (Vec::new(), Vec::new());
        for before in entries {
            let mut entry = before.clone();
            let is_changed = change(&mut entry);
            outcomes.push(Changed { id: entry.job.id, state: entry.job.state().name(), changed: is_changed });
            if is_changed {
                entry.job.history.extend(by.cloned());
                self.leave_behind(&before, &mut entry, now)?;
                self.note_change(&before.job, &entry, now)?;
                changed.push((before.job.state().name(), entry));
            }
        }
        self.store.update(&changed)?;
        changed.into_iter().for_each(|(_, entry)| self.index(entry));
        Ok(outcomes)
    }

    /// Takes the job as it was out of the index, and keeps what has to be kept of an attempt that has ended.
    fn leave_behind(&mut self, before: &Entry, after: &mut Entry, now: Timestamp) -> Result<(), Error> {
        self.work.remove(before);
        let Some(was) = before.job.active_lead() else { return Ok(()) };
        self.touch(&was.node);
        let is = after.job.latest_lead().filter(|it| it.id == was.id);
        if let Some(ended) = is.filter(|it| it.has_ended())
            && let Some(holder) = member::holder(before, was)
            && let end = ended.exit().map_or(now, |exit| holder.since + exit.runtime)
            && let Some(spent) = self.work.scheduler.charge(&was.node, &holder, end)
        {
            self.store.save_usage(&before.job.owner, spent)?;
        }
        // One that was dropped while it prepared may still be at it, on a node that was removed, and may have a log.
        if is.map_or(before.terms.has_preparation, AttemptPart::is_over) {
            self.store.insert_ended_attempt(was.id, before.job.id, &was.node)?;
        }
        if after.job.is_queued() {
            Arc::make_mut(&mut after.terms).needs.earlier_node = after.job.latest_lead().map(|it| it.node.clone());
        }
        Ok(())
    }

    fn index(&mut self, entry: Entry) {
        self.needs_pass = true;
        self.changes.jobs.push(entry.job.id);
        entry.job.active_lead().into_iter().for_each(|attempt| self.touch(&attempt.node));
        self.work.insert(entry);
    }

    /// Something about the node has changed.
    fn touch(&mut self, node: &NodeName) {
        self.needs_pass = true;
        self.stale_nodes.insert(node.clone());
        self.changes.nodes.insert(node.clone());
    }

    /// For what bypasses the live work: past events, the records of notifications and trackers, and a freeze.
    pub(crate) fn store(&self) -> &Store {
        &self.store
    }

    pub(crate) fn entry(&self, id: JobId) -> Result<Entry, Error> {
        match self.work.active.get(&id) {
            Some(entry) => Ok(entry.clone()),
            None => self.store.entry(id)?.ok_or_else(|| no_such_job(&Selector::Id(id))),
        }
    }

    pub(crate) fn resolve(&self, selector: &Selector, user: &str) -> Result<(JobId, JobId), Error> {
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
