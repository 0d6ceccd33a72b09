//! What clients see of jobs. Waiting reasons and passing warnings are worked out here, on request.

mod listing;

use std::time::SystemTime;

use trainyard_model::access::Caller;
use trainyard_model::api::{self, Detail, Run};
use trainyard_model::job::{AttemptPart, Exit, Failure, Job, State};
use trainyard_model::reading::{GpuUsage, Reading};
use trainyard_model::redact::Redactor;
use trainyard_model::spec::{Placeholders, Spec};
use trainyard_model::{FailureKind, JobId, Selector, Size, Warning, WarningKind};

use super::Engine;
use crate::Error;
use crate::compare::Settings;

impl Engine {
    pub(super) fn redactor(&self, job: &Job, caller: &Caller) -> Result<Redactor, Error> {
        let redactor = self.store.redactor(job.batch)?;
        Ok(if caller.may_read(&job.owner) { redactor } else { redactor.for_others() })
    }

    /// With its secrets.
    pub(crate) fn spec(&self, job: &Job) -> Result<Spec, Error> {
        Ok(self.store.spec(job)?)
    }

    /// The job's spec, cut short and without secrets. Its cost does not depend on how much the job holds.
    pub(crate) fn outline(&self, job: &Job) -> Result<Spec, Error> {
        let member = self.store.outline(job.batch)?.member(job.id.0 - job.batch.first.0);
        Ok(job.edit.replay(member))
    }

    /// Of all jobs of its submit.
    pub(crate) fn settings(&self, job: &Job, caller: &Caller) -> Result<Settings, Error> {
        let spec = Spec::clone(&*self.store.shared_spec(job.batch)?);
        Ok(Settings::of(job.batch.first, &self.redactor(job, caller)?.redact(spec)))
    }

    pub(crate) fn job(&self, id: JobId, caller: &Caller) -> Result<api::Job, Error> {
        self.view(id, caller, Detail::Whole)
    }

    pub(crate) fn view(&self, id: JobId, caller: &Caller, detail: Detail) -> Result<api::Job, Error> {
        let entry = self.entry(id)?;
        let tracking =
            entry.terms.is_tracked.then(|| self.store.tracking(id)).transpose()?.flatten().unwrap_or_default();
        let (waiting, job) = (self.waiting_reason(&entry, SystemTime::now().into()), entry.job);
        let (spec, attempts_left_out) = match detail {
            Detail::Whole => (self.store.spec(&job)?, 0),
            Detail::Brief => (self.outline(&job)?, job.attempts().len().saturating_sub(1)),
        };
        let redactor = self.redactor(&job, caller)?;
        let (spec, latest) = (redactor.redact(spec), job.latest_lead());
        let placeholders = latest.and_then(|it| Some(Placeholders::new(&it.output_dir, it.start()?)));
        let filled = placeholders.unwrap_or_default().show(Spec::clone(&spec));
        let attempts: Vec<_> = (1..)
            .zip(job.lead_parts())
            .skip(attempts_left_out)
            .map(|(number, it)| attempt_view(number, it, self.reading(it), &redactor))
            .collect();
        let gpu_usage = attempts.last().and_then(|latest| latest.run.gpu_usage).unwrap_or_default();
        let mut warnings: Vec<_> =
            job.warnings.iter().cloned().chain(job.moves()).chain(job.earlier_restarts()).collect();
        warnings.extend(latest.and_then(AttemptPart::exit).into_iter().flat_map(Exit::warnings));
        warnings
            .extend(latest.and_then(|it| self.reading(it)).into_iter().flat_map(|reading| reading.warnings.clone()));
        warnings.extend(latest.and_then(|it| it.start()).into_iter().flat_map(|start| start.warnings.clone()));
        warnings.extend(spec.overridden_keys());
        warnings
            .extend(tracking.problem.or(tracking.refusal).map(|problem| Warning::new(WarningKind::Tracker, problem)));
        warnings.extend(overrun(&spec, gpu_usage).into_iter().chain(self.passing_warnings(&job)));

        let view = api::Job {
            id,
            name: redactor.redact(filled.name),
            sweep: job.batch.sweep().map(|first| Selector::Range(first, job.batch.last)),
            command: redactor.redact(filled.program.argv()),
            suggested_vram: suggested_vram(&job, &spec, gpu_usage),
            state: job.state().name(),
            attempt: attempts.last().map_or(0, |latest| latest.attempt),
            latest: attempts.last().map(|latest| latest.run.clone()).unwrap_or_default(),
            waiting: waiting.map(|it| redactor.redact(it)),
            failure: if let State::Failed { failure, .. } = job.state() {
                Some(redactor.redact(in_context(failure.clone(), &spec)))
            } else {
                None
            },
            warnings: redactor.redact_each(warnings),
            progress: attempts.last().map(|latest| latest.progress).unwrap_or_default(),
            outputs: latest
                .filter(|_| caller.may_read(&job.owner))
                .and_then(|it| it.final_report())
                .map(|account| account.outputs.clone())
                .unwrap_or_default(),
            mlflow: tracking.run,
            attempts,
            submitted_at: job.submitted_at,
            finished_at: job.finished_at(),
            spec,
            history: redactor.redact_each(job.history),
            owner: job.owner,
        };
        Ok(if detail == Detail::Brief { view.brief() } else { view })
    }

