//! `gpus`: the cards, and who has each.

use anyhow::{Result, bail};
use trainyard_model::WarningKind;
use trainyard_model::api::GpuStatus;
use trainyard_phrases::GpuPhrases;
use trainyard_sdk::Connection;

use crate::output::{self, Cell, TextTable};

const EXAMPLES: &str = "\
Examples:
  trainyard gpus
  trainyard gpus --json | jq 'map(select(.free)) | length'";

/// List the GPUs, and who has each
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct GpusArgs {
    /// Print an array of GPUs as JSON
    #[arg(long)]
    json: bool,
}

impl GpusArgs {
    pub(super) async fn execute(self, connection: &Connection) -> Result<()> {
        let gpus = connection.call(async |client| client.gpus().await).await?.items;
        if gpus.is_empty() {
            let status = connection.call(async |client| client.status().await).await?;
            if let Some(problem) = status.warnings.iter().find(|warning| warning.kind == WarningKind::Driver) {
                bail!("{}; jobs that need a GPU wait", problem.summary);
            }
            let nodes = connection.call(async |client| client.nodes().await).await?.items;
            let cluster = nodes.iter().find_map(|node| node.executor.cluster());
            let on_cluster =
                cluster.map(|it| format!("the GPUs are {it}'s to give out; `{}` lists them", it.words().gpus_command));
            output::remark(if let Some(on_cluster) = &on_cluster {
                on_cluster
            } else if let Some(mask) = status.warnings.iter().find(|warning| warning.kind == WarningKind::InheritedMask)
            {
                &mask.summary
            } else if status.standalone {
                "this machine has no NVIDIA or AMD GPU, so jobs run on the CPU"
            } else {
                "no node has a GPU; only jobs with --gpus 0 can run"
            });
        }
        if self.json {
            output::json(&gpus)?;
        } else if !gpus.is_empty() {
            let elsewhere = gpus.iter().any(|gpu| gpu.node != connection.home.node);
            let rows = gpus.iter().map(|gpu| row(gpu, elsewhere)).collect();
            let headings = ["NODE", "GPU", "NAME", "MEMORY", "UTIL", "STATE"];
            TextTable { headings: &headings, elastic: &[("NAME", 1), ("STATE", 2)], rows }.print()?;
        }
        Ok(())
    }
}

fn row(gpu: &GpuStatus, with_node: bool) -> [Cell; 6] {
    let GpuStatus { node, card, .. } = gpu;
    [
        if with_node { &node.0 } else { "" }.into(),
        card.label().into(),
        card.name.as_deref().unwrap_or_default().into(),
        gpu.memory().unwrap_or_default().into(),
        card.utilization.map(|percent| format!("{percent}%")).unwrap_or_default().into(),
        output::toned(gpu.describe()),
    ]
}
