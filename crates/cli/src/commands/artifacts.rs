//! `artifacts`: the files that a job wrote.

use anyhow::Result;
use trainyard_model::artifact::Artifact;
use trainyard_model::{Selector, Size};
use trainyard_sdk::{ArtifactList, Connection};

use crate::output::{self, Cell, DIM, GOOD, PLAIN, TextTable};

const EXAMPLES: &str = "\
They are its whole output folder, and what it wrote that matches --expect or --artifact, as they were when it ended.

Examples:
  trainyard artifacts 12
  trainyard artifacts @train --json";

/// On a terminal, a hash is cut to this many digits.
const SHORT_HASH: usize = 12;

/// List the files that a job wrote, with their sizes and SHA-256
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct ArtifactsArgs {
    /// An id (12), @NAME for the latest submit with that name, best@NAME, or tag:K=V
    job: Selector,
    /// Print an array of files as JSON
    #[arg(long)]
    json: bool,
}

impl ArtifactsArgs {
    pub(super) async fn execute(self, connection: &Connection) -> Result<()> {
        let job = connection.one_job(&self.job).await?;
        let ArtifactList { files, unlisted } = connection.artifacts(job.id, false).await?;
        if self.json {
            output::json(&files)?;
        } else if !files.is_empty() {
            let digits = if output::terminal_size().is_some() { SHORT_HASH } else { 64 };
            let row = |file: &Artifact| {
                let hash = Cell::styled(format!("{:.digits$}", file.sha256.as_deref().unwrap_or("-")), DIM);
                [
                    Size(file.size).into(),
                    hash,
                    Cell::styled(file.path.display(), if file.expected { GOOD } else { PLAIN }),
                ]
            };
            TextTable { headings: &["SIZE", "SHA-256", "PATH"], elastic: &[], rows: files.iter().map(row).collect() }
                .print()?;
        }
        match unlisted {
            _ if !job.state.is_finished() => {
                output::remark(&format!("job {} is {}; its files are listed when it ends", job.id, job.state));
            }
            more @ 1.. => output::remark(&format!("{more} more were not recorded")),
            _ if files.is_empty() => output::remark(&format!("no file of job {} is on record", job.id)),
            _ => {}
        }
        Ok(())
    }
}
