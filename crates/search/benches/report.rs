//! How long early stopping takes over one report, with 1,000 runs training and 10,000 that have succeeded.
#![expect(clippy::print_stdout, clippy::cast_precision_loss)]

use std::process::ExitCode;
use std::time::{Duration, Instant};

use fastrand::Rng;
use trainyard_model::JobId;
use trainyard_model::curve::GoalCurve;
use trainyard_model::metrics::Number;
use trainyard_model::spec::Direction;
use trainyard_search::stopping::{EarlyStopping, RunStatus};

const TRAINING: usize = 1000;
const SUCCEEDED: usize = 10_000;
const REPORTS: usize = 20_000;
const LENGTH: u64 = 10_000;
const STEPS_PER_REPORT: u64 = 100;
const TARGET: Duration = Duration::from_millis(1);

struct Run {
    job: JobId,
    floor: f64,
    curve: GoalCurve,
}

impl Run {
    fn report(&mut self, random: &mut Rng) -> RunStatus {
        let step = self.curve.step().unwrap_or(0) + STEPS_PER_REPORT;
        let loss = self.floor + 100.0 / step as f64 + 0.01 * random.f64();
        self.curve.push(step, Number(loss), Direction::Lower);
        if step < LENGTH { RunStatus::Training } else { RunStatus::Succeeded }
    }
}

/// The time of each report, the shortest first. A run that ends is replaced by a new one.
fn measure(length: Option<u64>) -> Vec<Duration> {
    let mut policy = EarlyStopping::new(Direction::Lower, None, 20_000);
    let mut random = Rng::with_seed(1);
    let mut last_id = 0;
    let mut start = |floor: f64| {
        last_id += 1;
        Run { job: JobId(last_id), floor, curve: GoalCurve { points: Vec::new(), length } }
    };
    for _ in 0..SUCCEEDED {
        let mut run = start(random.f64());
        while run.report(&mut random) == RunStatus::Training {}
        policy.record(run.job, &run.curve, RunStatus::Succeeded);
    }
    // These are good enough to be found at every checkpoint, as in a search that has learned where to look.
    let mut runs: Vec<Run> = (0..TRAINING).map(|_| start(0.02 * random.f64())).collect();
    for run in &mut runs {
        (0..random.u64(1..LENGTH / STEPS_PER_REPORT)).for_each(|_| _ = run.report(&mut random));
        policy.record(run.job, &run.curve, RunStatus::Training);
    }

    let mut times = Vec::new();
    for _ in 0..REPORTS {
        let run = &mut runs[random.usize(..TRAINING)];
        let status = run.report(&mut random);
        let began = Instant::now();
        policy.record(run.job, &run.curve, status);
        let stops = policy.decide();
        times.push(began.elapsed());

        let succeeded = (status == RunStatus::Succeeded).then_some(run.job);
        for job in stops.iter().map(|stop| stop.job).chain(succeeded) {
            runs.retain(|run| run.job != job);
            runs.push(start(0.02 * random.f64()));
        }
    }
    times.sort_unstable();
    times
}

fn main() -> ExitCode {
    println!("One report and its decision, with {TRAINING} runs training and {SUCCEEDED} ended (limit {TARGET:?}):");
    let mut verdict = ExitCode::SUCCESS;
    for (name, length) in [("known lengths", Some(LENGTH)), ("unknown lengths", None)] {
        let times = measure(length);
        let [median, p99, most] = [REPORTS / 2, REPORTS * 99 / 100, REPORTS - 1].map(|index| times[index]);
        println!("  {name:16} median {median:9.1?}   99th percentile {p99:9.1?}   most {most:9.1?}");
        if p99 >= TARGET {
            verdict = ExitCode::FAILURE;
        }
    }
    verdict
}
