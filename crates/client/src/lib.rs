//! A typed client for the HTTP API. It needs no more than a single-threaded runtime, which starts fast.

mod admin;
mod agent;
mod comparison;
mod content;
mod error;
mod jobs;
mod log;
mod transport;
mod url;

use std::path::PathBuf;
use std::sync::Arc;

pub use comparison::ComparedItems;
pub use error::Error;
use futures_util::TryStreamExt;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::{Bytes, Frame, Incoming};
use hyper::http::request::Builder;
use hyper::{Request, Response};
pub use log::LogPart;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::AsyncRead;
use tokio::time::timeout;
use tokio_util::io::ReaderStream;
use trainyard_model::Size;
use trainyard_model::access::{Caller, Token};
use trainyard_model::api::{
    DaemonStatus, ErrorBody, GpuStatus, MAX_REQUEST, OwnerUsage, Page, RecipeInfo, VERSION, header,
};
use transport::{TcpTransport, Transport};
pub use url::Url;

/// The longest `wait` to ask for.
pub const LONG_POLL: trainyard_model::Duration = trainyard_model::Duration::from_secs(30);
/// A daemon that is silent for longer counts as gone.
const RESPONSE_TIMEOUT: std::time::Duration = std::time::Duration::from_mins(1);
const STREAM_CHUNK_BYTES: usize = 256 * 1024;

#[derive(Clone)]
pub struct Client(Arc<Transport>);

/// A body, as it streams in.
pub struct Download(Incoming);

impl Download {
    pub async fn chunk(&mut self) -> Result<Option<Bytes>, Error> {
        let frame = timeout(RESPONSE_TIMEOUT, self.0.frame()).await.map_err(|_| Error::Interrupted)?;
        Ok(frame.transpose()?.and_then(|frame| frame.into_data().ok()))
    }
}

/// Sending the same submit with the same key again queues nothing more.
#[derive(Clone, Copy, Debug)]
pub struct IdempotencyKey(u128);

impl IdempotencyKey {
    pub fn random() -> std::io::Result<Self> {
        let mut bytes = [0; 16];
        getrandom::fill(&mut bytes).map_err(std::io::Error::other)?;
        Ok(Self(u128::from_ne_bytes(bytes)))
    }

    fn add_to(self, request: Builder) -> Builder {
        request.header(header::IDEMPOTENCY_KEY, format!("{:x}", self.0))
    }
}

impl Client {
    pub fn local(socket: PathBuf) -> Self {
        Self(Transport::Socket(socket).into())
    }

    pub fn remote(url: Url, token: Option<Token>) -> Self {
        Self(Transport::Tcp(TcpTransport { url, token, connections: Vec::new().into() }).into())
    }

    pub async fn whoami(&self) -> Result<Caller, Error> {
        self.read("/v1/whoami", &()).await
    }

    pub async fn recipes(&self) -> Result<Page<RecipeInfo>, Error> {
        self.read("/v1/recipes", &()).await
    }

    pub async fn usage(&self) -> Result<Page<OwnerUsage>, Error> {
        self.read("/v1/usage", &()).await
    }

    /// Sends another's request with this client's credentials. Any answer is passed on as it is.
    pub async fn forward(&self, request: Builder, body: Bytes) -> Result<Response<Incoming>, Error> {
        self.0.send(request, Full::new(body).map_err(|never| match never {}).boxed_unsync()).await
    }

    pub async fn gpus(&self) -> Result<Page<GpuStatus>, Error> {
        self.read("/v1/gpus", &()).await
    }

    pub async fn status(&self) -> Result<DaemonStatus, Error> {
        self.read("/v1/daemon", &()).await
    }

    async fn read<T: DeserializeOwned>(&self, path: &str, query: &impl Serialize) -> Result<T, Error> {
        decode(self.get(path, query).await?).await
    }

    /// Asks for no more of each job than a line of a table shows.
    async fn read_brief<T: DeserializeOwned>(&self, path: &str, query: &impl Serialize) -> Result<T, Error> {
        let request = request_for(path, query)?.header(header::PREFER, header::BRIEF);
        decode(self.send(request, Vec::new()).await?).await
    }

    async fn get(&self, path: &str, query: &impl Serialize) -> Result<Response<Incoming>, Error> {
        self.send(request_for(path, query)?, Vec::new()).await
    }

    async fn post<T: DeserializeOwned>(&self, request: Builder, body: &impl Serialize) -> Result<T, Error> {
        decode(self.send_json(request, body).await?).await
    }

    async fn send_json(&self, request: Builder, body: &impl Serialize) -> Result<Response<Incoming>, Error> {
        let body = serde_json::to_vec(body).map_err(Error::unsendable)?;
        // The server would hang up in mid-request, which looks like a crash.
        if Size(body.len() as u64) > MAX_REQUEST {
            return Err(Error::TooLarge(Size(body.len() as u64)));
        }
        self.send(request.header("content-type", "application/json"), body).await
    }

    /// Posts a request that may take long. Its answer begins with 200 and spaces, and may yet end in an error.
    async fn post_slow<T: DeserializeOwned>(&self, path: &str, body: &impl Serialize) -> Result<T, Error> {
        let answer: serde_json::Value = self.post(Request::post(path), body).await?;
        let unreadable =
            |error: serde_json::Error| Error::Incompatible { daemon: "unknown".into(), problem: error.to_string() };
        if answer.get("error").is_some() {
            return Err(Error::refusal(
                serde_json::from_value::<ErrorBody>(answer).map_err(unreadable)?,
                VERSION.into(),
            ));
        }
        serde_json::from_value(answer).map_err(unreadable)
    }

    /// Sends a body of any length, with no deadline.
    async fn stream(&self, request: Builder, bytes: impl AsyncRead + Send + 'static) -> Result<(), Error> {
        let body =
            StreamBody::new(ReaderStream::with_capacity(bytes, STREAM_CHUNK_BYTES).map_ok(Frame::data)).boxed_unsync();
        check_status(self.0.send(request, body).await?).await.map(drop)
    }

    async fn send(&self, request: Builder, body: Vec<u8>) -> Result<Response<Incoming>, Error> {
        let body = Full::new(Bytes::from(body)).map_err(|never| match never {}).boxed_unsync();
        let response = timeout(RESPONSE_TIMEOUT, self.0.send(request, body)).await.map_err(|_| Error::Interrupted)?;
        check_status(response?).await
    }
}

fn request_for(path: &str, query: &impl Serialize) -> Result<Builder, Error> {
    let query = serde_urlencoded::to_string(query).map_err(Error::unsendable)?;
    Ok(Request::get(format!("{path}?{query}")))
}

async fn check_status(response: Response<Incoming>) -> Result<Response<Incoming>, Error> {
    if !response.headers().contains_key(header::VERSION) {
        return Err(Error::NotTrainyard(response.status()));
    } else if response.status().is_success() {
        return Ok(response);
    }
    let daemon = version_of(&response);
    Err(Error::refusal(decode(response).await?, daemon))
}

async fn decode<T: DeserializeOwned>(response: Response<Incoming>) -> Result<T, Error> {
    let daemon = version_of(&response);
    let mut download = Download(response.into_body());
    let mut body = Vec::new();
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
