//! `best@NAME` and `tag:K=V`, and the jobs that wait for a winner or for their source.

use serde_json::{Value, json};
use trainyard_model::access::Caller;
use trainyard_model::api::JobChange;
use trainyard_model::curve::{GoalCurve, GoalPoint};
use trainyard_model::job::{Ending, ExitStatus, JobEvent, StateName};
use trainyard_model::metrics::Number;
use trainyard_model::prune::{Part, PruneRequest, Retention};
use trainyard_model::reading::{AttemptReading, FinalReport};
use trainyard_model::{EarlyStop, EarlyStopKind, FailureKind, JobId, Selector};

use super::fake_agent::record_exit;
use super::harness::{TestQueue, admin, assert_contains, user};
use crate::Error;
use crate::engine::pruning::{self, PruneScope};
use crate::engine::views;

/// Starts the sweep `@tune`, whose jobs have the ids from 1 and the values of `{{lr}}` from `lr1`.
fn tuning(jobs: u32) -> TestQueue {
    let mut queue = TestQueue::standalone(0);
    let values: Vec<_> = (1..=jobs).map(|id| format!("lr{id}")).collect();
    queue.start(json!({ "name": "tune", "goal": "min:loss", "sweep": { "lr": values }, "env": { "LR": "{{lr}}" } }));
    queue
}

fn reading(values: &[f64]) -> AttemptReading {
    let points = (1..).zip(values).map(|(step, &value)| GoalPoint(step, Number(value))).collect();
    let goal = (!values.is_empty()).then(|| GoalCurve { points, length: None }.into());
    AttemptReading { goal, ..AttemptReading::default() }
}

/// Has a running job exit with this code, after these values of its goal.
fn finish(queue: &mut TestQueue, id: u32, code: i32, values: &[f64]) {
    let now = queue.now;
    queue.alter_attempt(id, |report| {
        record_exit(report, ExitStatus::Code(code), None, now);
        report.final_report = Some(FinalReport { reading: reading(values), ..FinalReport::default() }.into());
    });
}

fn stop_early(queue: &mut TestQueue, id: u32) {
    let stop = JobEvent::StoppedEarly(EarlyStop::new(EarlyStopKind::Outranked, "it has lost"));
    queue.command(|engine, now| engine.apply(JobId(id), stop, None, now)).unwrap();
}

fn select(queue: &TestQueue, selectors: &str, by: &Caller) -> Result<Vec<u32>, Error> {
    let selectors: Vec<Selector> = selectors.split(' ').map(|text| text.parse().unwrap()).collect();
    Ok(views::first_ids(queue.view(), &selectors, by, usize::from(u16::MAX))?.into_iter().map(|id| id.0).collect())
}

#[track_caller]
fn selected(queue: &TestQueue, selectors: &str) -> Vec<u32> {
    select(queue, selectors, &user("ada")).unwrap()
}

#[track_caller]
fn why_no_job(queue: &TestQueue, selector: &str) -> String {
    select(queue, selector, &user("ada")).unwrap_err().to_string()
}

/// The keys of a job that takes a file as `{{m}}`, by `input` or `each`.
fn taking(key: &str, jobs: &str) -> Value {
    json!({ key: { "m": format!("{jobs}:model.pt") }, "env": { "M": "{{m}}" } })
}

fn input_of(queue: &TestQueue, id: u32) -> String {
    queue.job(id).spec.input["m"].to_string()
}

fn planned(queue: &TestQueue, jobs: &str, only: &[Part]) -> Vec<u32> {
    let jobs = jobs.split(' ').map(|text| text.parse().unwrap()).collect();
    let request = PruneRequest { jobs, only: only.into(), ..PruneRequest::default() };
    let scope = PruneScope { by: user("ada"), owner: Some("ada".to_owned()) };
    let plan = pruning::plan(queue.view(), &request, Retention::default(), &scope).unwrap();
    plan.jobs.into_iter().map(|id| id.0).collect()
}

fn prune(queue: &mut TestQueue, id: u32) {
    let ids = [JobId(id)].into();
    let pruned = queue.command(|engine, now| pruning::prune(engine.store_mut(), ids, &[], &admin().act("prune", now)));
    assert_eq!(pruned.unwrap(), [JobId(id)]);
}

