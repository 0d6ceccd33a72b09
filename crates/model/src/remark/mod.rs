//! Warnings, waiting reasons and failures to start: each is a kind for programs and one line for people.
//!
//! A kind is an enum here, and a string on the wire and in stored records. The set of strings is open: a client may be
//! older than its server, and a server newer than its records. So each enum keeps a string that it does not know as
//! `Unknown`, and every policy gives that the cautious answer. Policies match all variants by name, so that a new kind
//! does not compile until someone has decided about it.

mod early_stop;
mod failure;
mod wait;
mod warning;

use std::borrow::Cow;
use std::fmt::Display;
use std::path::Path;

pub use early_stop::EarlyStopKind;
pub use failure::FailureKind;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
pub use wait::WaitKind;
pub use warning::{Severity, WarningKind};

/// Something that is wrong with a job, a node or the server, and does not decide a job's outcome.
pub type Warning = Remark<WarningKind>;
/// Why a job is not running, or not finished, at present.
pub type WaitReason = Remark<WaitKind>;
/// Why a job of a sweep is not run to its end.
pub type EarlyStop = Remark<EarlyStopKind>;
/// Why an attempt cannot be prepared or started.
pub type StartFailure = Remark<FailureKind>;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Remark<Kind> {
    pub kind: Kind,
    pub summary: String,
}

impl<Kind> Remark<Kind> {
    pub fn new(kind: Kind, summary: impl Into<String>) -> Self {
        Self { kind, summary: summary.into() }
    }
}

/// The API has one schema for warnings and waiting reasons, in which `kind` is any string.
impl<Kind> JsonSchema for Remark<Kind> {
    fn schema_name() -> Cow<'static, str> {
        "Remark".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "description": "A waiting reason, a warning, or the reason for an early stop.",
            "type": "object",
            "properties": {
                "kind": { "description": "A stable word for programs.", "type": "string" },
                "summary": { "description": "One line for people.", "type": "string" },
            },
            "required": ["kind", "summary"],
        })
    }
}

pub trait RemarkKind: Display {
    /// Whether users other than the job's owner may read the summary. They may not if it can quote the job's log or
    /// files, and then they see only the kind.
    fn is_public(&self) -> bool;
}

/// `1 GPU`, `2 GPUs`.
pub fn count<N: Copy + Display + PartialEq + From<u8>>(number: N, noun: &str) -> String {
    let ending = if number == N::from(1) { "" } else { "s" };
    format!("{number} {noun}{ending}")
}

/// `a, b, c and 4 more`.
pub fn some_of(paths: &[impl AsRef<Path>]) -> String {
    const MAX_NAMED: usize = 3;
    let names: Vec<_> = paths.iter().take(MAX_NAMED).map(|path| path.as_ref().to_string_lossy()).collect();
    let names = names.join(", ");
    if paths.len() > MAX_NAMED { format!("{names} and {} more", paths.len() - MAX_NAMED) } else { names }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json, to_value};

    use super::*;

    #[test]
    fn a_kind_is_a_string_on_the_wire() {
        let wire = json!({ "kind": "wait_for", "summary": "not yet" });
        assert_eq!(to_value(WaitReason::new(WaitKind::WaitFor, "not yet")).unwrap(), wire);
        assert_eq!(from_value::<WaitReason>(wire).unwrap().kind, WaitKind::WaitFor);
        assert_eq!(to_value(FailureKind::ExternalRefusal).unwrap(), "sbatch");
    }

    #[test]
    fn an_unknown_kind_is_kept_as_text_and_is_private() {
        let wire = json!({ "kind": "of_a_later_release", "summary": "a line of the log" });
        let warning: Warning = from_value(wire.clone()).unwrap();
        let reason: WaitReason = from_value(wire.clone()).unwrap();
        let failure: StartFailure = from_value(wire.clone()).unwrap();
        assert!(!warning.kind.is_public() && !reason.kind.is_public() && !failure.kind.is_public());
        assert_eq!(to_value(warning).unwrap(), wire);
        assert_eq!(to_value(reason).unwrap(), wire);
        assert_eq!(to_value(failure).unwrap(), wire);
    }
}
