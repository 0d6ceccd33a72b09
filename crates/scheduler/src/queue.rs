use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use trainyard_model::JobId;

/// All that the scheduler knows of a queued job.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ticket {
    pub job: JobId,
    pub priority: i32,
    pub gpus: u16,
}

type Rank = (Reverse<i32>, JobId);

impl Ticket {
    /// Lower goes first.
    pub(crate) fn rank(self) -> Rank {
        (Reverse(self.priority), self.job)
    }
}

/// One line per shape of request. If the head of a line does not fit, nothing behind it does, so a pass looks only at
/// the heads and costs the same however long the lines are.
#[derive(Clone, Debug, Default)]
pub struct Queue {
    lines: BTreeMap<u16, BTreeSet<Rank>>,
}

impl Queue {
    pub fn insert(&mut self, ticket: Ticket) {
        self.lines.entry(ticket.gpus).or_default().insert(ticket.rank());
    }

    pub fn remove(&mut self, ticket: Ticket) {
        if let Some(line) = self.lines.get_mut(&ticket.gpus) {
            line.remove(&ticket.rank());
            if line.is_empty() {
                self.lines.remove(&ticket.gpus);
            }
        }
    }

    pub fn len(&self) -> usize {
        self.lines.values().map(BTreeSet::len).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.lines.is_empty()
    }

    /// The first job of each line, in order of rank.
    pub(crate) fn heads(&self) -> Vec<Ticket> {
        let head = |(&gpus, line): (&u16, &BTreeSet<Rank>)| {
            line.first().map(|&(Reverse(priority), job)| Ticket { job, priority, gpus })
        };
        let mut heads: Vec<_> = self.lines.iter().filter_map(head).collect();
        heads.sort_by_key(|ticket| ticket.rank());
        heads
    }
}
