//! Reading and writing jobs. Neighbours with equal records, as in a sweep, are parsed once and written in one go.

use std::sync::Arc;

use trainyard_model::job::{Job, StateName};
use trainyard_model::{AttemptId, JobId, NodeName, Terms};

use super::{Result, Row, Store, Value, job_record, json};

/// So many rows are in memory at once, and fewer after one that has more than its share of so many bytes.
const MAX_ROWS: usize = 250;
const MAX_BYTES: usize = 4 << 20;
const FIRST_ROWS: usize = 16;

/// How far some jobs have been read, by id.
pub(crate) struct Scan {
    condition: &'static str,
    params: Vec<Value>,
    /// Nothing after the last.
    next: Option<JobId>,
    rows: usize,
}

/// A job, with what it takes to put it in line.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Entry {
    pub(crate) job: Job,
    pub(crate) terms: Arc<Terms>,
}

impl Entry {
    pub(crate) fn copy_for(&self, id: JobId) -> Self {
        let mut copy = self.clone();
        copy.job.id = id;
        copy
    }
}

/// How some jobs stand, to one that depends on them.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct Outcome {
    pub(crate) unfinished: u32,
    /// One that has ended otherwise than in success.
    pub(crate) spoiler: Option<(JobId, StateName)>,
}

fn read_entry(row: &Row) -> Result<Entry> {
    let mut entry = Entry { terms: row.json(1)?, job: job_record::decode(row.text(2)?)? };
    entry.job.id = JobId(row.number(0)?);
    Ok(entry)
}

impl Store {
    /// Each comes with the state that it had before.
    pub(crate) fn update(&self, changes: &[(StateName, Entry)]) -> Result<()> {
        let is_next =
            |(was, a): &(_, Entry), (too, b): &(_, Entry)| was == too && a.copy_for(JobId(a.job.id.0 + 1)) == *b;
        for run in changes.chunk_by(is_next) {
            let ((before, Entry { job, terms }), jobs) = (&run[0], u32::try_from(run.len()).unwrap_or(u32::MAX));
            let (state, end) = (job.state().name().as_str(), job.finished_at().map_or(0, |at| at.0));
            self.execute(
                "UPDATE jobs SET state = ?3, finished_at = ?4, terms = ?5, record = ?6 WHERE id BETWEEN ?1 AND ?2",
                &[
                    job.id.0.into(),
                    (job.id.0 + jobs - 1).into(),
                    state.into(),
                    end.into(),
                    json(terms)?,
                    job_record::encode(job)?,
                ],
            )?;
            self.tally(*before, job, jobs)?;
        }
        Ok(())
    }

    pub(crate) fn insert_ended_attempt(&self, attempt: AttemptId, job: JobId, node: &NodeName) -> Result<()> {
        let params = [attempt.to_string().into(), job.0.into(), node.0.as_str().into()];
        self.execute("INSERT INTO ended_attempts VALUES (?1, ?2, ?3)", &params).map(drop)
    }

    pub(crate) fn forget_ended_attempt(&self, attempt: AttemptId) -> Result<()> {
        self.execute("DELETE FROM ended_attempts WHERE id = ?1", &[attempt.to_string().into()]).map(drop)
    }

    pub(crate) fn node_of_ended(&self, attempt: AttemptId) -> Result<Option<NodeName>> {
        let sql = "SELECT node FROM ended_attempts WHERE id = ?1";
        self.row(sql, &[attempt.to_string().into()], |row| Ok(NodeName(row.text(0)?.to_owned())))
    }

    pub(crate) fn entry(&self, id: JobId) -> Result<Option<Entry>> {
        self.row("SELECT id, terms, record FROM jobs WHERE id = ?1", &[id.0.into()], read_entry)
    }

    pub(crate) fn for_each_unfinished(&self, mut each: impl FnMut(Entry) -> Result<()>) -> Result<()> {
        let condition = "state = ?3 AND folded = ?4 AND finished_at = 0";
        for state in StateName::UNFINISHED {
            for folded in [0, 1u32] {
                let params = vec![state.as_str().into(), folded.into()];
                self.for_each(Scan { condition, params, next: Some(JobId(0)), rows: FIRST_ROWS }, &mut each)?;
            }
        }
        Ok(())
    }

    fn for_each(&self, mut scan: Scan, mut each: impl FnMut(Entry) -> Result<()>) -> Result<()> {
        while let Some(entries) = self.next_entries(&mut scan)? {
            entries.into_iter().try_for_each(&mut each)?;
        }
        Ok(())
    }

    pub(crate) fn scan((first, last): (JobId, JobId)) -> Scan {
        Scan { condition: "id <= ?3", params: vec![last.0.into()], next: Some(first), rows: FIRST_ROWS }
    }

    pub(crate) fn next_entries(&self, scan: &mut Scan) -> Result<Option<Vec<Entry>>> {
        let Some(next) = scan.next else { return Ok(None) };
        let sql =
            format!("SELECT id, terms, record FROM jobs WHERE id >= ?1 AND {} ORDER BY id LIMIT ?2", scan.condition);
        let limit = i64::try_from(scan.rows).unwrap_or(1);
        let rows = self.database.query(&sql, &[&[next.0.into(), limit.into()], &scan.params[..]].concat())?;
        let (mut entries, mut longest) = (Vec::with_capacity(rows.len()), 1);
        for run in rows.chunk_by(|a, b| a.0.get(1..) == b.0.get(1..)) {
            let entry = read_entry(&run[0])?;
            longest = longest.max(run[0].text(2)?.len());
            for row in run {
                entries.push(entry.copy_for(JobId(row.number(0)?)));
            }
        }
        scan.next = entries.get(scan.rows - 1).map(|last| JobId(last.job.id.0 + 1));
        scan.rows = (MAX_BYTES / longest).clamp(1, MAX_ROWS);
        Ok(Some(entries))
    }

    /// Whether `owner` has a job in the range, or anyone if none is given.
    pub(crate) fn has_job_between(&self, (first, last): (JobId, JobId), owner: Option<&str>) -> Result<bool> {
        let sql = "SELECT 1 FROM jobs WHERE id BETWEEN ?1 AND ?2 AND owner = COALESCE(?3, owner) LIMIT 1";
        self.exists(sql, &[first.0.into(), last.0.into(), owner.map(str::to_owned).into()])
    }

    pub(crate) fn outcome(&self, (first, last): (JobId, JobId)) -> Result<Outcome> {
        let sql = "SELECT state, count(*), min(id) FROM jobs WHERE id BETWEEN ?1 AND ?2 GROUP BY state";
        let mut outcome = Outcome::default();
        for row in self.database.query(sql, &[first.0.into(), last.0.into()])? {
            match row.text(0)?.parse() {
                Ok(StateName::Succeeded) => {}
                Ok(state @ (StateName::Failed | StateName::Cancelled)) => {
                    outcome.spoiler = Some((JobId(row.number(2)?), state));
                }
                _ => outcome.unfinished += row.number::<u32>(1)?,
            }
        }
        Ok(outcome)
    }
}
