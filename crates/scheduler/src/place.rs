use std::cmp::Reverse;

use trainyard_model::node::Gpu;
use trainyard_model::{JobId, NodeName};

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
        let gpus: Vec<_> = node.free_gpus().take(ticket.gpus.into()).collect();
        node.holders.push(Holder { job: Some(ticket.job), gpus: gpus.iter().map(|gpu| gpu.uuid.clone()).collect() });
        queue.remove(ticket);
        placements.push(Placement { job: ticket.job, node: node.node.name.clone(), gpus });
    }
    placements
}

pub(crate) enum Turn {
    /// This job starts on the node at this index.
    Start(Ticket, usize),
    Wait(Option<Reservation>),
}

/// The GPUs of the node at this index are kept for this job.
#[derive(Clone, Copy)]
pub(crate) struct Reservation {
    pub(crate) ticket: Ticket,
    pub(crate) node: usize,
}

pub(crate) fn next_turn(queue: &Queue, nodes: &[NodeState<'_>]) -> Turn {
    let mut reservation: Option<Reservation> = None;
    for ticket in queue.heads() {
        let allowed = |at: usize| ticket.gpus == 0 || reservation.is_none_or(|reservation| reservation.node != at);
        let fitting = (0..nodes.len()).filter(|&at| allowed(at) && nodes[at].fits(ticket.gpus));
        // The tightest fit leaves room elsewhere for larger jobs.
        if let Some(at) = fitting.min_by_key(|&at| nodes[at].free_gpus().count()) {
            return Turn::Start(ticket, at);
        }
        if reservation.is_none() && ticket.gpus > 0 {
            // No card is kept idle for a job that only a repair could start.
            let able = |&at: &usize| nodes[at].node.trouble.is_none() && nodes[at].working_gpus() >= ticket.gpus.into();
            let nearest = (0..nodes.len()).filter(able).min_by_key(|&at| Reverse(nodes[at].free_gpus().count()));
            reservation = nearest.map(|node| Reservation { ticket, node });
        }
    }
    Turn::Wait(reservation)
}
