//! A job's manifest: all that is on record of what produced it.

use std::io::{self, Read};

use trainyard_formats::manifest::{FACTS_FILE, ManifestSources, parse_facts};
use trainyard_model::AttemptId;
use trainyard_model::job::Job;
use trainyard_model::manifest::{Fact, Manifest};

use super::{Services, artifacts};
use crate::{Error, Logs};

const MAX_FACTS_BYTES: u64 = 16 << 20;

pub(crate) async fn assemble(services: &Services, job: &Job) -> Result<Manifest, Error> {
    let copy = job.clone();
    let (spec, redactor) =
        services.server.read_store(move |store| Ok((store.spec(&copy)?, store.redactor(copy.batch)?))).await?;
    let attempt = (1..).zip(job.attempts()).last();
    let facts = match job.latest_lead().map(|last| last.id) {
        Some(id) => services.logs.on_disk("read the manifest", move |logs| read_facts(&logs, id)).await?,
        None => Vec::new(),
    };
    let inventory = artifacts::recorded_inventory(services, job).await?;
    let records = ManifestSources {
        job: job.id,
        owner: &job.owner,
        spec,
        redactor: &redactor,
        queued_at: job.queued_at(),
        attempt,
        facts,
        inventory,
    };
    Ok(records.into())
}

/// What a node notes for the manifest is a file that is uploaded like the log, so lists of packages are in no report
/// and no job's record.
fn read_facts(logs: &Logs, attempt: AttemptId) -> io::Result<Vec<Fact>> {
    let mut lines = Vec::new();
    if let Some(file) = logs.open(attempt, FACTS_FILE)? {
        file.take(MAX_FACTS_BYTES).read_to_end(&mut lines)?;
    }
    Ok(parse_facts(&lines))
}
