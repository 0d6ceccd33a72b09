//! The routes of a job's metrics, and the one for Prometheus.

use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use axum::{Extension, Json};
use trainyard_model::api::{MetricsQuery, Page, PointsQuery};
use trainyard_model::metrics::{Sample, Series};

use super::input::{Authenticated, Id, Query, WithServices};
use crate::Error;
use crate::engine::views;
use crate::service::metrics;

pub(super) async fn summaries(
    State(services): WithServices,
    Extension(caller): Authenticated,
    Id(id): Id,
    Query(query): Query<MetricsQuery>,
) -> Result<Json<Page<Series>>, Error> {
    let job = services.readable_job(id, &caller).await?;
    Ok(Json(Page::whole(metrics::summaries(&services, job, query).await?)))
}

pub(super) async fn gpu_summaries(
    State(services): WithServices,
    Extension(caller): Authenticated,
    Id(id): Id,
    Query(query): Query<MetricsQuery>,
) -> Result<Json<Page<Series>>, Error> {
    let job = services.readable_job(id, &caller).await?;
    Ok(Json(Page::whole(metrics::gpu_summaries(&services.logs, &job, query).await?)))
}

pub(super) async fn points(
    State(services): WithServices,
    Extension(caller): Authenticated,
    Id(id): Id,
    Query(query): Query<PointsQuery>,
) -> Result<Json<Page<Sample>>, Error> {
    let job = services.readable_job(id, &caller).await?;
    metrics::points(&services, job, query).await.map(Json)
}

pub(super) async fn for_prometheus(State(services): WithServices) -> Result<impl IntoResponse, Error> {
    let families = services.server.read(views::prometheus_metrics).await?;
    Ok(([(CONTENT_TYPE, prometheus::TEXT_FORMAT)], prometheus::TextEncoder.encode_to_string(&families)?))
}
