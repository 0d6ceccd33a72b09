//! What differs between two jobs: their settings, what their manifests say, and the files of their code.

mod files;
mod values;

use trainyard_model::JobId;
use trainyard_model::access::Caller;
use trainyard_model::api::JobDiff;
use trainyard_model::manifest::Manifest;
use trainyard_model::redact::Redactor;
use trainyard_model::spec::Spec;

use super::{Services, manifest};
use crate::{Error, blocking};

/// One of the two jobs.
struct Side {
    manifest: Manifest,
    /// With its secrets, and with the variables that the job has inherited.
    spec: Spec,
    redactor: Redactor,
}

pub(crate) async fn between(services: &Services, old: JobId, new: JobId, caller: &Caller) -> Result<JobDiff, Error> {
    let sides = [Side::read(services, old, caller).await?, Side::read(services, new, caller).await?];
    let stores = sides.each_ref().map(|side| services.content.store(&side.manifest.owner));
    let caller = caller.clone();
    blocking::run(move || {
        let mut not_compared = Vec::new();
        let values = values::changed(&sides, &mut not_compared);
        let files = files::changed(&sides, &stores, &caller, &mut not_compared);
        JobDiff { old, new, values, files, not_compared }
    })
    .await
}

impl Side {
    async fn read(services: &Services, id: JobId, caller: &Caller) -> Result<Self, Error> {
        let job = services.readable_job(id, caller).await?;
        let manifest = manifest::assemble(services, &job).await?;
        let read = services.server.read_store(move |store| {
            let mut spec = store.spec(&job)?;
            for (name, value) in store.origin(job.batch)?.unwrap_or_default().env {
                spec.env.entry(name).or_insert(value);
            }
            Ok((spec, store.redactor(job.batch)?))
        });
        let (spec, redactor) = read.await?;
        Ok(Self { manifest, spec, redactor })
    }
}
