//! Lists of jobs, which do not hold up scheduling and take bounded memory.
//!
//! A list chooses its ids first. Then it goes through them in chunks. The engine's thread only takes a snapshot of each
//! job, one to a step, and may commit between any two steps. Another thread builds the views from those, redacts them
//! and serialises them.

use std::collections::VecDeque;
use std::ops::ControlFlow;

use serde::Serialize;
use tokio::sync::{Semaphore, SemaphorePermit};
use trainyard_model::JobId;
use trainyard_model::access::Caller;
use trainyard_model::api::{Detail, Job, JobsQuery, Page};
use trainyard_model::job::StateName;

use crate::engine::EngineView;
use crate::engine::views::{self, JobSnapshot};
use crate::{Error, Server, blocking};

/// A chunk ends with the job that takes it to this many jobs, or to this many bytes of JSON.
const MAX_CHUNK_JOBS: usize = 100;
const MAX_CHUNK_BYTES: usize = 512 << 10;
/// A job takes many times its JSON in memory, so only this many chunks of all lists exist at once.
static CHUNKS: Semaphore = Semaphore::const_new(2);

/// A page ends with the job that takes it beyond this many bytes.
const LARGE_PAGE_BYTES: usize = 8 << 20;
/// This is the limit while there is no room for another large page.
const SMALL_PAGE_BYTES: usize = 512 << 10;
/// This limits the large pages that are being built or sent.
static LARGE_PAGES: Semaphore = Semaphore::const_new(8);

/// Returns a [`Page`] of jobs as JSON.
pub(crate) async fn page_as_json(server: &Server, query: JobsQuery, caller: Caller) -> Result<JsonPage, Error> {
    let listing = server.read(move |view| Listing::choose(view, &query, caller)).await?;
    let (rest_of_page, mut json) = listing.render_into(server, JsonPage::new()).await?;
    json.finish(&rest_of_page)?;
    Ok(json)
}

pub(crate) fn write_json(bytes: &mut Vec<u8>, value: &impl Serialize) -> Result<(), Error> {
    serde_json::to_writer(bytes, value).map_err(|error| Error::Encoding(error.into()))
}

/// A page whose jobs have been chosen, and have yet to be read.
pub(crate) struct Listing {
    unread: VecDeque<JobId>,
    states: Vec<StateName>,
    caller: Caller,
    detail: Detail,
    /// All of the page but its items.
    page: Page<Job>,
    chunk: Vec<JobSnapshot>,
    chunk_bytes: usize,
}

impl Listing {
    pub(crate) fn choose(view: EngineView<'_>, query: &JobsQuery, caller: Caller) -> Result<Self, Error> {
        let Page { items, next, more, sweeps } = views::choose_jobs(view, query, &caller)?;
        Ok(Self {
            unread: items.into(),
            states: query.states.clone(),
            caller,
            detail: query.detail,
            page: Page { items: Vec::new(), next, more, sweeps },
            chunk: Vec::new(),
            chunk_bytes: 0,
        })
    }

    /// Reads the whole page into memory, so it is only for a few jobs in brief.
    pub(crate) async fn into_page(self, server: &Server) -> Result<Page<Job>, Error> {
        let (page, items) = self.render_into(server, Vec::new()).await?;
        Ok(Page { items, ..page })
    }

    /// Gives the jobs to `sink`, and returns that with the rest of the page.
    async fn render_into<S: JobSink>(self, server: &Server, mut sink: S) -> Result<(Page<Job>, S), Error> {
        let mut listing = self;
        while !listing.unread.is_empty() {
            let permit = CHUNKS.acquire().await.map_err(|_| Error::Stopping)?;
            listing = server.read_in_steps(listing, Self::snapshot_next_job).await?;
            let render = move || {
                let _permit = permit;
                listing.render_chunk(&mut sink).map(|()| (listing, sink))
            };
            (listing, sink) = blocking::run(render).await??;
        }
        Ok((listing.page, sink))
    }

    /// Passes over a job that has been pruned, or has left the states that were asked for, since it was chosen.
    fn snapshot_next_job(&mut self, view: EngineView<'_>) -> Result<ControlFlow<()>, Error> {
        let Some(id) = self.unread.pop_front() else { return Ok(ControlFlow::Break(())) };
        match JobSnapshot::take(view, id, &self.caller, self.detail) {
            Ok(snapshot) if self.states.is_empty() || self.states.contains(&snapshot.state()) => {
                self.chunk_bytes += snapshot.size_after(self.chunk.last());
                self.chunk.push(snapshot);
            }
            Ok(_) | Err(Error::NotFound(_)) => {}
            Err(error) => return Err(error),
        }
        let is_full = self.chunk.len() >= MAX_CHUNK_JOBS || self.chunk_bytes >= MAX_CHUNK_BYTES;
        Ok(if is_full { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
    }

    /// Cuts the page short if the sink fills up.
    fn render_chunk(&mut self, sink: &mut impl JobSink) -> Result<(), Error> {
        self.chunk_bytes = 0;
        let mut snapshots = std::mem::take(&mut self.chunk).into_iter();
        while let Some(snapshot) = snapshots.next() {
            let job = snapshot.render();
            let id = job.id;
            sink.add(job)?;
            let has_more = snapshots.len() > 0 || !self.unread.is_empty();
            if has_more && !sink.has_room() {
                self.page.next = Some(id.0.into());
                self.unread.clear();
                break;
            }
        }
        Ok(())
    }
}

/// Collects the items of a page.
trait JobSink: Send + 'static {
    fn add(&mut self, job: Job) -> Result<(), Error>;

    fn has_room(&mut self) -> bool;
}

impl JobSink for Vec<Job> {
    fn add(&mut self, job: Job) -> Result<(), Error> {
        self.push(job);
        Ok(())
    }

    fn has_room(&mut self) -> bool {
        true
    }
}

/// A page that keeps its jobs as JSON, which is far smaller than they are in memory.
pub(crate) struct JsonPage {
    json: Vec<u8>,
    large_page_permit: Option<SemaphorePermit<'static>>,
}

impl JsonPage {
    const OPENING: &[u8] = br#"{"items":["#;

    fn new() -> Self {
        Self { json: Self::OPENING.into(), large_page_permit: None }
    }

    /// Appends all that follows the items.
    fn finish(&mut self, page_without_items: &Page<Job>) -> Result<(), Error> {
        let mut rest = Vec::new();
        write_json(&mut rest, page_without_items)?;
        self.json.extend_from_slice(&rest[Self::OPENING.len()..]);
        self.json.shrink_to_fit();
        Ok(())
    }
}

impl JobSink for JsonPage {
    fn add(&mut self, job: Job) -> Result<(), Error> {
        if self.json.len() > Self::OPENING.len() {
            self.json.push(b',');
        }
        write_json(&mut self.json, &job)
    }

    fn has_room(&mut self) -> bool {
        if self.json.len() >= SMALL_PAGE_BYTES && self.large_page_permit.is_none() {
            self.large_page_permit = LARGE_PAGES.try_acquire().ok();
        }
        let limit = if self.large_page_permit.is_some() { LARGE_PAGE_BYTES } else { SMALL_PAGE_BYTES };
        self.json.len() < limit
    }
}

impl AsRef<[u8]> for JsonPage {
    fn as_ref(&self) -> &[u8] {
        &self.json
    }
}
