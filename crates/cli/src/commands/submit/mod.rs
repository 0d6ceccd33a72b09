mod flags;
mod habits;
mod layers;
mod origin;
mod record;
mod revision;
mod snapshot;

use std::io::{self, BufWriter, Write};

use anyhow::Result;
pub(super) use flags::{JobFlags, NeedFlags};
pub(super) use origin::{complete, variables};
use trainyard_client::{Client, Error, IdempotencyKey};
use trainyard_model::api::{Job, Submission};
use trainyard_model::redact::Redacted;
use trainyard_model::spec::{Draft, Placeholders, Spec, shell};
use trainyard_model::{Warning, WarningKind, count};

use crate::connection::Connection;
use crate::daemon::cluster;
use crate::output;
use crate::route::Route;
use crate::upload::{self, Upload};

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
  trainyard submit --time-limit 8h --tag study=lr --env SEED=7 -- ./train.sh
  trainyard submit --gpus 0 --shell 'python prepare.py | gzip > data.gz'
  trainyard submit --setup 'module load cuda' -- python train.py
  trainyard submit --time-limit 4h --requeue 9 --checkpoint 'ckpt-*' \\
    --resume-arg '--resume={{checkpoint}}' --expect '*.safetensors' -- ./train.sh";

const PREVIEWED: u32 = 30;

/// Queue a job or a sweep, and print the ids
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Submit {
    #[command(flatten)]
    job: JobFlags,
    /// Print JSON: the whole job, the ids of a sweep, or with --dry-run its spec
    #[arg(long)]
    json: bool,
}

impl Submit {
    pub(super) async fn execute(self, daemon: &Connection) -> Result<()> {
        match prepare(daemon, self.job, self.json).await? {
            Some(sweep) if sweep.submission.draft.is_sweep() => queue_sweep(daemon, &sweep, self.json).await,
            Some(job) if self.json => Ok(output::json(&queue(daemon, &job).await?)?),
            Some(job) => Ok(writeln!(io::stdout(), "{}", queue(daemon, &job).await?.id)?),
            None => Ok(()),
        }
    }
}

pub(super) struct Prepared {
    pub(super) submission: Submission,
    /// Its snapshot and its recorded code.
    pub(super) uploads: Vec<Upload>,
}

impl Prepared {
    async fn send<T>(
        &self,
        daemon: &Connection,
        request: impl AsyncFn(&Client, &Submission, IdempotencyKey) -> Result<T, Error>,
    ) -> Result<T> {
        let key = IdempotencyKey::random()?;
        let send = async |is_first: bool| {
            // The server checks the whole tree anyway, and most often has all that has not changed.
            for upload in self.uploads.iter().filter(|upload| !is_first || upload.parcel.has_new_files()) {
                let digests = if is_first { upload.parcel.new_digests() } else { upload.parcel.digests() };
                upload.send(daemon, &digests).await?;
            }
            daemon.call(async |client| request(client, &self.submission, key).await).await
        };
        upload::until_whole(send).await
    }
}

/// Checks what can be checked here. A dry run prints what would be queued, and gives nothing.
pub(super) async fn prepare(daemon: &Connection, flags: JobFlags, json: bool) -> Result<Option<Prepared>> {
    let (dry_run, job_file) = (flags.dry_run, flags.file.clone());
    let (mut submission, spec) = Box::pin(layers::assemble(daemon, flags)).await?;
    let mut uploads = Vec::new();
    if let Some(spec) = spec {
        warn_of_slips(&spec);
        uploads.extend(note_code(&mut submission, &Placeholders::default().fill(spec.member(0)), daemon).await?);
        // A job with nothing of this shell may run on a node whose folders are not these.
        if !spec.live_code && !dry_run && (!spec.clean_env || runs_here(daemon).await?) {
            uploads.extend(record::take(&mut submission, &spec, job_file.as_deref(), &daemon.home)?);
        }
    }
    if dry_run {
        return preview(daemon, &submission, json).await.map(|()| None);
    }
    Ok(Some(Prepared { submission, uploads }))
}

