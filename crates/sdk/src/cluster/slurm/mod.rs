//! The client's side of the Slurm back end.

mod script;

use trainyard_model::Backend;

use super::Cluster;

pub(crate) const CLUSTER: Cluster = Cluster {
    backend: Backend::Slurm,
    flag: "--slurm",
    program: "sbatch",
    program_remedy: "is this a login node, and is Slurm's module loaded?",
    variables: &trainyard_sbatch::CLUSTER_VARIABLES,
    habitual_flags: &["--account", "--constraint", "--exclude", "--gres", "--nodelist", "--partition", "--qos"],
    example_option: "--partition=gpu",
    check_submit: script::check,
};
