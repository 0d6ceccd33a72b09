//! The one transition function. `docs/architecture.md` draws it.

use super::{Attempt, Ending, Failure, Job, Phase, Stage, Start, State, StopCause};
use crate::card::Gpu;
use crate::reading::Account;
use crate::slurm::{self, SlurmJob, Verdict};
use crate::{AttemptId, Remark, Timestamp};

/// The pause before a retry doubles from the first to the last of these, in milliseconds.
const FIRST_PAUSE: i64 = 1000;
pub const LONGEST_PAUSE: i64 = 60_000;
const NODE_STOPPED: &str = "node_stopped";
/// The failures that are no fault of the job, and use neither a retry nor a requeue.
const FREE: [&str; 3] = [NODE_STOPPED, "preempted", "node_failed"];
const REFUSAL_REMEDY: &str =
    "submit it again with other options; after a change to [slurm] sbatch, first run `trainyard daemon start`";

#[derive(Clone, Debug)]
pub enum Event {
    Held,
    /// What has begun goes on, and any further attempt waits for a release.
    HeldInDoubt,
    Released,
    Placed(Box<Attempt>),
    /// It needs only its GPUs now.
    Prepared(AttemptId),
    Granted(AttemptId, Vec<Gpu>),
    /// Slurm has it under this id, or runs it on this host.
    Located(AttemptId, SlurmJob),
    Started(AttemptId, Start),
    /// It has shown no progress for too long.
    Stalled(AttemptId),
    /// The supervisor has signalled the attempt's processes and is waiting out the grace period.
    WindingDown(AttemptId),
    /// Its last process is gone.
    Ended(AttemptId, Ending),
    /// Its whole log has been read, and its outputs are on record.
    Accounted(AttemptId, Box<Account>),
    CancelRequested,
    /// The job is to go back in line.
    Evicted(AttemptId),
}

impl Job {
    /// Applies `event`, and says whether it changed anything. Reports repeat and cancels come late, so an event that
    /// does not fit the state is ignored rather than refused.
    pub fn apply(&mut self, event: Event, now: Timestamp) -> bool {
        let now = now.max(self.submitted_at);
        let cancelled = self.state == State::Stopping { cancelled: true };
        let is_waiting = self.is_waiting();
        let active = self.attempts.last_mut().filter(|attempt| attempt.account.is_none());
        self.state = match (event, &self.state, active) {
            (Event::Held, state, active) if is_waiting && !self.held => {
                self.held = true;
                active.map_or(state.clone(), |it| {
                    it.evicted = true;
                    State::Stopping { cancelled: false }
                })
            }
            (Event::HeldInDoubt, state, _) if !self.held && !state.name().is_finished() => {
                self.held = true;
                state.clone()
            }
            (Event::Released, state, _) if self.held && !state.name().is_finished() => {
                self.held = false;
                state.clone()
            }
            (Event::Placed(attempt), State::Queued, _) if !self.held => {
                self.attempts.push(Attempt { placed_at: now, ..*attempt });
                self.not_before = None;
                State::Preparing
            }
            (Event::Prepared(id), State::Preparing, Some(it)) if it.id == id && it.stage == Stage::Placed => {
                it.stage = Stage::Ready;
                State::Preparing
            }
            (Event::Granted(id, gpus), State::Preparing, Some(it)) if it.id == id && is_waiting => {
                (it.stage, it.gpus) = (Stage::Granted(now), gpus);
                if it.slurm.is_some() { State::Pending } else { State::Preparing }
            }
            (Event::Located(id, job), state, Some(it))
                if it.id == id && it.slurm.as_ref().is_some_and(|known| *known != job && known.host.is_none()) =>
            {
                it.slurm = Some(job);
                state.clone()
            }
            (Event::CancelRequested, State::Queued, _) => State::Cancelled { at: self.clamp(now) },
            (Event::CancelRequested, _, Some(it)) if it.exit().is_some() && !it.skips_hashes => {
                it.skips_hashes = true;
                State::Stopping { cancelled: true }
            }
            (Event::CancelRequested, _, Some(_)) if !cancelled => State::Stopping { cancelled: true },
            (Event::Evicted(id), _, Some(it)) if it.id == id && it.ending.is_none() && !it.evicted => {
                it.evicted = true;
                State::Stopping { cancelled }
            }
            (Event::Started(id, start), state, Some(it))
                if it.id == id && it.granted_at().is_some() && it.start.is_none() && it.ending.is_none() =>
            {
                it.start = Some(Start { at: start.at.max(self.submitted_at), ..start });
                if matches!(state, State::Preparing | State::Pending) { State::Running } else { state.clone() }
            }
            (Event::Stalled(id), state, Some(it)) if it.id == id && !it.has_stalled => {
                it.has_stalled = true;
                state.clone()
            }
            (Event::WindingDown(id), State::Running, Some(it)) if it.id == id => State::Stopping { cancelled: false },
            // Nothing ran, so it does not count as an attempt.
            (Event::Ended(id, ending), _, Some(it))
                if it.id == id && it.ending.is_none() && it.is_void(&ending, cancelled) =>
            {
                self.attempts.pop();
                if cancelled { State::Cancelled { at: self.clamp(now) } } else { State::Queued }
            }
            (Event::Ended(id, mut ending), _, Some(it)) if it.id == id && it.ending.is_none() => {
                if let Ending::Exited(exit) = &mut ending {
                    exit.at = exit.at.max(it.start.as_ref().map_or(self.submitted_at, |start| start.at));
                }
                it.ending = Some(ending);
                it.ended_at = Some(it.exit().map_or(now, |exit| exit.at));
                State::Stopping { cancelled }
            }
            (Event::Accounted(id, account), _, Some(it)) if it.id == id && it.ending.is_some() => {
                it.failure = it.judge(&account, cancelled);
                it.account = Some(account);
                self.conclude(cancelled, now)
            }
            _ => return false,
        };
        true
    }

