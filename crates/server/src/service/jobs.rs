//! Waiting for a job, explaining its wait, and changing jobs.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, timeout_at};
use trainyard_model::access::Caller;
use trainyard_model::api::{Changed, Detail, Job, JobChange, Why};
use trainyard_model::job::StateName;
use trainyard_model::{JobId, Selector};

use crate::engine::{Engine, EngineView, views};
use crate::{Error, Server, blocking};

/// How long a cancel waits for a node that seems to be in touch, and is not.
const CANCEL_TIMEOUT: Duration = Duration::from_secs(5);
const CANCEL_POLL_INTERVAL: Duration = Duration::from_millis(5);

/// Returns the job when it has finished, or as it is at `deadline`.
pub(crate) async fn wait(
    server: &Server,
    id: JobId,
    caller: &Caller,
    detail: Detail,
    deadline: Instant,
) -> Result<Job, Error> {
    let mut changes = server.feed().subscribe_to_job(id);
    loop {
        let caller = caller.clone();
        let is_due = Instant::now() >= deadline;
        // A job may be large, so nothing of it is held while many clients wait for it.
        let read = move |view: EngineView<'_>| {
            if is_due || view.entry(id)?.job.finished_at().is_some() {
                return views::job(view, id, &caller, detail).map(Some);
            }
            Ok(None)
        };
        if let Some(job) = server.read(read).await? {
            return Ok(job);
        }
        // The next round finds out whether the deadline has passed.
        let _ = timeout_at(deadline, changes.changed()).await;
    }
}

/// The start is estimated on another thread, from a copy of the scheduler.
pub(crate) async fn why(server: &Server, id: JobId, caller: Caller) -> Result<Why, Error> {
    let ((why, scheduler), now) = server.read(move |view| Ok((views::why(view, id, &caller)?, view.now()))).await?;
    let Some(scheduler) = scheduler else { return Ok(why) };
    let estimated_start = blocking::run(move || scheduler.estimate_start(id, now)).await?;
    Ok(Why { estimated_start, ..why })
}

/// All jobs change in one commit, so that the cancel of one does not start the next that is to be cancelled.
pub(crate) async fn change(
    server: &Server,
    jobs: Vec<Selector>,
    change: JobChange,
    by: Caller,
) -> Result<Vec<Changed>, Error> {
    let is_cancel = matches!(change, JobChange::Cancel);
    let outcomes = server.write(move |engine, now| engine.change_jobs(&jobs, &change, &by, now)).await?;
    if is_cancel {
        let stopping = outcomes.iter().filter(|job| job.state == StateName::Stopping);
        wait_until_none_can_start(server, stopping.map(|job| job.id).collect()).await;
    }
    Ok(outcomes)
}

pub(crate) async fn cancel_one(server: &Server, id: JobId, by: Caller) -> Result<Job, Error> {
    let cancel = move |engine: &mut Engine, now| {
        engine.change_jobs(&[Selector::Id(id)], &JobChange::Cancel, &by, now)?;
        Ok(by)
    };
    let job = server.write_then_read(cancel, move |view, by| views::job(view, id, &by, Detail::Whole)).await?;
    wait_until_none_can_start(server, Arc::new([id])).await;
    Ok(job)
}

/// Holds back the answer to a cancel while a node that has been told to start one of the jobs has yet to hear of it. So
/// no job starts after its cancel was acknowledged.
async fn wait_until_none_can_start(server: &Server, jobs: Arc<[JobId]>) {
    let deadline = Instant::now() + CANCEL_TIMEOUT;
    while !jobs.is_empty() && Instant::now() < deadline {
        let jobs = Arc::clone(&jobs);
        let may_start = server.read(move |view| Ok(jobs.iter().any(|&id| views::may_yet_start(view, id)))).await;
        // The cancel is committed, so an error here must not fail it.
        if !matches!(may_start, Ok(true)) {
            return;
        }
        tokio::time::sleep(CANCEL_POLL_INTERVAL).await;
    }
}
