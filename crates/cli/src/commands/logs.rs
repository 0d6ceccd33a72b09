//! `logs`: printing or following a job's output.

use anyhow::Result;
use trainyard_model::Selector;
use trainyard_sdk::Connection;

use crate::output::log::{self, LogFormat};
use crate::{exit, output};

const EXAMPLES: &str = "\
A progress bar that was redrawn shows as its last frame.

Examples:
  trainyard logs -f 12
  trainyard logs --tail 20 --timestamps @train
  trainyard logs --raw 12 > train.log";

/// Print a job's output
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
#[expect(clippy::struct_excessive_bools, reason = "each is a flag")]
pub(crate) struct LogsArgs {
    /// An id (12), @NAME for the latest submit with that name, best@NAME, or tag:K=V
    job: Selector,
    /// Wait for the job to start, and go on printing until it ends
    #[arg(short, long)]
    follow: bool,
    /// Begin with the last N lines
    #[arg(short = 'n', long, value_name = "N")]
    tail: Option<u64>,
    /// This attempt, counted from 1 [default: the latest]
    #[arg(long, value_name = "N")]
    attempt: Option<u32>,
    /// Print the bytes as they were written
    #[arg(long, group = "format")]
    raw: bool,
    /// Begin each line with the time at which it was written
    #[arg(long, group = "format")]
    timestamps: bool,
    /// Print each line as a JSON object
    #[arg(long, group = "format")]
    json: bool,
}

impl LogsArgs {
    pub(super) async fn execute(self, connection: &Connection) -> Result<()> {
        let format = match self {
            Self { raw: true, .. } => LogFormat::Raw,
            Self { timestamps: true, .. } => LogFormat::Timestamps,
            Self { json: true, .. } => LogFormat::Json,
            _ => LogFormat::Plain,
        };
        exit::on_interrupt(None)?;
        let job = connection.one_job(&self.job).await?;
        match &job.waiting {
            Some(reason) => output::remark(&format!("job {} waits: {}", job.id, reason.summary)),
            None if job.attempt == 0 => output::remark(&format!("job {} was {} before it started", job.id, job.state)),
            None if job.attempt > 1 && self.attempt.is_none() => {
                output::remark(&format!("this is attempt {}; --attempt shows an earlier one", job.attempt));
            }
            None => {}
        }

        let mut reader = log::reader(connection, job.id, format);
        if self.follow {
            connection.wait_through_restarts(true);
            reader.follow(self.attempt, self.tail).await?;
        } else {
            reader.read(self.attempt, self.tail).await?;
        }
        Ok(())
    }
}
