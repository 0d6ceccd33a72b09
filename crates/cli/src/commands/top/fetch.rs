//! All that the terminal view asks of the API.

use std::cmp::Reverse;
use std::convert::Infallible;
use std::time::Duration;

use serde_json::json;
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::{Instant, sleep, timeout};
use trainyard_client::{Client, Error, IdempotencyKey};
use trainyard_model::api::{
    DaemonStatus, EventsQuery, JobChange, JobQuery, JobsQuery, LinesQuery, MetricsQuery, Rerun,
};
use trainyard_model::job::StateName;
use trainyard_model::spec::Edit;
use trainyard_model::{JobId, Warning, count};
use trainyard_phrases::Tone;

use super::Shared;
use super::state::{Item, Order, Queue};

/// Cards, logs and clocks change with no event.
const INTERVAL: Duration = Duration::from_secs(2);
const IN_DETAIL: Duration = Duration::from_millis(500);
const LEAST_PAUSE: Duration = Duration::from_millis(250);
/// For what changes slowly, or is costly to fetch.
const SELDOM: Duration = Duration::from_secs(4);
/// After so long without an answer, it says so.
const PATIENCE: Duration = Duration::from_secs(10);
const LIMITS: [u32; 3] = [200, 100, 30];
const MAX_CURVES: usize = 40;
const CHART_POINTS: u32 = 400;

pub(super) async fn listen(client: &Client, shared: &Shared) -> Infallible {
    loop {
        if let Ok(mut events) = client.events(&EventsQuery { progress: true, ..EventsQuery::default() }).await {
            while let Ok(Some(chunk)) = events.chunk().await {
                let is_progress = String::from_utf8_lossy(&chunk)
                    .split_terminator("\n\n")
                    .all(|it| it.starts_with("event: progress"));
                shared.has_job_news.update(|has| has || !is_progress);
                shared.is_stale.notify_one();
            }
            shared.has_job_news.set(true);
            shared.is_stale.notify_one();
        }
        sleep(INTERVAL).await;
    }
}

pub(super) async fn keep_fresh(client: &Client, shared: &Shared) -> Infallible {
    let (mut has_news, mut slow_at) = (true, Instant::now());
    loop {
        let (began, is_due) = (Instant::now(), Instant::now() >= slow_at);
        slow_at = if is_due { began + SELDOM } else { slow_at };
        let outcome =
            timeout(PATIENCE, refresh(client, shared, has_news, is_due)).await.unwrap_or(Err(Error::Interrupted));
        let has_failed = outcome.is_err();
        shared.state.borrow_mut().outage = outcome.err().map(|error| match error {
            Error::Refused(refusal) => refusal.summary,
            error => format!("Reconnecting; jobs go on: {error}"),
        });
        shared.has_job_news.update(|has| has || has_failed);
        shared.has_changed.notify_one();
        sleep(LEAST_PAUSE.max(began.elapsed().min(INTERVAL))).await;
        let pause = if shared.state.borrow().detail.is_some() { IN_DETAIL } else { INTERVAL };
        has_news = timeout(pause, shared.is_stale.notified()).await.is_ok() || has_failed;
    }
}

async fn refresh(client: &Client, shared: &Shared, has_news: bool, is_due: bool) -> Result<(), Error> {
    let in_detail = shared.state.borrow().detail.as_ref().map(|detail| detail.job.id);
    if let Some(id) = in_detail {
        return refresh_detail(client, shared, id, is_due).await;
    }
    let gpus = client.gpus().await?.items;
    shared.state.borrow_mut().gpus = gpus;
    // Reasons and warnings change with no event, but only for jobs that have not ended.
    let is_busy = shared.state.borrow().queue.as_ref().is_none_or(|queue| queue.running + queue.queued > 0);
    if has_news || (is_due && is_busy) {
        let queue = fetch_queue(client, shared).await?;
        shared.state.borrow_mut().take_in(queue);
        shared.has_changed.notify_one();
    }
    refresh_curves(client, shared, is_due).await;
    Ok(())
}

