//! The reads that wait for the engine's thread.
//!
//! A long read, such as a listing, is a series of short steps. After each commit the waiting reads share one
//! [`READ_SLICE`], and whatever is left goes on in the next turn. So a submit or a job's exit waits for at most that
//! slice and one step, however many readers there are and however much they read.

use std::collections::VecDeque;
use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use super::reply::{Reply, respond};
use crate::Error;
use crate::engine::EngineView;

pub(super) const READ_SLICE: Duration = Duration::from_millis(5);

/// Advances a long read, and says whether it has more to do. Commits may come between two steps.
pub(crate) type ReadStep<S> = fn(&mut S, EngineView<'_>) -> Result<ControlFlow<()>, Error>;

/// Takes the next step of a read, and returns what is left of it.
type BoxedReadStep = Box<dyn FnOnce(EngineView<'_>, ReadSlice) -> Option<PendingRead> + Send>;

/// The time that reads have until the next commit.
#[derive(Clone, Copy)]
pub(crate) struct ReadSlice {
    deadline: Instant,
    steady_clock: fn() -> Instant,
}

impl ReadSlice {
    pub(crate) fn is_used_up(self) -> bool {
        (self.steady_clock)() >= self.deadline
    }
}

pub(super) struct PendingRead {
    next_step: BoxedReadStep,
    needs_whole_slice: bool,
}

impl PendingRead {
    pub(super) fn single(read: impl FnOnce(EngineView<'_>) + Send + 'static) -> Self {
        let next_step: BoxedReadStep = Box::new(|view, _| {
            read(view);
            None
        });
        Self { next_step, needs_whole_slice: false }
    }

    /// The read comes first in a slice, and has to return once that is used up.
    pub(super) fn with_whole_slice(read: impl FnOnce(EngineView<'_>, ReadSlice) + Send + 'static) -> Self {
        let next_step: BoxedReadStep = Box::new(|view, slice| {
            read(view, slice);
            None
        });
        Self { next_step, needs_whole_slice: true }
    }

    /// Replies with `state` after the last step. The read is given up if its client goes.
    pub(super) fn in_steps<S: Send + 'static>(mut state: S, step: ReadStep<S>, reply: Reply<S>) -> Self {
        let next_step: BoxedReadStep = Box::new(move |view, _| {
            if reply.is_closed() {
                return None;
            }
            match view.check_available().and_then(|()| step(&mut state, view)) {
                Ok(ControlFlow::Continue(())) => return Some(Self::in_steps(state, step, reply)),
                Ok(ControlFlow::Break(())) => respond(reply, Ok(state)),
                Err(error) => respond(reply, Err(error)),
            }
            None
        });
        Self { next_step, needs_whole_slice: false }
    }
}

#[derive(Default)]
pub(super) struct ReadQueue(VecDeque<PendingRead>);

impl ReadQueue {
    pub(super) fn push(&mut self, read: PendingRead) {
        self.0.push_back(read);
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Serves the reads in order until the slice is used up, but takes at least one step. A read that is cut off goes
    /// to the back, so that a short one does not wait for the end of a long one.
    pub(super) fn serve_slice(&mut self, view: EngineView<'_>, steady_clock: fn() -> Instant) {
        let slice = ReadSlice { deadline: steady_clock() + READ_SLICE, steady_clock };
        while let Some(read) = self.0.pop_front() {
            let rest = (read.next_step)(view, slice);
            if slice.is_used_up() {
                self.0.extend(rest);
                return;
            }
            if let Some(rest) = rest {
                self.0.push_front(rest);
            }
            if self.0.front().is_some_and(|next| next.needs_whole_slice) {
                return;
            }
        }
    }
}
