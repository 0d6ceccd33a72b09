//! What keeps the jobs of a batch from the scheduler: the jobs that it comes `after`, and `max_running`.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use trainyard_model::job::{Batch, StateName};
use trainyard_model::{JobId, Selector, WaitKind, WaitReason, count};
use trainyard_scheduler::{Scheduler, Ticket};

use crate::store::{self, Store};

type Range = (JobId, JobId);
type Line = BTreeMap<(Reverse<i32>, JobId), Ticket>;

#[derive(Default)]
pub(super) struct Gates {
    /// By the first job of each batch that has one, for as long as it has unfinished jobs.
    by_batch: BTreeMap<JobId, Gate>,
    watches: BTreeMap<Range, Watch>,
    /// The keys of `watches` that hold more than one job.
    wide: BTreeSet<Range>,
    stale: BTreeSet<JobId>,
    /// Batches that can never start, each with the job that is to blame.
    pub(super) doomed: Vec<(Batch, JobId, StateName)>,
}

/// Some jobs that batches wait for.
struct Watch {
    unfinished: u32,
    batches: Vec<Batch>,
}

#[derive(Default)]
pub(super) struct Gate {
    unmet: BTreeSet<Range>,
    pub(super) max_running: Option<u32>,
    parked: Line,
    /// Those that the scheduler has.
    admitted: Line,
    pub(super) unfinished: i64,
    pub(super) on_nodes: i64,
}

impl Gates {
    /// The batch's gate, to be changed. A single job that depends on none has none.
    pub(super) fn of(&mut self, batch: Batch) -> Option<&mut Gate> {
        let gate = self.by_batch.get_mut(&batch.first)?;
        self.stale.insert(batch.first);
        Some(gate)
    }

    /// Sets it up, if it needs one and has none.
    pub(super) fn provide(&mut self, batch: Batch, store: &Store) -> Result<(), store::Error> {
        if (batch.size() == 1 && !batch.is_dependent) || self.by_batch.contains_key(&batch.first) {
            return Ok(());
        }
        let spec = store.shared_spec(batch)?;
        let mut gate = Gate { max_running: spec.max_running, ..Gate::default() };
        for range in spec.dependencies() {
            if let Some(watch) = self.watches.get_mut(&range) {
                watch.batches.push(batch);
            } else {
                match store.outcome(range)? {
                    store::Outcome { spoiler: Some((job, state)), .. } => self.doomed.push((batch, job, state)),
                    store::Outcome { unfinished: 0, .. } => continue,
                    store::Outcome { unfinished, .. } => {
                        self.watches.insert(range, Watch { unfinished, batches: vec![batch] });
                        self.wide.extend((range.0 != range.1).then_some(range));
                    }
                }
            }
            gate.unmet.insert(range);
        }
        self.by_batch.insert(batch.first, gate);
        Ok(())
    }

    pub(super) fn note_end(&mut self, job: JobId, state: StateName) {
        let around = self.wide.iter().take_while(|range| range.0 <= job).filter(|range| job <= range.1);
        for range in around.copied().chain([(job, job)]).collect::<Vec<_>>() {
            let Some(watch) = self.watches.get_mut(&range) else { continue };
            watch.unfinished -= 1;
            if state == StateName::Succeeded && watch.unfinished > 0 {
                continue;
            }
            self.wide.remove(&range);
            for batch in self.watches.remove(&range).into_iter().flat_map(|watch| watch.batches) {
                if state == StateName::Succeeded {
                    self.of(batch).map(|gate| gate.unmet.remove(&range));
                } else {
                    self.doomed.push((batch, job, state));
                }
            }
        }
    }

    /// Gives the scheduler those jobs that may start, and takes back those that no longer may.
    pub(super) fn review(&mut self, scheduler: &mut Scheduler) {
        for first in std::mem::take(&mut self.stale) {
            match self.by_batch.get_mut(&first) {
                Some(gate) if gate.unfinished > 0 => gate.admit(scheduler),
                _ => drop(self.by_batch.remove(&first)),
            }
        }
    }

    /// Why the job is not with the scheduler, if it is not.
    pub(super) fn reason(&self, batch: Batch, ticket: &Ticket) -> Option<WaitReason> {
        let gate = self.by_batch.get(&batch.first).filter(|gate| gate.parked.contains_key(&ticket.place()))?;
        let Some(&(first, last)) = gate.unmet.first() else {
            let (busy, next) = (count(gate.on_nodes, "job"), gate.admitted.len());
            let ahead = gate
                .admitted
                .values()
                .next()
                .map(|first| format!(" and {next} in line, from job {} on", first.job))
                .unwrap_or_default();
            let most = gate.max_running?;
            let summary = format!("its sweep has {busy} under way{ahead}, and max_running is {most}");
            return Some(WaitReason::new(WaitKind::MaxRunning, summary));
        };
        let left = self.watches.get(&(first, last)).map_or(0, |watch| watch.unfinished);
        let jobs = match Selector::between(first, last) {
            Selector::Id(id) => format!("job {id}"),
            range => format!("jobs {range} ({left} unfinished)"),
        };
        let others = if gate.unmet.len() > 1 { format!(" and {} more", gate.unmet.len() - 1) } else { String::new() };
        Some(WaitReason::new(WaitKind::After, format!("needs {jobs}{others} to succeed first")))
    }
}

impl Gate {
    pub(super) fn park(&mut self, ticket: Ticket) {
        self.parked.insert(ticket.place(), ticket);
    }

    pub(super) fn forget(&mut self, ticket: &Ticket) {
        self.parked.remove(&ticket.place());
        self.admitted.remove(&ticket.place());
    }

    fn admit(&mut self, scheduler: &mut Scheduler) {
        let limits =
            [(!self.unmet.is_empty()).then_some(0), self.max_running.map(|most| i64::from(most) - self.on_nodes)];
        let room = limits.into_iter().flatten().min().map_or(usize::MAX, |room| room.try_into().unwrap_or(0));
        loop {
            let is_overtaken =
                self.parked.keys().next().zip(self.admitted.keys().next_back()).is_some_and(|(a, b)| a < b);
            if self.admitted.len() < room
                && let Some((place, ticket)) = self.parked.pop_first()
            {
                scheduler.insert(&ticket);
                self.admitted.insert(place, ticket);
            } else if (self.admitted.len() > room || is_overtaken)
                && let Some((place, ticket)) = self.admitted.pop_last()
            {
                scheduler.remove(&ticket);
                self.parked.insert(place, ticket);
            } else {
                return;
            }
        }
    }
}
