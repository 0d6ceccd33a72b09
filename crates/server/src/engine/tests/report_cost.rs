//! The benchmark of what a report costs the engine while 1,000 trials run. It is here because the engine is private.

use std::time::{Duration, Instant};

use serde_json::json;
use trainyard_model::JobId;
use trainyard_model::sync::Report;

use super::fake_agent::{FakeAgent, record_goal};
use super::harness::{START_OF_TEST, open_engine, submission};
use crate::engine::{Engine, views};
use crate::store::faulty::FaultyDatabase;

const TRIALS: u32 = 1000;
const STEPS: u64 = 80;
const LIMIT: Duration = Duration::from_millis(1);

/// Returns the time that the engine has taken, without the agent's answer to its orders.
fn sync(engine: &mut Engine, agent: &mut FakeAgent) -> Duration {
    // A remote agent's report is parsed anew, and shares no memory with the last.
    let report: Report = serde_json::from_value(json!(agent.report())).unwrap();
    let began = Instant::now();
    engine.take_report(report, None, START_OF_TEST).unwrap();
    engine.schedule_and_commit(START_OF_TEST).unwrap();
    let orders = views::orders(engine.view(START_OF_TEST), &agent.node.name).unwrap().orders;
    let time = began.elapsed();
    agent.apply_orders(orders, START_OF_TEST);
    time
}

/// Returns the times of reports that each bring one new point, in order of their length.
#[expect(clippy::cast_precision_loss)]
fn report_times(nodes: u32) -> Vec<Duration> {
    let mut engine = open_engine(&FaultyDatabase::new(false), None, START_OF_TEST);
    let mut agents: Vec<_> = (0..nodes).map(|number| FakeAgent::new(&format!("n{number}"), 0)).collect();
    for agent in &mut agents {
        agent.node.settings.max_parallel = (TRIALS / nodes) as usize;
        agent.node.cores = TRIALS;
        sync(&mut engine, agent);
    }
    let keys = json!({
        "shell": "train {{lr}}", "gpus": 0, "search": { "lr": "log(1e-5,1)" }, "trials": 10 * TRIALS,
        "goal": "min:loss", "early_stop": true,
    });
    engine.submit(submission("ada", keys), START_OF_TEST).unwrap();

    let mut random = fastrand::Rng::with_seed(0);
    let mut times = Vec::new();
    for round in 0..2000 {
        let agent = &mut agents[round % nodes as usize];
        let jobs: Vec<JobId> = agent.running_jobs().collect();
        if let Some(job) = random.choice(jobs) {
            let report = agent.running(job).unwrap();
            let step = report.reading.goal.as_ref().and_then(|curve| curve.step()).unwrap_or(0);
            // A run is first heard of with a part of its curve, as if it had been running for a while.
            for step in step + 1..=if step == 0 { random.u64(1..STEPS) } else { step + 1 } {
                record_goal(report, step, 100, f64::from(job.0 * 7919 % 1000) + 1.0 / step as f64);
            }
        }
        let time = sync(&mut engine, agent);
        if round >= 1000 {
            times.push(time);
        }
    }
    assert!(engine.jobs.active().len() >= TRIALS as usize);
    times.sort_unstable();
    times
}

#[test]
#[ignore = "a benchmark: scripts/bench tuning"]
#[expect(clippy::print_stdout)]
fn a_report_is_cheap_beside_a_thousand_running_trials() {
    let mut slowest = Duration::ZERO;
    for nodes in [125, 1] {
        let times = report_times(nodes);
        let [median, p90] = [2, 10].map(|part| times[times.len() - times.len() / part]);
        println!("{TRIALS} trials on {nodes} nodes: median {median:.0?}, 90th percentile {p90:.0?}");
        slowest = slowest.max(median);
    }
    assert!(slowest < LIMIT);
}
