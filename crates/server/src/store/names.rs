//! Finding submits by their names and tags.
//!
//! A rerun of one job of a sweep is called as the sweep is, but must not take over that name. Its `submissions.name` is
//! therefore [`UNNAMED`], and only a search finds it by its name.

use trainyard_model::job::{Batch, StateName};
use trainyard_model::redact::HIDDEN;
use trainyard_model::spec::Spec;
use trainyard_model::{JobId, Selector};

use super::submissions::tag_digest;
use super::{Result, Store, Value};

/// No job can have this name.
pub(super) const UNNAMED: &str = "";

impl Store {
    /// The first and last id of an id, a range or a name, if it has any job. A name is looked for among `user`'s first.
    /// The other selectors take more than the store to resolve, and have no ids here.
    pub(crate) fn resolve(&self, selector: &Selector, user: &str) -> Result<Option<(JobId, JobId)>> {
        if let Selector::Name(name) = selector {
            return self.latest_named(name, user);
        }
        let Some((first, last)) = selector.ends() else { return Ok(None) };
        let sql = "SELECT 1 FROM jobs WHERE id BETWEEN ?1 AND ?2 ORDER BY id LIMIT 1";
        Ok(self.exists(sql, &[first.0.into(), last.0.into()])?.then_some((first, last)))
    }

    fn latest_named(&self, name: &str, user: &str) -> Result<Option<(JobId, JobId)>> {
        let latest = |condition: &str, params: &[Value]| {
            let sql = format!("SELECT id, last_job FROM submissions WHERE {condition} ORDER BY id DESC LIMIT 1");
            self.row(&sql, params, |row| Ok((row.job_id(0)?, row.job_id(1)?)))
        };
        // A name with a secret in it also answers as it is shown.
        let (is_named, name) = if name.contains(HIDDEN) {
            (format!("lower_name = ?1 AND name <> '{UNNAMED}'"), name.to_lowercase())
        } else {
            ("name = ?1".to_owned(), name.to_owned())
        };
        match latest(&format!("{is_named} AND owner = ?2"), &[name.as_str().into(), user.into()])? {
            None => latest(&is_named, &[name.as_str().into()]),
            own => Ok(own),
        }
    }

    /// An unfinished job with this name. The search begins at the oldest unfinished job, so history does not slow it.
    pub(crate) fn unfinished_named(&self, name: &str) -> Result<Option<JobId>> {
        let mut oldest = self.next_job_id().0;
        for state in StateName::UNFINISHED {
            for folded in [0, 1u32] {
                let sql =
                    "SELECT submission FROM jobs WHERE state = ?1 AND folded = ?2 ORDER BY finished_at, id LIMIT 1";
                let first = self.row(sql, &[state.as_str().into(), folded.into()], |row| row.number(0))?;
                oldest = oldest.min(first.unwrap_or(oldest));
            }
        }
        let sql = "SELECT jobs.id FROM submissions JOIN jobs ON jobs.id BETWEEN submissions.id AND last_job
            WHERE name = ?1 AND submissions.id >= ?2 AND finished_at + 0 = 0 LIMIT 1";
        self.row(sql, &[name.into(), oldest.into()], |row| row.job_id(0))
    }

    /// Whether `spec` reruns or resumes a job of a sweep, or a job that does so itself.
    pub(crate) fn is_rerun_from_sweep(&self, spec: &Spec) -> Result<bool> {
        let Some(earlier) = spec.provenance.rerun_of.or(spec.provenance.resume_of) else { return Ok(false) };
        let sql = "SELECT submissions.id, last_job, name FROM jobs JOIN submissions ON submissions.id = submission
            WHERE jobs.id = ?1";
        let found = self.row(sql, &[earlier.0.into()], |row| {
            Ok((Batch { first: row.job_id(0)?, last: row.job_id(1)?, is_dependent: false }, row.text(2)? == UNNAMED))
        })?;
        let Some((batch, is_unnamed)) = found else { return Ok(false) };
        Ok(is_unnamed || self.shared_spec(batch)?.sweep.is_given())
    }

    /// The ids of up to `limit` submits that have the tag, the oldest first. With no `owner`, anyone's count.
    pub(crate) fn tagged_submits(
        &self,
        (key, value): (&str, &str),
        owner: Option<&str>,
        limit: usize,
    ) -> Result<Vec<(JobId, JobId)>> {
        let sql = format!(
            "SELECT first_job, tags.last_job FROM tags CROSS JOIN submissions
            WHERE digest = ?1 AND submissions.id = first_job AND owner = COALESCE(?2, owner)
            ORDER BY first_job LIMIT {limit}"
        );
        let params = [tag_digest(key, value), owner.map(str::to_owned).into()];
        self.rows(&sql, &params, |row| Ok((row.job_id(0)?, row.job_id(1)?)))
    }
}