#[test]
fn the_best_job_has_succeeded_and_has_not_diverged() {
    let mut queue = tuning(6);
    queue.alter_attempt(6, |report| report.reading = reading(&[0.25]).into());
    assert_contains(&why_no_job(&queue, "best@tune"), "has succeeded yet; job 6 leads so far, with loss 0.25");
    finish(&mut queue, 1, 1, &[0.01]);
    finish(&mut queue, 2, 0, &[]);
    assert_contains(&why_no_job(&queue, "best@tune"), "the goal loss has never appeared");
    finish(&mut queue, 3, 0, &[0.02, f64::NAN]);
    assert_contains(&why_no_job(&queue, "best@tune"), "with a finite last value of loss");
    finish(&mut queue, 5, 0, &[0.5, 0.9]);
    assert_eq!(selected(&queue, "best@tune"), [5]);
    finish(&mut queue, 4, 0, &[0.5]);
    assert_eq!([selected(&queue, "best@tune"), selected(&queue, "best#5-6")], [[4], [5]]);

    queue.submit(json!({ "name": "plain", "array": "1-2" }));
    assert_contains(&why_no_job(&queue, "best@plain"), "@plain has no goal");
    assert_contains(&why_no_job(&queue, "best#5-7"), "5-7 are not jobs of one sweep");
    assert_contains(&why_no_job(&queue, &["best@tune"; 65].join(" ")), "at most 64");
}

#[test]
fn ranks_are_as_private_as_the_metrics_that_they_follow_from() {
    let mut queue = tuning(2);
    finish(&mut queue, 1, 0, &[0.5]);
    assert!(matches!(select(&queue, "best@tune", &user("eve")), Err(Error::Forbidden(_))));
    assert_eq!(select(&queue, "best@tune", &admin()).unwrap(), [1]);
    for keys in [json!({ "after": "best@tune" }), taking("input", "best#1-2"), taking("each", "best@tune")] {
        assert!(matches!(queue.try_submit("eve", keys), Err(Error::Forbidden(_))));
    }
    assert!(matches!(queue.try_submit("eve", taking("each", "@tune")), Err(Error::NotOwner { .. })));
}

#[test]
fn a_tag_names_the_callers_jobs_and_changes_nobody_elses() {
    let mut queue = TestQueue::standalone(0);
    let tagged = json!({ "tag": { "study": "lr" }, "hold": true });
    for (owner, keys) in [("ada", &tagged), ("bob", &tagged), ("ada", &json!({ "hold": true })), ("ada", &tagged)] {
        queue.try_submit(owner, keys.clone()).unwrap();
    }
    assert_eq!(selected(&queue, "tag:study=lr"), [1, 4]);
    assert_eq!(select(&queue, "tag:study=lr", &admin()).unwrap(), [1, 2, 4]);
    assert_contains(&why_no_job(&queue, "tag:study=l"), "there is no job with the tag study=l");
    assert_contains(&queue.try_submit("ada", taking("input", "tag:study=lr")).unwrap_err(), "names several jobs");
    let last = queue.submit(json!({ "after": "tag:study=lr" }));
    assert_eq!(json!(queue.job(last).spec.after), json!([1, 4]));

    let refusal = queue.try_change("tag:study=lr", &JobChange::Cancel, &admin()).unwrap_err();
    assert_contains(&refusal, "you have no job with the tag");
    queue.try_change("tag:study=lr", &JobChange::Cancel, &user("ada")).unwrap();
    assert_eq!(queue.ids(&[StateName::Queued]), [2, 3]);
    queue.change("2-3", &JobChange::Cancel);
    assert_eq!(planned(&queue, "tag:study=lr", &[]), [1, 4]);
}

