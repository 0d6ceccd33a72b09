//! Attempts on one node.

use super::*;
use crate::{Backend, FailureKind, WarningKind};

const NO_RETRY: RetryAllowance = RetryAllowance { requeue: 0, retries: 0 };
const ONE_RETRY: RetryAllowance = RetryAllowance { requeue: 0, retries: 1 };

#[test]
fn retries_and_requeues_are_counted_apart_and_only_retries_pause() {
    let mut job = queued_job(RetryAllowance { requeue: 1, retries: 2 });
    let mut seen = Vec::new();
    for (id, stop) in [(1, None), (2, Some(TIME_LIMIT)), (3, None), (4, Some(TIME_LIMIT))] {
        let id = AttemptId(id);
        job = job.after([placed(&[id]), granted(&[id]), exited(id, 1, stop, 150), reported(id)]);
        seen.push((job.state.name(), job.not_before().map(|time| time.0 - NOW.0)));
    }
    let queued = StateName::Queued;
    assert_eq!(seen, [(queued, Some(1000)), (queued, None), (queued, Some(2000)), (StateName::Failed, None)]);
}

#[test]
fn the_exit_and_what_came_before_it_decide_the_outcome() {
    let cases = [
        (false, ExitStatus::Code(0), None, "succeeded"),
        (false, ExitStatus::Code(7), None, "exit"),
        (false, ExitStatus::Signal(9), None, "signal"),
        (false, ExitStatus::Code(0), Some(TIME_LIMIT), "timeout"),
        (false, ExitStatus::Code(0), Some(StopCause::Request), "interrupted"),
        (true, ExitStatus::Code(0), Some(StopCause::Request), "cancelled"),
        // The cancel came too late to have stopped the job.
        (true, ExitStatus::Code(0), None, "succeeded"),
        (true, ExitStatus::Code(7), None, "exit"),
        (true, ExitStatus::Signal(15), Some(TIME_LIMIT), "timeout"),
    ];
    for (cancel, status, stop, expected) in cases {
        let ended = JobEvent::Ended(FIRST, Ending::Exited(exit(status, stop, 180).into()));
        let job = running_job(NO_RETRY, &[FIRST]).after(cancel.then_some(CANCEL)).after([ended, reported(FIRST)]);
        assert_eq!(job.outcome(), expected, "{cancel} {status:?} {stop:?}");
    }
}

#[test]
fn an_eviction_requeues_for_free_unless_the_job_ended_by_itself_or_was_cancelled() {
    let stop = Some(StopCause::Request);
    for (cancel, stop, expected) in [(false, stop, "queued"), (false, None, "succeeded"), (true, stop, "cancelled")] {
        let job = running_job(NO_RETRY, &[FIRST]).after([evicted(FIRST)]).after(cancel.then_some(CANCEL));
        let job = job.after([exited(FIRST, 0, stop, 180), reported(FIRST)]);
        assert_eq!((job.outcome().as_str(), job.not_before()), (expected, None));
    }
}

#[test]
fn a_cancel_after_the_exit_skips_the_hashes_and_prevents_a_retry() {
    let job = running_job(ONE_RETRY, &[FIRST]).after([CANCEL, exited(FIRST, 1, None, 180)]);
    assert!(!job.active_lead().unwrap().skips_hashes());
    let job = job.after([CANCEL]);
    assert!(job.active_lead().unwrap().skips_hashes());
    assert_eq!(job.after([reported(FIRST)]).outcome(), "cancelled");
}

#[test]
fn a_release_holds_between_a_failed_preparation_and_its_retry() {
    let failed = JobEvent::Ended(FIRST, Ending::Unstartable { cause: FailureKind::Code, summary: "no route".into() });
    let job =
        queued_job(ONE_RETRY).after([placed(&[FIRST]), JobEvent::Held, failed, JobEvent::Released, reported(FIRST)]);
    assert!(job.is_queued() && !job.is_held());
}

