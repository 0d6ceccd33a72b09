//! What clients see. Waiting reasons and passing warnings are worked out here, on request.

use trainyard_model::api::{self, DaemonStatus, GpuStatus, JobsQuery, MAX_PAGE, Page, Run};
use trainyard_model::job::{Attempt, Exit, Job, State};
use trainyard_model::node::Gpus;
use trainyard_model::reading::Reading;
use trainyard_model::spec::Placeholders;
use trainyard_model::{JobId, Remark, Selector};
use trainyard_scheduler::NodeState;

use super::{Engine, attempts_on, no_such_job, node_states};
use crate::Error;
use crate::store::{Entry, Filter};

const DEFAULT_PAGE: u32 = 100;

impl Engine {
    pub(crate) fn job(&self, id: JobId) -> Result<api::Job, Error> {
        self.view(id, &node_states(&self.reports, &self.active))
    }

    pub(crate) fn jobs(&self, query: JobsQuery) -> Result<Page<api::Job>, Error> {
        let filter =
            Filter { ids: self.resolve(&query.jobs)?, states: query.states, owner: query.user, tags: query.tags };
        let limit = query.limit.unwrap_or(DEFAULT_PAGE).min(MAX_PAGE);
        let (ids, next, more) = if query.recent {
            let ids = self.store.recent(&filter, limit)?;
            let more = self.store.count_beyond(&filter, u32::try_from(ids.len()).unwrap_or(limit))?;
            (ids, None, Some(more))
        } else {
            let mut ids = self.store.page(&filter, query.after.unwrap_or(0), limit + 1)?;
            let goes_on = ids.len() > limit as usize;
            ids.truncate(limit as usize);
            let next = ids.last().filter(|_| goes_on).map(|id| id.0.into());
            (ids, next, None)
        };
        let nodes = node_states(&self.reports, &self.active);
        Ok(Page { items: ids.into_iter().map(|id| self.view(id, &nodes)).collect::<Result<_, _>>()?, next, more })
    }

    pub(crate) fn gpus(&self) -> Result<Vec<GpuStatus>, Error> {
        let mut statuses = Vec::new();
        for state in node_states(&self.reports, &self.active) {
            for card in state.node.gpus.cards() {
                let job = state.holder_of(card).and_then(|holder| holder.job);
                let job_name = job.map(|job| self.store.spec(job)).transpose()?.flatten().map(|spec| spec.name);
                let (node, free) = (state.node.name.clone(), state.is_free(card));
                statuses.push(GpuStatus { node, card: card.clone(), free, job, job_name });
            }
        }
        Ok(statuses)
    }

    pub(crate) fn status(&self) -> DaemonStatus {
        let nodes = || self.reports.values().map(|report| &report.node);
        let mut warnings: Vec<_> = self.store.warning.iter().cloned().chain(self.storage_warning()).collect();
        for node in nodes() {
            warnings.extend(node.trouble.iter().map(|trouble| Remark::new("node", trouble)));
            if let Gpus::Unknown(problem) = &node.gpus {
                warnings.push(Remark::new("driver", problem));
            }
        }
        for (node, report) in &self.reports {
            let known = attempts_on(node, &self.active);
            for stray in report.attempts.iter().filter(|seen| seen.ending.is_none() && !known.contains_key(&seen.id)) {
                let stop = stray.supervisor_pid.map(|pid| format!(", and `kill {pid}` stops it")).unwrap_or_default();
                let summary =
                    format!("a job that is not in the database still runs; its log is attempts/{}/log{stop}", stray.id);
                warnings.push(Remark::new("unknown_job", summary));
            }
        }
        DaemonStatus {
            pid: std::process::id(),
            version: api::VERSION.to_owned(),
            started_at: self.started_at,
            database: self.store.path().to_owned(),
            nodes: self.reports.keys().cloned().collect(),
            max_parallel: nodes().map(|node| node.slots).sum(),
            gpus: nodes().map(|node| node.gpus.cards().len()).sum(),
            queued: self.queue.len() + self.paused.len(),
            running: self.active.len(),
            warnings,
        }
    }

