//! The route that compares jobs. The first line of its answer has all but the items, and each of those has a line of
//! its own, so that a client can take one at a time.

use axum::Extension;
use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, stream};
use schemars::{Schema, SchemaGenerator, json_schema};
use trainyard_model::access::Caller;
use trainyard_model::api::{CompareRequest, ComparedGroup, Comparison, ErrorBody};

use super::input::{Authenticated, Body, WithServices};
use super::keep_alive::slow_response;
use crate::service::compare::{self, ComparisonRows};
use crate::service::listing::write_json;
use crate::{Error, Services};

/// An answer of more bytes than this is streamed.
const FIRST_CHUNK_BYTES: usize = 4 << 20;
const LATER_CHUNK_BYTES: usize = 256 << 10;

pub(super) async fn jobs(
    State(services): WithServices,
    Extension(caller): Authenticated,
    body: Body,
) -> Result<Response, Error> {
    let request = body.parse()?;
    Ok(slow_response(async move { respond(&services, request, caller).await.into_response() }).await)
}

/// The answer has jobs or groups. A slow one may also be an error.
pub(super) fn answer_schema(schemas: &mut SchemaGenerator) -> Schema {
    let jobs = schemas.subschema_for::<Comparison>();
    let groups = schemas.subschema_for::<Comparison<ComparedGroup>>();
    json_schema!({ "anyOf": [jobs, schemas.subschema_for::<ErrorBody>(), groups] })
}

async fn respond(services: &Services, request: CompareRequest, caller: Caller) -> Result<Response, Error> {
    let (columns, rows) = compare::rank(services, request, caller).await?;
    let mut first_chunk = Vec::new();
    write_json(&mut first_chunk, &columns)?;
    drop(columns);
    // The JSON ends with the empty list of items, which is opened again.
    first_chunk.truncate(first_chunk.len() - "]}".len());

    let headers = [(CONTENT_TYPE, "application/json")];
    let mut writer = RowWriter { rows, has_written: false, is_done: false };
    writer.fill(&mut first_chunk, FIRST_CHUNK_BYTES).await?;
    if writer.is_done {
        return Ok((headers, first_chunk).into_response());
    }
    let later_chunks = stream::try_unfold(writer, async |mut writer| {
        if writer.is_done {
            return Ok::<_, Error>(None);
        }
        let mut chunk = Vec::new();
        writer.fill(&mut chunk, LATER_CHUNK_BYTES).await?;
        Ok(Some((chunk, writer)))
    });
    Ok((headers, axum::body::Body::from_stream(stream::iter([Ok(first_chunk)]).chain(later_chunks))).into_response())
}

struct RowWriter {
    rows: ComparisonRows,
    has_written: bool,
    is_done: bool,
}

impl RowWriter {
    /// Adds rows until `chunk` has at least `bytes`, or else ends the answer.
    async fn fill(&mut self, chunk: &mut Vec<u8>, bytes: usize) -> Result<(), Error> {
        while chunk.len() < bytes {
            let Some(row) = self.rows.next().await? else {
                chunk.extend_from_slice(b"\n]}");
                self.is_done = true;
                return Ok(());
            };
            if self.has_written {
                chunk.push(b',');
            }
            self.has_written = true;
            chunk.push(b'\n');
            write_json(chunk, &row)?;
        }
        // Other requests are served on this thread too.
        tokio::task::yield_now().await;
        Ok(())
    }
}
