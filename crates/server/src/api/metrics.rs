use std::io;

use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use axum::{Extension, Json};
use trainyard_formats::series::GPU_FILES;
use trainyard_model::AttemptId;
use trainyard_model::api::{MetricsQuery, Page, PointsQuery};
use trainyard_model::job::Job;
use trainyard_model::metrics::{Sample, Series};

use super::Shared;
use super::access::Who;
use super::input::{Id, Query};
use crate::Error;
use crate::logs::series::Parts;

const DEFAULT_POINTS: u32 = 200;
const MAX_THINNED: u32 = 2000;
const POINTS_PAGE: u64 = 20_000;

fn attempts(job: &Job) -> Vec<AttemptId> {
    job.lead_parts().map(|attempt| attempt.id).collect()
}

pub(super) async fn summary(
    State(api): Shared,
    Extension(caller): Who,
    Id(id): Id,
    Query(query): Query<MetricsQuery>,
) -> Result<Json<Page<Series>>, Error> {
    let points = query.points.unwrap_or(DEFAULT_POINTS).min(MAX_THINNED);
    let steps = query.from.or(query.to).map(|_| query.from.unwrap_or(0)..=query.to.unwrap_or(u64::MAX));
    api.with_catalogue(attempts(&api.readable(id, &caller).await?), move |catalogue| {
        let names = catalogue.names().filter(|name| query.name.as_ref().is_none_or(|wanted| wanted == *name));
        let series = names.filter_map(|name| {
            catalogue.open(name).and_then(|parts| parts.summarise(name, points, steps.as_ref())).transpose()
        });
        series.collect::<io::Result<_>>().map(Page::whole)
    })
    .await
    .map(Json)
}

pub(super) async fn of_gpus(
    State(api): Shared,
    Extension(caller): Who,
    Id(id): Id,
    Query(query): Query<MetricsQuery>,
) -> Result<Json<Page<Series>>, Error> {
    let (attempts, points) =
        (attempts(&api.readable(id, &caller).await?), query.points.unwrap_or(DEFAULT_POINTS).min(MAX_THINNED));
    let read = move |logs| {
        let wanted = GPU_FILES.into_iter().filter(|(name, _)| query.name.as_ref().is_none_or(|wanted| wanted == name));
        let series =
            |(name, file)| Parts::in_file(&logs, &attempts, file).and_then(|it| it.summarise(name, points, None));
        wanted.map(series).filter_map(io::Result::transpose).collect::<io::Result<_>>().map(Page::whole)
    };
    api.on_disk("read the samples", read).await.map(Json)
}

pub(super) async fn points(
    State(api): Shared,
    Extension(caller): Who,
    Id(id): Id,
    Query(query): Query<PointsQuery>,
) -> Result<Json<Page<Sample>>, Error> {
    api.with_catalogue(attempts(&api.readable(id, &caller).await?), move |catalogue| {
        let (parts, mut items) = (catalogue.open(&query.name)?, Vec::new());
        parts.scan(query.after, POINTS_PAGE, |sample| items.push(sample))?;
        let next = Some(query.after.saturating_add(POINTS_PAGE)).filter(|&next| next < parts.count());
        Ok(Page { next, ..Page::whole(items) })
    })
    .await
    .map(Json)
}

pub(super) async fn for_prometheus(State(api): Shared) -> Result<impl IntoResponse, Error> {
    let families = api.server.read(|engine| engine.measurements(std::time::SystemTime::now().into())).await?;
    let text = families.and_then(|mut families| {
        families.retain(|family| !family.get_metric().is_empty());
        prometheus::TextEncoder.encode_to_string(&families)
    });
    Ok(([(CONTENT_TYPE, prometheus::TEXT_FORMAT)], text.map_err(|error| Error::Storage(error.to_string()))?))
}
