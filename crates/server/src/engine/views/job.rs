//! What clients see of a job.
//!
//! It is made in two steps. [`JobSnapshot::take`] copies what it needs from the engine, and is cheap. The costly rest,
//! [`JobSnapshot::render`], needs no engine, so a listing does that on another thread.

use std::sync::Arc;

use trainyard_model::access::Caller;
use trainyard_model::api::{self, Detail, MlflowRun, NewSweep, Run, Score, SweepMember};
use trainyard_model::hang::Hang;
use trainyard_model::job::{AttemptPart, Failure, Job, State, StateName};
use trainyard_model::reading::{AttemptReading, GpuUsage};
use trainyard_model::redact::{Redacted, Redactor};
use trainyard_model::spec::{Placeholders, Spec};
use trainyard_model::{Duration, FailureKind, JobId, Selector, Size, WaitReason, Warning, WarningKind, json_size};

use super::{EngineView, job_warnings, waiting};
use crate::Error;
use crate::compare::SubmitSettings;
use crate::store::Tracking;

pub(crate) fn job(view: EngineView<'_>, id: JobId, caller: &Caller, detail: Detail) -> Result<api::Job, Error> {
    JobSnapshot::take(view, id, caller, detail).map(JobSnapshot::render)
}

/// Returns the job's spec, cut short and without secrets. The cost does not depend on how much the spec holds.
pub(crate) fn outline(view: EngineView<'_>, job: &Job) -> Result<Spec, Error> {
    Ok(job.own_spec(&*view.store.outline(job.batch)?))
}

/// Returns the settings of all jobs of the job's submit, for a comparison.
pub(crate) fn settings(
    view: EngineView<'_>,
    job: &Job,
    caller: &Caller,
    is_for_means: bool,
) -> Result<SubmitSettings, Error> {
    let spec = view.store.shared_spec(job.batch)?;
    let mut settings = SubmitSettings::of(job.batch.first, &view.redactor(job, caller)?.redact(Spec::clone(&spec)));
    if is_for_means {
        settings.mark_unseen_settings(&spec);
    }
    Ok(settings)
}

/// Returns the answer to the submit of the sweep that begins with `first`.
pub(crate) fn new_sweep(view: EngineView<'_>, first: JobId) -> Result<NewSweep, Error> {
    let Job { batch, warnings, .. } = view.entry(first)?.job;
    let redactor = view.store.redactor(batch)?;
    Ok(NewSweep {
        name: redactor.redact(view.store.shared_spec(batch)?.name.clone()),
        items: batch.ids().map(|id| SweepMember { id }).collect(),
        next: None,
        warnings: redactor.redact_each(warnings),
    })
}

/// One job as it was at one moment, with its secrets. Only `render` lets anything out, through the redactor.
pub(crate) struct JobSnapshot {
    job: Job,
    /// The spec of the job's submit. For a brief view, it is the outline that the store has cached.
    shared_spec: Arc<Spec>,
    redactor: Redactor,
    detail: Detail,
    shows_outputs: bool,
    /// What the log of the active attempt has said so far. It is in the node's report, and never costs a commit.
    live_reading: Option<Arc<AttemptReading>>,
    waiting: Option<WaitReason>,
    transient_warnings: Vec<Warning>,
    mlflow_run: Option<MlflowRun>,
    mlflow_problem: Option<String>,
}

impl JobSnapshot {
    pub(crate) fn take(view: EngineView<'_>, id: JobId, caller: &Caller, detail: Detail) -> Result<Self, Error> {
        let entry = view.entry(id)?;
        let waiting = waiting::waiting_reason(view, &entry);
        let tracking = if entry.scheduling.is_tracked {
            view.store.tracking(id)?.unwrap_or_default()
        } else {
            Tracking::default()
        };
        let transient_warnings = job_warnings::transient(view, &entry);
        let job = entry.job;
        let shared_spec = match detail {
            Detail::Whole => view.store.shared_spec(job.batch)?,
            Detail::Brief => view.store.outline(job.batch)?,
        };
        let report = job.active_lead().and_then(|attempt| view.nodes.report_of(attempt));
        Ok(Self {
            shared_spec,
            redactor: view.redactor(&job, caller)?,
            detail,
            shows_outputs: caller.may_read(&job.owner),
            live_reading: report.map(|report| Arc::clone(&report.reading)),
            waiting,
            transient_warnings,
            mlflow_run: tracking.run,
            mlflow_problem: tracking.problem.or(tracking.refusal),
            job,
        })
    }

