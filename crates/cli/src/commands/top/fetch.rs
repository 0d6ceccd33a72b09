//! All that the terminal view asks of the API.

use std::cmp::Reverse;
use std::convert::Infallible;
use std::time::Duration;

use serde_json::json;
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::{Instant, sleep, timeout};
use trainyard_client::{Client, Error, IdempotencyKey};
use trainyard_model::api::{
    ApiErrorKind, DaemonStatus, EventsQuery, JobChange, JobQuery, JobsQuery, LinesQuery, MetricsQuery, Rerun,
    SweepQuery,
};
use trainyard_model::job::StateName;
use trainyard_model::spec::Edit;
use trainyard_model::{JobId, Warning, count};
use trainyard_phrases::Tone;

use super::ViewContext;
use super::state::{FINISHED, JobAction, JobDetail, ListItem, QueueView, RUNNING};

/// Cards, logs and clocks change with no event.
const REFRESH_INTERVAL: Duration = Duration::from_secs(2);
const DETAIL_REFRESH_INTERVAL: Duration = Duration::from_millis(500);
const MIN_REFRESH_PAUSE: Duration = Duration::from_millis(250);
/// What changes slowly, or is costly to fetch, is refreshed only this often.
const SLOW_REFRESH_INTERVAL: Duration = Duration::from_secs(4);
/// After this long without an answer, the header reports an outage.
const REFRESH_TIMEOUT: Duration = Duration::from_secs(10);
const LIST_LIMITS: [u32; 3] = [200, 100, 30];
const MAX_CURVES: usize = 40;
const CHART_POINTS: u32 = 400;

pub(super) async fn watch_events(client: &Client, shared: &ViewContext) -> Infallible {
    loop {
        if let Ok(mut events) = client.events(&EventsQuery { progress: true, ..EventsQuery::default() }).await {
            while let Ok(Some(chunk)) = events.chunk().await {
                let is_progress = String::from_utf8_lossy(&chunk)
                    .split_terminator("\n\n")
                    .all(|it| it.starts_with("event: progress"));
                shared.has_job_event.update(|has| has || !is_progress);
                shared.needs_fetch.notify_one();
            }
            shared.has_job_event.set(true);
            shared.needs_fetch.notify_one();
        }
        sleep(REFRESH_INTERVAL).await;
    }
}

pub(super) async fn refresh_forever(client: &Client, shared: &ViewContext) -> Infallible {
    let mut was_woken = true;
    let mut next_slow_refresh = Instant::now();
    loop {
        let began = Instant::now();
        let is_slow_refresh = began >= next_slow_refresh;
        if is_slow_refresh {
            next_slow_refresh = began + SLOW_REFRESH_INTERVAL;
        }
        let outcome = timeout(REFRESH_TIMEOUT, refresh(client, shared, was_woken, is_slow_refresh))
            .await
            .unwrap_or(Err(Error::Interrupted));
        let has_failed = outcome.is_err();
        shared.state.borrow_mut().outage = outcome.err().map(|error| match error {
            Error::Refused(refusal) => refusal.summary,
            error => format!("Reconnecting; jobs go on: {error}"),
        });
        shared.has_job_event.update(|has| has || has_failed);
        shared.needs_redraw.notify_one();
        sleep(MIN_REFRESH_PAUSE.max(began.elapsed().min(REFRESH_INTERVAL))).await;
        let pause = if shared.state.borrow().detail.is_some() { DETAIL_REFRESH_INTERVAL } else { REFRESH_INTERVAL };
        was_woken = timeout(pause, shared.needs_fetch.notified()).await.is_ok() || has_failed;
    }
}

