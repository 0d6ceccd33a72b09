use anyhow::{Result, bail};
use trainyard_model::Size;
use trainyard_model::api::{GpuStatus, NodeState};
use trainyard_model::node::Obstacle;

use crate::connection::Connection;
use crate::output::{self, BAD, BUSY, Cell, GOOD, NOTABLE, Table};

const EXAMPLES: &str = "\
Examples:
  trainyard gpus
  trainyard gpus --json | jq 'map(select(.free)) | length'";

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
            output::remark(if status.standalone {
                "this machine has no NVIDIA GPU, so jobs run on the CPU"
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
            Table { headings, elastic: &[("NAME", 1), ("STATE", 2)], rows }.print()?;
        }
        Ok(())
    }
}

fn row(GpuStatus { node, node_state, card, free, job, job_name }: &GpuStatus, with_node: bool) -> [Cell; 6] {
    let memory =
        card.memory_used.zip(card.memory_total).map(|(used, total)| format!("{} / {}", Size(used), Size(total)));
    let state = match (&card.obstacle, job.zip(job_name.as_ref())) {
        (Some(Obstacle::Broken(problem)), _) => Cell::styled(format!("set aside: {problem}"), BAD),
        (_, Some((job, name))) => Cell::styled(format!("job {job} ({name})"), BUSY),
        (Some(Obstacle::Foreign(holder)), None) => Cell::styled(format!("in use: {holder}"), NOTABLE),
        (None, None) if *free => Cell::styled("free", GOOD),
        (None, None) if *node_state != NodeState::Ready => Cell::styled(format!("node is {node_state}"), NOTABLE),
        (None, None) => Cell::styled("runs a job that is not in this queue's database", NOTABLE),
    };
    [
        if with_node { &node.0 } else { "" }.into(),
        card.index.into(),
        card.name.as_deref().unwrap_or_default().into(),
        memory.unwrap_or_default().into(),
        card.utilization.map(|percent| format!("{percent}%")).unwrap_or_default().into(),
        state,
    ]
}