async fn fetch_queue(client: &Client, shared: &Shared) -> Result<Queue, Error> {
    let status = client.status().await?;
    let filter = shared.state.borrow().filter.clone();
    let all = JobsQuery { fold: true, by_turn: true, ..JobsQuery::typed(&filter) };
    let (mut lists, mut more): ([Vec<_>; 3], [u32; 3]) = Default::default();
    let mut kinds = vec![&StateName::ACTIVE[..], &[StateName::Queued]];
    // A search of the history is too costly for each step of a training.
    match shared.state.borrow().queue.as_ref().filter(|before| !shared.has_job_news.take() && before.filter == filter) {
        Some(before) => lists[2].clone_from(&before.lists[2]),
        None => kinds.push(&StateName::FINISHED),
    }
    for (at, query) in kinds.into_iter().enumerate().filter_map(|(at, states)| Some((at, all.among(states)?))) {
        let mut page = match client.brief_jobs(&query, LIMITS[at]).await {
            Err(error) if error.kind() == Some("not_found") => continue,
            page => page?,
        };
        page.items.sort_by_key(|job| Reverse(job.finished_at));
        let jobs = page.items.into_iter().map(|job| Item::Job(job.into()));
        lists[at] = jobs.chain(page.sweeps.into_iter().map(Item::Sweep)).collect();
        more[at] = page.more.filter(|_| at < 2).unwrap_or(0);
    }
    let DaemonStatus { running, queued, nodes, warnings, .. } = status;
    let warning = warnings.into_iter().find(Warning::is_urgent);
    Ok(Queue { lists, more, filter, running, queued, has_several_nodes: nodes.len() > 1, warning })
}

/// Another's job has none.
async fn refresh_curves(client: &Client, shared: &Shared, is_due: bool) {
    let has_loss = |item: &Item| if let Item::Job(job) = item { job.progress.loss.and(Some(job.id)) } else { None };
    let ids: Vec<_> =
        shared.state.borrow().queue.iter().flat_map(|it| &it.lists[0]).filter_map(has_loss).take(MAX_CURVES).collect();
    shared.state.borrow_mut().curves.retain(|id, _| ids.contains(id));
    for id in ids.into_iter().filter(|_| is_due) {
        let name = shared.state.borrow().curves.get(&id).map(|series| series.name.clone());
        let all = client.metrics(id, &MetricsQuery { name, points: Some(60), ..MetricsQuery::default() }).await;
        let losses =
            all.into_iter().flat_map(|page| page.items).filter(|series| series.name.to_lowercase().contains("loss"));
        shared.state.borrow_mut().curves.extend(losses.max_by_key(|series| series.count).map(|series| (id, series)));
    }
}

async fn refresh_detail(client: &Client, shared: &Shared, id: JobId, is_due: bool) -> Result<(), Error> {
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
    if lines.is_ok() && (is_new || (is_due && !job.state.is_finished())) {
        let mut all =
            client.metrics(id, &MetricsQuery { points: Some(CHART_POINTS), ..MetricsQuery::default() }).await?.items;
        all.sort_by_key(|series| !series.name.contains("loss"));
        series = Some(all);
    }
    if let Some(detail) = shared.state.borrow_mut().detail.as_mut().filter(|detail| detail.job.id == id) {
        *detail.job = job;
        detail.refusal = lines.map(|lines| detail.take_in(lines)).err();
        series.into_iter().for_each(|series| detail.series = series);
    }
    Ok(())
}

pub(super) async fn carry_out(client: &Client, shared: &Shared, mut orders: UnboundedReceiver<Order>) -> Infallible {
    while let Some(order) = orders.recv().await {
        let message =
            obey(client, order).await.map_or_else(|error| (error.to_string(), Tone::Bad), |done| (done, Tone::Good));
        shared.state.borrow_mut().message = Some(message);
        shared.is_stale.notify_one();
        shared.has_changed.notify_one();
    }
    std::future::pending().await
}

async fn obey(client: &Client, order: Order) -> anyhow::Result<String> {
    let (jobs, change, done) = match order {
        Order::Rerun(id) => {
            let new = client.rerun(id, &Rerun::default(), IdempotencyKey::random()?).await?;
            return Ok(format!("job {id} is queued again as job {}", new.id));
        }
        Order::Change(jobs, change) => {
            let done = change.participle().to_owned();
            (jobs, change, done)
        }
        Order::Prioritise(jobs, step) => {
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
