//! Which events get a message of their own, and which are summed up.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use serde::{Deserialize, Serialize};
use trainyard_model::JobId;
use trainyard_model::event::{Event, EventKind, EventRun};

use super::message::Message;
use super::summary::EventSummary;

/// Of each kind, this many events of a large sweep are told as they come. The others wait for its end.
pub(super) const EARLY_MESSAGES_PER_SWEEP: u32 = 3;

/// All that a channel has to keep across a restart. This is stored, so its fields keep their names.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct ChannelState {
    /// The last event that the channel has taken in.
    pub(super) after: u64,
    pub(super) outbox: VecDeque<Message>,
    /// The large sweeps that have had events, by their first job.
    pub(super) sweeps: BTreeMap<JobId, EventSummary>,
    /// The sweeps with a goal whose winner is yet to be told, by their first job. Each has the message id of its latest
    /// event.
    #[serde(default)]
    pub(super) awaited_winners: BTreeMap<JobId, String>,
}

impl ChannelState {
    /// Returns the first job of each sweep whose end may get a message.
    pub(super) fn followed_sweeps(&self) -> BTreeSet<JobId> {
        self.sweeps.keys().chain(self.awaited_winners.keys()).copied().collect()
    }
}

/// Returns whether some events of a large sweep have been held back for its end.
pub(super) fn has_held_back_events(sweep: &EventSummary) -> bool {
    sweep.counts.values().any(|&count| count > EARLY_MESSAGES_PER_SWEEP)
}

/// The events since a channel's last messages.
pub(super) struct EventBatch {
    /// How many messages the rate limit allows.
    room: usize,
    /// All events while they are few, and the first of each kind in any case.
    events: Vec<Event>,
    by_kind: BTreeMap<EventKind, EventSummary>,
    pub(super) queue_empty: Option<Event>,
}

pub(super) enum PlannedMessage {
    Single(Event),
    Summary { first: Event, all: EventSummary },
}

impl EventBatch {
    pub(super) fn new(room: usize) -> Self {
        Self { room, events: Vec::new(), by_kind: BTreeMap::new(), queue_empty: None }
    }

    /// `large_sweep` is the summary of the sweep that the events belong to, if that is a large one.
    pub(super) fn add(&mut self, event_run: &EventRun, mut large_sweep: Option<&mut EventSummary>) {
        for event in event_run.events() {
            if event.kind == EventKind::QueueEmpty {
                self.queue_empty = Some(event);
                continue;
            }
            if let Some(sweep) = &mut large_sweep
                && sweep.add(&event) > EARLY_MESSAGES_PER_SWEEP
            {
                continue;
            }
            let is_first_of_kind = self.by_kind.entry(event.kind).or_default().add(&event) == 1;
            if is_first_of_kind || self.events.len() <= self.room {
                self.events.push(event);
            }
        }
    }

    /// Plans one message for each event if there is room for that, and otherwise one for each kind.
    pub(super) fn plan(mut self) -> Vec<PlannedMessage> {
        if self.events.len() <= self.room {
            return self.events.into_iter().map(PlannedMessage::Single).collect();
        }
        let mut planned = Vec::new();
        for first in self.events {
            match self.by_kind.remove(&first.kind) {
                Some(all) if all.jobs.len() == 1 => planned.push(PlannedMessage::Single(first)),
                Some(all) => planned.push(PlannedMessage::Summary { first, all }),
                None => {}
            }
        }
        planned
    }
}
