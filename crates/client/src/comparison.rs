//! A comparison as it arrives. Its first line has all but its items, and then each item has a line.

use hyper::Request;
use serde::de::DeserializeOwned;
use trainyard_model::api::{CompareRequest, ComparedJob, Comparison, ErrorBody, VERSION};

use crate::{Client, Download, Error, version_of};

const CLOSING: &[u8] = b"]}";

pub struct ComparedJobs {
    download: Download,
    /// The bytes from `start` on have arrived and are yet to be read.
    buffer: Vec<u8>,
    start: usize,
    daemon: String,
    /// All items, if they came on the first line.
    whole: Option<std::vec::IntoIter<ComparedJob>>,
}

impl Client {
    /// Gives the comparison without its items, and a stream of those.
    pub async fn compare(&self, request: &CompareRequest) -> Result<(Comparison, ComparedJobs), Error> {
        let response = self.send_json(Request::post("/v1/compare"), request).await?;
        let daemon = version_of(&response);
        let download = Download(response.into_body());
        let mut compared_jobs = ComparedJobs { download, buffer: Vec::new(), start: 0, daemon, whole: None };

        let mut line = compared_jobs.line().await?;
        // An answer that takes long begins with 200 and spaces, and may yet end in an error.
        if let Ok(refusal) = serde_json::from_slice::<ErrorBody>(&line) {
            return Err(Error::refusal(refusal, VERSION.into()));
        }
        let is_open = line.ends_with(b"[");
        if is_open {
            line.extend_from_slice(CLOSING);
        }
        let mut comparison: Comparison = compared_jobs.parse(&line)?;
        if !is_open {
            compared_jobs.whole = Some(std::mem::take(&mut comparison.items).into_iter());
        }
        Ok((comparison, compared_jobs))
    }
}

impl ComparedJobs {
    pub async fn next(&mut self) -> Result<Option<ComparedJob>, Error> {
        if let Some(whole) = &mut self.whole {
            return Ok(whole.next());
        }
        let line = self.line().await?;
        if line == CLOSING {
            return Ok(None);
        }
        self.parse(line.strip_suffix(b",").unwrap_or(&line)).map(Some)
    }

    async fn line(&mut self) -> Result<Vec<u8>, Error> {
        let mut line = Vec::new();
        loop {
            let rest = &self.buffer[self.start..];
            if let Some(length) = rest.iter().position(|&byte| byte == b'\n') {
                line.extend_from_slice(&rest[..length]);
                self.start += length + 1;
                return Ok(line);
            }
            line.extend_from_slice(rest);
            self.buffer.clear();
            self.start = 0;
            match self.download.chunk().await? {
                Some(chunk) => self.buffer.extend_from_slice(&chunk),
                None if line.is_empty() => return Err(Error::Interrupted),
                None => return Ok(line),
            }
        }
    }

    fn parse<T: DeserializeOwned>(&self, json: &[u8]) -> Result<T, Error> {
        let unreadable =
            |error: serde_json::Error| Error::Incompatible { daemon: self.daemon.clone(), problem: error.to_string() };
        serde_json::from_slice(json).map_err(unreadable)
    }
}
