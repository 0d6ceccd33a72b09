//! The simulated week with a tenth of its jobs urgent: without preemption, with stops at once, and at checkpoints.
#![expect(clippy::print_stdout, clippy::unwrap_used, clippy::cast_precision_loss, clippy::cast_possible_truncation)]

mod cluster;
mod workload;

use std::collections::BTreeSet;
use std::process::ExitCode;

use cluster::Cluster;
use fastrand::Rng;
use trainyard_model::saves::{SavePhase, Saves};
use trainyard_model::{Duration, JobId, Limits, SchedulingSpec, Timestamp};
use workload::{HOUR, Job, LOAD, NODES, SEEDS, WEEK, workload};

const MINUTE: i64 = HOUR / 60;
/// From the stop signal until the cards are free.
const STOP_TIME: i64 = MINUTE / 6;
/// A resumed job takes this long to get back to its first step.
const RESTART_TIME: i64 = MINUTE;
const OWNERS: u8 = 10;

/// A job of the week. None saves on its stop signal.
struct Run {
    job: Job,
    is_urgent: bool,
    /// The time between two checkpoints varies by a twentieth of this.
    interval: i64,
    /// The work that is in its last checkpoint.
    saved: i64,
    /// The scheduler knows the job's interval only from its own checkpoints.
    seen_interval: Option<Duration>,
    lost: Option<Duration>,
    first_start: Option<i64>,
    started: i64,
    /// When the work since the last checkpoint began.
    working_since: i64,
    /// This tells the events of an attempt that was displaced from those of the next.
    displacements: u32,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Event {
    Ends,
    HasStopped,
    Saves,
    Arrives,
}

/// GPU time counts only within the week.
#[derive(Default)]
struct Totals {
    useful: i64,
    repeated: i64,
    restarting: i64,
    urgent_waits: Vec<i64>,
    /// From the submit of each other job to its end, less its own run time.
    other_delays: Vec<i64>,
    displacements: u32,
    most_displacements: u32,
}

struct Week<'a> {
    cluster: Cluster,
    runs: Vec<Run>,
    events: BTreeSet<(i64, Event, u32, u32)>,
    random: Rng,
    totals: &'a mut Totals,
}

fn duration(milliseconds: i64) -> Duration {
    Timestamp(milliseconds).since(Timestamp(0))
}

impl Run {
    fn gpu_time(&self, from: i64, to: i64) -> i64 {
        (to.min(WEEK) - from).max(0) * i64::from(self.job.scheduling.needs.amounts.gpus)
    }
}

impl Week<'_> {
    /// Without `checkpoint_wait` no job is preemptible. After the week nothing more arrives, and the queue runs dry.
    fn play(seed: u64, checkpoint_wait: Option<Duration>, totals: &mut Totals) {
        let mut random = Rng::with_seed(!seed);
        let run = |mut job: Job| {
            let is_urgent = random.u8(..10) == 0;
            job.scheduling.priority = is_urgent.into();
            job.scheduling.needs.is_preemptible = !is_urgent && checkpoint_wait.is_some();
            Run {
                job,
                is_urgent,
                interval: random.i64(10 * MINUTE..=HOUR),
                saved: 0,
                seen_interval: None,
                lost: None,
                first_start: None,
                started: 0,
                working_since: 0,
                displacements: 0,
            }
        };
        let runs: Vec<_> = workload(seed, OWNERS).into_iter().map(run).collect();
        let events = (0..).zip(&runs).map(|(id, run)| (run.job.arrives, Event::Arrives, id, 0)).collect();
        let mut week = Week { cluster: Cluster::new(NODES), runs, events, random, totals };
        week.cluster.scheduler.set_limits(Limits { checkpoint_wait, ..Limits::default() });
        while let Some(&(next, ..)) = week.events.first() {
            let now = week.cluster.scheduler.next_pass().map_or(next, |due| due.0.min(next));
            if now == next {
                let (_, event, id, attempt) = week.events.pop_first().unwrap();
                if attempt == week.runs[id as usize].displacements {
                    week.handle(event, id, now);
                }
            }
            week.schedule(now);
            assert!(now < 3 * WEEK, "the queue never runs dry");
            assert!(week.cluster.scheduler.next_pass().is_none_or(|due| due.0 > now), "a pass is always due");
        }
        assert!(week.cluster.waiting.is_empty(), "some jobs never start");
    }

    fn handle(&mut self, event: Event, id: u32, now: i64) {
        let run = &mut self.runs[id as usize];
        match event {
            Event::Arrives => self.cluster.submit(JobId(id), run.job.scheduling.clone()),
            Event::Saves => {
                self.totals.useful += run.gpu_time(run.working_since, now);
                run.saved += now - run.working_since;
                run.seen_interval = Some(duration(now - run.working_since));
                run.working_since = now;
                let last = Some(duration(now - run.started));
                let saves = Saves { last, interval: run.seen_interval, phase: SavePhase::Working };
                self.cluster.alter(JobId(id), Timestamp(now), |allocation| allocation.work.saves = saves);
                self.work_on(id);
            }
            Event::Ends => {
                self.totals.useful += run.gpu_time(run.working_since, now);
                if !run.is_urgent {
                    self.totals.other_delays.push(now - run.job.arrives - run.job.runs);
                }
                self.cluster.finish(JobId(id), Timestamp(now));
            }
            Event::HasStopped => {
                let mut scheduling = SchedulingSpec::clone(&run.job.scheduling);
                let node = self.cluster.placed[&JobId(id)].clone();
                let allocations = &self.cluster.nodes[&node].allocations;
                scheduling.needs.is_returning =
                    allocations.iter().any(|it| it.job == Some(JobId(id)) && it.loan.is_none());
                scheduling.needs.earlier_node = Some(node);
                self.cluster.finish(JobId(id), Timestamp(now));
                self.cluster.submit(JobId(id), scheduling);
            }
        }
    }

    /// Schedules the job's next checkpoint, or its end.
    fn work_on(&mut self, id: u32) {
        let run = &self.runs[id as usize];
        let next_save = run.interval + self.random.i64(-run.interval / 20..=run.interval / 20);
        let (time, event) = (run.job.runs - run.saved, Event::Ends).min((next_save, Event::Saves));
        self.events.insert((run.working_since + time, event, id, run.displacements));
    }

    fn schedule(&mut self, now: i64) {
        loop {
            let started = self.cluster.pass(Timestamp(now));
            for &JobId(id) in &started {
                self.start(id, now);
            }
            for JobId(id) in std::mem::take(&mut self.cluster.displaced) {
                let run = &mut self.runs[id as usize];
                self.totals.repeated += run.gpu_time(run.working_since, now);
                run.lost = Some(duration(now - run.working_since));
                run.displacements += 1;
                self.totals.displacements += 1;
                assert!(run.displacements < 100, "job {id} is thrashed");
                self.totals.most_displacements = self.totals.most_displacements.max(run.displacements);
                self.events.insert((now + STOP_TIME, Event::HasStopped, id, run.displacements));
            }
            if started.is_empty() {
                return;
            }
        }
    }

    fn start(&mut self, id: u32, now: i64) {
        let run = &mut self.runs[id as usize];
        run.started = now;
        run.working_since = now;
        if run.first_start.replace(now).is_some() {
            run.working_since += RESTART_TIME;
            self.totals.restarting += run.gpu_time(now, run.working_since);
        } else if run.is_urgent {
            self.totals.urgent_waits.push(now - run.job.arrives);
        }
        self.cluster.alter(JobId(id), Timestamp(now), |allocation| {
            allocation.work.saves.interval = run.seen_interval;
            allocation.work.lost_to_preemption = run.lost;
        });
        self.work_on(id);
    }
}

