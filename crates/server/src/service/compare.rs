//! Comparing jobs, in two passes so that memory stays bounded. The first finds what differs and the order of the jobs.
//! The second makes the rows, one at a time.

use std::collections::{BTreeMap, VecDeque};
use std::ops::ControlFlow;
use std::sync::Arc;

use tokio::sync::{Semaphore, SemaphorePermit};
use trainyard_model::access::Caller;
use trainyard_model::api::{CompareRequest, ComparedItem, Comparison, Score};
use trainyard_model::job::{Job, StateName, StopReason};
use trainyard_model::spec::FieldErrors;
use trainyard_model::{JobId, Size};

use super::Services;
use crate::compare::{ComparisonInput, MAX_JOBS, RankedItem, Ranking, SubmitSettings};
use crate::engine::{EngineView, views};
use crate::logs::series::{RunAttempts, SeriesIndex};
use crate::{Error, Logs, Server};

/// The limit on the bytes that all comparisons hold together.
const MAX_COMPARISON_MEMORY: usize = 128 << 20;
static COMPARISON_MEMORY: Semaphore = Semaphore::const_new(MAX_COMPARISON_MEMORY);
/// The bytes of settings that a comparison keeps from its first pass for its second.
const SETTINGS_CACHE_BYTES: usize = 16 << 20;
/// The first pass reads this many jobs, or this many bytes of settings, before it reads their metrics.
const JOBS_PER_ROUND: usize = 100;
const SETTINGS_BYTES_PER_ROUND: usize = 1 << 20;

/// Runs the first pass. Returns the comparison without its items, and the source of those.
pub(crate) async fn rank(
    services: &Services,
    request: CompareRequest,
    caller: Caller,
) -> Result<(Comparison, ComparisonRows), Error> {
    let server = &services.server;
    let ids = choose_jobs(server, &request, &caller).await?;
    let is_for_means = !request.mean_over.is_empty();
    let mut reader =
        JobReader { caller, is_for_means, unread: ids.into(), last_settings: None, round: Vec::new(), round_bytes: 0 };
    let mut ranking = Ranking::new(request);
    let mut cache = SettingsCache::default();
    let mut memory = MemoryShare(None);
    while !reader.unread.is_empty() {
        reader = server.read_in_steps(reader, JobReader::read_next_job).await?;
        let jobs = reader.take_round();
        for read in &jobs {
            cache.insert(read.job.submit, &read.settings);
        }
        let score = move |logs: Logs| {
            for JobToScore { job, settings, attempts } in jobs {
                ranking.add(job, &settings, SeriesIndex::read(logs.clone(), &attempts)?.summaries()?);
            }
            Ok(ranking)
        };
        ranking = services.logs.on_disk("read the metrics", score).await?;
        memory.grow_to(ranking.memory() + cache.bytes)?;
    }
    let (columns, rows) = ranking.conclude()?;
    // The cache can narrow only the settings that nothing else refers to.
    reader.last_settings = None;
    cache.narrow(&ranking);
    let rows = rows.into_iter();
    Ok((
        columns,
        ComparisonRows {
            server: server.clone(),
            caller: reader.caller,
            is_for_means,
            ranking,
            rows,
            cache,
            _memory: memory,
        },
    ))
}

async fn choose_jobs(server: &Server, request: &CompareRequest, caller: &Caller) -> Result<Vec<JobId>, Error> {
    let selectors = request.jobs.clone();
    let caller = caller.clone();
    let ids = server.read(move |view| views::first_ids(view, &selectors, &caller, MAX_JOBS + 1)).await?;
    if ids.is_empty() {
        return Err(FieldErrors::single("jobs", "no job matches").into());
    }
    if ids.len() > MAX_JOBS {
        let problem = format!("compare takes up to {MAX_JOBS} jobs; name a range of these");
        return Err(FieldErrors::single("jobs", problem).into());
    }
    Ok(ids)
}

