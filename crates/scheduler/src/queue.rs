use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use trainyard_model::{JobId, Needs};

/// All that the scheduler knows of a queued job.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ticket {
    pub job: JobId,
    pub priority: i32,
    pub needs: Arc<Needs>,
}

type Rank = (Reverse<i32>, JobId);

impl Ticket {
    /// Lower goes first.
    pub(crate) fn rank(&self) -> Rank {
        (Reverse(self.priority), self.job)
    }
}

/// One line per shape of request. If the head of a line does not fit, nothing behind it does, so a pass looks only at
/// the heads and costs the same however long the lines are.
#[derive(Clone, Debug, Default)]
pub struct Queue {
    lines: BTreeMap<Arc<Needs>, BTreeSet<Rank>>,
}

impl Queue {
    pub fn insert(&mut self, ticket: &Ticket) {
        self.lines.entry(Arc::clone(&ticket.needs)).or_default().insert(ticket.rank());
    }

    pub fn remove(&mut self, ticket: &Ticket) {
        if let Some(line) = self.lines.get_mut(&ticket.needs) {
            line.remove(&ticket.rank());
            if line.is_empty() {
                self.lines.remove(&ticket.needs);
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
        let head = |(needs, line): (&Arc<Needs>, &BTreeSet<Rank>)| {
            line.first().map(|&(Reverse(priority), job)| Ticket { job, priority, needs: Arc::clone(needs) })
        };
        let mut heads: Vec<_> = self.lines.iter().filter_map(head).collect();
        heads.sort_by_key(Ticket::rank);
        heads
    }
}
