//! Answers that may take hours. Spaces before the JSON keep clients and proxies from giving up.

use std::convert::Infallible;
use std::time::Duration;

use axum::Json;
use axum::body::{Body, Bytes, to_bytes};
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use serde::Serialize;
use tokio::time::timeout;

use crate::Error;

const SIGN_OF_LIFE: Duration = Duration::from_secs(10);

/// A quick answer is an ordinary one. A slow one has the status 200, even if it ends in an error.
pub(super) async fn at_length<T: Serialize>(work: impl Future<Output = Result<T, Error>> + Send + 'static) -> Response {
    let mut answer = Box::pin(async { work.await.map(Json).into_response() });
    if let Ok(response) = timeout(SIGN_OF_LIFE, &mut answer).await {
        return response;
    }
    let chunks = futures_util::stream::unfold(Some(answer), async |answer| {
        let mut answer = answer?;
        Some(match timeout(SIGN_OF_LIFE, &mut answer).await {
            Ok(response) => (Ok::<_, Infallible>(to_bytes(response.into_body(), usize::MAX).await.ok()?), None),
            Err(_) => (Ok(Bytes::from_static(b" ")), Some(answer)),
        })
    });
    ([(CONTENT_TYPE, "application/json")], Body::from_stream(chunks)).into_response()
}
