//! What clients and agents are told, as functions of a read-only borrow of the engine.
//!
//! Waiting reasons, transient warnings and orders are worked out here when someone asks, and never stored.

mod agents;
mod assignment;
mod daemon;
mod job;
mod job_warnings;
mod listing;
mod nodes;
mod orders;
mod scrape;
mod selection;
mod sweep;
mod waiting;
mod winner;

pub(crate) use agents::{check_files_reachable, is_attempt_of, is_input_on, may_yet_start, nodes_with_files};
pub(crate) use daemon::{daemon_status, usage};
pub(crate) use job::{JobSnapshot, job, new_sweep, outline, settings};
pub(crate) use listing::{choose_jobs, first_ids};
pub(crate) use nodes::{gpus, node_status, node_statuses};
pub(crate) use orders::{NodeOrders, orders};
pub(crate) use scrape::prometheus_metrics;
pub(crate) use selection::TagScope;
pub(super) use selection::check_lookups;
use selection::no_such_job;
pub(crate) use sweep::SweepReader;
use trainyard_model::access::Caller;
use trainyard_model::job::Job;
use trainyard_model::redact::Redactor;
use trainyard_model::sync::Stamp;
use trainyard_model::{JobId, Limits, NodeName, Selector, Timestamp};
pub(crate) use waiting::why;
pub(super) use winner::{SweepStandings, contenders};

use super::Engine;
use super::health::StoreHealth;
use super::live_jobs::LiveJobs;
use super::metrics::Metrics;
use super::nodes::Nodes;
use super::queue::JobQueue;
use super::tuning::Tuners;
use super::usage::UsageRecords;
use crate::Error;
use crate::store::{JobEntry, Store};

/// The engine's parts at one moment, for reading.
#[derive(Clone, Copy)]
pub(crate) struct EngineView<'a> {
    pub(super) store: &'a Store,
    pub(super) nodes: &'a Nodes,
    pub(super) tuners: &'a Tuners,
    pub(super) limits: Limits,
    pub(super) now: Timestamp,
    usage: &'a UsageRecords,
    health: &'a StoreHealth,
    jobs: &'a LiveJobs,
    queue: &'a JobQueue,
    metrics: &'a Metrics,
    last_event: u64,
    started_at: Timestamp,
}

impl<'a> EngineView<'a> {
    pub(super) fn new(engine: &'a Engine, now: Timestamp) -> Self {
        Self {
            store: &engine.store,
            nodes: &engine.nodes,
            tuners: &engine.tuners,
            limits: engine.limits,
            now,
            usage: &engine.usage,
            health: &engine.health,
            jobs: &engine.jobs,
            queue: &engine.queue,
            metrics: &engine.metrics,
            last_event: engine.events.last_id(),
            started_at: engine.started_at,
        }
    }

    pub(crate) fn store(self) -> &'a Store {
        self.store
    }

    pub(crate) fn now(self) -> Timestamp {
        self.now
    }

    pub(crate) fn last_event(self) -> u64 {
        self.last_event
    }

    /// Fails during an outage of the store, when what is in memory may be ahead of what is committed.
    pub(crate) fn check_available(self) -> Result<(), Error> {
        self.health.check_available()
    }

    /// Returns whether a later report of the same agent has arrived before the one with this stamp.
    pub(crate) fn is_report_outdated(self, node: &NodeName, stamp: Stamp) -> bool {
        self.nodes.is_outdated(node, stamp)
    }

    pub(crate) fn entry(self, id: JobId) -> Result<JobEntry, Error> {
        match self.jobs.get(id) {
            Some(entry) => Ok(entry.clone()),
            None => self.store.entry(id)?.ok_or_else(|| no_such_job(&Selector::Id(id))),
        }
    }

    /// Only its owner may run a job again: an admin would run another user's code with an admin's rights.
    pub(crate) fn entry_to_run_again(self, id: JobId, by: &Caller, verb: &str) -> Result<JobEntry, Error> {
        let entry = self.entry(id)?;
        let owner = &entry.job.owner;
        if *owner != by.user {
            return Err(Error::Forbidden(format!("job {id} belongs to {owner}, who alone can {verb} it")));
        }
        Ok(entry)
    }

    /// Returns what hides the job's secrets from `caller`, and more if the caller may not read the job.
    fn redactor(self, job: &Job, caller: &Caller) -> Result<Redactor, Error> {
        let redactor = self.store.redactor(job.batch)?;
        Ok(if caller.may_read(&job.owner) { redactor } else { redactor.for_others() })
    }
}
