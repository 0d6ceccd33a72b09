//! Preparing an attempt: checking its inputs, staging what it needs, running its `wait_for` line, and then waiting until the
//! agent puts the grant of its GPUs into its folder.
//!
//! All of this comes before the start marker. So it holds no GPU, it can be repeated, and an attempt that is lost or
//! called back by then does not count.

mod children;
pub(crate) mod outcome;
mod preparer;
mod probe;
pub mod stage;
mod stager;

pub(crate) use preparer::{NotPrepared, prepare};
