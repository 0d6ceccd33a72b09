//! The routes of a job's log.

use axum::body::Body;
use axum::extract::State;
use axum::http::header::{CONTENT_LENGTH, CONTENT_TYPE};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use tokio::io::AsyncReadExt;
use tokio_util::io::ReaderStream;
use trainyard_formats::log::Mark;
use trainyard_model::api::{Lines, LinesQuery, LogQuery, MarksQuery, Page, header};

use super::input::{Authenticated, Id, Query, WithServices, deadline_after};
use crate::Error;
use crate::service::logs::{self, LogTail};

const LOG_CHUNK_BYTES: usize = 128 * 1024;

pub(super) async fn text(
    State(services): WithServices,
    Extension(caller): Authenticated,
    Id(id): Id,
    Query(query): Query<LogQuery>,
) -> Result<Response, Error> {
    let deadline = deadline_after(query.wait);
    let (log, tail) = logs::text(&services, id, query, &caller, deadline).await?;
    let (offset, length, body) = match tail {
        Some(LogTail { file, offset, length }) => {
            let bytes = tokio::fs::File::from_std(file).take(length);
            (offset, length, Body::from_stream(ReaderStream::with_capacity(bytes, LOG_CHUNK_BYTES)))
        }
        None => (0, 0, Body::empty()),
    };
    let headers = [
        (CONTENT_TYPE.as_str(), "text/plain; charset=utf-8".to_owned()),
        (CONTENT_LENGTH.as_str(), length.to_string()),
        (header::ATTEMPT, log.number.to_string()),
        (header::OFFSET, offset.to_string()),
        (header::COMPLETE, log.is_complete.to_string()),
    ];
    let attempt_id = log.id.map(|id| [(header::ATTEMPT_ID, id.to_string())]);
    Ok((headers, attempt_id, body).into_response())
}

pub(super) async fn lines(
    State(services): WithServices,
    Extension(caller): Authenticated,
    Id(id): Id,
    Query(query): Query<LinesQuery>,
) -> Result<Json<Lines>, Error> {
    logs::lines(&services, id, query, &caller).await.map(Json)
}

pub(super) async fn marks(
    State(services): WithServices,
    Extension(caller): Authenticated,
    Id(id): Id,
    Query(query): Query<MarksQuery>,
) -> Result<Json<Page<Mark>>, Error> {
    logs::marks(&services, id, query, &caller).await.map(Json)
}
