//! Which jobs go to a node to prepare. Each is a process there, so there are caps, and these must change no order and
//! block no job that could run:
//!
//! - Only the preparing jobs that come before a job count against it. One that it has pushed past the cap is recalled.
//! - A job that could start at once gets in past those that could not.
//! - Jobs that wait for their `wait_for` line hold up no other. If there are too many of them, they take turns.

mod caps;
mod placement;

pub use caps::PreparationCaps;
pub(crate) use caps::{Candidate, CapReached};
pub(crate) use placement::PreparationPass;
