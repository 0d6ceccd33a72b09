//! The value of the job key `input`.

use std::fmt;
use std::str::FromStr;

use serde_with::SerializeDisplay;

use crate::{ParseError, Selector};

/// A file or folder that another job has made, written like `12:GLOB`, `@NAME:GLOB` or `best@NAME:GLOB`.
#[derive(Clone, Debug, PartialEq, Eq, SerializeDisplay)]
pub struct Input {
    /// An id, once the job that needs it is queued. The best job of a sweep gets its id when that sweep has ended.
    pub job: Selector,
    pub glob: String,
}

/// Splits `JOBS:GLOB` at its first colon. With a tag it is the last, since a tag has one itself, and its value may too.
pub(super) fn split_off_glob(text: &str) -> Option<(&str, &str)> {
    let ends_before_tag = |jobs: &str| jobs.rsplit(',').next() == Some("tag");
    let (jobs, glob) = match text.split_once(':')? {
        (jobs, _) if ends_before_tag(jobs) => text.rsplit_once(':')?,
        parts => parts,
    };
    (!glob.is_empty() && !ends_before_tag(jobs)).then_some((jobs, glob))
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
        let (job, glob) = split_off_glob(text).ok_or_else(refusal)?;
        Ok(Self { job: job.parse()?, glob: glob.to_owned() })
    }
}

deserialize_from_text!(Input, "a job and a glob like \"12:model.pt\"");

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_glob_begins_after_the_whole_selector() {
        for (job, glob) in [("12", "a:b"), ("best@tune", "*.pt"), ("tag:a=b", "m"), ("tag:base=llama:7b", "m")] {
            let input = Input { job: job.parse().unwrap(), glob: glob.into() };
            assert_eq!(format!("{job}:{glob}").parse(), Ok(input));
        }
        assert!(["12", "12:", "tag:a=b", "tag:a=b:", "tag:a:m"].iter().all(|text| text.parse::<Input>().is_err()));
    }
}
