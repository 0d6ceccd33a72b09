//! A new job that goes on from the checkpoint of one that has ended.
//!
//! The server only knows on which node that checkpoint is. The new job's supervisor chooses it, and copies it.

use trainyard_model::access::Caller;
use trainyard_model::api::Resume;
use trainyard_model::job::{AttemptPart, Job};
use trainyard_model::manifest::Manifest;
use trainyard_model::spec::{FieldErrors, Provenance, Spec};
use trainyard_model::{JobId, NodeName, Timestamp};

use super::submit::earlier_submit;
use crate::Error;
use crate::engine::admission::{self, Admitted};
use crate::engine::{Engine, EngineView, references};
use crate::store::{Idempotency, JobEntry};

impl Engine {
    pub(crate) fn resume(
        &mut self,
        earlier: Manifest,
        Resume { keys, from, provenance: new_code }: Resume,
        by: &Caller,
        once: Option<&Idempotency>,
        now: Timestamp,
    ) -> Result<JobId, Error> {
        if let Some(id) = earlier_submit(&self.store, once)? {
            return Ok(id);
        }
        let view = self.view(now);
        let JobEntry { job, scheduling } = view.entry_to_run_again(earlier.job, by, "resume")?;
        if job.finished_at().is_none() {
            let state = job.state().name();
            return Err(Error::Conflict(format!("job {} is {state}; wait for its end, or cancel it first", job.id)));
        }
        let mut spec = self.store.spec(&job)?;
        let (source, node) = job_with_checkpoint(view, job.clone(), &spec)?;

        spec.hold = false;
        spec.now = false;
        spec.leave_sweep();
        spec.after.clear();
        admission::clamp_to_limits(view, &mut spec);
        spec.node = Some(node.clone());
        let mut spec = spec.with_resume_keys(keys)?;
        check_can_resume(view, &source, &spec)?;
        check_node(view, source.id, &node, &spec)?;

        let mut provenance = code_to_run(&mut spec, earlier, new_code);
        provenance.rerun_of = None;
        provenance.resume_of = Some(source.id);
        // The choice of a resume that never started still stands. That of any other was among another job's checkpoints.
        provenance.resume_from = from.or(provenance.resume_from.take().filter(|_| source.id != job.id));
        let mut spec = spec.with_provenance(provenance)?;
        references::resolve(view, &mut spec, by)?;
        admission::check_priority(view, &spec)?;
        admission::check_time_limit(view, &spec)?;
        admission::check_can_ever_run(view, &spec)?;
        // The name stays with the sweep, so this job neither needs it to be free nor keeps it taken.
        spec.unique &= !self.store.is_rerun_from_sweep(&spec)?;
        let origin = self.store.origin(job.batch)?;
        let submit_host = scheduling.needs.submit_host.clone();
        self.enqueue(Admitted { spec, origin, submit_host, warnings: Vec::new() }, by, once, now)
    }
}

/// Returns the job whose folders have the checkpoint, and its node. A resume that never started has added nothing to the
/// job before it.
fn job_with_checkpoint(view: EngineView<'_>, job: Job, spec: &Spec) -> Result<(Job, NodeName), Error> {
    let job = match spec.provenance.resume_of {
        Some(before) if job.last_started().is_none() => view.entry(before)?.job,
        _ => job,
    };
    let Some(node) = job.last_started().map(|attempt| attempt.node.clone()) else {
        let id = job.id;
        return Err(Error::Conflict(format!(
            "job {id} never started, so it has no checkpoint; `rerun {id}` starts it"
        )));
    };
    Ok((job, node))
}

/// Refuses what is sure to start from nothing.
fn check_can_resume(view: EngineView<'_>, source: &Job, spec: &Spec) -> Result<(), Error> {
    let id = source.id;
    if !spec.can_resume() {
        return Err(Error::Conflict(format!(
            "job {id} has no way to take a checkpoint; add --trainer NAME, or --checkpoint GLOB with --resume-arg \
             '--resume={{{{checkpoint}}}}' as its script needs it"
        )));
    }
    let as_run = view.store.spec(source)?;
    let has_not_saved = |attempt: &AttemptPart| attempt.exit().is_some_and(|exit| exit.checkpointed == Some(false));
    if let Some(glob) = as_run.checkpoint.filter(|glob| spec.checkpoint.as_ref() == Some(glob))
        && as_run.provenance.resume_of.is_none()
        && source.lead_parts().filter(|attempt| attempt.start().is_some()).all(has_not_saved)
    {
        return Err(Error::Conflict(format!(
            "job {id} has left no whole checkpoint that matches {glob}; give another --checkpoint, or start afresh \
             with `rerun {id}`"
        )));
    }
    Ok(())
}

/// The job has to run where the checkpoint can be read.
fn check_node(view: EngineView<'_>, source: JobId, holder: &NodeName, spec: &Spec) -> Result<(), Error> {
    let filesystem = |name| view.nodes.get(name).and_then(|node| node.offer().filesystem.as_ref());
    match spec.node.as_ref().filter(|chosen| *chosen != holder) {
        Some(chosen) if filesystem(holder).is_none() || filesystem(holder) != filesystem(chosen) => {
            let problem = format!(
                "the checkpoint of job {source} is on {holder}, whose files {chosen} does not share; a new job can take \
                 it there by input"
            );
            Err(FieldErrors::single("node", problem).into())
        }
        None if view.nodes.listed().all(|node| node.name() != holder) => Err(Error::Conflict(format!(
            "the checkpoint of job {source} is on {holder}, which has been removed; --node takes one that shares its files"
        ))),
        _ => Ok(()),
    }
}

/// The image is always the earlier job's. So are the packages, unless the code that asks for them is new.
fn code_to_run(spec: &mut Spec, earlier: Manifest, new_code: Option<Provenance>) -> Provenance {
    let mut provenance = std::mem::take(&mut spec.provenance);
    provenance.image = earlier.image.or(provenance.image);
    if let Some(Provenance { snapshot, record, surroundings, git, script, .. }) = new_code {
        return Provenance { snapshot, record, surroundings, git, script, packages: Vec::new(), ..provenance };
    }
    provenance.script = earlier.code.script.or(provenance.script);
    if let Some(dependencies) = earlier.dependencies.filter(|_| spec.install_deps) {
        provenance.packages = dependencies.packages;
    }
    if spec.live_code {
        provenance.record = None;
    }
    provenance
}
