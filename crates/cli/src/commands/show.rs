//! `show`: one job in full, or how a sweep stands.

use std::io::{self, Write};

use anyhow::{Result, bail};
use trainyard_model::api::{Job, SweepQuery};
use trainyard_model::{Selector, Size};
use trainyard_phrases::{JobPhrases, ProgressPhrases};
use trainyard_sdk::{Connection, Error};

use crate::output::{self, BAD, Cell, DIM, NOTABLE, job, listed};

const LEADERS_SHOWN: u32 = 5;

const EXAMPLES: &str = "\
Examples:
  trainyard show 12
  trainyard show 12 --stacks
  trainyard show 10-33
  trainyard show @train --json | jq -r .output_dir";

/// Show one job in full, or how a sweep stands
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct ShowArgs {
    /// An id (12), @NAME for the latest submit with that name, best@NAME, or tag:K=V
    job: Selector,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Print the Python stacks of a job that is stalled, or has ended in a stall
    #[arg(long, conflicts_with = "json")]
    stacks: bool,
}

impl ShowArgs {
    pub(super) async fn execute(self, connection: &Connection) -> Result<()> {
        let job = connection.one_job(&self.job).await;
        if matches!(job, Err(Error::Usage(_)))
            && !self.stacks
            && let Some(first) = connection.whole_sweep(&self.job).await?
        {
            let report = connection.sweep(first, SweepQuery { limit: (!self.json).then_some(LEADERS_SHOWN) }).await?;
            return Ok(if self.json { output::json(&report) } else { output::sweep::print(&report) }?);
        }
        let job = job?;
        if self.stacks {
            return print_stacks(&job);
        }
        Ok(if self.json { output::json(&job) } else { output::fields(&fields(&job)) }?)
    }
}

/// Prints those of the last attempt that has any, since a job that was stopped as stalled may have been tried again.
fn print_stacks(job: &Job) -> Result<()> {
    let Some((attempt, hang)) = job.attempts.iter().rev().find_map(|it| Some((it.attempt, it.run.hang.as_ref()?)))
    else {
        bail!("job {} has no stacks that you may see; they are recorded when a job stalls", job.id);
    };
    let mut out = io::stdout().lock();
    writeln!(out, "attempt {attempt}, {}; innermost calls first\n", job::when(hang.at))?;
    for line in trainyard_phrases::stack_lines(hang) {
        writeln!(out, "{}", output::escape_controls(&line))?;
    }
    Ok(())
}

fn fields(job: &Job) -> Vec<(&'static str, Cell)> {
    let mut fields = vec![("job", format!("{} ({})", job.id, job.name).into()), ("state", job::state(job.state))];
    fields.extend(job.waiting.iter().map(|reason| ("waiting", Cell::styled(&reason.summary, NOTABLE))));
    fields.extend(job.failure.iter().map(|failure| ("failure", Cell::styled(&failure.summary, BAD))));
    if let Some(failure) = &job.failure {
        fields.extend(failure.remedy.iter().map(|remedy| ("try", remedy.into())));
        fields.extend(listed("log", failure.log.iter().map(|line| Cell::styled(line.replace('\t', " "), DIM))));
    }
    fields.extend(job.progress.line().map(|line| ("progress", line.into())));
    fields.extend(job.warnings.iter().map(|warning| ("warning", Cell::styled(&warning.summary, NOTABLE))));
    if let Some(hang) = job.latest.hang.as_ref().filter(|hang| !hang.summary.is_empty()) {
        fields.extend(listed("stuck", hang.summary.iter().map(Cell::from)));
        fields.push(("", Cell::styled(format!("`trainyard show {} --stacks` has the full stacks", job.id), DIM)));
    }

    let times = [
        ("submitted", Some(job::when(job.submitted_at))),
        ("started", job.latest.started_at.map(job::when)),
        ("finished", job.finished_at.map(job::when)),
        ("run time", job.runtime_with_attempts(job::now())),
    ];
    fields.extend(output::present(
        trainyard_phrases::settings(job).into_iter().chain(times).chain(trainyard_phrases::results(job)),
    ));
    fields.extend(listed(
        "made",
        job.outputs.iter().map(|file| format!("{} ({})", file.path.display(), Size(file.size)).into()),
    ));
    fields.extend(listed(
        "attempt",
        job.attempts.iter().map(|attempt| {
            let failure = attempt.failure.as_ref().filter(|_| job.attempts.len() > 1 || job.failure.is_none());
            let outcome = failure.map(|failure| format!(": {}", failure.summary)).unwrap_or_default();
            let external = attempt.run.external.job().filter(|_| job.attempts.len() > 1);
            let external = external.and_then(|it| Some(format!(", {} {}", it.backend.words().job_label, it.place()?)));
            let external = external.unwrap_or_default();
            let values: String = attempt.on_oom.iter().flat_map(|(name, value)| [", ", name, "=", value]).collect();
            format!("{} ({}{external}{values}){outcome}", attempt.attempt, attempt.id).into()
        }),
    ));
    fields.extend(listed("history", job.history.iter().map(|act| job::act(act))));
    fields
}
