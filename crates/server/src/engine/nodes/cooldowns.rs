//! `foreign_cooldown`: a card that someone outside the queue has used stays theirs for a while after they let go, so
//! that no job takes it between two of their runs.

use std::collections::BTreeMap;

use trainyard_model::card::{Card, ForeignUse, Obstacle};
use trainyard_model::node::Settings;
use trainyard_model::sync::AttemptReport;
use trainyard_model::{GpuUuid, Timestamp};

/// The cards of one node that are in foreign use, or have been within the cooldown.
#[derive(Default)]
pub(super) struct CardCooldowns(BTreeMap<GpuUuid, LastForeignUse>);

struct LastForeignUse {
    usage: ForeignUse,
    /// `None` while the use goes on.
    ended_at: Option<Timestamp>,
}

impl CardCooldowns {
    /// Takes in the cards as they are now, and marks those that are cooling down. Returns when the first cooldown ends.
    pub(super) fn update(
        &mut self,
        cards: &mut [Card],
        settings: &Settings,
        attempts: &[AttemptReport],
        now: Timestamp,
    ) -> Option<Timestamp> {
        let cooldown = settings.foreign_cooldown;
        let mut before = std::mem::take(&mut self.0);
        for card in cards {
            let Some(uuid) = card.uuid.clone() else { continue };
            if card.foreign_work() > settings.foreign_vram {
                // Memory that may be one of our own jobs' starts no cooldown.
                let is_booked = attempts.iter().any(|report| report.ending.is_none() && report.gpus.contains(&uuid));
                if let Some(usage) = &card.foreign
                    && !is_booked
                    && usage.processes.iter().all(|process| process.job.is_none())
                {
                    self.0.insert(uuid, LastForeignUse { usage: usage.clone(), ended_at: None });
                }
            } else if let Some(last) = before.remove(&uuid) {
                // The clock may have jumped back.
                let ended_at = last.ended_at.unwrap_or(now).min(now);
                if now < ended_at + cooldown {
                    let usage = ForeignUse { is_cooling: true, ..last.usage };
                    let summary = format!("{usage}, within [node] foreign_cooldown = {cooldown}");
                    card.obstacle.get_or_insert(Obstacle::Foreign(summary));
                    card.foreign = Some(usage.clone());
                    self.0.insert(uuid, LastForeignUse { usage, ended_at: Some(ended_at) });
                }
            }
        }
        self.0.values().filter_map(|last| Some(last.ended_at? + cooldown)).min()
    }
}
