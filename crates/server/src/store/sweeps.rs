//! For each large sweep, how many of its jobs are in each state, and which is its best. That lets `ls` sum one up
//! without reading its jobs.

use std::collections::BTreeMap;

use trainyard_model::api::{BestJob, FOLD_ABOVE, SweepSummary};
use trainyard_model::job::{Batch, Job, Standing, StateName};
use trainyard_model::redact::Redacted;
use trainyard_model::spec::Goal;
use trainyard_model::{JobId, Timestamp};

use super::{Result, Store, json};

/// Whether a sweep is so large that listings show it as one line.
pub(crate) fn is_folded(batch: Batch) -> bool {
    batch.size() > FOLD_ABOVE
}

fn subtract(summary: &mut SweepSummary, state: StateName, count: u32) {
    if let Some(jobs) = summary.states.get_mut(&state) {
        *jobs = jobs.saturating_sub(count);
    }
    summary.states.retain(|_, jobs| *jobs > 0);
}

fn note_result(summary: &mut SweepSummary, job: &Job) {
    let Some(direction) = summary.goal.as_ref().map(|goal| goal.direction) else { return };
    // Once a job has been pruned, a better one than the next to succeed may have been forgotten.
    let jobs: u32 = summary.states.values().sum();
    if summary.best.is_none() && jobs < job.batch.size() {
        return;
    }
    let so_far = summary.best.map(|best| Standing::new(best.id, best.value, direction));
    summary.best = so_far.into_iter().chain(job.final_standing(direction)).min().map(BestJob::from);
}

impl Store {
    pub(super) fn insert_sweep(&self, job: &Job, name: Redacted<String>, goal: Option<Goal>) -> Result<()> {
        let summary = SweepSummary {
            first: job.batch.first,
            last: job.batch.last,
            name,
            owner: job.owner.clone(),
            submitted_at: job.submitted_at,
            states: BTreeMap::from([(job.state().name(), job.batch.size())]),
            waiting: None,
            goal,
            best: None,
        };
        let params = [summary.first.0.into(), job.owner.as_str().into(), json(&summary)?];
        self.write("INSERT INTO sweeps VALUES (?1, ?2, 0, ?3)", &params)
    }

    /// The summary of the sweep that begins with the job `first`. Only a folded sweep has one.
    pub(crate) fn sweep(&self, first: JobId) -> Result<Option<SweepSummary>> {
        self.row("SELECT record FROM sweeps WHERE id = ?1", &[first.0.into()], |row| row.json(0))
    }

    /// The job `id`, or if that has been pruned the next of its sweep. A sweep is known by its first id.
    pub(crate) fn member_of_sweep(&self, id: JobId) -> Result<Option<Job>> {
        let sql = "SELECT id FROM jobs WHERE id >= ?1 ORDER BY id LIMIT 1";
        let Some(next) = self.row(sql, &[id.0.into()], |row| row.job_id(0))? else { return Ok(None) };
        Ok(self.entry(next)?.map(|entry| entry.job).filter(|job| job.batch.first <= id))
    }

    /// Notes that `count` jobs of a sweep have gone from the state `before` to that of `job`.
    pub(super) fn count_state_change(&self, before: StateName, job: &Job, count: u32) -> Result<()> {
        let after = job.state().name();
        if !is_folded(job.batch) || after == before {
            return Ok(());
        }
        let Some(mut summary) = self.sweep(job.batch.first)? else { return Ok(()) };
        subtract(&mut summary, before, count);
        *summary.states.entry(after).or_default() += count;
        note_result(&mut summary, job);
        let is_finished = summary.states.keys().all(|state| state.is_finished());
        let finished_at = job.finished_at().filter(|_| is_finished).map_or(0, |at| at.0);
        let params = [job.batch.first.0.into(), finished_at.into(), json(&summary)?];
        self.write("UPDATE sweeps SET finished_at = ?2, record = ?3 WHERE id = ?1", &params)
    }

    /// Takes a pruned job out of the counts of its sweep.
    pub(super) fn count_deletion(&self, job: &Job) -> Result<()> {
        if !is_folded(job.batch) {
            return Ok(());
        }
        let Some(mut summary) = self.sweep(job.batch.first)? else { return Ok(()) };
        subtract(&mut summary, job.state().name(), 1);
        summary.best.take_if(|best| best.id == job.id);
        self.write("UPDATE sweeps SET record = ?2 WHERE id = ?1", &[job.batch.first.0.into(), json(&summary)?])
    }

    /// Up to `limit` folded sweeps that are unfinished, and as many of the latest that have finished after `since`.
    pub(crate) fn sweeps(&self, owner: Option<&str>, since: Timestamp, limit: u32) -> Result<Vec<SweepSummary>> {
        let mut all = Vec::new();
        let unfinished = (0, 0, "ASC");
        let finished = (since.0.max(1), i64::MAX, "DESC");
        for (first, last, order) in [unfinished, finished] {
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
        self.row(sql, &params, |row| row.job_id(0))
    }
}
