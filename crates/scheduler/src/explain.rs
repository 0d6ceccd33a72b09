//! Waiting reasons. They are worked out when someone asks, so that a long queue costs nothing to keep.

use trainyard_model::node::{Card, Gpus, Mode, Obstacle};
use trainyard_model::{Needs, Remark, count};

use crate::eligible::{Unmet, eligible};
use crate::place::{Turn, next_turn};
use crate::{NodeState, Queue, Ticket};

/// Why `ticket` is still in `queue` after a scheduling pass, judged on the node that comes nearest to running it.
pub fn why(ticket: &Ticket, queue: &Queue, nodes: &[NodeState<'_>]) -> Remark {
    let needs = &ticket.needs;
    let nearness = |&at: &usize| {
        let node = &nodes[at];
        let is_able = node.working_gpus() >= needs.gpus.into();
        (is_able, node.takes_jobs(), node.free_gpus().count(), node.node.gpus.cards().len())
    };
    let at = match eligible(needs, nodes).map(|all| all.into_iter().max_by_key(nearness)) {
        Ok(Some(at)) => at,
        unmet => return no_node(needs, unmet.err().unwrap_or(Unmet::AnyNode)),
    };
    let kept_for = || if let Turn::Wait(mut kept) = next_turn(queue, nodes) { kept.remove(&at) } else { None };
    let mut reason = on_node(&nodes[at], needs.gpus, kept_for);

    let name = &nodes[at].node.name;
    if nodes.len() > 1 && reason.kind != "node" {
        reason.summary = format!("on {name}: {}", reason.summary);
    }
    if nodes.len() > 1 && needs.earlier_node.as_ref() == Some(name) && nodes[at].mode != Mode::Stopped {
        reason.summary += "; the job stays with its output folder there";
    }
    reason
}

fn no_node(needs: &Needs, unmet: Unmet) -> Remark {
    let labels = needs.labels.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ");
    let host = needs.site.as_ref().map_or("", |site| &site.host);
    let summary = match (unmet, needs.node.as_ref().or(needs.earlier_node.as_ref())) {
        (Unmet::Name, Some(node)) => format!("there is no node {node}"),
        (Unmet::EarlierNode, Some(node)) => {
            format!("its output folder is on {node}, which no longer suits it; `node stop {node}` lets it go elsewhere")
        }
        (Unmet::Site, _) => {
            let others = needs
                .node
                .as_ref()
                .map_or("no node is there or declares".to_owned(), |node| format!("{node} does not declare"));
            format!(
                "it needs its folder and environment on {host}, and {others} the same [node] filesystem; a job with --clean-env runs on any node"
            )
        }
        (Unmet::Labels, _) if needs.site.is_some() || needs.node.is_some() => {
            format!("it requires the labels {labels}, which no node has on which it may run")
        }
        (Unmet::Labels, _) => format!("it requires the labels {labels}, which no node has"),
        _ => "no node has joined yet; `trainyard agent` makes a host one".to_owned(),
    };
    Remark::new("no_node", summary)
}

fn on_node(node: &NodeState<'_>, gpus: u16, kept_for: impl FnOnce() -> Option<Ticket>) -> Remark {
    let (name, wanted) = (&node.node.name, usize::from(gpus));
    let needs = format!("needs {}", count(wanted, "GPU"));
    let cards = node.node.gpus.cards();
    let free = node.free_gpus().count();

    if let (Gpus::Unknown(problem), 1..) = (&node.node.gpus, wanted) {
        Remark::new("driver", format!("{needs}, but {problem}; a job with --gpus 0 would run"))
    } else if cards.len() < wanted {
        let hint = if cards.is_empty() { "; a job with --gpus 0 would run" } else { "" };
        Remark::new("gpus", format!("{needs}, but {name} has {}{hint}", cards.len()))
    } else if node.mode != Mode::Open {
        let mode = if node.mode == Mode::Drained { "drained" } else { "stopped" };
        Remark::new("node", format!("{name} is {mode}, until `trainyard node resume {name}`"))
    } else if !node.connected {
        Remark::new("node", format!("{name} is unreachable"))
    } else if let Some(trouble) = &node.node.trouble {
        Remark::new("node", format!("{name} can start nothing: {trouble}"))
    } else if free < wanted {
        let taken: Vec<_> = cards.iter().filter_map(|card| what_holds(node, card)).collect();
        Remark::new("gpus", format!("{needs}, {free} free: {}", taken.join("; ")))
    } else if let Some(first) = node.has_slot().then(kept_for).flatten() {
        let (first, its_need) = (first.job, count(first.needs.gpus, "GPU"));
        Remark::new(
            "reserved",
            format!("the free GPUs are kept for job {first}, which is first in line and needs {its_need}"),
        )
    } else {
        let (running, slots) = (count(node.holders.len(), "job"), node.node.settings.max_parallel);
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