/// The figures that the targets concern.
struct Outcome {
    useful_percent: f64,
    repeated_hours: f64,
    urgent_p95: f64,
}

/// Returns the mean and the 95th percentile, in hours.
fn mean_and_p95(times: &mut [i64]) -> (f64, f64) {
    times.sort_unstable();
    let mean = times.iter().sum::<i64>() as f64 / times.len() as f64;
    (mean / HOUR as f64, times[times.len() * 95 / 100] as f64 / HOUR as f64)
}

fn report(name: &str, checkpoint_wait: Option<Duration>) -> Outcome {
    let mut totals = Totals::default();
    for seed in 0..SEEDS {
        Week::play(seed, checkpoint_wait, &mut totals);
    }
    let hours_a_week = |time: i64| time as f64 / HOUR as f64 / SEEDS as f64;
    let useful_percent = 100.0 * totals.useful as f64 / (WEEK as f64 * (8 * NODES) as f64 * SEEDS as f64);
    let repeated_hours = hours_a_week(totals.repeated);
    let (urgent_mean, urgent_p95) = mean_and_p95(&mut totals.urgent_waits);
    let (other_mean, other_p95) = mean_and_p95(&mut totals.other_delays);
    println!(
        "{name:18}{urgent_mean:6.2} /{urgent_p95:5.2}   {other_mean:5.1} /{other_p95:5.1}   {useful_percent:6.1}%   \
         {repeated_hours:8.1}   {:8.1}   {:5} /{:3}",
        hours_a_week(totals.restarting),
        u64::from(totals.displacements) / SEEDS,
        totals.most_displacements,
    );
    Outcome { useful_percent, repeated_hours, urgent_p95 }
}

fn main() -> ExitCode {
    println!("{SEEDS} weeks on {NODES} nodes at a load of {LOAD}. Waits are in hours: the mean / the 95th percentile.");
    println!("Repeated work and restarts are in GPU hours a week. Stops are those of a week / the most of one job.");
    println!("{:18} urgent wait    other wait    useful   repeated   restarts        stops", "");
    let without = report("no preemption", None);
    let at_once = report("stopping at once", Some(Duration::ZERO));
    let ours = report("at a checkpoint", Some(Limits::DEFAULT_CHECKPOINT_WAIT));

    let repeated = ours.repeated_hours / at_once.repeated_hours;
    let wait = ours.urgent_p95 / without.urgent_p95;
    let points_lost = without.useful_percent - ours.useful_percent;
    println!("It repeats {repeated:.2} of the work that stopping at once does (target: at most 0.20).");
    println!("Urgent jobs wait {wait:.2} as long as without preemption (target: at most 0.33).");
    println!("It loses {points_lost:.2} points of useful GPU time (target: under 1).");
    if repeated <= 0.2 && wait <= 1.0 / 3.0 && points_lost < 1.0 { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
