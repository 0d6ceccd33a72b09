//! The benchmark of what a report costs the engine while 1,000 trials run. It is here because the engine is private.

use std::sync::Arc;
use std::time::{Duration, Instant};

use serde_json::json;
use trainyard_model::JobId;
use trainyard_model::sync::{AttemptReport, Report};

use super::fake_agent::{FakeAgent, record_goal};
use super::harness::{START_OF_TEST, open_engine, submission};
use crate::engine::{Engine, views};
use crate::store::faulty::FaultyDatabase;

const TRIALS: u32 = 1000;
const LENGTH: u64 = 100;
const WARM_UP: usize = 3000;
const REPORTS: usize = 2000;
const LIMIT: Duration = Duration::from_millis(1);

/// The engine's times for reports that each bring one new point.
#[derive(Default)]
struct Times {
    /// The report has changed no job's record.
    plain: Vec<Duration>,
    /// A trial has lost, or its start is confirmed. That takes a commit.
    recorded: Vec<Duration>,
    /// A trial has ended, and the next has been drawn and placed.
    replacing: Vec<Duration>,
}

/// Adds the time that the engine has taken, without the agent's answer to its orders.
fn sync(engine: &mut Engine, agent: &mut FakeAgent, times: &mut Times) {
    // A remote agent's report is parsed anew, and shares no memory with the last.
    let report: Report = serde_json::from_slice(&serde_json::to_vec(&agent.report()).unwrap()).unwrap();
    let began = Instant::now();
    engine.take_report(report, None, START_OF_TEST).unwrap();
    let changes = engine.schedule_and_commit(START_OF_TEST).unwrap();
    let orders = views::orders(engine.view(START_OF_TEST), &agent.node.name).unwrap().orders;
    let time = began.elapsed();
    match (changes.jobs.is_empty(), orders.start.is_empty()) {
        (true, _) => times.plain.push(time),
        (false, true) => times.recorded.push(time),
        (false, false) => times.replacing.push(time),
    }
    agent.apply_orders(orders, START_OF_TEST);
}

/// Adds so many points to the curve of a job whose values are as good as its id makes them.
#[expect(clippy::cast_precision_loss)]
fn train(report: &mut AttemptReport, job: JobId, steps: u64) {
    let done = report.reading.goal.as_ref().and_then(|curve| curve.step()).unwrap_or(0);
    let cost = f64::from(job.0 * 7919 % 1000);
    for step in done + 1..=LENGTH.min(done + steps) {
        record_goal(report, step, LENGTH, cost + 1.0 / step as f64);
        Arc::make_mut(&mut report.reading).progress.eta_s = Some((LENGTH - step) * 60);
    }
}

fn report_times(nodes: u32) -> Times {
    let mut times = Times::default();
    let mut engine = open_engine(&FaultyDatabase::new(false), None, START_OF_TEST);
    let mut agents: Vec<_> = (0..nodes).map(|number| FakeAgent::new(&format!("n{number}"), 0)).collect();
    for agent in &mut agents {
        agent.node.settings.max_parallel = (TRIALS / nodes) as usize;
        agent.node.cores = TRIALS;
        sync(&mut engine, agent, &mut times);
    }
    let keys = json!({
        "shell": "train {{lr}}", "gpus": 0, "search": { "lr": "log(1e-5,1)" }, "trials": 10 * TRIALS,
        "goal": "min:loss", "early_stop": true,
    });
    engine.submit(submission("ada", keys), START_OF_TEST).unwrap();

    let mut random = fastrand::Rng::with_seed(0);
    for round in 0..WARM_UP + REPORTS {
        if round == WARM_UP {
            times = Times::default();
        }
        let agent = &mut agents[round % nodes as usize];
        let jobs: Vec<JobId> = agent.running_jobs().collect();
        for &job in &jobs {
            let report = agent.running(job).unwrap();
            if report.reading.goal.is_none() {
                train(report, job, random.u64(1..LENGTH / 10));
            }
        }
        if let Some(job) = random.choice(jobs) {
            train(agent.running(job).unwrap(), job, 1);
        }
        sync(&mut engine, agent, &mut times);
    }
    assert!(engine.jobs.active().len() >= TRIALS as usize);
    times
}

/// Prints the spread of `times`, and returns their median.
#[expect(clippy::print_stdout)]
fn summarize(what: &str, mut times: Vec<Duration>) -> Duration {
    times.sort_unstable();
    let [median, p90] = [2, 10].map(|part| times[times.len() - times.len() / part]);
    println!("{} {what}: median {median:.2?}, 90th percentile {p90:.2?}", times.len());
    median
}

#[test]
#[ignore = "a benchmark: scripts/bench tuning"]
fn a_report_is_cheap_beside_a_thousand_running_trials() {
    let mut slowest = Duration::ZERO;
    for nodes in [125, 1] {
        let Times { plain, recorded, replacing } = report_times(nodes);
        slowest = slowest.max(summarize(&format!("reports of {} trials", TRIALS / nodes), plain));
        summarize("that change a job's record", recorded);
        summarize("that replace a trial", replacing);
    }
    assert!(slowest < LIMIT);
}
