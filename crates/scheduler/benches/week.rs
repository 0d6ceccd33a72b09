//! A simulated week of a busy lab, under this scheduler and under two plain rules.
#![expect(clippy::print_stdout, clippy::unwrap_used, clippy::cast_precision_loss, clippy::cast_possible_truncation)]

mod cluster;
mod workload;

use std::collections::BTreeSet;

use cluster::Cluster;
use trainyard_model::{JobId, SchedulingSpec, Timestamp};
use workload::{HOUR, Job, LOAD, NODES, SEEDS, SIZES, WEEK, workload};

/// Jobs are known by their indices in the workload.
trait Policy {
    fn submit(&mut self, job: u32, scheduling: &SchedulingSpec);
    fn finish(&mut self, job: u32, now: i64);
    fn pass(&mut self, now: i64) -> Vec<u32>;
}

impl Policy for Cluster {
    fn submit(&mut self, job: u32, scheduling: &SchedulingSpec) {
        self.submit(JobId(job), scheduling.clone());
    }

    fn finish(&mut self, job: u32, now: i64) {
        self.finish(JobId(job), Timestamp(now));
    }

    fn pass(&mut self, now: i64) -> Vec<u32> {
        self.pass(Timestamp(now)).into_iter().map(|job| job.0).collect()
    }
}

/// In order of arrival, each job to the fullest node that has room for it.
struct Plain {
    /// Whether a job that fits may pass one that does not.
    is_greedy: bool,
    free: [u16; NODES],
    waiting: Vec<(u32, u16)>,
    running: Vec<(u32, u16, usize)>,
}

impl Policy for Plain {
    fn submit(&mut self, job: u32, scheduling: &SchedulingSpec) {
        self.waiting.push((job, scheduling.needs.amounts.gpus));
    }

    fn finish(&mut self, job: u32, _: i64) {
        let (_, gpus, node) = self.running.extract_if(.., |it| it.0 == job).next().unwrap();
        self.free[node] += gpus;
    }

    fn pass(&mut self, _: i64) -> Vec<u32> {
        let mut is_blocked = false;
        let starts = |&mut (job, gpus): &mut (u32, u16)| {
            let node =
                (0..NODES).filter(|&node| !is_blocked && self.free[node] >= gpus).min_by_key(|&node| self.free[node]);
            is_blocked |= node.is_none() && !self.is_greedy;
            node.inspect(|&node| {
                self.free[node] -= gpus;
                self.running.push((job, gpus, node));
            })
            .is_some()
        };
        self.waiting.extract_if(.., starts).map(|(job, _)| job).collect()
    }
}

/// When each job starts. After the week nothing more arrives, and the queue runs dry.
fn simulate(jobs: &[Job], policy: &mut dyn Policy) -> Vec<i64> {
    let mut events: BTreeSet<_> = (0..).zip(jobs).map(|(id, job)| (job.arrives, true, id)).collect();
    let mut starts = vec![0; jobs.len()];
    while let Some((now, is_arrival, id)) = events.pop_first() {
        if is_arrival {
            policy.submit(id, &jobs[id as usize].scheduling);
        } else {
            policy.finish(id, now);
        }
        for id in policy.pass(now) {
            starts[id as usize] = now;
            events.insert((now + jobs[id as usize].runs, false, id));
        }
    }
    starts
}

fn report(name: &str, owners: u8, new_policy: impl Fn() -> Box<dyn Policy>) {
    let mut busy = 0;
    let mut waits = Vec::new();
    for jobs in (0..SEEDS).map(|seed| workload(seed, owners)) {
        for (job, start) in jobs.iter().zip(simulate(&jobs, &mut *new_policy())) {
            let gpus = job.scheduling.needs.amounts.gpus;
            busy += ((start + job.runs).min(WEEK) - start).max(0) * i64::from(gpus);
            waits.push(((start - job.arrives) as f64 / HOUR as f64, gpus));
        }
    }
    waits.sort_by(|a, b| a.0.total_cmp(&b.0));
    let summary = |sizes: &[u16]| {
        let hours: Vec<_> = waits.iter().filter(|(_, gpus)| sizes.contains(gpus)).map(|&(hours, _)| hours).collect();
        format!("{:5.1} /{:5.1}", hours.iter().sum::<f64>() / hours.len() as f64, hours[hours.len() * 95 / 100])
    };
    let used = 100.0 * busy as f64 / (WEEK as f64 * (8 * NODES) as f64 * SEEDS as f64);
    println!(
        "{name:24}{used:6.1}%   {}   {}   {}   {}",
        summary(&SIZES),
        summary(&[1]),
        summary(&[2, 4]),
        summary(&[8])
    );
}

fn main() {
    let plain = |is_greedy| Box::new(Plain { is_greedy, free: [8; NODES], waiting: vec![], running: vec![] });
    println!("{SEEDS} weeks on {NODES} nodes at a load of {LOAD}. Waits are in hours: the mean / the 95th percentile.");
    println!("{:24}GPU use   {:>12}   {:>12}   {:>12}   {:>12}", "", "all jobs", "1 GPU", "2 and 4", "8 GPUs");
    // The plain rules know no owners. Among ten, fair share puts those who have run large jobs further back.
    report("trainyard, one owner", 1, || Box::new(Cluster::new(NODES)));
    report("trainyard, ten owners", 10, || Box::new(Cluster::new(NODES)));
    report("first in, first out", 1, || plain(false));
    report("greedy filling", 1, || plain(true));
}
