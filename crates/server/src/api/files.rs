//! A job's artifacts. The list is here; the files stay on their node, and pass through on the way to a client.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::extract::State;
use axum::http::header::{
    ACCEPT_RANGES, CONTENT_DISPOSITION, CONTENT_LENGTH, CONTENT_RANGE, CONTENT_TYPE, ETAG, IF_RANGE, RANGE,
};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{AppendHeaders, IntoResponse, Response};
use axum::{Extension, Json};
use http_range::{HttpRange, HttpRangeParseError};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};
use serde::de::DeserializeOwned;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader, Take};
use tokio_util::io::ReaderStream;
use trainyard_formats::artifact::Inventory;
use trainyard_model::NodeName;
use trainyard_model::api::{ArtifactsQuery, FileQuery, Page};
use trainyard_model::artifact::{Artifact, RestQuery, picture_type};
use trainyard_model::errand::{Errand, ErrandId, Heading, Task};
use trainyard_model::job::{AttemptPart, Job};

use super::access::Who;
use super::input::{Id, Query};
use super::{Api, Shared, refusal};
use crate::Error;
use crate::errands::Delivery;
use crate::logs::inventory::Parsed;

/// For a node to begin its delivery.
const PATIENCE: Duration = Duration::from_secs(30);
const MAX_HEADING: u64 = 16 * 1024;
const MAX_LISTING: u64 = 64 << 20;
const IN_A_NAME: &AsciiSet = &NON_ALPHANUMERIC.remove(b'.').remove(b'-').remove(b'_');
const CHUNK: usize = 256 * 1024;

pub(super) async fn list(
    State(api): Shared,
    Extension(caller): Who,
    Id(id): Id,
    Query(query): Query<ArtifactsQuery>,
) -> Result<Json<Page<Artifact>>, Error> {
    let job = api.readable(id, &caller).await?;
    let recorded = on_record(&api, &job).await?;
    let Inventory { files, left_out, .. } = match unlisted(&job).filter(|_| query.live) {
        Some(attempt) => {
            check_reach(&api, &job, attempt).await?;
            ask(&api, &attempt.node, &job.owner, Task::List(attempt.output_dir.clone())).await?
        }
        None => recorded.map(|(_, inventory)| inventory).unwrap_or_default(),
    };
    Ok(Json(Page { more: Some(left_out), ..Page::whole(files) }))
}

/// Those that [`list`] leaves out. A live listing cannot tell which these are, and gives all.
pub(super) async fn rest(
    State(api): Shared,
    Extension(caller): Who,
    Id(id): Id,
    Query(RestQuery { after, live }): Query<RestQuery>,
) -> Result<Json<Page<Artifact>>, Error> {
    let job = api.readable(id, &caller).await?;
    let mut files = None;
    if let Some((attempt, _)) = latest_list(&api, &job).await?.filter(|_| !live || unlisted(&job).is_none()) {
        let (id, after) = (attempt.id, after.clone());
        files = api.on_disk("read the list of files", move |logs| logs.rest_after(id, after.as_deref())).await?;
    }
    if let Some(attempt) = job.latest_lead().filter(|it| live && files.is_none() && it.start().is_some()) {
        check_reach(&api, &job, attempt).await?;
        let task = Task::ListAfter(attempt.output_dir.clone(), after);
        files = Some(ask::<Inventory>(&api, &attempt.node, &job.owner, task).await?.files);
    }
    Ok(Json(Page::whole(files.unwrap_or_default())))
}

/// An attempt that has exited has listed all that there is, even if that is nothing.
fn unlisted(job: &Job) -> Option<&AttemptPart> {
    job.latest_lead().filter(|it| it.start().is_some() && (it.final_report().is_none() || it.exit().is_none()))
}

