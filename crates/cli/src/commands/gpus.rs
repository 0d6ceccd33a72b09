use anyhow::{Result, bail};
use trainyard_model::Size;
use trainyard_model::api::{GpuStatus, NodeState, Tenant};
use trainyard_model::card::Obstacle;

use crate::connection::Connection;
use crate::output::{self, BAD, BUSY, Cell, GOOD, NOTABLE, Table};

const EXAMPLES: &str = "\
Examples:
  trainyard gpus
  trainyard gpus --json | jq 'map(select(.free)) | length'";

/// In bytes. An idle card shows less than this in use.
const NOTICEABLE: u64 = 64 << 20;

/// List the GPUs, and who has each
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Gpus {
    /// Print an array of GPUs as JSON
    #[arg(long)]
    json: bool,
}

impl Gpus {
    pub(super) async fn execute(self, daemon: &Connection) -> Result<()> {
        let gpus = daemon.call(async |client| client.gpus().await).await?.items;
        if gpus.is_empty() {
            let status = daemon.call(async |client| client.status().await).await?;
            if let Some(problem) = status.warnings.iter().find(|warning| warning.kind == "driver") {
                bail!("{}; jobs that need a GPU wait", problem.summary);
            }
            let nodes = daemon.call(async |client| client.nodes().await).await?.items;
            output::remark(if nodes.iter().any(|node| node.slurm) {
                "the GPUs are Slurm's to give out; `sinfo -o '%P %G %t %D'` lists them"
            } else if status.standalone {
                "this machine has no NVIDIA or AMD GPU, so jobs run on the CPU"
            } else {
                "no node has a GPU; only jobs with --gpus 0 can run"
            });
        }
        if self.json {
            output::json(&gpus)?;
        } else if !gpus.is_empty() {
            let elsewhere = gpus.iter().any(|gpu| gpu.node != daemon.home.node);
            let rows = gpus.iter().map(|gpu| row(gpu, elsewhere)).collect();
            let headings = ["NODE", "GPU", "NAME", "MEMORY", "UTIL", "STATE"];
            Table { headings: &headings, elastic: &[("NAME", 1), ("STATE", 2)], rows }.print()?;
        }
        Ok(())
    }
}

fn row(gpu: &GpuStatus, with_node: bool) -> [Cell; 6] {
    let GpuStatus { node, card, .. } = gpu;
    let memory =
        card.memory_used.zip(card.memory_total).map(|(used, total)| format!("{} / {}", Size(used), Size(total)));
    [
        if with_node { &node.0 } else { "" }.into(),
        card.label().into(),
        card.name.as_deref().unwrap_or_default().into(),
        memory.unwrap_or_default().into(),
        card.utilization.map(|percent| format!("{percent}%")).unwrap_or_default().into(),
        state(gpu),
    ]
}

fn state(GpuStatus { node_state, card, free, memory_free, jobs, kept_for, .. }: &GpuStatus) -> Cell {
    let tenant = |Tenant { id, name, owner, vram }: &Tenant| {
        format!("job {id} ({name}) of {owner}{}", vram.map(|share| format!(" has {share}")).unwrap_or_default())
    };
    let foreign = card.foreign.as_ref().filter(|foreign| foreign.memory >= NOTICEABLE).map(ToString::to_string);
    let (main, style, foreign) = match (&card.obstacle, output::joined(jobs.iter().map(tenant), "; ")) {
        (Some(Obstacle::Broken(problem)), _) => (format!("set aside: {problem}"), BAD, None),
        (_, Some(jobs)) => (jobs, BUSY, foreign),
        (Some(Obstacle::Foreign(holder) | Obstacle::Locked(holder)), None) => {
            (format!("in use: {holder}"), NOTABLE, foreign.filter(|it| !holder.contains(it)))
        }
        (None, None) if *free => kept_for.map_or(("free".to_owned(), GOOD, foreign.clone()), |job| {
            (format!("kept for job {job}"), NOTABLE, foreign)
        }),
        (None, None) if *node_state != NodeState::Ready => (format!("node is {node_state}"), NOTABLE, foreign),
        (None, None) => ("runs a job that is not in this queue's database".to_owned(), NOTABLE, foreign),
    };
    let rest = (!free && *memory_free >= NOTICEABLE).then(|| format!("{} left to share", Size(*memory_free)));
    Cell::styled([foreign, rest].into_iter().flatten().fold(main, |line, part| format!("{line}; {part}")), style)
}
