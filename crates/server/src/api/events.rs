//! The stream of events, as server-sent events.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::fmt::Write;
use std::sync::Arc;
use std::time::Duration;

use axum::Extension;
use axum::body::Body;
use axum::extract::State;
use axum::http::HeaderMap;
use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE};
use axum::response::{IntoResponse, Response};
use serde::Serialize;
use serde_json::json;
use tokio::sync::broadcast;
use tokio::time::{Instant, sleep, sleep_until};
use trainyard_model::JobId;
use trainyard_model::api::{EventsQuery, header};
use trainyard_model::event::{Advance, Burst};
use trainyard_model::spec::FieldErrors;

use super::access::Who;
use super::input::Query;
use super::{Api, Shared};
use crate::Error;

/// So that a proxy keeps the stream, and a client that has gone is noticed.
const SIGN_OF_LIFE: Duration = Duration::from_secs(15);
/// Hundreds of followers then write once for a job's whole start, and after it.
const GATHERING: Duration = Duration::from_millis(50);
const EVENTS_AT_ONCE: usize = 200;

struct Follower {
    api: Arc<Api>,
    jobs: Option<(JobId, JobId)>,
    user: Option<String>,
    /// The last event that it has sent or passed over.
    position: u64,
    pending: VecDeque<Burst>,
    advances: Option<broadcast::Receiver<(String, Advance)>>,
}

pub(super) async fn stream(
    State(api): Shared,
    Extension(caller): Who,
    Query(EventsQuery { job, user, after, progress }): Query<EventsQuery>,
    headers: HeaderMap,
) -> Result<Response, Error> {
    let resumed =
        headers.get(header::LAST_EVENT_ID).filter(|id| !id.is_empty()).map(|id| id.to_str().ok()?.parse().ok());
    let resumed =
        resumed.map(|id| id.ok_or_else(|| FieldErrors::single("Last-Event-ID", "expected the id of an event")));
    let (last, advances) = (api.server.feed.last(), progress.then(|| api.server.feed.advances()));
    let position = resumed.transpose()?.or(after).unwrap_or(last);
    let jobs = match job {
        Some(job) => Some(api.server.read(move |engine| engine.resolve(&job, &caller.user)).await?),
        None => None,
    };
    // With an id and no data it is no event, and lets a client resume that has had none.
    let greeting = if position > last { reset(last) } else { format!("retry: 1000\nid: {position}\n\n") };
    let follower = Follower { api, jobs, user, position: position.min(last), pending: VecDeque::new(), advances };
    let chunks = futures_util::stream::unfold((follower, Some(greeting)), async |(mut follower, greeting)| {
        // With the database away it ends, and the client comes back.
        let chunk = if let Some(greeting) = greeting { greeting } else { follower.next().await.ok()? };
        Some((Ok::<_, Infallible>(chunk), (follower, None)))
    });
    Ok(([(CONTENT_TYPE, "text/event-stream"), (CACHE_CONTROL, "no-store")], Body::from_stream(chunks)).into_response())
}

/// For a client that has missed events, and has to look at the jobs again.
fn reset(position: u64) -> String {
    format!("id: {position}\nevent: reset\ndata: {{}}\n\n")
}

fn write_data(text: &mut String, name: &str, data: &impl Serialize) {
    let _ = write!(text, "event: {name}\ndata: {}\n\n", json!(data));
}

impl Follower {
    async fn next(&mut self) -> Result<String, Error> {
        let (mut text, deadline) = (String::new(), Instant::now() + SIGN_OF_LIFE);
        while text.is_empty() {
            if self.pending.is_empty() && self.api.server.feed.last() <= self.position {
                let advance = async { self.advances.as_mut()?.recv().await.ok() };
                let advance = tokio::select! {
                    () = self.api.server.feed.beyond(self.position) => None,
                    Some(advance) = advance => Some(advance),
                    () = sleep_until(deadline) => return Ok(":\n\n".to_owned()),
                };
                sleep(GATHERING).await;
                let more = std::iter::from_fn(|| self.advances.as_mut()?.try_recv().ok());
                let advances: Vec<_> = advance.into_iter().chain(more).collect();
                for (_, advance) in advances.iter().filter(|(owner, advance)| self.wants(advance.job, owner)) {
                    write_data(&mut text, "progress", advance);
                }
            }
            if self.pending.is_empty() && self.api.server.feed.last() > self.position {
                self.pending = self.api.server.events_after(self.position).await?.into();
            }
            self.write_pending(&mut text);
            tokio::task::yield_now().await;
        }
        Ok(text)
    }

    fn write_pending(&mut self, text: &mut String) {
        for _ in 0..EVENTS_AT_ONCE {
            let Some(burst) = self.pending.pop_front() else { return };
            let event = &burst.first;
            if event.id > self.position + 1 {
                *text += &reset(event.id - 1);
            }
            if self.wants(event.job, &event.owner) {
                let _ = writeln!(text, "id: {}", event.id);
                write_data(text, "job", event);
            }
            self.position = event.id;
            burst.after(event.id).into_iter().for_each(|rest| self.pending.push_front(rest));
        }
    }

    fn wants(&self, job: JobId, owner: &str) -> bool {
        self.jobs.is_none_or(|(first, last)| (first..=last).contains(&job))
            && self.user.as_ref().is_none_or(|user| user == owner)
    }
}
