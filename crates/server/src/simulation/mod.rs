//! The real server, store, scheduler, reconciler and executors, among simulated clocks, networks, users, supervisors
//! and clusters.
//!
//! A seed decides all that happens. `TRAINYARD_SEEDS=0..100000` names the seeds to run, and a single one is also
//! printed step by step.

mod checker;
mod cluster;
mod divergence;
mod machine;
mod making_way;
mod node;
mod server;
mod supervisor;
mod timeline;
mod tuning;
mod users;
mod world;

use std::collections::BTreeSet;
use std::panic::catch_unwind;

use trainyard_model::job::{Attempt, Job};
use world::{World, has_cluster, has_making_way, has_tuning};

const MAX_FAILURES_SHOWN: usize = 5;

#[test]
#[expect(clippy::print_stderr)]
fn the_promises_hold_under_every_fault() {
    let given = std::env::var("TRAINYARD_SEEDS").unwrap_or("0..300".into());
    let bounds: Vec<u64> = given.split("..").map(|bound| bound.parse().unwrap()).collect();
    let mut failed = Vec::new();
    for seed in bounds[0]..bounds.get(1).copied().unwrap_or(bounds[0] + 1) {
        if failed.len() < MAX_FAILURES_SHOWN && catch_unwind(|| World::play(seed, bounds.len() == 1)).is_err() {
            eprintln!("that was seed {seed}");
            failed.push(seed);
        }
    }
    assert!(failed.is_empty(), "the seeds {failed:?} fail; TRAINYARD_SEEDS={} tells the first", failed[0]);
}

/// Each has shown a fault that the first few hundred miss. A change to what is drawn makes other runs of them.
#[test]
fn the_promises_hold_where_they_once_broke() {
    for seed in [428, 2007, 17_243, 24_335, 36_570, 88_173] {
        assert!(!has_cluster(seed), "this seed was found in a run without a cluster");
        World::play(seed, false);
    }
}

#[test]
fn the_promises_hold_where_they_once_broke_on_a_cluster() {
    // The login node loses an ending that the server has, and then reports the attempt as withdrawn.
    let ending_forgotten = [3091, 3349, 4717, 4888, 6310];
    // It loses the ending of a failed preparation, and keeps the spec from which it could submit the attempt.
    let never_granted = [5263];
    // `sbatch` refuses an attempt for good, while the job of an earlier call without an answer is running.
    let refused_while_running = [9304];
    for seed in [ending_forgotten.as_slice(), &never_granted, &refused_while_running].concat() {
        assert!(has_cluster(seed), "this seed was found in a run with a cluster");
        World::play(seed, false);
    }
}

/// Plays the seeds twice, and returns the kinds of failure that their attempts have had.
fn failures_in_repeatable_runs(seeds: &[u64]) -> BTreeSet<String> {
    let play = || seeds.iter().flat_map(|&seed| World::play(seed, false)).collect::<Vec<_>>();
    let jobs = play();
    assert!(jobs == play());
    let states: BTreeSet<_> = jobs.iter().map(|job| job.state().name().to_string()).collect();
    assert_eq!(Vec::from_iter(states), ["cancelled", "failed", "succeeded"]);
    let failures = jobs.iter().flat_map(Job::attempts).filter_map(Attempt::failure);
    failures.map(|failure| failure.kind.to_string()).collect()
}

#[test]
fn a_seed_always_plays_out_alike_and_a_few_reach_every_kind_of_end() {
    let seeds: Vec<_> =
        (0..40).filter(|&seed| !has_cluster(seed) && !has_tuning(seed) && !has_making_way(seed)).collect();
    let kinds = failures_in_repeatable_runs(&seeds);
    assert_eq!(Vec::from_iter(kinds), ["exit", "lost", "node_stopped", "timeout", "wait_timeout"]);
}

#[test]
fn runs_with_a_cluster_play_out_alike_too_and_reach_its_kinds_of_end() {
    let seeds: Vec<_> =
        (0..80).filter(|&seed| has_cluster(seed) && !has_tuning(seed) && !has_making_way(seed)).collect();
    let kinds = failures_in_repeatable_runs(&seeds);
    for kind in ["host_oom", "lost", "node_failed", "preempted", "sbatch", "timeout"] {
        assert!(kinds.contains(kind), "no attempt has failed as {kind}: {kinds:?}");
    }
}

#[test]
fn runs_with_searches_play_out_alike_too_and_reach_each_kind_of_early_stop() {
    let play = || (0..150).filter(|&seed| has_tuning(seed)).flat_map(|seed| World::play(seed, false)).collect();
    let jobs: Vec<_> = play();
    assert!(jobs == play());
    let kinds: BTreeSet<_> = jobs.iter().filter_map(Job::early_stop).map(|stop| stop.kind.to_string()).collect();
    assert_eq!(Vec::from_iter(kinds), ["budget", "diverged", "outranked"]);
    let mut failures = jobs.iter().flat_map(Job::attempts).filter_map(Attempt::failure);
    assert!(failures.any(|failure| failure.kind.to_string() == "diverged"), "no job was stopped for its loss");
    assert!(jobs.iter().any(|job| !job.drawn.is_empty() && job.attempts().len() > 1));
}

#[test]
fn runs_in_which_jobs_make_way_play_out_alike_too_and_reach_each_stop_and_rescue() {
    let seeds: Vec<_> = (0..200).filter(|&seed| has_making_way(seed) && !has_cluster(seed)).collect();
    let play = || seeds.iter().flat_map(|&seed| World::play(seed, false)).collect();
    let jobs: Vec<_> = play();
    assert!(jobs == play());
    let failures = jobs.iter().flat_map(Job::attempts).filter_map(Attempt::failure);
    let kinds: BTreeSet<_> = failures.map(|failure| failure.kind.to_string()).collect();
    for kind in ["preempted", "requeued", "node_stopped", "hardware", "gpu_oom"] {
        assert!(kinds.contains(kind), "no attempt has failed as {kind}: {kinds:?}");
    }
    let parts = || jobs.iter().flat_map(Job::lead_parts);
    assert!(parts().any(|part| part.was_displaced() && part.loan.is_some()));
    assert!(parts().any(|part| part.new_time_limit.is_some()));
    assert!(jobs.iter().any(|job| !job.stepped_down.is_empty()));
}
