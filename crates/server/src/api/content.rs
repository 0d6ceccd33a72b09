//! Stored content on its way in and out, and data sets.

use std::collections::HashSet;
use std::io::{self, BufReader, BufWriter, ErrorKind, Write};
use std::time::SystemTime;

use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use futures_util::{StreamExt, TryStreamExt};
use tokio_util::io::{ReaderStream, StreamReader, SyncIoBridge};
use trainyard_content::Store;
use trainyard_model::access::Role;
use trainyard_model::api::Page;
use trainyard_model::content::{DataRef, DataSet, Digests, MAX_DIGESTS, MAX_ENTRIES, NewDataSet, Want};

use super::Shared;
use super::access::Who;
use super::input::{Body, Id};
use super::patience::at_length;
use crate::Error;
use crate::content::failed;

const CHUNK: usize = 256 * 1024;

pub(super) async fn missing(State(api): Shared, Extension(caller): Who, body: Body) -> Result<Json<Digests>, Error> {
    let Digests { digests } = body.parse()?;
    api.content.with(&caller.user, move |store| Json(Digests { digests: store.missing(&digests) })).await
}

pub(super) async fn receive(State(api): Shared, Extension(caller): Who, request: Request) -> Result<StatusCode, Error> {
    let pack = SyncIoBridge::new(StreamReader::new(request.into_body().into_data_stream().map_err(io::Error::other)));
    let receive = move |store: Store| {
        let mut pack = BufReader::with_capacity(CHUNK, pack);
        let mut receive_all = || {
            while store.receive(&mut pack, MAX_DIGESTS, true)? == MAX_DIGESTS {}
            io::Result::Ok(())
        };
        // To hang up on a client that is still sending would hide the reason from it.
        receive_all().inspect_err(|_| drop(io::copy(&mut pack, &mut io::sink())))
    };
    match api.content.with(&caller.user, receive).await? {
        Ok(()) => Ok(StatusCode::NO_CONTENT),
        Err(error) if [ErrorKind::InvalidData, ErrorKind::UnexpectedEof].contains(&error.kind()) => {
            Err(Error::Malformed(format!("cannot read the pack: {error}")))
        }
        Err(error) => Err(failed(&error)),
    }
}

/// A node gets what is in the trees of a job that is preparing there, and nothing else.
pub(super) async fn send(
    State(api): Shared,
    Extension(caller): Who,
    Id(id): Id,
    body: Body,
) -> Result<Response, Error> {
    let (spec, job) =
        api.server.read(move |engine| engine.entry(id).and_then(|it| Ok((engine.spec(&it.job)?, it.job)))).await?;
    let is_there = job.active_lead().is_some_and(|it| it.node.0 == caller.user && it.start().is_none());
    if !(caller.may_read(&job.owner) || (caller.role == Role::Node && is_there)) {
        return Err(Error::not_yours(id, &job.owner));
    }
    let want: Want = body.parse()?;
    // Nobody chose what goes into a record, so it must not open a file to a viewer or to a limited token.
    if caller.role != Role::Node
        && caller.token.is_some()
        && spec.provenance.record.is_some_and(|it| it.tree.sha256 == want.tree)
    {
        return Err(Error::Forbidden("a job's recorded code is only for the node that runs it".to_owned()));
    }
    let what = match spec.data.iter().find(|set| set.digest() == Some(want.tree)) {
        Some(set) => format!("data {}; `trainyard data add` mends that", set.name),
        None if spec.trees().any(|tree| tree == want.tree) => {
            "its code; submitting the same code mends that".to_owned()
        }
        None => return Err(Error::NotFound(format!("job {id} has no tree {}", want.tree))),
    };
    let digests = want.digests.clone();
    if !api.content.with(&job.owner, move |store| holds(&store, &want)).await?.map_err(|error| failed(&error))? {
        return Err(Error::NotFound(format!("the server's store has lost a part of {what}")));
    }

    let (store, (pack, reader)) = (api.content.store(&job.owner), tokio::io::duplex(CHUNK));
    let mut pack = BufWriter::with_capacity(CHUNK, SyncIoBridge::new(pack));
    let sent = tokio::task::spawn_blocking(move || {
        digests.into_iter().try_for_each(|digest| store.send(digest, &mut pack)).and_then(|()| pack.flush())
    });
    // An error breaks the connection, so that the pack does not pass for a whole one.
    let failure = futures_util::stream::once(sent).filter_map(async |sent| sent.ok()?.err().map(Err));
    let body = axum::body::Body::from_stream(ReaderStream::with_capacity(reader, CHUNK).chain(failure));
    Ok(([(CONTENT_TYPE, "application/octet-stream")], body).into_response())
}

fn holds(store: &Store, Want { tree, digests }: &Want) -> io::Result<bool> {
    let mut unseen: HashSet<_> = digests.iter().filter(|&digest| digest != tree).collect();
    let walked = store.walk(*tree, &mut |_, entry| {
        entry.object().map(|digest| unseen.remove(&digest));
        Ok(!unseen.is_empty())
    });
    match walked {
        Err(error) if [ErrorKind::NotFound, ErrorKind::InvalidData].contains(&error.kind()) => Ok(false),
        walked => walked.map(|()| unseen.is_empty() && store.missing(digests).is_empty()),
    }
}

pub(super) async fn list(State(api): Shared, Extension(caller): Who) -> Result<Json<Page<DataSet>>, Error> {
    api.server.read(move |engine| engine.data_sets(&caller)).await.map(Page::whole).map(Json)
}

pub(super) async fn add(State(api): Shared, Extension(caller): Who, body: Body) -> Result<Response, Error> {
    let NewDataSet { name, sha256, source } = body.parse()?;
    let add = async move {
        let _unswept = api.content.keep(&caller.user).await;
        let tree = api.content.accept(&caller.user, sha256, MAX_ENTRIES, "sha256").await?;
        let (source, added_at) = (format!("{source:.1000}"), SystemTime::now().into());
        let set = DataSet { name, owner: caller.user, tree, source, added_at };
        api.server.write(|engine, _| engine.add_data_set(set), |_, set| Ok(set)).await
    };
    Ok(at_length(add).await)
}

pub(super) async fn remove(
    State(api): Shared,
    Extension(caller): Who,
    Id(set): Id<DataRef>,
) -> Result<Json<Page<DataSet>>, Error> {
    api.server
        .write(move |engine, _| engine.remove_data_sets(&set, &caller), |_, sets| Ok(Json(Page::whole(sets))))
        .await
}