    /// A warning for each attempt that could not stay with the output folder of the one before it.
    pub fn moves(&self) -> impl Iterator<Item = Remark> {
        let pairs = (2..).zip(self.attempts.array_windows());
        pairs.filter(|(_, [before, after])| before.output_dir != after.output_dir).map(|(number, [before, after])| {
            let (here, there, folder) = (&after.node, &before.node, before.output_dir.display());
            let summary = format!("attempt {number} started afresh on {here}; the earlier output is {there}:{folder}");
            Remark::new("moved", summary)
        })
    }

    /// Clocks jump, and a job must not finish before it has started.
    fn clamp(&self, time: Timestamp) -> Timestamp {
        self.attempts.last().and_then(|attempt| attempt.start.as_ref()).map_or(time, |start| time.max(start.at))
    }

    /// The state that follows the latest attempt.
    fn conclude(&mut self, cancelled: bool, now: Timestamp) -> State {
        let (number, at) = (u32::try_from(self.attempts.len()).unwrap_or(u32::MAX), self.clamp(now));
        let Some(attempt) = self.attempts.last() else { return State::Queued };
        let (exit, at) = (attempt.exit(), attempt.exit().map_or(at, |exit| exit.at));
        let stop = attempt.stop();
        let Some(mut failure) = attempt.failure.clone() else {
            if let (Some(StopCause::Slurm(verdict)), false) = (stop, cancelled) {
                let Failure { kind, summary, .. } = verdict.failure(Phase::Running);
                self.warnings.push(Remark { kind, summary });
            }
            return if stop.is_some() { State::Cancelled { at } } else { State::Succeeded { at } };
        };

        if FREE.contains(&failure.kind.as_str()) {
            return if cancelled { State::Cancelled { at } } else { State::Queued };
        }

        let is_repeat = self.attempts.iter().rev().nth(1).is_some_and(|before| attempt.repeats(before));
        let timed_out = stop.is_some_and(StopCause::is_timeout);
        let left = if timed_out { &mut self.allowance.requeue } else { &mut self.allowance.retries };
        if *left == 0 || failure.kind == slurm::REFUSED {
            State::Failed { at, failure }
        } else if cancelled {
            State::Cancelled { at }
        } else if timed_out && (is_repeat || exit.is_some_and(|exit| exit.is_stuck(number))) {
            "no_checkpoint".clone_into(&mut failure.kind);
            failure.summary = format!("attempt {number} {} without a checkpoint further on", failure.summary);
            let advice = "save more often or raise time_limit, and check the checkpoint glob";
            let restart = self.attempts.last().and_then(Attempt::restart);
            failure.remedy = Some(restart.map_or(advice.to_owned(), |it| format!("{advice}: {}", it.summary)));
            State::Failed { at, failure }
        } else {
            *left -= 1;
            let failures = self.attempts.iter().filter_map(|it| it.failure.as_ref());
            let failures = failures.filter(|it| it.kind != "timeout" && !FREE.contains(&it.kind.as_str())).count();
            let pause = (FIRST_PAUSE << failures.saturating_sub(1).min(16)).min(LONGEST_PAUSE);
            self.not_before = (!timed_out).then_some(Timestamp(now.0 + pause));
            State::Queued
        }
    }
}

