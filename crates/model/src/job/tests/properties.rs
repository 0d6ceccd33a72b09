//! What holds after any events in any order, for attempts of one to three parts.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::{Backend, FailureKind};

const PARTS: [AttemptId; 3] = [AttemptId(1), AttemptId(2), AttemptId(3)];

fn any_ending() -> impl Strategy<Value = Ending> {
    let stop = prop::option::weighted(0.4, prop_oneof![Just(StopCause::Request), Just(TIME_LIMIT)]);
    let cause = prop_oneof![Just(ExternalCause::Cancelled), Just(ExternalCause::Preempted)];
    prop_oneof![
        1 => Just(Ending::Withdrawn),
        1 => Just(Ending::StoppedInPreparation),
        1 => Just(Ending::Lost { summary: String::new() }),
        1 => Just(Ending::Unstartable { cause: FailureKind::Start, summary: String::new() }),
        1 => cause.prop_map(|cause| Ending::External(Backend::Slurm.ending(cause))),
        12 => (prop::bool::weighted(0.3), stop, 0..300i64)
            .prop_map(|(fails, stop, at)| Ending::Exited(exit(ExitStatus::Code(fails.into()), stop, at).into())),
    ]
}

/// The weights let many attempts of several parts run to their end.
fn any_event(size: usize) -> impl Strategy<Value = JobEvent> {
    let ids = &PARTS[..size];
    let id = || prop::sample::select(ids.to_vec());
    prop_oneof![
        8 => Just(placed(ids)),
        2 => id().prop_map(JobEvent::Prepared),
        16 => Just(granted(ids)),
        1 => id().prop_map(|id| granted(&[id])),
        1 => Just(JobEvent::Held),
        3 => Just(JobEvent::Released),
        16 => (id(), 0..300i64).prop_map(|(id, at)| started(id, at)),
        2 => id().prop_map(JobEvent::WindingDown),
        2 => id().prop_map(JobEvent::Stalled),
        10 => (id(), any_ending()).prop_map(|(id, ending)| JobEvent::Ended(id, ending)),
        12 => id().prop_map(reported),
        1 => id().prop_map(evicted),
        1 => id().prop_map(|id| JobEvent::StopRequested(StopReason::Requeue(id))),
        1 => id().prop_map(|id| JobEvent::StopRequested(StopReason::Preemption(id, crate::JobId(9)))),
        1 => Just(CANCEL),
    ]
}

fn any_history() -> impl Strategy<Value = Vec<(JobEvent, i64)>> {
    (1..=PARTS.len()).prop_flat_map(|size| prop::collection::vec((any_event(size), 0..300i64), 0..120))
}

fn is_success(part: &AttemptPart) -> bool {
    part.exit().is_some_and(|exit| (exit.status, exit.stop) == (ExitStatus::Code(0), None))
}

fn check_attempts(job: &Job, allowed_failures: usize) {
    let state = job.state.name();
    assert_eq!(job.active_attempt().is_some(), StateName::ACTIVE.contains(&state));
    assert!(job.attempts.iter().rev().skip(1).all(Attempt::is_over), "two attempts are active");
    let is_free = |failure: &&Failure| {
        matches!(failure.kind, FailureKind::NodeStopped | FailureKind::Preempted | FailureKind::Requeued)
    };
    assert!(job.attempts.iter().filter_map(Attempt::failure).filter(|it| !is_free(it)).count() <= allowed_failures);

    let Some(attempt) = job.attempts.last() else { return };
    for start in attempt.parts().filter_map(AttemptPart::start) {
        assert!([Some(job.submitted_at), Some(start.at), job.finished_at()].iter().flatten().is_sorted());
    }
    if attempt.parts().any(|part| part.granted_at().is_some()) {
        assert!(attempt.parts().all(|part| part.granted_at().is_some() || part.is_handed_back()), "a partial grant");
    }
    if attempt.parts().any(|part| part.has_ended() && !is_success(part)) {
        assert!(job.is_to_stop() || attempt.parts().all(AttemptPart::has_ended), "a part runs on after a failure");
    }
    if attempt.is_over() {
        assert_eq!(state == StateName::Succeeded, attempt.parts().all(is_success));
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 1500, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn no_order_of_events_breaks_a_job(history in any_history(), more in 0..2u16) {
        let mut job = queued_job(RetryAllowance { requeue: more, retries: more });
        let mut is_cancelled = false;
        for (event, now) in history {
            let before = job.clone();
            is_cancelled |= matches!(event, JobEvent::StopRequested(StopReason::Cancel));
            let has_changed = job.apply(event.clone(), Timestamp(now));
            let state = job.state.name();

            prop_assert_eq!(has_changed, job != before);
            prop_assert!(!job.clone().apply(event, Timestamp(now)), "a repeated event changes nothing");
            prop_assert!(!(has_changed && before.finished_at().is_some()), "a finished job stays as it is");
            prop_assert!(!(is_cancelled && matches!(state, StateName::Queued | StateName::Running)));
            prop_assert!(!(job.held && matches!(state, StateName::Preparing | StateName::Running)));
            check_attempts(&job, 1 + 2 * usize::from(more));
        }
        let stored: Job = serde_json::from_str(&serde_json::to_string(&job).unwrap()).unwrap();
        prop_assert_eq!(Job { id: job.id, ..stored }, job);
    }
}
