//! A job's own files: which of them match its globs, which of those it has written, and whether they are complete.
//!
//! Only the supervisor touches these files, and it does so with the rights of the job's owner. [`job_files`] finds them,
//! and [`evidence`] tells who wrote each. On that rest the choice among [`checkpoints`], the check of the files that a
//! job is [`expect`]ed to write, and the [`inventory`] of its outputs.

pub(crate) mod checkpoints;
pub(crate) mod evidence;
pub(crate) mod expect;
mod integrity;
pub(crate) mod inventory;
pub(crate) mod job_files;
pub(crate) mod metrics;
pub mod outputs;
pub(crate) mod registry;
pub(crate) mod trainer_state;
pub(crate) mod walk;
