use std::process::ExitCode;

use anyhow::Result;
use trainyard_client::LONG_POLL;
use trainyard_model::api::{Detail, Job, JobQuery, JobsQuery};
use trainyard_model::job::StateName;
use trainyard_model::{JobId, Selector, count};

use crate::connection::Connection;
use crate::output::JsonArray;
use crate::{exit, output};

const EXAMPLES: &str = "\
Exits 0 if all succeeded, else with the code of the first that did not, or 1. An error of its own exits 125.

Examples:
  trainyard wait 12 && echo done
  trainyard wait 10-33 @evaluate
  trainyard wait --all";

/// Wait until jobs have finished
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Wait {
    /// Ids (12), ranges (10-33), or @NAME for the latest submit with that name
    #[arg(required_unless_present = "all", conflicts_with = "all")]
    jobs: Vec<Selector>,
    /// All of your jobs that are unfinished now
    #[arg(short, long)]
    all: bool,
    /// Print the finished jobs as JSON
    #[arg(long)]
    json: bool,
}

impl Wait {
    pub(super) async fn execute(self, daemon: &Connection) -> Result<ExitCode> {
        exit::on_interrupt(None)?;
        daemon.ride_out_restarts();
        let mut query = JobsQuery { jobs: self.jobs, detail: Detail::Brief, ..JobsQuery::default() };
        if self.all {
            query.states = StateName::UNFINISHED.into();
            query.user = Some(daemon.call(async |client| client.whoami().await).await?.user);
        }
        let mut ids = Vec::new();
        daemon.for_each_job(query, |job| ids.push(job.id)).await?;

        if self.all {
            output::remark(&format!("waiting for {}", count(ids.len(), "job")));
        }

        let (mut code, mut finished) = (0, JsonArray::default());
        for id in ids {
            let job = if self.json { daemon.finished_job(id).await? } else { finished_in_brief(daemon, id).await? };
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

async fn finished_in_brief(daemon: &Connection, id: JobId) -> Result<Job> {
    loop {
        let job = daemon.call(async |client| client.brief_job(id, &JobQuery { wait: Some(LONG_POLL) }).await).await?;
        if job.state.is_finished() {
            return Ok(job);
        }
    }
}

/// Zero only for success: a job that was stopped may well have exited 0.
pub(super) fn exit_code(job: &Job) -> u8 {
    let own = job.latest.exit_code.and_then(|code| u8::try_from(code).ok()).filter(|&code| code != 0);
    if job.state == StateName::Succeeded { 0 } else { own.unwrap_or(1) }
}
