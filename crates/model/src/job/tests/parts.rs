//! Attempts on several nodes.

use super::*;

const SECOND: AttemptId = AttemptId(2);
const BOTH: [AttemptId; 2] = [FIRST, SECOND];
const ON_REQUEST: Option<StopCause> = Some(StopCause::Request);

fn running_pair() -> Job {
    running_job(RetryAllowance::default(), &BOTH)
}

fn attempt_failure(job: &Job) -> &str {
    &job.attempts[0].failure().unwrap().summary
}

#[test]
fn parts_are_granted_together_and_none_starts_before_that() {
    let mut job = queued_job(RetryAllowance::default()).after([placed(&BOTH), JobEvent::Prepared(FIRST)]);
    for event in [granted(&[FIRST]), granted(&[SECOND]), granted(&[FIRST, FIRST]), started(FIRST, 150)] {
        assert!(!job.apply(event, NOW));
    }
    let job = job.after([JobEvent::Prepared(SECOND), granted(&BOTH)]);
    assert!(job.attempts[0].parts().all(|part| part.granted_at() == Some(NOW)));
    assert_eq!(job.after([started(SECOND, 150)]).state, State::Running);
}

#[test]
fn an_attempt_succeeds_when_all_of_its_parts_have() {
    let mut job = running_pair();
    assert!(!job.apply(JobEvent::WindingDown(FIRST), NOW), "the other part runs on");
    let job = job.after([exited(FIRST, 0, None, 170), reported(FIRST)]);
    assert_eq!(job.state, State::Running);
    let job = job.after([exited(SECOND, 0, None, 180)]);
    assert_eq!((job.state.name(), job.is_to_stop()), (StateName::Stopping, false));
    assert_eq!(job.after([reported(SECOND)]).state, State::Succeeded { at: Timestamp(180) });
}

#[test]
fn a_failed_part_stops_the_others_and_decides_the_outcome() {
    let job = running_pair().after([exited(SECOND, 7, None, 170), reported(SECOND)]);
    assert!(job.is_to_stop() && job.active_attempt().is_some());
    let job = job.after([exited(FIRST, 143, ON_REQUEST, 180), reported(FIRST)]);
    assert_eq!((job.outcome().as_str(), attempt_failure(&job)), ("exit", "exited with code 7"));
    assert_eq!(job.attempts[0].lead().failure(), None);
}

#[test]
fn the_earliest_failure_decides_even_if_it_is_reported_last() {
    let events = [exited(FIRST, 1, None, 180), reported(FIRST), exited(SECOND, 7, None, 170), reported(SECOND)];
    assert_eq!(attempt_failure(&running_pair().after(events)), "exited with code 7");
}

#[test]
fn a_part_that_is_stopped_from_outside_fails_the_attempt() {
    let events = [exited(FIRST, 0, ON_REQUEST, 170), exited(SECOND, 0, ON_REQUEST, 180)];
    assert_eq!(running_pair().after(events).after(BOTH.map(reported)).outcome(), "interrupted");
}

#[test]
fn an_attempt_uses_one_retry_however_many_of_its_parts_fail() {
    let job = running_job(RetryAllowance { requeue: 0, retries: 2 }, &BOTH);
    let job = job.after(BOTH.map(|id| exited(id, 1, None, 170))).after(BOTH.map(reported));
    assert_eq!((job.allowance.retries, job.not_before()), (1, Some(Timestamp(NOW.0 + 1000))));
}

#[test]
fn an_eviction_or_a_cancel_stops_all_parts() {
    let stop_both = |job: Job| job.after(BOTH.map(|id| exited(id, 0, ON_REQUEST, 180))).after(BOTH.map(reported));
    let job = stop_both(running_pair().after([evicted(SECOND)]));
    assert_eq!((&job.state, attempt_failure(&job)), (&State::QUEUED, "node box2 was stopped"));
    assert_eq!(stop_both(running_pair().after([CANCEL])).outcome(), "cancelled");
}

#[test]
fn a_part_that_is_handed_back_sends_the_job_back_in_line_at_no_cost() {
    let withdrawn = |id| JobEvent::Ended(id, Ending::Withdrawn);
    let job = queued_job(RetryAllowance::default()).after([placed(&BOTH), granted(&BOTH), withdrawn(FIRST)]);
    assert!(job.is_to_stop());
    assert_eq!(job.clone().after([withdrawn(SECOND)]), queued_job(RetryAllowance::default()), "nothing has run");

    let job = job.after([started(SECOND, 150), exited(SECOND, 0, ON_REQUEST, 180), reported(SECOND)]);
    assert_eq!((job.state, job.attempts.len()), (State::QUEUED, 1));
}
