//! A typed client for the HTTP API. It needs no more than a single-threaded runtime, which starts fast.

mod admin;
mod agent;
mod content;
mod error;
mod log;
mod socket;
mod transport;
mod url;

use std::path::PathBuf;
use std::sync::Arc;

pub use error::Error;
use futures_util::TryStreamExt;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::{Bytes, Frame, Incoming};
use hyper::http::request::Builder;
use hyper::{Request, Response};
pub use log::LogPart;
use serde::Serialize;
use serde::de::DeserializeOwned;
pub use socket::with_short_path;
use tokio::io::AsyncRead;
use tokio::time::timeout;
use tokio_util::io::ReaderStream;
use trainyard_model::access::{Caller, Token};
use trainyard_model::api::{
    ArtifactsQuery, ChangeRequest, Changed, DaemonStatus, DryRun, EventsQuery, FileQuery, GpuStatus, Job, JobChange,
    JobQuery, JobsQuery, Lines, LinesQuery, LogQuery, MAX_REQUEST, MarksQuery, MetricsQuery, NewSweep, OwnerUsage,
    Page, PointsQuery, RecipeInfo, Submission, Why, header,
};
use trainyard_model::artifact::Artifact;
use trainyard_model::compare::{CompareRequest, Comparison};
use trainyard_model::log::Mark;
use trainyard_model::metrics::{Sample, Series};
use trainyard_model::spec::Edit;
use trainyard_model::{JobId, Selector, Size};
use transport::{Tcp, Transport};
pub use url::Url;

/// The longest `wait` to ask for.
pub const LONG_POLL: trainyard_model::Duration = trainyard_model::Duration::from_secs(30);
/// A daemon that is silent for longer counts as gone.
const PATIENCE: std::time::Duration = std::time::Duration::from_mins(1);
const CHUNK: usize = 256 * 1024;

#[derive(Clone)]
pub struct Client(Arc<Transport>);

/// A body, as it streams in.
pub struct Download(Incoming);

impl Download {
    pub async fn chunk(&mut self) -> Result<Option<Bytes>, Error> {
        let frame = timeout(PATIENCE, self.0.frame()).await.map_err(|_| Error::Interrupted)?;
        Ok(frame.transpose()?.and_then(|frame| frame.into_data().ok()))
    }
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

    fn on(self, request: Builder) -> Builder {
        request.header(header::IDEMPOTENCY_KEY, format!("{:x}", self.0))
    }
}

impl Client {
    pub fn local(socket: PathBuf) -> Self {
        Self(Transport::Socket(socket).into())
    }

    pub fn remote(url: Url, token: Option<Token>) -> Self {
        Self(Transport::Tcp(Tcp { url, token, connections: Vec::new().into() }).into())
    }

    pub async fn whoami(&self) -> Result<Caller, Error> {
        decode(self.get("/v1/whoami", &()).await?).await
    }

    pub async fn submit(&self, submission: &Submission, key: IdempotencyKey) -> Result<Job, Error> {
        self.post(key.on(Request::post("/v1/jobs")), submission).await
    }

    pub async fn submit_sweep(&self, submission: &Submission, key: IdempotencyKey) -> Result<NewSweep, Error> {
        self.post(key.on(Request::post("/v1/sweeps")), submission).await
    }

    pub async fn dry_run(&self, submission: &Submission) -> Result<DryRun, Error> {
        let kind = if submission.draft.is_sweep() { "sweeps" } else { "jobs" };
        self.post(Request::post(format!("/v1/{kind}?dry_run=true")), submission).await
    }

    pub async fn change_jobs(&self, jobs: &[Selector], change: &JobChange) -> Result<Page<Changed>, Error> {
        let edit = if let JobChange::Edit(edit) = change { edit.clone() } else { Edit::default() };
        self.post(Request::post(format!("/v1/jobs/{}", change.verb())), &ChangeRequest { jobs: jobs.to_vec(), edit })
            .await
    }

    pub async fn why(&self, id: JobId) -> Result<Why, Error> {
        decode(self.get(&format!("/v1/jobs/{id}/why"), &()).await?).await
    }

    pub async fn compare(&self, request: &CompareRequest) -> Result<Comparison, Error> {
        self.post_at_length("/v1/compare", request).await
    }

    pub async fn recipes(&self) -> Result<Page<RecipeInfo>, Error> {
        decode(self.get("/v1/recipes", &()).await?).await
    }

    pub async fn usage(&self) -> Result<Page<OwnerUsage>, Error> {
        decode(self.get("/v1/usage", &()).await?).await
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

    pub async fn lines(&self, id: JobId, query: &LinesQuery) -> Result<Lines, Error> {
        decode(self.get(&format!("/v1/jobs/{id}/log/lines"), query).await?).await
    }

    /// As server-sent events.
    pub async fn events(&self, query: &EventsQuery) -> Result<Download, Error> {
        Ok(Download(self.get("/v1/events", query).await?.into_body()))
    }

    /// For another's request, with this client's credentials. Any answer is passed on as it is.
    pub async fn forward(&self, request: Builder, body: Bytes) -> Result<Response<Incoming>, Error> {
        self.0.send(request, Full::new(body).map_err(|never| match never {}).boxed_unsync()).await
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

    pub async fn artifacts(&self, id: JobId, query: &ArtifactsQuery) -> Result<Page<Artifact>, Error> {
        decode(self.get(&format!("/v1/jobs/{id}/artifacts"), query).await?).await
    }

    pub async fn file(&self, id: JobId, query: &FileQuery) -> Result<Download, Error> {
        Ok(Download(self.get(&format!("/v1/jobs/{id}/artifacts/file"), query).await?.into_body()))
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

    /// With no deadline.
    async fn stream(&self, request: Builder, bytes: impl AsyncRead + Send + 'static) -> Result<(), Error> {
        let body = StreamBody::new(ReaderStream::with_capacity(bytes, CHUNK).map_ok(Frame::data)).boxed_unsync();
        accepted(self.0.send(request, body).await?).await.map(drop)
    }

    async fn send(&self, request: Builder, body: Vec<u8>) -> Result<Response<Incoming>, Error> {
        let body = Full::new(Bytes::from(body)).map_err(|never| match never {}).boxed_unsync();
        accepted(timeout(PATIENCE, self.0.send(request, body)).await.map_err(|_| Error::Interrupted)??).await
    }
}

async fn accepted(response: Response<Incoming>) -> Result<Response<Incoming>, Error> {
    if !response.headers().contains_key(header::VERSION) {
        return Err(Error::Foreign(response.status()));
    } else if response.status().is_success() {
        return Ok(response);
    }
    let daemon = version_of(&response);
    Err(Error::refusal(decode(response).await?, daemon))
}

async fn decode<T: DeserializeOwned>(response: Response<Incoming>) -> Result<T, Error> {
    let daemon = version_of(&response);
    let (mut download, mut body) = (Download(response.into_body()), Vec::new());
    while let Some(chunk) = download.chunk().await? {
        body.extend(chunk);
    }
    serde_json::from_slice(&body).map_err(|error| Error::Incompatible { daemon, problem: error.to_string() })
}

fn version_of(response: &Response<Incoming>) -> String {
    header_value(response, header::VERSION).unwrap_or_else(|| "unknown".to_owned())
}

fn header_value<T: std::str::FromStr>(response: &Response<Incoming>, name: &str) -> Option<T> {
    response.headers().get(name)?.to_str().ok()?.parse().ok()
}
