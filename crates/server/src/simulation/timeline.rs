//! Simulated time, chance, and the steps that are yet to happen. They belong to the thread, since the server reads its
//! clocks through plain functions.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use trainyard_model::Timestamp;
use trainyard_model::sync::{Envelope, Orders};

use super::machine::MachineStep;

static ORIGIN: LazyLock<Instant> = LazyLock::new(Instant::now);

/// A node goes by its number, and an agent by its node and its run, which counts the node's agents.
#[derive(Clone, Debug)]
pub(super) enum Step {
    /// The engine's thread has a turn, if it has been woken or has slept long enough.
    Serve,
    /// The engine's answers leave the server.
    SendReplies,
    StartServer,
    StartAgent(usize),
    Report(usize, Box<Envelope>),
    /// An answer without orders stands for a request that has failed.
    Answer {
        node: usize,
        run: u32,
        orders: Option<Box<Orders>>,
    },
    HangUp {
        node: usize,
        run: u32,
    },
    /// The agent takes its next event.
    HandleEvent {
        node: usize,
        run: u32,
    },
    RetrySync {
        node: usize,
        run: u32,
    },
    /// The thread of an agent's cluster executor has a turn.
    PollTracker {
        node: usize,
        run: u32,
    },
    Machine(usize, MachineStep),
    /// A user sends the request with this number, perhaps again.
    SendRequest(usize),
}

#[derive(Default)]
struct Timeline {
    now: Duration,
    wall_clock_offset_ms: i64,
    /// Steps for the same time happen in the order in which they were added.
    steps: BTreeMap<(Duration, u32), Step>,
    steps_added: u32,
}

thread_local!(static TIMELINE: RefCell<Timeline> = RefCell::default());

pub(super) fn reset(seed: u64) {
    fastrand::seed(seed);
    TIMELINE.take();
}

/// Returns the time since the run began.
pub(super) fn now() -> Duration {
    TIMELINE.with_borrow(|timeline| timeline.now)
}

pub(super) fn steady() -> Instant {
    *ORIGIN + now()
}

pub(super) fn wall() -> Timestamp {
    let offset_ms = TIMELINE.with_borrow(|timeline| timeline.wall_clock_offset_ms);
    Timestamp(1_800_000_000_000 + offset_ms + i64::try_from(now().as_millis()).unwrap())
}

pub(super) fn shift_wall_clock(milliseconds: i64) {
    TIMELINE.with_borrow_mut(|timeline| timeline.wall_clock_offset_ms += milliseconds);
}

pub(super) fn after(pause: Duration, step: Step) {
    TIMELINE.with_borrow_mut(|timeline| {
        timeline.steps_added += 1;
        timeline.steps.insert((timeline.now + pause, timeline.steps_added), step);
    });
}

pub(super) fn soon(step: Step) {
    after(delay(), step);
}

/// Returns mostly a moment, and now and then long enough for anything else to happen first.
pub(super) fn delay() -> Duration {
    let bound_ms = match fastrand::u8(..100) {
        0 => 20_000,
        1..6 => 1000,
        6..20 => 50,
        _ => 4,
    };
    Duration::from_millis(fastrand::u64(..bound_ms))
}

pub(super) fn up_to_seconds(seconds: u64) -> Duration {
    Duration::from_millis(fastrand::u64(..seconds * 1000))
}

/// Moves the time on to the next step, and returns that.
pub(super) fn next() -> Option<Step> {
    TIMELINE.with_borrow_mut(|timeline| {
        let ((at, _), step) = timeline.steps.pop_first()?;
        timeline.now = at;
        Some(step)
    })
}

pub(super) fn one_in(times: u32) -> bool {
    fastrand::u32(..times) == 0
}