async fn refresh(client: &Client, shared: &ViewContext, was_woken: bool, is_slow_refresh: bool) -> Result<(), Error> {
    let in_detail = shared.state.borrow().detail.as_ref().map(|detail| detail.job.id);
    if let Some(id) = in_detail {
        return refresh_detail(client, shared, id, is_slow_refresh).await;
    }
    let gpus = client.gpus().await?.items;
    shared.state.borrow_mut().gpus = gpus;
    let in_sweep = shared.state.borrow().sweep.as_ref().map(|sweep| sweep.first);
    if let Some(first) = in_sweep {
        refresh_counts(client, shared).await?;
        return refresh_sweep(client, shared, first).await;
    }
    // Reasons and warnings change with no event, but only for jobs that have not ended.
    let is_busy = shared.state.borrow().queue.as_ref().is_none_or(|queue| queue.running + queue.queued > 0);
    if was_woken || (is_slow_refresh && is_busy) {
        let queue = fetch_queue(client, shared).await?;
        shared.state.borrow_mut().update(queue);
        shared.needs_redraw.notify_one();
    }
    refresh_curves(client, shared, is_slow_refresh).await;
    Ok(())
}

async fn fetch_queue(client: &Client, shared: &ViewContext) -> Result<QueueView, Error> {
    let status = client.status().await?;
    let filter = shared.state.borrow().filter.clone();
    let all = JobsQuery { fold: true, by_turn: true, ..JobsQuery::typed(&filter) };
    let mut lists: [Vec<_>; 3] = Default::default();
    let mut more = [0; 3];
    let mut kinds = vec![&StateName::ACTIVE[..], &[StateName::Queued]];
    // A search of the history is too costly for each step of a training.
    match shared.state.borrow().queue.as_ref().filter(|before| !shared.has_job_event.take() && before.filter == filter)
    {
        Some(before) => lists[FINISHED].clone_from(&before.lists[FINISHED]),
        None => kinds.push(&StateName::FINISHED),
    }
    for (at, query) in kinds.into_iter().enumerate().filter_map(|(at, states)| Some((at, all.among(states)?))) {
        let mut page = match client.brief_jobs(&query, LIST_LIMITS[at]).await {
            Err(error) if error.kind() == Some(ApiErrorKind::NotFound) => continue,
            page => page?,
        };
        page.items.sort_by_key(|job| Reverse(job.finished_at));
        let jobs = page.items.into_iter().map(|job| ListItem::Job(job.into()));
        lists[at] = jobs.chain(page.sweeps.into_iter().map(ListItem::Sweep)).collect();
        more[at] = page.more.filter(|_| at != FINISHED).unwrap_or(0);
    }
    let DaemonStatus { running, queued, nodes, warnings, .. } = status;
    let warning = warnings.into_iter().find(Warning::is_urgent);
    Ok(QueueView { lists, more, filter, running, queued, has_several_nodes: nodes.len() > 1, warning })
}

/// Errors are ignored, since the metrics of another user's job are refused.
async fn refresh_curves(client: &Client, shared: &ViewContext, is_slow_refresh: bool) {
    let has_loss =
        |item: &ListItem| if let ListItem::Job(job) = item { job.progress.loss.and(Some(job.id)) } else { None };
    let ids: Vec<_> = shared
        .state
        .borrow()
        .queue
        .iter()
        .flat_map(|it| &it.lists[RUNNING])
        .filter_map(has_loss)
        .take(MAX_CURVES)
        .collect();
    shared.state.borrow_mut().curves.retain(|id, _| ids.contains(id));
    for id in ids.into_iter().filter(|_| is_slow_refresh) {
        let name = shared.state.borrow().curves.get(&id).map(|series| series.name.clone());
        let all = client.metrics(id, &MetricsQuery { name, points: Some(60), ..MetricsQuery::default() }).await;
        let losses =
            all.into_iter().flat_map(|page| page.items).filter(|series| series.name.to_lowercase().contains("loss"));
        // The curve stands beside the job's loss, so a component of that is drawn only if there is nothing else.
        let curve = losses.max_by_key(|series| (series.name == "loss", series.count));
        shared.state.borrow_mut().curves.extend(curve.map(|series| (id, series)));
    }
}

