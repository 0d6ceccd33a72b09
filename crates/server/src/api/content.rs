//! The routes of stored content on its way in and out, and of data sets.

use std::io::{self, BufReader, BufWriter, ErrorKind, Read, Write};

use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use futures_util::{StreamExt, TryStreamExt};
use tokio_util::io::{ReaderStream, StreamReader, SyncIoBridge};
use trainyard_content::ContentStore;
use trainyard_model::api::Page;
use trainyard_model::content::{DataRef, DataSet, Digests, MAX_DIGESTS, MissingObjects};

use super::input::{Authenticated, Body, Id, WithServices};
use super::keep_alive::slow_json;
use crate::Error;
use crate::content::store_error;
use crate::engine::data_sets;
use crate::service::content::{self, JobContent};

const PACK_BUFFER_BYTES: usize = 256 * 1024;

pub(super) async fn missing(
    State(services): WithServices,
    Extension(caller): Authenticated,
    body: Body,
) -> Result<Json<Digests>, Error> {
    let Digests { digests } = body.parse()?;
    let digests = services.content.with_store(&caller.user, move |store| store.missing(&digests)).await?;
    Ok(Json(Digests { digests }))
}

pub(super) async fn receive(
    State(services): WithServices,
    Extension(caller): Authenticated,
    request: Request,
) -> Result<StatusCode, Error> {
    let pack = SyncIoBridge::new(StreamReader::new(request.into_body().into_data_stream().map_err(io::Error::other)));
    match services.content.with_store(&caller.user, move |store| receive_pack(&store, pack)).await? {
        Ok(()) => Ok(StatusCode::NO_CONTENT),
        Err(error) if matches!(error.kind(), ErrorKind::InvalidData | ErrorKind::UnexpectedEof) => {
            Err(Error::Malformed(format!("cannot read the pack: {error}")))
        }
        Err(error) => Err(store_error(error)),
    }
}

fn receive_pack(store: &ContentStore, pack: impl Read) -> io::Result<()> {
    let mut pack = BufReader::with_capacity(PACK_BUFFER_BYTES, pack);
    loop {
        match store.receive(&mut pack, MAX_DIGESTS, true) {
            Ok(MAX_DIGESTS) => {}
            Ok(_) => return Ok(()),
            Err(error) => {
                // To hang up on a client that is still sending would hide the first error from it.
                let _ = io::copy(&mut pack, &mut io::sink());
                return Err(error);
            }
        }
    }
}

pub(super) async fn send(
    State(services): WithServices,
    Extension(caller): Authenticated,
    Id(id): Id,
    body: Body,
) -> Result<Response, Error> {
    let content = JobContent::open(&services, id, &caller).await?;
    let missing: MissingObjects = body.parse()?;
    let digests = missing.digests.clone();
    let store = content.store_with(&services, missing, &caller).await?;

    let (writer, reader) = tokio::io::duplex(PACK_BUFFER_BYTES);
    let mut pack = BufWriter::with_capacity(PACK_BUFFER_BYTES, SyncIoBridge::new(writer));
    let sending = tokio::task::spawn_blocking(move || {
        for digest in digests {
            store.send(digest, &mut pack)?;
        }
        pack.flush()
    });
    // An error breaks the connection, so that the pack does not pass for a whole one.
    let failure = futures_util::stream::once(sending).filter_map(async |sent| sent.ok()?.err().map(Err));
    let body = axum::body::Body::from_stream(ReaderStream::with_capacity(reader, PACK_BUFFER_BYTES).chain(failure));
    Ok(([(CONTENT_TYPE, "application/octet-stream")], body).into_response())
}

pub(super) async fn list_data_sets(
    State(services): WithServices,
    Extension(caller): Authenticated,
) -> Result<Json<Page<DataSet>>, Error> {
    let sets = services.server.read(move |view| data_sets::list(view.store(), &caller)).await?;
    Ok(Json(Page::whole(sets)))
}

pub(super) async fn add_data_set(
    State(services): WithServices,
    Extension(caller): Authenticated,
    body: Body,
) -> Result<Response, Error> {
    let new = body.parse()?;
    Ok(slow_json(async move { content::add_data_set(&services, new, caller.user).await }).await)
}

pub(super) async fn remove_data_set(
    State(services): WithServices,
    Extension(caller): Authenticated,
    Id(wanted): Id<DataRef>,
) -> Result<Json<Page<DataSet>>, Error> {
    let removed =
        services.server.write(move |engine, _| data_sets::remove(engine.store_mut(), &wanted, &caller)).await?;
    Ok(Json(Page::whole(removed)))
}
