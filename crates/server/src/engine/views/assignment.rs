//! All that a node needs to run one attempt. This is the only view that holds a job's secrets.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::path::PathBuf;

use trainyard_model::job::{AttemptPart, Job, StateName};
use trainyard_model::spec::{Origin, Placeholders, Spec};
use trainyard_model::sync::{Assignment, InputSource, NodeDetails, ResumedJob};
use trainyard_model::{JobId, Selector};

use super::EngineView;
use crate::Error;
use crate::store::Store;

/// The most jobs, the nearest first, whose generated files are looked up for a job that comes after them.
const MAX_ANCESTORS: usize = 2000;

pub(super) fn assignment(view: EngineView<'_>, job: &Job, attempt: &AttemptPart) -> Result<Assignment, Error> {
    let spec = view.store.spec(job)?;
    Ok(Assignment {
        id: attempt.id,
        job: job.id,
        sweep: job.batch.sweep(),
        owner: job.owner.clone(),
        number: job.attempt_number(),
        node: attempt.node.clone(),
        queued_at: job.queued_at(),
        gpus: attempt.gpus().to_vec(),
        is_granted: attempt.granted_at().is_some(),
        output_dir: attempt.output_dir.clone(),
        has_new_folder: job.lead_parts().all(|other| other.id == attempt.id || other.output_dir != attempt.output_dir),
        allowance: job.allowance(),
        earlier: job.lead_parts().filter_map(|other| Some((other.start()?.at, other.ended_at()?))).collect(),
        failed_resumes: job.failed_resumes(),
        save_interval: job.lead_parts().rev().find_map(|part| part.final_report()?.reading.saves.interval),
        checkpoint_wait: may_overrun(job, attempt, &spec).then(|| view.limits.checkpoint_wait()),
        origin: origin_for(view, job, attempt, &spec)?,
        sources: input_sources(view, job, attempt, &spec)?,
        resumed_job: resumed_job(view.store, &spec)?.map(Box::new),
        generated: generated_by_ancestors(view.store, &spec)?,
        spec,
        local: NodeDetails::default(),
    })
}

/// Whether the attempt may run beyond its time limit until its next checkpoint. A cluster would not let it, and a lender
/// counts on its end.
fn may_overrun(job: &Job, attempt: &AttemptPart, spec: &Spec) -> bool {
    let is_bound = attempt.external.is_some() || attempt.loan.is_some_and(|loan| loan.due.is_some());
    job.allowance().requeue > 0 && !spec.saves_on_stop && !is_bound
}

/// Returns the submitter's environment, unless it would name the folders of another host, or none of the image.
fn origin_for(view: EngineView<'_>, job: &Job, attempt: &AttemptPart, spec: &Spec) -> Result<Option<Origin>, Error> {
    let node = view.nodes.require(&attempt.node)?.offer();
    let Some(origin) = view.store.origin(job.batch)? else { return Ok(None) };
    let has_same_files =
        || origin.submit_host.as_ref().is_some_and(|submit_host| view.nodes.has_files_of(node, submit_host));
    let fits = spec.image.is_none() && (!spec.is_frozen() || has_same_files());
    Ok(fits.then_some(origin))
}

/// Returns where the files of each `input` are, by its name.
fn input_sources(
    view: EngineView<'_>,
    job: &Job,
    attempt: &AttemptPart,
    spec: &Spec,
) -> Result<BTreeMap<String, InputSource>, Error> {
    let mut sources = BTreeMap::new();
    for (name, input) in &spec.input {
        let Selector::Id(id) = input.job else { continue };
        let is_of_each = view.store.shared_spec(job.batch)?.sweep.each.contains_key(name);
        let producer = view.entry(id)?.job;
        let Some(last) = producer.latest_lead() else { continue };
        let cwd = match last.start().and_then(|start| start.cwd.clone()) {
            Some(copy_of_code) => Some(copy_of_code),
            None => view.store.spec(&producer)?.cwd.map(Into::into),
        };
        let source = InputSource {
            job: id,
            output_dir: last.output_dir.clone(),
            cwd,
            is_here: last.node == attempt.node,
            ended_at: last.ended_at().unwrap_or_default(),
            may_lack_file: is_of_each && producer.state().name() == StateName::StoppedEarly,
        };
        sources.insert(name.clone(), source);
    }
    Ok(sources)
}

