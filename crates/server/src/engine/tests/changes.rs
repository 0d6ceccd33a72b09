//! Submits that are sent again, changes of jobs, and the events and views that follow.

use serde_json::json;
use trainyard_model::JobId;
use trainyard_model::access::{Role, Token};
use trainyard_model::api::{Detail, JobChange, TokenInfo};
use trainyard_model::event::EventKind;
use trainyard_model::job::StateName;

use super::harness::{TestQueue, admin, assert_contains, submission, user};
use crate::Error;
use crate::engine::views::JobSnapshot;
use crate::store::Idempotency;

#[test]
fn a_submit_that_is_sent_again_gives_the_same_job_and_its_key_fits_no_other() {
    let mut queue = TestQueue::standalone(1);
    let send = |queue: &mut TestQueue, request: &[u8]| {
        let mut submission = submission("ada", json!({}));
        submission.once = Some(Idempotency::new("ada", b"key", request));
        queue.command(|engine, now| engine.submit(submission, now))
    };
    assert_eq!(send(&mut queue, b"same").unwrap(), JobId(1));
    queue.restart();
    assert_eq!(send(&mut queue, b"same").unwrap(), JobId(1));
    assert_contains(&send(&mut queue, b"other").unwrap_err(), "was used for job 1, with another request");
    assert_eq!(queue.ids(&[]), [1]);
}

#[test]
fn a_range_changes_only_the_callers_own_jobs() {
    let mut queue = TestQueue::server();
    for owner in ["ada", "bob", "ada"] {
        queue.try_submit(owner, json!({})).unwrap();
    }
    let refusal = queue.try_change("2", &JobChange::Cancel, &user("ada")).unwrap_err();
    assert_eq!(refusal.to_string(), "job 2 belongs to bob");
    assert!(matches!(queue.try_change("1-3", &JobChange::Cancel, &user("eve")), Err(Error::Forbidden(_))));
    queue.try_change("1-3", &JobChange::Cancel, &user("ada")).unwrap();
    assert_eq!(queue.ids(&[StateName::Cancelled]), [1, 3]);
}

#[test]
fn an_edit_that_is_refused_for_one_job_changes_none() {
    let mut queue = TestQueue::standalone(1);
    queue.submit(json!({ "hold": true, "array": "1-2" }));
    queue.submit(json!({ "hold": true }));
    assert_contains(&queue.try_edit("1-3", json!({ "priority": 1, "max_running": 1 })).unwrap_err(), "a single job");
    let spec = queue.job(1).spec;
    assert_eq!((spec.priority, spec.max_running), (0, None));
}

#[test]
fn the_cancel_of_a_running_sweep_starts_none_of_its_other_jobs() {
    let mut queue = TestQueue::standalone(1);
    queue.start(json!({ "array": "1-3" }));
    queue.change("1-3", &JobChange::Cancel);
    assert_eq!([1, 2, 3].map(|id| queue.outcome(id)), ["cancelled 143", "cancelled null", "cancelled null"]);
}

#[test]
fn equal_events_of_a_sweep_are_stored_as_one_and_the_last_end_empties_the_queue() {
    let mut queue = TestQueue::server();
    queue.submit(json!({ "array": "1-3" }));
    queue.change("1-2", &JobChange::Cancel);
    queue.change("3", &JobChange::Cancel);
    let stored = queue.view().store().events_after(0).unwrap();
    let event_runs: Vec<_> =
        stored.iter().map(|event_run| (event_run.first.kind, event_run.first.job.0, event_run.count)).collect();
    assert_eq!(
        event_runs,
        [
            (EventKind::Submitted, 1, 3),
            (EventKind::Cancelled, 1, 2),
            (EventKind::Cancelled, 3, 1),
            (EventKind::QueueEmpty, 3, 1)
        ]
    );
    assert!(queue.events.iter().map(|event| event.id).eq(1..=7));
}

#[test]
fn progress_shows_without_a_commit() {
    let mut queue = TestQueue::standalone(1);
    let id = queue.start(json!({}));
    let commits = queue.database.commits();
    queue.alter_attempt(id, |report| std::sync::Arc::make_mut(&mut report.reading).progress.step = Some(5));
    assert_eq!((queue.job(id).progress.step, queue.database.commits()), (Some(5), commits));
}

#[test]
fn a_snapshot_shows_the_job_as_it_was_and_without_its_secrets() {
    let mut queue = TestQueue::standalone(1);
    let id = queue.start(json!({ "name": "with-hunter2hunter2", "env": { "HF_TOKEN": "hunter2hunter2" } }));
    let take = |detail| JobSnapshot::take(queue.view(), JobId(id), &admin(), detail).unwrap();
    let snapshots = [Detail::Whole, Detail::Brief].map(take);
    queue.exit(id, 0);
    for job in snapshots.map(JobSnapshot::render) {
        assert_eq!(job.state, StateName::Running);
        assert!(!json!(job).to_string().contains("hunter2"));
    }
}

#[test]
fn tokens_are_published_only_by_the_commits_that_change_them() {
    let mut queue = TestQueue::server();
    let token = Token { secret: 7, pin: None };
    let info = TokenInfo {
        name: "ci".parse().unwrap(),
        role: Role::Viewer,
        user: "ci".to_owned(),
        recipes: Vec::new(),
        created_at: queue.now,
        created_by: "root".to_owned(),
    };
    let now = queue.now;
    let engine = &mut queue.engine;
    engine.create_token(token, &info).unwrap();
    assert!(engine.schedule_and_commit(now).unwrap().tokens.unwrap().find(token).is_some());
    assert_contains(&engine.create_token(Token { secret: 8, pin: None }, &info).unwrap_err(), "named ci already");
    assert!(engine.schedule_and_commit(now).unwrap().tokens.is_none());
    engine.revoke_token(&info.name).unwrap();
    assert!(engine.schedule_and_commit(now).unwrap().tokens.unwrap().find(token).is_none());
}
