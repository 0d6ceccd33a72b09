//! The report on one sweep.
//!
//! Its jobs are read a few at a time, and the engine may commit in between. Only the sums and the runs that will be
//! shown are kept, so the memory does not grow with the sweep.

mod gpu_time;
mod params;
mod runs;

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::sync::Arc;

use gpu_time::GpuTime;
use runs::{RunFacts, ShownRuns};
use trainyard_model::access::Caller;
use trainyard_model::api::{BestJob, GoalMissing, SweepReport, SweepSummary};
use trainyard_model::job::{AttemptPart, Standing, StateName};
use trainyard_model::reading::AttemptReading;
use trainyard_model::redact::Redactor;
use trainyard_model::spec::{Direction, Spec};
use trainyard_model::{JobId, Selector, Timestamp, WarningKind};

use super::{EngineView, no_such_job, waiting};
use crate::Error;
use crate::store::{JobEntry, JobScan, Store};

pub(crate) struct SweepReader {
    scan: JobScan,
    outline: Arc<Spec>,
    redactor: Redactor,
    summary: SweepSummary,
    /// Set if the sweep has a goal, and the caller may read its metrics.
    ranked_by: Option<Direction>,
    best: Option<Standing>,
    latest_end: Option<Timestamp>,
    goal_missing: Option<GoalMissing>,
    gpu_time: GpuTime,
    runs: ShownRuns,
}

impl SweepReader {
    /// `id` is that of any job of the sweep, and `limit` the most runs to show.
    pub(crate) fn open(view: EngineView<'_>, id: JobId, caller: &Caller, limit: u32) -> Result<Self, Error> {
        let job = view.store.member_of_sweep(id)?.ok_or_else(|| no_such_job(&Selector::Id(id)))?;
        let batch = job.batch;
        if batch.sweep().is_none() {
            return Err(Error::NotFound(format!("job {id} is in no sweep")));
        }
        let outline = view.store.outline(batch)?;
        let redactor = view.redactor(&job, caller)?;
        let ranked_by = outline.goal.as_ref().filter(|_| caller.may_read(&job.owner)).map(|goal| goal.direction);
        Ok(Self {
            scan: Store::scan((batch.first, batch.last)).in_short_pages(),
            summary: SweepSummary {
                first: batch.first,
                last: batch.last,
                name: redactor.redact(outline.name.clone()),
                owner: job.owner,
                submitted_at: job.submitted_at,
                states: BTreeMap::new(),
                waiting: None,
                goal: outline.goal.clone(),
                best: None,
            },
            ranked_by,
            best: None,
            latest_end: None,
            goal_missing: None,
            gpu_time: GpuTime::default(),
            runs: ShownRuns::new(limit, Arc::clone(&outline), redactor.clone(), ranked_by),
            outline,
            redactor,
        })
    }

    pub(crate) fn read_step(&mut self, view: EngineView<'_>) -> Result<ControlFlow<()>, Error> {
        let Some(entries) = view.store.next_entries(&mut self.scan)? else { return Ok(ControlFlow::Break(())) };
        for entry in &entries {
            self.add(view, entry);
        }
        Ok(ControlFlow::Continue(()))
    }

    fn add(&mut self, view: EngineView<'_>, entry: &JobEntry) {
        let job = &entry.job;
        let state = job.state().name();
        if state == StateName::Queued && !self.summary.states.contains_key(&state) {
            self.summary.waiting = waiting::waiting_reason(view, entry).map(|reason| self.redactor.redact(reason));
        }
        *self.summary.states.entry(state).or_default() += 1;
        self.latest_end = self.latest_end.max(job.finished_at());
        if let Some(standing) = self.ranked_by.and_then(|direction| job.final_standing(direction)) {
            self.best = Some(self.best.map_or(standing, |best| best.min(standing)));
        }

        let live = job.active_lead().and_then(|part| view.nodes.report_of(part)).map(|report| &*report.reading);
        let latest = job.latest_lead().and_then(AttemptPart::final_report).map(|report| &report.reading).or(live);
        if let Some(reading) = latest {
            self.note_missing_goal(job.id, reading);
        }
        let facts = RunFacts {
            curve: self.outline.goal.as_ref().map(|goal| job.goal_curve(live, goal.direction)).unwrap_or_default(),
            fraction: latest.and_then(|reading| reading.progress.fraction),
            gpu_time_s: gpu_time::spent_by(entry, view.now),
        };
        self.gpu_time.add(state, &facts);
        self.runs.add(job, facts);
    }

    fn note_missing_goal(&mut self, job: JobId, reading: &AttemptReading) {
        let Some(warning) = reading.warnings.iter().find(|it| it.kind == WarningKind::GoalMissing) else { return };
        let first = || GoalMissing { jobs: 0, job, warning: self.redactor.redact(warning.clone()) };
        self.goal_missing.get_or_insert_with(first).jobs += 1;
    }

    /// This needs no engine.
    pub(crate) fn finish(self) -> SweepReport {
        let Self { outline, summary, .. } = self;
        let (params, more_params) = params::describe(&outline.sweep);
        let (runs, more_curves) = self.runs.finish();
        let is_finished = summary.states.keys().all(|state| state.is_finished());
        let jobs: u32 = summary.states.values().sum();
        SweepReport {
            summary: SweepSummary { best: self.best.map(BestJob::from), ..summary },
            finished_at: self.latest_end.filter(|_| is_finished),
            ranked: self.ranked_by.is_some(),
            params,
            more_params,
            trials: outline.sweep.trials,
            sampler: outline.sampler,
            seed: outline.seed,
            early_stop: outline.early_stop,
            early_stop_after: outline.early_stop_after,
            budget: outline.budget,
            gpu_time_s: self.gpu_time.spent(),
            saved_gpu_time_s: self.gpu_time.saved(),
            goal_missing: self.goal_missing,
            more_runs: jobs - u32::try_from(runs.len()).unwrap_or(jobs),
            more_curves,
            runs,
        }
    }
}