    /// While an attempt runs, its reading is in its node's report and never costs a commit.
    fn reading<'a>(&'a self, attempt: &'a AttemptPart) -> Option<&'a Reading> {
        let live = || Some(&*self.nodes.get(&attempt.node)?.seen(attempt.id)?.reading);
        attempt.final_report().map(|account| &account.reading).or_else(live)
    }

    /// These hold only for now, and those about a full disk could not be stored anyway.
    fn passing_warnings(&self, job: &Job) -> Vec<Warning> {
        let Some(attempt) = job.active_lead() else { return Vec::new() };
        let (node, member) = (&attempt.node, self.nodes.get(&attempt.node));
        let silence = member.filter(|member| !member.connected).map(|member| {
            let advice = match member.record.run {
                Some(_) => {
                    format!(
                        "its agent is cut off, stopped or without a token, and the job keeps its place until that is \
                         back or an admin runs `trainyard node remove {node}`"
                    )
                }
                None => format!("if this is that machine, set [node] name = \"{node}\""),
            };
            Warning::new(WarningKind::Node, format!("nothing is heard of node {node}; {advice}"))
        });
        let seen = member.and_then(|member| member.seen(attempt.id));
        let dropping = seen.filter(|seen| seen.dropping_output).map(|_| {
            Warning::new(
                WarningKind::LogDropped,
                "the disk is full, so output is being dropped from the log; the job goes on",
            )
        });
        let upload = seen.and_then(|seen| seen.upload_trouble.as_ref()).map(|trouble| {
            Warning::new(WarningKind::Upload, format!("its log is kept on {node} until the server takes it: {trouble}"))
        });
        let suspension = seen.filter(|_| !attempt.awaits_gpus()).and_then(|seen| seen.delay.as_ref());
        let suspension = suspension.map(|delay| Warning::new(WarningKind::ExternalSuspension, &delay.reason));
        let unheard = member.and_then(|member| member.offer.health.outage.clone());
        [silence, dropping, upload, suspension, unheard, self.storage_warning()].into_iter().flatten().collect()
    }
}

/// Whoever has read the log does not know where the job's code and packages came from.
fn in_context(failure: Failure, spec: &Spec) -> Failure {
    let remedy = match failure.kind {
        FailureKind::MissingModule if spec.install_deps => {
            "add it to the dependency file that the log's first line names"
        }
        FailureKind::MissingModule if spec.image.is_some() => "use an image that has it, or --install-deps",
        _ if spec.snapshot && failure.summary.contains("FileNotFoundError") => {
            "a snapshot lacks ignored and outside files that its code does not name; --link keeps a path in reach, \
             and --data takes it along"
        }
        _ => return failure,
    };
    Failure { remedy: Some(remedy.to_owned()), ..failure }
}

fn overrun(spec: &Spec, usage: GpuUsage) -> Option<Warning> {
    let (share, peak) = spec.vram.zip(usage.peak_memory.map(Size)).filter(|(share, peak)| peak > share)?;
    let (share, enough) = (share.short_of(peak), usage.sufficient_vram()?);
    let summary = format!(
        "it has used {peak} of a card, above its share of {share}, which can make it or its neighbours fail; \
         --vram {enough} would do"
    );
    Some(Warning::new(WarningKind::VramExceeded, summary))
}

/// A run that was cut short may not have reached its peak.
fn suggested_vram(job: &Job, spec: &Spec, usage: GpuUsage) -> Option<Size> {
    let is_telling = spec.vram.is_none() && matches!(job.state(), State::Running | State::Succeeded { .. });
    usage.sufficient_vram().filter(|enough| is_telling && Some(enough.0.saturating_mul(2)) <= usage.card_memory)
}

fn attempt_view(number: u32, attempt: &AttemptPart, reading: Option<&Reading>, redactor: &Redactor) -> api::Attempt {
    let (start, exit) = (attempt.start(), attempt.exit());
    let run = Run {
        node: Some(attempt.node.clone()),
        gpus: attempt.gpus().to_vec(),
        slurm: attempt.external.clone(),
        port: start.map(|start| start.port),
        exit_code: exit.map(|exit| exit.status.code()),
        signal: exit.and_then(|exit| exit.status.signal()),
        output_dir: Some(attempt.output_dir.clone()),
        started_at: start.map(|start| start.at),
        resumed_from: start.and_then(|start| start.resumed_from.clone()),
        code_dir: start.and_then(|start| start.cwd.clone()),
        changed_code: start.map(|start| start.changed_code.clone()).unwrap_or_default(),
        git: start.and_then(|start| start.git.clone()),
        usage: exit.map(|exit| exit.usage),
        gpu_usage: reading.and_then(|reading| reading.gpu_usage),
        runtime_s: exit.map(|exit| std::time::Duration::from(exit.runtime).as_secs_f64()),
    };
    let failure = attempt.failure().cloned().map(|it| redactor.redact(it));
    let progress = reading.map(|reading| reading.progress).unwrap_or_default();
    api::Attempt { attempt: number, id: attempt.id, run, failure, progress, finished_at: attempt.ended_at() }
}