/// One comparison's share of [`COMPARISON_MEMORY`].
struct MemoryShare(Option<SemaphorePermit<'static>>);

impl MemoryShare {
    /// This fails rather than waits, since two comparisons could each hold what the other waits for.
    fn grow_to(&mut self, bytes: usize) -> Result<(), Error> {
        let Some(wanted) = u32::try_from(bytes).ok().filter(|_| bytes <= MAX_COMPARISON_MEMORY) else {
            let limit = Size(MAX_COMPARISON_MEMORY as u64);
            let problem = format!("the names of their parameters and metrics take above {limit}; compare fewer jobs");
            return Err(FieldErrors::single("jobs", problem).into());
        };
        let held = self.0.as_ref().map_or(0, |permit| u32::try_from(permit.num_permits()).unwrap_or(u32::MAX));
        let more = COMPARISON_MEMORY.try_acquire_many(wanted.saturating_sub(held)).map_err(|_| {
            Error::Conflict("other large comparisons are under way; try again when those have been read".to_owned())
        })?;
        match &mut self.0 {
            Some(permit) => permit.merge(more),
            None => self.0 = Some(more),
        }
        Ok(())
    }
}

/// The settings of submits, by the first job of each. It is emptied when it is full.
#[derive(Default)]
struct SettingsCache {
    by_submit: BTreeMap<JobId, Arc<SubmitSettings>>,
    bytes: usize,
}

impl SettingsCache {
    fn insert(&mut self, submit: JobId, settings: &Arc<SubmitSettings>) {
        if self.by_submit.contains_key(&submit) {
            return;
        }
        let bytes = settings.memory();
        if self.bytes + bytes > SETTINGS_CACHE_BYTES {
            *self = Self::default();
        }
        self.by_submit.insert(submit, Arc::clone(settings));
        self.bytes += bytes;
    }

    /// Drops the settings that the comparison does not show.
    fn narrow(&mut self, ranking: &Ranking) {
        for settings in self.by_submit.values_mut().filter_map(Arc::get_mut) {
            ranking.narrow(settings);
        }
        self.bytes = self.by_submit.values().map(|settings| settings.memory()).sum();
    }
}

struct JobToScore {
    job: ComparisonInput,
    settings: Arc<SubmitSettings>,
    attempts: RunAttempts,
}

/// The part of the first pass that runs on the engine's thread, one job to a step.
struct JobReader {
    caller: Caller,
    is_for_means: bool,
    unread: VecDeque<JobId>,
    /// The submit of the last job that was read, with its settings.
    last_settings: Option<(JobId, Arc<SubmitSettings>)>,
    round: Vec<JobToScore>,
    /// The size of the settings in `round`.
    round_bytes: usize,
}

impl JobReader {
    fn read_next_job(&mut self, view: EngineView<'_>) -> Result<ControlFlow<()>, Error> {
        let Some(id) = self.unread.pop_front() else { return Ok(ControlFlow::Break(())) };
        // The job may have been pruned since it was chosen.
        let Some(entry) = view.store().entry(id)? else { return Ok(ControlFlow::Continue(())) };
        let job = entry.job;
        let attempts = view.store().attempts_of_run(&job)?;
        if attempts.0.iter().any(|ids| !ids.is_empty()) && !self.caller.may_read(&job.owner) {
            return Err(Error::not_owner(&job));
        }
        let settings = self.settings_of(&job, view)?;
        self.round.push(JobToScore { job: comparison_input(&job, view)?, settings, attempts });
        let is_full = self.round.len() >= JOBS_PER_ROUND || self.round_bytes >= SETTINGS_BYTES_PER_ROUND;
        Ok(if is_full { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
    }

    fn settings_of(&mut self, job: &Job, view: EngineView<'_>) -> Result<Arc<SubmitSettings>, Error> {
        if let Some((submit, settings)) = &self.last_settings
            && *submit == job.batch.first
        {
            return Ok(Arc::clone(settings));
        }
        let settings = Arc::new(views::settings(view, job, &self.caller, self.is_for_means)?);
        self.round_bytes += settings.memory();
        self.last_settings = Some((job.batch.first, Arc::clone(&settings)));
        Ok(settings)
    }

    fn take_round(&mut self) -> Vec<JobToScore> {
        self.round_bytes = 0;
        std::mem::take(&mut self.round)
    }
}

fn comparison_input(job: &Job, view: EngineView<'_>) -> Result<ComparisonInput, Error> {
    let outline = views::outline(view, job)?;
    let redactor = view.store().redactor(job.batch)?;
    let state = job.state().name();
    let fate = if job.state().stop_requests().contains(StopReason::Cancel) {
        StateName::Cancelled
    } else if job.early_stop().is_some() {
        StateName::StoppedEarly
    } else if job.state().stop_requests().has_divergence() {
        StateName::Failed
    } else {
        state
    };
    let goal_score = outline.goal.as_ref().filter(|_| state.is_finished()).and_then(|goal| {
        let curve = job.goal_curve(None, goal.direction);
        Some(Score { last: curve.last()?, best: curve.best(goal.direction) })
    });
    let hidden = |(name, value): (&String, &String)| (name.clone(), redactor.hide_param(name, value).into_owned());
    Ok(ComparisonInput {
        id: job.id,
        submit: job.batch.first,
        submit_name: redactor.redact(outline.name.clone()),
        state,
        fate,
        has_ended_with_nan_loss: job.has_ended_with_nan_loss(),
        gpus: outline.gpus,
        drawn: job.drawn.iter().chain(&job.source_params).chain(&outline.ladder_values()).map(hidden).collect(),
        goal: outline.goal.clone(),
        goal_score,
        name: redactor.name(outline),
    })
}

/// The second pass: the items of a comparison, in their order.
pub(crate) struct ComparisonRows {
    server: Server,
    caller: Caller,
    is_for_means: bool,
    ranking: Ranking,
    rows: std::vec::IntoIter<RankedItem>,
    cache: SettingsCache,
    _memory: MemoryShare,
}

impl ComparisonRows {
    pub(crate) fn remaining(&self) -> usize {
        self.rows.len()
    }

    pub(crate) async fn next(&mut self) -> Result<Option<ComparedItem>, Error> {
        while let Some(row) = self.rows.next() {
            match self.settings_of(row.lead()).await {
                Ok(settings) => return Ok(Some(self.ranking.compared_item(row, &settings))),
                // The job has been pruned since the first pass.
                Err(Error::NotFound(_)) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(None)
    }

    async fn settings_of(&mut self, job: &ComparisonInput) -> Result<Arc<SubmitSettings>, Error> {
        if let Some(settings) = self.cache.by_submit.get(&job.submit) {
            return Ok(Arc::clone(settings));
        }
        let id = job.id;
        let caller = self.caller.clone();
        let is_for_means = self.is_for_means;
        let mut settings =
            self.server.read(move |view| views::settings(view, &view.entry(id)?.job, &caller, is_for_means)).await?;
        self.ranking.narrow(&mut settings);
        let settings = Arc::new(settings);
        self.cache.insert(job.submit, &settings);
        Ok(settings)
    }
}
