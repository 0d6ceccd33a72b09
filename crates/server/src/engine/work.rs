//! The index of the live work, so that a scheduling pass reads nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use trainyard_model::job::{AttemptPart, Batch, LONGEST_PAUSE, State};
use trainyard_model::{JobId, NodeName, Timestamp};
use trainyard_scheduler::{Party, Scheduler, Step, Ticket};

use super::gates::Gates;
use crate::store::{self, Entry, Store};

#[derive(Default)]
pub(super) struct Work {
    pub(super) scheduler: Scheduler,
    pub(super) gates: Gates,
    /// The queued jobs that are pausing before a retry, and until when.
    pub(super) paused: BTreeMap<JobId, (Batch, Ticket, Timestamp)>,
    /// The jobs that have an attempt on a node.
    pub(super) active: BTreeMap<JobId, Entry>,
    by_node: BTreeMap<NodeName, BTreeSet<JobId>>,
    /// How many jobs each owner has in the state `queued`.
    pub(super) queued: BTreeMap<String, usize>,
}

/// What the job asks of the scheduler, whether or not it has its turn to ask.
pub(super) fn ticket(Entry { job, terms }: &Entry) -> Option<Ticket> {
    let step = match (job.state(), job.active_lead()) {
        _ if job.is_held() => return None,
        (State::Queued { .. }, _) if terms.has_preparation => {
            Step::Prepare(Party { sweep: job.batch.sweep(), has_wait_for: !terms.has_no_wait_for })
        }
        (State::Queued { .. }, _) => Step::Start,
        (State::Preparing, Some(attempt)) if attempt.is_ready() => Step::Ready(attempt.node.clone()),
        _ => return None,
    };
    Some(Ticket { job: job.id, terms: Arc::clone(terms), step })
}

impl Work {
    pub(super) fn load(store: &Store) -> Result<Self, store::Error> {
        let mut work = Self::default();
        store.usage()?.into_iter().for_each(|(owner, spent)| work.scheduler.restore(&owner, spent));
        store.for_each_unfinished(|entry| work.gates.provide(entry.job.batch, store).map(|()| work.insert(entry)))?;
        Ok(work)
    }

    pub(super) fn insert(&mut self, entry: Entry) {
        let job = &entry.job;
        self.count(&entry, 1);
        match (ticket(&entry), job.not_before()) {
            (Some(ticket), Some(until)) => drop(self.paused.insert(job.id, (job.batch, ticket, until))),
            (Some(ticket), None) => self.enqueue(job.batch, ticket),
            (None, _) => {}
        }
        if let Some(attempt) = job.active_lead() {
            self.by_node.entry(attempt.node.clone()).or_default().insert(job.id);
            self.active.insert(job.id, entry);
        } else if job.finished_at().is_some() {
            self.gates.note_end(job.id, job.state().name());
        }
    }

    /// `entry` is as it was inserted.
    pub(super) fn remove(&mut self, entry: &Entry) {
        let job = &entry.job;
        self.count(entry, -1);
        if let Some(ticket) = ticket(entry) {
            self.scheduler.remove(&ticket);
            self.gates.of(job.batch).into_iter().for_each(|gate| gate.forget(&ticket));
        }
        self.paused.remove(&job.id);
        self.active.remove(&job.id);
        job.active_lead().and_then(|attempt| self.by_node.get_mut(&attempt.node)).map(|jobs| jobs.remove(&job.id));
    }

    /// The active attempts on `node`, each with its job.
    pub(super) fn on(&self, node: &NodeName) -> impl Iterator<Item = (&Entry, &AttemptPart)> + use<'_> {
        let entries = self.by_node.get(node).into_iter().flatten().filter_map(|id| self.active.get(id));
        entries.filter_map(|entry| Some((entry, entry.job.active_lead()?)))
    }

    pub(super) fn next_pause_end(&self, now: Timestamp) -> Option<Duration> {
        self.paused.values().map(|&(.., until)| pause_left(until, now)).min()
    }

    /// Says whether any has ended.
    pub(super) fn end_pauses(&mut self, now: Timestamp) -> bool {
        let over: Vec<_> = self.paused.extract_if(.., |_, &mut (.., until)| pause_left(until, now).is_zero()).collect();
        over.into_iter().map(|(_, (batch, ticket, _))| self.enqueue(batch, ticket)).count() > 0
    }

    fn enqueue(&mut self, batch: Batch, ticket: Ticket) {
        match self.gates.of(batch).filter(|_| !matches!(ticket.step, Step::Ready(_))) {
            Some(gate) => gate.park(ticket),
            None => self.scheduler.insert(&ticket),
        }
    }

    fn count(&mut self, Entry { job, .. }: &Entry, sign: i8) {
        if job.is_queued() {
            let queued = self.queued.entry(job.owner.clone()).or_default();
            *queued = queued.saturating_add_signed(sign.into());
        }
        if let Some(gate) = self.gates.of(job.batch) {
            // An attempt that has exited runs no more, though its outputs may take long to hash.
            let attempt = job.active_lead().filter(|attempt| !attempt.has_ended());
            let one_if = |holds: bool| i64::from(sign) * i64::from(holds);
            gate.unfinished += one_if(job.finished_at().is_none());
            gate.on_nodes += one_if(attempt.is_some());
        }
    }
}

/// A pause that seems longer than any is one that a jump of the clock has stretched, and is over.
fn pause_left(until: Timestamp, now: Timestamp) -> Duration {
    if until.0 - now.0 > LONGEST_PAUSE { Duration::ZERO } else { until.since(now).into() }
}
