//! `verify`: checking a job against its manifest.

use anyhow::{Result, ensure};
use trainyard_model::manifest::{Finding, Verdict};
use trainyard_model::{Selector, count};
use trainyard_sdk::Connection;

use crate::output::{self, BAD, Cell, GOOD, NOTABLE, TextTable};

const EXAMPLES: &str = "\
It reads every byte again, on the server and on the job's node, and exits 1 unless all is intact. A node's copy that
turns out to be damaged is replaced before the next job uses it.

Examples:
  trainyard verify 12
  trainyard verify @train --json";

/// With more findings than this, those of intact files are only counted.
const MAX_LISTED_FINDINGS: usize = 20;

/// Check a job's code, data, environment and outputs against its manifest
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct VerifyArgs {
    /// An id (12), @NAME for the latest submit with that name, best@NAME, or tag:K=V
    job: Selector,
    /// Print all findings as JSON
    #[arg(long)]
    json: bool,
}

impl VerifyArgs {
    pub(super) async fn execute(self, connection: &Connection) -> Result<()> {
        let id = connection.one_job(&self.job).await?.id;
        let verification = connection.call(async |client| client.verify(id).await).await?;
        let findings = &verification.findings;
        let is_listed = |it: &&Finding| it.verdict != Verdict::Intact || findings.len() <= MAX_LISTED_FINDINGS;
        let rows: Vec<_> = findings.iter().filter(is_listed).map(row).collect();
        if self.json {
            output::json(&verification)?;
        } else if !rows.is_empty() {
            TextTable { headings: &["STATE", "KIND", "WHAT", "DETAIL"], elastic: &[], rows }.print()?;
        }
        let faults = findings.iter().filter(|it| it.verdict != Verdict::Intact).count();
        ensure!(verification.ok, "job {id} has not passed {faults} of {}", count(findings.len(), "check"));
        output::remark(&match findings.len() {
            0 => format!("job {id} has nothing on record that could be checked"),
            checks => format!("job {id} has passed {}", count(checks, "check")),
        });
        Ok(())
    }
}

fn row(Finding { kind, what, verdict, detail }: &Finding) -> [Cell; 4] {
    let (word, style) = match verdict {
        Verdict::Intact => ("intact", GOOD),
        Verdict::Changed => ("changed", BAD),
        Verdict::Missing => ("missing", BAD),
        Verdict::Unchecked => ("unchecked", NOTABLE),
    };
    [Cell::styled(word, style), kind.into(), what.into(), detail.as_deref().unwrap_or_default().into()]
}
