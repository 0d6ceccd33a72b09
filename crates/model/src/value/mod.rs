//! The small types that all other modules are built from. Each is parsed at the edge, so only valid values exist inside.

pub(crate) mod ids;
pub(crate) mod json;
pub(crate) mod selection;
pub(crate) mod signal;
pub(crate) mod text;
pub(crate) mod units;
