//! The routes of the files that a job has written.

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
use tokio_util::io::ReaderStream;
use trainyard_model::api::{ApiErrorKind, ArtifactsQuery, FileQuery, Page};
use trainyard_model::artifact::{Artifact, RestQuery, picture_type};

use super::errors;
use super::input::{Authenticated, Id, Query, WithServices};
use crate::Error;
use crate::service::artifacts::{self, RemoteFile};

const ESCAPED_IN_FILE_NAME: &AsciiSet = &NON_ALPHANUMERIC.remove(b'.').remove(b'-').remove(b'_');
const DOWNLOAD_CHUNK_BYTES: usize = 256 * 1024;

pub(super) async fn list(
    State(services): WithServices,
    Extension(caller): Authenticated,
    Id(id): Id,
    Query(query): Query<ArtifactsQuery>,
) -> Result<Json<Page<Artifact>>, Error> {
    let job = services.readable_job(id, &caller).await?;
    artifacts::list(&services, &job, query.live).await.map(Json)
}

pub(super) async fn list_rest(
    State(services): WithServices,
    Extension(caller): Authenticated,
    Id(id): Id,
    Query(RestQuery { after, live }): Query<RestQuery>,
) -> Result<Json<Page<Artifact>>, Error> {
    let job = services.readable_job(id, &caller).await?;
    Ok(Json(Page::whole(artifacts::list_rest(&services, &job, after, live).await?)))
}

pub(super) async fn download(
    State(services): WithServices,
    Extension(caller): Authenticated,
    Id(id): Id,
    Query(FileQuery { path, offset }): Query<FileQuery>,
    headers: HeaderMap,
) -> Result<Response, Error> {
    let server = &services.server;
    let job = services.readable_job(id, &caller).await?;
    let file = RemoteFile::locate(&services, &job, path).await?;
    let etag = file.sha256.as_ref().map(|hash| format!("\"{hash}\""));
    let range = requested_range(&headers, etag.as_deref()).filter(|_| offset == 0);
    let size = if range.is_some() { file.size(server).await? } else { 0 };

    let (status, content_range, bytes) = match range.map(|range| HttpRange::parse(range, size)) {
        Some(Ok(ranges)) if let [HttpRange { start, length: length @ 1.. }] = ranges[..] => {
            let mut bytes = file.read(server, start, Some(length)).await?;
            bytes.set_limit(bytes.limit().min(length));
            (StatusCode::PARTIAL_CONTENT, Some(format!("bytes {start}-{}/{size}", start + length - 1)), bytes)
        }
        Some(Err(HttpRangeParseError::NoOverlap)) => {
            let refusal = errors::response(
                StatusCode::RANGE_NOT_SATISFIABLE,
                ApiErrorKind::Range,
                &format!("the file has {size} bytes"),
            );
            return Ok(([(CONTENT_RANGE, format!("bytes */{size}"))], refusal).into_response());
        }
        // Several ranges, or one that cannot be read, get the whole file.
        _ => (StatusCode::OK, None, file.read(server, offset, None).await?),
    };
    let name = percent_encode(file.path.file_name().unwrap_or_default().as_encoded_bytes(), ESCAPED_IN_FILE_NAME);
    let mut headers = vec![
        (CONTENT_TYPE, picture_type(&file.path).unwrap_or("application/octet-stream").to_owned()),
        (CONTENT_LENGTH, bytes.limit().to_string()),
        (CONTENT_DISPOSITION, format!("attachment; filename*=UTF-8''{name}")),
        (ACCEPT_RANGES, "bytes".to_owned()),
    ];
    headers.extend(content_range.map(|range| (CONTENT_RANGE, range)));
    headers.extend(etag.map(|etag| (ETAG, etag)));
    let body = Body::from_stream(ReaderStream::with_capacity(bytes, DOWNLOAD_CHUNK_BYTES));
    Ok((status, AppendHeaders(headers), body).into_response())
}

/// Returns the `Range` header, unless `If-Range` shows that the client has a part of another version of the file.
fn requested_range<'a>(headers: &'a HeaderMap, etag: Option<&str>) -> Option<&'a str> {
    if headers.get(IF_RANGE).is_some_and(|known| etag.is_none_or(|etag| known != etag)) {
        return None;
    }
    headers.get(RANGE)?.to_str().ok()
}
