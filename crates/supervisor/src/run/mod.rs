//! A supervisor's life.
//!
//! 1. [`entry`]: it waits for the path of a folder, locks that, and prepares the attempt if there is something to prepare.
//! 2. [`claim`]: it locks the job's cards and port, reserves room for the exit record, and wins the start marker.
//! 3. [`attempt`]: it starts the job in a process group of its own.
//! 4. [`watch`]: it drains one pipe into the log, keeps the time limit by the monotonic clock, and as a subreaper waits
//!    until it has no descendant left. If the job has to be stopped, [`stop`] does that.
//! 5. [`attempt`] again: it releases the cards, writes the exit record, and tells the agent. It leaves the next job 5 ms to
//!    start, and only then syncs the folder and hashes the outputs.

pub(crate) mod allocation;
pub(crate) mod attempt;
mod claim;
mod conclusion;
pub(crate) mod entry;
mod job;
mod metrics_copier;
mod reaper;
mod save_watcher;
pub(crate) mod setup;
pub(crate) mod stop;
mod time_limits;
mod watch;
