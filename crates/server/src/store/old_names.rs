//! The part of the second migration that SQL cannot do. Release 0.1.0 stored the names that are searched with their
//! secrets, which a search would give away letter by letter. It also let a rerun take over the name of its
//! sweep.

use trainyard_model::job::Batch;

use super::names::UNNAMED;
use super::{Error, Result, Store, json};

const SUBMISSIONS_PER_PAGE: usize = 2000;

impl Store {
    /// Rewrites those names, unless an earlier start has done so.
    pub(super) fn convert_old_names(&mut self) -> Result<()> {
        let Some(last) = self.row("SELECT last_job FROM unredacted_names", &[], |row| row.number::<u32>(0))? else {
            return Ok(());
        };
        let sql = format!(
            "SELECT id, last_job FROM submissions WHERE id > ?1 AND id <= ?2 ORDER BY id LIMIT {SUBMISSIONS_PER_PAGE}"
        );
        let mut after = 0u32;
        while after < last {
            let page = self.rows(&sql, &[after.into(), last.into()], |row| {
                Ok(Batch { first: row.job_id(0)?, last: row.job_id(1)?, is_dependent: false })
            })?;
            for &batch in &page {
                match self.redact_name(batch).and_then(|()| self.give_name_back_to_sweep(batch)) {
                    // One record that cannot be read must not keep the whole queue from opening.
                    Err(Error::Damaged(problem)) => tracing::warn!("cannot read job {}: {problem}", batch.first),
                    outcome => outcome?,
                }
            }
            after = page.last().map_or(last, |batch| batch.last.0);
        }
        self.write("DELETE FROM unredacted_names", &[])?;
        self.commit().map(drop)
    }

    fn give_name_back_to_sweep(&self, batch: Batch) -> Result<()> {
        if self.is_rerun_from_sweep(&*self.shared_spec(batch)?)? {
            self.write("UPDATE submissions SET name = ?2 WHERE id = ?1", &[batch.first.0.into(), UNNAMED.into()])?;
        }
        Ok(())
    }

    fn redact_name(&self, batch: Batch) -> Result<()> {
        let spec = self.shared_spec(batch)?;
        let id = batch.first.0;
        let name = self.redactor(batch)?.redact(spec.name.clone());
        if *name == spec.name {
            return Ok(());
        }
        self.write("UPDATE submissions SET lower_name = ?2 WHERE id = ?1", &[id.into(), name.to_lowercase().into()])?;
        if let Some(mut sweep) = self.sweep(batch.first)? {
            sweep.name = name;
            self.write("UPDATE sweeps SET record = ?2 WHERE id = ?1", &[id.into(), json(&sweep)?])?;
        }
        Ok(())
    }
}
