//! The real server, store, scheduler and reconciler, among simulated clocks, networks, users and supervisors.
//!
//! A seed decides all that happens. `TRAINYARD_SEEDS=0..100000` names the seeds to run, and a single one is also told
//! step by step.

mod agenda;
mod head;
mod machine;
mod node;
mod supervisor;
mod users;
mod witness;
mod world;

use std::collections::BTreeSet;
use std::panic::catch_unwind;

use trainyard_model::job::Job;
use world::World;

#[test]
fn the_promises_hold_under_every_fault() {
    let given = std::env::var("TRAINYARD_SEEDS").unwrap_or("0..300".into());
    let ends: Vec<u64> = given.split("..").map(|end| end.parse().unwrap()).collect();
    let seeds = ends[0]..ends.get(1).copied().unwrap_or(ends[0] + 1);
    let fails = |&seed: &u64| catch_unwind(|| World::play(seed, ends.len() == 1)).is_err();
    #[expect(clippy::print_stderr)]
    let failed: Vec<_> = seeds.filter(fails).inspect(|seed| eprintln!("that was seed {seed}")).take(5).collect();
    assert!(failed.is_empty(), "the seeds {failed:?} fail; TRAINYARD_SEEDS={} tells the first", failed[0]);
}

/// Each has shown a fault that the first few hundred miss. A change to what is drawn makes other runs of them.
#[test]
fn the_promises_hold_where_they_once_broke() {
    [428, 2007, 24_335, 36_570, 88_173].into_iter().for_each(|seed| drop(World::play(seed, false)));
}

#[test]
fn a_seed_always_plays_out_alike_and_a_few_reach_every_kind_of_end() {
    let play = || (0..20).flat_map(|seed| World::play(seed, false)).collect::<Vec<_>>();
    let jobs = play();
    assert!(jobs == play());
    let states: BTreeSet<_> = jobs.iter().map(|job| job.state().name().as_str()).collect();
    let failures = jobs.iter().flat_map(Job::attempts).filter_map(trainyard_model::job::Attempt::failure);
    let kinds: BTreeSet<_> = failures.map(|failure| failure.kind.to_string()).collect();
    assert_eq!(states, ["cancelled", "failed", "succeeded"].into());
    assert_eq!(kinds, ["exit", "lost", "node_stopped", "timeout", "wait_timeout"].map(String::from).into());
}
