//! Queueing and changing jobs, and reading what they have done.

use hyper::Request;
use trainyard_formats::log::Mark;
use trainyard_model::api::{
    ArtifactsQuery, ChangeRequest, Changed, Detail, DiffQuery, DryRun, EventsQuery, FileQuery, Job, JobChange, JobDiff,
    JobQuery, JobsQuery, Lines, LinesQuery, LogQuery, MarksQuery, MetricsQuery, NewSweep, Page, PointsQuery, Rerun,
    Resume, Submission, SweepQuery, SweepReport, Why,
};
use trainyard_model::artifact::{Artifact, RestQuery};
use trainyard_model::metrics::{Sample, Series};
use trainyard_model::spec::Edit;
use trainyard_model::{JobId, Selector};

use crate::{Client, Download, Error, IdempotencyKey, LogPart};

impl Client {
    pub async fn submit(&self, submission: &Submission, key: IdempotencyKey) -> Result<Job, Error> {
        self.post(key.add_to(Request::post("/v1/jobs")), submission).await
    }

    pub async fn submit_sweep(&self, submission: &Submission, key: IdempotencyKey) -> Result<NewSweep, Error> {
        self.post(key.add_to(Request::post("/v1/sweeps")), submission).await
    }

    pub async fn dry_run(&self, submission: &Submission) -> Result<DryRun, Error> {
        let kind = if submission.draft.is_sweep() { "sweeps" } else { "jobs" };
        self.post(Request::post(format!("/v1/{kind}?dry_run=true")), submission).await
    }

    pub async fn rerun(&self, id: JobId, rerun: &Rerun, key: IdempotencyKey) -> Result<Job, Error> {
        self.post(key.add_to(Request::post(format!("/v1/jobs/{id}/rerun"))), rerun).await
    }

    pub async fn resume(&self, id: JobId, resume: &Resume, key: IdempotencyKey) -> Result<Job, Error> {
        self.post(key.add_to(Request::post(format!("/v1/jobs/{id}/resume"))), resume).await
    }

    pub async fn change_jobs(&self, jobs: &[Selector], change: &JobChange) -> Result<Page<Changed>, Error> {
        let edit = if let JobChange::Edit(edit) = change { edit.clone() } else { Edit::default() };
        self.post(Request::post(format!("/v1/jobs/{}", change.verb())), &ChangeRequest { jobs: jobs.to_vec(), edit })
            .await
    }

    pub async fn job(&self, id: JobId, query: &JobQuery) -> Result<Job, Error> {
        self.read(&format!("/v1/jobs/{id}"), query).await
    }

    pub async fn brief_job(&self, id: JobId, query: &JobQuery) -> Result<Job, Error> {
        self.read_brief(&format!("/v1/jobs/{id}"), query).await
    }

    /// A page of large jobs has fewer than `limit`, also with `recent`.
    pub async fn jobs(&self, query: &JobsQuery) -> Result<Page<Job>, Error> {
        let pairs = query.to_pairs();
        match query.detail {
            Detail::Brief => self.read_brief("/v1/jobs", &pairs).await,
            Detail::Whole => self.read("/v1/jobs", &pairs).await,
        }
    }

    /// Gives up to `limit` jobs in brief, however many pages they take.
    pub async fn brief_jobs(&self, query: &JobsQuery, limit: u32) -> Result<Page<Job>, Error> {
        let mut query = JobsQuery { detail: Detail::Brief, limit: Some(limit), ..query.clone() };
        let mut all = self.jobs(&query).await?;
        while all.next.is_some() && all.items.len() < limit as usize {
            query.after = all.next;
            if !query.recent {
                query.limit = u32::try_from(all.items.len()).ok().map(|found| limit - found);
            }
            let mut page = self.jobs(&query).await?;
            // The order of the queue may have changed between the pages.
            page.items.retain(|job| all.items.iter().all(|earlier| earlier.id != job.id));
            all.items.append(&mut page.items);
            all.next = page.next;
        }
        Ok(all)
    }

    /// `id` is that of any job of the sweep.
    pub async fn sweep(&self, id: JobId, query: SweepQuery) -> Result<SweepReport, Error> {
        self.read(&format!("/v1/sweeps/{id}"), &query).await
    }

    pub async fn diff(&self, id: JobId, query: DiffQuery) -> Result<JobDiff, Error> {
        self.read(&format!("/v1/jobs/{id}/diff"), &query).await
    }

    pub async fn why(&self, id: JobId) -> Result<Why, Error> {
        self.read(&format!("/v1/jobs/{id}/why"), &()).await
    }

    /// Gives a stream of server-sent events.
    pub async fn events(&self, query: &EventsQuery) -> Result<Download, Error> {
        Ok(Download(self.get("/v1/events", query).await?.into_body()))
    }

    pub async fn log(&self, id: JobId, query: &LogQuery) -> Result<LogPart, Error> {
        LogPart::new(self.get(&format!("/v1/jobs/{id}/log"), query).await?)
    }

    pub async fn lines(&self, id: JobId, query: &LinesQuery) -> Result<Lines, Error> {
        self.read(&format!("/v1/jobs/{id}/log/lines"), query).await
    }

    pub async fn marks(&self, id: JobId, query: &MarksQuery) -> Result<Page<Mark>, Error> {
        self.read(&format!("/v1/jobs/{id}/log/times"), query).await
    }

    pub async fn metrics(&self, id: JobId, query: &MetricsQuery) -> Result<Page<Series>, Error> {
        self.read(&format!("/v1/jobs/{id}/metrics"), query).await
    }

    pub async fn points(&self, id: JobId, query: &PointsQuery) -> Result<Page<Sample>, Error> {
        self.read(&format!("/v1/jobs/{id}/metrics/points"), query).await
    }

    pub async fn artifacts(&self, id: JobId, query: &ArtifactsQuery) -> Result<Page<Artifact>, Error> {
        self.read(&format!("/v1/jobs/{id}/artifacts"), query).await
    }

    pub async fn rest_of_artifacts(&self, id: JobId, query: &RestQuery) -> Result<Page<Artifact>, Error> {
        self.read(&format!("/v1/jobs/{id}/artifacts/rest"), query).await
    }

    pub async fn file(&self, id: JobId, query: &FileQuery) -> Result<Download, Error> {
        Ok(Download(self.get(&format!("/v1/jobs/{id}/artifacts/file"), query).await?.into_body()))
    }
}
