//! Simulated time, chance and what is to happen. They belong to the thread, since the server reads them through plain
//! functions.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use trainyard_model::Timestamp;
use trainyard_model::sync::{Envelope, Orders};

use crate::worker::Clock;

pub(super) const CLOCK: Clock = Clock { wall, steady: || *ORIGIN + now() };
static ORIGIN: LazyLock<Instant> = LazyLock::new(Instant::now);

/// Nodes go by their numbers, and an agent by its node and its run.
#[derive(Clone, Debug)]
pub(super) enum Step {
    /// The engine's thread has a turn, if it has been woken or has slept long enough.
    Serve,
    /// What it has answered leaves the server.
    Reply,
    StartServer,
    StartAgent(usize),
    Report(usize, Box<Envelope>),
    /// Nothing stands for an error.
    Answer(usize, u32, Option<Box<Orders>>),
    HangUp(usize, u32),
    /// The agent takes its next event.
    Attend(usize, u32),
    Retry(usize, u32),
    Machine(usize, super::machine::Move),
    Resend(usize),
}

#[derive(Default)]
struct Agenda {
    now: Duration,
    /// How far the wall clock has jumped, in milliseconds.
    jumped: i64,
    steps: BTreeMap<(Duration, u32), Step>,
    count: u32,
}

thread_local!(static AGENDA: RefCell<Agenda> = RefCell::default());

pub(super) fn begin(seed: u64) {
    fastrand::seed(seed);
    AGENDA.take();
}

pub(super) fn now() -> Duration {
    AGENDA.with_borrow(|agenda| agenda.now)
}

pub(super) fn wall() -> Timestamp {
    AGENDA.with_borrow(|it| Timestamp(1_800_000_000_000 + it.jumped + i64::try_from(it.now.as_millis()).unwrap()))
}

pub(super) fn jump(milliseconds: i64) {
    AGENDA.with_borrow_mut(|agenda| agenda.jumped += milliseconds);
}

pub(super) fn after(pause: Duration, step: Step) {
    AGENDA.with_borrow_mut(|agenda| {
        agenda.count += 1;
        agenda.steps.insert((agenda.now + pause, agenda.count), step);
    });
}

pub(super) fn soon(step: Step) {
    after(delay(), step);
}

/// Mostly a moment, and now and then long enough for anything else to happen first.
pub(super) fn delay() -> Duration {
    Duration::from_millis(fastrand::u64(
        ..match fastrand::u8(..100) {
            0 => 20_000,
            1..6 => 1000,
            6..20 => 50,
            _ => 4,
        },
    ))
}

pub(super) fn next() -> Option<Step> {
    AGENDA.with_borrow_mut(|agenda| {
        let ((at, _), step) = agenda.steps.pop_first()?;
        agenda.now = at;
        Some(step)
    })
}

pub(super) fn one_in(times: u32) -> bool {
    fastrand::u32(..times) == 0
}