#[test]
fn a_job_gets_the_winner_when_the_sweep_ends_whatever_became_of_the_losers() {
    let mut queue = tuning(5);
    let user = queue.submit(taking("input", "best@tune"));
    let plain = queue.submit(json!({ "after": "@tune" }));
    let namesake = queue.start(json!({ "name": "tune" }));
    finish(&mut queue, 1, 1, &[0.1]);
    finish(&mut queue, 2, 0, &[0.5]);
    stop_early(&mut queue, 3);
    queue.restart();
    finish(&mut queue, 4, 0, &[0.4]);
    assert_eq!(queue.waiting(user, "the best of jobs 1-5, which is known when all have ended (1 unfinished)"), "after");
    assert_eq!((input_of(&queue, user).as_str(), queue.job(plain).state), ("best#1-5:model.pt", StateName::Cancelled));

    queue.change(&user.to_string(), &JobChange::Hold);
    queue.change("5", &JobChange::Cancel);
    queue.restart();
    assert_eq!(input_of(&queue, user), "4:model.pt");
    assert_eq!(json!(queue.job(user).spec.provenance.winners), json!([{ "job": 4, "of": "1-5" }]));
    queue.change(&user.to_string(), &JobChange::Release);
    assert_eq!(queue.running(), [user, namesake]);

    let late = queue.start(taking("input", "best#1-5"));
    assert_eq!(input_of(&queue, late), "4:model.pt");
}

#[test]
fn without_a_winner_a_waiting_job_is_cancelled_in_that_commit_and_a_new_one_is_refused() {
    let mut queue = TestQueue::standalone(0);
    queue.submit(json!({ "name": "tune", "goal": "min:loss", "array": "1-2", "hold": true }));
    let waiting = queue.submit(json!({ "after": "best@tune", "array": "1-2" }));
    let next = queue.submit(json!({ "after": waiting }));
    let gone = queue.submit(json!({ "after": "best@tune" }));
    assert_contains(&queue.try_submit("ada", json!({ "after": "best@tune", "now": true })).unwrap_err(), "best of 1-2");
    queue.change(&gone.to_string(), &JobChange::Cancel);
    prune(&mut queue, gone);

    let commits = queue.database.commits();
    queue.change("1-2", &JobChange::Cancel);
    assert_eq!((queue.ids(&[StateName::Cancelled]), queue.database.commits()), (vec![1, 2, 3, 4, next], commits + 1));
    assert_contains(
        &queue.job(waiting).warnings.last().unwrap().summary,
        "since none of the sweep's jobs has succeeded",
    );
    assert_contains(
        &queue.try_submit("ada", taking("input", "best@tune")).unwrap_err(),
        "input.m: best#1-2 names no job",
    );
}

#[test]
fn each_job_follows_its_own_source() {
    let mut queue = tuning(5);
    finish(&mut queue, 1, 0, &[0.5]);
    let mut keys = taking("each", "@tune");
    keys["array"] = json!("1-2");
    keys["name"] = json!("{{source.job}} {{source.lr}} {{index}}");
    assert_eq!(queue.submit(keys), 6);
    assert_eq!(queue.running(), [2, 3, 4, 5, 6, 7]);
    assert_eq!(queue.waiting(9, "needs job 2 to end first"), "after");

    queue.change("15", &JobChange::Hold);
    finish(&mut queue, 3, 1, &[]);
    queue.restart();
    stop_early(&mut queue, 4);
    finish(&mut queue, 5, 0, &[]);
    queue.restart();
    assert_eq!([queue.running(), queue.ids(&[StateName::Cancelled])], [vec![2, 6, 7, 12, 13, 14], vec![10, 11]]);
    assert_eq!(queue.job(11).warnings.last().unwrap().summary, "job 3 failed, so this one will not run");
    assert_eq!([queue.job(13).name.as_str(), &input_of(&queue, 13)], ["4 lr4 2", "4:model.pt"]);

    queue.try_edit("6-15", json!({ "max_running": 6, "priority": 1 })).unwrap();
    queue.change("15", &JobChange::Release);
    finish(&mut queue, 2, 0, &[]);
    assert_eq!(queue.ids(&[StateName::Queued]), [8, 9]);
    queue.exit(6, 0);
    assert_eq!(queue.ids(&[StateName::Queued]), [9]);
}

#[test]
fn the_job_of_a_source_that_was_stopped_without_its_file_is_no_failure() {
    let mut queue = TestQueue::standalone(1);
    queue.start(json!({ "name": "tune", "array": "1-3" }));
    let mut keys = taking("each", "1,3");
    keys["retries"] = json!(2);
    let first = queue.submit(keys);
    stop_early(&mut queue, 3);
    assert_eq!(queue.job(first + 1).stopped_early.unwrap().summary, "job 3 was stopped before it started");

    stop_early(&mut queue, 1);
    queue.alter_attempt(first, |report| {
        report.ending = Some(Ending::Unstartable { cause: FailureKind::SourceStopped, summary: "no file".to_owned() });
        report.final_report = Some(Box::default());
    });
    let job = queue.job(first);
    assert_eq!((job.state, job.stopped_early.unwrap().summary.as_str()), (StateName::StoppedEarly, "no file"));
    assert!(job.attempts.iter().all(|attempt| attempt.failure.is_none()));
}