#[test]
fn a_withdrawn_attempt_leaves_no_trace() {
    let fresh = || queued_job(NO_RETRY);
    let assigned = || fresh().after([placed(&[FIRST]), granted(&[FIRST])]);
    let withdrawn = || JobEvent::Ended(FIRST, Ending::Withdrawn);
    assert_eq!(assigned().after([withdrawn()]), fresh());
    assert_eq!(assigned().after([CANCEL, withdrawn()]), fresh().after([CANCEL]));
    let lost = JobEvent::Ended(FIRST, Ending::Lost { summary: String::new() });
    let job = fresh().after([placed(&[FIRST]), JobEvent::Prepared(FIRST), lost]);
    assert_eq!(job, fresh(), "without its GPUs it cannot have run");
}

#[test]
fn an_unknown_failure_uses_a_retry_and_a_refusal_gets_none() {
    let after_failure = |cause| {
        let failed = JobEvent::Ended(FIRST, Ending::Unstartable { cause, summary: String::new() });
        queued_job(ONE_RETRY).after([placed(&[FIRST]), failed, reported(FIRST)])
    };
    let job = after_failure(FailureKind::Unknown("of_a_later_release".into()));
    assert_eq!((job.is_queued(), job.allowance), (true, NO_RETRY));
    assert_eq!(after_failure(FailureKind::ExternalRefusal).outcome(), "sbatch");
}

#[test]
fn an_external_scheduler_keeps_a_job_pending_and_its_cause_decides_the_outcome() {
    let cases = [
        (ExternalCause::Preempted, "queued"),
        (ExternalCause::NodeFailure, "queued"),
        (ExternalCause::Timeout, "timeout"),
        (ExternalCause::OutOfMemory, "host_oom"),
        (ExternalCause::Cancelled, "cancelled"),
    ];
    for (cause, expected) in cases {
        let attempt = Attempt::from(part(FIRST).with_external(Some(ExternalJob::new(Backend::Slurm))));
        let job = queued_job(NO_RETRY).after([JobEvent::Placed(attempt.into()), granted(&[FIRST])]);
        assert_eq!((&job.state, job.is_waiting()), (&State::Pending, true));
        let job = job.after([JobEvent::Ended(FIRST, Ending::External(Backend::Slurm.ending(cause))), reported(FIRST)]);
        assert_eq!(job.outcome(), expected);
        let warns_of_cancel = job.warnings.iter().any(|warning| warning.kind == WarningKind::ExternalCancel);
        assert_eq!(warns_of_cancel, cause == ExternalCause::Cancelled);
    }
}

#[test]
fn a_supervisor_foresees_what_the_server_decides() {
    let second = AttemptId(2);
    let mut endings = vec![(0, None), (1, None), (0, Some(TIME_LIMIT))];
    for cause in [
        ExternalCause::Cancelled,
        ExternalCause::Timeout,
        ExternalCause::Preempted,
        ExternalCause::NodeFailure,
        ExternalCause::OutOfMemory,
    ] {
        let stop = Some(StopCause::External(Backend::Slurm.ending(cause)));
        endings.extend([(0, stop), (1, stop)]);
    }
    for (requeue, retries) in [(0, 0), (1, 0), (0, 1)] {
        for &(code, stop) in &endings {
            for checkpointed in [None, Some(false), Some(true)] {
                let allowance = RetryAllowance { requeue, retries };
                let exit = Exit { checkpointed, ..exit(ExitStatus::Code(code), stop, 180) };
                let is_foreseen = allowance.covers(2, &exit);
                let job = running_job(allowance, &[FIRST])
                    .after([evicted(FIRST), exited(FIRST, 0, Some(StopCause::Request), 160), reported(FIRST)])
                    .after([placed(&[second]), granted(&[second])])
                    .after([JobEvent::Ended(second, Ending::Exited(exit.into())), reported(second)]);
                assert_eq!(job.is_queued(), is_foreseen, "{job:?}");
            }
        }
    }
}
