//! Answers that may take hours. Spaces before the JSON keep clients and proxies from giving up.

use std::time::Duration;

use axum::Json;
use axum::body::Body;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use futures_util::StreamExt;
use serde::Serialize;
use tokio::time::timeout;

use crate::Error;

const PADDING_INTERVAL: Duration = Duration::from_secs(10);

pub(super) async fn slow_json<T: Serialize>(work: impl Future<Output = Result<T, Error>> + Send + 'static) -> Response {
    let work = Box::pin(work);
    slow_response(async { work.await.map(Json).into_response() }).await
}

/// A quick answer is an ordinary one. A slow one has the status 200, even if it ends in an error.
pub(super) async fn slow_response(answer: impl Future<Output = Response> + Send + 'static) -> Response {
    let mut answer = Box::pin(answer);
    if let Ok(response) = timeout(PADDING_INTERVAL, &mut answer).await {
        return response;
    }
    let parts = futures_util::stream::unfold(Some(answer), async |answer| {
        let mut answer = answer?;
        Some(match timeout(PADDING_INTERVAL, &mut answer).await {
            Ok(response) => (response.into_body(), None),
            Err(_) => (Body::from(" "), Some(answer)),
        })
    });
    ([(CONTENT_TYPE, "application/json")], Body::from_stream(parts.flat_map(Body::into_data_stream))).into_response()
}
