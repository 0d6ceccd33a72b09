//! Deleting jobs, and knowing what has to stay.

use trainyard_model::job::{Batch, Job, StateName};
use trainyard_model::prune::PendingDeletion;
use trainyard_model::spec::Spec;
use trainyard_model::{AttemptId, JobId, NodeName, Selector, Timestamp};

use super::submissions::tag_digest;
use super::{Error, Result, Store, Value, json};

/// A dependency of one submission on other jobs.
pub(crate) struct JobDependency {
    /// The first and last job of the submission.
    pub(crate) by: (JobId, JobId),
    /// The first and last of the jobs that it comes after.
    pub(crate) jobs: (JobId, JobId),
    pub(crate) need: Need,
}

/// What a submission needs of other jobs. The numbers are those of the column `needs.is_input`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Need {
    /// How they end, or which of them is the best.
    Outcome = 0,
    /// Each of its jobs takes their files.
    Files = 1,
    /// They are the sources of `each`, so only some of its jobs take the files of any one.
    Sources = 2,
    /// It goes on from their checkpoint, and its curve begins with theirs.
    Checkpoint = 3,
}

impl Store {
    /// Records the jobs and the stored trees that a submission depends on, which a prune must therefore keep.
    pub(super) fn insert_needs(&self, submission: JobId, spec: &Spec) -> Result<()> {
        let outcomes = spec.after.iter().filter_map(Selector::ends).chain(spec.awaited_winners());
        let mut needs: Vec<_> = outcomes.map(|jobs| (jobs, Need::Outcome)).collect();
        needs.extend(spec.input.values().filter_map(|input| Some((input.job.ends()?, Need::Files))));
        needs.extend(spec.sweep.sources().iter().filter_map(|jobs| Some((jobs.ends()?, Need::Sources))));
        needs.extend(spec.provenance.resume_of.map(|job| ((job, job), Need::Checkpoint)));
        for ((first, last), need) in needs {
            let params = [submission.0, first.0, last.0, need as u32].map(Value::from);
            self.write("INSERT INTO needs VALUES (?1, ?2, ?3, ?4) ON CONFLICT DO NOTHING", &params)?;
        }
        let sql = "INSERT INTO trees VALUES (?1, ?2) ON CONFLICT DO NOTHING";
        for tree in spec.trees() {
            self.write(sql, &[submission.0.into(), tree.to_string().into()])?;
        }
        Ok(())
    }

    /// Once a submission has its winner, it needs that job and no longer the rest of the sweep.
    pub(crate) fn replace_needs(&self, submission: JobId, spec: &Spec) -> Result<()> {
        self.write("DELETE FROM needs WHERE submission = ?1", &[submission.0.into()])?;
        self.insert_needs(submission, spec)
    }

    /// The dependencies of the submissions from `first` on, the latest first.
    pub(crate) fn needs(&self, first: JobId) -> Result<Vec<JobDependency>> {
        let sql = "SELECT id, submissions.last_job, first_job, needs.last_job, is_input
            FROM needs JOIN submissions ON id = submission WHERE submission >= ?1 ORDER BY submission DESC";
        self.rows(sql, &[first.0.into()], |row| {
            Ok(JobDependency {
                by: (row.job_id(0)?, row.job_id(1)?),
                jobs: (row.job_id(2)?, row.job_id(3)?),
                need: match row.number::<u32>(4)? {
                    0 => Need::Outcome,
                    2 => Need::Sources,
                    3 => Need::Checkpoint,
                    _ => Need::Files,
                },
            })
        })
    }

    /// The ids in the range that have a job, each with whether that has finished.
    pub(crate) fn ids_between(&self, (first, last): (JobId, JobId)) -> Result<Vec<(JobId, bool)>> {
        let sql = "SELECT id, finished_at FROM jobs WHERE id BETWEEN ?1 AND ?2 ORDER BY id";
        self.rows(sql, &[first.0.into(), last.0.into()], |row| Ok((row.job_id(0)?, row.number::<i64>(1)? != 0)))
    }

