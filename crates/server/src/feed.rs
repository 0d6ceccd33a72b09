//! The latest events, at hand for any number of followers without a call on the engine's thread.

use std::collections::VecDeque;
use std::sync::Arc;

use tokio::sync::{Notify, broadcast, watch};
use trainyard_model::event::{Advance, Burst};

const BURSTS_KEPT: usize = 256;
const ADVANCES_KEPT: usize = 512;

#[derive(Clone)]
pub(crate) struct Feed {
    recent: watch::Sender<Recent>,
    /// Each with the job's owner.
    advances: broadcast::Sender<(String, Advance)>,
    /// Something has happened to a job that is reported to MLflow.
    pub(crate) tracked: Arc<Notify>,
}

#[derive(Default)]
struct Recent {
    last: u64,
    /// Without gaps, up to `last`.
    bursts: VecDeque<Burst>,
}

impl Feed {
    pub(crate) fn new() -> Self {
        Self {
            recent: watch::Sender::default(),
            advances: broadcast::Sender::new(ADVANCES_KEPT),
            tracked: Arc::default(),
        }
    }

    /// `last` may be further on than `bursts` explain, after a commit whose fate was not known.
    pub(crate) fn publish(&self, bursts: Vec<Burst>, last: u64, advances: Vec<(String, Advance)>) {
        self.recent.send_if_modified(|recent| {
            if bursts.first().map_or(last, |burst| burst.first.id - 1) != recent.last {
                recent.bursts.clear();
            }
            recent.bursts.extend(bursts);
            recent.bursts.drain(..recent.bursts.len().saturating_sub(BURSTS_KEPT));
            std::mem::replace(&mut recent.last, last) != last
        });
        advances.into_iter().for_each(|advance| drop(self.advances.send(advance)));
    }

    pub(crate) fn last(&self) -> u64 {
        self.recent.borrow().last
    }

    /// Returns when there is an event after `id`.
    pub(crate) async fn beyond(&self, id: u64) {
        let _ = self.recent.subscribe().wait_for(|recent| recent.last > id).await;
    }

    /// Nothing, if some of them are only in the store.
    pub(crate) fn after(&self, id: u64) -> Option<Vec<Burst>> {
        let bursts = &self.recent.borrow().bursts;
        bursts.front().filter(|oldest| oldest.first.id <= id + 1)?;
        Some(bursts.range(bursts.partition_point(|it| it.last_id() <= id)..).filter_map(|it| it.after(id)).collect())
    }

    pub(crate) fn advances(&self) -> broadcast::Receiver<(String, Advance)> {
        self.advances.subscribe()
    }
}
