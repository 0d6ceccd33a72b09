//! Lists of jobs, which do not hold up scheduling and take bounded memory.
//!
//! A list chooses its ids first. Then it goes through them in chunks. The engine's thread only takes a snapshot of each
//! job. Another thread builds the views from those, redacts them and serialises them.
//!
//! The read that chooses the ids also takes as many snapshots as one slice and one chunk allow, so a short list shows
//! one moment. The other snapshots are taken one to a step, and the engine may commit between any two steps.

use std::collections::VecDeque;
use std::ops::ControlFlow;
use std::sync::Arc;

use serde::Serialize;
use tokio::sync::{Semaphore, SemaphorePermit};
use trainyard_model::JobId;
use trainyard_model::access::Caller;
use trainyard_model::api::{Detail, Job, JobsQuery, Page};
use trainyard_model::job::StateName;

use crate::engine::EngineView;
use crate::engine::views::{self, JobSnapshot};
use crate::worker::ReadSlice;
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
    let permit = ChunkPermit::acquire().await?;
    let choose = move |view: EngineView<'_>, slice| {
        let mut listing = Listing::choose(view, &query, caller)?;
        snapshot_first_jobs([&mut listing], view, slice)?;
        Ok(listing)
    };
    let listing = server.read_for_one_slice(choose).await?;
    let (mut listing, mut json) = listing.render_next_chunk(server, JsonPage::new(), permit).await?;
    while !listing.is_done() {
        (listing, json) = listing.render_next_chunk(server, json, ChunkPermit::acquire().await?).await?;
    }
    json.finish(&listing.page)?;
    Ok(json)
}

pub(crate) fn write_json(bytes: &mut Vec<u8>, value: &impl Serialize) -> Result<(), Error> {
    serde_json::to_writer(bytes, value).map_err(|error| Error::Encoding(error.into()))
}

/// The right to hold one chunk in memory. Whoever has one must not wait for a second.
#[derive(Clone)]
pub(crate) struct ChunkPermit {
    _permit: Arc<SemaphorePermit<'static>>,
}

impl ChunkPermit {
    pub(crate) async fn acquire() -> Result<Self, Error> {
        let permit = CHUNKS.acquire().await.map_err(|_| Error::Stopping)?;
        Ok(Self { _permit: Arc::new(permit) })
    }
}

/// Takes snapshots at the moment at which the jobs were chosen: at least one, and together at most the bytes of one
/// chunk. The caller holds a [`ChunkPermit`], and renders the listings in the same order.
pub(crate) fn snapshot_first_jobs<'a>(
    listings: impl IntoIterator<Item = &'a mut Listing>,
    view: EngineView<'_>,
    slice: ReadSlice,
) -> Result<(), Error> {
    let mut earlier_bytes = 0;
    for listing in listings {
        while !listing.unread.is_empty() {
            if listing.is_chunk_full() {
                return Ok(());
            }
            listing.snapshot_next_job(view)?;
            if slice.is_used_up() || earlier_bytes + listing.chunk_bytes >= MAX_CHUNK_BYTES {
                return Ok(());
            }
        }
        earlier_bytes += listing.chunk_bytes;
    }
    Ok(())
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
    pub(crate) async fn into_page(mut self, server: &Server, permit: &ChunkPermit) -> Result<Page<Job>, Error> {
        let mut items = Vec::new();
        while !self.is_done() {
            (self, items) = self.render_next_chunk(server, items, permit.clone()).await?;
        }
        Ok(Page { items, ..self.page })
    }

    fn is_done(&self) -> bool {
        self.unread.is_empty() && self.chunk.is_empty()
    }

    fn is_chunk_full(&self) -> bool {
        self.chunk.len() >= MAX_CHUNK_JOBS || self.chunk_bytes >= MAX_CHUNK_BYTES
    }

    fn is_chunk_ready(&self) -> bool {
        self.unread.is_empty() || self.is_chunk_full()
    }

    /// Completes the chunk, and gives its jobs to `sink`.
    async fn render_next_chunk<S: JobSink>(
        mut self,
        server: &Server,
        mut sink: S,
        permit: ChunkPermit,
    ) -> Result<(Self, S), Error> {
        if !self.is_chunk_ready() {
            self = server.read_in_steps(self, Self::fill_chunk_step).await?;
        }
        if self.chunk.is_empty() {
            return Ok((self, sink));
        }
        let render = move || {
            let _permit = permit;
            self.render_chunk(&mut sink).map(|()| (self, sink))
        };
        blocking::run(render).await?
    }

    fn fill_chunk_step(&mut self, view: EngineView<'_>) -> Result<ControlFlow<()>, Error> {
        self.snapshot_next_job(view)?;
        Ok(if self.is_chunk_ready() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
    }

    /// Passes over a job that has been pruned, or has left the states that were asked for, since it was chosen.
    fn snapshot_next_job(&mut self, view: EngineView<'_>) -> Result<(), Error> {
        let Some(id) = self.unread.pop_front() else { return Ok(()) };
        match JobSnapshot::take(view, id, &self.caller, self.detail) {
            Ok(snapshot) if self.states.is_empty() || self.states.contains(&snapshot.state()) => {
                self.chunk_bytes += snapshot.size_after(self.chunk.last());
                self.chunk.push(snapshot);
            }
            Ok(_) | Err(Error::NotFound(_)) => {}
            Err(error) => return Err(error),
        }
        Ok(())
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
