//! The external schedulers that can run an attempt, and the words by which their users know them. The job model takes
//! these words as data, and decides nothing by them.

use serde::{Deserialize, Serialize};

use crate::job::{ExternalCause, ExternalEnding};

/// What to do about a job that an external scheduler has refused.
pub(crate) const REFUSAL_REMEDY: &str =
    "submit it again with other options; after a change to [slurm] sbatch, first run `trainyard daemon start`";

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Backend {
    Slurm,
}

impl Backend {
    /// The ending of a job that this scheduler has ended for `cause`.
    pub const fn ending(self, cause: ExternalCause) -> ExternalEnding {
        ExternalEnding { backend: self, cause }
    }

    /// The label of the scheduler's job among an attempt's facts.
    pub fn job_label(self) -> &'static str {
        match self {
            Self::Slurm => "Slurm job",
        }
    }

    /// The name of the scheduler's table in the config.
    pub fn config_table(self) -> &'static str {
        match self {
            Self::Slurm => "slurm",
        }
    }

    /// The flag of `submit` that asks for one of its hosts, once that host's name is appended.
    pub fn host_flag(self) -> &'static str {
        match self {
            Self::Slurm => "--sbatch=--nodelist=",
        }
    }

    /// The command that lists the cluster's GPUs.
    pub fn gpus_command(self) -> &'static str {
        match self {
            Self::Slurm => "sinfo -o '%P %G %t %D'",
        }
    }

    /// The command that opens a shell on one of the cluster's GPUs.
    pub fn shell_command(self) -> &'static str {
        match self {
            Self::Slurm => "srun --gres=gpu:1 --pty bash",
        }
    }

    /// The command that cancels one of the scheduler's jobs, given that job's id.
    pub fn cancel_command(self) -> &'static str {
        match self {
            Self::Slurm => "scancel",
        }
    }
}
