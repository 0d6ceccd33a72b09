//! Which events get a message of their own, and which are summed up.

use std::collections::{BTreeMap, VecDeque};

use serde::{Deserialize, Serialize};
use trainyard_model::JobId;
use trainyard_model::event::{Burst, Event, Kind};

use super::message::Message;

/// Of each kind, so many events of a large sweep are told as they come. The others wait for its end.
pub(super) const TOLD_OF_A_SWEEP: u32 = 3;
/// So many ids are listed in a summary.
const MAX_LISTED: usize = 1000;

/// All that a channel has to keep across a restart.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Ledger {
    /// The last event that it has taken in.
    pub(super) after: u64,
    pub(super) outbox: VecDeque<Message>,
    /// The large sweeps that have had events, by their first job.
    pub(super) sweeps: BTreeMap<JobId, Heap>,
}

/// Events, as far as a summary needs them.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Heap {
    pub(super) counts: BTreeMap<Kind, u32>,
    /// How many have had each, and the first of them.
    pub(super) causes: BTreeMap<String, (u32, JobId)>,
    pub(super) jobs: Vec<JobId>,
    /// What the latest would have had for an id.
    pub(super) last: String,
}

impl Heap {
    /// Gives how many of its kind there are now.
    fn add(&mut self, event: &Event) -> u32 {
        if let Some(cause) = event.cause.as_ref().filter(|_| matches!(event.kind, Kind::Failed | Kind::Retried)) {
            self.causes.entry(cause.to_string()).or_insert((0, event.job)).0 += 1;
        }
        self.jobs.extend((self.jobs.len() < MAX_LISTED).then_some(event.job));
        self.last = Message::id_of(event);
        *self.counts.entry(event.kind).and_modify(|count| *count += 1).or_insert(1)
    }

    pub(super) fn has_untold(&self) -> bool {
        self.counts.values().any(|&count| count > TOLD_OF_A_SWEEP)
    }
}

/// The events since a channel's last messages.
#[derive(Default)]
pub(super) struct News {
    /// All of them while they are few, and the first of each kind in any case.
    events: Vec<Event>,
    by_kind: BTreeMap<Kind, Heap>,
    pub(super) queue_empty: Option<Event>,
}

pub(super) enum Item {
    One(Event),
    /// With the first of them.
    Many(Event, Heap),
}

impl News {
    /// `is_large` if they are of a large sweep.
    pub(super) fn take_in(&mut self, ledger: &mut Ledger, burst: &Burst, is_large: bool, room: usize) {
        for event in burst.events() {
            if event.kind == Kind::QueueEmpty {
                self.queue_empty = Some(event);
                continue;
            }
            let sweep = event.sweep.filter(|_| is_large).map(|first| ledger.sweeps.entry(first).or_default());
            if sweep.is_none_or(|sweep| sweep.add(&event) <= TOLD_OF_A_SWEEP) {
                let is_first = self.by_kind.entry(event.kind).or_default().add(&event) == 1;
                self.events.extend((is_first || self.events.len() <= room).then_some(event));
            }
        }
    }

    /// One for each event if there is `room` for so many messages, and else one for each kind.
    pub(super) fn into_items(mut self, room: usize) -> Vec<Item> {
        if self.events.len() <= room {
            return self.events.into_iter().map(Item::One).collect();
        }
        let item = |first: Event| {
            let heap = self.by_kind.remove(&first.kind)?;
            Some(if heap.jobs.len() == 1 { Item::One(first) } else { Item::Many(first, heap) })
        };
        self.events.into_iter().filter_map(item).collect()
    }
}
