//! What every format of metrics file is parsed into.

use trainyard_model::Timestamp;

pub(super) type NamedValues = Vec<(String, f64)>;

/// One line or event.
pub(super) struct MetricsRow {
    pub(super) values: NamedValues,
    /// Set if the file itself says when the row was written.
    pub(super) time: Option<Timestamp>,
}
