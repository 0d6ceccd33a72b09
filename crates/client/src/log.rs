//! The answer to a request for a log.

use hyper::Response;
use hyper::body::{Bytes, Incoming};
use trainyard_model::AttemptId;
use trainyard_model::api::header;

use crate::{Download, Error, header_value, version_of};

/// A stretch of one attempt's log, as it streams in.
pub struct LogPart {
    pub attempt: u32,
    /// This is `None` for an attempt that is yet to come.
    pub attempt_id: Option<AttemptId>,
    /// The offset of the next byte that [`LogPart::chunk`] gives.
    pub offset: u64,
    /// The log ends where this part does.
    pub complete: bool,
    body: Download,
}

impl LogPart {
    pub(crate) fn new(response: Response<Incoming>) -> Result<Self, Error> {
        let missing = || Error::Incompatible { daemon: version_of(&response), problem: "a log lacks a header".into() };
        Ok(Self {
            attempt: header_value(&response, header::ATTEMPT).ok_or_else(missing)?,
            attempt_id: header_value(&response, header::ATTEMPT_ID),
            offset: header_value(&response, header::OFFSET).ok_or_else(missing)?,
            complete: header_value(&response, header::COMPLETE).ok_or_else(missing)?,
            body: Download(response.into_body()),
        })
    }

    pub async fn chunk(&mut self) -> Result<Option<Bytes>, Error> {
        let chunk = self.body.chunk().await?;
        self.offset += chunk.as_ref().map_or(0, |chunk| chunk.len() as u64);
        Ok(chunk)
    }
}
