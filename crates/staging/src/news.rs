use std::io::{self, Write};
use std::time::SystemTime;

use serde::{Deserialize, Serialize};
use trainyard_content::disk;
use trainyard_model::content::Want;
use trainyard_model::manifest::{Fact, Lookup, PhaseName};
use trainyard_model::{StartFailure, WaitKind, WaitReason, Warning, WarningKind};

use crate::Staged;

/// A line of JSON from a staging process.
#[derive(Debug, Serialize, Deserialize)]
pub enum News {
    Fact(Fact),
    /// The job's waiting reason.
    Doing(WaitReason),
    Warning(Warning),
    /// It now reads a pack of these objects, in any order, from its stdin.
    Want(Want),
    /// For a cause that may pass, such as a full disk.
    Hindered(StartFailure),
    Failed(StartFailure),
    Done(Box<Staged>),
}

impl News {
    pub fn send(&self) -> io::Result<()> {
        io::stdout().write_all((serde_json::to_string(self)? + "\n").as_bytes())
    }
}

/// Knows the phase, which is the kind of all that it says.
pub(crate) struct Reporter(PhaseName);

impl Reporter {
    pub(crate) fn run(work: impl FnOnce(&mut Self) -> io::Result<Staged>) -> io::Result<()> {
        let mut reporter = Self(PhaseName::Code);
        match work(&mut reporter) {
            Ok(staged) => News::Done(staged.into()),
            Err(error) if disk::is_full(&error) => News::Hindered(reporter.failure(error.to_string())),
            Err(error) => News::Failed(reporter.failure(error.to_string())),
        }
        .send()
    }

    pub(crate) fn begin(&mut self, phase: PhaseName, doing: &str) -> io::Result<()> {
        self.0 = phase;
        News::Fact(Fact::Phase(phase, SystemTime::now().into())).send()?;
        self.doing(doing)
    }

    /// For the rest of a phase that another process has begun.
    pub(crate) fn blame(&mut self, phase: PhaseName) {
        self.0 = phase;
    }

    pub(crate) fn doing(&self, what: &str) -> io::Result<()> {
        News::Doing(WaitReason::new(self.0.into(), what)).send()
    }

    /// As [`Reporter::doing`], and in the job's log too.
    pub(crate) fn announce(&self, what: &str) -> io::Result<()> {
        log(what);
        self.doing(what)
    }

    /// Whether the cache had what this phase is about.
    pub(crate) fn found(&self, is_hit: bool) -> io::Result<()> {
        News::Fact(Fact::Cache(Lookup { phase: self.0, is_hit })).send()
    }

    fn failure(&self, summary: String) -> StartFailure {
        StartFailure::new(WaitKind::from(self.0).as_failure(), summary)
    }
}

pub(crate) fn warn(kind: WarningKind, summary: String) -> io::Result<()> {
    News::Warning(Warning::new(kind, summary)).send()
}

pub(crate) fn log(line: &str) {
    let _ = io::stderr().write_all(format!("trainyard: {line}\n").as_bytes());
}
