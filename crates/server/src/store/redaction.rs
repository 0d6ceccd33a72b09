//! The secrets of a submit, its outline without them, and keeping them out of the names that are searched.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::Arc;

use trainyard_model::job::Batch;
use trainyard_model::redact::{Inherited, Redactor};
use trainyard_model::spec::Spec;
use trainyard_model::{JobId, json_size};

use super::{Error, Result, Store, json};

/// So many submissions are in memory at once.
const PAGE: usize = 2000;
/// In bytes. A view that is refreshed asks for the same submits again, and a large one takes long to read.
const OUTLINES_KEPT: usize = 16 << 20;
/// Short texts take about so many times their JSON in memory.
const MEMORY_PER_BYTE: usize = 8;

/// The last that was worked out. Neighbours in a list mostly share their submit, or at least their environment.
#[derive(Default)]
pub(super) struct Cache {
    pub(super) redactor: RefCell<Option<(JobId, Redactor)>>,
    /// With the digest of the environment.
    inherited: RefCell<Option<(String, Inherited)>>,
    outlines: RefCell<Outlines>,
}

#[derive(Default)]
struct Outlines {
    /// By the first job of each submit.
    all: BTreeMap<JobId, (Arc<Spec>, Redactor)>,
    memory: usize,
}

impl Store {
    /// The spec of a submit, without its secrets and then cut short.
    pub(crate) fn outline(&self, batch: Batch) -> Result<Arc<Spec>> {
        if let Some((outline, _)) = self.secrets.outlines.borrow().all.get(&batch.first) {
            return Ok(Arc::clone(outline));
        }
        let redactor = self.redactor(batch)?;
        let outline = Arc::new(redactor.redact(Spec::clone(&*self.shared_spec(batch)?)).outline().into_inner());
        let memory = size_of::<Spec>() + MEMORY_PER_BYTE * json_size(&outline) + redactor.memory();
        let mut outlines = self.secrets.outlines.borrow_mut();
        if outlines.memory + memory > OUTLINES_KEPT {
            *outlines = Outlines::default();
        }
        outlines.all.insert(batch.first, (Arc::clone(&outline), redactor));
        outlines.memory += memory;
        Ok(outline)
    }

    /// For when a spec is written.
    pub(super) fn forget_outline(&self, batch: Batch) {
        self.secrets.outlines.borrow_mut().all.remove(&batch.first);
    }

    pub(crate) fn redactor(&self, batch: Batch) -> Result<Redactor> {
        if let Some((_, redactor)) = self.secrets.outlines.borrow().all.get(&batch.first) {
            return Ok(redactor.clone());
        }
        if let Some((_, redactor)) = self.secrets.redactor.borrow().as_ref().filter(|(id, _)| *id == batch.first) {
            return Ok(redactor.clone());
        }
        let redactor = Redactor::new(&*self.shared_spec(batch)?, self.inherited(batch)?);
        self.secrets.redactor.replace(Some((batch.first, redactor.clone())));
        Ok(redactor)
    }

    fn inherited(&self, batch: Batch) -> Result<Inherited> {
        let sql = "SELECT environment FROM submissions WHERE id = ?1 AND environment IS NOT NULL";
        let Some(digest) = self.row(sql, &[batch.first.0.into()], |row| row.text(0).map(str::to_owned))? else {
            return Ok(Inherited::default());
        };
        if let Some((_, inherited)) = self.secrets.inherited.borrow().as_ref().filter(|(last, _)| *last == digest) {
            return Ok(inherited.clone());
        }
        let inherited = Inherited::of(self.origin(batch)?.as_ref());
        self.secrets.inherited.replace(Some((digest, inherited.clone())));
        Ok(inherited)
    }

    /// Rewrites the names that were stored with their secrets, which a search would give away letter by letter.
    pub(super) fn redact_old_names(&mut self) -> Result<()> {
        let Some(last) = self.row("SELECT last_job FROM unredacted_names", &[], |row| row.number::<u32>(0))? else {
            return Ok(());
        };
        let sql = format!("SELECT id, last_job FROM submissions WHERE id > ?1 AND id <= ?2 ORDER BY id LIMIT {PAGE}");
        let mut after = 0u32;
        while after < last {
            let page = self.rows(&sql, &[after.into(), last.into()], |row| {
                Ok(Batch { first: JobId(row.number(0)?), last: JobId(row.number(1)?), is_dependent: false })
            })?;
            for &batch in &page {
                match self.redact_name(batch) {
                    // One record that cannot be read must not keep the whole queue from opening.
                    Err(Error::Damaged(problem)) => tracing::warn!("cannot read job {}: {problem}", batch.first),
                    outcome => outcome?,
                }
            }
            after = page.last().map_or(last, |batch| batch.last.0);
        }
        self.execute("DELETE FROM unredacted_names", &[])?;
        self.commit().map(drop)
    }

    fn redact_name(&self, batch: Batch) -> Result<()> {
        let spec = self.shared_spec(batch)?;
        let (id, name) = (batch.first.0, self.redactor(batch)?.redact(spec.name.clone()));
        if *name == spec.name {
            return Ok(());
        }
        self.execute("UPDATE submissions SET lower_name = ?2 WHERE id = ?1", &[id.into(), name.to_lowercase().into()])?;
        if let Some(mut sweep) = self.sweep(batch.first)? {
            sweep.name = name;
            self.execute("UPDATE sweeps SET record = ?2 WHERE id = ?1", &[id.into(), json(&sweep)?])?;
        }
        Ok(())
    }
}
