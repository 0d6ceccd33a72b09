//! What a node lacks for a job, in numbers.

use trainyard_model::card::{Card, CardLabel, Obstacle};
use trainyard_model::node::Node;
use trainyard_model::{Amounts, Size, WaitKind, WaitReason, count};

use super::listed;
use crate::capacity::{Capacity, unsigned};
use crate::node::NodeEntry;

/// Says why the node, which is called `name` here, is too small even when it is empty. The kind is the key to change.
pub fn never_fits(node: &Node, amounts: &Amounts, name: &str) -> Option<WaitReason> {
    if let Some(external) = node.external_scheduler() {
        let summary = format!("{name} is a {} cluster, which gives out whole GPUs; leave out vram", external.backend);
        return (amounts.vram.is_some() && !node.capabilities.shares_cards)
            .then(|| WaitReason::new(WaitKind::Vram, summary));
    }
    let nominal = Capacity::nominal(node);
    let all = node.gpus.cards();
    let wanted = usize::from(amounts.gpus);
    let usable: Vec<_> = all.iter().filter(|card| wanted == 1 || card.mig.is_none()).collect();
    let needs = count(amounts.gpus, "GPU");
    let hidden = node.why_cards_are_hidden();
    let (kind, summary) = if wanted > 0 && all.is_empty() {
        (WaitKind::Gpus, format!("needs {needs}, but {name} has none{hidden}; --gpus 0 runs it on the CPU"))
    } else if usable.len() < wanted {
        let mig = if usable.len() < all.len() { ", and a job cannot use several MIG instances" } else { "" };
        (WaitKind::Gpus, format!("needs {needs}, but {name} has only {}{hidden}{mig}", usable.len()))
    } else if !nominal.has_cpus(amounts) {
        (WaitKind::Cpus, format!("needs {}, but {name} has only {}", count(amounts.cpus, "CPU"), node.cpus()))
    } else if let Some(memory) = amounts.memory.filter(|_| !nominal.has_memory(amounts)) {
        (WaitKind::Memory, format!("needs {memory} of memory, but {name} has only {}", node.memory.short_of(memory)))
    } else {
        let share = amounts.vram.filter(|_| !nominal.has_cards(amounts))?;
        let sizes = usable.iter().map(|card| card.memory_total.map_or(node.memory, Size).short_of(share));
        (
            WaitKind::Vram,
            format!("needs {share} on {}, but those of {name} have {}", cards(amounts.gpus), listed(sizes)),
        )
    };
    Some(WaitReason::new(kind, summary))
}

/// Says what the node is short of at present, if anything.
pub(super) fn at_present(entry: &NodeEntry, amounts: &Amounts) -> Option<WaitReason> {
    let room = &entry.free;
    let node = entry.node();
    let all = node.gpus.cards().iter().enumerate().filter(|(_, card)| amounts.gpus == 1 || card.mig.is_none());
    let (kind, summary) = match amounts.vram {
        Some(share) if !room.has_cards(amounts) => {
            let each: Vec<_> = all.map(|(index, card)| what_is_left(entry, index, card, share)).collect();
            (WaitKind::Vram, format!("needs {share} on {}; {}", cards(amounts.gpus), each.join("; ")))
        }
        None if !room.has_cards(amounts) => {
            let taken: Vec<_> = all.filter_map(|(_, card)| Some((card.label(), what_holds(entry, card)?))).collect();
            let group = |alike: &[(CardLabel, String)]| match alike {
                [(label, state)] => format!("GPU {label} {state}"),
                _ => format!("each of GPUs {} {}", listed(alike.iter().map(|(label, _)| label)), alike[0].1),
            };
            let taken: Vec<_> = taken.chunk_by(|a, b| a.1 == b.1).map(group).collect();
            let needs = count(amounts.gpus, "GPU");
            let free = room.suitable_cards(amounts).count();
            (WaitKind::Gpus, format!("needs {needs}, {free} free: {}", taken.join("; ")))
        }
        _ if let Some(external) = node.external_scheduler().filter(|it| entry.pending() >= it.max_pending) => {
            let pending = count(entry.pending(), "job");
            let rule = format!("[{}] max_pending", external.backend.words().config_table);
            (WaitKind::Slots, format!("{} has {pending} pending, which is all that {rule} allows", external.backend))
        }
        _ if room.slots <= 0 => {
            let running = count(entry.snapshot.allocations.len(), "job");
            let slots = node.settings.max_parallel;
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

/// Names the jobs on the card: `job 3`, `jobs 3, 4`.
fn jobs_on(entry: &NodeEntry, card: &Card) -> Option<String> {
    let mut jobs: Vec<_> = entry
        .snapshot
        .allocations
        .iter()
        .filter(|allocation| allocation.has(card))
        .map(|allocation| allocation.job)
        .collect();
    jobs.sort_unstable();
    Some(match jobs.first()? {
        None => "a job that is not in this queue's database".to_owned(),
        Some(_) => format!("job{} {}", if jobs.len() > 1 { "s" } else { "" }, listed(jobs.into_iter().flatten())),
    })
}

fn what_holds(entry: &NodeEntry, card: &Card) -> Option<String> {
    Some(match (jobs_on(entry, card), &card.obstacle) {
        (_, Some(Obstacle::Broken(problem))) => format!("is set aside ({problem})"),
        (Some(jobs), Some(Obstacle::Foreign(user) | Obstacle::Locked(user))) => {
            format!("runs {jobs}, and is in use ({user})")
        }
        (Some(jobs), None) if card.is_exclusive => format!("runs {jobs}, and takes one job at a time"),
        (Some(jobs), None) => format!("runs {jobs}"),
        (None, Some(Obstacle::Foreign(user) | Obstacle::Locked(user))) => format!("is in use ({user})"),
        (None, None) => return None,
    })
}

fn what_is_left(entry: &NodeEntry, index: usize, card: &Card, wanted: Size) -> String {
    let is_closed =
        matches!(card.obstacle, Some(Obstacle::Broken(_) | Obstacle::Locked(_))) || !entry.free.can_take_sharer(index);
    if is_closed && let Some(state) = what_holds(entry, card) {
        return format!("GPU {} {state}", card.label());
    }
    let free = unsigned(entry.free.share_left(index)).short_of(wanted);
    let mut parts = vec![format!("GPU {} has {free} free", card.label())];
    if let Some(jobs) = jobs_on(entry, card) {
        let on_card = entry.snapshot.allocations.iter().filter(|allocation| allocation.has(card));
        let booked =
            on_card.filter_map(|allocation| allocation.scheduling.needs.amounts.vram).map(|share| share.0).sum();
        parts.push(format!("{} booked by {jobs}", Size(booked)));
    }
    parts.extend(card.foreign.as_ref().map(ToString::to_string));
    listed(parts)
}
