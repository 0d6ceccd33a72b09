//! A new job with the code, data, image and packages of an earlier one.

use trainyard_model::access::Caller;
use trainyard_model::api::Rerun;
use trainyard_model::manifest::Manifest;
use trainyard_model::spec::Spec;
use trainyard_model::{JobId, Timestamp, Warning, WarningKind, some_of};

use super::submit::earlier_submit;
use crate::Error;
use crate::engine::admission::{self, Admitted};
use crate::engine::{Engine, references};
use crate::store::{Idempotency, JobEntry};

impl Engine {
    pub(crate) fn rerun(
        &mut self,
        earlier: Manifest,
        Rerun { params }: Rerun,
        by: &Caller,
        once: Option<&Idempotency>,
        now: Timestamp,
    ) -> Result<JobId, Error> {
        if let Some(id) = earlier_submit(&self.store, once)? {
            return Ok(id);
        }
        let view = self.view(now);
        let JobEntry { job, scheduling } = view.entry_to_run_again(earlier.job, by, "rerun")?;

        let mut spec = self.store.spec(&job)?;
        for (name, value) in self.missing_source_params(&job, now)? {
            spec.params.entry(name).or_insert(value);
        }
        if !spec.sweep.search.is_empty() {
            return Err(Error::Conflict(format!("job {} has had no turn, so its search has drawn no values", job.id)));
        }
        let mut spec = spec.with_params(params)?;
        spec.hold = false;
        spec.now = false;
        spec.leave_sweep();
        admission::clamp_to_limits(view, &mut spec);
        // The dependencies of a job that has had an attempt are known to have succeeded.
        if !job.attempts().is_empty() {
            spec.after.clear();
        }
        admission::check_can_ever_run(view, &spec)?;
        references::renew(view, &mut spec, by)?;

        let warnings = what_may_differ(&spec, &earlier).into_iter().collect();
        let provenance = &mut spec.provenance;
        provenance.rerun_of = Some(job.id);
        provenance.script = earlier.code.script;
        provenance.image = earlier.image.or(provenance.image.take());
        if let Some(dependencies) = earlier.dependencies.filter(|_| spec.install_deps) {
            provenance.packages = dependencies.packages;
        }
        // The name stays with the sweep, so this job neither needs it to be free nor keeps it taken.
        spec.unique &= !self.store.is_rerun_from_sweep(&spec)?;
        let origin = self.store.origin(job.batch)?;
        self.enqueue(
            Admitted { spec, origin, submit_host: scheduling.needs.submit_host.clone(), warnings },
            by,
            once,
            now,
        )
    }
}

/// Warns of all that the record does not pin.
fn what_may_differ(spec: &Spec, earlier: &Manifest) -> Option<Warning> {
    let mut items = Vec::new();
    if let Some(folder) = &spec.cwd
        && !spec.is_frozen()
        && spec.provenance.record.is_none()
    {
        let commit = earlier.code.git.as_ref().map(|git| {
            let changes = if git.dirty { " with changes" } else { "" };
            format!(", which was at commit {:.12}{changes}", git.commit)
        });
        items.push(format!("the code in {folder}{}", commit.unwrap_or_default()));
    }
    if !spec.install_deps && spec.image.is_none() {
        items.push("the installed packages".to_owned());
    }
    let mut installers = earlier.dependencies.iter().flat_map(|dependencies| &dependencies.installer);
    if spec.install_deps && installers.any(|installer| installer == "conda" || installer == "micromamba") {
        items.push("the conda packages, if they have to be built again".to_owned());
    }
    if !spec.link.is_empty() || spec.provenance.snapshot.as_ref().is_some_and(|snapshot| snapshot.leads_out) {
        items.push("what is at the linked paths".to_owned());
    }
    let outside_paths: Vec<_> = spec.provenance.surroundings.iter().flat_map(|outside| outside.paths()).collect();
    if !outside_paths.is_empty() {
        items.push(format!("what is at {}", some_of(&outside_paths)));
    }
    if !spec.mount.is_empty() {
        items.push("what is at the mounted paths".to_owned());
    }
    if spec.setup.is_some() {
        items.push("what its setup line brings".to_owned());
    }
    if spec.gpus > 0 {
        let model = earlier.machine.as_ref().and_then(|machine| machine.gpus.first()?.name.as_ref());
        let model = model.map(|name| format!(" ({name})")).unwrap_or_default();
        items.push(format!("the kind of GPU{model}, its driver and its rounding"));
    }
    if items.is_empty() {
        return None;
    }
    Some(Warning::new(
        WarningKind::MayDiffer,
        format!("these may differ from job {}: {}", earlier.job, items.join("; ")),
    ))
}
