//! Keeping room on a node for a job that is first in line there, and does not fit yet.

use std::cmp::Reverse;

use trainyard_model::{Amounts, Timestamp};

use super::StartPass;
use crate::node_table::intersection;
use crate::plan::Reservation;
use crate::queue::{ShapeQueue, StickyReservation};
use crate::rank::Rank;

impl StartPass<'_> {
    /// Reserves room on the node that should have it soonest, of those for which the job is first in line. Returns
    /// whether there was such a node.
    pub(super) fn reserve(&mut self, queue: &mut ShapeQueue, rank: Rank, owner: usize, amounts: Amounts) -> bool {
        // A sticky reservation puts the job before all of its priority, so it has to be before them already.
        let is_first_everywhere = self.nodes.up_among(&queue.eligible_nodes).is_subset(&self.unclaimed);
        let mut candidates = Vec::new();
        for index in intersection(&queue.eligible_nodes, &self.unclaimed).into_ones() {
            // Nothing is kept idle for a job that only a repair, or another user's leaving, could start.
            if self.nodes[index].when_idle.fits(&amounts) {
                self.unclaimed.remove(index);
                // All jobs need the same of a cluster, one slot, so none can pass another there.
                if !self.nodes[index].is_cluster() {
                    candidates.push(index);
                }
            }
        }

        let sticky = queue.sticky.as_ref().filter(|sticky| sticky.key == rank.key());
        let earlier_nodes = sticky.map(|sticky| sticky.nodes.clone()).unwrap_or_default();
        let mut is_sticky = !earlier_nodes.is_empty();
        let mut reserved = Vec::new();
        // What is in the way may run for weeks. So each day without a known end brings one more node.
        while reserved.len() <= queue.days_overdue(rank.key()) {
            let earlier = earlier_nodes.iter().copied().find(|index| candidates.contains(index));
            let Some(index) = earlier.or_else(|| self.soonest_node(&candidates, &amounts)) else { break };
            let Some(proposal) = self.nodes[index].propose_reservation(&amounts) else { break };
            candidates.retain(|&other| other != index);
            reserved.push(index);
            is_sticky |= proposal.idles_resources && is_first_everywhere;
            let reservation = Reservation { rank, wanted: amounts, claim: proposal.claim, until: proposal.until };
            self.plan.reservations.insert(index, reservation);
            if proposal.until.is_some() {
                break;
            }
        }
        if reserved.is_empty() {
            return false;
        }
        if is_sticky {
            queue.sticky = Some(StickyReservation { owner, key: rank.key(), nodes: reserved });
        }
        true
    }

    fn soonest_node(&self, candidates: &[usize], amounts: &Amounts) -> Option<usize> {
        let mut best: Option<(Timestamp, Reverse<usize>, usize)> = None;
        for &index in candidates {
            let entry = &self.nodes[index];
            let Some(fits_at) = entry.fits_at(amounts, self.now, best.map(|(fits_at, ..)| fits_at)) else { continue };
            let rating = (fits_at, Reverse(entry.free.suitable_cards(amounts).count()), index);
            if best.is_none_or(|best| rating < best) {
                best = Some(rating);
            }
        }
        best.map(|(.., index)| index)
    }
}
