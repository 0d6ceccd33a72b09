//! `get`: fetching a job's files.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use glob::Pattern;
use trainyard_model::{Selector, count};
use trainyard_sdk::{Connection, FetchOutcome, FetchRequest};

use crate::{exit, output};

const EXAMPLES: &str = "\
It prints the path of each file, and checks it against the SHA-256 on record. A job that still runs, or was lost, has
no such record, and gives its output folder as it is now.

Examples:
  trainyard get 12 --to results
  trainyard get @train '*.safetensors' --to models";

/// Fetch a job's files from the node that has them
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct GetArgs {
    /// An id (12), @NAME for the latest submit with that name, best@NAME, or tag:K=V
    job: Selector,
    /// Only the files that match, or are in a folder that does
    glob: Option<Pattern>,
    /// The folder to put them in
    #[arg(long, value_name = "DIR", default_value = ".")]
    to: PathBuf,
    /// Replace files that are there already and differ
    #[arg(long)]
    force: bool,
    /// Print an array of the files as JSON, with their paths here
    #[arg(long)]
    json: bool,
}

impl GetArgs {
    pub(super) async fn execute(self, connection: &Connection) -> Result<ExitCode> {
        // Dropping the download removes the part that it has written.
        tokio::select! {
            biased;
            code = exit::stop_signal()? => Ok(code),
            done = self.fetch(connection) => done.map(|()| ExitCode::SUCCESS),
        }
    }

    async fn fetch(self, connection: &Connection) -> Result<()> {
        let job = connection.one_job(&self.job).await?;
        let request = FetchRequest { glob: self.glob, to: self.to, overwrite: self.force };
        let FetchOutcome { fetched, failures, unlisted } = connection.fetch_files(&job, &request).await?;
        if self.json {
            output::json(&fetched)?;
        } else {
            for file in fetched {
                writeln!(io::stdout(), "{}", output::escape_controls(&file.path.to_string_lossy()))?;
            }
        }
        if unlisted > 0 {
            output::warning(&format!("{unlisted} more files are not on record, and were left on the node"));
        }
        ensure!(failures.is_empty(), "{} could not be fetched as recorded", count(failures.len(), "file"));
        Ok(())
    }
}
