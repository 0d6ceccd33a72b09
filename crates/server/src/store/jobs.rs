//! Reading and writing single jobs.

use trainyard_model::job::{Job, StateName};
use trainyard_model::spec::{Origin, Spec};
use trainyard_model::{AttemptId, JobId, Needs, Timestamp};
use trainyard_scheduler::Ticket;

use super::{Result, Row, Store, Value, digest, json};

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

pub(super) fn tag_digest(name: &str, value: &str) -> Value {
    digest(&[name.as_bytes(), value.as_bytes()].join(&0)).into()
}

fn read_ticket(row: &Row) -> Result<Ticket> {
    Ok(Ticket { job: JobId(row.number(0)?), priority: row.number(1)?, needs: row.json(2)? })
}

fn read_entry(row: &Row) -> Result<Entry> {
    Ok(Entry { ticket: read_ticket(row)?, job: row.json(3)? })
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
        let (id, owner, state) = (job.id.0, job.owner.as_str(), job.state().name().as_str());
        let needs = Needs::of(spec, origin);
        let environment = origin.map(|origin| self.insert_environment(origin)).transpose()?;
        let (key, request_digest) = once.cloned().map(|once| (once.key, once.request_digest)).unzip();
        self.execute(
            "INSERT INTO submissions VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7)",
            &[
                id.into(),
                spec.name.as_str().into(),
                owner.into(),
                json(spec)?,
                environment.into(),
                key.into(),
                request_digest.into(),
            ],
        )?;
        self.execute(
            "INSERT INTO jobs VALUES (?1, ?1, ?2, ?3, ?4, ?5, 0, 0, ?6)",
            &[id.into(), owner.into(), i64::from(spec.priority).into(), json(&needs)?, state.into(), json(&job)?],
        )?;
        for (name, value) in &spec.tag {
            self.execute("INSERT INTO tags VALUES (?1, ?2)", &[tag_digest(name, value), id.into()])?;
        }
        self.pending.last_job = id;
        self.pending.job_count += 1;
        Ok(Entry { ticket: Ticket { job: job.id, priority: spec.priority, needs: needs.into() }, job })
    }

    fn insert_environment(&self, origin: &Origin) -> Result<String> {
        let origin = serde_json::to_string(origin)?;
        let digest = digest(origin.as_bytes());
        let sql = "INSERT INTO environments VALUES (?1, ?2) ON CONFLICT DO NOTHING";
        self.execute(sql, &[digest.as_str().into(), origin.into()])?;
        Ok(digest)
    }

    pub(crate) fn update(&self, Entry { job, ticket }: &Entry) -> Result<()> {
        let time = |time: Option<Timestamp>| Value::from(time.map_or(0, |at| at.0));
        let (id, state) = (job.id.0.into(), job.state().name().as_str().into());
        let sql =
            "UPDATE jobs SET state = ?2, finished_at = ?3, not_before = ?4, needs = ?5, record = ?6 WHERE id = ?1";
        self.execute(
            sql,
            &[id, state, time(job.finished_at()), time(job.not_before()), json(&ticket.needs)?, json(job)?],
        )
        .map(drop)
    }

    pub(crate) fn insert_ended_attempt(&self, attempt: AttemptId, job: JobId) -> Result<()> {
        self.execute("INSERT INTO ended_attempts VALUES (?1, ?2)", &[attempt.to_string().into(), job.0.into()])
            .map(drop)
    }

    pub(crate) fn job_of_ended(&self, attempt: AttemptId) -> Result<Option<JobId>> {
        let sql = "SELECT job FROM ended_attempts WHERE id = ?1";
        self.row(sql, &[attempt.to_string().into()], |row| row.number(0).map(JobId))
    }

    /// The job that this key has made, and whether it was by the same request.
    pub(crate) fn submitted_before(&self, once: &Idempotency) -> Result<Option<(JobId, bool)>> {
        let sql = "SELECT id, request_digest FROM submissions WHERE idempotency_key = ?1";
        self.row(sql, &[once.key.as_str().into()], |row| {
            Ok((JobId(row.number(0)?), row.text(1)? == once.request_digest))
        })
    }

    pub(crate) fn entry(&self, id: JobId) -> Result<Option<Entry>> {
        self.row("SELECT id, priority, needs, record FROM jobs WHERE id = ?1", &[id.0.into()], read_entry)
    }

    pub(crate) fn spec(&self, id: JobId) -> Result<Option<Spec>> {
        let sql = "SELECT spec FROM jobs JOIN submissions ON submissions.id = submission WHERE jobs.id = ?1";
        self.row(sql, &[id.0.into()], |row| row.json(0))
    }

    pub(crate) fn origin(&self, id: JobId) -> Result<Option<Origin>> {
        let sql = "SELECT origin FROM jobs JOIN submissions ON submissions.id = submission
            JOIN environments ON digest = environment WHERE jobs.id = ?1";
        self.row(sql, &[id.0.into()], |row| row.json(0))
    }

    /// Each with the end of its pause, if it has one.
    pub(crate) fn queued(&self) -> Result<Vec<(Ticket, Option<Timestamp>)>> {
        let sql = "SELECT id, priority, needs, not_before FROM jobs WHERE state = ?1";
        let read = |row: &Row| Ok((read_ticket(row)?, Some(Timestamp(row.number(3)?)).filter(|time| time.0 != 0)));
        self.rows(sql, &[StateName::Queued.as_str().into()], read)
    }

    pub(crate) fn active(&self) -> Result<Vec<Entry>> {
        let sql = "SELECT id, priority, needs, record FROM jobs WHERE state IN (?1, ?2, ?3)";
        self.rows(sql, &StateName::ACTIVE.map(|state| state.as_str().into()), read_entry)
    }
}