    pub(crate) fn state(&self) -> StateName {
        self.job.state().name()
    }

    /// Estimates, in bytes of JSON, what this holds and does not share with `previous`.
    pub(crate) fn size_after(&self, previous: Option<&Self>) -> usize {
        let shares_spec = previous.is_some_and(|previous| Arc::ptr_eq(&previous.shared_spec, &self.shared_spec));
        let spec_size = if shares_spec { 0 } else { json_size(&*self.shared_spec) + self.redactor.memory() };
        json_size(&self.job) + spec_size
    }

    pub(crate) fn render(self) -> api::Job {
        let spec = self.redactor.redact(self.job.own_spec(&self.shared_spec));
        let attempts = self.render_attempts();
        let latest = attempts.last();
        let gpu_usage = latest.and_then(|latest| latest.run.gpu_usage).unwrap_or_default();
        let warnings = self.warnings(&spec, gpu_usage);
        let score = self.score();

        let Self { job, redactor, .. } = self;
        let last_attempt = job.latest_lead();
        let placeholders = last_attempt.and_then(|last| Some(Placeholders::new(&last.output_dir, last.start()?)));
        let filled = placeholders.unwrap_or_default().show(Spec::clone(&spec));
        let failure = match job.state() {
            State::Failed { failure, .. } => Some(redactor.redact(with_remedy_for(&spec, failure.clone()))),
            _ => None,
        };
        let outputs = match last_attempt.and_then(AttemptPart::final_report) {
            Some(final_report) if self.shows_outputs => final_report.outputs.clone(),
            _ => Vec::new(),
        };
        let rendered = api::Job {
            id: job.id,
            name: redactor.redact(filled.name),
            sweep: job.batch.sweep().map(|first| Selector::Range(first, job.batch.last)),
            command: redactor.redact(filled.program.argv()),
            suggested_vram: suggested_vram(&job, &spec, gpu_usage),
            state: job.state().name(),
            attempt: latest.map_or(0, |latest| latest.attempt),
            latest: latest.map(|latest| latest.run.clone()).unwrap_or_default(),
            waiting: self.waiting.map(|reason| redactor.redact(reason)),
            failure,
            stopped_early: job.early_stop().cloned().map(|why| redactor.redact(why)),
            score,
            warnings: redactor.redact_each(warnings),
            progress: latest.map(|latest| latest.progress).unwrap_or_default(),
            outputs,
            mlflow: self.mlflow_run,
            attempts,
            submitted_at: job.submitted_at,
            finished_at: job.finished_at(),
            spec,
            history: redactor.redact_each(job.history),
            owner: job.owner,
        };
        match self.detail {
            Detail::Whole => rendered,
            Detail::Brief => rendered.brief(),
        }
    }

    fn score(&self) -> Option<Score> {
        let direction = self.shared_spec.goal.as_ref().filter(|_| self.shows_outputs)?.direction;
        let curve = self.job.goal_curve(self.live_reading.as_deref(), direction);
        Some(Score { last: curve.last()?, best: curve.best(direction) })
    }

    /// A brief view has only the latest attempt.
    fn render_attempts(&self) -> Vec<api::Attempt> {
        let left_out = match self.detail {
            Detail::Whole => 0,
            Detail::Brief => self.job.attempts().len().saturating_sub(1),
        };
        let mut rendered = Vec::new();
        let mut total_runtime = None;
        for (position, (number, attempt)) in (1..).zip(self.job.lead_parts()).enumerate() {
            if let Some(runtime) = attempt.runtime() {
                total_runtime = Some(total_runtime.unwrap_or(Duration::ZERO) + runtime);
            }
            if position >= left_out {
                rendered.push(self.render_attempt(number, attempt, total_runtime));
            }
        }
        rendered
    }

