//! Which job goes next, and what it is told while it waits.

use serde_json::json;
use trainyard_model::api::JobsQuery;
use trainyard_model::job::{ExitStatus, Failure, FailurePhase, StateName};
use trainyard_model::{FailureKind, JobId, Limits};

use super::fake_agent::record_exit;
use super::harness::{OWN_NODE, TestQueue, admin, assert_contains, node_name, submission};
use crate::Error;
use crate::engine::views;

#[test]
fn the_user_with_the_least_gpu_time_goes_first_also_after_a_restart() {
    let mut queue = TestQueue::server();
    queue.join("a", 1);
    let first = queue.try_submit("heavy", json!({})).unwrap();
    queue.advance("2s");
    queue.exit(first, 0);
    queue.restart();
    let blocker = queue.start(json!({}));
    let heavy = queue.try_submit("heavy", json!({})).unwrap();
    let light = queue.try_submit("light", json!({})).unwrap();
    let urgent = queue.try_submit("heavy", json!({ "priority": 1 })).unwrap();
    assert_eq!([heavy, light, urgent].map(|id| queue.why(id).place), [Some(3), Some(2), Some(1)]);
    let by_turn = JobsQuery { recent: true, by_turn: true, states: vec![StateName::Queued], ..JobsQuery::default() };
    assert_eq!(views::choose_jobs(queue.view(), &by_turn, &admin()).unwrap().items, [urgent, light, heavy].map(JobId));

    queue.advance("1s");
    let usage = views::usage(queue.view());
    let of_heavy = usage.iter().find(|usage| usage.owner == "heavy").unwrap();
    assert!(of_heavy.gpu_hours * 3600.0 >= 2.0 && of_heavy.waiting == 2 && usage[0].owner == "light", "{usage:#?}");
    for id in [blocker, urgent, light, heavy] {
        assert_eq!(queue.running(), [id]);
        queue.exit(id, 0);
    }
}

#[test]
fn small_jobs_are_packed_and_fill_gaps_without_delaying_a_large_one() {
    let mut queue = TestQueue::server();
    queue.join("a", 8);
    queue.join("b", 8);
    let early = [(); 3].map(|()| queue.start(json!({ "time_limit": "1h" })));
    assert_eq!(early.map(|id| queue.node_of(id)), ["a"; 3]);
    queue.start(json!({ "gpus": 7, "time_limit": "9h" }));

    let large = queue.submit(json!({ "gpus": 8 }));
    let spare = queue.start(json!({}));
    assert_eq!(queue.node_of(spare), "b");
    let stream = [(); 5].map(|()| queue.submit(json!({ "time_limit": "2h" })));
    assert_eq!(
        queue.waiting(stream[0], "kept for job 5, which is first in line and needs 8 GPUs; only a job"),
        "reserved"
    );
    let short = queue.start(json!({ "time_limit": "10m" }));
    assert_eq!(queue.node_of(short), "a");

    let why = queue.why(large);
    let minutes = (why.estimated_start.unwrap().0 - queue.now.0) / 60_000;
    assert!((55..=62).contains(&minutes) && why.place == Some(1), "{why:#?}");
    let by_node: Vec<_> = why.nodes.iter().map(|node| format!("{}  {}", node.node, node.reason.summary)).collect();
    assert_contains(&by_node.join("\n"), "a  needs 8 GPUs, 4 free: GPU 0 runs job 1;");
    assert_contains(&by_node.join("\n"), "b  needs 8 GPUs, 0 free: each of GPUs 0, 1, 2, 3, 4, 5, 6 runs job 4;");

    for id in early.into_iter().chain([short, large]) {
        queue.exit(id, 0);
    }
    assert_eq!(queue.outcome(large), "succeeded 0");
    assert_eq!(queue.job(stream[4]).state, StateName::Running);
}

#[test]
fn cpus_and_memory_are_booked() {
    let mut queue = TestQueue::standalone(0);
    let node = views::node_status(queue.view(), &node_name(OWN_NODE)).unwrap();
    let large = queue.start(json!({ "cpus": node.cpus - 1, "memory": node.memory }));
    let hungry = [queue.submit(json!({ "memory": "1G" })), queue.submit(json!({ "cpus": 2 }))];
    assert_eq!(queue.waiting(hungry[0], "needs 1G of memory, 0B of"), "memory");
    assert_eq!(queue.waiting(hungry[1], "needs 2 CPUs, 1 of"), "cpus");
    let plain = queue.start(json!({}));
    queue.exit(plain, 0);
    for keys in [json!({ "cpus": 99999 }), json!({ "memory": "999T" }), json!({ "vram": "1G" })] {
        let Err(Error::Invalid(refusal)) = queue.try_submit("ada", keys) else {
            panic!("it was not refused as invalid")
        };
        assert_contains(&refusal, "but this machine has");
    }
    queue.exit(large, 0);
    assert_eq!(queue.running(), hungry);
}

#[test]
fn retries_come_after_a_growing_pause_that_holds_no_gpu_and_outlasts_a_restart() {
    let mut queue = TestQueue::standalone(1);
    let id = queue.start(json!({ "retries": 2 }));
    let fail = |queue: &mut TestQueue| {
        let now = queue.now;
        queue.alter_attempt(id, |report| {
            record_exit(report, ExitStatus::Code(9), None, now);
            let cause = Failure::new(FailureKind::Exit, "exited with code 9: flaky", FailurePhase::Running);
            report.final_report.as_mut().unwrap().cause = Some(cause);
        });
    };
    fail(&mut queue);
    assert_eq!(queue.waiting(id, "pausing before a retry: exited with code 9: flaky"), "retry");
    queue.restart();
    let other = queue.start(json!({}));
    queue.exit(other, 0);
    for _ in 0..2 {
        queue.advance("1m");
        fail(&mut queue);
    }

    let job = queue.job(id);
    assert_eq!((queue.outcome(id).as_str(), job.attempt), ("failed exit 9", 3));
    let pauses = job.attempts.array_windows().map(|[a, b]| b.run.started_at.unwrap().0 - a.finished_at.unwrap().0);
    assert_eq!(pauses.collect::<Vec<_>>(), [1000, 2000]);
}

#[test]
fn a_raised_limit_starts_a_job_without_any_other_event() {
    let mut queue = TestQueue::standalone(2);
    queue.command(|engine, _| engine.set_limits(Limits { gpus_per_user: Some(1), ..Limits::default() }));
    let ids = [queue.start(json!({})), queue.submit(json!({}))];
    assert_eq!(queue.waiting(ids[1], "gpus_per_user"), "limit");
    queue.engine.set_limits(Limits::default());
    queue.advance("1s");
    assert_eq!(queue.running(), ids);
}

#[test]
fn a_job_that_must_start_now_cannot_pass_one_that_came_earlier_in_the_same_commit() {
    let mut queue = TestQueue::standalone(1);
    let results = queue.command(|engine, now| {
        [json!({}), json!({ "now": true })].map(|keys| engine.submit(submission("ada", keys), now))
    });
    assert_contains(results[1].as_ref().unwrap_err(), "cannot start now: needs 1 GPU, 0 free");
    assert_eq!(queue.ids(&[]), [1]);
}
