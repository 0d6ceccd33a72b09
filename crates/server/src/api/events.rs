//! The stream of events, as server-sent events.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::time::Duration;

use axum::Extension;
use axum::body::Body;
use axum::extract::State;
use axum::http::HeaderMap;
use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE};
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, stream};
use serde::Serialize;
use serde_json::json;
use tokio::sync::broadcast;
use tokio::time::{Instant, sleep, sleep_until};
use trainyard_model::JobId;
use trainyard_model::api::{EventsQuery, header};
use trainyard_model::event::{EventRun, ProgressUpdate};
use trainyard_model::spec::FieldErrors;

use super::input::{Authenticated, Query, WithServices};
use crate::{Error, Server};

/// A quiet stream gets a comment this often, so that a proxy keeps it open and a client that has gone is noticed.
const STREAM_KEEP_ALIVE: Duration = Duration::from_secs(15);
/// A follower waits this long after an event. Hundreds of them then write once for a job's whole start, and after it.
const STREAM_DEBOUNCE: Duration = Duration::from_millis(50);
const EVENTS_PER_CHUNK: usize = 200;

pub(super) async fn stream(
    State(services): WithServices,
    Extension(caller): Authenticated,
    Query(EventsQuery { job, user, after, progress }): Query<EventsQuery>,
    headers: HeaderMap,
) -> Result<Response, Error> {
    let server = services.server.clone();
    let last_event = server.feed().last_event();
    let progress = progress.then(|| server.feed().subscribe_to_progress());
    let position = last_event_id(&headers)?.or(after).unwrap_or(last_event);
    let jobs = match job {
        Some(job) => Some(server.read(move |view| view.select(&[job], &caller)).await?),
        None => None,
    };
    // A message with an id and no data is no event. It lets a client resume that has had none.
    let greeting =
        if position > last_event { reset_message(last_event) } else { format!("retry: 1000\nid: {position}\n\n") };
    let follower =
        Follower { server, jobs, user, position: position.min(last_event), unsent: VecDeque::new(), progress };
    // If the database is away the stream ends, and the client comes back.
    let chunks = stream::unfold(follower, async |mut follower| Some((follower.next_chunk().await.ok()?, follower)));
    let body = Body::from_stream(stream::iter([greeting]).chain(chunks).map(Ok::<_, Infallible>));
    Ok(([(CONTENT_TYPE, "text/event-stream"), (CACHE_CONTROL, "no-store")], body).into_response())
}

fn last_event_id(headers: &HeaderMap) -> Result<Option<u64>, FieldErrors> {
    let Some(value) = headers.get(header::LAST_EVENT_ID).filter(|value| !value.is_empty()) else { return Ok(None) };
    match value.to_str().ok().and_then(|text| text.parse().ok()) {
        Some(id) => Ok(Some(id)),
        None => Err(FieldErrors::single("Last-Event-ID", "expected the id of an event")),
    }
}

/// Tells a client that it has missed events, and has to read the jobs again.
fn reset_message(position: u64) -> String {
    format!("id: {position}\nevent: reset\ndata: {{}}\n\n")
}

fn data_message(id: Option<u64>, name: &str, data: &impl Serialize) -> String {
    let id = id.map(|id| format!("id: {id}\n")).unwrap_or_default();
    format!("{id}event: {name}\ndata: {}\n\n", json!(data))
}

/// One client's place in the events.
struct Follower {
    server: Server,
    jobs: Option<Vec<(JobId, JobId)>>,
    user: Option<String>,
    /// The last event that has been sent or passed over.
    position: u64,
    unsent: VecDeque<EventRun>,
    progress: Option<broadcast::Receiver<(String, ProgressUpdate)>>,
}

impl Follower {
    async fn next_chunk(&mut self) -> Result<String, Error> {
        let keep_alive_at = Instant::now() + STREAM_KEEP_ALIVE;
        let mut chunk = String::new();
        while chunk.is_empty() {
            if self.unsent.is_empty() && !self.is_behind() {
                let next_progress = async { self.progress.as_mut()?.recv().await.ok() };
                let first_progress = tokio::select! {
                    () = self.server.feed().wait_for_event_after(self.position) => None,
                    Some(progress) = next_progress => Some(progress),
                    () = sleep_until(keep_alive_at) => return Ok(":\n\n".to_owned()),
                };
                sleep(STREAM_DEBOUNCE).await;
                self.write_progress(first_progress, &mut chunk);
            }
            if self.unsent.is_empty() && self.is_behind() {
                self.unsent = self.server.events_after(self.position).await?.into();
            }
            self.write_events(&mut chunk);
            tokio::task::yield_now().await;
        }
        Ok(chunk)
    }

    fn is_behind(&self) -> bool {
        self.server.feed().last_event() > self.position
    }

    /// Writes `first`, and all progress that has come since.
    fn write_progress(&mut self, first: Option<(String, ProgressUpdate)>, chunk: &mut String) {
        let later = std::iter::from_fn(|| self.progress.as_mut()?.try_recv().ok());
        let updates: Vec<_> = first.into_iter().chain(later).collect();
        for (owner, update) in updates {
            if self.wants(update.job, &owner) {
                *chunk += &data_message(None, "progress", &update);
            }
        }
    }

    fn write_events(&mut self, chunk: &mut String) {
        for _ in 0..EVENTS_PER_CHUNK {
            let Some(event_run) = self.unsent.pop_front() else { return };
            let event = &event_run.first;
            if event.id > self.position + 1 {
                *chunk += &reset_message(event.id - 1);
            }
            if self.wants(event.job, &event.owner) {
                *chunk += &data_message(Some(event.id), "job", event);
            }
            self.position = event.id;
            if let Some(rest) = event_run.after(event.id) {
                self.unsent.push_front(rest);
            }
        }
    }

    fn wants(&self, job: JobId, owner: &str) -> bool {
        self.jobs.as_ref().is_none_or(|ranges| ranges.iter().any(|&(first, last)| (first..=last).contains(&job)))
            && self.user.as_ref().is_none_or(|user| user == owner)
    }
}
