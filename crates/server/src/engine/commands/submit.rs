//! Putting a job or a sweep in the queue, once however often it is sent.
//!
//! The jobs of a submit share one stored spec, and a job's own values follow from its id. Until they differ their
//! records are equal, so a sweep is inserted, held or cancelled by one statement.

use trainyard_model::access::Caller;
use trainyard_model::event::EventKind;
use trainyard_model::job::{Batch, Job, JobEvent, RetryAllowance};
use trainyard_model::redact::{Inherited, Redactor};
use trainyard_model::spec::{FieldErrors, Spec};
use trainyard_model::{JobId, SchedulingSpec, Selector, Timestamp, Warning};

use crate::Error;
use crate::engine::admission::{self, Admitted, SubmitCommand};
use crate::engine::transition::job_span;
use crate::engine::{Engine, queue};
use crate::store::{DependencyStatus, Idempotency, JobEntry, Store};

impl Engine {
    /// Returns the id of the first job.
    pub(crate) fn submit(&mut self, submission: SubmitCommand, now: Timestamp) -> Result<JobId, Error> {
        if let Some(first) = earlier_submit(&self.store, submission.once.as_ref())? {
            return Ok(first);
        }
        let by = submission.by.clone();
        let once = submission.once.clone();
        let mut admitted = admission::admit(self.view(now), submission)?;
        if !admitted.spec.sweep.search.is_empty() {
            // A seed of nine digits is easy to copy, and exact in any reader of JSON.
            admitted.spec.settle_search((self.random)().map_err(Error::NoRandomness)? % 1_000_000_000);
        }
        self.enqueue(admitted, &by, once.as_ref(), now)
    }

    pub(super) fn enqueue(
        &mut self,
        Admitted { spec, origin, submit_host, warnings }: Admitted,
        by: &Caller,
        once: Option<&Idempotency>,
        now: Timestamp,
    ) -> Result<JobId, Error> {
        // The room that the database keeps in reserve is for the jobs that it has.
        if self.store.is_disk_full() {
            return Err(Error::DiskFull(self.store.name().to_owned()));
        }
        if spec.unique
            && let Some(other) = self.store.unfinished_named(&spec.name)?
        {
            let name = Redactor::new(&spec, Inherited::of(origin.as_ref())).hide(&spec.name);
            return Err(Error::Conflict(format!("job {other} is named {name:?} too, and has not finished")));
        }
        let job = first_job(self.store.next_job_id(), &spec, warnings, by, now)?;
        let entry = JobEntry { job, scheduling: SchedulingSpec::of(&by.user, &spec, submit_host).into() };
        if spec.now {
            self.check_starts_now(&entry, &spec, now)?;
        }

        let batch = entry.job.batch;
        job_span(&entry.job).in_scope(|| tracing::debug!(owner = by.user, jobs = batch.size(), "submitted"));
        self.store.insert(&entry, &spec, origin.as_ref(), once)?;
        self.events.record(EventKind::Submitted, &entry.job, batch.size(), now);
        self.queue.open_batch(batch, &self.store)?;
        self.tuners.open(&entry, &self.store)?;
        for id in batch.ids() {
            self.index(entry.copy_for(id));
        }
        if spec.now {
            // The job is placed before a later request of the same commit can take its room.
            self.schedule(now)?;
        }
        Ok(batch.first)
    }

    fn check_starts_now(&mut self, entry: &JobEntry, spec: &Spec, now: Timestamp) -> Result<(), Error> {
        let refusal = |reason: &str| Error::Conflict(format!("it cannot start now: {reason}"));
        for (first, last) in spec.dependencies() {
            if self.store.dependency_status((first, last))? != DependencyStatus::default() {
                let jobs = Selector::between(first, last);
                return Err(refusal(&format!("it comes after {jobs}, which has not succeeded")));
            }
        }
        if let Some(&(first, last)) = spec.awaited_winners().first() {
            return Err(refusal(&format!("it needs the best of {first}-{last}, which have not all ended")));
        }
        // The jobs that are ahead of it take their room first.
        self.schedule(now)?;
        let scheduler = self.queue.scheduler();
        match queue::queued_job_of(entry) {
            Some(queued_job) if !scheduler.would_start(&queued_job, now) => {
                Err(refusal(&scheduler.why(&queued_job, now).summary))
            }
            _ => Ok(()),
        }
    }
}

/// Returns the first job that was submitted with this idempotency key, if the key has been used.
pub(super) fn earlier_submit(store: &Store, once: Option<&Idempotency>) -> Result<Option<JobId>, Error> {
    let Some(once) = once else { return Ok(None) };
    let Some((first, is_same_request)) = store.submitted_before(once)? else { return Ok(None) };
    if !is_same_request {
        let problem = format!("was used for job {first}, with another request");
        return Err(FieldErrors::single("Idempotency-Key", problem).into());
    }
    Ok(Some(first))
}

/// Makes the record of a submit's first job. Those of the others are copies of it.
fn first_job(first: JobId, spec: &Spec, warnings: Vec<Warning>, by: &Caller, now: Timestamp) -> Result<Job, Error> {
    let last = match u32::try_from(u64::from(first.0) + spec.sweep.size() - 1) {
        Ok(last) if last < u32::MAX => JobId(last),
        _ => return Err(Error::Conflict("this queue has used up its job ids".to_owned())),
    };
    let mut job =
        Job::new(first, by.user.clone(), RetryAllowance { requeue: spec.requeue, retries: spec.retries }, now);
    job.batch = Batch { first, last, is_dependent: spec.is_dependent() };
    job.warnings = warnings;
    job.history = vec![by.act("submit", now)];
    if spec.hold {
        job.apply(JobEvent::Held, now);
    }
    Ok(job)
}
