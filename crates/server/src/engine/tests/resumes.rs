//! Jobs that go on from another's checkpoint, or take a file of one that has failed.

use serde_json::{Value, json};
use trainyard_formats::manifest::ManifestSources;
use trainyard_model::JobId;
use trainyard_model::access::Caller;
use trainyard_model::api::{JobChange, NodeChange, Resume};
use trainyard_model::job::{Ending, ExitStatus, StateName};
use trainyard_model::prune::Part;

use super::fake_agent::record_exit;
use super::harness::{TestQueue, admin, assert_contains, user};
use crate::engine::pruning;

fn resumable(mut keys: Value) -> Value {
    keys["checkpoint"] = json!("*.pt");
    keys["resume_arg"] = json!(["{{checkpoint}}"]);
    keys
}

fn resume_as(queue: &mut TestQueue, by: &Caller, id: u32, keys: Value) -> Result<u32, String> {
    let store = queue.view().store();
    let job = store.entry(JobId(id)).unwrap().unwrap().job;
    let sources = ManifestSources {
        job: job.id,
        owner: &job.owner,
        spec: store.spec(&job).unwrap(),
        redactor: &store.redactor(job.batch).unwrap(),
        queued_at: job.queued_at(),
        attempt: None,
        facts: Vec::new(),
        inventory: trainyard_formats::artifact::Inventory::default(),
    };
    let earlier = sources.into();
    let request = Resume { keys: serde_json::from_value(keys).unwrap(), ..Resume::default() };
    queue
        .command(|engine, now| engine.resume(earlier, request, by, None, now))
        .map(|id| id.0)
        .map_err(|it| it.to_string())
}

fn resume(queue: &mut TestQueue, id: u32, keys: Value) -> Result<u32, String> {
    resume_as(queue, &user("ada"), id, keys)
}

#[test]
fn a_resume_of_a_trial_has_its_drawn_values_and_the_new_keys_and_leaves_the_search() {
    let mut queue = TestQueue::standalone(1);
    let search = json!({ "shell": "train {{lr}} {{n}}", "search": { "lr": "log(1e-5,1e-1)" }, "trials": 1, "params": { "n": 1 } });
    let trial = queue.start(resumable(search));
    queue.change("1", &JobChange::Cancel);
    let before = json!(queue.job(trial));

    let id = resume(&mut queue, trial, json!({ "params": { "n": "2" }, "time_limit": "1h" })).unwrap();
    let new = queue.job(id);
    assert_eq!((new.state, new.spec.provenance.resume_of), (StateName::Running, Some(JobId(trial))));
    assert_eq!(json!(new.spec.params), json!({ "lr": before["spec"]["params"]["lr"], "n": "2" }));
    assert!(new.spec.time_limit.is_some() && new.spec.sweep.search.is_empty());
    assert_eq!(json!(queue.job(trial)), before);
}

#[test]
fn a_resume_that_could_only_start_from_nothing_or_is_not_the_owners_is_refused() {
    let mut queue = TestQueue::standalone(1);
    let id = queue.start(resumable(json!({})));
    assert_contains(&resume(&mut queue, id, json!({})).unwrap_err(), "job 1 is running");
    let unstarted = queue.submit(resumable(json!({})));
    queue.change("2", &JobChange::Cancel);
    assert_contains(&resume(&mut queue, unstarted, json!({})).unwrap_err(), "never started");

    let now = queue.now;
    queue.alter_attempt(id, |report| {
        record_exit(report, ExitStatus::Code(1), None, now);
        let Some(Ending::Exited(exit)) = &mut report.ending else { panic!("it has not exited") };
        exit.checkpointed = Some(false);
    });
    assert_contains(&resume(&mut queue, id, json!({})).unwrap_err(), "no whole checkpoint that matches *.pt");
    assert_contains(&resume(&mut queue, id, json!({ "resume_arg": [] })).unwrap_err(), "no way to take a checkpoint");
    assert_contains(&resume(&mut queue, id, json!({ "shell": "other" })).unwrap_err(), "cannot change in a resume");
    let other_glob = json!({ "checkpoint": "*.ckpt" });
    assert_contains(&resume_as(&mut queue, &admin(), id, other_glob.clone()).unwrap_err(), "who alone can resume it");
    assert_eq!(resume(&mut queue, id, other_glob), Ok(3));
}

#[test]
fn a_resume_waits_for_the_node_that_has_the_checkpoint() {
    let mut queue = TestQueue::server();
    queue.join("a", 1);
    let old = queue.start(resumable(json!({})));
    queue.exit(old, 1);
    let blocker = queue.start(json!({}));
    queue.join("b", 1);
    assert_contains(
        &resume(&mut queue, old, json!({ "node": "b" })).unwrap_err(),
        "is on a, whose files b does not share",
    );

    let new = resume(&mut queue, old, json!({})).unwrap();
    assert_eq!(queue.running(), [blocker]);
    queue.exit(blocker, 0);
    assert_eq!((queue.running(), queue.node_of(new)), (vec![new], "a".to_owned()));

    queue.exit(new, 0);
    queue.disconnect("a");
    queue.change_node("a", NodeChange::Remove);
    assert_contains(&resume(&mut queue, new, json!({})).unwrap_err(), "which has been removed");
}

#[test]
fn a_prune_spares_the_checkpoint_until_its_resume_has_ended_and_the_curve_for_as_long_as_that_stays() {
    let mut queue = TestQueue::standalone(1);
    let old = queue.start(resumable(json!({})));
    queue.exit(old, 1);
    let new = resume(&mut queue, old, json!({ "hold": true })).unwrap();
    let prune = |queue: &mut TestQueue, ids: &[u32], only: &[Part]| {
        let ids = ids.iter().copied().map(JobId).collect();
        queue
            .command(|engine, now| pruning::prune(engine.store_mut(), ids, only, &admin().act("prune", now)))
            .unwrap()
            .len()
    };
    assert_eq!([prune(&mut queue, &[old], &[]), prune(&mut queue, &[old], &[Part::Outputs])], [0, 0]);
    queue.change("2", &JobChange::Release);
    queue.exit(new, 0);
    assert_eq!([prune(&mut queue, &[old], &[]), prune(&mut queue, &[old], &[Part::Outputs])], [0, 1]);
    assert_eq!(prune(&mut queue, &[old, new], &[]), 2);
}

#[test]
fn an_input_may_be_of_a_job_that_has_failed_already_and_not_of_one_that_fails_later() {
    let mut queue = TestQueue::standalone(1);
    let source = queue.start(json!({}));
    let keys = json!({ "shell": "cat {{m}}", "input": { "m": "1:m.pt" }, "hold": true });
    let early = queue.submit(keys.clone());
    queue.exit(source, 1);
    let late = queue.submit(keys);
    queue.restart();
    queue.change("3", &JobChange::Release);
    assert_eq!([early, late].map(|id| queue.job(id).state), [StateName::Cancelled, StateName::Running]);
}
