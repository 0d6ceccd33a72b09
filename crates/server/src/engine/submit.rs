//! Putting a job or a sweep in the queue, once however often it is sent.

use trainyard_model::access::Caller;
use trainyard_model::api::{DryRun, NewSweep, SweepMember};
use trainyard_model::event::Kind;
use trainyard_model::job::{Allowance, Batch, Event, Job};
use trainyard_model::redact::{Inherited, Redactor};
use trainyard_model::spec::{Draft, FieldErrors, Origin, Placeholders, Provenance, Spec};
use trainyard_model::{JobId, Selector, Terms, Timestamp, Warning};

use super::admit::Admitted;
use super::{Engine, work};
use crate::Error;
use crate::store::{Entry, Idempotency, Outcome};

pub(crate) struct Submission {
    pub(crate) by: Caller,
    pub(crate) draft: Draft,
    pub(crate) origin: Option<Origin>,
    pub(crate) provenance: Provenance,
    pub(crate) once: Option<Idempotency>,
    /// Those found so far. They do not count for a request that has been carried out before.
    pub(crate) errors: FieldErrors,
}

impl Engine {
    /// Gives the first job.
    pub(crate) fn submit(&mut self, submission: Submission, now: Timestamp) -> Result<JobId, Error> {
        let (by, once) = (submission.by.clone(), submission.once.clone());
        match self.submitted_before(once.as_ref())? {
            Some(id) => Ok(id),
            None => self.enqueue(self.admit(submission)?, &by, once.as_ref(), now),
        }
    }

    pub(super) fn submitted_before(&self, once: Option<&Idempotency>) -> Result<Option<JobId>, Error> {
        match once.map(|once| self.store.submitted_before(once)).transpose()?.flatten() {
            Some((id, false)) => {
                let problem = format!("was used for job {id}, with another request");
                Err(FieldErrors::single("Idempotency-Key", problem).into())
            }
            found => Ok(found.map(|(id, _)| id)),
        }
    }

    pub(super) fn enqueue(
        &mut self,
        Admitted { spec, origin, site, warnings }: Admitted,
        by: &Caller,
        once: Option<&Idempotency>,
        now: Timestamp,
    ) -> Result<JobId, Error> {
        // The room that the database keeps in reserve is for the jobs that it has.
        if self.store.is_disk_full() {
            return Err(Error::DiskFull(self.store.name().to_owned()));
        }
        if let Some(twin) = spec.unique.then(|| self.store.unfinished_named(&spec.name)).transpose()?.flatten() {
            let name = Redactor::new(&spec, Inherited::of(origin.as_ref())).hide(&spec.name);
            return Err(Error::Conflict(format!("job {twin} is named {name:?} too, and has not finished")));
        }

        let entry =
            Entry { job: self.first_job(&spec, warnings, by, now)?, terms: Terms::of(&by.user, &spec, site).into() };
        if spec.now {
            self.check_start(&entry, &spec, now)?;
        }

        let batch = entry.job.batch;
        self.store.insert(&entry, &spec, origin.as_ref(), once)?;
        self.note(Kind::Submitted, &entry.job, batch.size(), now);
        self.work.gates.provide(batch, &self.store)?;
        batch.ids().for_each(|id| self.index(entry.copy_for(id)));
        // Before a later request of the same commit can take its place.
        spec.now.then(|| self.schedule(now)).transpose()?;
        Ok(batch.first)
    }

    pub(crate) fn dry_run(&self, submission: Submission) -> Result<DryRun, Error> {
        let Admitted { spec, origin, warnings, .. } = self.admit(submission)?;
        let redactor = Redactor::new(&spec, Inherited::of(origin.as_ref()));
        let spec = redactor.redact(spec);
        let command = redactor.redact(Placeholders::default().show(spec.member(0)).program.argv());
        Ok(DryRun { jobs: spec.sweep.size(), command, spec, warnings: redactor.redact_each(warnings) })
    }

    pub(crate) fn new_sweep(&self, first: JobId) -> Result<NewSweep, Error> {
        let Job { batch, warnings, .. } = self.entry(first)?.job;
        let redactor = self.store.redactor(batch)?;
        Ok(NewSweep {
            name: redactor.redact(self.store.shared_spec(batch)?.name.clone()),
            items: batch.ids().map(|id| SweepMember { id }).collect(),
            next: None,
            warnings: redactor.redact_each(warnings),
        })
    }

    fn first_job(&self, spec: &Spec, warnings: Vec<Warning>, by: &Caller, now: Timestamp) -> Result<Job, Error> {
        let first = self.store.next_job_id();
        let last = u32::try_from(u64::from(first.0) + spec.sweep.size() - 1).ok().filter(|&last| last < u32::MAX);
        let last = JobId(last.ok_or_else(|| Error::Conflict("this queue has used up its job ids".to_owned()))?);
        let mut job = Job::new(first, by.user.clone(), Allowance { requeue: spec.requeue, retries: spec.retries }, now);
        job.batch = Batch { first, last, is_dependent: !spec.dependencies().is_empty() };
        (job.warnings, job.history) = (warnings, vec![by.act("submit", now)]);
        if spec.hold {
            job.apply(Event::Held, now);
        }
        Ok(job)
    }

    fn check_start(&mut self, entry: &Entry, spec: &Spec, now: Timestamp) -> Result<(), Error> {
        let refuse = |reason: &str| Err(Error::Conflict(format!("it cannot start now: {reason}")));
        for (first, last) in spec.dependencies() {
            if self.store.outcome((first, last))? != Outcome::default() {
                return refuse(&format!("it comes after {}, which has not succeeded", Selector::between(first, last)));
            }
        }
        self.schedule(now)?;
        match work::ticket(entry).filter(|ticket| !self.work.scheduler.would_start(ticket, now)) {
            Some(ticket) => refuse(&self.work.scheduler.why(&ticket, now).summary),
            None => Ok(()),
        }
    }
}
