//! The server's logic. It reads no clock and starts no thread: `now` is always an argument.
//!
//! The store holds the truth. The [`Engine`] keeps the live work in memory as well, so that a scheduling pass reads
//! nothing and neither history nor the queue's length slows it. That memory is split into parts, each of which owns its
//! state:
//!
//! | Part | Owns |
//! |---|---|
//! | [`live_jobs`] | The jobs that are on a node, and the number of queued ones |
//! | [`queue`] | The scheduler, and what keeps a job from it: dependencies, `max_running` and retry pauses |
//! | [`tuning`] | The trials, curves and GPU time of sweeps that have a search, a goal or a budget |
//! | [`nodes`] | Each node's record, its agent's latest report, and the cooldowns and faults of its cards |
//! | [`usage`] | The stored GPU time of each owner |
//! | [`event_log`] | The events of the open transaction |
//! | [`metrics`] | The counters for Prometheus |
//! | [`tokens`] | The API tokens |
//! | [`health`] | Whether the store can be written and read |
//!
//! The [`commands`] wire the parts together, and every change of a job goes through [`transition`]. All that only
//! reads is a function of an [`EngineView`]: the [`views`], the checks of [`admission`] and [`references`], and the
//! plan of [`pruning`].
//!
//! A command writes to the store's open transaction and to the parts at once. [`Engine::schedule_and_commit`] ends a
//! batch of commands. If that fails, [`Engine::roll_back`] loads the parts from the store again.

pub(crate) mod admission;
mod commands;
pub(crate) mod data_sets;
mod event_log;
mod health;
mod live_jobs;
mod metrics;
mod nodes;
pub(crate) mod pruning;
mod queue;
mod references;
#[cfg(test)]
pub(crate) mod tests;
mod tokens;
mod transition;
mod tuning;
mod usage;
pub(crate) mod views;

use std::collections::BTreeSet;
use std::time::Duration;

pub(crate) use admission::SubmitCommand;
pub use commands::{Destination, Restored};
use event_log::EventLog;
use health::StoreHealth;
use live_jobs::LiveJobs;
use metrics::Metrics;
use nodes::Nodes;
use queue::JobQueue;
use tokens::TokenRegistry;
pub(crate) use tokens::ValidTokens;
use trainyard_model::access::Token;
use trainyard_model::api::TokenInfo;
use trainyard_model::event::{EventRun, ProgressUpdate};
use trainyard_model::{JobId, Limits, NodeName, Timestamp, TokenName};
use trainyard_scheduler::PreparationCaps;
use tuning::Tuners;
use usage::UsageRecords;
pub(crate) use views::EngineView;

use crate::store::{self, Store};
use crate::{Error, Setup};

/// The first and the last of some jobs with consecutive ids.
type JobRange = (JobId, JobId);

type RandomSource = fn() -> Result<u64, getrandom::Error>;

pub(crate) struct Engine {
    store: Store,
    health: StoreHealth,
    jobs: LiveJobs,
    queue: JobQueue,
    tuners: Tuners,
    nodes: Nodes,
    usage: UsageRecords,
    events: EventLog,
    metrics: Metrics,
    tokens: TokenRegistry,
    /// The jobs that the open transaction has changed.
    changed_jobs: Vec<JobId>,
    /// The open transaction may have added a job that is to be reported to MLflow.
    has_new_tracking: bool,
    limits: Limits,
    caps: PreparationCaps,
    /// Draws the ids of attempts.
    random: RandomSource,
    started_at: Timestamp,
}

/// What a commit has changed, for the rest of the server to be told.
pub(crate) struct Changes {
    pub(crate) jobs: Vec<JobId>,
    /// The nodes whose orders may differ now.
    pub(crate) nodes: BTreeSet<NodeName>,
    /// All valid tokens, if any has been created or revoked.
    pub(crate) tokens: Option<ValidTokens>,
    pub(crate) events: Vec<EventRun>,
    /// The new progress of running jobs, each with the job's owner.
    pub(crate) progress: Vec<(String, ProgressUpdate)>,
    /// There may be a new job to report to MLflow.
    pub(crate) has_new_tracking: bool,
}

impl Engine {
    pub(crate) fn new(store: Store, setup: &Setup, now: Timestamp) -> Result<Self, store::Error> {
        let mut engine = Self {
            store,
            health: StoreHealth::default(),
            jobs: LiveJobs::default(),
            queue: JobQueue::default(),
            tuners: Tuners::default(),
            nodes: Nodes::new(setup.own_node.clone()),
            usage: UsageRecords::default(),
            events: EventLog::default(),
            metrics: Metrics::new().map_err(|error| store::Error::Failed(error.to_string()))?,
            tokens: TokenRegistry::default(),
            changed_jobs: Vec::new(),
            has_new_tracking: false,
            limits: setup.limits,
            caps: PreparationCaps::default(),
            random: getrandom::u64,
            started_at: now,
        };
        engine.load(now)?;
        Ok(engine)
    }

