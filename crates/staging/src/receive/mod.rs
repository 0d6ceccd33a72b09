//! The agent's staging process: it gets a job's snapshot, recorded code and data sets from the server.
//!
//! The process has no connection of its own. It tells the agent which objects the cache lacks, and reads them from its
//! stdin.

mod data;
mod fetcher;
mod recorded_code;
mod snapshot;

use std::io::{self, BufRead};

use fetcher::TreeFetcher;
use trainyard_model::manifest::PhaseName;

use crate::report::Reporter;
use crate::request::StagingRequest;
use crate::staged::Staged;

/// Reports its progress on stdout. `packs` brings the answer to each [`crate::StagingMessage::Missing`].
pub fn receive(request: &StagingRequest, packs: &mut dyn BufRead) -> io::Result<()> {
    Reporter::run(|reporter| {
        let store = &request.cache.store();
        if let Some(snapshot) = &request.spec.provenance.snapshot {
            reporter.begin_phase(PhaseName::Code, "fetching its code")?;
            let mut fetcher =
                TreeFetcher { request, store, packs, reporter, tree: snapshot.tree.sha256, what: "its code" };
            snapshot::provide(&mut fetcher, snapshot.tree.size)?;
        }
        if let Some(record) = &request.spec.provenance.record {
            reporter.continue_phase(PhaseName::Code);
            let mut fetcher =
                TreeFetcher { request, store, packs, reporter, tree: record.tree.sha256, what: "its code" };
            recorded_code::provide(&mut fetcher, record.tree.size)?;
        }
        for data_set in &request.spec.data {
            let Some(tree) = data_set.digest() else { continue };
            let what = &format!("data {}", data_set.name);
            reporter.begin_phase(PhaseName::Data, &format!("checking {what}"))?;
            data::provide(&mut TreeFetcher { request, store, packs, reporter, tree, what }, &data_set.name)?;
        }
        Ok(Staged::default())
    })
}
