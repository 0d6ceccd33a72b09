//! Requests to webhooks and trackers.

use std::time::Duration;

use reqwest::header::RETRY_AFTER;
use reqwest::{Client, RequestBuilder, StatusCode, Url};

const OUTBOUND_CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const OUTBOUND_ANSWER_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_RETRY_AFTER: Duration = Duration::from_hours(1);
const MAX_ANSWER_BYTES: usize = 1 << 20;

/// Why a request was not carried out. The text quotes no URL, which may be a secret.
#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum SendError {
    /// The same request may work later.
    #[error("{0}")]
    Unavailable(String),
    /// The other side has asked for no request within this time.
    #[error("it asked for a pause of {0:?}")]
    Throttled(Duration),
    /// The request could not be made for this one job or message.
    #[error("{0}")]
    NotPossible(String),
    #[error("it answered {0}")]
    Refused(StatusCode, Vec<u8>),
}

/// The client follows no redirect, which would take credentials along.
pub(crate) async fn client_for(url: &Url) -> Result<Client, SendError> {
    let is_loopback = |host: &str| {
        host == "localhost"
            || host.trim_matches(['[', ']']).parse().is_ok_and(|address: std::net::IpAddr| address.is_loopback())
    };
    let mut builder = Client::builder().redirect(reqwest::redirect::Policy::none());
    if url.host_str().is_some_and(is_loopback) {
        builder = builder.no_proxy();
    }
    if url.scheme() == "http" {
        builder = builder.tls_certs_only([]);
    }
    trainyard_tls::install_provider();
    // Building a client reads the system's certificates from disk.
    let build = || {
        builder
            .connect_timeout(OUTBOUND_CONNECT_TIMEOUT)
            .timeout(OUTBOUND_ANSWER_TIMEOUT)
            .pool_max_idle_per_host(1)
            .build()
    };
    let client = tokio::task::spawn_blocking(build).await.map_err(|error| SendError::Unavailable(error.to_string()))?;
    client.map_err(unavailable)
}

/// Returns the body of a successful answer.
pub(crate) async fn send(request: RequestBuilder) -> Result<Vec<u8>, SendError> {
    exchange(request).await?.into_body()
}

pub(crate) struct HttpAnswer {
    pub(crate) status: StatusCode,
    pub(crate) body: Vec<u8>,
    /// The `Retry-After` header, in seconds.
    retry_after: Option<u64>,
}

/// Returns the answer, whatever its status.
pub(crate) async fn exchange(request: RequestBuilder) -> Result<HttpAnswer, SendError> {
    let mut response = request.send().await.map_err(unavailable)?;
    let mut body = Vec::new();
    while body.len() < MAX_ANSWER_BYTES
        && let Some(chunk) = response.chunk().await.map_err(unavailable)?
    {
        body.extend(chunk);
    }
    let retry_after = response.headers().get(RETRY_AFTER).and_then(|seconds| seconds.to_str().ok()?.parse().ok());
    Ok(HttpAnswer { status: response.status(), body, retry_after })
}

impl HttpAnswer {
    pub(crate) fn into_body(self) -> Result<Vec<u8>, SendError> {
        match (self.status, self.retry_after) {
            (status, _) if status.is_success() => Ok(self.body),
            (StatusCode::TOO_MANY_REQUESTS, Some(seconds)) => {
                Err(SendError::Throttled(Duration::from_secs(seconds).min(MAX_RETRY_AFTER)))
            }
            (status, _)
                if status.is_server_error()
                    || matches!(status, StatusCode::REQUEST_TIMEOUT | StatusCode::TOO_MANY_REQUESTS) =>
            {
                Err(SendError::Unavailable(format!("it answered {status}")))
            }
            (status, _) => Err(SendError::Refused(status, self.body)),
        }
    }
}

/// Keeps only the innermost cause, which is the one that says what went wrong.
fn unavailable(error: reqwest::Error) -> SendError {
    let error: &dyn std::error::Error = &error.without_url();
    let cause = std::iter::successors(Some(error), |error| error.source()).last();
    SendError::Unavailable(cause.unwrap_or(error).to_string())
}

/// Pauses that double, from a second up to [`Self::LONGEST`].
pub(crate) struct Backoff(Duration);

impl Backoff {
    const LONGEST: Duration = Duration::from_secs(20);

    pub(crate) fn new() -> Self {
        Self(Duration::from_secs(1))
    }

    pub(crate) async fn wait(&mut self) {
        tokio::time::sleep(self.0).await;
        self.0 = Self::LONGEST.min(self.0 * 2);
    }
}
