//! The index of the live work, so that a scheduling pass reads nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use trainyard_model::job::{Attempt, LONGEST_PAUSE, State};
use trainyard_model::{JobId, NodeName, Timestamp};
use trainyard_scheduler::{Queue, Ticket};

use crate::store::{self, Entry, Store};

#[derive(Default)]
pub(super) struct Work {
    pub(super) queue: Queue,
    /// The queued jobs that are pausing before a retry, and until when.
    pub(super) paused: BTreeMap<JobId, (Ticket, Timestamp)>,
    /// The jobs that have an attempt on a node.
    pub(super) active: BTreeMap<JobId, Entry>,
    by_node: BTreeMap<NodeName, BTreeSet<JobId>>,
}

impl Work {
    pub(super) fn load(store: &Store) -> Result<Self, store::Error> {
        let mut work = Self::default();
        for (ticket, not_before) in store.queued()? {
            work.enqueue(&ticket, not_before);
        }
        store.active()?.into_iter().for_each(|entry| work.insert(entry));
        Ok(work)
    }

    pub(super) fn insert(&mut self, entry: Entry) {
        if let Some(attempt) = entry.job.active_attempt() {
            self.by_node.entry(attempt.node.clone()).or_default().insert(entry.job.id);
            self.active.insert(entry.job.id, entry);
        } else if *entry.job.state() == State::Queued {
            self.enqueue(&entry.ticket, entry.job.not_before());
        }
    }

    /// Gives the job as it was, if it was active.
    pub(super) fn remove(&mut self, ticket: &Ticket) -> Option<Entry> {
        self.queue.remove(ticket);
        self.paused.remove(&ticket.job);
        let entry = self.active.remove(&ticket.job)?;
        self.by_node.get_mut(&entry.job.active_attempt()?.node)?.remove(&ticket.job);
        Some(entry)
    }

    /// The active attempts on `node`, each with its job.
    pub(super) fn on(&self, node: &NodeName) -> impl Iterator<Item = (&Entry, &Attempt)> + use<'_> {
        let entries = self.by_node.get(node).into_iter().flatten().filter_map(|id| self.active.get(id));
        entries.filter_map(|entry| Some((entry, entry.job.active_attempt()?)))
    }

    pub(super) fn next_pause_end(&self, now: Timestamp) -> Option<Duration> {
        self.paused.values().map(|&(_, until)| pause_left(until, now)).min()
    }

    /// Says whether any has ended.
    pub(super) fn end_pauses(&mut self, now: Timestamp) -> bool {
        let over = self.paused.extract_if(.., |_, &mut (_, until)| pause_left(until, now).is_zero());
        over.map(|(_, (ticket, _))| self.queue.insert(&ticket)).count() > 0
    }

    fn enqueue(&mut self, ticket: &Ticket, not_before: Option<Timestamp>) {
        match not_before {
            Some(until) => drop(self.paused.insert(ticket.job, (ticket.clone(), until))),
            None => self.queue.insert(ticket),
        }
    }
}

/// A pause that seems longer than any is one that a jump of the clock has stretched, and is over.
fn pause_left(until: Timestamp, now: Timestamp) -> Duration {
    if until.0 - now.0 > LONGEST_PAUSE { Duration::ZERO } else { until.since(now).into() }
}
