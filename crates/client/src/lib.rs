//! A typed client for the HTTP API. It needs no more than a single-threaded runtime, which starts fast.

mod error;
mod log;
mod socket;

use std::path::PathBuf;

pub use error::Error;
use http_body_util::{BodyExt, Full};
use hyper::body::{Bytes, Incoming};
use hyper::http::request::Builder;
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
pub use log::LogPart;
use serde::Serialize;
use serde::de::DeserializeOwned;
pub use socket::with_short_path;
use tokio::net::UnixStream;
use tokio::time::timeout;
use trainyard_model::api::{
    Cancellation, DaemonStatus, DryRun, GpuStatus, Job, JobQuery, JobsQuery, LogQuery, MAX_REQUEST, MarksQuery,
    MetricsQuery, Page, PointsQuery, Submission, header,
};
use trainyard_model::artifact::Artifact;
use trainyard_model::log::Mark;
use trainyard_model::metrics::{Sample, Series};
use trainyard_model::{JobId, Selection, Size};

/// The longest `wait` to ask for.
pub const LONG_POLL: trainyard_model::Duration = trainyard_model::Duration::from_secs(30);
/// A daemon that is silent for longer counts as gone.
const PATIENCE: std::time::Duration = std::time::Duration::from_mins(1);

pub struct Client {
    socket: PathBuf,
}

/// Sending the same submit with the same key again queues nothing more.
#[derive(Clone, Copy, Debug)]
pub struct IdempotencyKey(u128);

impl IdempotencyKey {
    pub fn random() -> std::io::Result<Self> {
        let mut bytes = [0; 16];
        getrandom::fill(&mut bytes).map_err(|error| std::io::Error::other(error.to_string()))?;
        Ok(Self(u128::from_ne_bytes(bytes)))
    }
}

impl Client {
    pub fn new(socket: PathBuf) -> Self {
        Self { socket }
    }

    pub async fn submit(&self, submission: &Submission, key: IdempotencyKey) -> Result<Job, Error> {
        self.post(Request::post("/v1/jobs").header(header::IDEMPOTENCY_KEY, format!("{:x}", key.0)), submission).await
    }

    pub async fn dry_run(&self, submission: &Submission) -> Result<DryRun, Error> {
        self.post(Request::post("/v1/jobs?dry_run=true"), submission).await
    }

    pub async fn cancel(&self, selection: &Selection) -> Result<Page<Cancellation>, Error> {
        self.post(Request::post("/v1/jobs/cancel"), selection).await
    }

    pub async fn job(&self, id: JobId, query: &JobQuery) -> Result<Job, Error> {
        decode(self.get(&format!("/v1/jobs/{id}"), query).await?).await
    }

    pub async fn jobs(&self, query: &JobsQuery) -> Result<Page<Job>, Error> {
        decode(self.get("/v1/jobs", &query.to_pairs()).await?).await
    }

    pub async fn log(&self, id: JobId, query: &LogQuery) -> Result<LogPart, Error> {
        LogPart::new(self.get(&format!("/v1/jobs/{id}/log"), query).await?)
    }

    pub async fn marks(&self, id: JobId, query: &MarksQuery) -> Result<Page<Mark>, Error> {
        decode(self.get(&format!("/v1/jobs/{id}/log/times"), query).await?).await
    }

    pub async fn metrics(&self, id: JobId, query: &MetricsQuery) -> Result<Page<Series>, Error> {
        decode(self.get(&format!("/v1/jobs/{id}/metrics"), query).await?).await
    }

    pub async fn points(&self, id: JobId, query: &PointsQuery) -> Result<Page<Sample>, Error> {
        decode(self.get(&format!("/v1/jobs/{id}/metrics/points"), query).await?).await
    }

    pub async fn artifacts(&self, id: JobId) -> Result<Page<Artifact>, Error> {
        decode(self.get(&format!("/v1/jobs/{id}/artifacts"), &()).await?).await
    }

    pub async fn gpus(&self) -> Result<Page<GpuStatus>, Error> {
        decode(self.get("/v1/gpus", &()).await?).await
    }

    pub async fn status(&self) -> Result<DaemonStatus, Error> {
        decode(self.get("/v1/daemon", &()).await?).await
    }

    async fn get(&self, path: &str, query: &impl Serialize) -> Result<Response<Incoming>, Error> {
        let query = serde_urlencoded::to_string(query).map_err(Error::unsendable)?;
        self.send(Request::get(format!("{path}?{query}")), Vec::new()).await
    }

    async fn post<T: DeserializeOwned>(&self, request: Builder, body: &impl Serialize) -> Result<T, Error> {
        let body = serde_json::to_vec(body).map_err(Error::unsendable)?;
        // The server would hang up in mid-request, which looks like a crash.
        if Size(body.len() as u64) > MAX_REQUEST {
            return Err(Error::TooLarge(Size(body.len() as u64)));
        }
        decode(self.send(request.header("content-type", "application/json"), body).await?).await
    }

    /// A connection per request: on a Unix socket that costs microseconds, and none can go stale.
    async fn send(&self, request: Builder, body: Vec<u8>) -> Result<Response<Incoming>, Error> {
        let request =
            request.header("host", "localhost").body(Full::new(Bytes::from(body))).map_err(Error::unsendable)?;
        let connect = async |path| UnixStream::connect(path).await;
        let stream =
            with_short_path(&self.socket, connect).await.map_err(|error| Error::connecting(&self.socket, error))?;
        let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
        tokio::spawn(connection);
        let response = timeout(PATIENCE, sender.send_request(request)).await.map_err(|_| Error::Interrupted)??;
        if response.status().is_success() {
            return Ok(response);
        }
        let daemon = version_of(&response);
        Err(Error::refusal(decode(response).await?, daemon))
    }
}

async fn decode<T: DeserializeOwned>(response: Response<Incoming>) -> Result<T, Error> {
    let daemon = version_of(&response);
    let body = response.into_body().collect().await?.to_bytes();
    serde_json::from_slice(&body).map_err(|error| Error::Incompatible { daemon, problem: error.to_string() })
}

fn version_of(response: &Response<Incoming>) -> String {
    header_value(response, header::VERSION).unwrap_or_else(|| "unknown".to_owned())
}

fn header_value<T: std::str::FromStr>(response: &Response<Incoming>, name: &str) -> Option<T> {
    response.headers().get(name)?.to_str().ok()?.parse().ok()
}
