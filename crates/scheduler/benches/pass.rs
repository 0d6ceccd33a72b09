//! How long the scheduler takes over one event, with 100,000 jobs waiting for 1,000 full nodes.
#![expect(clippy::print_stdout, clippy::unwrap_used)]

mod cluster;

use std::process::ExitCode;
use std::sync::Arc;
use std::time::Instant;

use cluster::Cluster;
use fastrand::Rng;
use trainyard_model::node::NodeMode;
use trainyard_model::{Amounts, Duration, JobId, Needs, NodeName, SchedulingSpec, Size, Timestamp};

const NODES: usize = 1000;
const QUEUED: usize = 100_000;
const EVENTS: usize = 2000;
const TARGET: std::time::Duration = std::time::Duration::from_millis(1);

/// One of 50 owners and 51 shapes, mostly with a time limit of its own. With `preemption` half of the ordinary jobs are
/// preemptible, which doubles the shapes.
fn scheduling(random: &mut Rng, preemption: bool) -> SchedulingSpec {
    let mut pick = |choices: &[u16]| *random.choice(choices).unwrap();
    let gpus = pick(&[1, 1, 1, 1, 2, 2, 4, 8, 8]);
    let cpus = pick(&[1, 4, 8]);
    let memory = pick(&[0, 32, 64]);
    let gigabytes = |size: u16| (size > 0).then_some(Size(u64::from(size) << 30));
    let vram = gigabytes(pick(&[0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 8, 12, 16, 24, 40])).filter(|_| gpus == 1);
    let amounts = Amounts { gpus, vram, cpus: cpus.into(), memory: gigabytes(memory).filter(|_| vram.is_none()) };
    let owner = format!("user{}", random.u8(..50));
    let is_urgent = random.u8(..50) == 0;
    SchedulingSpec {
        owner,
        priority: is_urgent.into(),
        needs: Needs { amounts, is_preemptible: preemption && !is_urgent && random.bool(), ..Needs::default() },
        span: (random.u8(..4) > 0).then(|| Duration::from_secs(random.u64(600..48 * 3600))),
        ..SchedulingSpec::default()
    }
}

fn main() -> ExitCode {
    let is_met = [false, true].map(measure) == [true; 2];
    println!("The 99th percentile of a pass is {}within the target of {TARGET:?}.", if is_met { "" } else { "NOT " });
    if is_met { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

/// Has each of the jobs expect its first checkpoint in ten minutes, so that displacements stay under way.
fn expect_saves(cluster: &mut Cluster, started: &[JobId], now: Timestamp) {
    for &job in started {
        cluster.alter(job, now, |allocation| allocation.work.saves.interval = Some(Duration::from_secs(600)));
    }
}

/// Returns whether the target is met.
fn measure(preemption: bool) -> bool {
    let mut cluster = Cluster::new(NODES);
    let mut random = Rng::with_seed(1);
    let mut ids = (1..).map(JobId);
    let mut now = Timestamp(0);
    let mut running = Vec::new();
    while cluster.waiting.len() < QUEUED {
        for job in ids.by_ref().take(1000) {
            cluster.submit(job, scheduling(&mut random, preemption));
        }
        running.extend(cluster.pass(now));
    }
    println!(
        "{} jobs wait and {} run on {NODES} nodes{}. From one event until no more starts:",
        cluster.waiting.len(),
        running.len(),
        if preemption { ", half of them preemptible" } else { "" }
    );

    if preemption {
        expect_saves(&mut cluster, &running, now);
    }
    let kinds = ["a job ends", "a job is submitted", "a node reports", "a node is drained or resumed"];
    let mut times = kinds.map(|_| Vec::new());
    let mut passes = Vec::new();
    for kind in (0..kinds.len()).cycle().take(EVENTS * kinds.len()) {
        now = now + Duration::from_secs(1);
        let (next, node) = (
            scheduling(&mut random, preemption),
            NodeName(format!("node{:04}", random.usize(..if kind == 3 { 10 } else { NODES }))),
        );
        let began = Instant::now();
        match kind {
            0 => {
                let displaced = cluster.displaced.pop().and_then(|job| running.iter().position(|&it| it == job));
                cluster.finish(running.swap_remove(displaced.unwrap_or_else(|| random.usize(..running.len()))), now);
            }
            1 => cluster.submit(ids.next().unwrap(), next),
            _ => {
                let state = cluster.nodes.get_mut(&node).unwrap();
                state.node = Arc::new(Arc::unwrap_or_clone(Arc::clone(&state.node)));
                state.mode =
                    if (kind == 3) == (state.mode == NodeMode::Open) { NodeMode::Drained } else { NodeMode::Open };
                cluster.scheduler.set_node(state.clone(), now);
            }
        }
        let known = running.len();
        loop {
            let pass_began = Instant::now();
            let started = cluster.pass(now);
            passes.push(pass_began.elapsed());
            if started.is_empty() {
                break;
            }
            running.extend(started);
        }
        times[kind].push(began.elapsed());
        if preemption {
            expect_saves(&mut cluster, &running[known..], now);
        }
    }

    for (kind, times) in kinds.into_iter().zip(times) {
        report(kind, times);
    }
    report("one pass of these", passes) < TARGET
}

/// Returns the 99th percentile.
fn report(name: &str, mut times: Vec<std::time::Duration>) -> std::time::Duration {
    times.sort_unstable();
    let [median, high, most] = [times.len() / 2, times.len() * 99 / 100, times.len() - 1].map(|at| times[at]);
    println!("  {name:29} median {median:>9.1?}   99th percentile {high:>9.1?}   most {most:>9.1?}");
    high
}
