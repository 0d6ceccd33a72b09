//! Lists of jobs. A page is bounded in bytes, and is read in short turns of the engine, between which jobs go on.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use axum::body::Bytes;
use serde::Serialize;
use tokio::sync::{Semaphore, SemaphorePermit};
use trainyard_model::JobId;
use trainyard_model::access::Caller;
use trainyard_model::api::{Detail, Job, JobsQuery, Page};
use trainyard_model::job::StateName;

use super::Api;
use crate::Error;
use crate::engine::Engine;

const TURN: Duration = Duration::from_millis(50);
/// A page ends with the job that takes it beyond so many bytes.
const LARGE_PAGE: usize = 8 << 20;
/// The same while there is no room for another large one.
const SMALL_PAGE: usize = 512 << 10;
/// Those that are being read or sent.
static LARGE_PAGES: Semaphore = Semaphore::const_new(8);

/// Makes a state by `start`, and calls `step` for as long as that says that there is more to do.
pub(super) async fn in_turns<S: Send + 'static>(
    api: &Api,
    start: impl FnOnce(&Engine) -> Result<S, Error> + Send + 'static,
    step: fn(&mut S, &Engine) -> Result<bool, Error>,
) -> Result<S, Error> {
    let turn = move |mut state: S, engine: &Engine| {
        let end = Instant::now() + TURN;
        while step(&mut state, engine)? {
            if Instant::now() >= end {
                return Ok((state, true));
            }
        }
        Ok((state, false))
    };
    let (mut state, mut has_more) = api.server.read(move |engine| turn(start(engine)?, engine)).await?;
    while has_more {
        (state, has_more) = api.server.read(move |engine| turn(state, engine)).await?;
    }
    Ok(state)
}

pub(super) fn write_json(bytes: &mut Vec<u8>, value: &impl Serialize) -> Result<(), Error> {
    serde_json::to_writer(bytes, value).map_err(|error| Error::Storage(format!("cannot write the answer: {error}")))
}

/// The jobs of a page that have yet to be read.
pub(super) struct Listing {
    pending: VecDeque<JobId>,
    states: Vec<StateName>,
    caller: Caller,
    detail: Detail,
    /// All of the page but its items.
    pub(super) page: Page<Job>,
}

impl Listing {
    pub(super) fn new(engine: &Engine, query: JobsQuery, caller: Caller) -> Result<Self, Error> {
        let states = query.states.clone();
        let detail = query.detail;
        let Page { items, next, more, sweeps } = engine.choose_jobs(query, &caller)?;
        let page = Page { items: Vec::new(), next, more, sweeps };
        Ok(Self { pending: items.into(), states, caller, detail, page })
    }

    /// It passes over a job that has been pruned, or has left the states that were asked for, since an earlier turn.
    pub(super) fn next_job(&mut self, engine: &Engine) -> Result<Option<Job>, Error> {
        while let Some(id) = self.pending.pop_front() {
            match engine.view(id, &self.caller, self.detail) {
                Ok(job) if self.states.is_empty() || self.states.contains(&job.state) => return Ok(Some(job)),
                Ok(_) | Err(Error::NotFound(_)) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(None)
    }
}

/// Jobs are kept as JSON, which is far smaller than they are in memory.
struct PageText {
    json: Vec<u8>,
    permit: Option<SemaphorePermit<'static>>,
}

impl PageText {
    fn has_room(&mut self) -> bool {
        if self.json.len() >= SMALL_PAGE && self.permit.is_none() {
            self.permit = LARGE_PAGES.try_acquire().ok();
        }
        self.json.len() < if self.permit.is_some() { LARGE_PAGE } else { SMALL_PAGE }
    }
}

impl AsRef<[u8]> for PageText {
    fn as_ref(&self) -> &[u8] {
        &self.json
    }
}

/// A [`Page`] of jobs as JSON.
pub(super) async fn page(api: &Api, query: JobsQuery, caller: Caller) -> Result<Bytes, Error> {
    const OPENING: &[u8] = br#"{"items":["#;
    let text = PageText { json: OPENING.into(), permit: None };
    let start = move |engine: &Engine| Ok((Listing::new(engine, query, caller)?, text));
    let (listing, mut text) = in_turns(api, start, |(listing, text), engine| {
        let Some(job) = listing.next_job(engine)? else { return Ok(false) };
        if text.json.len() > OPENING.len() {
            text.json.push(b',');
        }
        write_json(&mut text.json, &job)?;
        let is_cut_short = !listing.pending.is_empty() && !text.has_room();
        if is_cut_short {
            listing.page.next = Some(job.id.0.into());
        }
        Ok(!is_cut_short)
    })
    .await?;

    let mut without_items = Vec::new();
    write_json(&mut without_items, &listing.page)?;
    text.json.extend_from_slice(&without_items[OPENING.len()..]);
    text.json.shrink_to_fit();
    Ok(Bytes::from_owner(text))
}
