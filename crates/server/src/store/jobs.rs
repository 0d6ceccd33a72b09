//! Reading and writing single jobs.

use std::fmt::Write;

use rusqlite::Row;
use sha2::{Digest, Sha256};
use trainyard_model::job::{Job, StateName};
use trainyard_model::spec::{Origin, Spec};
use trainyard_model::{AttemptId, JobId, Timestamp};
use trainyard_scheduler::Ticket;

use super::{Result, Store, from_json};

/// A job, with what it takes to put it in line.
#[derive(Clone, Debug)]
pub(crate) struct Entry {
    pub(crate) job: Job,
    pub(crate) ticket: Ticket,
}

/// What makes a resent submit the same submit.
#[derive(Clone, Debug)]
pub(crate) struct Idempotency {
    key: String,
    request_digest: String,
}

impl Idempotency {
    /// Each owner's keys are their own.
    pub(crate) fn new(owner: &str, key: &[u8], request: &[u8]) -> Self {
        Self { key: digest(&[owner.as_bytes(), key].join(&0)), request_digest: digest(request) }
    }
}

/// 128 bits of SHA-256.
fn digest(bytes: &[u8]) -> String {
    Sha256::digest(bytes)[..16].iter().fold(String::new(), |mut hex, byte| {
        let _ = write!(hex, "{byte:02x}");
        hex
    })
}

fn read_ticket(row: &Row<'_>) -> Result<Ticket> {
    Ok(Ticket { job: JobId(row.get(0)?), priority: row.get(1)?, gpus: row.get(2)? })
}

fn read_entry(row: &Row<'_>) -> Result<Entry> {
    Ok(Entry { ticket: read_ticket(row)?, job: from_json(row, 3)? })
}

impl Store {
    pub(crate) fn next_job_id(&self) -> JobId {
        JobId(self.pending.last_job + 1)
    }

    pub(crate) fn insert(
        &mut self,
        job: Job,
        spec: &Spec,
        origin: Option<&Origin>,
        once: Option<&Idempotency>,
    ) -> Result<Entry> {
        let id = job.id.0;
        let environment = origin.map(|origin| self.insert_environment(origin)).transpose()?;
        let (key, request_digest) = once.map(|once| (&once.key, &once.request_digest)).unzip();
        self.execute(
            "INSERT INTO submissions VALUES (?1, ?2, ?3, ?4, ?5, ?6)",
            (id, &spec.name, serde_json::to_string(spec)?, environment, key, request_digest),
        )?;
        self.execute(
            "INSERT INTO jobs VALUES (?1, ?1, ?2, ?3, ?4, ?5, 0, 0, ?6)",
            (id, &job.owner, spec.priority, spec.gpus, job.state().name().as_str(), serde_json::to_string(&job)?),
        )?;
        for (name, value) in &spec.tag {
            self.execute("INSERT INTO tags VALUES (?1, ?2, ?3)", (name, value, id))?;
        }
        self.pending.last_job = id;
        self.pending.job_count += 1;
        Ok(Entry { ticket: Ticket { job: job.id, priority: spec.priority, gpus: spec.gpus }, job })
    }

    fn insert_environment(&self, origin: &Origin) -> Result<String> {
        let origin = serde_json::to_string(origin)?;
        let digest = digest(origin.as_bytes());
        self.execute("INSERT INTO environments VALUES (?1, ?2) ON CONFLICT DO NOTHING", (&digest, origin))?;
        Ok(digest)
    }

    pub(crate) fn update(&self, job: &Job) -> Result<()> {
        let finished_at = job.finished_at().map_or(0, |at| at.0);
        self.execute(
            "UPDATE jobs SET state = ?2, finished_at = ?3, record = ?4, not_before = ?5 WHERE id = ?1",
            (
                job.id.0,
                job.state().name().as_str(),
                finished_at,
                serde_json::to_string(job)?,
                job.not_before().map_or(0, |at| at.0),
            ),
        )?;
        Ok(())
    }

    pub(crate) fn insert_ended_attempt(&self, attempt: AttemptId, job: JobId) -> Result<()> {
        self.execute("INSERT INTO ended_attempts VALUES (?1, ?2)", (attempt.to_string(), job.0)).map(drop)
    }

    pub(crate) fn has_ending_of(&self, attempt: AttemptId) -> Result<bool> {
        Ok(self.row("SELECT 1 FROM ended_attempts WHERE id = ?1", [attempt.to_string()], |_| Ok(()))?.is_some())
    }

    /// The job that this key has made, and whether it was by the same request.
    pub(crate) fn submitted_before(&self, once: &Idempotency) -> Result<Option<(JobId, bool)>> {
        let sql = "SELECT id, request_digest FROM submissions WHERE idempotency_key = ?1";
        self.row(sql, [&once.key], |row| Ok((JobId(row.get(0)?), row.get::<_, String>(1)? == once.request_digest)))
    }

    pub(crate) fn entry(&self, id: JobId) -> Result<Option<Entry>> {
        self.row("SELECT id, priority, gpus, record FROM jobs WHERE id = ?1", [id.0], read_entry)
    }

    pub(crate) fn spec(&self, id: JobId) -> Result<Option<Spec>> {
        let sql = "SELECT spec FROM jobs JOIN submissions ON submissions.id = submission WHERE jobs.id = ?1";
        self.row(sql, [id.0], |row| from_json(row, 0))
    }

    pub(crate) fn origin(&self, id: JobId) -> Result<Option<Origin>> {
        let sql = "SELECT origin FROM jobs JOIN submissions ON submissions.id = submission
            JOIN environments ON digest = environment WHERE jobs.id = ?1";
        self.row(sql, [id.0], |row| from_json(row, 0))
    }

    /// Each with the end of its pause, if it has one.
    pub(crate) fn queued(&self) -> Result<Vec<(Ticket, Option<Timestamp>)>> {
        let sql = "SELECT id, priority, gpus, not_before FROM jobs WHERE state = ?1";
        let read = |row: &Row<'_>| Ok((read_ticket(row)?, Some(Timestamp(row.get(3)?)).filter(|time| time.0 != 0)));
        self.rows(sql, [StateName::Queued.as_str()], read)
    }

    pub(crate) fn active(&self) -> Result<Vec<Entry>> {
        let sql = "SELECT id, priority, gpus, record FROM jobs WHERE state IN (?1, ?2, ?3)";
        self.rows(sql, StateName::ACTIVE.map(StateName::as_str), read_entry)
    }
}
