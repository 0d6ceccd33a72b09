//! A new job with the code, data, image and packages of an earlier one.

use trainyard_model::access::Caller;
use trainyard_model::api::Rerun;
use trainyard_model::manifest::Manifest;
use trainyard_model::spec::{FieldErrors, Spec};
use trainyard_model::{JobId, Timestamp, Warning, WarningKind};

use super::Engine;
use super::admit::Admitted;
use crate::Error;
use crate::store::{Entry, Idempotency};

impl Engine {
    pub(crate) fn rerun(
        &mut self,
        earlier: Manifest,
        Rerun { params }: Rerun,
        (by, once): (Caller, Option<Idempotency>),
        now: Timestamp,
    ) -> Result<JobId, Error> {
        if let Some(id) = self.submitted_before(once.as_ref())? {
            return Ok(id);
        }
        let Entry { job, terms } = self.entry(earlier.job)?;
        // An admin would run another's code with an admin's rights.
        if job.owner != by.user {
            return Err(Error::Forbidden(format!("job {} belongs to {}, who alone can rerun it", job.id, job.owner)));
        }
        let mut spec = Spec {
            hold: false,
            now: false,
            after: if job.attempts().is_empty() { self.store.spec(&job)?.after } else { Vec::new() },
            max_running: None,
            ..self.store.spec(&job)?.with_params(params)?
        };
        spec.priority = spec.priority.min(self.limits.max_priority.unwrap_or(i32::MAX));
        self.check_size(&spec)?;
        spec.after.iter().try_for_each(|after| self.check_unpruned(after, &by))?;
        for (name, input) in &spec.input {
            let gone = || FieldErrors::single(&format!("input.{name}"), format!("job {} has been pruned", input.job));
            self.store.resolve(&input.job, &by.user)?.ok_or_else(gone)?;
        }
        let warnings = uncertainties(&spec, &earlier).into_iter().collect();
        let provenance = &mut spec.provenance;
        (provenance.rerun_of, provenance.script) = (Some(job.id), earlier.code.script);
        provenance.image = earlier.image.or(provenance.image.take());
        if let Some(dependencies) = earlier.dependencies.filter(|_| spec.install_deps) {
            provenance.packages = dependencies.packages;
        }
        let (origin, site) = (self.store.origin(job.batch)?, terms.needs.site.clone());
        self.enqueue(Admitted { spec, origin, site, warnings }, &by, once.as_ref(), now)
    }
}

fn uncertainties(spec: &Spec, earlier: &Manifest) -> Option<Warning> {
    let commit =
        earlier.code.git.as_ref().map(|git| {
            format!(", which was at commit {:.12}{}", git.commit, if git.dirty { " with changes" } else { "" })
        });
    let code = spec.cwd.as_ref().filter(|_| !spec.is_frozen() && spec.provenance.record.is_none());
    let cards = earlier.machine.as_ref().and_then(|it| it.gpus.first()?.name.as_ref()).map(|name| format!(" ({name})"));
    let by_conda =
        earlier.dependencies.iter().flat_map(|it| &it.installer).any(|it| it == "conda" || it == "micromamba");
    let brought: Vec<_> = spec.provenance.surroundings.iter().flat_map(|it| it.paths()).collect();
    let all = [
        code.map(|folder| format!("the code in {folder}{}", commit.unwrap_or_default())),
        (!spec.install_deps && spec.image.is_none()).then(|| "the installed packages".to_owned()),
        (spec.install_deps && by_conda).then(|| "the conda packages, if they have to be built again".to_owned()),
        (!spec.link.is_empty() || spec.provenance.snapshot.as_ref().is_some_and(|it| it.leads_out))
            .then(|| "what is at the linked paths".to_owned()),
        (!brought.is_empty()).then(|| format!("what is at {}", trainyard_model::some_of(&brought))),
        (!spec.mount.is_empty()).then(|| "what is at the mounted paths".to_owned()),
        spec.setup.as_ref().map(|_| "what its setup line brings".to_owned()),
        (spec.gpus > 0).then(|| format!("the kind of GPU{}, its driver and its rounding", cards.unwrap_or_default())),
    ];
    let list = all.into_iter().flatten().reduce(|list, item| list + "; " + &item)?;
    Some(Warning::new(WarningKind::MayDiffer, format!("these may differ from job {}: {list}", earlier.job)))
}