    /// Gives a simulation seeded ids, and caps that are low enough for its few jobs to reach.
    #[cfg(test)]
    pub(crate) fn simulate_with(&mut self, random: RandomSource, caps: PreparationCaps) {
        self.random = random;
        self.caps = caps;
        self.set_limits(self.limits);
    }

    pub(crate) fn view(&self, now: Timestamp) -> EngineView<'_> {
        EngineView::new(self, now)
    }

    /// Opens the store to changes of what the engine keeps no copy of: finished jobs, data sets, and the records of
    /// notifications and trackers.
    pub(crate) fn store_mut(&mut self) -> &mut Store {
        &mut self.store
    }

    pub(crate) fn set_limits(&mut self, limits: Limits) {
        self.limits = limits;
        self.queue.set_limits(limits, self.caps);
    }

    pub(crate) fn create_token(&mut self, token: Token, info: &TokenInfo) -> Result<(), Error> {
        self.tokens.create(&self.store, token, info)
    }

    pub(crate) fn revoke_token(&mut self, name: &TokenName) -> Result<(), Error> {
        self.tokens.revoke(&self.store, name)
    }

    /// Returns how long the engine may sleep if no request comes, or `None` if it may sleep for ever.
    pub(crate) fn next_wake(&self, now: Timestamp) -> Option<Duration> {
        let shortest_sleep = self.health.shortest_sleep()?;
        let sleeps = [self.nodes.next_wake(now), self.queue.next_wake(now), self.tuners.next_wake(now)];
        sleeps.into_iter().flatten().min().map(|sleep| sleep.max(shortest_sleep))
    }

    /// Ends a batch of commands. One sync covers their changes and the placements that those made possible.
    pub(crate) fn schedule_and_commit(&mut self, now: Timestamp) -> Result<Changes, Error> {
        self.schedule(now)?;
        self.events.save(&self.store, self.jobs.is_empty())?;
        let outcome = self.store.commit();
        self.health.record_commit(&outcome);
        outcome?;
        self.metrics.commit();
        let (events, progress) = self.events.take_committed();
        Ok(Changes {
            jobs: std::mem::take(&mut self.changed_jobs),
            nodes: self.nodes.take_changed(),
            tokens: self.tokens.take_changed(),
            events,
            progress,
            has_new_tracking: std::mem::take(&mut self.has_new_tracking),
        })
    }

    /// Undoes a batch that has failed, in the store and in memory.
    pub(crate) fn roll_back(&mut self, cause: &Error, now: Timestamp) {
        self.health.record_failed_batch(cause);
        self.store.roll_back();
        if self.health.is_available()
            && let Err(error) = self.load(now)
        {
            self.health.begin_outage(error);
        }
    }

    /// Returns whether [`Engine::check_store`] has to be called at intervals.
    pub(crate) fn needs_store_checks(&self) -> bool {
        self.store.is_remote() || !self.health.is_available()
    }

    /// Notices that the store has gone away or come back.
    pub(crate) fn check_store(&mut self, now: Timestamp) {
        let outcome = match self.store.check() {
            Ok(has_reconnected) if has_reconnected || !self.health.is_available() => self.load(now),
            outcome => outcome.map(drop),
        };
        self.health.record_check(outcome);
    }

    pub(crate) fn is_superseded(&self) -> bool {
        self.health.is_superseded()
    }

    /// Fills every part from the store, and marks all live work as changed.
    fn load(&mut self, now: Timestamp) -> Result<(), store::Error> {
        let usage = UsageRecords::load(&self.store)?;
        let mut jobs = LiveJobs::default();
        let mut queue = JobQueue::with_usage(usage.spent());
        let mut tuners = Tuners::default();
        self.store.for_each_unfinished(|entry| {
            queue.open_batch(entry.job.batch, &self.store)?;
            queue.insert(&entry);
            tuners.open(&entry, &self.store)?;
            tuners.insert(&entry);
            jobs.insert(entry);
            Ok(())
        })?;
        tuners.load_finished(&self.store)?;
        self.usage = usage;
        self.jobs = jobs;
        self.tuners = tuners;
        self.queue = queue;
        self.nodes.reload(self.store.nodes()?, now);
        self.tokens.reload(&self.store)?;
        self.events = EventLog::after(self.store.last_event()?);
        self.metrics.roll_back();
        self.changed_jobs = self.jobs.active().map(|entry| entry.job.id).collect();
        self.has_new_tracking = true;
        self.set_limits(self.limits);
        for node in self.nodes.all() {
            self.queue.set_node(node.bookings(&self.jobs, now), now);
        }
        Ok(())
    }
}
