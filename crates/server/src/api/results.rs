//! A job's metrics and artifacts.

use std::io;

use axum::Json;
use axum::extract::State;
use trainyard_model::api::{MetricsQuery, Page, PointsQuery};
use trainyard_model::artifact::{self, Artifact, Inventory};
use trainyard_model::metrics::{Sample, Series};
use trainyard_model::{AttemptId, JobId};

use super::input::{Id, Query};
use super::{Api, Shared};
use crate::metrics::Catalogue;
use crate::{Error, Logs};

const DEFAULT_POINTS: u32 = 200;
const MAX_THINNED: u32 = 2000;
const POINTS_PAGE: u64 = 20_000;

/// Gives `read` the job's attempts, off the thread that serves requests.
async fn with_attempts<T: Send + 'static>(
    api: &Api,
    id: JobId,
    read: impl FnOnce(Logs, Vec<AttemptId>) -> io::Result<T> + Send + 'static,
) -> Result<Json<T>, Error> {
    let job = api.server.read(move |engine| engine.entry(id)).await?.job;
    let (logs, attempts) = (api.logs.clone(), job.attempts().iter().map(|attempt| attempt.id).collect());
    let result = tokio::task::spawn_blocking(move || read(logs, attempts)).await.map_err(|_| Error::Stopping)?;
    result.map(Json).map_err(|error| Error::Storage(format!("cannot read the files of job {id}: {error}")))
}

pub(super) async fn metrics(
    State(api): Shared,
    Id(id): Id,
    Query(query): Query<MetricsQuery>,
) -> Result<Json<Page<Series>>, Error> {
    let points = query.points.unwrap_or(DEFAULT_POINTS).min(MAX_THINNED);
    with_attempts(&api, id, move |logs, attempts| {
        let catalogue = Catalogue::read(logs, &attempts)?;
        let names = catalogue.names().filter(|name| query.name.as_ref().is_none_or(|wanted| wanted == *name));
        let series =
            names.filter_map(|name| catalogue.open(name).and_then(|parts| parts.summarise(name, points)).transpose());
        series.collect::<io::Result<_>>().map(Page::whole)
    })
    .await
}

pub(super) async fn points(
    State(api): Shared,
    Id(id): Id,
    Query(query): Query<PointsQuery>,
) -> Result<Json<Page<Sample>>, Error> {
    with_attempts(&api, id, move |logs, attempts| {
        let (parts, mut items) = (Catalogue::read(logs, &attempts)?.open(&query.name)?, Vec::new());
        parts.scan(query.after, POINTS_PAGE, |sample| items.push(sample))?;
        Ok(Page {
            items,
            next: Some(query.after.saturating_add(POINTS_PAGE)).filter(|&next| next < parts.count()),
            more: None,
        })
    })
    .await
}

/// Each attempt lists all that the job has written, so the latest list is the one.
pub(super) async fn artifacts(State(api): Shared, Id(id): Id) -> Result<Json<Page<Artifact>>, Error> {
    with_attempts(&api, id, |logs, attempts| {
        let read =
            |&attempt| serde_json::from_reader(io::BufReader::new(logs.open(attempt, artifact::FILE).ok()??)).ok();
        let Inventory { files, left_out } = attempts.iter().rev().find_map(read).unwrap_or_default();
        Ok(Page { items: files, next: None, more: Some(left_out) })
    })
    .await
}
