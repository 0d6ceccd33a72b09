//! What the jobs of one submit share: a spec, an environment and tags.

use std::sync::Arc;

use trainyard_model::JobId;
use trainyard_model::job::{Batch, Job};
use trainyard_model::redact::{Inherited, Redactor};
use trainyard_model::spec::{Origin, Spec};

use super::names::UNNAMED;
use super::sweeps::is_folded;
use super::{Error, JobEntry, Result, Store, Value, digest, job_record, json};

/// What makes a resent submit the same submit.
#[derive(Clone, Debug)]
pub(crate) struct Idempotency {
    key: String,
    request_digest: String,
}

impl Idempotency {
    /// The key is mixed with its owner, so that two users may choose the same one.
    pub(crate) fn new(owner: &str, key: &[u8], request: &[u8]) -> Self {
        Self { key: digest(&[owner.as_bytes(), key].join(&0)), request_digest: digest(request) }
    }
}

pub(super) fn tag_digest(name: &str, value: &str) -> Value {
    digest(&[name.as_bytes(), value.as_bytes()].join(&0)).into()
}

impl Store {
    pub(crate) fn next_job_id(&self) -> JobId {
        JobId(self.pending.last_job + 1)
    }

    /// Stores a submission, with a copy of `entry` for each id of its batch.
    pub(crate) fn insert(
        &mut self,
        entry: &JobEntry,
        spec: &Spec,
        origin: Option<&Origin>,
        idempotency: Option<&Idempotency>,
    ) -> Result<()> {
        let JobEntry { job, scheduling } = entry;
        let batch = job.batch;
        let environment = origin.map(|origin| self.insert_environment(origin)).transpose()?;
        // The true name answers only to `@NAME` and `unique`, which compare all of it. A search must not see it.
        let redactor = Redactor::new(spec, Inherited::of(origin));
        let shown_name = redactor.redact(spec.name.clone());
        let name = if self.is_rerun_from_sweep(spec)? { UNNAMED } else { &spec.name };
        self.write(
            "INSERT INTO submissions VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9)",
            &[
                batch.first.0.into(),
                batch.last.0.into(),
                name.into(),
                job.owner.as_str().into(),
                json(spec)?,
                environment.into(),
                idempotency.map(|idempotency| idempotency.key.clone()).into(),
                idempotency.map(|idempotency| idempotency.request_digest.clone()).into(),
                shown_name.to_lowercase().into(),
            ],
        )?;
        self.write(
            "WITH RECURSIVE ids (id) AS (SELECT CAST(?1 AS BIGINT) UNION ALL SELECT id + 1 FROM ids WHERE id < ?2)
            INSERT INTO jobs SELECT id, ?1, ?3, ?4, ?5, 0, ?6, ?7 FROM ids",
            &[
                batch.first.0.into(),
                batch.last.0.into(),
                job.owner.as_str().into(),
                u32::from(is_folded(batch)).into(),
                job.state().name().as_str().into(),
                json(scheduling)?,
                job_record::encode(job)?,
            ],
        )?;
        for (name, value) in &spec.tag {
            let params = [tag_digest(name, value), batch.first.0.into(), batch.last.0.into()];
            self.write("INSERT INTO tags VALUES (?1, ?2, ?3)", &params)?;
        }
        self.insert_needs(batch.first, spec)?;
        if is_folded(batch) {
            self.insert_sweep(job, shown_name, spec.goal.clone())?;
        }
        self.redaction.note_new_submit(batch, redactor);
        self.pending.last_job = batch.last.0;
        self.pending.job_count += batch.size();
        Ok(())
    }

    /// Stores an environment unless an equal one is there, and returns its digest.
    fn insert_environment(&self, origin: &Origin) -> Result<String> {
        let origin = serde_json::to_string(origin)?;
        let digest = digest(origin.as_bytes());
        let sql = "INSERT INTO environments VALUES (?1, ?2) ON CONFLICT DO NOTHING";
        self.write(sql, &[digest.as_str().into(), origin.into()])?;
        Ok(digest)
    }

    /// The first job of the submit that had this key, and whether that submit was the same request.
    pub(crate) fn submitted_before(&self, idempotency: &Idempotency) -> Result<Option<(JobId, bool)>> {
        let sql = "SELECT id, request_digest FROM submissions WHERE idempotency_key = ?1";
        self.row(sql, &[idempotency.key.as_str().into()], |row| {
            Ok((row.job_id(0)?, row.text(1)? == idempotency.request_digest))
        })
    }

    pub(crate) fn shared_spec(&self, Batch { first, .. }: Batch) -> Result<Arc<Spec>> {
        if let Some((_, spec)) = self.last_spec.borrow().as_ref().filter(|(id, _)| *id == first) {
            return Ok(Arc::clone(spec));
        }
        let spec = self.row("SELECT spec FROM submissions WHERE id = ?1", &[first.0.into()], |row| row.json(0))?;
        let spec = spec.ok_or_else(|| Error::Damaged(format!("job {first} has no spec")))?;
        self.last_spec.replace(Some((first, Arc::clone(&spec))));
        Ok(spec)
    }

    pub(crate) fn replace_spec(&self, batch: Batch, spec: &Spec) -> Result<()> {
        self.last_spec.take();
        self.redaction.forget_outline(batch);
        self.write("UPDATE submissions SET spec = ?2 WHERE id = ?1", &[batch.first.0.into(), json(spec)?])
    }

    /// The spec of one job: that of its batch, with the job's own sweep values and edits.
    pub(crate) fn spec(&self, job: &Job) -> Result<Spec> {
        Ok(job.own_spec(&*self.shared_spec(job.batch)?))
    }

    pub(crate) fn origin(&self, batch: Batch) -> Result<Option<Origin>> {
        let sql = "SELECT origin FROM submissions JOIN environments ON digest = environment WHERE id = ?1";
        self.row(sql, &[batch.first.0.into()], |row| row.json(0))
    }
}
