//! Parsing one frame by itself, without regard to the rest of the log.

mod bar;
pub(crate) mod names;
mod parsed;
mod phrases;
mod table;
mod tokens;

pub(crate) use bar::{Bar, BarPurpose};
pub(crate) use parsed::{Count, Epoch, ParsedFrame};
pub(crate) use table::ColumnTable;
