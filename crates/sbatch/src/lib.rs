//! The syntax of Slurm's `sbatch`: its options, its variables, and the `#SBATCH` lines of a script.
//!
//! The commands that submit a job need this as well as the Slurm executor does, so it has no I/O and depends on no
//! other part of trainyard.

mod directives;
mod normalize;
mod option;

pub use directives::{array_tasks, directives};
pub use normalize::{OptionError, normalize};
pub use option::{GpuRequest, SbatchOption};

/// The variables that say where Slurm's commands are, and which cluster they speak to.
pub const CLUSTER_VARIABLES: [&str; 4] = ["PATH", "SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_CLUSTERS"];

/// The variables that clusters tell their users to export, each with the option that it stands for.
pub const OPTION_VARIABLES: [(&str, &str); 6] = [
    ("SBATCH_ACCOUNT", "account"),
    ("SBATCH_CONSTRAINT", "constraint"),
    ("SBATCH_PARTITION", "partition"),
    ("SBATCH_QOS", "qos"),
    ("SBATCH_RESERVATION", "reservation"),
    ("SBATCH_TIMELIMIT", "time"),
];
