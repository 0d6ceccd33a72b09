mod region;
mod s3;

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use trainyard_content::Scan;
use trainyard_model::content::{DataName, DataRef, DataSet, MAX_ENTRIES, NewDataSet, SHORT, Tree};
use trainyard_model::{Size, count};

use crate::connection::Connection;
use crate::exit::Usage;
use crate::output::{self, Cell, DIM, PLAIN, Table, job};
use crate::upload::{self, Upload};

pub(super) const EXAMPLES: &str = "\
A data set is a copy in the server's store, as it was when added. A job with --data NAME gets it read-only, on any node.

Examples:
  trainyard data add cifar ./cifar-10
  trainyard data add corpus s3://lab/corpus/v2
  trainyard submit --data cifar -- python train.py --data {{cifar}}
  trainyard data rm cifar";

#[derive(clap::Subcommand)]
pub(crate) enum Data {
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

impl Data {
    pub(super) async fn execute(self, daemon: &Connection) -> Result<()> {
        match self {
            Self::Add { name, source, json } => {
                let add = async |_| {
                    let (source, tree, bytes) = Box::pin(store(daemon, &source)).await?;
                    let new = NewDataSet { name: name.clone(), sha256: tree.sha256, source };
                    Ok((daemon.call(async |client| client.add_data_set(&new).await).await?, tree, bytes))
                };
                let (set, tree, bytes) = upload::until_whole(add).await?;
                output::remark(&format!("{} of {}; sent {}", count(tree.files, "file"), Size(tree.size), Size(bytes)));
                Ok(if json {
                    output::json(&set)
                } else {
                    writeln!(io::stdout(), "{}@sha256:{}", set.name, tree.sha256)
                }?)
            }
            Self::Ls { json } => match daemon.call(async |client| client.data_sets().await).await?.items {
                sets if json => Ok(output::json(&sets)?),
                sets if sets.is_empty() => {
                    output::remark("no data sets; `trainyard data add` makes one");
                    Ok(())
                }
                sets => Ok(list(&sets)?),
            },
            Self::Rm { set } => {
                let removed = daemon.call_once(async |client| client.remove_data_set(&set).await).await?.items;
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

/// Gives the source in full, its tree, and how many bytes were sent.
async fn store(daemon: &Connection, source: &Path) -> Result<(String, Tree, u64)> {
    let text = source.to_string_lossy();
    if let Some(place) = text.strip_prefix("s3://") {
        let (tree, sent) = s3::store(daemon, place).await?;
        return Ok((text.into_owned(), tree, sent));
    }
    ensure!(
        source.exists() || !text.contains("://"),
        Usage("the only URL that can be added is s3://; download it first".into())
    );
    let path = std::path::absolute(source)?;
    let scan = Scan::of_data(&path).map_err(|error| Usage(error.to_string()))?;
    ensure!(scan.files().next().is_some(), Usage(format!("{} holds no file", path.display())));
    ensure!(scan.entries() <= MAX_ENTRIES, too_many());
    let upload = Upload::hash(&daemon.home, &path, scan)?;
    Ok((path.to_string_lossy().into_owned(), upload.parcel.tree, upload.send(daemon, &upload.parcel.digests()).await?))
}

fn too_many() -> Usage {
    Usage(format!("a data set has at most {MAX_ENTRIES} files and folders; pack them into shards"))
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
    Table { headings, elastic: &[("FROM", 1)], rows: sets.iter().enumerate().map(row).collect() }.print()
}
