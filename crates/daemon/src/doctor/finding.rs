//! What one of the doctor's checks has found.

use serde::Serialize;

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum CheckOutcome {
    Ok,
    /// The check does not apply here, or cannot be made from here.
    Skipped,
    Warning,
    Failed,
}

/// This is the JSON of `doctor --json`.
#[derive(Serialize)]
pub struct Diagnosis {
    pub check: &'static str,
    pub verdict: CheckOutcome,
    pub summary: String,
    pub remedy: Option<String>,
}

/// Makes the diagnoses of the check with this name.
#[derive(Clone, Copy)]
pub(super) struct DoctorCheck(pub(super) &'static str);

impl DoctorCheck {
    pub(super) fn ok(self, summary: impl Into<String>) -> Diagnosis {
        Diagnosis { check: self.0, verdict: CheckOutcome::Ok, summary: summary.into(), remedy: None }
    }

    pub(super) fn skipped(self, why: impl Into<String>) -> Diagnosis {
        Diagnosis { verdict: CheckOutcome::Skipped, ..self.ok(why) }
    }

    pub(super) fn warning(self, summary: impl Into<String>, remedy: impl Into<String>) -> Diagnosis {
        Diagnosis { verdict: CheckOutcome::Warning, remedy: Some(remedy.into()), ..self.ok(summary) }
    }

    pub(super) fn failed(self, summary: impl Into<String>, remedy: impl Into<String>) -> Diagnosis {
        Diagnosis { verdict: CheckOutcome::Failed, ..self.warning(summary, remedy) }
    }

    /// Splits a message that has its remedy after a semicolon, as trainyard's do.
    pub(super) fn with_message(self, verdict: CheckOutcome, message: &str) -> Diagnosis {
        match message.split_once("; ") {
            Some((summary, remedy)) => Diagnosis { verdict, ..self.warning(summary, remedy) },
            None => Diagnosis { verdict, ..self.ok(message) },
        }
    }
}
