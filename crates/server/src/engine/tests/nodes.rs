//! Nodes that go silent, reboot, are used by others, or are taken out of use.

use serde_json::json;
use trainyard_model::api::NodeChange;
use trainyard_model::card::ForeignUse;
use trainyard_model::job::{Ending, StateName};
use trainyard_model::node::Gpus;
use trainyard_model::sync::Stamp;
use trainyard_model::{Duration, FailureKind, WarningKind};

use super::harness::{FakeAgent, OWN_NODE, TestQueue, assert_contains};

#[test]
fn a_retry_waits_for_the_node_that_has_its_output_folder() {
    let mut queue = TestQueue::server();
    queue.join("a", 1);
    let id = queue.start(json!({ "retries": 1 }));
    queue.join("b", 1);
    queue.change_node("a", NodeChange::Drain);
    queue.exit(id, 1);
    queue.advance("1m");
    queue.waiting(id, "stays with its output folder");
    queue.change_node("a", NodeChange::Resume);
    queue.exit(id, 0);
    assert_eq!((queue.outcome(id).as_str(), queue.node_of(id).as_str()), ("succeeded 0", "a"));
}

#[test]
fn a_silent_node_keeps_its_job_and_gets_no_other() {
    let mut queue = TestQueue::server();
    queue.join("a", 2);
    let kept = queue.start(json!({}));
    queue.disconnect("a");
    let next = queue.submit(json!({}));
    queue.advance("24h");
    assert_eq!((queue.running(), queue.job(next).state), (vec![kept], StateName::Queued));
    assert_eq!(queue.job(kept).warnings[0].kind, WarningKind::Node);
    queue.sync("a");
    assert_eq!(queue.running(), [kept, next]);
}

#[test]
fn an_attempt_that_a_rebooted_node_has_forgotten_is_lost_and_not_started_again() {
    let mut queue = TestQueue::standalone(1);
    let id = queue.start(json!({}));
    queue.alter_agent(OWN_NODE, FakeAgent::reboot);
    assert_eq!((queue.outcome(id).as_str(), queue.job(id).attempt), ("failed lost null", 1));
}

#[test]
fn an_ending_on_record_stands_when_its_node_forgets_it_and_hands_the_attempt_back() {
    let mut queue = TestQueue::standalone(1);
    let id = queue.start(json!({}));
    let ending = Ending::Unstartable { cause: FailureKind::Start, summary: "cannot start it".to_owned() };
    queue.alter_attempt(id, |report| report.ending = Some(ending));
    assert_eq!(queue.job(id).state, StateName::Stopping);
    queue.alter_agent(OWN_NODE, FakeAgent::forget_endings);
    assert_eq!((queue.outcome(id).as_str(), queue.job(id).attempt), ("failed start null", 1));
}

#[test]
fn a_stop_requeues_a_job_for_free_and_a_removal_loses_it() {
    let mut queue = TestQueue::server();
    queue.join("a", 1);
    let id = queue.start(json!({}));
    queue.join("b", 1);
    queue.change_node("a", NodeChange::Stop);
    assert_eq!((queue.running(), queue.node_of(id).as_str()), (vec![id], "b"));
    queue.change_node("b", NodeChange::Remove);
    assert_eq!(queue.outcome(id), "failed lost null");
}

#[test]
fn a_card_that_others_have_left_is_free_when_its_cooldown_ends() {
    let mut queue = TestQueue::standalone(1);
    let set_foreign_use = |queue: &mut TestQueue, foreign| {
        queue.alter_agent(OWN_NODE, |agent| {
            agent.node.settings.foreign_cooldown = Duration::from_secs(60);
            let Gpus::Known(cards) = &mut agent.node.gpus else { unreachable!() };
            cards[0].foreign = foreign;
        });
    };
    set_foreign_use(&mut queue, Some(ForeignUse { memory: 8 << 30, desktop: 0, processes: vec![], is_cooling: false }));
    let id = queue.submit(json!({}));
    queue.advance("1h");
    set_foreign_use(&mut queue, None);
    queue.advance("59s");
    queue.waiting(id, "foreign_cooldown");
    queue.advance("1s");
    assert_eq!(queue.running(), [id]);
}

#[test]
fn only_one_agent_speaks_for_a_node() {
    let mut queue = TestQueue::standalone(0);
    queue.join("a", 1);
    queue.start(json!({ "gpus": 1 }));
    let refusal = |queue: &mut TestQueue, name: &str, work_id: &str, start_ticks| {
        let mut report = FakeAgent::new(name, 1).report();
        report.node.work_id = work_id.to_owned();
        let stamp = Stamp { run: 2, start_ticks, sequence: 1 };
        queue.command(|engine, now| engine.take_report(report, Some(stamp), now)).unwrap_err()
    };
    assert_contains(&refusal(&mut queue, OWN_NODE, "", 2), "the daemon's own host");
    assert_contains(&refusal(&mut queue, "a", "", 2), "another agent is connected as a");
    queue.disconnect("a");
    assert_contains(&refusal(&mut queue, "a", "", 0), "an agent that was started later");
    assert_contains(&refusal(&mut queue, "a", "other", 2), "unfinished jobs in another work folder");
}
