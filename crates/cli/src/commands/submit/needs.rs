//! The flags that decide when and where a job runs. `shell` and `edit` take them too.

use trainyard_model::spec::Draft;
use trainyard_model::{Duration, Label, NodeName, Size};

use super::given;

#[derive(clap::Args)]
#[group(skip)]
pub(crate) struct NeedFlags {
    /// How many GPUs [default: 1, or 0 on a machine without any]
    #[arg(long, value_name = "N", allow_negative_numbers = true, value_parser = gpu_count)]
    gpus: Option<u16>,
    /// Book only this much of each card, like 8G, and share it [default: whole cards]
    #[arg(long, value_name = "SIZE")]
    vram: Option<Size>,
    /// How many CPUs to book [default: 1]
    #[arg(long, value_name = "N")]
    cpus: Option<u32>,
    /// How much of the host's memory to book, like 32G
    #[arg(long, value_name = "SIZE")]
    memory: Option<Size>,
    /// Stop the job after this long, like 90s or 1h30m. With a limit it may also fill a gap in the queue
    #[arg(long, value_name = "DURATION", allow_hyphen_values = true)]
    time_limit: Option<Duration>,
    /// Higher runs first [default: 0]
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    priority: Option<i32>,
    /// Run only on a node with this label; may be repeated
    #[arg(long, value_name = "LABEL", value_delimiter = ',')]
    require: Vec<Label>,
    /// Run only on this node
    #[arg(long, value_name = "NAME")]
    node: Option<NodeName>,
    /// An option for sbatch, like --sbatch=--partition=a100, if the job goes to Slurm; may be repeated
    #[arg(long, value_name = "OPTION", allow_hyphen_values = true)]
    sbatch: Vec<String>,
}

impl NeedFlags {
    pub(crate) fn into_draft(self) -> Draft {
        let Self { gpus, vram, cpus, memory, time_limit, priority, require, node, sbatch } = self;
        let (require, sbatch) = (given(require), given(sbatch));
        Draft { gpus, vram, cpus, memory, time_limit, priority, require, node, sbatch, ..Draft::default() }
    }
}

fn gpu_count(text: &str) -> Result<u16, &'static str> {
    text.parse().map_err(|_| match text.split_once(':') {
        Some(_) => {
            "expected how many cards; choose their type with --require, or on Slurm like --sbatch=--gres=gpu:a100:2"
        }
        None => "expected how many cards, like 2; trainyard picks which",
    })
}