async fn refresh_detail(client: &Client, shared: &ViewContext, id: JobId, is_slow_refresh: bool) -> Result<(), Error> {
    let job = client.brief_job(id, &JobQuery::default()).await?;
    let (from, is_new) = shared.state.borrow().detail.as_ref().map_or((None, true), |detail| {
        let latest = detail.latest.as_ref().filter(|latest| latest.attempt == job.attempt);
        (
            latest.map(|it| it.end),
            latest.is_none() || detail.job.state != job.state || detail.job.progress != job.progress,
        )
    });
    let lines = match client.lines(id, &LinesQuery { from, ..LinesQuery::default() }).await {
        Err(Error::Refused(refusal)) => Err(refusal.summary),
        lines => Ok(lines?),
    };
    let mut series = None;
    if lines.is_ok() && (is_new || (is_slow_refresh && !job.state.is_finished())) {
        let mut all =
            client.metrics(id, &MetricsQuery { points: Some(CHART_POINTS), ..MetricsQuery::default() }).await?.items;
        all.sort_by_key(|series| !series.name.contains("loss"));
        series = Some(all);
    }
    if let Some(detail) = shared.state.borrow_mut().detail.as_mut().filter(|detail| detail.job.id == id) {
        *detail.job = job;
        detail.refusal = lines.map(|lines| detail.update(lines)).err();
        if let Some(series) = series {
            detail.series = series;
        }
    }
    Ok(())
}

/// Keeps the header true while the lists are not fetched.
async fn refresh_counts(client: &Client, shared: &ViewContext) -> Result<(), Error> {
    let status = client.status().await?;
    if let Some(queue) = &mut shared.state.borrow_mut().queue {
        queue.running = status.running;
        queue.queued = status.queued;
    }
    Ok(())
}

async fn refresh_sweep(client: &Client, shared: &ViewContext, first: JobId) -> Result<(), Error> {
    let opening = shared.state.borrow_mut().sweep.as_mut().and_then(|sweep| sweep.opening.take());
    if let Some(id) = opening {
        let job = client.brief_job(id, &JobQuery::default()).await?;
        let mut state = shared.state.borrow_mut();
        if state.sweep.is_some() {
            state.detail = Some(JobDetail::of(job.into()));
            shared.needs_fetch.notify_one();
        }
        return Ok(());
    }
    let has_ended = shared.state.borrow().sweep.as_ref().and_then(|sweep| sweep.report.as_ref()?.finished_at).is_some();
    if has_ended {
        return Ok(());
    }
    let report = client.sweep(first, SweepQuery::default()).await?;
    if let Some(sweep) = shared.state.borrow_mut().sweep.as_mut().filter(|sweep| sweep.first == first) {
        sweep.update(report);
    }
    Ok(())
}

pub(super) async fn perform_actions(
    client: &Client,
    shared: &ViewContext,
    mut actions: UnboundedReceiver<JobAction>,
) -> Infallible {
    while let Some(action) = actions.recv().await {
        let message = perform(client, action)
            .await
            .map_or_else(|error| (error.to_string(), Tone::Bad), |done| (done, Tone::Good));
        shared.state.borrow_mut().message = Some(message);
        shared.needs_fetch.notify_one();
        shared.needs_redraw.notify_one();
    }
    std::future::pending().await
}

async fn perform(client: &Client, action: JobAction) -> anyhow::Result<String> {
    let (jobs, change, done) = match action {
        JobAction::Rerun(id) => {
            let new = client.rerun(id, &Rerun::default(), IdempotencyKey::random()?).await?;
            return Ok(format!("job {id} is queued again as job {}", new.id));
        }
        JobAction::Change(jobs, change) => {
            let done = change.participle().to_owned();
            (jobs, change, done)
        }
        JobAction::ShiftPriority(jobs, step) => {
            let query = JobsQuery {
                jobs: vec![jobs.clone()],
                limit: Some(1),
                states: vec![StateName::Queued, StateName::Preparing],
                ..JobsQuery::default()
            };
            let priority =
                client.jobs(&query).await?.items.first().map_or(0, |job| job.spec.priority).saturating_add(step);
            let edit = Edit([("priority".to_owned(), json!(priority))].into_iter().collect());
            (jobs, JobChange::Edit(edit), format!("at priority {priority}"))
        }
    };
    Ok(match &client.change_jobs(std::slice::from_ref(&jobs), &change).await?.items[..] {
        [job] if job.changed => format!("job {} is {done}", job.id),
        [job] => anyhow::bail!("job {} is {}, and stays as it is", job.id, job.state),
        all => {
            format!("{} of {} are now {done}", all.iter().filter(|job| job.changed).count(), count(all.len(), "job"))
        }
    })
}
