//! The labelled details of a job that `show` and its page list.

use trainyard_model::api::Job;
use trainyard_model::content::SHORT;
use trainyard_model::job::{ExternalJob, Usage};
use trainyard_model::reading::GpuUsage;
use trainyard_model::spec::{CodeRecord, Git, RunMark, Snapshot, Table, Winner, shell};
use trainyard_model::{Duration, Signal, Size, count, joined, some_of};

use crate::JobPhrases;

/// A label and its value. A row without a value is not shown.
pub type DetailRow = (&'static str, Option<String>);

/// What a job runs, and where. A new job key shows in `show` and on the job's page once it has a row here.
pub fn settings(job: &Job) -> Vec<DetailRow> {
    let spec = &job.spec;
    let run = &job.latest;
    let exit = run.exit_code.map(|code| match run.signal {
        Some(signal) => format!("{code} (signal {})", Signal(signal)),
        None => code.to_string(),
    });
    let cards: Vec<_> = run.gpus.iter().map(|gpu| format!("{} ({})", gpu.label(), gpu.uuid)).collect();
    let gpus = match spec.gpus {
        0 => "none".to_owned(),
        _ if let Some(ExternalJob { backend, gpus: Some(mask), .. }) = run.external.job() => {
            format!("{} ({backend}'s mask is {mask})", mask.split(',').count())
        }
        wanted if cards.is_empty() => format!("needs {wanted}"),
        _ => cards.join(", "),
    };
    let mut rows = vec![
        ("stopped early", job.stopped_early.as_ref().map(|why| why.summary.clone())),
        ("exit code", exit),
        ("command", Some(job.command_line())),
        ("recipe", spec.provenance.recipe.clone()),
        ("params", pairs(&spec.params)),
        ("on OOM", joined(spec.on_oom.iter().map(|(name, values)| format!("{name}={}", values.join(","))), " ")),
        ("to be drawn", joined(spec.sweep.search.iter().map(|(name, it)| format!("{name}={it}")), " ")),
        ("sampler", spec.sampler.zip(spec.seed).map(|(sampler, seed)| format!("{sampler}, with seed {seed}"))),
        ("goal", goal(job)),
        ("budget", spec.budget.map(|budget| format!("{budget} of GPU time for its sweep"))),
        ("after", joined(&spec.after, ", ")),
        ("input", joined(spec.input.iter().map(|(name, input)| format!("{name}={input}")), " ")),
        ("winner", joined(spec.provenance.winners.iter().map(winner), "; ")),
        ("wait for", spec.wait_for.clone()),
        ("setup", spec.setup.clone()),
        ("rerun of", spec.provenance.rerun_of.map(|job| job.to_string())),
        ("resume of", spec.provenance.resume_of.map(|job| job.to_string())),
        ("folder", run.code_dir.as_ref().map(|folder| folder.display().to_string()).or_else(|| spec.cwd.clone())),
        ("code", code(job)),
        ("snapshot", spec.provenance.snapshot.as_ref().map(snapshot)),
        ("linked", joined(&spec.link, " ")),
        ("repo", spec.repo.as_ref().map(|repo| format!("{repo} ({})", spec.rev.as_deref().unwrap_or("HEAD")))),
        ("commit", run.git.as_ref().or(spec.provenance.git.as_ref()).map(commit)),
        ("install deps", spec.install_deps.then(|| "yes".to_owned())),
        ("data", joined(&spec.data, " ")),
        ("image", spec.image.clone()),
        ("mounts", joined(&spec.mount, " ")),
        ("devices", joined(&spec.device, " ")),
        ("tracked by", joined(&spec.track, " ")),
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
        ("preemptible", spec.preemptible.then(|| "yes".to_owned())),
        ("requires", joined(&spec.require, ", ")),
        ("node", run.node.as_ref().or(spec.node.as_ref()).map(ToString::to_string)),
        run.external.job().map_or(("", None), |job| (job.backend.words().job_label, job.place())),
    ];
    rows.extend(
        spec.backend_options().map(|(backend, options)| (backend.options_key().name, Some(shell::join(options)))),
    );
    rows.extend([
        ("GPUs", Some(gpus)),
        ("GPU share", spec.vram.map(|share| format!("{share} of each"))),
        ("CPUs", spec.cpus.map(|cpus| cpus.to_string())),
        ("memory", spec.memory.map(|memory| memory.to_string())),
        ("port", run.port.map(|port| port.to_string())),
        ("time limit", spec.time_limit.map(|limit| limit.to_string())),
        ("stall limit", spec.stall_timeout.map(|limit| limit.to_string())),
        ("stops on", spec.stop_on.map(|condition| condition.to_string())),
        ("trainer", spec.trainer.clone()),
        ("saves", saves(job)),
        ("stops by", Some(format!("{}, then KILL after {}", spec.stop_signal, spec.grace))),
    ]);
    rows
}

fn saves(job: &Job) -> Option<String> {
    let interval =
        job.latest.save_interval_s.and_then(|seconds| std::time::Duration::try_from_secs_f64(seconds.max(1.0)).ok());
    let rhythm =
        interval.map(|interval| format!("about every {}", trainyard_model::Duration::from(interval).rounded_down(2)));
    joined(rhythm.into_iter().chain(job.spec.saves_on_stop.then(|| "on its stop signal".to_owned())), ", and ")
}

/// What a job has used, and where its files are.
pub fn results(job: &Job) -> Vec<DetailRow> {
    let run = &job.latest;
    vec![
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
    ]
}

fn goal(job: &Job) -> Option<String> {
    let goal = job.spec.goal.as_ref()?;
    let stopping = match job.spec.early_stop_after {
        _ if !job.spec.early_stop => String::new(),
        Some(RunMark::Step(step)) => format!(", stopping early from step {step}"),
        Some(share) => format!(", stopping early from {share}"),
        None => ", stopping early".to_owned(),
    };
    let best = job.score.and_then(|score| score.best).map(|best| format!("best {best}"));
    let score = joined(best.into_iter().chain(job.score.map(|score| format!("last {}", score.last))), ", ");
    Some(format!("{goal}{stopping}{}", score.map(|score| format!(" ({score})")).unwrap_or_default()))
}

/// Which version of its user's files a job runs.
fn code(job: &Job) -> Option<String> {
    let spec = &job.spec;
    let changed = &job.latest.changed_code;
    let Some(CodeRecord { tree, .. }) = spec.provenance.record else {
        return spec.live_code.then(|| "live: as it is at each start".to_owned());
    };
    let source = match job.latest.started_at {
        None => String::new(),
        Some(_) if changed.is_empty() => ", in place".to_owned(),
        Some(_) => format!(", from its record: {} had changed", some_of(changed)),
    };
    Some(format!("as submitted{source} ({:.SHORT$}, {})", tree.sha256, count(tree.files, "file")))
}

fn snapshot(Snapshot { root, tree, .. }: &Snapshot) -> String {
    format!("{:.SHORT$} of {root} ({}, {})", tree.sha256, count(tree.files, "file"), Size(tree.size))
}

fn winner(Winner { job, of }: &Winner) -> String {
    format!("job {job} was the best of {of}")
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

/// Formats a table like `a=1 b=2`.
pub fn pairs(table: &Table) -> Option<String> {
    joined(table.iter().map(|(key, value)| format!("{key}={}", shell::quote(value))), " ")
}
