use std::io;

use axum::extract::State;
use axum::{Extension, Json};
use trainyard_model::api::{MetricsQuery, Page, PointsQuery};
use trainyard_model::job::Job;
use trainyard_model::metrics::{Sample, Series};

use super::access::Who;
use super::input::{Id, Query};
use super::{Api, Shared};
use crate::Error;
use crate::metrics::Catalogue;

const DEFAULT_POINTS: u32 = 200;
const MAX_THINNED: u32 = 2000;
const POINTS_PAGE: u64 = 20_000;

async fn with_catalogue<T: Send + 'static>(
    api: &Api,
    job: Job,
    read: impl FnOnce(Catalogue) -> io::Result<T> + Send + 'static,
) -> Result<Json<T>, Error> {
    let attempts: Vec<_> = job.attempts().iter().map(|attempt| attempt.id).collect();
    api.on_disk("read the metrics", move |logs| read(Catalogue::read(logs, &attempts)?)).await.map(Json)
}

pub(super) async fn summary(
    State(api): Shared,
    Extension(caller): Who,
    Id(id): Id,
    Query(query): Query<MetricsQuery>,
) -> Result<Json<Page<Series>>, Error> {
    let points = query.points.unwrap_or(DEFAULT_POINTS).min(MAX_THINNED);
    with_catalogue(&api, api.readable(id, &caller).await?, move |catalogue| {
        let names = catalogue.names().filter(|name| query.name.as_ref().is_none_or(|wanted| wanted == *name));
        let series =
            names.filter_map(|name| catalogue.open(name).and_then(|parts| parts.summarise(name, points)).transpose());
        series.collect::<io::Result<_>>().map(Page::whole)
    })
    .await
}

pub(super) async fn points(
    State(api): Shared,
    Extension(caller): Who,
    Id(id): Id,
    Query(query): Query<PointsQuery>,
) -> Result<Json<Page<Sample>>, Error> {
    with_catalogue(&api, api.readable(id, &caller).await?, move |catalogue| {
        let (parts, mut items) = (catalogue.open(&query.name)?, Vec::new());
        parts.scan(query.after, POINTS_PAGE, |sample| items.push(sample))?;
        let next = Some(query.after.saturating_add(POINTS_PAGE)).filter(|&next| next < parts.count());
        Ok(Page { next, ..Page::whole(items) })
    })
    .await
}
