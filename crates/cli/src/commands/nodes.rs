//! `nodes`: the hosts that run jobs.

use anyhow::Result;
use trainyard_model::NodeName;
use trainyard_model::api::NodeStatus;
use trainyard_phrases::NodePhrases;
use trainyard_sdk::Connection;

use crate::output::{self, Cell, DIM, NOTABLE, TextTable, job, joined, listed};

const EXAMPLES: &str = "\
Examples:
  trainyard nodes
  trainyard nodes gpu1";

/// List the hosts that run jobs, or show one in full
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct NodesArgs {
    /// Show this one, with its settings and who did what to it
    name: Option<NodeName>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl NodesArgs {
    pub(super) async fn execute(self, connection: &Connection) -> Result<()> {
        if let Some(name) = &self.name {
            let node = connection.call(async |client| client.node(name).await).await?;
            return Ok(if self.json { output::json(&node) } else { output::fields(&fields(&node)) }?);
        }
        let nodes = connection.call(async |client| client.nodes().await).await?.items;
        if self.json {
            output::json(&nodes)?;
        } else if nodes.is_empty() {
            output::remark("no node has joined yet; `trainyard agent` makes a host one");
        } else {
            let headings = ["NAME", "STATE", "FREE GPUS", "JOBS", "LABELS", "LAST SEEN", "DETAIL"];
            TextTable {
                headings: &headings,
                elastic: &[("LABELS", 1), ("DETAIL", 2)],
                rows: nodes.iter().map(row).collect(),
            }
            .print()?;
        }
        Ok(())
    }
}

fn row(node: &NodeStatus) -> [Cell; 7] {
    let other_version = (node.version != trainyard_model::api::VERSION).then(|| format!("version {}", node.version));
    let detail = match node.warnings.first() {
        Some(warning) => Cell::styled(&warning.summary, NOTABLE),
        None => Cell::styled(other_version.unwrap_or_default(), DIM),
    };
    [
        (&node.name).into(),
        output::toned(node.describe()),
        match node.executor.cluster() {
            Some(cluster) => format!("{cluster}'s").into(),
            None => format!("{} of {}", node.free_gpus, node.gpus).into(),
        },
        format!("{} of {}", node.jobs.len(), node.max_parallel).into(),
        joined(&node.labels, ",").unwrap_or_default().into(),
        job::ago(node.last_seen).into(),
        detail,
    ]
}

fn fields(node: &NodeStatus) -> Vec<(&'static str, Cell)> {
    let mut fields = vec![("node", (&node.name).into()), ("state", output::toned(node.describe()))];
    fields.extend(node.warnings.iter().map(|warning| ("warning", Cell::styled(&warning.summary, NOTABLE))));
    fields.extend(output::present([
        ("last seen", Some(job::when(node.last_seen))),
        ("host", Some(node.host.clone())),
        ("filesystem", node.filesystem.clone()),
        ("version", Some(node.version.clone())),
        ("labels", joined(&node.labels, ", ")),
        ("kind", node.executor.cluster().map(|cluster| format!("a {cluster} cluster"))),
        ("GPUs", (!node.executor.is_cluster()).then(|| format!("{} free of {}", node.free_gpus, node.gpus))),
        ("CPUs", (!node.executor.is_cluster()).then(|| format!("{} free of {}", node.free_cpus, node.cpus))),
        (
            "memory",
            (!node.executor.is_cluster()).then(|| format!("{} of {} not booked", node.free_memory, node.memory)),
        ),
        (
            "jobs",
            Some(format!("{}; at most {}", joined(&node.jobs, ", ").as_deref().unwrap_or("none"), node.max_parallel)),
        ),
        ("node set", Some(node.overrides.to_string()).filter(|flags| !flags.is_empty())),
    ]));
    fields.extend(listed("history", node.history.iter().map(job::act)));
    fields
}
