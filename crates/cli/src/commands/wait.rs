//! `wait`: waiting until jobs have finished.

use std::collections::BTreeSet;
use std::process::ExitCode;

use anyhow::Result;
use trainyard_model::api::{Detail, Job};
use trainyard_model::{Selector, count};
use trainyard_sdk::Connection;

use crate::output::JsonArray;
use crate::{exit, output};

const EXAMPLES: &str = "\
Exits 0 if all succeeded or were stopped early, else with the code of the first other one, or 1. An error of its own exits 125.
For best@NAME it waits for the whole sweep, and exits 1 if that has no best job.

Examples:
  trainyard wait 12 && echo done
  trainyard wait 10-33 @evaluate
  trainyard wait best@tune && trainyard get best@tune
  trainyard wait --all";

/// Wait until jobs have finished
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct WaitArgs {
    /// Ids (12), ranges (10-33), @NAME for the latest submit with that name, best@NAME, or tag:K=V
    #[arg(required_unless_present = "all", conflicts_with = "all")]
    jobs: Vec<Selector>,
    /// All of your jobs that are unfinished now
    #[arg(short, long)]
    all: bool,
    /// Print the finished jobs as JSON
    #[arg(long)]
    json: bool,
}

impl WaitArgs {
    pub(super) async fn execute(self, connection: &Connection) -> Result<ExitCode> {
        exit::on_interrupt(None)?;
        connection.wait_through_restarts(true);
        let (best, others): (Vec<_>, Vec<_>) = self.jobs.into_iter().partition(|it| it.contenders().is_some());
        let mut ids = BTreeSet::new();
        if self.all {
            ids.extend(connection.own_unfinished_job_ids().await?);
            output::remark(&format!("waiting for {}", count(ids.len(), "job")));
        } else if !others.is_empty() {
            ids.extend(connection.job_ids(others).await?);
        }
        // All names are looked up before the first wait, during which a later submit may take one over.
        let mut contests = Vec::new();
        for selector in &best {
            contests.push(connection.contest(selector).await?);
        }

        let mut code = 0;
        for contest in contests {
            match connection.winner(contest).await? {
                Ok(winner) => ids.extend([winner]),
                Err(why_none) => {
                    output::remark(&why_none);
                    code = 1;
                }
            }
        }
        let mut finished = JsonArray::default();
        for id in ids {
            let job = connection.finished_job(id, if self.json { Detail::Whole } else { Detail::Brief }).await?;
            if code == 0 {
                code = exit_code(&job);
            }
            if self.json {
                finished.push(&job)?;
            } else {
                output::remark(&output::job::outcome(&job));
            }
        }
        if self.json {
            finished.finish()?;
        }
        Ok(code.into())
    }
}

/// The state decides whether the code is zero, since a job that was cancelled may well have exited 0.
pub(super) fn exit_code(job: &Job) -> u8 {
    let own = job.latest.exit_code.and_then(|code| u8::try_from(code).ok()).filter(|&code| code != 0);
    if job.state.has_ended_well() { 0 } else { own.unwrap_or(1) }
}
