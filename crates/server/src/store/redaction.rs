//! The redactor of each submit, and its *outline*: the spec without secrets and cut short, as listings show it. Both
//! take long to work out, so they are cached.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::Arc;

use trainyard_model::job::Batch;
use trainyard_model::redact::{Inherited, Redactor};
use trainyard_model::spec::Spec;
use trainyard_model::{JobId, json_size};

use super::{Result, Store};

/// The size of the cache of outlines. A view that is refreshed asks for the same submits again.
const MAX_OUTLINE_BYTES: usize = 16 << 20;
/// A spec of short texts takes about this many bytes of memory for each byte of its JSON.
const MEMORY_PER_JSON_BYTE: usize = 8;

/// Neighbours in a list mostly share their submit, or at least their environment, so the last of each is kept.
#[derive(Default)]
pub(super) struct RedactionCache {
    /// The last redactor, with the first job of its submit.
    redactor: RefCell<Option<(JobId, Redactor)>>,
    /// The secrets of the last environment, with its digest.
    inherited: RefCell<Option<(String, Inherited)>>,
    outlines: RefCell<Outlines>,
}

#[derive(Default)]
struct Outlines {
    by_first_job: BTreeMap<JobId, (Arc<Spec>, Redactor)>,
    memory: usize,
}

impl RedactionCache {
    /// The answer to a submit needs its redactor next. After a rollback, its ids may have been another submit's.
    pub(super) fn note_new_submit(&self, batch: Batch, redactor: Redactor) {
        self.forget_outline(batch);
        self.redactor.replace(Some((batch.first, redactor)));
    }

    pub(super) fn forget_outline(&self, batch: Batch) {
        self.outlines.borrow_mut().by_first_job.remove(&batch.first);
    }

    pub(super) fn forget_redactor(&self) {
        self.redactor.take();
    }
}

impl Store {
    /// The spec of a submit, without its secrets and then cut short.
    pub(crate) fn outline(&self, batch: Batch) -> Result<Arc<Spec>> {
        if let Some((outline, _)) = self.redaction.outlines.borrow().by_first_job.get(&batch.first) {
            return Ok(Arc::clone(outline));
        }
        let redactor = self.redactor(batch)?;
        let outline = Arc::new(redactor.redact(Spec::clone(&*self.shared_spec(batch)?)).outline().into_inner());
        let memory = size_of::<Spec>() + MEMORY_PER_JSON_BYTE * json_size(&outline) + redactor.memory();
        let mut outlines = self.redaction.outlines.borrow_mut();
        if outlines.memory + memory > MAX_OUTLINE_BYTES {
            *outlines = Outlines::default();
        }
        outlines.by_first_job.insert(batch.first, (Arc::clone(&outline), redactor));
        outlines.memory += memory;
        Ok(outline)
    }

    pub(crate) fn redactor(&self, batch: Batch) -> Result<Redactor> {
        if let Some((_, redactor)) = self.redaction.outlines.borrow().by_first_job.get(&batch.first) {
            return Ok(redactor.clone());
        }
        if let Some((_, redactor)) = self.redaction.redactor.borrow().as_ref().filter(|(id, _)| *id == batch.first) {
            return Ok(redactor.clone());
        }
        let redactor = Redactor::new(&*self.shared_spec(batch)?, self.inherited(batch)?);
        self.redaction.redactor.replace(Some((batch.first, redactor.clone())));
        Ok(redactor)
    }

    fn inherited(&self, batch: Batch) -> Result<Inherited> {
        let sql = "SELECT environment FROM submissions WHERE id = ?1 AND environment IS NOT NULL";
        let Some(digest) = self.row(sql, &[batch.first.0.into()], |row| row.text(0).map(str::to_owned))? else {
            return Ok(Inherited::default());
        };
        if let Some((_, inherited)) = self.redaction.inherited.borrow().as_ref().filter(|(last, _)| *last == digest) {
            return Ok(inherited.clone());
        }
        let inherited = Inherited::of(self.origin(batch)?.as_ref());
        self.redaction.inherited.replace(Some((digest, inherited.clone())));
        Ok(inherited)
    }
}
