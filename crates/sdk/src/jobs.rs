//! Finding jobs, waiting for them, and reading the lists of theirs that come in pages.

use std::collections::HashSet;
use std::io;

use trainyard_client::{IdempotencyKey, LONG_POLL};
use trainyard_model::api::{
    ApiErrorKind, ArtifactsQuery, Changed, Detail, Job, JobChange, JobQuery, JobsQuery, MAX_PAGE, PointsQuery, Rerun,
    SweepQuery, SweepReport,
};
use trainyard_model::artifact::{Artifact, RestQuery};
use trainyard_model::job::StateName;
use trainyard_model::metrics::Sample;
use trainyard_model::{JobId, Selector};

use crate::{Connection, Error, Result};

pub struct ArtifactList {
    pub files: Vec<Artifact>,
    /// How many more files the job has written, which are not on record.
    pub unlisted: usize,
}

/// The jobs of a sweep among which `best@NAME` chooses.
#[derive(Clone, Copy)]
pub struct Contest {
    first: JobId,
    last: JobId,
}

impl Connection {
    /// Calls `each` with all jobs that match, in the order of their ids.
    pub async fn for_each_job(&self, mut query: JobsQuery, mut each: impl FnMut(Job)) -> Result<()> {
        query.limit = Some(MAX_PAGE);
        loop {
            let page = self.call(async |client| client.jobs(&query).await).await?;
            for job in page.items {
                each(job);
            }
            query.after = page.next;
            if query.after.is_none() {
                return Ok(());
            }
        }
    }

    pub async fn job_ids(&self, jobs: Vec<Selector>) -> Result<Vec<JobId>> {
        self.ids_matching(JobsQuery { jobs, ..JobsQuery::default() }).await
    }

    pub async fn own_unfinished_job_ids(&self) -> Result<Vec<JobId>> {
        let user = self.call(async |client| client.whoami().await).await?.user;
        self.ids_matching(JobsQuery { states: StateName::UNFINISHED.into(), user: Some(user), ..JobsQuery::default() })
            .await
    }

    async fn ids_matching(&self, query: JobsQuery) -> Result<Vec<JobId>> {
        let mut ids = Vec::new();
        self.for_each_job(JobsQuery { detail: Detail::Brief, ..query }, |job| ids.push(job.id)).await?;
        Ok(ids)
    }

    pub async fn one_job(&self, selector: &Selector) -> Result<Job> {
        let query = JobsQuery { jobs: vec![selector.clone()], limit: Some(1), ..JobsQuery::default() };
        let mut page = self.call(async |client| client.jobs(&query).await).await?;
        let job = page.items.pop().filter(|_| page.next.is_none());
        let job =
            job.ok_or_else(|| Error::Usage(format!("{selector} names several jobs, and this command takes one")))?;
        if let Some(contenders) = selector.contenders()
            && self.first_job(unfinished_among(contenders)).await?.is_some()
        {
            self.observer.remark(&format!("job {} is the best so far, and its sweep has not ended", job.id));
        }
        Ok(job)
    }

    async fn first_job(&self, query: JobsQuery) -> Result<Option<Job>> {
        Ok(self.call(async |client| client.brief_jobs(&query, 1).await).await?.items.pop())
    }

    /// Looks up the sweep of a selector like `best@NAME`. It fails if no wait could bring the caller a winner.
    pub async fn contest(&self, best: &Selector) -> Result<Contest> {
        // Whether there is a best job so far does not matter.
        let _so_far = self.best_job(best.clone()).await?;
        let contenders = best.contenders().unwrap_or_else(|| best.clone());
        if let Some((first, last)) = contenders.ends() {
            return Ok(Contest { first, last });
        }
        let job = self.first_job(JobsQuery { jobs: vec![contenders], ..JobsQuery::default() }).await?;
        let job = job.ok_or_else(|| Error::Usage(format!("{best} has just been pruned")))?;
        let (first, last) = job.sweep.and_then(|sweep| sweep.ends()).unwrap_or((job.id, job.id));
        Ok(Contest { first, last })
    }

    /// Waits until all the jobs have ended. Returns the best of them, or else why there is none.
    pub async fn winner(&self, Contest { first, last }: Contest) -> Result<Result<JobId, String>> {
        while let Some(job) = self.first_job(unfinished_among(Selector::between(first, last))).await? {
            self.finished_job(job.id, Detail::Brief).await?;
        }
        self.best_job(Selector::BestOf(first, last)).await
    }

