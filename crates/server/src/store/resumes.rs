//! Following a chain of resumes back to the job that began the run.

use trainyard_model::job::Job;

use super::{Result, Store};
use crate::logs::series::RunAttempts;

impl Store {
    /// The attempts of the jobs that `job` goes on from, and then its own.
    pub(crate) fn attempts_of_run(&self, job: &Job) -> Result<RunAttempts> {
        let ids = |job: &Job| job.lead_parts().map(|attempt| attempt.id).collect();
        let mut by_job = vec![ids(job)];
        let mut batch = job.batch;
        while let Some(id) = self.shared_spec(batch)?.provenance.resume_of
            && let Some(earlier) = self.entry(id)?
        {
            by_job.push(ids(&earlier.job));
            batch = earlier.job.batch;
        }
        by_job.reverse();
        Ok(RunAttempts(by_job))
    }
}
