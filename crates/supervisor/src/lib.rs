//! The supervisor, a process that runs one attempt, and the rest of trainyard's control of processes. Synchronous.
//!
//! A supervisor stands alone. It reads its attempt's [`Folder`], runs the job, and leaves the log and an exit record
//! there. It has no database and no connection, and is started from `/proc/self/exe`, so it outlives the daemon and a
//! replaced binary.
//!
//! | Module | Does |
//! |---|---|
//! | `run` | The supervisor's life, from waiting for a folder to the exit record. Start reading here. |
//! | `folder` | The files that it shares with the agent, and why an attempt runs at most once. |
//! | `prepare` | What comes before the GPUs are granted: staging and `wait_for`. |
//! | `launch` | From a spec to a process, on the host or in a container. |
//! | `files` | The job's own files: checkpoints, expected files and outputs. |
//! | `stacks` | Where the processes of a stalled job stand. |
//! | `linux` | Processes, signals, users, cgroups, limits and host-wide locks. |
//! | [`slurm`] | The same supervisor as a batch script. |
//! | [`node_task`], [`stage`], [`terminal`] | Other short-lived processes of this binary that act as a job's owner. |
//!
//! Nothing here logs. The stderr of these processes is closed, or is the job's log or Slurm's output file.

pub mod cdi;
mod files;
mod folder;
mod launch;
mod linux;
pub mod node_task;
mod notice;
mod prepare;
mod resume;
mod run;
mod slow_step;
pub mod slurm;
mod stacks;
mod survivors;
pub mod terminal;

pub use files::outputs;
pub use files::registry::AttemptRegistry;
pub use folder::{Folder, FolderState, Preparing, StartRecord, WORK_DIR_FORMAT, check_format};
pub use launch::recording::{check_paths_for, record_code_for};
pub use launch::trackers::create_event_file;
pub use linux::owner::runs_for_another;
pub use linux::{detach, host, lease, limits, process};
pub use notice::{DeclineReason, Notice};
pub use prepare::stage;
pub use run::entry::{SUPERVISE_ARGUMENT, main};
pub use run::setup::PROCESS_NAME;
pub use slurm::batch;
pub use survivors::{clear_preparation, kill_survivors};

/// The back ends' programs that start a job's tasks through a cluster's daemons, and relay their output. A job may call
/// one under any executor, as when the daemon itself runs inside an allocation.
const STEP_LAUNCHERS: [&str; 1] = [slurm::tasks::SRUN];
