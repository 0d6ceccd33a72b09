//! Queueing a job that goes on from another's checkpoint.

use serde_json::Value;
use trainyard_model::api::{Job, Resume, Submission};
use trainyard_model::spec::{Draft, FieldErrors, Layers, Spec};

use super::{PreparedSubmit, origin, record};
use crate::{Connection, Error, Result};

impl Connection {
    /// `keys` go over those of `job`, and `from` chooses among its checkpoints. With `new_code`, the job's code is taken
    /// again, as a submit would take it now.
    pub async fn resume(&self, job: &Job, keys: Draft, from: Option<String>, new_code: bool) -> Result<Job> {
        let keys = self.with_trainer_profile(keys)?;
        let prepared = if new_code {
            Box::pin(self.take_code_again(job, &keys)).await?
        } else {
            PreparedSubmit::new(Submission::default(), Vec::new())?
        };
        let resume = Resume { keys, from, provenance: new_code.then(|| prepared.submission.provenance.clone()) };
        self.upload_and_send(&prepared, async |client, _, key| client.resume(job.id, &resume, key).await).await
    }

    fn with_trainer_profile(&self, keys: Draft) -> Result<Draft> {
        if keys.trainer.as_deref().is_none_or(str::is_empty) {
            return Ok(keys);
        }
        let mut layers = Layers::new(keys, Draft::default());
        self.home.trainers().apply(&mut layers).map_err(|error| FieldErrors::single("trainer", error.to_string()))?;
        Ok(layers.merge(None))
    }

    /// Only the provenance and the uploads of the result are of use.
    async fn take_code_again(&self, job: &Job, keys: &Draft) -> Result<PreparedSubmit> {
        let mut spec = Spec::clone(&job.spec);
        spec.params.extend(keys.params.clone());
        spec.live_code = keys.live_code.unwrap_or(spec.live_code);
        if let Some(folder) = origin::local_folder(&spec).filter(|folder| !folder.is_dir()) {
            let problem =
                format!("the code of job {} is in {}, which this host does not have", job.id, folder.display());
            return Err(Error::Usage(problem));
        }
        let mut submission = origin::attach(self, Layers::new(as_draft(&spec), Draft::default()))?;
        let mut uploads = Vec::from_iter(self.pin_code(&mut submission, &spec).await?);
        if !spec.live_code && (!spec.clean_env || self.is_only_node().await?) {
            uploads.extend(record::record_code(self, &mut submission, &spec, None)?);
        }
        PreparedSubmit::new(submission, uploads)
    }
}

/// A key whose value is hidden may not read, and is then left out. Finding the code does not need it.
fn as_draft(spec: &Spec) -> Draft {
    let Value::Object(keys) = serde_json::json!(spec) else { return Draft::default() };
    Draft::read(keys, &mut FieldErrors::default())
}
