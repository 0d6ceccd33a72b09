//! Reading and writing jobs.
//!
//! The jobs of a submit share one stored spec, and a job's values follow from its id. So their records are equal until
//! their fates differ, and neighbours with equal records are parsed once, and inserted, held or cancelled by one
//! statement.

use std::sync::Arc;

use trainyard_model::job::{Job, StateName};
use trainyard_model::{AttemptId, JobId, NodeName, SchedulingSpec};

use super::{Result, Row, Store, Value, job_record, json};

/// A scan sizes each page by the longest record of the page before, to stay within these limits.
const MAX_SCAN_ROWS: usize = 250;
const MAX_SCAN_BYTES: usize = 4 << 20;
/// The first page is small, since the size of the records is not yet known.
const FIRST_SCAN_ROWS: usize = 16;
const SHORT_SCAN_ROWS: usize = 32;

/// A cursor over the jobs that meet a condition, in the order of their ids.
pub(crate) struct JobScan {
    condition: &'static str,
    params: Vec<Value>,
    /// The id at which the next page begins, or `None` after the last page.
    next: Option<JobId>,
    page_size: usize,
    max_page_size: usize,
}

impl JobScan {
    fn new(condition: &'static str, params: Vec<Value>, first: JobId) -> Self {
        Self { condition, params, next: Some(first), page_size: FIRST_SCAN_ROWS, max_page_size: MAX_SCAN_ROWS }
    }

    /// For a read that lets the engine commit between two pages.
    pub(crate) fn in_short_pages(self) -> Self {
        Self { max_page_size: SHORT_SCAN_ROWS, ..self }
    }
}

/// A job, with what the scheduler needs to know of its spec.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct JobEntry {
    pub(crate) job: Job,
    pub(crate) scheduling: Arc<SchedulingSpec>,
}

impl JobEntry {
    pub(crate) fn copy_for(&self, id: JobId) -> Self {
        let mut copy = self.clone();
        copy.job.id = id;
        copy
    }
}

/// How a range of jobs stands, for a job that comes after them.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct DependencyStatus {
    pub(crate) unfinished: u32,
    /// A job of the range that has failed or was cancelled.
    pub(crate) unsuccessful: Option<(JobId, StateName)>,
}

fn read_entry(row: &Row) -> Result<JobEntry> {
    let mut entry = JobEntry { scheduling: row.json(1)?, job: job_record::decode(row.text(2)?)? };
    entry.job.id = row.job_id(0)?;
    Ok(entry)
}

impl Store {
    /// Writes changed jobs. Each comes with the state that it had before, for the counts of its sweep.
    pub(crate) fn update(&self, changes: &[(StateName, JobEntry)]) -> Result<()> {
        let is_same_change = |(state, entry): &(StateName, JobEntry), (next_state, next): &(StateName, JobEntry)| {
            state == next_state && entry.copy_for(JobId(entry.job.id.0 + 1)) == *next
        };
        for run in changes.chunk_by(is_same_change) {
            let (state_before, JobEntry { job, scheduling }) = &run[0];
            let count = u32::try_from(run.len()).unwrap_or(u32::MAX);
            self.write(
                "UPDATE jobs SET state = ?3, finished_at = ?4, terms = ?5, record = ?6 WHERE id BETWEEN ?1 AND ?2",
                &[
                    job.id.0.into(),
                    (job.id.0 + count - 1).into(),
                    job.state().name().as_str().into(),
                    job.finished_at().map_or(0, |at| at.0).into(),
                    json(scheduling)?,
                    job_record::encode(job)?,
                ],
            )?;
            self.count_state_change(*state_before, job, count)?;
        }
        Ok(())
    }

    /// Notes that an attempt is wholly on record, so that its node may be told to let go of it.
    pub(crate) fn insert_ended_attempt(&self, attempt: AttemptId, job: JobId, node: &NodeName) -> Result<()> {
        let params = [attempt.to_string().into(), job.0.into(), node.0.as_str().into()];
        self.write("INSERT INTO ended_attempts VALUES (?1, ?2, ?3)", &params)
    }

    pub(crate) fn forget_ended_attempt(&self, attempt: AttemptId) -> Result<()> {
        self.write("DELETE FROM ended_attempts WHERE id = ?1", &[attempt.to_string().into()])
    }

    pub(crate) fn node_of_ended(&self, attempt: AttemptId) -> Result<Option<NodeName>> {
        let sql = "SELECT node FROM ended_attempts WHERE id = ?1";
        self.row(sql, &[attempt.to_string().into()], |row| Ok(NodeName(row.text(0)?.to_owned())))
    }

    pub(crate) fn entry(&self, id: JobId) -> Result<Option<JobEntry>> {
        self.row("SELECT id, terms, record FROM jobs WHERE id = ?1", &[id.0.into()], read_entry)
    }

