//! What clients see of jobs. Waiting reasons and passing warnings are worked out here, on request.

use std::cell::LazyCell;

use trainyard_model::access::Caller;
use trainyard_model::api::{self, JobsQuery, MAX_PAGE, Page, Run};
use trainyard_model::job::{Attempt, Exit, Job, State};
use trainyard_model::reading::Reading;
use trainyard_model::spec::Placeholders;
use trainyard_model::{JobId, Remark, Selector};
use trainyard_scheduler::Ticket;

use super::{Engine, no_such_job, nodes};
use crate::Error;
use crate::store::{Entry, Filter};

const DEFAULT_PAGE: u32 = 100;

impl Engine {
    pub(crate) fn job(&self, id: JobId, caller: &Caller) -> Result<api::Job, Error> {
        self.view(id, caller, &self.explainer())
    }

    pub(crate) fn jobs(&self, query: JobsQuery, caller: &Caller) -> Result<Page<api::Job>, Error> {
        let ids = query.jobs.iter().map(|selector| self.resolve(selector, &caller.user)).collect::<Result<_, _>>()?;
        let filter = Filter { ids, states: query.states, owner: query.user, tags: query.tags };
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
        let why = self.explainer();
        Ok(Page { items: ids.into_iter().map(|id| self.view(id, caller, &why)).collect::<Result<_, _>>()?, next, more })
    }

    fn explainer(&self) -> impl Fn(&Ticket) -> Remark {
        let nodes = LazyCell::new(|| nodes::states(&self.nodes, &self.work).collect::<Vec<_>>());
        move |ticket| trainyard_scheduler::why(ticket, &self.work.queue, &nodes)
    }

    fn view(&self, id: JobId, caller: &Caller, why: &impl Fn(&Ticket) -> Remark) -> Result<api::Job, Error> {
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
            let pause = latest.and_then(|it| it.failure.as_ref()).filter(|_| self.work.paused.contains_key(&id));
            let pause =
                pause.map(|failure| Remark::new("retry", format!("pausing before a retry: {}", failure.summary)));
            self.storage_warning().or(pause).unwrap_or_else(|| why(&ticket))
        };
        let mut warnings: Vec<_> = job.warnings.iter().cloned().chain(job.moves()).collect();
        warnings.extend(latest.and_then(Attempt::exit).into_iter().flat_map(Exit::warnings));
        warnings
            .extend(latest.and_then(|it| self.reading(it)).into_iter().flat_map(|reading| reading.warnings.clone()));
        warnings.extend(self.passing_warnings(&job));

        let view = api::Job {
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
            history: job.history,
            owner: job.owner,
        };
        Ok(if caller.may_read(&view.owner) { view } else { view.for_others() })
    }

    /// While an attempt runs, its reading is in its node's report and never costs a commit.
    fn reading<'a>(&'a self, attempt: &'a Attempt) -> Option<&'a Reading> {
        let live = || Some(&*self.nodes.get(&attempt.node)?.seen(attempt.id)?.reading);
        attempt.account.as_ref().map(|account| &account.reading).or_else(live)
    }

    /// These hold only for now, and those about a full disk could not be stored anyway.
    fn passing_warnings(&self, job: &Job) -> Vec<Remark> {
        let Some(attempt) = job.active_attempt() else { return Vec::new() };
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
            Remark::new("node", format!("nothing is heard of node {node}; {advice}"))
        });
        let seen = member.and_then(|member| member.seen(attempt.id));
        let dropping = seen.filter(|seen| seen.dropping_output).map(|_| {
            Remark::new("log_dropped", "the disk is full, so output is being dropped from the log; the job goes on")
        });
        let upload = seen.and_then(|seen| seen.upload_trouble.as_ref()).map(|trouble| {
            Remark::new("upload", format!("its log is kept on {node} until the server takes it: {trouble}"))
        });
        [silence, dropping, upload, self.storage_warning()].into_iter().flatten().collect()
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
