//! `wait`: waiting until jobs have finished.

use std::collections::{BTreeMap, BTreeSet};
use std::process::ExitCode;

use anyhow::Result;
use trainyard_model::api::{Detail, Job, SweepQuery};
use trainyard_model::{JobId, Selector, count};
use trainyard_phrases::SweepReportPhrases;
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
        let mut tuned_sweeps = BTreeMap::new();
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
            if let Some((first, _)) = job.sweep.as_ref().and_then(Selector::ends).filter(|_| job.spec.goal.is_some()) {
                *tuned_sweeps.entry(first).or_default() += 1;
            }
        }
        if self.json {
            finished.finish()?;
        } else {
            for (first, awaited) in tuned_sweeps {
                name_winner(connection, first, (!self.all).then_some(awaited)).await;
            }
        }
        Ok(code.into())
    }
}

/// Says how a sweep has ended, unless only some of its jobs were `awaited`. An error here must not replace the exit code.
async fn name_winner(connection: &Connection, first: JobId, awaited: Option<u32>) {
    match connection.sweep(first, SweepQuery { limit: Some(1) }).await {
        Ok(report) => {
            let is_whole = awaited.is_none_or(|awaited| awaited >= report.summary.states.values().sum());
            if is_whole && report.finished_at.is_some() {
                if let Some(warning) = report.missing_goal() {
                    output::warning(&warning);
                }
                output::remark(&output::sweep::outcome(&report));
            }
        }
        Err(error) => output::warning(&format!("cannot say which job of the sweep has won: {error}")),
    }
}

/// The state decides whether the code is zero, since a job that was cancelled may well have exited 0.
pub(super) fn exit_code(job: &Job) -> u8 {
    let own = job.latest.exit_code.and_then(|code| u8::try_from(code).ok()).filter(|&code| code != 0);
    if job.state.has_ended_well() { 0 } else { own.unwrap_or(1) }
}
