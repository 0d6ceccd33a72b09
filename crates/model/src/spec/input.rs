//! The value of the job key `input`.

use std::fmt;
use std::str::FromStr;

use serde_with::SerializeDisplay;

use crate::{ParseError, Selector};

/// A file or folder that another job has made, written `12:GLOB` or `@NAME:GLOB`.
#[derive(Clone, Debug, PartialEq, Eq, SerializeDisplay)]
pub struct Input {
    /// An id, once the job that needs it is queued.
    pub job: Selector,
    pub glob: String,
}

impl fmt::Display for Input {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.job, self.glob)
    }
}

impl FromStr for Input {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let refusal = || ParseError(format!("{text:?} is not a job and a glob; write it like 12:model.pt"));
        let (job, glob) = text.split_once(':').filter(|(_, glob)| !glob.is_empty()).ok_or_else(refusal)?;
        Ok(Self { job: job.parse()?, glob: glob.to_owned() })
    }
}

deserialize_from_text!(Input, "a job and a glob like \"12:model.pt\"");
