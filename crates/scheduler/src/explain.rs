//! Waiting reasons. They are worked out when someone asks, so that a long queue costs nothing to keep.

use trainyard_model::node::{Card, Gpus, Obstacle};
use trainyard_model::{Remark, count};

use crate::place::{Turn, next_turn};
use crate::{NodeState, Queue, Ticket};

/// Why `ticket` is still in `queue` after a scheduling pass, judged on the node that comes nearest to running it.
pub fn why(ticket: Ticket, queue: &Queue, nodes: &[NodeState<'_>]) -> Remark {
    let Some(node) =
        nodes.iter().max_by_key(|node| (node.working_gpus() >= ticket.gpus.into(), node.free_gpus().count()))
    else {
        return Remark::new("node", "no node has reported yet");
    };
    let (name, wanted) = (&node.node.name, usize::from(ticket.gpus));
    let needs = format!("needs {}", count(wanted, "GPU"));
    let cards = node.node.gpus.cards();
    let free = node.free_gpus().count();

    if let Some(trouble) = &node.node.trouble {
        Remark::new("node", format!("{name} can start nothing: {trouble}"))
    } else if let (Gpus::Unknown(problem), 1..) = (&node.node.gpus, wanted) {
        Remark::new("driver", format!("{needs}, but {problem}; a job with --gpus 0 would run"))
    } else if cards.len() < wanted {
        let hint = if cards.is_empty() { "; a job with --gpus 0 would run" } else { "" };
        Remark::new("gpus", format!("{needs}, but {name} has {}{hint}", cards.len()))
    } else if free < wanted {
        let taken: Vec<_> = cards.iter().filter_map(|card| what_holds(node, card)).collect();
        Remark::new("gpus", format!("{needs}, {free} free: {}", taken.join("; ")))
    } else if let (Turn::Wait(Some(kept)), true) = (next_turn(queue, nodes), node.has_slot()) {
        let (first, its_need) = (kept.ticket.job, count(kept.ticket.gpus, "GPU"));
        Remark::new(
            "reserved",
            format!("the free GPUs are kept for job {first}, which is first in line and needs {its_need}"),
        )
    } else {
        let (running, slots) = (count(node.holders.len(), "job"), node.node.slots);
        Remark::new("slots", format!("no free slot: {running} running, and max_parallel is {slots}"))
    }
}

fn what_holds(node: &NodeState<'_>, card: &Card) -> Option<String> {
    let index = card.index;
    Some(match (node.holder_of(card).map(|holder| holder.job), &card.obstacle) {
        (_, Some(Obstacle::Broken(problem))) => format!("GPU {index} is set aside ({problem})"),
        (Some(Some(job)), _) => format!("GPU {index} runs job {job}"),
        (Some(None), _) => format!("GPU {index} runs a job that is not in this queue's database"),
        (None, Some(Obstacle::Foreign(holder))) => format!("GPU {index} is in use ({holder})"),
        (None, None) => return None,
    })
}
