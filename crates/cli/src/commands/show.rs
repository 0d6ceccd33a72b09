use anyhow::Result;
use trainyard_model::api::Job;
use trainyard_model::content::SHORT;
use trainyard_model::job::Usage;
use trainyard_model::reading::GpuUsage;
use trainyard_model::spec::{Git, Snapshot, Table, shell};
use trainyard_model::{Duration, Selector, Signal, Size, count};

use crate::connection::Connection;
use crate::output::{self, BAD, Cell, DIM, NOTABLE, job, listed};

const EXAMPLES: &str = "\
Examples:
  trainyard show 12
  trainyard show @train --json | jq -r .output_dir";

/// Show one job in full
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Show {
    /// An id (12), or @NAME for the latest submit with that name
    job: Selector,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Show {
    pub(super) async fn execute(self, daemon: &Connection) -> Result<()> {
        let job = daemon.one_job(&self.job).await?;
        Ok(if self.json { output::json(&job) } else { output::fields(&fields(&job)) }?)
    }
}

fn fields(job: &Job) -> Vec<(&'static str, Cell)> {
    let (spec, run) = (&job.spec, &job.latest);
    let mut fields = vec![("job", format!("{} ({})", job.id, job.name).into()), ("state", job::state(job.state))];
    fields.extend(job.waiting.iter().map(|reason| ("waiting", Cell::styled(&reason.summary, NOTABLE))));
    fields.extend(job.failure.iter().map(|failure| ("failure", Cell::styled(&failure.summary, BAD))));
    if let Some(failure) = &job.failure {
        fields.extend(failure.remedy.iter().map(|remedy| ("try", remedy.into())));
        fields.extend(listed("log", failure.log.iter().map(|line| Cell::styled(line.replace('\t', " "), DIM))));
    }
    fields.extend(job::progress(&job.progress).map(|line| ("progress", line.into())));
    fields.extend(job.warnings.iter().map(|warning| ("warning", Cell::styled(&warning.summary, NOTABLE))));

    let exit = run.exit_code.map(|code| match run.signal {
        Some(signal) => format!("{code} (signal {})", Signal(signal)),
        None => code.to_string(),
    });
    let cards: Vec<_> = run.gpus.iter().map(|gpu| format!("{} ({})", gpu.label(), gpu.uuid)).collect();
    let gpus = match spec.gpus {
        0 => "none".to_owned(),
        _ if let Some(mask) = run.slurm.as_ref().and_then(|job| job.gpus.as_ref()) => {
            format!("{} (Slurm's mask is {mask})", mask.split(',').count())
        }
        wanted if cards.is_empty() => format!("needs {wanted}"),
        _ => cards.join(", "),
    };
    let details = [
        ("exit code", exit),
        ("command", Some(job::command(job))),
        ("recipe", spec.provenance.recipe.clone()),
        ("params", pairs(&spec.params)),
        ("after", output::joined(&spec.after, ", ")),
        ("input", output::joined(spec.input.iter().map(|(name, input)| format!("{name}={input}")), " ")),
        ("wait for", spec.wait_for.clone()),
        ("setup", spec.setup.clone()),
        ("rerun of", spec.provenance.rerun_of.map(|job| job.to_string())),
        ("folder", run.code_dir.as_ref().map(|folder| folder.display().to_string()).or_else(|| spec.cwd.clone())),
        ("snapshot", spec.provenance.snapshot.as_ref().map(snapshot)),
        ("linked", output::joined(&spec.link, " ")),
        ("repo", spec.repo.as_ref().map(|repo| format!("{repo} ({})", spec.rev.as_deref().unwrap_or("HEAD")))),
        ("commit", run.git.as_ref().or(spec.provenance.git.as_ref()).map(commit)),
        ("install deps", spec.install_deps.then(|| "yes".to_owned())),
        ("data", output::joined(&spec.data, " ")),
        ("image", spec.image.clone()),
        ("mounts", output::joined(&spec.mount, " ")),
        ("devices", output::joined(&spec.device, " ")),
        ("tracked by", output::joined(&spec.track, " ")),
        (
            "MLflow run",
            job.mlflow.as_ref().map(|it| format!("{}/#/experiments/{}/runs/{}", it.url, it.experiment_id, it.run_id)),
        ),
        ("env", pairs(&spec.env)),
        ("path", (!spec.path.is_empty()).then(|| spec.path.join(":"))),
        ("clean env", spec.clean_env.then(|| "yes".to_owned())),
        ("tags", pairs(&spec.tag)),
        ("owner", Some(job.owner.clone())),
        ("priority", (spec.priority != 0).then(|| spec.priority.to_string())),
        ("requires", output::joined(&spec.require, ", ")),
        ("node", run.node.as_ref().or(spec.node.as_ref()).map(ToString::to_string)),
        ("Slurm job", run.slurm.as_ref().and_then(job::in_slurm)),
        ("sbatch", (!spec.sbatch.is_empty()).then(|| shell::join(&spec.sbatch))),
        ("GPUs", Some(gpus)),
        ("GPU share", spec.vram.map(|share| format!("{share} of each"))),
        ("CPUs", spec.cpus.map(|cpus| cpus.to_string())),
        ("memory", spec.memory.map(|memory| memory.to_string())),
        ("port", run.port.map(|port| port.to_string())),
        ("time limit", spec.time_limit.map(|limit| limit.to_string())),
        ("stall limit", spec.stall_timeout.map(|limit| limit.to_string())),
        ("stops by", Some(format!("{}, then KILL after {}", spec.stop_signal, spec.grace))),
        ("submitted", Some(job::when(job.submitted_at))),
        ("started", run.started_at.map(job::when)),
        ("finished", job.finished_at.map(job::when)),
        ("run time", job::runtime(job).map(|runtime| runtime.to_string())),
        ("used", run.usage.as_ref().map(usage)),
        ("GPU use", run.gpu_usage.and_then(gpu_usage)),
        (
            "tip",
            job.suggested_vram.map(|enough| {
                let verb = if job.state.is_finished() { "would have done" } else { "would do so far" };
                format!("--vram {enough} {verb}, and leave the rest of the card to other jobs")
            }),
        ),
        ("resumed from", run.resumed_from.as_ref().map(|checkpoint| checkpoint.display().to_string())),
        ("output", run.output_dir.as_ref().map(|folder| folder.display().to_string())),
    ];
    fields.extend(output::present(details));
    fields.extend(listed(
        "made",
        job.outputs.iter().map(|file| format!("{} ({})", file.path.display(), Size(file.size)).into()),
    ));
    fields.extend(listed(
        "attempt",
        job.attempts.iter().map(|attempt| {
            let failure = attempt.failure.as_ref().filter(|_| job.attempts.len() > 1 || job.failure.is_none());
            let outcome = failure.map(|failure| format!(": {}", failure.summary)).unwrap_or_default();
            let slurm = attempt.run.slurm.as_ref().and_then(job::in_slurm).filter(|_| job.attempts.len() > 1);
            let slurm = slurm.map(|job| format!(", Slurm job {job}")).unwrap_or_default();
            format!("{} ({}{slurm}){outcome}", attempt.attempt, attempt.id).into()
        }),
    ));
    fields.extend(listed("history", job.history.iter().map(job::act)));
    fields
}

fn snapshot(Snapshot { root, tree, .. }: &Snapshot) -> String {
    format!("{:.SHORT$} of {root} ({}, {})", tree.sha256, count(tree.files, "file"), Size(tree.size))
}

fn commit(Git { commit, dirty }: &Git) -> String {
    format!("{commit}{}", if *dirty { ", with changes" } else { "" })
}

fn usage(usage: &Usage) -> String {
    let cpu = Duration::from(std::time::Duration::try_from_secs_f64(usage.cpu_s).unwrap_or_default()).rounded_down(2);
    let [memory, read, written] = [usage.peak_memory, usage.bytes_read, usage.bytes_written].map(Size);
    format!("{cpu} of CPU, {memory} of memory at most, {read} read, {written} written")
}

fn gpu_usage(usage: GpuUsage) -> Option<String> {
    let memory = usage.peak_memory.map(|bytes| format!("{} of memory at most", Size(bytes)));
    let busy = usage.mean_utilization.map(|percent| format!("{percent:.0}% busy on average"));
    memory.into_iter().chain(busy).reduce(|memory, busy| format!("{memory}, {busy}"))
}

fn pairs(table: &Table) -> Option<String> {
    let pairs: Vec<_> = table.iter().map(|(key, value)| format!("{key}={}", shell::quote(value))).collect();
    (!pairs.is_empty()).then(|| pairs.join(" "))
}
