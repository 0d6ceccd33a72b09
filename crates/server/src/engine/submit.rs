//! Admitting a job.

use trainyard_model::access::Caller;
use trainyard_model::api::DryRun;
use trainyard_model::job::{Allowance, Job};
use trainyard_model::node::Gpus;
use trainyard_model::spec::{Draft, FieldErrors, Origin, Spec};
use trainyard_model::{JobId, Remark, Site, Timestamp, count};

use super::Engine;
use crate::Error;
use crate::store::Idempotency;

pub(crate) struct Submission {
    pub(crate) by: Caller,
    pub(crate) draft: Draft,
    pub(crate) origin: Option<Origin>,
    pub(crate) once: Option<Idempotency>,
}

impl Engine {
    pub(crate) fn submit(&mut self, submission: Submission, now: Timestamp) -> Result<JobId, Error> {
        let Submission { by, draft, mut origin, once } = submission;
        match once.as_ref().map(|once| self.store.submitted_before(once)).transpose()?.flatten() {
            Some((id, true)) => return Ok(id),
            Some((id, false)) => {
                let problem = format!("was used for job {id}, with another request");
                return Err(FieldErrors::single("Idempotency-Key", problem).into());
            }
            None => {}
        }
        let (spec, warnings) = self.admit(draft)?;
        // The room that the database keeps in reserve is for the jobs that it has.
        if self.store.is_disk_full() {
            return Err(Error::DiskFull(self.store.name().to_owned()));
        }

        // Whoever is on the local socket is on this host, whatever they call it.
        if let (Some(origin), Some(own), None) = (&mut origin, &self.own_node, &by.token) {
            origin.site = Some(Site { host: own.0.clone(), filesystem: None });
        }

        let id = self.store.next_job_id();
        let mut job = Job::new(id, by.user.clone(), Allowance { requeue: spec.requeue, retries: spec.retries }, now);
        (job.warnings, job.history) = (warnings, vec![by.act("submit", now)]);
        let entry = self.store.insert(job, &spec, origin.as_ref(), once.as_ref())?;
        self.index(entry);
        Ok(id)
    }

    pub(crate) fn dry_run(&self, draft: Draft) -> Result<DryRun, Error> {
        let (spec, warnings) = self.admit(draft)?;
        Ok(DryRun { command: spec.program.argv(), spec: spec.redacted(), warnings })
    }

    /// Fits the job to a standalone daemon's machine. With agents it waits as it is, since a node may yet join, and so
    /// it does while a broken driver may hide any number of cards.
    fn admit(&self, draft: Draft) -> Result<(Spec, Vec<Remark>), Error> {
        let explicit = draft.gpus.is_some();
        let mut spec = draft.resolve()?;
        let own = self.own_node.as_ref().filter(|_| self.is_standalone()).and_then(|name| self.nodes.get(name));
        let Some(machine) = own.map(|own| &own.offer) else { return Ok((spec, Vec::new())) };
        if let Some(name) = spec.node.as_ref().filter(|name| **name != machine.name) {
            let problem = format!("there is no node {name}; this machine is {}", machine.name);
            return Err(FieldErrors::single("node", problem).into());
        }
        let Gpus::Known(cards) = &machine.gpus else { return Ok((spec, Vec::new())) };
        let problem = match cards.len() {
            most if most >= spec.gpus.into() => return Ok((spec, Vec::new())),
            0 if !explicit => {
                spec.gpus = 0;
                return Ok((spec, vec![Remark::new("no_gpu", "this machine has no GPU, so the job runs on the CPU")]));
            }
            0 => "has none; --gpus 0 runs it on the CPU".to_owned(),
            most => format!("has only {most}"),
        };
        let problem = format!("the job asks for {}, but this machine {problem}", count(spec.gpus, "GPU"));
        Err(FieldErrors::single("gpus", problem).into())
    }
}