    fn render_attempt(&self, number: u32, attempt: &AttemptPart, total_runtime: Option<Duration>) -> api::Attempt {
        let start = attempt.start();
        let exit = attempt.exit();
        let reading = self.reading_of(attempt);
        let saves = reading.map(|reading| reading.saves).unwrap_or_default();
        let run = Run {
            node: Some(attempt.node.clone()),
            gpus: attempt.gpus().to_vec(),
            external: api::ExternalJobInfo::of(attempt.external.as_ref()),
            port: start.map(|start| start.port),
            exit_code: exit.map(|exit| exit.status.code()),
            signal: exit.and_then(|exit| exit.status.signal()),
            output_dir: Some(attempt.output_dir.clone()),
            started_at: start.map(|start| start.at),
            resumed_from: start.and_then(|start| start.resumed_from.clone()),
            saved_at: start.zip(saves.last).map(|(start, last)| start.at + last),
            save_interval_s: saves.interval.map(|interval| std::time::Duration::from(interval).as_secs_f64()),
            code_dir: start.and_then(|start| start.cwd.clone()),
            changed_code: start.map(|start| start.changed_code.clone()).unwrap_or_default(),
            git: start.and_then(|start| start.git.clone()),
            usage: exit.map(|exit| exit.usage),
            gpu_usage: reading.and_then(|reading| reading.gpu_usage),
            hang: reading.and_then(|reading| self.hang_of(reading)),
            runtime_s: exit.map(|exit| std::time::Duration::from(exit.runtime).as_secs_f64()),
            total_runtime_s: total_runtime.map(|total| std::time::Duration::from(total).as_secs_f64()),
        };
        api::Attempt {
            attempt: number,
            id: attempt.id,
            run,
            on_oom: self.redactor.redact(attempt.rung.as_ref().map(|rung| rung.values.clone()).unwrap_or_default()),
            failure: attempt.failure().cloned().map(|failure| self.redactor.redact(failure)),
            progress: reading.map(|reading| reading.progress).unwrap_or_default(),
            finished_at: attempt.ended_at(),
        }
    }

    /// Stacks are for those who may read the log, and are too large for a brief view.
    fn hang_of(&self, reading: &AttemptReading) -> Option<Redacted<Hang>> {
        let hang = reading.hang.as_deref().filter(|_| self.shows_outputs)?;
        Some(self.redactor.redact(match self.detail {
            Detail::Whole => hang.clone(),
            Detail::Brief => Hang { at: hang.at, summary: hang.summary.clone(), ..Hang::default() },
        }))
    }

    fn reading_of<'a>(&'a self, attempt: &'a AttemptPart) -> Option<&'a AttemptReading> {
        match attempt.final_report() {
            Some(final_report) => Some(&final_report.reading),
            None => self.live_reading.as_deref(),
        }
    }

    fn warnings(&self, spec: &Spec, gpu_usage: GpuUsage) -> Vec<Warning> {
        let mut warnings = self.job.warnings.clone();
        warnings.extend(self.job.moves());
        warnings.extend(self.job.step_down_warning());
        warnings.extend(self.job.earlier_restarts());
        if let Some(last) = self.job.latest_lead() {
            if let Some(exit) = last.exit() {
                warnings.extend(exit.warnings());
            }
            if let Some(reading) = self.reading_of(last) {
                warnings.extend(reading.warnings.clone());
            }
            if let Some(start) = last.start() {
                warnings.extend(start.warnings.clone());
            }
        }
        warnings.extend(spec.overridden_keys());
        if let Some(problem) = &self.mlflow_problem {
            warnings.push(Warning::new(WarningKind::Tracker, problem));
        }
        warnings.extend(job_warnings::vram_exceeded(spec, gpu_usage));
        warnings.extend(self.transient_warnings.clone());
        warnings
    }
}

/// Improves the remedy of a failure. The log's reader does not know where the job's code and packages came from.
fn with_remedy_for(spec: &Spec, failure: Failure) -> Failure {
    let remedy = match failure.kind {
        FailureKind::MissingModule if spec.install_deps => {
            "add it to the dependency file that the log's first line names"
        }
        FailureKind::GpuOom if !spec.on_oom.is_empty() => "it has tried the last values of on_oom; add smaller ones",
        FailureKind::MissingModule if spec.image.is_some() => "use an image that has it, or --install-deps",
        _ if spec.snapshot && failure.summary.contains("FileNotFoundError") => {
            "a snapshot lacks ignored and outside files that its code does not name; --link keeps a path in reach, \
             and --data takes it along"
        }
        _ => return failure,
    };
    Failure { remedy: Some(remedy.to_owned()), ..failure }
}

/// Returns a share that would do for a job that has a whole card and uses at most half of it.
fn suggested_vram(job: &Job, spec: &Spec, usage: GpuUsage) -> Option<Size> {
    // A run that was cut short may not have reached its peak.
    if spec.vram.is_some() || !matches!(job.state(), State::Running | State::Succeeded { .. }) {
        return None;
    }
    let enough = usage.sufficient_vram()?;
    (enough.0.saturating_mul(2) <= usage.card_memory?).then_some(enough)
}
