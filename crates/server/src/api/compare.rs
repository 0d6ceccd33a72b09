//! Comparing jobs. What differs and the order of the jobs are found first, and then the jobs are sent one by one.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use axum::Extension;
use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, stream};
use tokio::sync::{Semaphore, SemaphorePermit};
use trainyard_model::access::Caller;
use trainyard_model::api::{CompareRequest, Comparison, Contender};
use trainyard_model::spec::FieldErrors;
use trainyard_model::{AttemptId, JobId, Size};

use super::access::Who;
use super::input::Body;
use super::listing::{in_turns, write_json};
use super::patience::respond_at_length;
use super::{Api, Shared};
use crate::Error;
use crate::compare::{ComparedJob, MAX_JOBS, Ranking, Row, Settings};
use crate::engine::Engine;
use crate::logs::series::Catalogue;

/// In bytes, of all comparisons together.
const MAX_MEMORY: usize = 128 << 20;
static MEMORY: Semaphore = Semaphore::const_new(MAX_MEMORY);
/// In bytes: the settings that a comparison keeps, so as not to read them again.
const SETTINGS_KEPT: usize = 16 << 20;
/// So many jobs, or so many bytes of settings, are read before their metrics are.
const JOBS_AT_ONCE: usize = 100;
const SETTINGS_AT_ONCE: usize = 1 << 20;
/// An answer of more bytes is streamed.
const FIRST_CHUNK: usize = 4 << 20;
const CHUNK: usize = 256 << 10;

pub(super) async fn jobs(State(api): Shared, Extension(caller): Who, body: Body) -> Result<Response, Error> {
    let request: CompareRequest = body.parse()?;
    let answer = async move {
        let (columns, contenders) = rank(api, request, caller).await?;
        respond(columns, contenders).await
    };
    Ok(respond_at_length(async { answer.await.into_response() }).await)
}

/// The first line has all but the items, and each of those has a line of its own, so a client can take one at a time.
async fn respond(columns: Comparison, mut contenders: Contenders) -> Result<Response, Error> {
    let mut first = Vec::new();
    write_json(&mut first, &columns)?;
    drop(columns);
    first.truncate(first.len() - "]}".len());
    let headers = [(CONTENT_TYPE, "application/json")];
    if !contenders.write(&mut first, FIRST_CHUNK).await? {
        return Ok((headers, first).into_response());
    }
    let rest = stream::try_unfold(Some(contenders), async |contenders| {
        let Some(mut contenders) = contenders else { return Ok::<_, Error>(None) };
        let mut chunk = Vec::new();
        let has_more = contenders.write(&mut chunk, CHUNK).await?;
        Ok(Some((chunk, has_more.then_some(contenders))))
    });
    Ok((headers, axum::body::Body::from_stream(stream::iter([Ok(first)]).chain(rest))).into_response())
}

/// Gives the comparison without its items, and those.
pub(super) async fn rank(
    api: Arc<Api>,
    request: CompareRequest,
    caller: Caller,
) -> Result<(Comparison, Contenders), Error> {
    let (selectors, by) = (request.jobs.clone(), caller.clone());
    let ids = api.server.read(move |engine| engine.first_ids(&selectors, &by, MAX_JOBS + 1)).await?;
    if ids.is_empty() {
        return Err(FieldErrors::single("jobs", "no job matches").into());
    } else if ids.len() > MAX_JOBS {
        let problem = format!("compare takes up to {MAX_JOBS} jobs; name a range of these");
        return Err(FieldErrors::single("jobs", problem).into());
    }

    let mut reader = Reader { caller, pending: ids.into(), last: None, found: Vec::new(), memory: 0 };
    let (mut ranking, mut kept, mut reservation) = (Ranking::new(request), SettingsCache::default(), Reservation(None));
    while !reader.pending.is_empty() {
        reader = in_turns(&api, |_| Ok(reader), Reader::step).await?;
        let found = reader.take_found();
        found.iter().for_each(|found| kept.insert(found.job.submit, &found.settings));
        let score = move |logs: crate::Logs| {
            for Found { job, settings, attempts } in found {
                ranking.add(job, &settings, Catalogue::read(logs.clone(), &attempts)?.summaries()?);
            }
            Ok(ranking)
        };
        ranking = api.on_disk("read the metrics", score).await?;
        reservation.grow_to(ranking.memory() + kept.memory)?;
    }
    let (columns, rows) = ranking.conclude()?;
    let Reader { caller, last, .. } = reader;
    drop(last);
    kept.narrow(&ranking);
    let rows = rows.into_iter();
    Ok((columns, Contenders { api, caller, ranking, rows, kept, has_begun: false, _reservation: reservation }))
}