/// Returns where to look for the checkpoint that a job with this `spec` goes on from.
fn resumed_job(store: &Store, spec: &Spec) -> Result<Option<ResumedJob>, Error> {
    let Some(id) = spec.provenance.resume_of else { return Ok(None) };
    let Some(job) = store.entry(id)?.map(|entry| entry.job) else { return Ok(None) };
    let Some((last, start)) = job.last_started().and_then(|last| Some((last, last.start()?))) else { return Ok(None) };
    let own = store.spec(&job)?;
    let has_ledger = own.trainer.is_some();
    let as_resumed = Spec { checkpoint: spec.checkpoint.clone(), trainer: spec.trainer.clone(), ..own };
    let mut as_run = Placeholders::new(&last.output_dir, start).fill(as_resumed);
    if let Some(copy_of_code) = &start.cwd {
        as_run.cwd = Some(copy_of_code.to_string_lossy().into_owned());
    }
    Ok(Some(ResumedJob {
        job: id,
        output_dir: last.output_dir.clone(),
        spec: as_run,
        attempts: job.lead_parts().filter_map(|attempt| Some((attempt.start()?.at, attempt.ended_at()?))).collect(),
        has_succeeded: job.state().name() == StateName::Succeeded,
        last_finite_loss_at: job.last_finite_loss_at(),
        has_ledger,
    }))
}

/// Some jobs that a job is linked to.
struct LinkedJobs {
    first: JobId,
    last: JobId,
    /// The job comes after these. Otherwise it is a rerun of them, and only their own ancestors count.
    is_dependency: bool,
}

/// Returns the files that the jobs which this one comes after, directly or not, have written among its code.
fn generated_by_ancestors(store: &Store, spec: &Spec) -> Result<BTreeSet<PathBuf>, Error> {
    let mut generated = BTreeSet::new();
    if spec.provenance.record.is_none() {
        return Ok(generated);
    }
    let mut pending = VecDeque::from(links_of(spec));
    let mut visited_batches = BTreeSet::new();
    let mut visited_jobs = 0;
    while let Some(link) = pending.pop_front() {
        for id in (link.first.0..=link.last.0).rev().take(MAX_ANCESTORS - visited_jobs) {
            visited_jobs += 1;
            let Some(entry) = store.entry(JobId(id))? else { continue };
            if link.is_dependency {
                let exits = entry.job.lead_parts().filter_map(AttemptPart::exit);
                generated.extend(exits.flat_map(|exit| exit.generated.clone()));
            }
            if visited_batches.insert(entry.job.batch.first) {
                pending.extend(links_of(&*store.shared_spec(entry.job.batch)?));
            }
        }
    }
    Ok(generated)
}

fn links_of(spec: &Spec) -> Vec<LinkedJobs> {
    let mut links = Vec::new();
    for (first, last) in spec.dependencies().into_iter().chain(spec.sweep.sources().iter().filter_map(Selector::ends)) {
        links.push(LinkedJobs { first, last, is_dependency: true });
    }
    // A rerun has the recorded code of the job that it repeats, and so needs what came before that job.
    if let Some(id) = spec.provenance.rerun_of {
        links.push(LinkedJobs { first: id, last: id, is_dependency: false });
    }
    // A resume sees what the job before it has written, as a further attempt would.
    if let Some(id) = spec.provenance.resume_of {
        links.push(LinkedJobs { first: id, last: id, is_dependency: true });
    }
    links
}