impl Attempt {
    fn is_void(&self, ending: &Ending, cancelled: bool) -> bool {
        match ending {
            Ending::Withdrawn => true,
            Ending::CalledOff => !cancelled,
            Ending::Lost { .. } => self.granted_at().is_none(),
            _ => false,
        }
    }

    /// Whether it has ended because someone in the queue or in Slurm wanted that.
    pub fn was_called_off(&self) -> bool {
        self.stop().is_some_and(StopCause::is_wish) && self.failure.as_ref().is_none_or(|it| it.kind == NODE_STOPPED)
    }

    fn stop(&self) -> Option<StopCause> {
        match self.ending.as_ref()? {
            Ending::Slurm { verdict } => Some(StopCause::Slurm(*verdict)),
            Ending::CalledOff => Some(StopCause::Request),
            _ => self.exit()?.stop,
        }
    }

    /// The exit status and the expected files decide. The log only explains.
    pub fn judge(&self, account: &Account, cancelled: bool) -> Option<Failure> {
        let is_wished = self.stop().is_some_and(StopCause::is_wish);
        let phase = if self.start.is_some() { Phase::Running } else { Phase::Preparing };
        match self.ending.as_ref()? {
            _ if is_wished && cancelled => None,
            _ if is_wished && self.evicted => {
                let summary = match self.slurm {
                    Some(_) => format!("it was called back from {}", self.node),
                    None => format!("node {} was stopped", self.node),
                };
                Some(Failure::new(NODE_STOPPED, summary, phase))
            }
            // Whoever cancels a job in Slurm does not want it tried again.
            _ if self.stop() == Some(StopCause::Slurm(Verdict::Cancelled)) => None,
            Ending::Withdrawn | Ending::CalledOff => None,
            Ending::Unstartable { cause, summary } => Some(Failure {
                remedy: (cause == slurm::REFUSED).then(|| REFUSAL_REMEDY.to_owned()),
                log: account.cause.iter().flat_map(|cause| cause.log.clone()).collect(),
                ..Failure::new(cause, summary.as_str(), Phase::Preparing)
            }),
            Ending::Slurm { verdict } => Some(verdict.failure(phase)),
            Ending::Lost { summary } => Some(Failure::new("lost", summary.as_str(), phase)),
            Ending::Exited(exit) => exit.failure().map(|failure| match account.cause.clone() {
                Some(cause) if ["exit", "signal"].contains(&failure.kind.as_str()) => {
                    Failure { phase: failure.phase, ..cause }
                }
                cause => Failure { log: cause.map(|cause| cause.log).unwrap_or_default(), ..failure },
            }),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::job::{Allowance, Exit, ExitStatus, StateName};
    use crate::{BootId, Duration, JobId, NodeName};

    const FIRST: AttemptId = AttemptId(1);
    const LIMIT: StopCause = StopCause::TimeLimit(Duration::from_secs(3));

    fn placed(id: AttemptId, stage: Stage) -> Event {
        let (node, boot_id) = (NodeName("box".into()), BootId("boot".into()));
        Event::Placed(Attempt { stage, ..Attempt::new(id, node, boot_id, "/out".into()) }.into())
    }

    fn assigned(id: AttemptId) -> Event {
        placed(id, Stage::Granted(Timestamp(100)))
    }

    fn started(id: AttemptId, at: i64) -> Event {
        Event::Started(id, Start::new(Timestamp(at), 20_000))
    }

    fn exited(status: ExitStatus, stop: Option<StopCause>, at: i64) -> Ending {
        Ending::Exited(Box::new(Exit { stop, ..Exit::new(status, Timestamp(at), Duration::ZERO) }))
    }

    fn accounted(id: AttemptId) -> Event {
        Event::Accounted(id, Box::default())
    }

    fn after(events: impl IntoIterator<Item = Event>) -> Job {
        allowed(Allowance::default(), events)
    }

    fn allowed(allowance: Allowance, events: impl IntoIterator<Item = Event>) -> Job {
        let mut job = Job::new(JobId(1), "ada".into(), allowance, Timestamp(100));
        for event in events {
            assert!(job.apply(event, Timestamp(200)));
        }
        job
    }

    #[test]
    fn retries_and_requeues_are_counted_apart_and_only_retries_pause() {
        let mut job = allowed(Allowance { requeue: 1, retries: 2 }, []);
        let pauses = [(1, None), (2, Some(LIMIT)), (3, None), (4, Some(LIMIT))].map(|(id, stop)| {
            let id = AttemptId(id);
            for event in [assigned(id), Event::Ended(id, exited(ExitStatus::Code(1), stop, 150)), accounted(id)] {
                assert!(job.apply(event, Timestamp(1000)));
            }
            (job.state.name(), job.not_before().map(|time| time.0 - 1000))
        });
        let queued = StateName::Queued;
        assert_eq!(pauses, [(queued, Some(1000)), (queued, None), (queued, Some(2000)), (StateName::Failed, None)]);
    }

    #[test]
    fn the_exit_and_what_came_before_it_decide_the_outcome() {
        let cases = [
            (false, ExitStatus::Code(0), None, "succeeded"),
            (false, ExitStatus::Code(7), None, "exit"),
            (false, ExitStatus::Signal(9), None, "signal"),
            (false, ExitStatus::Code(0), Some(LIMIT), "timeout"),
            (false, ExitStatus::Code(0), Some(StopCause::Request), "interrupted"),
            (true, ExitStatus::Code(0), Some(StopCause::Request), "cancelled"),
            // The cancel came too late to have stopped it.
            (true, ExitStatus::Code(0), None, "succeeded"),
            (true, ExitStatus::Code(7), None, "exit"),
            (true, ExitStatus::Signal(15), Some(LIMIT), "timeout"),
        ];
        for (cancel, status, stop, expected) in cases {
            let mut events = vec![assigned(FIRST), started(FIRST, 150)];
            events.extend(cancel.then_some(Event::CancelRequested));
            events.extend([Event::Ended(FIRST, exited(status, stop, 180)), accounted(FIRST)]);
            let outcome = match after(events).state {
                State::Failed { failure, .. } => failure.kind,
                state => state.name().to_string(),
            };
            assert_eq!(outcome, expected, "{cancel} {status:?} {stop:?}");
        }
    }

    #[test]
    fn a_node_stop_requeues_for_free_unless_the_job_ended_by_itself_or_was_cancelled() {
        let stop = Some(StopCause::Request);
        for (cancel, stop, expected) in [(false, stop, "queued"), (false, None, "succeeded"), (true, stop, "cancelled")]
        {
            let mut events = vec![assigned(FIRST), started(FIRST, 150), Event::Evicted(FIRST)];
            events.extend(cancel.then_some(Event::CancelRequested));
            events.extend([Event::Ended(FIRST, exited(ExitStatus::Code(0), stop, 180)), accounted(FIRST)]);
            let job = after(events);
            assert_eq!((job.state.name().as_str(), job.not_before()), (expected, None));
        }
    }

    #[test]
    fn a_release_holds_between_a_failed_preparation_and_its_retry() {
        let failed = Event::Ended(FIRST, Ending::Unstartable { cause: "fetch".into(), summary: "no route".into() });
        let events = [placed(FIRST, Stage::Placed), Event::Held, failed, Event::Released, accounted(FIRST)];
        let job = allowed(Allowance { requeue: 0, retries: 1 }, events);
        assert_eq!((job.state, job.held), (State::Queued, false));
    }

    #[test]
    fn a_withdrawn_attempt_leaves_no_trace() {
        let withdrawn = Event::Ended(FIRST, Ending::Withdrawn);
        assert_eq!(after([assigned(FIRST), withdrawn.clone()]), after([]));
        assert_eq!(after([assigned(FIRST), Event::CancelRequested, withdrawn]), after([Event::CancelRequested]));
        let lost = Event::Ended(FIRST, Ending::Lost { summary: String::new() });
        assert_eq!(after([placed(FIRST, Stage::Ready), lost]), after([]), "without its GPUs it cannot have run");
    }

    fn events() -> impl Strategy<Value = Event> {
        let id = || (1..3u64).prop_map(AttemptId);
        let stop = prop::option::of(prop_oneof![Just(StopCause::Request), Just(LIMIT)]);
        let ending = prop_oneof![
            Just(Ending::Withdrawn),
            Just(Ending::Lost { summary: String::new() }),
            Just(Ending::Unstartable { cause: "start".into(), summary: String::new() }),
            (0..2, stop, 0..300i64).prop_map(|(code, stop, at)| exited(ExitStatus::Code(code), stop, at)),
        ];
        prop_oneof![
            id().prop_map(assigned),
            id().prop_map(|id| placed(id, Stage::Placed)),
            id().prop_map(Event::Prepared),
            id().prop_map(|id| Event::Granted(id, vec![])),
            prop_oneof![Just(Event::Held), Just(Event::Released)],
            (id(), 0..300i64).prop_map(|(id, at)| started(id, at)),
            id().prop_map(Event::WindingDown),
            (id(), ending).prop_map(|(id, ending)| Event::Ended(id, ending)),
            id().prop_map(accounted),
            id().prop_map(Event::Evicted),
            Just(Event::CancelRequested),
        ]
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn no_order_of_events_breaks_a_job(events in prop::collection::vec((events(), 0..300i64), 0..40), more in 0..2u16) {
            let mut job = allowed(Allowance { requeue: more, retries: more }, []);
            let mut cancelled = false;
            for (event, now) in events {
                let before = job.clone();
                cancelled |= matches!(event, Event::CancelRequested);
                let changed = job.apply(event.clone(), Timestamp(now));
                let state = job.state.name();

                prop_assert_eq!(changed, job != before);
                prop_assert!(!job.clone().apply(event, Timestamp(now)), "a repeated event changes nothing");
                prop_assert!(!(changed && before.finished_at().is_some()), "a finished job stays as it is");
                prop_assert!(!(cancelled && matches!(state, StateName::Queued | StateName::Running)));
                prop_assert!(!(job.held && matches!(state, StateName::Preparing | StateName::Running)));
                prop_assert_eq!(job.active_attempt().is_some(), StateName::ACTIVE.contains(&state));

                let start = job.attempts.last().and_then(|attempt| attempt.start.as_ref()).map(|start| start.at);
                prop_assert!([Some(job.submitted_at), start, job.finished_at()].iter().flatten().is_sorted());
                prop_assert!(job.attempts.iter().filter(|it| !it.evicted).count() <= 1 + 2 * usize::from(more));
                if state == StateName::Succeeded {
                    let exit = job.attempts.last().unwrap().exit().unwrap();
                    prop_assert_eq!((exit.status, exit.stop), (ExitStatus::Code(0), None));
                }
            }
        }
    }
}
