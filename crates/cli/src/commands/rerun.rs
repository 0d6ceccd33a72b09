use std::collections::BTreeSet;
use std::io::{self, Write};

use anyhow::Result;
use trainyard_client::IdempotencyKey;
use trainyard_model::api::{self, Detail, JobsQuery};
use trainyard_model::redact::Redacted;
use trainyard_model::{Selector, Warning};

use super::key_value;
use super::submit::introduce;
use crate::connection::Connection;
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
pub(crate) struct Rerun {
    /// Ids (12), ranges (10-33), or @NAME for the latest submit with that name
    #[arg(required = true)]
    jobs: Vec<Selector>,
    /// Give {{K}} another value; may be repeated
    #[arg(long, value_name = "K=V", value_parser = key_value)]
    set: Vec<(String, String)>,
    /// Print an array of the new jobs as JSON
    #[arg(long)]
    json: bool,
}

impl Rerun {
    pub(super) async fn execute(self, daemon: &Connection) -> Result<()> {
        let (mut ids, mut jobs) = (Vec::new(), JsonArray::default());
        let mut sweep = None;
        let note = |job: api::Job| {
            ids.push(job.id);
            sweep = job.sweep.map(|all| (job.name, all));
        };
        daemon.for_each_job(JobsQuery { jobs: self.jobs, detail: Detail::Brief, ..JobsQuery::default() }, note).await?;
        let rerun = api::Rerun { params: self.set.into_iter().collect() };
        let mut said = BTreeSet::new();
        for id in ids {
            let key = IdempotencyKey::random()?;
            let job = daemon.call(async |client| client.rerun(id, &rerun, key).await).await?;
            // The jobs of a sweep would all say the same.
            let gist = |warning: &Redacted<Warning>| warning.summary.split_once(": ").map(|(_, gist)| gist.to_owned());
            said.insert(job.warnings.iter().map(gist).collect::<Vec<_>>()).then(|| introduce(&job));
            if self.json { jobs.push(&job)? } else { writeln!(io::stdout(), "{}", job.id)? }
        }
        if let Some((name, all)) = sweep {
            output::remark(&format!("@{name} now means this rerun; its sweep is {all}"));
        }
        Ok(if self.json { jobs.finish() } else { Ok(()) }?)
    }
}
