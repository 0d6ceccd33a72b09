//! What follows a failure whose cause is known: other values, a free retry, or a card that is set aside.

use serde_json::json;
use trainyard_model::api::NodeChange;
use trainyard_model::job::{ExitStatus, Failure, FailurePhase};
use trainyard_model::{FailureKind, JobId};

use super::fake_agent::record_exit;
use super::harness::{OWN_NODE, TestQueue};

impl TestQueue {
    fn fail_beside(&mut self, id: u32, kind: FailureKind, crowded_by: Option<u32>) {
        let now = self.now;
        self.alter_attempt(id, |report| {
            record_exit(report, ExitStatus::Code(1), None, now);
            let final_report = report.final_report.as_mut().unwrap();
            final_report.cause = Some(Failure::new(kind, "the log says so", FailurePhase::Running));
            final_report.crowded_by = crowded_by.map(JobId);
        });
    }

    fn fail(&mut self, id: u32, kind: FailureKind) {
        self.fail_beside(id, kind, None);
    }

    fn fail_as(&mut self, owner: &str, kind: FailureKind) {
        let id = self.try_submit(owner, json!({})).unwrap();
        self.fail(id, kind);
    }

    fn set_aside(&self) -> Vec<String> {
        let cards = self.engine.nodes.all().flat_map(|node| node.offer().gpus.cards());
        cards.filter(|card| card.is_broken()).map(|card| card.uuid.clone().unwrap().0).collect()
    }
}

#[test]
fn each_job_of_a_sweep_steps_down_its_own_ladder_before_it_uses_a_retry() {
    let mut queue = TestQueue::standalone(2);
    queue
        .submit(json!({"shell": "train {{bs}}", "sweep": {"bs": [32, 8]}, "on_oom": {"bs": [16, 8, 4]}, "retries": 1}));
    queue.fail(1, FailureKind::GpuOom);
    queue.restart();
    queue.fail(1, FailureKind::Exception);
    queue.advance("1m");
    queue.fail(1, FailureKind::GpuOom);
    queue.exit(1, 0);
    let values =
        |queue: &TestQueue, id| queue.job(id).attempts.iter().map(|it| it.on_oom["bs"].clone()).collect::<Vec<_>>();
    assert_eq!(values(&queue, 1), ["32", "16", "16", "8"]);
    assert_eq!(queue.job(1).spec.params["bs"], "8");
    assert_eq!(queue.job(1).warnings[0].summary, "it ran out of GPU memory with bs=32, and has stepped down to bs=8");

    for _ in 0..3 {
        queue.fail(2, FailureKind::GpuOom);
        queue.advance("1m");
    }
    assert_eq!(
        (values(&queue, 2), queue.outcome(2)),
        (["8", "4", "4"].map(String::from).into(), "failed gpu_oom 1".into())
    );
}

#[test]
fn a_job_that_a_neighbour_has_crowded_out_is_tried_again_unchanged_but_not_for_ever() {
    let mut queue = TestQueue::standalone(1);
    queue.start(json!({"shell": "train {{bs}}", "vram": "8G", "on_oom": {"bs": [16, 8]}}));
    for _ in 0..3 {
        queue.fail_beside(1, FailureKind::GpuOom, Some(7));
        assert_eq!((queue.running(), &*queue.job(1).spec.params["bs"]), (vec![1], "16"));
    }
    queue.fail_beside(1, FailureKind::GpuOom, Some(7));
    assert_eq!(queue.job(1).spec.params["bs"], "8");
}

#[test]
fn a_hardware_fault_sets_the_card_aside_and_moves_the_job_for_free() {
    let mut queue = TestQueue::server();
    queue.join("a", 1);
    queue.join("b", 1);
    queue.start(json!({}));
    queue.fail(1, FailureKind::Hardware);
    assert_eq!((queue.node_of(1), queue.set_aside()), ("b".to_owned(), vec!["a:0".to_owned()]));
    queue.submit(json!({"node": "a"}));
    queue.exit(1, 0);
    queue.restart();
    queue.waiting(2, "GPU 0 is set aside (job 1 met a hardware fault on it; `trainyard node resume a` takes it back)");
    queue.change_node("a", NodeChange::Resume);
    assert_eq!(queue.running(), [2]);
}

#[test]
fn a_script_that_claims_a_fault_on_every_card_sets_none_aside() {
    for cards in [2, 4] {
        let mut queue = TestQueue::standalone(cards);
        queue.submit(json!({"array": "1-9"}));
        while let Some(&id) = queue.running().first() {
            queue.fail(id, FailureKind::Hardware);
        }
        assert!((1..=9).all(|id| queue.outcome(id) == "failed hardware 1"), "{:?}", queue.ids(&[]));
        assert_eq!(queue.set_aside(), [""; 0]);
    }
}

#[test]
fn only_a_row_of_failures_by_different_owners_sets_a_card_aside() {
    let mut queue = TestQueue::standalone(2);
    for owner in ["ada", "bob", "eve", "ada"] {
        queue.fail_as(owner, FailureKind::Exception);
        queue.fail_as("ada", FailureKind::Nccl);
    }
    let healthy = queue.start(json!({}));
    queue.exit(healthy, 0);
    queue.fail_as("bob", FailureKind::Driver);
    queue.fail_as("ada", FailureKind::Nccl);
    assert_eq!(queue.set_aside(), [""; 0]);
    queue.fail_as("ada", FailureKind::Driver);
    assert_eq!(queue.set_aside(), ["box:0"]);
}

#[test]
fn failures_all_over_a_node_set_all_of_its_cards_aside() {
    let mut queue = TestQueue::standalone(4);
    let ids = ["ada", "bob", "ada"].map(|owner| queue.try_submit(owner, json!({})).unwrap());
    for id in ids {
        queue.fail(id, FailureKind::Driver);
    }
    assert_eq!(queue.set_aside().len(), 4);
    let next = queue.submit(json!({}));
    queue.waiting(next, "jobs 1, 2, 3 of different owners failed on this node");
    queue.change_node(OWN_NODE, NodeChange::Resume);
    assert_eq!(queue.running(), [next]);
}