    fn view(&self, id: JobId, nodes: &[NodeState<'_>]) -> Result<api::Job, Error> {
        let Entry { job, ticket } = self.entry(id)?;
        let spec = self.store.spec(id)?.ok_or_else(|| no_such_job(&Selector::Id(id)))?.redacted();
        let latest = job.attempts().last();
        let command = match latest.and_then(|attempt| Some((&attempt.output_dir, attempt.start.as_ref()?))) {
            Some((output_dir, start)) => Placeholders::new(output_dir, start.port, start.resumed_from.as_deref())
                .fill(spec.clone())
                .program
                .argv(),
            None => spec.program.argv(),
        };
        let attempts: Vec<_> =
            (1..).zip(job.attempts()).map(|(number, it)| attempt_view(number, it, self.reading(it))).collect();
        let waiting = || {
            let pause = latest.and_then(|it| it.failure.as_ref()).filter(|_| self.paused.contains_key(&id));
            let pause =
                pause.map(|failure| Remark::new("retry", format!("pausing before a retry: {}", failure.summary)));
            self.storage_warning().or(pause).unwrap_or_else(|| trainyard_scheduler::why(ticket, &self.queue, nodes))
        };
        let mut warnings = job.warnings.clone();
        warnings.extend(latest.and_then(Attempt::exit).into_iter().flat_map(Exit::warnings));
        warnings
            .extend(latest.and_then(|it| self.reading(it)).into_iter().flat_map(|reading| reading.warnings.clone()));
        warnings.extend(self.passing_warnings(&job));

        Ok(api::Job {
            id,
            name: spec.name.clone(),
            command,
            spec,
            state: job.state().name(),
            attempt: attempts.last().map_or(0, |latest| latest.attempt),
            latest: attempts.last().map(|latest| latest.run.clone()).unwrap_or_default(),
            waiting: (*job.state() == State::Queued).then(waiting),
            failure: if let State::Failed { failure, .. } = job.state() { Some(failure.clone()) } else { None },
            warnings,
            progress: attempts.last().map(|latest| latest.progress).unwrap_or_default(),
            outputs: latest
                .and_then(|it| it.account.as_ref())
                .map(|account| account.outputs.clone())
                .unwrap_or_default(),
            attempts,
            submitted_at: job.submitted_at,
            finished_at: job.finished_at(),
            owner: job.owner,
        })
    }

    /// While an attempt runs, its reading is in its node's report and never costs a commit.
    fn reading<'a>(&'a self, attempt: &'a Attempt) -> Option<&'a Reading> {
        let live = || {
            self.reports
                .get(&attempt.node)?
                .attempts
                .iter()
                .find(|seen| seen.id == attempt.id)
                .map(|seen| &*seen.reading)
        };
        attempt.account.as_ref().map(|account| &account.reading).or_else(live)
    }

    /// These hold only for now, and those about a full disk could not be stored anyway.
    fn passing_warnings(&self, job: &Job) -> Vec<Remark> {
        let Some(attempt) = job.active_attempt() else { return Vec::new() };
        let Some(report) = self.reports.get(&attempt.node) else {
            let node = &attempt.node;
            let summary =
                format!("nothing is heard of node {node}; if this is that machine, set [node] name = \"{node}\"");
            return vec![Remark::new("node", summary)];
        };
        let dropping = report.attempts.iter().any(|seen| seen.id == attempt.id && seen.dropping_output);
        let summary = "the disk is full, so output is being dropped from the log; the job goes on";
        dropping.then(|| Remark::new("log_dropped", summary)).into_iter().chain(self.storage_warning()).collect()
    }

    fn storage_warning(&self) -> Option<Remark> {
        let summary = |trouble| format!("{trouble}; results are kept, and recorded as soon as that passes");
        self.trouble.as_ref().map(|trouble| Remark::new("storage", summary(trouble)))
    }
}

fn attempt_view(number: u32, attempt: &Attempt, reading: Option<&Reading>) -> api::Attempt {
    let (start, exit) = (attempt.start.as_ref(), attempt.exit());
    let run = Run {
        node: Some(attempt.node.clone()),
        gpus: attempt.gpus.clone(),
        port: start.map(|start| start.port),
        exit_code: exit.map(|exit| exit.status.code()),
        signal: exit.and_then(|exit| exit.status.signal()),
        output_dir: Some(attempt.output_dir.clone()),
        started_at: start.map(|start| start.at),
        resumed_from: start.and_then(|start| start.resumed_from.clone()),
        usage: exit.map(|exit| exit.usage),
        gpu_usage: reading.and_then(|reading| reading.gpu_usage),
        runtime_s: exit.map(|exit| std::time::Duration::from(exit.runtime).as_secs_f64()),
    };
    let (failure, progress) = (attempt.failure.clone(), reading.map(|reading| reading.progress).unwrap_or_default());
    api::Attempt { attempt: number, id: attempt.id, run, failure, progress, finished_at: attempt.ended_at }
}
