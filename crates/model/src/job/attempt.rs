//! One try at running a job. It has a part on each of its nodes.

use std::iter::once;

use serde::{Deserialize, Serialize};

use super::{AttemptPart, Failure};
use crate::{AttemptId, Timestamp};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Attempt {
    lead: AttemptPart,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    others: Vec<AttemptPart>,
}

/// An attempt on a single node.
impl From<AttemptPart> for Attempt {
    fn from(lead: AttemptPart) -> Self {
        Self::new(lead, Vec::new())
    }
}

impl Attempt {
    /// The engine books resources for the lead part only, and orders only that part to start. So it must not be given
    /// an attempt with `others`, although the transition function handles those.
    pub fn new(lead: AttemptPart, others: Vec<AttemptPart>) -> Self {
        Self { lead, others }
    }

    /// An attempt goes by the id of its lead part.
    pub fn id(&self) -> AttemptId {
        self.lead.id
    }

    /// The first part, which every attempt has. It stands for the attempt wherever one node, log or folder is shown.
    pub fn lead(&self) -> &AttemptPart {
        &self.lead
    }

    pub fn parts(&self) -> impl Iterator<Item = &AttemptPart> {
        once(&self.lead).chain(&self.others)
    }

    pub fn part(&self, id: AttemptId) -> Option<&AttemptPart> {
        self.parts().find(|part| part.id == id)
    }

    pub(super) fn parts_mut(&mut self) -> impl Iterator<Item = &mut AttemptPart> {
        once(&mut self.lead).chain(&mut self.others)
    }

    /// Whether no part has had its GPUs yet, or has ended in a way that counts.
    pub(super) fn awaits_gpus(&self) -> bool {
        self.parts().all(|part| part.awaits_gpus() || part.is_handed_back())
    }

    pub fn is_over(&self) -> bool {
        self.parts().all(AttemptPart::is_over)
    }

    /// When the last part ended, once all have.
    pub fn ended_at(&self) -> Option<Timestamp> {
        if self.parts().all(AttemptPart::has_ended) {
            self.parts().filter_map(AttemptPart::ended_at).max()
        } else {
            None
        }
    }

    /// Why the attempt has failed, once it is over.
    pub fn failure(&self) -> Option<&Failure> {
        self.first_failed_part()?.failure()
    }

    /// The part whose failure decides. Parts that fail later have most likely only lost their peer.
    pub(super) fn first_failed_part(&self) -> Option<&AttemptPart> {
        if !self.is_over() {
            return None;
        }
        self.parts().filter(|part| part.failure().is_some()).min_by_key(|part| part.ended_at())
    }
}
