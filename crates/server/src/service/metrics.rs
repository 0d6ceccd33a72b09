//! The metrics of a job, across its attempts and those of the jobs that it goes on from.

use trainyard_formats::series::GPU_FILES;
use trainyard_model::AttemptId;
use trainyard_model::api::{MetricsQuery, Page, PointsQuery};
use trainyard_model::job::Job;
use trainyard_model::metrics::{Sample, Series};

use super::Services;
use crate::logs::series::{RunAttempts, SeriesFiles};
use crate::{Error, Logs};

const DEFAULT_THINNED_POINTS: u32 = 200;
const MAX_THINNED_POINTS: u32 = 2000;
const POINTS_PER_PAGE: u64 = 20_000;

/// Returns the metrics that the job has reported, each thinned to about the number of points that `query` asks for.
pub(crate) async fn summaries(services: &Services, job: Job, query: MetricsQuery) -> Result<Vec<Series>, Error> {
    let has_range = query.from.is_some() || query.to.is_some();
    let steps = has_range.then(|| query.from.unwrap_or(0)..=query.to.unwrap_or(u64::MAX));
    let read = services.logs.with_series(attempts_of_run(services, job).await?, move |index| {
        let mut all = Vec::new();
        for name in index.names().filter(|name| is_wanted(&query, name)) {
            all.extend(index.open(name)?.summarise(name, thinned_points(&query), steps.as_ref())?);
        }
        Ok(all)
    });
    read.await
}

/// Returns the samples of the job's cards in the same form.
pub(crate) async fn gpu_summaries(logs: &Logs, job: &Job, query: MetricsQuery) -> Result<Vec<Series>, Error> {
    let attempts = attempt_ids(job);
    let read = logs.on_disk("read the samples", move |logs| {
        let mut all = Vec::new();
        for (name, file) in GPU_FILES.into_iter().filter(|(name, _)| is_wanted(&query, name)) {
            all.extend(SeriesFiles::open(&logs, &attempts, file)?.summarise(name, thinned_points(&query), None)?);
        }
        Ok(all)
    });
    read.await
}

/// Returns a page of all points of one metric.
pub(crate) async fn points(services: &Services, job: Job, query: PointsQuery) -> Result<Page<Sample>, Error> {
    let read = services.logs.with_series(attempts_of_run(services, job).await?, move |index| {
        let series = index.open(&query.name)?;
        let mut samples = Vec::new();
        series.scan(query.after, POINTS_PER_PAGE, |sample| samples.push(sample))?;
        let end = query.after.saturating_add(POINTS_PER_PAGE);
        Ok(Page { next: (end < series.count()).then_some(end), ..Page::whole(samples) })
    });
    read.await
}

async fn attempts_of_run(services: &Services, job: Job) -> Result<RunAttempts, Error> {
    services.server.read_store(move |store| store.attempts_of_run(&job)).await
}

fn attempt_ids(job: &Job) -> Vec<AttemptId> {
    job.lead_parts().map(|attempt| attempt.id).collect()
}

fn is_wanted(query: &MetricsQuery, name: &str) -> bool {
    query.name.as_ref().is_none_or(|wanted| wanted == name)
}

fn thinned_points(query: &MetricsQuery) -> u32 {
    query.points.unwrap_or(DEFAULT_THINNED_POINTS).min(MAX_THINNED_POINTS)
}
