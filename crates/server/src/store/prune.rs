//! Deleting jobs, and knowing what has to stay.

use trainyard_model::job::{Batch, Job, StateName};
use trainyard_model::prune::Litter;
use trainyard_model::spec::Spec;
use trainyard_model::{AttemptId, JobId, NodeName, Selector, Timestamp};

use super::submissions::tag_digest;
use super::{Error, Result, Store, Value, json};

/// Of a submission, for other jobs. Both are ranges.
pub(crate) struct Need {
    pub(crate) by: (JobId, JobId),
    pub(crate) jobs: (JobId, JobId),
    pub(crate) is_input: bool,
}

impl Store {
    pub(super) fn insert_needs(&self, submission: JobId, spec: &Spec) -> Result<()> {
        let inputs = spec.input.values().map(|input| (&input.job, 1u32));
        for (selector, is_input) in spec.after.iter().map(|jobs| (jobs, 0)).chain(inputs) {
            let Some((first, last)) = Selector::ends(selector) else { continue };
            let params = [submission.0, first.0, last.0, is_input].map(Value::from);
            self.execute("INSERT INTO needs VALUES (?1, ?2, ?3, ?4) ON CONFLICT DO NOTHING", &params)?;
        }
        let sql = "INSERT INTO trees VALUES (?1, ?2) ON CONFLICT DO NOTHING";
        spec.trees().try_for_each(|tree| self.execute(sql, &[submission.0.into(), tree.to_string().into()]).map(drop))
    }

    /// Of the submissions from `first` on, the latest first.
    pub(crate) fn needs(&self, first: JobId) -> Result<Vec<Need>> {
        let sql = "SELECT id, submissions.last_job, first_job, needs.last_job, is_input
            FROM needs JOIN submissions ON id = submission WHERE submission >= ?1 ORDER BY submission DESC";
        self.rows(sql, &[first.0.into()], |row| {
            let id = |column| row.number(column).map(JobId);
            Ok(Need { by: (id(0)?, id(1)?), jobs: (id(2)?, id(3)?), is_input: row.number::<u32>(4)? == 1 })
        })
    }

    /// Each with whether it has finished.
    pub(crate) fn ids_between(&self, (first, last): (JobId, JobId)) -> Result<Vec<(JobId, bool)>> {
        let sql = "SELECT id, finished_at FROM jobs WHERE id BETWEEN ?1 AND ?2 ORDER BY id";
        self.rows(sql, &[first.0.into(), last.0.into()], |row| Ok((JobId(row.number(0)?), row.number::<i64>(1)? != 0)))
    }

    /// When each of those in a finished `state` has ended. With no range, this reads an index alone.
    pub(crate) fn ends(
        &self,
        state: StateName,
        owner: Option<&str>,
        range: Option<(JobId, JobId)>,
    ) -> Result<Vec<(Timestamp, JobId)>> {
        let params: Vec<Value> = [state.as_str()].into_iter().chain(owner).map(Into::into).collect();
        let (within, plain) =
            range.map_or((String::new(), ""), |(a, b)| (format!("AND id BETWEEN {a} AND {b}"), " || ''"));
        let theirs = owner.map(|_| format!("AND owner{plain} = ?2")).unwrap_or_default();
        let sql = format!("SELECT finished_at, id FROM jobs WHERE state{plain} = ?1 {theirs} {within}");
        self.rows(&sql, &params, |row| Ok((Timestamp(row.number(0)?), JobId(row.number(1)?))))
    }

    /// Those that were called back too, of which its record says nothing.
    pub(crate) fn ended_attempts(&self, job: JobId) -> Result<Vec<(NodeName, AttemptId)>> {
        self.rows("SELECT node, id FROM ended_attempts WHERE job = ?1", &[job.0.into()], |row| {
            let id =
                row.text(1)?.parse().map_err(|_| Error::Damaged(format!("job {job} has an attempt without an id")))?;
            Ok((NodeName(row.text(0)?.to_owned()), id))
        })
    }

    pub(crate) fn delete(&mut self, job: &Job) -> Result<()> {
        for (table, key) in [("jobs", "id"), ("ended_attempts", "job"), ("tracking", "job")] {
            self.execute(&format!("DELETE FROM {table} WHERE {key} = ?1"), &[job.id.0.into()])?;
        }
        self.pending.job_count = self.pending.job_count.saturating_sub(1);
        self.untally(job)?;
        let (Batch { first, last, .. }, sql) = (job.batch, "SELECT 1 FROM jobs WHERE id BETWEEN ?1 AND ?2 LIMIT 1");
        if self.exists(sql, &[first.0.into(), last.0.into()])? {
            return Ok(());
        }
        for (name, value) in &self.shared_spec(job.batch)?.tag {
            self.execute(
                "DELETE FROM tags WHERE digest = ?1 AND first_job = ?2",
                &[tag_digest(name, value), first.0.into()],
            )?;
        }
        let tables = [("sweeps", "id"), ("needs", "submission"), ("trees", "submission"), ("submissions", "id")];
        let delete = |(table, key)| self.execute(&format!("DELETE FROM {table} WHERE {key} = ?1"), &[first.0.into()]);
        tables.into_iter().try_for_each(|table| delete(table).map(drop))
    }

    pub(crate) fn delete_unused_environments(&self) -> Result<()> {
        let used = "SELECT environment FROM submissions WHERE environment IS NOT NULL";
        self.execute(&format!("DELETE FROM environments WHERE digest NOT IN ({used})"), &[]).map(drop)
    }

    pub(crate) fn compact(&self) -> Result<()> {
        self.database.compact()
    }

    pub(crate) fn insert_litter(&self, litter: &Litter) -> Result<()> {
        let params = [&key(litter)?[..], &[json(litter)?]].concat();
        self.execute("INSERT INTO litter VALUES (?1, ?2, ?3, ?4) ON CONFLICT DO NOTHING", &params).map(drop)
    }

    /// That of up to `limit` jobs above `after`.
    pub(crate) fn litter(&self, after: JobId, limit: u32) -> Result<Vec<Litter>> {
        let sql = "SELECT record FROM litter
            WHERE job IN (SELECT DISTINCT job FROM litter WHERE job > ?1 ORDER BY job LIMIT ?2) ORDER BY job";
        self.rows(sql, &[after.0.into(), limit.into()], |row| row.json(0))
    }

    pub(crate) fn delete_litter(&self, litter: &Litter) -> Result<()> {
        self.execute("DELETE FROM litter WHERE job = ?1 AND node = ?2 AND parts = ?3", &key(litter)?).map(drop)
    }
}

fn key(litter: &Litter) -> Result<[Value; 3]> {
    Ok([litter.job.0.into(), litter.node.0.as_str().into(), json(&litter.only)?])
}
