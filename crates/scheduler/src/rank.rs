//! The order of jobs: by priority, then by fair share, then by id.

use std::cmp::Reverse;

use trainyard_model::{JobId, Timestamp};

use crate::queue::Line;
use crate::{Scheduler, Ticket};

/// The order of one owner's jobs.
pub(crate) type Place = (Reverse<i32>, JobId);

/// An owner's recent GPU time in milliseconds, and then the GPUs that they have.
type Share = (u64, u32);

/// The lowest goes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Rank {
    priority: Reverse<i32>,
    urgency: Urgency,
    share: Share,
    pub(crate) job: JobId,
}

impl Rank {
    pub(crate) fn place(self) -> Place {
        (self.priority, self.job)
    }

    pub(crate) fn with(self, urgency: Urgency) -> Self {
        Self { urgency, ..self }
    }

    /// For comparing two jobs of one owner that were ranked at different times.
    pub(crate) fn without_share(self) -> Self {
        Self { share: Share::default(), ..self }
    }
}

/// What goes before fair share, which alone could starve a job.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Urgency {
    /// Cards have stood idle for it. Were it displaced now, it could be displaced every time.
    Promised,
    /// It has long been the next of its lane. An owner who is kept busy on some nodes never has their turn on others.
    Overdue,
    Ordinary,
}

/// By the numbers of their accounts: each owner's share, and their oldest job in line for GPUs.
pub(crate) struct Standings(Vec<(Share, Option<JobId>)>);

impl Standings {
    /// A job without a GPU adds nothing to its owner's share, so a stream of them would take every slot for ever and
    /// leave the cards idle. Such a job therefore stands behind every older job that wants a GPU.
    pub(crate) fn rank(&self, owner: usize, (priority, job): Place, wants_gpus: bool) -> Rank {
        let share = if wants_gpus {
            self.0.get(owner).map(|&(share, _)| share)
        } else {
            self.0.iter().filter(|(_, oldest)| oldest.is_some_and(|oldest| oldest < job)).map(|&(share, _)| share).max()
        };
        Rank { priority, urgency: Urgency::Ordinary, share: share.unwrap_or_default(), job }
    }

    pub(crate) fn note_start(&mut self, owner: usize, gpus: u16) {
        self.0[owner].0.1 += u32::from(gpus);
    }
}

impl Scheduler {
    #[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss)]
    pub(crate) fn standings(&self, now: Timestamp) -> Standings {
        let shares = self.ledger.in_order(now).map(|balance| ((balance.spent.recent * 1000.0) as u64, balance.gpus));
        let mut all: Vec<_> = shares.map(|share| (share, None)).collect();
        let lines = self.queue.lines.values().filter(|line| line.wants_gpus && !line.able.is_disjoint(&self.hosts.up));
        for lane in lines.flat_map(|line| &line.lanes) {
            let oldest: &mut JobId = all[lane.owner].1.get_or_insert(lane.head.1);
            *oldest = lane.head.1.min(*oldest);
        }
        Standings(all)
    }

    pub(crate) fn rank(&self, ticket: &Ticket, now: Timestamp) -> Rank {
        let owner = self.ledger.find(&ticket.terms.owner).unwrap_or(usize::MAX);
        let (standings, place) = (self.standings(now), ticket.place());
        let in_line =
            |line: &Line| Some(line.rank(&standings, line.lanes.iter().find(|lane| lane.owner == owner)?, place));
        let new = || standings.rank(owner, place, ticket.terms.needs.amounts.gpus > 0);
        self.queue.line_of(ticket).and_then(in_line).unwrap_or_else(new)
    }
}
