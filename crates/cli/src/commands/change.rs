//! `cancel`, `hold`, `release`, `requeue` and `edit`.

use anyhow::{Result, bail, ensure};
use serde_json::{Value, json};
use trainyard_model::api::{Changed, JobChange};
use trainyard_model::job::StateName;
use trainyard_model::spec::{self, Draft};
use trainyard_model::{Duration, ParseError, Selector, count};
use trainyard_sdk::Connection;

use super::submit::EditFlags;
use crate::exit::UsageError;
use crate::output;

pub(super) const CANCEL: &str = "\
A running job gets its stop signal, then KILL after its grace period. The command returns once the stop is recorded
and the job's command can no longer begin; `trainyard wait` returns once the job is gone.

Examples:
  trainyard cancel 12
  trainyard cancel 10-33 @evaluate";

pub(super) const HOLD: &str = "\
Jobs that have their GPUs already run on.

Examples:
  trainyard hold 12
  trainyard hold @sweep";

pub(super) const RELEASE: &str = "\
Examples:
  trainyard release 12
  trainyard release @sweep";

pub(super) const REQUEUE: &str = "\
Each gets its stop signal now, keeps its place, and uses none of its retries. Its next attempt resumes from its
checkpoint, if it has a --trainer or a --resume-arg.

Examples:
  trainyard requeue 12
  trainyard requeue @sweep";

const EDIT: &str = "\
A job that runs takes only a --time-limit by itself, which counts from its start. Jobs that wait keep their ids, and so
their places. One that is pending in Slurm is sent there anew, unless only its priority changes. --require and --sbatch
replace the whole list.

Examples:
  trainyard edit 12 --priority 5
  trainyard edit 12 --time-limit +2h
  trainyard edit 10-33 --vram 8G --time-limit 2h
  trainyard edit @sweep --max-running 2 --unset node";

/// Above this, the jobs are counted rather than listed.
const MAX_LISTED_CHANGES: usize = 10;

#[derive(clap::Args)]
pub(crate) struct JobList {
    /// Ids (12), ranges (10-33), @NAME for the latest submit with that name, best@NAME, or tag:K=V
    #[arg(required = true)]
    jobs: Vec<Selector>,
}

/// Change what waiting jobs ask for, or the time limit of running ones
#[derive(clap::Args)]
#[command(after_help = EDIT)]
pub(crate) struct EditArgs {
    #[command(flatten)]
    jobs: JobList,
    #[command(flatten)]
    needs: EditFlags,
    /// The new limit, like 8h, or what to add to the old one, like +2h
    #[arg(long, value_name = "DURATION", allow_hyphen_values = true, value_parser = time_limit)]
    time_limit: Option<String>,
    /// How many jobs of their sweep run at once
    #[arg(long, value_name = "N")]
    max_running: Option<u32>,
    /// Give a key its default again; may be repeated
    #[arg(long, value_name = "KEY", value_delimiter = ',')]
    unset: Vec<String>,
}

impl EditArgs {
    pub(super) async fn execute(self, connection: &Connection) -> Result<()> {
        let mut draft = json!(Draft { max_running: self.max_running, ..self.needs.into_draft()? });
        draft["time_limit"] = json!(self.time_limit);
        let given = spec::Edit::KEYS
            .into_iter()
            .map(|key| (key.to_owned(), draft[key].clone()))
            .filter(|(_, it)| !it.is_null());
        let mut edit = spec::Edit(given.collect());
        for key in self.unset.iter().map(|key| key.replace('-', "_")) {
            ensure!(draft[&key].is_null(), UsageError(format!("{key} is both given and unset")));
            edit.0.insert(key, Value::Null);
        }
        ensure!(!edit.is_empty(), UsageError("nothing to change; --help lists what can be".to_owned()));
        self.jobs.change(connection, &JobChange::Edit(edit)).await
    }
}

fn time_limit(text: &str) -> Result<String, ParseError> {
    let (sign, time) = text.strip_prefix('+').map_or(("", text), |time| ("+", time));
    Ok(format!("{sign}{}", time.parse::<Duration>()?))
}

impl JobList {
    pub(super) async fn change(self, connection: &Connection, change: &JobChange) -> Result<()> {
        let all = connection.change_jobs(&self.jobs, change).await?;
        let done = change.participle();
        // A script must not go on as if a job that has started were held, or had the new values.
        let needs_waiting = matches!(change, JobChange::Hold | JobChange::Edit(_));
        if needs_waiting && all.iter().all(|job| !job.changed && job.state != StateName::Queued) {
            let which = if let [job] = &all[..] {
                format!("job {} is {}", job.id, job.state)
            } else {
                "none of them waits".to_owned()
            };
            let exception =
                if matches!(change, JobChange::Edit(_)) { ", but for a running one's time limit" } else { "" };
            bail!("{which}; only a job that has yet to get its GPUs can be {done}{exception}");
        }
        if matches!(change, JobChange::Requeue) && all.iter().all(|job| job.state.is_finished()) {
            bail!("only a job that runs can be requeued; `trainyard resume` goes on with one that has ended");
        }
        if all.len() > MAX_LISTED_CHANGES {
            output::remark(&format!(
                "{done} {} of {}",
                all.iter().filter(|job| job.changed).count(),
                count(all.len(), "job")
            ));
            return Ok(());
        }
        for Changed { id, state, changed } in all {
            output::remark(&match (change, state) {
                (JobChange::Cancel, StateName::Stopping) => format!("job {id} is stopping"),
                (JobChange::Requeue, _) if changed => format!("job {id} is stopping, and goes back in line"),
                _ if changed => format!("job {id} is {done}"),
                _ if state.is_finished() => format!("job {id} has ended already: {state}"),
                (JobChange::Hold, StateName::Queued) => format!("job {id} is held already"),
                (JobChange::Release, _) => format!("job {id} is not held"),
                _ => format!("job {id} is {state}, and stays as it is"),
            });
        }
        Ok(())
    }
}