#[test]
fn a_sweep_without_a_winner_cancels_only_its_own_job_of_each() {
    let mut queue = tuning(2);
    queue.start(json!({ "name": "other", "goal": "max:acc", "array": "1-2" }));
    let first = queue.submit(taking("each", "best@tune,best@other"));
    for (id, code, value) in [(1, 1, 0.1), (2, 1, 0.1), (3, 0, 0.1)] {
        finish(&mut queue, id, code, &[value]);
    }
    queue.restart();
    finish(&mut queue, 4, 0, &[0.2]);
    assert_eq!((queue.job(first).state, queue.running()), (StateName::Cancelled, vec![first + 1]));
    assert_eq!(input_of(&queue, first + 1), "4:model.pt");
}

#[test]
fn each_takes_the_jobs_that_exist_and_refuses_what_they_cannot_give() {
    let mut queue = tuning(3);
    for id in 1..=3 {
        finish(&mut queue, id, 0, &[]);
    }
    prune(&mut queue, 2);
    let mut typo = taking("each", "@tune");
    typo["env"]["LR"] = json!("{{source.lrr}}");
    assert_contains(&queue.try_submit("ada", typo).unwrap_err(), "did you mean source.lr?");
    let mut huge = taking("each", "@tune");
    huge["array"] = json!("1-50001");
    assert_contains(&queue.try_submit("ada", huge).unwrap_err(), "more than 100000 jobs");

    queue.submit(taking("each", "3,1-999999"));
    assert_eq!([4, 5].map(|id| input_of(&queue, id)), ["1:model.pt", "3:model.pt"]);
    assert_eq!(queue.ids(&[]), [1, 3, 4, 5]);
}

#[test]
fn a_secret_of_a_source_is_not_passed_on() {
    let mut queue = TestQueue::standalone(0);
    let params = json!({ "pin": { "type": "secret", "default": "sesame-42" }, "bs": 8 });
    let source = queue.start(json!({ "params": params, "env": { "A": "{{pin}} {{bs}}" } }));
    queue.exit(source, 0);
    let job = queue.start(taking("each", "1"));
    let stored = queue.engine.store.entry(JobId(job)).unwrap().unwrap().job;
    assert_eq!(json!(stored.source_params), json!({ "source.bs": "8" }));
}

#[test]
fn a_prune_leaves_what_a_tuner_or_a_waiting_job_needs() {
    let mut queue = tuning(3);
    finish(&mut queue, 1, 0, &[0.1]);
    finish(&mut queue, 2, 0, &[0.2]);
    assert_eq!([planned(&queue, "1-3", &[]), planned(&queue, "1-3", &[Part::Outputs])], [vec![], vec![1, 2]]);
    let everything = Retention { max_jobs: Some(0), ..Retention::default() };
    let scope = PruneScope { by: admin(), owner: None };
    let plan = pruning::plan(queue.view(), &PruneRequest::default(), everything, &scope).unwrap();
    assert_eq!(plan.warnings[0].summary, "job 1 stays, since its sweep 1-3 has not ended, and so does 1 other");
    assert!(plan.jobs.is_empty());

    let user = queue.submit(taking("input", "best@tune"));
    assert!(planned(&queue, "1-3", &[Part::Outputs]).is_empty());
    finish(&mut queue, 3, 0, &[0.3]);
    assert_eq!(planned(&queue, "1-3", &[]), [2, 3]);
    queue.exit(user, 0);
    assert_eq!([planned(&queue, "1-3", &[]), planned(&queue, "1-4", &[])], [vec![2, 3], vec![1, 2, 3, 4]]);

    let first = queue.start(taking("each", "2-3"));
    queue.exit(first, 0);
    assert_eq!([planned(&queue, "2-3", &[]), planned(&queue, "2-3 5-6", &[])], [vec![], vec![2, 5]]);
}
