//! `resume`: a new job that goes on from another's checkpoint.

use std::io::{self, Write};

use anyhow::Result;
use trainyard_model::Selector;
use trainyard_sdk::Connection;

use super::submit::{ResumeFlags, remark_on_new_job};
use crate::output;

const EXAMPLES: &str = "\
The new job has the old one's keys, variables and code, but for what you give here. It gets a copy of the newest whole
checkpoint, and its curve begins with the old job's. That job's record and files stay as they are.

Examples:
  trainyard resume 12 --time-limit 8h
  trainyard resume 12 --set lr=1e-4 --set epochs=20
  trainyard resume 12 --from checkpoint-3000
  trainyard resume 12 --new-code
  trainyard resume 12 --checkpoint 'step-*.pt' --resume-arg '--resume={{checkpoint}}'";

/// Queue a job that goes on from another's checkpoint, and print its id
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct ResumeArgs {
    /// An id (12), @NAME for the latest submit with that name, best@NAME, or tag:K=V
    job: Selector,
    /// Go on from the checkpoint with this name, or the newest that matches this glob
    #[arg(long, value_name = "NAME")]
    from: Option<String>,
    /// Run your source and config files as they are now, and not those of the old job
    #[arg(long)]
    new_code: bool,
    /// Print the new job as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    keys: ResumeFlags,
}

impl ResumeArgs {
    pub(super) async fn execute(self, connection: &Connection) -> Result<()> {
        let keys = self.keys.into_draft()?;
        let earlier = connection.one_job(&self.job).await?;
        let job = connection.resume(&earlier, keys, self.from, self.new_code).await?;
        remark_on_new_job(connection, &job);
        if self.json {
            output::json(&job)?;
        } else {
            writeln!(io::stdout(), "{}", job.id)?;
        }
        Ok(())
    }
}
