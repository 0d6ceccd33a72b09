//! How a staging process reports to the agent or supervisor that started it: lines of JSON on its stdout.
//!
//! Its stderr is the job's log, so it must not write diagnostics of its own there.

use std::io::{self, Write};
use std::time::SystemTime;

use serde::{Deserialize, Serialize};
use trainyard_content::disk;
use trainyard_model::content::MissingObjects;
use trainyard_model::manifest::{Fact, Lookup, PhaseName};
use trainyard_model::{StartFailure, WaitKind, WaitReason, Warning, WarningKind};

use crate::staged::Staged;

/// One line from a staging process.
#[derive(Debug, Serialize, Deserialize)]
pub enum StagingMessage {
    /// Something for the manifest.
    Fact(Fact),
    /// What it is doing, which is shown as the job's waiting reason.
    Status(WaitReason),
    Warning(Warning),
    /// It now expects a pack of these objects, in any order, on its stdin.
    Missing(MissingObjects),
    /// It has failed for a reason that may pass, such as a full disk.
    TransientFailure(StartFailure),
    Failed(StartFailure),
    Done(Box<Staged>),
}

impl StagingMessage {
    pub fn send(&self) -> io::Result<()> {
        io::stdout().write_all((serde_json::to_string(self)? + "\n").as_bytes())
    }
}

/// Sends progress reports. It tracks the current phase, which also becomes the kind of a failure.
pub(crate) struct Reporter {
    phase: PhaseName,
}

impl Reporter {
    /// Runs `work`, and sends its outcome as the last message.
    pub(crate) fn run(work: impl FnOnce(&mut Self) -> io::Result<Staged>) -> io::Result<()> {
        let mut reporter = Self { phase: PhaseName::Code };
        let outcome = match work(&mut reporter) {
            Ok(staged) => StagingMessage::Done(staged.into()),
            Err(error) if disk::is_full(&error) => {
                StagingMessage::TransientFailure(reporter.failure(error.to_string()))
            }
            Err(error) => StagingMessage::Failed(reporter.failure(error.to_string())),
        };
        outcome.send()
    }

    pub(crate) fn begin_phase(&mut self, phase: PhaseName, status: &str) -> io::Result<()> {
        self.phase = phase;
        StagingMessage::Fact(Fact::Phase(phase, SystemTime::now().into())).send()?;
        self.status(status)
    }

    /// Enters a phase without recording a start for it, since another process may have begun it.
    pub(crate) fn continue_phase(&mut self, phase: PhaseName) {
        self.phase = phase;
    }

    /// Sets the job's waiting reason.
    pub(crate) fn status(&self, text: &str) -> io::Result<()> {
        StagingMessage::Status(WaitReason::new(self.phase.into(), text)).send()
    }

    /// Sets the job's waiting reason, and writes it to the job's log too.
    pub(crate) fn status_and_log(&self, text: &str) -> io::Result<()> {
        log(text);
        self.status(text)
    }

    /// Records in the manifest whether the cache had what this phase needs.
    pub(crate) fn cache_lookup(&self, is_hit: bool) -> io::Result<()> {
        StagingMessage::Fact(Fact::Cache(Lookup { phase: self.phase, is_hit })).send()
    }

    fn failure(&self, summary: String) -> StartFailure {
        StartFailure::new(WaitKind::from(self.phase).as_failure(), summary)
    }
}

/// Adds a warning to the attempt.
pub(crate) fn warn(kind: WarningKind, summary: String) -> io::Result<()> {
    StagingMessage::Warning(Warning::new(kind, summary)).send()
}

/// Writes a line to the job's log.
pub(crate) fn log(line: &str) {
    // This fails only if the supervisor is gone, which the next message on stdout reports.
    let _ = io::stderr().write_all(format!("trainyard: {line}\n").as_bytes());
}
