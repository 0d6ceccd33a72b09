//! Commits that fail, and a database that goes away.

use serde_json::json;
use trainyard_model::api::JobChange;

use super::harness::{TestQueue, admin, submission};
use crate::Error;
use crate::engine::{Engine, views};
use crate::store::faulty::CommitFault;

/// Ends the open batch with a commit that fails in this way.
fn fail_commit(queue: &mut TestQueue, how: CommitFault) {
    queue.database.fail_next_commit(how);
    let failure = queue.engine.schedule_and_commit(queue.now).err().unwrap();
    queue.engine.roll_back(&failure, queue.now);
}

fn cancels_counted(queue: &TestQueue) -> String {
    let text = prometheus::TextEncoder.encode_to_string(&views::prometheus_metrics(queue.view()).unwrap()).unwrap();
    let count = text.lines().find_map(|line| line.strip_prefix(r#"trainyard_jobs_finished_total{state="cancelled"} "#));
    count.unwrap().to_owned()
}

#[test]
fn a_refused_commit_leaves_no_job_no_booking_no_event_and_no_count() {
    let mut queue = TestQueue::standalone(1);
    let held = queue.submit(json!({ "hold": true }));
    queue.engine.submit(submission("ada", json!({})), queue.now).unwrap();
    queue.engine.change_jobs(&["1".parse().unwrap()], &JobChange::Cancel, &admin(), queue.now).unwrap();
    fail_commit(&mut queue, CommitFault::Refused);
    assert_eq!(queue.ids(&[]), [held]);
    assert_eq!(queue.waiting(held, "results are kept"), "storage");

    assert_eq!(queue.start(json!({})), 2);
    assert_eq!(queue.waiting(held, "held by ada"), "held");
    assert_eq!(cancels_counted(&queue), "0");
    assert!(queue.events.iter().map(|event| event.id).eq(1..=4), "{:?}", queue.events);
    queue.change("1", &JobChange::Cancel);
    assert_eq!(cancels_counted(&queue), "1");
}

#[test]
fn after_a_commit_in_doubt_nothing_is_shown_until_the_database_says_what_it_has() {
    for is_saved in [false, true] {
        let mut queue = TestQueue::standalone(1);
        queue.engine.submit(submission("ada", json!({})), queue.now).unwrap();
        fail_commit(&mut queue, CommitFault::Cut { is_saved });
        assert!(matches!(queue.view().check_available(), Err(Error::DatabaseAway(_))));
        assert_eq!(queue.engine.next_wake(queue.now), None);

        queue.command(Engine::check_store);
        assert_eq!(queue.running(), if is_saved { vec![1] } else { vec![] });
    }
}
