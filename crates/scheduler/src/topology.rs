//! Which of a node's free cards a job gets.

use std::cmp::Reverse;

use trainyard_model::card::{Card, Link};
use trainyard_model::node::Node;

/// `free` and the result are indices in the node's list, in order. Among equally good choices the earliest wins.
pub(crate) fn choose(node: &Node, mut free: Vec<usize>, wanted: usize) -> Vec<usize> {
    let cards = node.gpus.cards();
    let chosen = match wanted {
        0 => None,
        1 if node.settings.gpus.is_some() => None,
        1 => most_isolated(cards, &free).map(|card| vec![card]),
        _ => {
            free.iter().map(|&seed| grow_group(cards, &free, seed, wanted)).min_by_key(|group| group_cost(cards, group))
        }
    };
    chosen.unwrap_or_else(|| {
        free.truncate(wanted);
        free
    })
}

/// Taking this one leaves the cards that are close together for a job that needs several.
fn most_isolated(cards: &[Card], free: &[usize]) -> Option<usize> {
    let nearest = |card: usize| {
        free.iter().filter(|&&other| other != card).map(|&other| cards[card].link_to(&cards[other])).min()
    };
    free.iter().copied().min_by_key(|&card| Reverse(nearest(card)))
}

/// Builds a group around `seed` by adding the closest card each time.
fn grow_group(cards: &[Card], free: &[usize], seed: usize, wanted: usize) -> Vec<usize> {
    let mut group = vec![seed];
    while group.len() < wanted
        && let Some(&next) = (free.iter().filter(|card| !group.contains(card)))
            .min_by_key(|&&card| worst_and_total(group.iter().map(|&member| (&cards[member], &cards[card]))))
    {
        group.push(next);
    }
    group.sort_unstable();
    group
}

fn group_cost(cards: &[Card], group: &[usize]) -> (bool, Link, u32) {
    let pairs = group.iter().flat_map(|&a| group.iter().map(move |&b| (a, b))).filter(|(a, b)| a < b);
    worst_and_total(pairs.map(|(a, b)| (&cards[a], &cards[b])))
}

/// Ranks wait for each other: first for a slower model, then for the slowest link.
fn worst_and_total<'a>(pairs: impl Iterator<Item = (&'a Card, &'a Card)>) -> (bool, Link, u32) {
    pairs.fold((false, Link::Same, 0), |(is_mixed, worst, total), (a, b)| {
        let link = a.link_to(b);
        (is_mixed || a.name != b.name, worst.max(link), total + link as u32)
    })
}