/// A comparison's share of [`MEMORY`].
struct Reservation(Option<SemaphorePermit<'static>>);

impl Reservation {
    /// It does not wait: two comparisons could each hold what the other waits for.
    fn grow_to(&mut self, bytes: usize) -> Result<(), Error> {
        let Some(wanted) = u32::try_from(bytes).ok().filter(|_| bytes <= MAX_MEMORY) else {
            let most = Size(MAX_MEMORY as u64);
            let problem = format!("the names of their parameters and metrics take above {most}; compare fewer jobs");
            return Err(FieldErrors::single("jobs", problem).into());
        };
        let held = self.0.as_ref().map_or(0, |permit| u32::try_from(permit.num_permits()).unwrap_or(u32::MAX));
        let more = MEMORY.try_acquire_many(wanted.saturating_sub(held)).map_err(|_| {
            Error::Conflict("other large comparisons are under way; try again when those have been read".to_owned())
        })?;
        match &mut self.0 {
            Some(permit) => permit.merge(more),
            None => self.0 = Some(more),
        }
        Ok(())
    }
}

/// By the first job of each submit.
#[derive(Default)]
struct SettingsCache {
    all: BTreeMap<JobId, Arc<Settings>>,
    memory: usize,
}

impl SettingsCache {
    fn insert(&mut self, submit: JobId, settings: &Arc<Settings>) {
        if self.all.contains_key(&submit) {
            return;
        }
        let memory = settings.memory();
        if self.memory + memory > SETTINGS_KEPT {
            *self = Self::default();
        }
        self.all.insert(submit, Arc::clone(settings));
        self.memory += memory;
    }

    fn narrow(&mut self, ranking: &Ranking) {
        self.all.values_mut().filter_map(Arc::get_mut).for_each(|settings| ranking.narrow(settings));
        self.memory = self.all.values().map(|settings| settings.memory()).sum();
    }
}

struct Found {
    job: ComparedJob,
    settings: Arc<Settings>,
    attempts: Vec<AttemptId>,
}

/// The first pass.
struct Reader {
    caller: Caller,
    pending: VecDeque<JobId>,
    /// The submit of the last job, with its settings.
    last: Option<(JobId, Arc<Settings>)>,
    found: Vec<Found>,
    /// Of the settings among those `found`.
    memory: usize,
}

impl Reader {
    fn step(&mut self, engine: &Engine) -> Result<bool, Error> {
        let Some(id) = self.pending.pop_front() else { return Ok(false) };
        let Some(entry) = engine.store().entry(id)? else { return Ok(true) };
        let job = entry.job;
        if !job.attempts().is_empty() && !self.caller.may_read(&job.owner) {
            return Err(Error::not_yours(id, &job.owner));
        }
        let submit = job.batch.first;
        let settings = match &self.last {
            Some((last, settings)) if *last == submit => Arc::clone(settings),
            _ => {
                let settings = Arc::new(engine.settings(&job, &self.caller)?);
                self.memory += settings.memory();
                self.last = Some((submit, Arc::clone(&settings)));
                settings
            }
        };
        let outline = engine.outline(&job)?;
        let gpus = outline.gpus;
        let name = engine.store().redactor(job.batch)?.name(outline);
        let attempts = job.lead_parts().map(|attempt| attempt.id).collect();
        let job = ComparedJob { id, submit, name, state: job.state().name(), gpus };
        self.found.push(Found { job, settings, attempts });
        Ok(self.found.len() < JOBS_AT_ONCE && self.memory < SETTINGS_AT_ONCE)
    }

    fn take_found(&mut self) -> Vec<Found> {
        self.memory = 0;
        std::mem::take(&mut self.found)
    }
}

/// The second pass: the items of a comparison, in their order.
pub(super) struct Contenders {
    api: Arc<Api>,
    caller: Caller,
    ranking: Ranking,
    rows: std::vec::IntoIter<Row>,
    kept: SettingsCache,
    has_begun: bool,
    _reservation: Reservation,
}

impl Contenders {
    pub(super) fn left(&self) -> usize {
        self.rows.len()
    }

    pub(super) async fn next(&mut self) -> Result<Option<Contender>, Error> {
        while let Some(row) = self.rows.next() {
            match self.settings_of(&row.job).await {
                Ok(settings) => return Ok(Some(self.ranking.contender(row, &settings))),
                // It has been pruned meanwhile.
                Err(Error::NotFound(_)) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(None)
    }

    async fn settings_of(&mut self, job: &ComparedJob) -> Result<Arc<Settings>, Error> {
        if let Some(settings) = self.kept.all.get(&job.submit) {
            return Ok(Arc::clone(settings));
        }
        let (id, caller) = (job.id, self.caller.clone());
        let mut settings = self.api.server.read(move |engine| engine.settings(&engine.entry(id)?.job, &caller)).await?;
        self.ranking.narrow(&mut settings);
        let settings = Arc::new(settings);
        self.kept.insert(job.submit, &settings);
        Ok(settings)
    }

    /// Adds items until `chunk` has so many bytes, or else ends the answer. It says whether more is to come.
    async fn write(&mut self, chunk: &mut Vec<u8>, bytes: usize) -> Result<bool, Error> {
        while chunk.len() < bytes {
            let Some(contender) = self.next().await? else {
                chunk.extend_from_slice(b"\n]}");
                return Ok(false);
            };
            if self.has_begun {
                chunk.push(b',');
            }
            self.has_begun = true;
            chunk.push(b'\n');
            write_json(chunk, &contender)?;
        }
        // Other requests are served on this thread too.
        tokio::task::yield_now().await;
        Ok(true)
    }
}
