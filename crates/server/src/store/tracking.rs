//! What MLflow has been told of each job that is reported to it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use trainyard_model::JobId;
use trainyard_model::api::MlflowRun;

use super::{Result, Store, json};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Tracking {
    pub(crate) run: Option<MlflowRun>,
    /// The run has its parameters and tags.
    pub(crate) is_described: bool,
    /// How much of each metric has been sent, by the attempt's id and the metric's name.
    pub(crate) sent: BTreeMap<String, MetricCursor>,
    /// Why MLflow refused some of the job's data, which was then skipped.
    pub(crate) refusal: Option<String>,
    /// Why the last try failed.
    pub(crate) problem: Option<String>,
    /// Nothing more will be sent.
    pub(crate) is_closed: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct MetricCursor {
    /// Which series the metric is sent from. One that is read from a file replaces one that is read from the log.
    pub(crate) series: usize,
    /// How many points of that series have been sent.
    pub(crate) count: u64,
    pub(crate) last_step: Option<u64>,
    /// The steps up to this one were sent from the series that has been replaced.
    pub(crate) floor: Option<u64>,
}

impl Store {
    pub(crate) fn open_tracking(&self, job: JobId, url: &str) -> Result<()> {
        let sql = "INSERT INTO tracking VALUES (?1, ?2, 1, ?3) ON CONFLICT DO NOTHING";
        self.write(sql, &[job.0.into(), url.into(), json(&Tracking::default())?])
    }

    pub(crate) fn save_tracking(&self, job: JobId, tracking: &Tracking) -> Result<()> {
        let sql = "UPDATE tracking SET is_open = ?2, record = ?3 WHERE job = ?1";
        self.write(sql, &[job.0.into(), u32::from(!tracking.is_closed).into(), json(tracking)?])
    }

    pub(crate) fn close_all_tracking(&self) -> Result<()> {
        self.write("UPDATE tracking SET is_open = 0 WHERE is_open = 1", &[])
    }

    pub(crate) fn tracking(&self, job: JobId) -> Result<Option<Tracking>> {
        self.row("SELECT record FROM tracking WHERE job = ?1", &[job.0.into()], |row| row.json(0))
    }

    pub(crate) fn urls_with_open_tracking(&self) -> Result<Vec<String>> {
        self.rows("SELECT DISTINCT url FROM tracking WHERE is_open = 1", &[], |row| Ok(row.text(0)?.to_owned()))
    }

    pub(crate) fn jobs_with_open_tracking(&self, url: &str) -> Result<Vec<JobId>> {
        let sql = "SELECT job FROM tracking WHERE is_open = 1 AND url = ?1 ORDER BY job";
        self.rows(sql, &[url.into()], |row| row.job_id(0))
    }
}
