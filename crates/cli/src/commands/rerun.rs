//! `rerun`: queueing jobs again as they were.

use std::collections::BTreeSet;
use std::io::{self, Write};

use anyhow::Result;
use trainyard_model::api::{self, Detail, JobsQuery};
use trainyard_model::redact::Redacted;
use trainyard_model::{Selector, Warning};
use trainyard_sdk::Connection;

use super::key_value;
use super::submit::remark_on_new_job;
use crate::output::{self, JsonArray};

const EXAMPLES: &str = "\
The new job has the same command, variables, code, data sets, image and package versions. It says what
may differ all the same. Its output folder is new.

Examples:
  trainyard rerun 12
  trainyard rerun 12 --set epochs=20
  trainyard rerun @sweep";

/// Queue jobs again as they were, and print the new ids
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct RerunArgs {
    /// Ids (12), ranges (10-33), @NAME for the latest submit with that name, best@NAME, or tag:K=V
    #[arg(required = true)]
    jobs: Vec<Selector>,
    /// Give {{K}} another value; may be repeated
    #[arg(long, value_name = "K=V", value_parser = key_value)]
    set: Vec<(String, String)>,
    /// Print an array of the new jobs as JSON
    #[arg(long)]
    json: bool,
}

impl RerunArgs {
    pub(super) async fn execute(self, connection: &Connection) -> Result<()> {
        let mut ids = Vec::new();
        let mut last_sweep = None;
        let query = JobsQuery { jobs: self.jobs, detail: Detail::Brief, ..JobsQuery::default() };
        let collect = |job: api::Job| {
            ids.push(job.id);
            last_sweep = job.sweep.or(last_sweep.take());
        };
        connection.for_each_job(query, collect).await?;

        let rerun = api::Rerun { params: self.set.into_iter().collect() };
        let mut new_jobs = JsonArray::default();
        let mut seen_warnings = BTreeSet::new();
        let mut refusal = None;
        for id in ids {
            let job = match connection.rerun(id, &rerun).await {
                // One trial that has never had values must not keep the rest of its sweep from being rerun.
                Err(error) if error.refusal_kind() == Some(api::ApiErrorKind::Conflict) => {
                    if let Some(earlier) = refusal.replace(error) {
                        output::error(&earlier.to_string());
                    }
                    continue;
                }
                job => job?,
            };
            // The jobs of a sweep all have the same warnings, but for the id before the colon.
            let without_id =
                |warning: &Redacted<Warning>| warning.summary.split_once(": ").map(|(_, rest)| rest.to_owned());
            if seen_warnings.insert(job.warnings.iter().map(without_id).collect::<Vec<_>>()) {
                remark_on_new_job(connection, &job);
            }
            if self.json {
                new_jobs.push(&job)?;
            } else {
                writeln!(io::stdout(), "{}", job.id)?;
            }
        }
        if let Some(all) = last_sweep {
            output::remark(&format!("a rerun from the sweep {all} goes by its id, and the name stays with the sweep"));
        }
        if self.json {
            new_jobs.finish()?;
        }
        refusal.map_or(Ok(()), |error| Err(error.into()))
    }
}
