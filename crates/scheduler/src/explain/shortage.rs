//! What a node lacks for a job, in numbers.

use trainyard_model::card::{Card, Label, Obstacle};
use trainyard_model::node::Node;
use trainyard_model::{Amounts, Size, WaitKind, WaitReason, count};

use super::listed;
use crate::host::Host;
use crate::room::{Room, unsigned};

/// Why the node, which is called `name` here, is too small even when it is empty. The kind is the key to change.
pub fn never_fits(node: &Node, amounts: &Amounts, name: &str) -> Option<WaitReason> {
    if let Some(external) = node.external_scheduler() {
        let summary = format!("{name} is a {} cluster, which gives out whole GPUs; leave out vram", external.backend);
        return (amounts.vram.is_some() && !node.capabilities.shares_cards)
            .then(|| WaitReason::new(WaitKind::Vram, summary));
    }
    let (bare, all, wanted) = (Room::bare(node), node.gpus.cards(), usize::from(amounts.gpus));
    let usable: Vec<_> = all.iter().filter(|card| wanted == 1 || card.mig.is_none()).collect();
    let (needs, hidden) = (count(amounts.gpus, "GPU"), node.why_cards_are_hidden());
    let (kind, summary) = if wanted > 0 && all.is_empty() {
        (WaitKind::Gpus, format!("needs {needs}, but {name} has none{hidden}; --gpus 0 runs it on the CPU"))
    } else if usable.len() < wanted {
        let mig = if usable.len() < all.len() { ", and a job cannot use several MIG instances" } else { "" };
        (WaitKind::Gpus, format!("needs {needs}, but {name} has only {}{hidden}{mig}", usable.len()))
    } else if !bare.has_cpus(amounts) {
        (WaitKind::Cpus, format!("needs {}, but {name} has only {}", count(amounts.cpus, "CPU"), node.cpus()))
    } else if let Some(memory) = amounts.memory.filter(|_| !bare.has_memory(amounts)) {
        (WaitKind::Memory, format!("needs {memory} of memory, but {name} has only {}", node.memory.short_of(memory)))
    } else {
        let share = amounts.vram.filter(|_| !bare.has_cards(amounts))?;
        let sizes = usable.iter().map(|card| card.memory_total.map_or(node.memory, Size).short_of(share));
        (
            WaitKind::Vram,
            format!("needs {share} on {}, but those of {name} have {}", cards(amounts.gpus), listed(sizes)),
        )
    };
    Some(WaitReason::new(kind, summary))
}

pub(super) fn at_present(host: &Host, amounts: &Amounts) -> Option<WaitReason> {
    let (room, node) = (&host.room, host.node());
    let all = node.gpus.cards().iter().enumerate().filter(|(_, card)| amounts.gpus == 1 || card.mig.is_none());
    let (kind, summary) = match amounts.vram {
        Some(share) if !room.has_cards(amounts) => {
            let each: Vec<_> = all.map(|(at, card)| what_is_left(host, at, card, share)).collect();
            (WaitKind::Vram, format!("needs {share} on {}; {}", cards(amounts.gpus), each.join("; ")))
        }
        None if !room.has_cards(amounts) => {
            let taken: Vec<_> = all.filter_map(|(_, card)| Some((card.label(), what_holds(host, card)?))).collect();
            let group = |alike: &[(Label, String)]| match alike {
                [(label, state)] => format!("GPU {label} {state}"),
                _ => format!("each of GPUs {} {}", listed(alike.iter().map(|(label, _)| label)), alike[0].1),
            };
            let taken: Vec<_> = taken.chunk_by(|a, b| a.1 == b.1).map(group).collect();
            let (needs, free) = (count(amounts.gpus, "GPU"), room.suitable(amounts).count());
            (WaitKind::Gpus, format!("needs {needs}, {free} free: {}", taken.join("; ")))
        }
        _ if let Some(external) = node.external_scheduler().filter(|it| host.pending() >= it.max_pending) => {
            let pending = count(host.pending(), "job");
            let rule = format!("[{}] max_pending", external.backend.config_table());
            (WaitKind::Slots, format!("{} has {pending} pending, which is all that {rule} allows", external.backend))
        }
        _ if room.slots <= 0 => {
            let (running, slots) = (count(host.state.holders.len(), "job"), node.settings.max_parallel);
            (WaitKind::Slots, format!("no free slot: {running} running, and max_parallel is {slots}"))
        }
        _ if !room.has_cpus(amounts) => (
            WaitKind::Cpus,
            format!("needs {}, {} of {} free", count(amounts.cpus, "CPU"), room.cpus.max(0), node.cpus()),
        ),
        _ => {
            let memory = amounts.memory.filter(|_| !room.has_memory(amounts))?;
            let free = unsigned(room.memory).short_of(memory);
            (WaitKind::Memory, format!("needs {memory} of memory, {free} of {} not booked", node.memory))
        }
    };
    Some(WaitReason::new(kind, summary))
}

pub(super) fn cards(number: u16) -> String {
    if number == 1 { "one card".to_owned() } else { format!("each of {number} cards") }
}

pub(super) fn host_needs(amounts: &Amounts) -> String {
    count(amounts.cpus, "CPU") + &amounts.memory.map(|memory| format!(" and {memory} of memory")).unwrap_or_default()
}

/// Who is on the card: `job 3`, `jobs 3, 4`.
fn tenants(host: &Host, card: &Card) -> Option<String> {
    let mut jobs: Vec<_> =
        host.state.holders.iter().filter(|holder| holder.has(card)).map(|holder| holder.job).collect();
    jobs.sort_unstable();
    Some(match jobs.first()? {
        None => "a job that is not in this queue's database".to_owned(),
        Some(_) => format!("job{} {}", if jobs.len() > 1 { "s" } else { "" }, listed(jobs.into_iter().flatten())),
    })
}

fn what_holds(host: &Host, card: &Card) -> Option<String> {
    Some(match (tenants(host, card), &card.obstacle) {
        (_, Some(Obstacle::Broken(problem))) => format!("is set aside ({problem})"),
        (Some(jobs), Some(Obstacle::Foreign(holder) | Obstacle::Locked(holder))) => {
            format!("runs {jobs}, and is in use ({holder})")
        }
        (Some(jobs), None) if card.is_exclusive => format!("runs {jobs}, and takes one job at a time"),
        (Some(jobs), None) => format!("runs {jobs}"),
        (None, Some(Obstacle::Foreign(holder) | Obstacle::Locked(holder))) => format!("is in use ({holder})"),
        (None, None) => return None,
    })
}

fn what_is_left(host: &Host, at: usize, card: &Card, wanted: Size) -> String {
    let is_shut =
        matches!(card.obstacle, Some(Obstacle::Broken(_) | Obstacle::Locked(_))) || !host.room.is_partly_idle(at);
    what_holds(host, card).filter(|_| is_shut).map_or_else(
        || {
            let shares =
                host.state.holders.iter().filter(|it| it.has(card)).filter_map(|it| it.terms.needs.amounts.vram);
            let booked =
                tenants(host, card).map(|jobs| format!("{} booked by {jobs}", Size(shares.map(|it| it.0).sum())));
            let free = format!("GPU {} has {} free", card.label(), unsigned(host.room.share_left(at)).short_of(wanted));
            listed([Some(free), booked, card.foreign.as_ref().map(ToString::to_string)].into_iter().flatten())
        },
        |state| format!("GPU {} {state}", card.label()),
    )
}
