//! What the model knows of Slurm: its words, and the key `sbatch`, whose syntax is in `trainyard-sbatch`.

use trainyard_sbatch::SbatchOption;

use super::{BackendWords, OptionsKey};
use crate::spec::Spec;

pub(super) const WORDS: BackendWords = BackendWords {
    job_label: "Slurm job",
    config_table: "slurm",
    host_flag: "--sbatch=--nodelist=",
    gpus_command: "sinfo -o '%P %G %t %D'",
    shell_command: "srun --gres=gpu:1 --pty bash",
    cancel_command: "scancel",
    refusal_remedy: "submit it again with other options; after a change to [slurm] sbatch, first run `trainyard daemon \
                     start`",
};

pub(super) const OPTIONS_KEY: OptionsKey = OptionsKey {
    name: "sbatch",
    read: |items| trainyard_sbatch::normalize(items).map_err(|error| error.to_string()),
    in_spec: |spec| &spec.sbatch,
    in_spec_mut: |spec| &mut spec.sbatch,
    in_draft: |draft| draft.sbatch.as_deref(),
    overrides: key_overridden_by,
};

fn key_overridden_by(spec: &Spec, option: &str) -> Option<&'static str> {
    let option = SbatchOption::read(option);
    if spec.gpus == 0 && option.needs_gpus() {
        // Such an option is not sent.
        None
    } else if option.name == "time" && spec.time_limit.is_some() {
        Some("time_limit")
    } else if option.sets_memory() && spec.memory.is_some() {
        Some("memory")
    } else if option.sets_cpus() && spec.cpus.is_some() {
        Some("cpus")
    } else if option.gpus().is_some_and(|gpus| gpus.count != spec.gpus) {
        Some("gpus")
    } else {
        None
    }
}