pub(super) async fn content(
    State(api): Shared,
    Extension(caller): Who,
    Id(id): Id,
    Query(FileQuery { path, offset }): Query<FileQuery>,
    headers: HeaderMap,
) -> Result<Response, Error> {
    let job = api.readable(id, &caller).await?;
    let latest = job.latest_lead();
    let path = latest.map_or(path.clone(), |latest| latest.output_dir.join(&path));
    let mut recorded = None;
    if let Some((attempt, list)) = latest_list(&api, &job).await? {
        let path = path.clone();
        let file = api.on_disk("read the list of files", move |logs| logs.artifact(&list, &path)).await?;
        recorded = file.map(|file| (attempt, file));
    }
    let (attempt, within, sha256) = match (recorded, latest) {
        (Some((attempt, file)), _) => (attempt, None, file.sha256),
        (None, Some(latest)) if path.starts_with(&latest.output_dir) => (latest, Some(latest.output_dir.clone()), None),
        _ => return Err(Error::NotFound(format!("{} is not a file of job {id}", path.display()))),
    };
    check_reach(&api, &job, attempt).await?;
    let read = |offset, most| {
        fetch(&api, &attempt.node, &job.owner, Task::Read { path: path.clone(), offset, most, within: within.clone() })
    };

    let tag = sha256.map(|hash| format!("\"{hash}\""));
    let is_same = headers.get(IF_RANGE).is_none_or(|known| tag.as_ref().is_some_and(|tag| known == tag));
    let asked = headers.get(RANGE).and_then(|range| range.to_str().ok()).filter(|_| is_same && offset == 0);
    let size = if asked.is_some() { read(0, Some(0)).await?.limit() } else { 0 };
    // Several ranges, or one that cannot be read, get the whole file.
    let (status, place, bytes) = match asked.map(|range| HttpRange::parse(range, size)) {
        Some(Ok(ranges)) if let [HttpRange { start, length: length @ 1.. }] = ranges[..] => {
            let mut bytes = read(start, Some(length)).await?;
            bytes.set_limit(bytes.limit().min(length));
            (StatusCode::PARTIAL_CONTENT, Some(format!("bytes {start}-{}/{size}", start + length - 1)), bytes)
        }
        Some(Err(HttpRangeParseError::NoOverlap)) => {
            let refusal =
                refusal::plain(StatusCode::RANGE_NOT_SATISFIABLE, "range", &format!("the file has {size} bytes"));
            return Ok(([(CONTENT_RANGE, format!("bytes */{size}"))], refusal).into_response());
        }
        _ => (StatusCode::OK, None, read(offset, None).await?),
    };
    let name = percent_encode(path.file_name().unwrap_or_default().as_encoded_bytes(), IN_A_NAME);
    let headers = [
        (CONTENT_TYPE, Some(picture_type(&path).unwrap_or("application/octet-stream").to_owned())),
        (CONTENT_LENGTH, Some(bytes.limit().to_string())),
        (CONTENT_DISPOSITION, Some(format!("attachment; filename*=UTF-8''{name}"))),
        (ACCEPT_RANGES, Some("bytes".to_owned())),
        (CONTENT_RANGE, place),
        (ETAG, tag),
    ];
    let headers = AppendHeaders(headers.into_iter().filter_map(|(name, value)| Some((name, value?))));
    Ok((status, headers, Body::from_stream(ReaderStream::with_capacity(bytes, CHUNK))).into_response())
}

pub(super) async fn on_record<'a>(api: &Api, job: &'a Job) -> Result<Option<(&'a AttemptPart, Inventory)>, Error> {
    Ok(latest_list(api, job).await?.map(|(attempt, list)| (attempt, list.inventory.clone())))
}

/// Each attempt lists all that the job has written, so the latest list is the one.
async fn latest_list<'a>(api: &Api, job: &'a Job) -> Result<Option<(&'a AttemptPart, Arc<Parsed>)>, Error> {
    let ids: Vec<_> = job.lead_parts().map(|attempt| attempt.id).collect();
    let latest = api.on_disk("read the list of files", move |logs| {
        Ok(ids.into_iter().enumerate().rev().find_map(|(at, id)| Some((at, logs.inventory(id)?))))
    });
    Ok(latest.await?.map(|(at, list)| (job.attempts()[at].lead(), list)))
}

async fn check_reach(api: &Api, job: &Job, attempt: &AttemptPart) -> Result<(), Error> {
    let (name, id) = (attempt.node.clone(), job.id);
    api.server.read(move |engine| engine.check_reach(&name, id)).await
}

/// For a task that gives JSON.
pub(super) async fn ask<T: DeserializeOwned>(api: &Api, node: &NodeName, owner: &str, task: Task) -> Result<T, Error> {
    let (mut bytes, mut json) = (fetch(api, node, owner, task).await?.take(MAX_LISTING), Vec::new());
    let read = async {
        while tokio::time::timeout(PATIENCE, bytes.read_buf(&mut json)).await?? > 0 {}
        io::Result::Ok(serde_json::from_slice(&json)?)
    };
    read.await.map_err(|error| broken_off(node, &error))
}

async fn fetch(api: &Api, node: &NodeName, owner: &str, task: Task) -> Result<Take<BufReader<Delivery>>, Error> {
    let id = ErrandId(getrandom::u64().map_err(|error| Error::Storage(error.to_string()))?);
    let delivery = api.server.send_on_errand(node.clone(), Errand { id, owner: owner.to_owned(), task });
    let begin = async {
        let (mut bytes, mut line) = (BufReader::new(delivery.await.map_err(io::Error::other)?), String::new());
        (&mut bytes).take(MAX_HEADING).read_line(&mut line).await?;
        io::Result::Ok((serde_json::from_str::<Heading>(&line)?, bytes))
    };
    let answer = tokio::time::timeout(PATIENCE, begin).await;
    let answer = answer.map_err(|_| {
        Error::NodeAway(format!("{node} does not answer, or is busy with other downloads of {owner}'s files"))
    })?;
    let (heading, bytes) = answer.map_err(|error| broken_off(node, &error))?;
    Ok(bytes.take(heading.map_err(|problem| Error::NotFound(format!("on {node}: {problem}")))?))
}

fn broken_off(node: &NodeName, error: &io::Error) -> Error {
    Error::NodeAway(format!("{node} broke off its answer: {error}"))
}