fn warn_of_slips(spec: &Spec) {
    for (written, meant) in spec.program.argv().iter().flat_map(|text| Placeholders::near_misses(text)) {
        output::warning(&format!("{written} stays as it is; did you mean {meant}?"));
    }
    for name in spec.env.keys().filter(|name| Draft::KEYS.contains(&name.as_str())) {
        output::warning(&format!("{name} is taken for a variable; in a file, job keys go before any [table]"));
    }
    // Without names of the job's own, other braces are more likely a template of the command's.
    let has_names = spec.sweep.is_given() || !spec.params.is_empty() || !spec.input.is_empty() || !spec.data.is_empty();
    for name in Placeholders::unknown_in(spec).filter(|name| has_names || name == "index") {
        output::warning(&format!("{{{{{name}}}}} has no value, and stays as it is"));
    }
    for (name, _) in spec.sweep.axes.iter().filter(|(_, values)| values.len() == 1) {
        output::warning(&format!(
            "the sweep has only one value of {name}; commas separate values, and --array takes a range"
        ));
    }
}

/// `spec` is its first job.
async fn note_code(submission: &mut Submission, spec: &Spec, daemon: &Connection) -> Result<Option<Upload>> {
    let provenance = &mut submission.provenance;
    let is_fixed = submission.draft.cwd == spec.cwd;
    provenance.script = origin::folder_of(spec)
        .filter(|_| is_fixed)
        .and_then(|cwd| trainyard_project::provenance::script(&spec.program, &cwd));
    if let Some(repo) = &spec.repo {
        provenance.git = revision::resolve(repo, spec.rev.as_deref().unwrap_or("HEAD")).await?;
        let whole = submission.draft.clone().resolve().unwrap_or_else(|_| spec.clone());
        let found = trainyard_project::surroundings::of_repo(&whole, &std::env::current_dir()?, &variables().collect());
        provenance.surroundings = found?.map(Box::new);
    }
    spec.snapshot.then(|| snapshot::freeze(submission, spec, &daemon.home)).transpose()
}

/// Queues one job, and remarks on it.
pub(super) async fn queue(daemon: &Connection, prepared: &Prepared) -> Result<Job> {
    let job = prepared.send(daemon, Client::submit).await?;
    introduce(&job);
    Ok(job)
}

pub(super) fn introduce(job: &Job) {
    job.warnings.iter().for_each(remark_on);
    job.waiting.iter().for_each(|reason| output::remark(&format!("job {} waits: {}", job.id, reason.summary)));
}

async fn queue_sweep(daemon: &Connection, prepared: &Prepared, json: bool) -> Result<()> {
    let sweep = prepared.send(daemon, Client::submit_sweep).await?;
    sweep.warnings.iter().for_each(remark_on);
    output::remark(&format!(
        "queued {} as {}",
        count(sweep.items.len(), "job"),
        shell::quote(&format!("@{}", sweep.name))
    ));
    if json {
        return Ok(output::json(&sweep.items)?);
    }
    let mut out = BufWriter::new(io::stdout());
    sweep.items.iter().try_for_each(|job| writeln!(out, "{}", job.id))?;
    Ok(out.flush()?)
}

fn remark_on(warning: &Redacted<Warning>) {
    output::remark(&warning.summary);
    if matches!(warning.kind, WarningKind::NoGpu | WarningKind::NoCluster) && cluster::has_sbatch() {
        output::remark("this looks like a login node; `trainyard daemon start --slurm` sends jobs to the cluster");
    }
}

/// Whether even a job that may run on any node will see this host's files.
async fn runs_here(daemon: &Connection) -> Result<bool> {
    Ok(!matches!(daemon.route, Route::Remote(..))
        && daemon.call(async |client| client.status().await).await?.standalone)
}

async fn preview(daemon: &Connection, submission: &Submission, json: bool) -> Result<()> {
    let preview = daemon.call(async |client| client.dry_run(submission).await).await?;
    preview.warnings.iter().for_each(remark_on);
    if json {
        return Ok(output::json(&preview)?);
    }
    // A sweep shows what its first jobs would run.
    let member = |place| Placeholders::default().show(preview.spec.member(place)).program.argv();
    for place in (0..PREVIEWED).take_while(|&place| u64::from(place) < preview.jobs) {
        writeln!(io::stdout(), "# {}", output::harmless(&shell::join(&member(place))))?;
    }
    if preview.jobs > PREVIEWED.into() {
        writeln!(io::stdout(), "# … {} jobs in all", preview.jobs)?;
    }
    // The values say more than their declarations.
    Ok(write!(io::stdout(), "{}", toml::to_string(&Spec { types: [].into(), ..preview.spec.into_inner() })?)?)
}
