//! A comparison as it arrives. Its first line has all but its items, and then each item has a line.

use hyper::Request;
use serde::de::DeserializeOwned;
use trainyard_model::api::{CompareRequest, ComparedItem, Comparison, ErrorBody, VERSION};

use crate::{Client, Download, Error, version_of};

const CLOSING: &[u8] = b"]}";

pub struct ComparedItems {
    download: Download,
    /// The bytes from `start` on have arrived and are yet to be read.
    buffer: Vec<u8>,
    start: usize,
    daemon: String,
    has_groups: bool,
}

impl Client {
    /// Gives the comparison without its items, and a stream of those.
    pub async fn compare(&self, request: &CompareRequest) -> Result<(Comparison, ComparedItems), Error> {
        let response = self.send_json(Request::post("/v1/compare"), request).await?;
        let daemon = version_of(&response);
        let download = Download(response.into_body());
        let has_groups = !request.mean_over.is_empty();
        let mut items = ComparedItems { download, buffer: Vec::new(), start: 0, daemon, has_groups };

        let mut line = items.line().await?;
        // An answer that takes long begins with 200 and spaces, and may yet end in an error.
        if let Ok(refusal) = serde_json::from_slice::<ErrorBody>(&line) {
            return Err(Error::refusal(refusal, VERSION.into()));
        }
        line.extend_from_slice(CLOSING);
        Ok((items.parse(&line)?, items))
    }
}

impl ComparedItems {
    pub async fn next(&mut self) -> Result<Option<ComparedItem>, Error> {
        let line = self.line().await?;
        if line == CLOSING {
            return Ok(None);
        }
        let json = line.strip_suffix(b",").unwrap_or(&line);
        Ok(Some(if self.has_groups {
            ComparedItem::Group(self.parse(json)?)
        } else {
            ComparedItem::Job(self.parse(json)?)
        }))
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
