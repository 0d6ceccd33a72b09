//! Which jobs a prune takes.

use std::collections::BTreeSet;

use serde_json::json;
use trainyard_model::api::JobChange;
use trainyard_model::prune::{PruneRequest, Retention};
use trainyard_model::{Duration, JobId};

use super::harness::{TestQueue, admin};
use crate::engine::pruning::{self, PruneScope};

fn planned(queue: &TestQueue, request: &PruneRequest, retention: Retention, owner: Option<&str>) -> Vec<u32> {
    let scope = PruneScope { by: admin(), owner: owner.map(str::to_owned) };
    pruning::plan(queue.view(), request, retention, &scope).unwrap().jobs.into_iter().map(|id| id.0).collect()
}

/// Runs one job for each owner, an hour apart.
fn with_history(owners: &[&str]) -> TestQueue {
    let mut queue = TestQueue::standalone(1);
    for owner in owners {
        let id = queue.try_submit(owner, json!({})).unwrap();
        queue.exit(id, 0);
        queue.advance("1h");
    }
    queue
}

#[test]
fn a_retention_counts_the_jobs_of_all_owners_even_when_one_prunes() {
    let queue = with_history(&["ada", "bob", "ada", "bob"]);
    let unasked = PruneRequest::default();
    let by_count = Retention { max_jobs: Some(1), ..Retention::default() };
    let by_age = Retention { keep: Some(Duration::from_secs(3 * 3600)), ..Retention::default() };
    assert_eq!(planned(&queue, &unasked, by_count, None), [1, 2, 3]);
    assert_eq!(planned(&queue, &unasked, by_count, Some("ada")), [1, 3]);
    assert_eq!(planned(&queue, &unasked, by_age, None), [1, 2]);
    assert!(planned(&queue, &unasked, Retention::default(), None).is_empty());
}

#[test]
fn a_job_that_another_has_come_to_need_since_the_plan_stays() {
    let mut queue = with_history(&["ada", "ada"]);
    let all = PruneRequest { keep_last: Some(0), ..PruneRequest::default() };
    let plan: BTreeSet<_> = planned(&queue, &all, Retention::default(), None).into_iter().map(JobId).collect();
    assert_eq!(plan.len(), 2);
    queue.submit(json!({ "after": [1], "hold": true }));
    let prune = |queue: &mut TestQueue, ids| {
        queue.command(|engine, now| pruning::prune(engine.store_mut(), ids, &[], &admin().act("prune", now))).unwrap()
    };
    assert_eq!(prune(&mut queue, plan), [JobId(2)]);

    queue.change("3", &JobChange::Cancel);
    assert_eq!(prune(&mut queue, [JobId(1)].into()), [JobId(1)]);
    assert_eq!(queue.ids(&[]), [3]);
}
