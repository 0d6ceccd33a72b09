//! The one transition function. `docs/architecture.md` draws it.

use super::{Attempt, Ending, Failure, Job, Phase, Start, State, StopCause};
use crate::{AttemptId, Timestamp};

#[derive(Clone, Debug)]
pub enum Event {
    Assigned(Attempt),
    Started(AttemptId, Start),
    /// The supervisor has signalled the attempt's processes and is waiting out the grace period.
    WindingDown(AttemptId),
    Ended(AttemptId, Ending),
    CancelRequested,
}

impl Job {
    /// Applies `event`, and says whether it changed anything. Reports repeat and cancels come late, so an event that
    /// does not fit the state is ignored rather than refused.
    pub fn apply(&mut self, event: Event, now: Timestamp) -> bool {
        let now = now.max(self.submitted_at);
        let active = self.attempts.last_mut().filter(|attempt| attempt.ending.is_none());
        self.state = match (event, &self.state, active) {
            (Event::Assigned(attempt), State::Queued, _) => {
                self.attempts.push(attempt);
                State::Preparing
            }
            (Event::CancelRequested, State::Queued, _) => State::Cancelled { at: now },
            (Event::CancelRequested, State::Preparing | State::Running | State::Stopping { cancelled: false }, _) => {
                State::Stopping { cancelled: true }
            }
            (Event::Started(id, start), state, Some(attempt)) if attempt.id == id && attempt.start.is_none() => {
                attempt.start = Some(Start { at: start.at.max(self.submitted_at), ..start });
                if *state == State::Preparing { State::Running } else { state.clone() }
            }
            (Event::WindingDown(id), State::Running, Some(attempt)) if attempt.id == id => {
                State::Stopping { cancelled: false }
            }
            (Event::Ended(id, ending), _, Some(attempt)) if attempt.id == id => self.end_attempt(ending, now),
            _ => return false,
        };
        true
    }

    fn end_attempt(&mut self, mut ending: Ending, now: Timestamp) -> State {
        let cancelled = self.state == State::Stopping { cancelled: true };
        let Some(attempt) = self.attempts.pop() else { return self.state.clone() };
        let earliest = attempt.start.map_or(self.submitted_at, |start| start.at);
        let at = now.max(earliest);
        let state = match &mut ending {
            // Nothing ran, so it does not count as an attempt.
            Ending::Withdrawn if cancelled => return State::Cancelled { at },
            Ending::Withdrawn => return State::Queued,
            Ending::Unstartable { summary } => {
                State::Failed { at, failure: Failure::new("start", summary.as_str(), Phase::Preparing) }
            }
            Ending::Lost { summary } => {
                let phase = if attempt.start.is_some() { Phase::Running } else { Phase::Preparing };
                State::Failed { at, failure: Failure::new("lost", summary.as_str(), phase) }
            }
            Ending::Exited(exit) => {
                exit.at = exit.at.max(earliest);
                self.warnings.extend(exit.warnings());
                match exit.failure() {
                    _ if cancelled && exit.stop == Some(StopCause::Request) => State::Cancelled { at: exit.at },
                    Some(failure) => State::Failed { at: exit.at, failure },
                    None => State::Succeeded { at: exit.at },
                }
            }
        };
        self.attempts.push(Attempt { ending: Some(ending), ..attempt });
        state
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::job::{Exit, ExitStatus, StateName};
    use crate::{BootId, Duration, JobId, NodeName};

    const FIRST: AttemptId = AttemptId(1);
    const LIMIT: StopCause = StopCause::TimeLimit(Duration::from_secs(3));

    fn assigned(id: AttemptId) -> Event {
        let (node, boot_id) = (NodeName("box".into()), BootId("boot".into()));
        Event::Assigned(Attempt {
            id,
            node,
            boot_id,
            gpus: vec![],
            output_dir: "/out".into(),
            start: None,
            ending: None,
        })
    }

    fn started(id: AttemptId, at: i64) -> Event {
        Event::Started(id, Start { at: Timestamp(at), port: 20_000 })
    }

    fn exited(status: ExitStatus, stop: Option<StopCause>, at: i64) -> Ending {
        Ending::Exited(Exit {
            status,
            stop,
            in_setup: false,
            at: Timestamp(at),
            runtime: Duration::ZERO,
            dropped_bytes: 0,
            leftovers: 0,
        })
    }

    fn after(events: impl IntoIterator<Item = Event>) -> Job {
        let mut job = Job::new(JobId(1), "ada".into(), Timestamp(100));
        for event in events {
            assert!(job.apply(event, Timestamp(200)));
        }
        job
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
            events.push(Event::Ended(FIRST, exited(status, stop, 180)));
            let outcome = match after(events).state {
                State::Failed { failure, .. } => failure.kind,
                state => state.name().to_string(),
            };
            assert_eq!(outcome, expected, "{cancel} {status:?} {stop:?}");
        }
    }

    #[test]
    fn a_withdrawn_attempt_leaves_no_trace() {
        let withdrawn = Event::Ended(FIRST, Ending::Withdrawn);
        assert_eq!(after([assigned(FIRST), withdrawn.clone()]), after([]));
        assert_eq!(after([assigned(FIRST), Event::CancelRequested, withdrawn]), after([Event::CancelRequested]));
    }

    fn events() -> impl Strategy<Value = Event> {
        let id = || (1..3u64).prop_map(AttemptId);
        let stop = prop::option::of(prop_oneof![Just(StopCause::Request), Just(LIMIT)]);
        let ending = prop_oneof![
            Just(Ending::Withdrawn),
            Just(Ending::Lost { summary: String::new() }),
            Just(Ending::Unstartable { summary: String::new() }),
            (0..2, stop, 0..300i64).prop_map(|(code, stop, at)| exited(ExitStatus::Code(code), stop, at)),
        ];
        prop_oneof![
            id().prop_map(assigned),
            (id(), 0..300i64).prop_map(|(id, at)| started(id, at)),
            id().prop_map(Event::WindingDown),
            (id(), ending).prop_map(|(id, ending)| Event::Ended(id, ending)),
            Just(Event::CancelRequested),
        ]
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn no_order_of_events_breaks_a_job(events in prop::collection::vec((events(), 0..300i64), 0..20)) {
            let mut job = after([]);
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
                prop_assert_eq!(job.active_attempt().is_some(), StateName::ACTIVE.contains(&state));

                let start = job.attempts.last().and_then(|attempt| attempt.start).map(|start| start.at);
                prop_assert!([Some(job.submitted_at), start, job.finished_at()].iter().flatten().is_sorted());
                if state == StateName::Succeeded {
                    let clean = matches!(
                        job.attempts[0].ending,
                        Some(Ending::Exited(Exit { status: ExitStatus::Code(0), stop: None, .. }))
                    );
                    prop_assert!(clean);
                }
            }
        }
    }
}
