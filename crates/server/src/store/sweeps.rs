//! The tallies of large sweeps, which let `ls` sum one up without reading its jobs.

use std::collections::BTreeMap;

use trainyard_model::api::{FOLD_ABOVE, SweepSummary};
use trainyard_model::job::{Batch, Job, StateName};
use trainyard_model::redact::Redacted;
use trainyard_model::{JobId, Timestamp};

use super::{Result, Store, json};

pub(crate) fn is_folded(batch: Batch) -> bool {
    batch.size() > FOLD_ABOVE
}

impl Store {
    pub(super) fn insert_sweep(&self, job: &Job, name: Redacted<String>) -> Result<()> {
        let summary = SweepSummary {
            first: job.batch.first,
            last: job.batch.last,
            name,
            owner: job.owner.clone(),
            submitted_at: job.submitted_at,
            states: BTreeMap::from([(job.state().name(), job.batch.size())]),
            waiting: None,
        };
        let params = [summary.first.0.into(), job.owner.as_str().into(), json(&summary)?];
        self.execute("INSERT INTO sweeps VALUES (?1, ?2, 0, ?3)", &params).map(drop)
    }

    /// Nothing for a small one.
    pub(crate) fn sweep(&self, first: JobId) -> Result<Option<SweepSummary>> {
        self.row("SELECT record FROM sweeps WHERE id = ?1", &[first.0.into()], |row| row.json(0))
    }

    /// So many jobs of a sweep have gone from the state `before` to that of `job`.
    pub(super) fn tally(&self, before: StateName, job: &Job, jobs: u32) -> Result<()> {
        let id = job.batch.first.0;
        let read = || self.sweep(job.batch.first);
        let counts = is_folded(job.batch) && before != job.state().name();
        let Some(mut summary) = counts.then(read).transpose()?.flatten() else { return Ok(()) };
        summary.states.entry(before).and_modify(|count| *count = count.saturating_sub(jobs));
        *summary.states.entry(job.state().name()).or_default() += jobs;
        summary.states.retain(|_, count| *count > 0);
        let end = job.finished_at().filter(|_| summary.states.keys().all(|state| state.is_finished()));
        let params = [id.into(), end.map_or(0, |at| at.0).into(), json(&summary)?];
        self.execute("UPDATE sweeps SET finished_at = ?2, record = ?3 WHERE id = ?1", &params).map(drop)
    }

    /// A job of a sweep has been pruned.
    pub(super) fn untally(&self, job: &Job) -> Result<()> {
        let id = job.batch.first.0;
        let read = || self.sweep(job.batch.first);
        let Some(mut summary) = is_folded(job.batch).then(read).transpose()?.flatten() else { return Ok(()) };
        summary.states.entry(job.state().name()).and_modify(|count| *count = count.saturating_sub(1));
        summary.states.retain(|_, count| *count > 0);
        self.execute("UPDATE sweeps SET record = ?2 WHERE id = ?1", &[id.into(), json(&summary)?]).map(drop)
    }

    /// Up to `limit` that are unfinished, and as many of the latest that have finished after `since`.
    pub(crate) fn sweeps(&self, owner: Option<&str>, since: Timestamp, limit: u32) -> Result<Vec<SweepSummary>> {
        let mut all = Vec::new();
        for (first, last, order) in [(0, 0, "ASC"), (since.0.max(1), i64::MAX, "DESC")] {
            let sql = format!(
                "SELECT record FROM sweeps WHERE finished_at BETWEEN ?1 AND ?2 AND owner = COALESCE(?3, owner)
                ORDER BY finished_at {order}, id {order} LIMIT ?4"
            );
            let params = [first.into(), last.into(), owner.map(str::to_owned).into(), limit.into()];
            all.extend(self.rows(&sql, &params, |row| row.json::<SweepSummary>(0))?);
        }
        all.sort_by_key(|sweep| sweep.first);
        Ok(all)
    }

    pub(crate) fn first_queued(&self, sweep: &SweepSummary) -> Result<Option<JobId>> {
        let sql = "SELECT id FROM jobs WHERE state = ?1 AND folded = 1 AND finished_at = 0 AND id BETWEEN ?2 AND ?3
            ORDER BY id LIMIT 1";
        let params = [StateName::Queued.as_str().into(), sweep.first.0.into(), sweep.last.0.into()];
        self.row(sql, &params, |row| row.number(0).map(JobId))
    }
}
