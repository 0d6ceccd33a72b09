//! `manifest`: all that is on record of a run.

use anyhow::Result;
use trainyard_model::Selector;
use trainyard_sdk::Connection;

use crate::output;

const EXAMPLES: &str = "\
It is JSON. When an attempt ends, the same is written to trainyard-manifest.json in the job's output folder.

Examples:
  trainyard manifest 12
  trainyard manifest @train | jq .code.git";

/// Print all that is on record of a run: code, packages, data, image, machine, times and outputs
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct ManifestArgs {
    /// An id (12), @NAME for the latest submit with that name, best@NAME, or tag:K=V
    job: Selector,
    /// Print JSON, as it does anyway
    #[arg(long)]
    json: bool,
}

impl ManifestArgs {
    pub(super) async fn execute(self, connection: &Connection) -> Result<()> {
        let id = connection.one_job(&self.job).await?.id;
        Ok(output::json(&connection.call(async |client| client.manifest(id).await).await?)?)
    }
}