    /// When each job in a finished `state` has ended. With no range, this reads an index alone.
    pub(crate) fn ends(
        &self,
        state: StateName,
        owner: Option<&str>,
        range: Option<(JobId, JobId)>,
    ) -> Result<Vec<(Timestamp, JobId)>> {
        // With a range, the database must go by the ids. `|| ''` keeps it from using the index of a column.
        let no_index = if range.is_some() { " || ''" } else { "" };
        let mut conditions = vec![format!("state{no_index} = ?1")];
        let mut params = vec![Value::from(state.as_str())];
        if let Some(owner) = owner {
            conditions.push(format!("owner{no_index} = ?2"));
            params.push(owner.into());
        }
        if let Some((first, last)) = range {
            conditions.push(format!("id BETWEEN {first} AND {last}"));
        }
        let sql = format!("SELECT finished_at, id FROM jobs WHERE {}", conditions.join(" AND "));
        self.rows(&sql, &params, |row| Ok((Timestamp(row.number(0)?), row.job_id(1)?)))
    }

    /// All attempts that have left a folder on a node, even those that were handed back and are not in the job's record.
    pub(crate) fn ended_attempts(&self, job: JobId) -> Result<Vec<(NodeName, AttemptId)>> {
        self.rows("SELECT node, id FROM ended_attempts WHERE job = ?1", &[job.0.into()], |row| {
            let id =
                row.text(1)?.parse().map_err(|_| Error::Damaged(format!("job {job} has an attempt without an id")))?;
            Ok((NodeName(row.text(0)?.to_owned()), id))
        })
    }

    /// Deletes a job, and its submission if no other job of that is left.
    pub(crate) fn delete(&mut self, job: &Job) -> Result<()> {
        for (table, key) in [("jobs", "id"), ("ended_attempts", "job"), ("tracking", "job")] {
            self.write(&format!("DELETE FROM {table} WHERE {key} = ?1"), &[job.id.0.into()])?;
        }
        self.pending.job_count = self.pending.job_count.saturating_sub(1);
        self.count_deletion(job)?;
        let sql = "SELECT 1 FROM jobs WHERE id BETWEEN ?1 AND ?2 LIMIT 1";
        if !self.exists(sql, &[job.batch.first.0.into(), job.batch.last.0.into()])? {
            self.delete_submission(job.batch)?;
        }
        Ok(())
    }

    fn delete_submission(&self, batch: Batch) -> Result<()> {
        let first = batch.first;
        for (name, value) in &self.shared_spec(batch)?.tag {
            self.write(
                "DELETE FROM tags WHERE digest = ?1 AND first_job = ?2",
                &[tag_digest(name, value), first.0.into()],
            )?;
        }
        let tables = [("sweeps", "id"), ("needs", "submission"), ("trees", "submission"), ("submissions", "id")];
        for (table, key) in tables {
            self.write(&format!("DELETE FROM {table} WHERE {key} = ?1"), &[first.0.into()])?;
        }
        Ok(())
    }

    pub(crate) fn delete_unused_environments(&self) -> Result<()> {
        let used = "SELECT environment FROM submissions WHERE environment IS NOT NULL";
        self.write(&format!("DELETE FROM environments WHERE digest NOT IN ({used})"), &[])
    }

    pub(crate) fn compact(&self) -> Result<()> {
        self.database.compact()
    }

    pub(crate) fn insert_pending_deletion(&self, deletion: &PendingDeletion) -> Result<()> {
        let params = [&primary_key(deletion)?[..], &[json(deletion)?]].concat();
        self.write("INSERT INTO litter VALUES (?1, ?2, ?3, ?4) ON CONFLICT DO NOTHING", &params)
    }

    /// What is still to be deleted from disks, for up to `limit` pruned jobs above `after`.
    pub(crate) fn pending_deletions(&self, after: JobId, limit: u32) -> Result<Vec<PendingDeletion>> {
        let sql = "SELECT record FROM litter
            WHERE job IN (SELECT DISTINCT job FROM litter WHERE job > ?1 ORDER BY job LIMIT ?2) ORDER BY job";
        self.rows(sql, &[after.0.into(), limit.into()], |row| row.json(0))
    }

    pub(crate) fn delete_pending_deletion(&self, deletion: &PendingDeletion) -> Result<()> {
        self.write("DELETE FROM litter WHERE job = ?1 AND node = ?2 AND parts = ?3", &primary_key(deletion)?)
    }
}

fn primary_key(deletion: &PendingDeletion) -> Result<[Value; 3]> {
    Ok([deletion.job.0.into(), deletion.node.0.as_str().into(), json(&deletion.only)?])
}