    pub(crate) fn for_each_unfinished(&self, mut each: impl FnMut(JobEntry) -> Result<()>) -> Result<()> {
        let condition = "state = ?3 AND folded = ?4 AND finished_at = 0";
        for state in StateName::UNFINISHED {
            for folded in [0, 1u32] {
                let params = vec![state.as_str().into(), folded.into()];
                self.for_each(JobScan::new(condition, params, JobId(0)), &mut each)?;
            }
        }
        Ok(())
    }

    fn for_each(&self, mut scan: JobScan, mut each: impl FnMut(JobEntry) -> Result<()>) -> Result<()> {
        while let Some(entries) = self.next_entries(&mut scan)? {
            for entry in entries {
                each(entry)?;
            }
        }
        Ok(())
    }

    pub(crate) fn scan((first, last): (JobId, JobId)) -> JobScan {
        JobScan::new("id <= ?3", vec![last.0.into()], first)
    }

    /// The next page of a scan, or `None` after the last.
    pub(crate) fn next_entries(&self, scan: &mut JobScan) -> Result<Option<Vec<JobEntry>>> {
        let Some(next) = scan.next else { return Ok(None) };
        let sql =
            format!("SELECT id, terms, record FROM jobs WHERE id >= ?1 AND {} ORDER BY id LIMIT ?2", scan.condition);
        let mut params = vec![next.0.into(), i64::try_from(scan.page_size).unwrap_or(1).into()];
        params.extend_from_slice(&scan.params);
        let rows = self.database.query(&sql, &params)?;

        let mut entries = Vec::with_capacity(rows.len());
        let mut longest_record = 1;
        let differ_only_in_id = |a: &Row, b: &Row| a.0.get(1..) == b.0.get(1..);
        for run in rows.chunk_by(differ_only_in_id) {
            let entry = read_entry(&run[0])?;
            longest_record = longest_record.max(run[0].text(2)?.len());
            for row in run {
                entries.push(entry.copy_for(row.job_id(0)?));
            }
        }
        // Only a full page can have another after it.
        scan.next = entries.get(scan.page_size - 1).map(|last| JobId(last.job.id.0 + 1));
        scan.page_size = (MAX_SCAN_BYTES / longest_record).clamp(1, scan.max_page_size);
        Ok(Some(entries))
    }

    /// Whether `owner` has a job in the range, or anyone if none is given.
    pub(crate) fn has_job_between(&self, (first, last): (JobId, JobId), owner: Option<&str>) -> Result<bool> {
        let sql = "SELECT 1 FROM jobs WHERE id BETWEEN ?1 AND ?2 AND owner = COALESCE(?3, owner) LIMIT 1";
        self.exists(sql, &[first.0.into(), last.0.into(), owner.map(str::to_owned).into()])
    }

    /// The first job in the range that does not belong to `user`.
    pub(crate) fn first_job_of_others(&self, (first, last): (JobId, JobId), user: &str) -> Result<Option<JobId>> {
        let sql = "SELECT id FROM jobs WHERE id BETWEEN ?1 AND ?2 AND owner <> ?3 ORDER BY id LIMIT 1";
        self.row(sql, &[first.0.into(), last.0.into(), user.into()], |row| row.job_id(0))
    }

    /// The jobs of the range that are in any other state, each with whether it has finished.
    pub(crate) fn ids_not_in_state(
        &self,
        (first, last): (JobId, JobId),
        state: StateName,
    ) -> Result<Vec<(JobId, bool)>> {
        let sql = "SELECT id, finished_at FROM jobs WHERE id BETWEEN ?1 AND ?2 AND state <> ?3 ORDER BY id";
        let params = [first.0.into(), last.0.into(), state.as_str().into()];
        self.rows(sql, &params, |row| Ok((row.job_id(0)?, row.number::<i64>(1)? != 0)))
    }

    /// Sums up a range of jobs for those that come after it. A job that waits in a cluster is stored as `queued`.
    pub(crate) fn dependency_status(&self, (first, last): (JobId, JobId)) -> Result<DependencyStatus> {
        let sql = "SELECT state, count(*), min(id) FROM jobs WHERE id BETWEEN ?1 AND ?2 GROUP BY state";
        let mut status = DependencyStatus::default();
        for row in self.database.query(sql, &[first.0.into(), last.0.into()])? {
            match row.text(0)?.parse() {
                Ok(StateName::Succeeded | StateName::StoppedEarly) => {}
                Ok(state @ (StateName::Failed | StateName::Cancelled)) => {
                    status.unsuccessful = Some((row.job_id(2)?, state));
                }
                Ok(StateName::Queued | StateName::Preparing | StateName::Running | StateName::Stopping) | Err(_) => {
                    status.unfinished += row.number::<u32>(1)?;
                }
            }
        }
        Ok(status)
    }
}
