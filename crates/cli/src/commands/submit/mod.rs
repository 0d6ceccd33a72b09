//! `submit`, and what `run`, `shell`, `rerun` and `resume` share with it.

mod flags;

use std::io::{self, BufWriter, Write};

use anyhow::Result;
pub(crate) use flags::{EditFlags, JobFlags, ResourceFlags, ResumeFlags};
use trainyard_model::api::Job;
use trainyard_model::redact::Redacted;
use trainyard_model::spec::{Placeholders, Spec, shell};
use trainyard_model::{Warning, WarningKind, count};
use trainyard_sdk::cluster::Cluster;
use trainyard_sdk::{Connection, JobRequest, PreparedSubmit};

use crate::output;

const EXAMPLES: &str = "\
The job runs in this folder and with this environment, so an active venv or conda environment carries over.
It runs your source and config files as they are now, so you can go on editing them.
{{output_dir}} becomes a folder of the job's own, and {{port}} a port that no other job has.

Examples:
  trainyard submit -- python train.py --out {{output_dir}}
  trainyard submit --gpus 2 --launcher torchrun -- train.py
  trainyard submit --vram 8G --sweep lr=1e-3,1e-4 --array 1-3 -- python train.py --lr {{lr}} --seed {{index}}
  trainyard submit --snapshot --install-deps --data cifar -- python train.py --data {{cifar}}
  trainyard submit --file job.toml --set lr=1e-4
  trainyard submit --recipe lora-sdxl --preset smoke --set model=/models/sdxl.safetensors --set images=photos
  trainyard submit --track mlflow -- python train.py
  trainyard submit --input model=12:best.pt -- python evaluate.py {{model}}
  trainyard submit --each model=@sweep:best.pt -- python evaluate.py {{model}}
  trainyard submit --time-limit 8h --tag study=lr --env SEED=7 -- ./train.sh
  trainyard submit --gpus 0 --shell 'python prepare.py | gzip > data.gz'
  trainyard submit --setup 'module load cuda' -- python train.py
  trainyard submit --time-limit 4h --requeue 9 --trainer hf -- python train.py
  trainyard submit --time-limit 4h --requeue 9 --checkpoint 'ckpt-*' \\
    --resume-arg '--resume={{checkpoint}}' --expect '*.safetensors' -- ./train.sh";

const MAX_PREVIEWED_JOBS: u32 = 30;

/// Queue a job or a sweep, and print the ids
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct SubmitArgs {
    #[command(flatten)]
    job: JobFlags,
    /// Print JSON: the whole job, the ids of a sweep, or with --dry-run its spec
    #[arg(long)]
    json: bool,
}

impl SubmitArgs {
    pub(super) async fn execute(self, connection: &Connection) -> Result<()> {
        let Some(prepared) = prepare(connection, self.job, self.json).await? else { return Ok(()) };
        if prepared.is_sweep() {
            return queue_sweep(connection, &prepared, self.json).await;
        }
        let job = queue(connection, &prepared).await?;
        if self.json {
            output::json(&job)?;
        } else {
            writeln!(io::stdout(), "{}", job.id)?;
        }
        Ok(())
    }
}

/// With `--dry-run`, this prints what would be queued and gives `None`.
pub(super) async fn prepare(
    connection: &Connection,
    mut flags: JobFlags,
    json: bool,
) -> Result<Option<PreparedSubmit>> {
    let is_dry_run = flags.dry_run;
    let request = JobRequest {
        file: flags.file.take(),
        recipe: flags.recipe.take(),
        preset: flags.preset.take(),
        keys: flags.into_draft()?,
    };
    if is_dry_run {
        Box::pin(preview(connection, request, json)).await?;
        return Ok(None);
    }
    Ok(Some(Box::pin(connection.prepare(request)).await?))
}

/// Queues one job, and prints its warnings and what it waits for.
pub(crate) async fn queue(connection: &Connection, prepared: &PreparedSubmit) -> Result<Job> {
    let job = connection.submit(prepared).await?;
    remark_on_new_job(connection, &job);
    Ok(job)
}

pub(super) fn remark_on_new_job(connection: &Connection, job: &Job) {
    remark_on_warnings(connection, &job.warnings);
    if let Some(reason) = &job.waiting {
        output::remark(&format!("job {} waits: {}", job.id, reason.summary));
    }
}

async fn queue_sweep(connection: &Connection, prepared: &PreparedSubmit, json: bool) -> Result<()> {
    let sweep = connection.submit_sweep(prepared).await?;
    remark_on_warnings(connection, &sweep.warnings);
    let name = format!("@{}", sweep.name);
    output::remark(&format!("queued {} as {}", count(sweep.items.len(), "job"), shell::quote(&name)));
    if json {
        return Ok(output::json(&sweep.items)?);
    }
    let mut out = BufWriter::new(io::stdout());
    for job in &sweep.items {
        writeln!(out, "{}", job.id)?;
    }
    Ok(out.flush()?)
}

fn remark_on_warnings(connection: &Connection, warnings: &[Redacted<Warning>]) {
    for warning in warnings {
        output::remark(&warning.summary);
        let may_want_cluster = matches!(warning.kind, WarningKind::NoGpu | WarningKind::NoCluster);
        if may_want_cluster
            && let Some(Cluster { flag, .. }) = Cluster::all().find(|it| it.is_login_node(&connection.home.environment))
        {
            output::remark(&format!(
                "this looks like a login node; `trainyard daemon start {flag}` sends jobs to the cluster"
            ));
        }
    }
}

async fn preview(connection: &Connection, request: JobRequest, json: bool) -> Result<()> {
    let preview = connection.dry_run(request).await?;
    remark_on_warnings(connection, &preview.warnings);
    if json {
        return Ok(output::json(&preview)?);
    }
    // A sweep shows what its first jobs would run.
    let member = |place| Placeholders::default().show(preview.spec.member_with(place, &[].into())).program.argv();
    // The values of a search are not drawn yet, so its trials all look alike.
    let is_in_first_trial = |&place: &u32| u64::from(place) < preview.jobs && preview.spec.sweep.trial_at(place) == 0;
    let places: Vec<_> = (0..MAX_PREVIEWED_JOBS).take_while(is_in_first_trial).collect();
    for &place in &places {
        writeln!(io::stdout(), "# {}", output::escape_controls(&shell::join(&member(place))))?;
    }
    if preview.jobs > places.len() as u64 {
        writeln!(io::stdout(), "# … {} jobs in all", preview.jobs)?;
    }
    // The values say more than their declarations.
    Ok(write!(io::stdout(), "{}", toml::to_string(&Spec { types: [].into(), ..preview.spec.into_inner() })?)?)
}
