//! `usage`: each user's GPU time.

use anyhow::Result;
use trainyard_model::api::OwnerUsage;
use trainyard_sdk::Connection;

use crate::output::{self, Cell, TextTable};

const EXAMPLES: &str = "\
Of jobs with equal priority, those of the user with the least recent use go first. In RECENT, an hour counts half as
much after a week. The last four columns say where all GPU time went: REPEATED is work that a stop lost, FAILED that of
jobs and attempts that failed, and IDLE the time in which a booked card did nothing.

Examples:
  trainyard usage
  trainyard usage --json";

/// List each user's GPU time, in the order of fair share, and where it went
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct UsageArgs {
    /// Print an array of users as JSON
    #[arg(long)]
    json: bool,
}

impl UsageArgs {
    pub(super) async fn execute(self, connection: &Connection) -> Result<()> {
        let all = connection.call(async |client| client.usage().await).await?.items;
        if self.json {
            output::json(&all)?;
        } else if all.is_empty() {
            output::remark("nobody has used a GPU yet");
        } else {
            let headings = [
                "USER",
                "GPUS",
                "RUNNING",
                "WAITING",
                "RECENT GPU TIME",
                "ALL GPU TIME",
                "USEFUL",
                "REPEATED",
                "FAILED",
                "IDLE",
            ];
            TextTable { headings: &headings, elastic: &[("USER", 1)], rows: all.iter().map(row).collect() }.print()?;
        }
        Ok(())
    }
}

fn row(usage: &OwnerUsage) -> [Cell; 10] {
    let time = |hours: f64| match hours * 60.0 {
        minutes if minutes < 1.0 => format!("{:.0}s", minutes * 60.0),
        minutes if minutes < 60.0 => format!("{minutes:.0}m"),
        _ => format!("{hours:.1}h"),
    };
    [
        usage.owner.as_str().into(),
        usage.gpu_limit.map_or(usage.gpus.into(), |limit| format!("{} of {limit}", usage.gpus).into()),
        usage.running.into(),
        usage.waiting.into(),
        time(usage.recent_gpu_hours).into(),
        time(usage.gpu_hours).into(),
        time(usage.useful_gpu_hours).into(),
        time(usage.repeated_gpu_hours).into(),
        time(usage.failed_gpu_hours).into(),
        time(usage.idle_gpu_hours).into(),
    ]
}
