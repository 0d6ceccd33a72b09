//! The supervisor's half of the Slurm executor. The rest of the supervisor knows of it only as an
//! [`ExternalAllocation`](crate::run::allocation::ExternalAllocation).
//!
//! The batch script executes a copy of the binary as the supervisor. The attempt's folder is all that joins the login
//! node and the compute node, so other things stand in for locks and pids:
//!
//! | On one host | Under Slurm |
//! |---|---|
//! | The lock keeps a second supervisor out. | So does the heartbeat file, which is created exclusively. |
//! | The lock says that the supervisor lives. | The heartbeat file changes every 2 seconds. |
//! | A lock on the log says that it has finished. | A last file gives the lengths of the others, and the agent waits until it sees those. |
//! | The agent sends TERM to its pid. | The agent runs `scancel --batch --signal=TERM`, for an id that `squeue` has just shown under the attempt's name. |
//! | Nothing is synced, and the boot id is committed. | The folder is synced before `sbatch`, and outlives a reboot of the login node. |

pub mod batch;
mod shared_folder;
pub mod tasks;
mod timing;

pub use shared_folder::{FolderSnapshot, HEARTBEAT_INTERVAL, SharedFolder, StartMarker};
pub use timing::Timing;
