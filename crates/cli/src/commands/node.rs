//! `node`: draining, resuming, stopping, setting and removing a node.

use std::num::NonZero;
use std::str::FromStr;

use anyhow::Result;
use trainyard_model::api::{NodeChange, NodeStatus, NodeUpdate};
use trainyard_model::node::Overrides;
use trainyard_model::spec::check_labels;
use trainyard_model::{Duration, NodeName, Size, count};
use trainyard_sdk::Connection;

use crate::exit::UsageError;
use crate::output;

pub(super) const EXAMPLES: &str = "\
Examples:
  trainyard node drain gpu1
  trainyard node set gpu1 --label a100,ssd --gpus 0,1 --max-parallel 4
  trainyard node set gpu1 --reset";

#[derive(clap::Subcommand)]
pub(crate) enum NodeCommand {
    /// Start nothing more there; what runs goes on
    Drain { name: NodeName },
    /// Let it take jobs again, also on the cards that failures have set aside
    Resume { name: NodeName },
    /// Drain it, and put its jobs back in line, each at its next checkpoint if that is due soon
    Stop { name: NodeName },
    /// Give it up: its jobs are lost, and run again only if they have retries
    Remove { name: NodeName },
    /// Change its settings, over its agent's flags and config
    Set {
        name: NodeName,
        #[command(flatten)]
        settings: SettingFlags,
        /// First forget all that `node set` has changed
        #[arg(long)]
        reset: bool,
    },
}

#[derive(clap::Args)]
pub(crate) struct SettingFlags {
    /// Its labels, for jobs to --require; repeat it or use commas, and give '' for none
    #[arg(long, value_name = "L")]
    label: Vec<String>,
    /// The only cards that jobs may have, in the order in which they get them, like 0,1,3; '' for none
    #[arg(long, value_name = "INDICES")]
    gpus: Vec<String>,
    /// How many jobs run at once
    #[arg(long, value_name = "N")]
    max_parallel: Option<NonZero<usize>>,
    /// With more than this in others' hands, a card is not free
    #[arg(long, value_name = "SIZE")]
    foreign_vram: Option<Size>,
    /// How long it stays so after they have let go
    #[arg(long, value_name = "DURATION")]
    foreign_cooldown: Option<Duration>,
}

impl SettingFlags {
    pub(crate) fn overrides(&self) -> Result<Overrides, UsageError> {
        let labels = list(&self.label).map_err(|problem| UsageError(format!("--label: {problem}")))?;
        check_labels(labels.iter().flatten()).map_err(|problem| UsageError(format!("--label: {problem}")))?;
        let gpus =
            list(&self.gpus).map_err(|_| UsageError("--gpus: expected the indices of cards, like 0,1,3".to_owned()))?;
        Ok(Overrides {
            labels: labels.map(FromIterator::from_iter),
            gpus,
            max_parallel: self.max_parallel,
            foreign_vram: self.foreign_vram,
            foreign_cooldown: self.foreign_cooldown,
        })
    }
}

/// Parses a flag that may be repeated and may have commas. Gives `None` if it was not given at all.
fn list<T: FromStr>(values: &[String]) -> Result<Option<Vec<T>>, T::Err> {
    let items = values.iter().flat_map(|value| value.split(',')).map(str::trim).filter(|item| !item.is_empty());
    if values.is_empty() { Ok(None) } else { items.map(str::parse).collect::<Result<_, _>>().map(Some) }
}

impl NodeCommand {
    pub(super) async fn execute(self, connection: &Connection) -> Result<()> {
        let (name, change) = match self {
            Self::Drain { name } => (name, NodeChange::Drain),
            Self::Resume { name } => (name, NodeChange::Resume),
            Self::Stop { name } => (name, NodeChange::Stop),
            Self::Remove { name } => (name, NodeChange::Remove),
            Self::Set { name, settings, reset } => match settings.overrides()? {
                overrides if overrides == Overrides::default() && !reset => {
                    return Err(UsageError("nothing to set; --help lists the settings".to_owned()).into());
                }
                overrides => (name, NodeChange::Set(NodeUpdate { overrides, reset })),
            },
        };
        let node = connection.call_once(async |client| client.change_node(&name, &change).await).await?;
        output::remark(&outcome(&change, &node));
        Ok(())
    }
}

fn outcome(change: &NodeChange, node: &NodeStatus) -> String {
    let NodeStatus { name, state, max_parallel, .. } = node;
    let jobs =
        output::joined(&node.jobs, ", ").map(|ids| format!("job{} {ids}", if node.jobs.len() > 1 { "s" } else { "" }));
    match (change, jobs) {
        (NodeChange::Set(_), _) => {
            let labels =
                output::joined(&node.labels, ", ").map_or("no label".to_owned(), |it| format!("the labels {it}"));
            format!(
                "{name} has {}, runs up to {} at once, and has {labels}",
                count(node.gpus, "GPU"),
                count(*max_parallel, "job")
            )
        }
        (NodeChange::Drain, Some(_)) if node.executor.is_cluster() => {
            format!("{name} is {state}; its running jobs will finish, and its pending ones go back in line")
        }
        (NodeChange::Drain, Some(jobs)) => format!("{name} is {state}; it will finish {jobs}"),
        (NodeChange::Stop, Some(jobs)) if node.connected => {
            format!("{name} is {state}; {jobs} will stop and go back in line, after any checkpoint that is due soon")
        }
        (NodeChange::Stop, Some(jobs)) => {
            format!("{name} is {state}, but unreachable: {jobs} will stop when it is back")
        }
        (NodeChange::Remove, _) => {
            format!("{name} is {state}; to keep it out for good, also run `trainyard token revoke {name}`")
        }
        _ => format!("{name} is {state}"),
    }
}
