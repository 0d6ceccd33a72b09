//! `data`: adding, listing and removing data sets.

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::Result;
use trainyard_model::content::{DataName, DataRef, DataSet, SHORT};
use trainyard_model::{Size, count};
use trainyard_sdk::{AddedDataSet, Connection};

use crate::output::{self, Cell, DIM, PLAIN, TextTable, job};

pub(super) const EXAMPLES: &str = "\
A data set is a copy in the server's store, as it was when added. A job with --data NAME gets it read-only, on any node.

Examples:
  trainyard data add cifar ./cifar-10
  trainyard data add corpus s3://lab/corpus/v2
  trainyard submit --data cifar -- python train.py --data {{cifar}}
  trainyard data rm cifar";

#[derive(clap::Subcommand)]
pub(crate) enum DataCommand {
    /// Store a folder, a file or an S3 prefix, and print NAME@sha256:…; under a known name it is a new version
    Add {
        name: DataName,
        /// S3 is reached with the AWS_* variables of this shell
        #[arg(value_name = "PATH_OR_S3_URL")]
        source: PathBuf,
        /// Print the data set as JSON
        #[arg(long)]
        json: bool,
    },
    /// List the data sets, with the latest version of each first
    Ls {
        /// Print an array of data sets as JSON
        #[arg(long)]
        json: bool,
    },
    /// Remove a name, or one version of it; the jobs that have it keep it
    Rm {
        #[arg(value_name = "NAME[@sha256:…]")]
        set: DataRef,
    },
}

impl DataCommand {
    pub(super) async fn execute(self, connection: &Connection) -> Result<()> {
        match self {
            Self::Add { name, source, json } => {
                let AddedDataSet { set, tree, bytes_sent } = connection.add_data_set(&name, &source).await?;
                output::remark(&format!(
                    "{} of {}; sent {}",
                    count(tree.files, "file"),
                    Size(tree.size),
                    Size(bytes_sent)
                ));
                Ok(if json {
                    output::json(&set)
                } else {
                    writeln!(io::stdout(), "{}@sha256:{}", set.name, tree.sha256)
                }?)
            }
            Self::Ls { json } => match connection.call(async |client| client.data_sets().await).await?.items {
                sets if json => Ok(output::json(&sets)?),
                sets if sets.is_empty() => {
                    output::remark("no data sets; `trainyard data add` makes one");
                    Ok(())
                }
                sets => Ok(list(&sets)?),
            },
            Self::Rm { set } => {
                let removed = connection.call_once(async |client| client.remove_data_set(&set).await).await?.items;
                let versions = count(removed.len(), "version");
                output::remark(&format!(
                    "removed {versions} of {}; `trainyard prune` frees what no job needs",
                    set.name
                ));
                Ok(())
            }
        }
    }
}

fn list(sets: &[DataSet]) -> io::Result<()> {
    let digits = if output::terminal_size().is_some() { SHORT } else { 64 };
    let has_others = sets.iter().any(|set| set.owner != sets[0].owner);
    let row = |(at, set): (usize, &DataSet)| {
        let is_older = at > 0 && (&sets[at - 1].owner, &sets[at - 1].name) == (&set.owner, &set.name);
        let cells = [
            set.name.to_string(),
            if has_others { set.owner.clone() } else { String::new() },
            format!("{:.digits$}", set.tree.sha256),
            set.tree.files.to_string(),
            Size(set.tree.size).to_string(),
            job::ago(set.added_at),
            set.source.clone(),
        ];
        cells.map(|text| Cell::styled(text, if is_older { DIM } else { PLAIN }))
    };
    let headings = &["NAME", "OWNER", "SHA-256", "FILES", "SIZE", "ADDED", "FROM"];
    TextTable { headings, elastic: &[("FROM", 1)], rows: sets.iter().enumerate().map(row).collect() }.print()
}
