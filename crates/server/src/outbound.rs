//! Requests to webhooks and trackers.

use std::time::Duration;

use reqwest::header::RETRY_AFTER;
use reqwest::{Client, RequestBuilder, StatusCode, Url};

const CONNECT_LIMIT: Duration = Duration::from_secs(10);
const ANSWER_LIMIT: Duration = Duration::from_secs(30);
const LONGEST_THROTTLE: Duration = Duration::from_hours(1);
const MAX_ANSWER: usize = 1 << 20;

/// Why a request was not carried out. It quotes no URL, which may be a secret.
#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum Setback {
    /// The same request may work later.
    #[error("{0}")]
    Away(String),
    /// It has asked us not to come again for so long.
    #[error("it asked for a pause of {0:?}")]
    Throttled(Duration),
    /// It could not be made for this one job or message.
    #[error("{0}")]
    Unready(String),
    #[error("it answered {0}")]
    Refused(StatusCode, Vec<u8>),
}

/// It follows no redirect, which would take credentials along.
pub(crate) async fn client_for(url: &Url) -> Result<Client, Setback> {
    let is_loopback = |host: &str| {
        host == "localhost" || host.trim_matches(['[', ']']).parse().is_ok_and(|it: std::net::IpAddr| it.is_loopback())
    };
    let mut builder = Client::builder().redirect(reqwest::redirect::Policy::none());
    if url.host_str().is_some_and(is_loopback) {
        builder = builder.no_proxy();
    }
    if url.scheme() == "http" {
        builder = builder.tls_certs_only([]);
    }
    trainyard_tls::install_provider();
    // It reads the system's certificates.
    let build = || builder.connect_timeout(CONNECT_LIMIT).timeout(ANSWER_LIMIT).pool_max_idle_per_host(1).build();
    let client = tokio::task::spawn_blocking(build).await.map_err(|error| Setback::Away(error.to_string()))?;
    client.map_err(away)
}

/// Gives the answer's body.
pub(crate) async fn send(request: RequestBuilder) -> Result<Vec<u8>, Setback> {
    exchange(request).await?.into_body()
}

pub(crate) struct Answer {
    pub(crate) status: StatusCode,
    pub(crate) body: Vec<u8>,
    /// In seconds.
    retry_after: Option<u64>,
}

/// Gives the answer, whatever its status.
pub(crate) async fn exchange(request: RequestBuilder) -> Result<Answer, Setback> {
    let (mut response, mut body) = (request.send().await.map_err(away)?, Vec::new());
    while body.len() < MAX_ANSWER
        && let Some(chunk) = response.chunk().await.map_err(away)?
    {
        body.extend(chunk);
    }
    let retry_after = response.headers().get(RETRY_AFTER).and_then(|seconds| seconds.to_str().ok()?.parse().ok());
    Ok(Answer { status: response.status(), body, retry_after })
}

impl Answer {
    pub(crate) fn into_body(self) -> Result<Vec<u8>, Setback> {
        match (self.status, self.retry_after) {
            (status, _) if status.is_success() => Ok(self.body),
            (StatusCode::TOO_MANY_REQUESTS, Some(seconds)) => {
                Err(Setback::Throttled(Duration::from_secs(seconds).min(LONGEST_THROTTLE)))
            }
            (status, _) if status.is_server_error() || [408, 429].contains(&status.as_u16()) => {
                Err(Setback::Away(format!("it answered {status}")))
            }
            (status, _) => Err(Setback::Refused(status, self.body)),
        }
    }
}

fn away(error: reqwest::Error) -> Setback {
    let error: &dyn std::error::Error = &error.without_url();
    let cause = std::iter::successors(Some(error), |error| error.source()).last();
    Setback::Away(cause.unwrap_or(error).to_string())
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
