//! A job as the JSON in the column `jobs.record`.
//!
//! A record begins with the number of its format, and one of an earlier format is converted each time it is read. So an
//! upgrade takes neither time nor room, however long the history is, and a job's record is brought up to date when the
//! job next changes. An earlier release never sees a later record, since it refuses the schema's version.

mod format1;
#[cfg(test)]
mod tests;

use serde::Serialize;
use trainyard_model::job::Job;

use super::{Error, Result, Value, json};

const JOB_RECORD_FORMAT: u32 = 2;
/// Records of format 1 have no number. Looking at the first bytes spares each record a second parse.
const NUMBERED: &str = r#"{"format":"#;

#[derive(Serialize)]
struct JobRecord<'a> {
    format: u32,
    #[serde(flatten)]
    job: &'a Job,
}

pub(super) fn encode(job: &Job) -> Result<Value> {
    json(&JobRecord { format: JOB_RECORD_FORMAT, job })
}

/// The record has no id, so the caller has to set that.
pub(super) fn decode(record: &str) -> Result<Job> {
    let Some(numbered) = record.strip_prefix(NUMBERED) else {
        return Ok(serde_json::from_value(format1::upgrade(record)?)?);
    };
    let number = numbered.split([',', '}']).next().unwrap_or_default();
    match number.trim().parse() {
        Ok(JOB_RECORD_FORMAT) => Ok(serde_json::from_str(record)?),
        Ok(format) => Err(Error::NewerRecord(format)),
        Err(_) => Err(Error::Damaged("a job's record has no number for its format".to_owned())),
    }
}
