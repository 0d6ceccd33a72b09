//! Reading and writing jobs. Neighbours with equal records, as in a sweep, are parsed once and written in one go.

use std::sync::Arc;

use trainyard_model::job::{Job, StateName};
use trainyard_model::{AttemptId, JobId, NodeName, Terms};

use super::{Result, Row, Store, Value, json};

/// So many rows are in memory at once.
const PAGE: usize = 2000;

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
    let mut entry = Entry { terms: row.json(1)?, job: row.json(2)? };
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
                &[job.id.0.into(), (job.id.0 + jobs - 1).into(), state.into(), end.into(), json(terms)?, json(job)?],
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

    pub(crate) fn for_each_between(
        &self,
        (first, last): (JobId, JobId),
        each: impl FnMut(Entry) -> Result<()>,
    ) -> Result<()> {
        self.for_each("id <= ?2", &[last.0.into()], first, each)
    }

    pub(crate) fn for_each_unfinished(&self, mut each: impl FnMut(Entry) -> Result<()>) -> Result<()> {
        let parts = StateName::UNFINISHED
            .into_iter()
            .flat_map(|state| [0, 1u32].map(|folded| [state.as_str().into(), folded.into()]));
        parts.into_iter().try_for_each(|part| {
            self.for_each("state = ?2 AND folded = ?3 AND finished_at = 0", &part, JobId(0), &mut each)
        })
    }

    fn for_each(
        &self,
        condition: &str,
        params: &[Value],
        mut next: JobId,
        mut each: impl FnMut(Entry) -> Result<()>,
    ) -> Result<()> {
        let sql = format!("SELECT id, terms, record FROM jobs WHERE id >= ?1 AND {condition} ORDER BY id LIMIT {PAGE}");
        loop {
            let rows = self.database.query(&sql, &[&[next.0.into()], params].concat())?;
            for run in rows.chunk_by(|a, b| a.0.get(1..) == b.0.get(1..)) {
                let entry = read_entry(&run[0])?;
                run.iter().try_for_each(|row| each(entry.copy_for(JobId(row.number(0)?))))?;
            }
            match rows.get(PAGE - 1) {
                Some(last) => next = JobId(last.number::<u32>(0)? + 1),
                None => return Ok(()),
            }
        }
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
