//! Decides which job starts where. State in, decisions out: no I/O and no clock.
//!
//! Jobs go by priority, then by id. A job that does not fit may be passed, but the first in line keeps the GPUs of one
//! node as they free up, so that a stream of small jobs cannot starve a large one.

mod eligible;
mod explain;
mod node;
mod place;
mod queue;
#[cfg(test)]
mod tests;

pub use explain::why;
pub use node::{Holder, NodeState};
pub use place::{Placement, schedule};
pub use queue::{Queue, Ticket};
