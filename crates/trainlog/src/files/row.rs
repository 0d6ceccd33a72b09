//! What every format of metrics file is parsed into.

use trainyard_model::Timestamp;

use crate::formats::Phase;

pub(super) type NamedValues = Vec<(String, f64)>;

/// One line or event.
#[derive(Default)]
pub(super) struct MetricsRow {
    pub(super) values: NamedValues,
    /// Set if a field such as `split` says which data the row is about.
    pub(super) phase: Option<Phase>,
    /// Set if the file itself says when the row was written.
    pub(super) time: Option<Timestamp>,
}