    async fn best_job(&self, best: Selector) -> Result<Result<JobId, String>> {
        match self.first_job(JobsQuery { jobs: vec![best], ..JobsQuery::default() }).await {
            Ok(job) => Ok(job.map(|job| job.id).ok_or_else(|| "the best job has just been pruned".to_owned())),
            Err(error) if error.refusal_kind() == Some(ApiErrorKind::Conflict) => Ok(Err(error.to_string())),
            Err(error) => Err(error),
        }
    }

    /// Returns the first id of the sweep that `selector` names as a whole, by its name or by its range.
    pub async fn whole_sweep(&self, selector: &Selector) -> Result<Option<JobId>> {
        let query = JobsQuery { jobs: vec![selector.clone()], ..JobsQuery::default() };
        let mut page = self.call(async |client| client.brief_jobs(&query, 1).await).await?;
        let sweep = page.items.pop().and_then(|job| job.sweep);
        let is_named = |sweep: &Selector| matches!(selector, Selector::Name(_)) || sweep == selector;
        Ok(sweep.filter(is_named).and_then(|sweep| sweep.ends()).map(|(first, _)| first))
    }

    /// Reports on the sweep that the job `id` is in.
    pub async fn sweep(&self, id: JobId, query: SweepQuery) -> Result<SweepReport> {
        self.call(async |client| client.sweep(id, query).await).await
    }

    /// Waits until the job has finished. Dropping the future leaves the job alone.
    pub async fn finished_job(&self, id: JobId, detail: Detail) -> Result<Job> {
        let query = JobQuery { wait: Some(LONG_POLL) };
        loop {
            let job = match detail {
                Detail::Whole => self.call(async |client| client.job(id, &query).await).await?,
                Detail::Brief => self.call(async |client| client.brief_job(id, &query).await).await?,
            };
            if job.state.is_finished() {
                return Ok(job);
            }
        }
    }

    pub async fn change_jobs(&self, jobs: &[Selector], change: &JobChange) -> Result<Vec<Changed>> {
        let request = async |client: &trainyard_client::Client| client.change_jobs(jobs, change).await;
        let changed = if change.is_idempotent() { self.call(request).await } else { self.call_once(request).await };
        Ok(changed?.items)
    }

    /// Queues a job again, and only once however often the request is resent.
    pub async fn rerun(&self, id: JobId, rerun: &Rerun) -> Result<Job> {
        let key = IdempotencyKey::random()?;
        self.call(async |client| client.rerun(id, rerun, key).await).await
    }

    /// Calls `each` with all points of one metric. A series may have millions, so they are not collected.
    pub async fn for_each_point(
        &self,
        job: JobId,
        metric: &str,
        mut each: impl FnMut(Sample) -> io::Result<()>,
    ) -> Result<()> {
        let mut next = Some(0);
        while let Some(after) = next {
            let query = PointsQuery { name: metric.to_owned(), after };
            let page = self.call(async |client| client.points(job, &query).await).await?;
            for point in page.items {
                each(point)?;
            }
            next = page.next;
        }
        Ok(())
    }

    /// With `live`, a job that has no record of its files gives its output folder as it is now.
    pub async fn artifacts(&self, id: JobId, live: bool) -> Result<ArtifactList> {
        let first = self.call(async |client| client.artifacts(id, &ArtifactsQuery { live }).await).await?;
        let mut unlisted = first.more.unwrap_or(0) as usize;
        let known: HashSet<_> = first.items.iter().map(|file| file.path.clone()).collect();
        let mut files = first.items;
        let mut query = RestQuery { after: None, live };
        while unlisted > 0 {
            let mut page = self.call(async |client| client.rest_of_artifacts(id, &query).await).await?.items;
            let Some(last) = page.last() else { break };
            query.after = Some(last.path.clone());
            page.retain(|file| !known.contains(&file.path));
            unlisted = unlisted.saturating_sub(page.len());
            files.extend(page);
        }
        Ok(ArtifactList { files, unlisted })
    }
}

fn unfinished_among(jobs: Selector) -> JobsQuery {
    JobsQuery { jobs: vec![jobs], states: StateName::UNFINISHED.into(), ..JobsQuery::default() }
}
