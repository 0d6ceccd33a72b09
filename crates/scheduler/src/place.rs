use std::cmp::Reverse;
use std::collections::BTreeMap;

use trainyard_model::node::Gpu;
use trainyard_model::{JobId, NodeName};

use crate::eligible::eligible;
use crate::{Holder, NodeState, Queue, Ticket};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Placement {
    pub job: JobId,
    pub node: NodeName,
    pub gpus: Vec<Gpu>,
}

/// Takes every job that may start now out of `queue`, and books it in `nodes`.
pub fn schedule(queue: &mut Queue, nodes: &mut [NodeState<'_>]) -> Vec<Placement> {
    let mut placements = Vec::new();
    while let Turn::Start(ticket, at) = next_turn(queue, nodes) {
        let node = &mut nodes[at];
        let gpus: Vec<_> = node.free_gpus().take(ticket.needs.gpus.into()).collect();
        node.holders.push(Holder { job: Some(ticket.job), gpus: gpus.iter().map(|gpu| gpu.uuid.clone()).collect() });
        queue.remove(&ticket);
        placements.push(Placement { job: ticket.job, node: node.node.name.clone(), gpus });
    }
    placements
}

pub(crate) enum Turn {
    /// This job starts on the node at this index.
    Start(Ticket, usize),
    /// For which job the GPUs of the node at each index are kept.
    Wait(BTreeMap<usize, Ticket>),
}

pub(crate) fn next_turn(queue: &Queue, nodes: &[NodeState<'_>]) -> Turn {
    let mut kept = BTreeMap::new();
    let free = |at: usize| nodes[at].free_gpus().count();
    for ticket in queue.heads() {
        let (gpus, mut candidates) = (ticket.needs.gpus, eligible(&ticket.needs, nodes).unwrap_or_default());
        let fitting = candidates.iter().filter(|&&at| (gpus == 0 || !kept.contains_key(&at)) && nodes[at].fits(gpus));
        // The tightest fit leaves room elsewhere for larger jobs. Jobs without a GPU are spread out.
        if let Some(&at) = fitting.min_by_key(|&&at| (if gpus > 0 { free(at) } else { 0 }, nodes[at].holders.len())) {
            return Turn::Start(ticket, at);
        }
        // No card is kept idle for a job that only a repair could start.
        candidates.retain(|&at| gpus > 0 && nodes[at].takes_jobs() && nodes[at].working_gpus() >= gpus.into());
        let is_first_in_line = !candidates.iter().any(|at| kept.contains_key(at));
        let nearest = candidates.into_iter().min_by_key(|&at| Reverse(free(at)));
        kept.extend(nearest.filter(|_| is_first_in_line).map(|at| (at, ticket)));
    }
    Turn::Wait(kept)
}
