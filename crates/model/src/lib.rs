//! The domain that every part of trainyard shares, and its wire types. No I/O and no clock.
//!
//! | To change | Go to |
//! |---|---|
//! | A job key, its checks, its layering or its placeholders | [`spec`] |
//! | How a job moves between states, and when it is retried | [`job`], [`event`] |
//! | What a run reports: progress, metrics, files and provenance | [`reading`], [`saves`], [`hang`], [`metrics`], [`curve`], [`artifact`], [`manifest`] |
//! | What a node offers, and what a job needs of it | [`node`], [`card`], [`capabilities`], [`Needs`] |
//! | The words and the options of an external scheduler | [`Backend`] |
//! | Stored code and data sets | [`content`] |
//! | What clients and the server exchange | [`api`], [`prune`] |
//! | What agents and the server exchange | [`sync`], [`node_task`] |
//! | Who may do what, and which secrets are hidden | [`access`], [`redact`] |
//! | Ids, sizes, durations and other small values | `value/` |
//!
//! File formats are in `trainyard-formats`, and the wording of the views is in `trainyard-phrases`.

/// Implements `Deserialize` and `JsonSchema` through `FromStr`, so that a value reads the same as a flag, in a file and
/// in JSON. `serde_with::DeserializeFromStr` would answer `grace = 30` with "expected a string", where this says what
/// the string should look like.
macro_rules! deserialize_from_text {
    ($type:ty, $expected:literal $(, $all:expr)?) => {
        impl schemars::JsonSchema for $type {
            fn schema_name() -> std::borrow::Cow<'static, str> {
                stringify!($type).into()
            }

            fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
                schemars::json_schema!({ "type": "string", "description": $expected $(, "enum": $all)? })
            }
        }

        impl<'de> serde::Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                struct Text;

                impl serde::de::Visitor<'_> for Text {
                    type Value = $type;

                    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                        f.write_str($expected)
                    }

                    fn visit_str<E: serde::de::Error>(self, text: &str) -> Result<$type, E> {
                        text.parse().map_err(E::custom)
                    }
                }

                deserializer.deserialize_str(Text)
            }
        }
    };
}

pub mod access;
pub mod api;
pub mod artifact;
mod backend;
pub mod capabilities;
pub mod card;
pub mod content;
pub mod curve;
pub mod event;
pub mod hang;
pub mod job;
pub mod manifest;
pub mod metrics;
mod needs;
pub mod node;
pub mod node_task;
pub mod prune;
pub mod reading;
pub mod redact;
mod remark;
pub mod saves;
pub mod spec;
pub mod sync;
mod value;

pub use backend::{Backend, BackendWords, OptionsKey};
pub use needs::{Amounts, Limits, Needs, SchedulingSpec, SubmitHost};
pub use remark::{
    EarlyStop, EarlyStopKind, FailureKind, Remark, RemarkKind, Severity, StartFailure, WaitKind, WaitReason, Warning,
    WarningKind, count, some_of,
};
pub use value::ids::{AttemptId, BootId, GpuUuid, JobId, Label, NodeName, TokenName};
pub use value::json::json_size;
pub use value::selection::{Selector, without_overlaps};
pub use value::signal::Signal;
pub use value::text::{cut, joined};
pub use value::units::{Duration, Size, Timestamp};

/// Text that is not a value of the type it was read as. The message says what would be.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct ParseError(String);
