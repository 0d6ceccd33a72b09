mod flags;
mod origin;

use std::io::{self, Write};

use anyhow::Result;
pub(super) use flags::JobFlags;
use trainyard_client::IdempotencyKey;
use trainyard_model::api::{Job, Submission};
use trainyard_model::spec::{Placeholders, shell};

use crate::connection::Connection;
use crate::output;
use crate::route::Route;

const EXAMPLES: &str = "\
The job runs in this folder and with this environment, so an active venv or conda environment carries over.
{{output_dir}} becomes a folder of the job's own, and {{port}} a port that no other job has.

Examples:
  trainyard submit -- python train.py --out {{output_dir}}
  trainyard submit --gpus 2 -- torchrun --nproc_per_node=2 train.py
  trainyard submit --time-limit 8h --tag study=lr --env SEED=7 -- ./train.sh
  trainyard submit --gpus 0 --shell 'python prepare.py | gzip > data.gz'
  trainyard submit --setup 'module load cuda' -- python train.py
  trainyard submit --time-limit 4h --requeue 9 --checkpoint 'ckpt-*' \\
    --resume-arg '--resume={{checkpoint}}' --expect '*.safetensors' -- ./train.sh";

/// Queue a job and print its id
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Submit {
    #[command(flatten)]
    job: JobFlags,
    /// Print JSON: the whole job, or with --dry-run its spec
    #[arg(long)]
    json: bool,
}

impl Submit {
    pub(super) async fn execute(self, daemon: &Connection) -> Result<()> {
        match submit(daemon, self.job, self.json).await? {
            Some(job) if self.json => Ok(output::json(&job)?),
            Some(job) => Ok(writeln!(io::stdout(), "{}", job.id)?),
            None => Ok(()),
        }
    }
}

/// Queues the job and remarks on it. A dry run prints what would be queued instead, and gives no job.
pub(super) async fn submit(daemon: &Connection, flags: JobFlags, json: bool) -> Result<Option<Job>> {
    let dry_run = flags.dry_run;
    let submission = origin::complete(flags.into_draft()?, &daemon.home)?;
    let spec = submission.draft.clone().resolve()?;
    if let Err(errors) = trainyard_supervisor::check(&spec, submission.origin.as_ref())
        && (!spec.clean_env || runs_here(daemon).await?)
    {
        return Err(errors.into());
    }
    for (written, meant) in spec.program.argv().iter().flat_map(|text| Placeholders::near_misses(text)) {
        output::warning(&format!("{written} stays as it is; did you mean {meant}?"));
    }
    if dry_run {
        return preview(daemon, &submission, json).await.map(|()| None);
    }

    let key = IdempotencyKey::random()?;
    let job = daemon.call(async |client| client.submit(&submission, key).await).await?;
    job.warnings.iter().for_each(|warning| output::remark(&warning.summary));
    job.waiting.iter().for_each(|reason| output::remark(&format!("job {} waits: {}", job.id, reason.summary)));
    Ok(Some(job))
}

/// Whether even a job that may run on any node will see this host's files.
async fn runs_here(daemon: &Connection) -> Result<bool> {
    Ok(!matches!(daemon.route, Route::Remote(..))
        && daemon.call(async |client| client.status().await).await?.standalone)
}

async fn preview(daemon: &Connection, submission: &Submission, json: bool) -> Result<()> {
    let preview = daemon.call(async |client| client.dry_run(submission).await).await?;
    preview.warnings.iter().for_each(|warning| output::remark(&warning.summary));
    if json {
        return Ok(output::json(&preview)?);
    }
    let command = output::harmless(&shell::join(&preview.command));
    Ok(write!(io::stdout(), "# {command}\n{}", toml::to_string(&preview.spec)?)?)
}
