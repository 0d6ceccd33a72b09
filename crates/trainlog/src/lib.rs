//! Reads what a training prints. Bytes in; progress, metrics and the cause of a failure out. No I/O.
//!
//! A log passes through stages, each of which can be tested alone:
//!
//! | Stage | Makes |
//! |---|---|
//! | [`frames`], [`prefix`] | Lines and frames of bars, without escape sequences and the prefixes of launchers. |
//! | [`records`] | One line of names and values from each row of a table, box or bar. |
//! | [`formats`] | The run's own formats: which figures count, and which lines are reports. |
//! | [`run`] | The progress and the points of the series. |
//! | [`cause`] | The cause of a failure, from the lines that are no reports. |
//!
//! Every stage has bounded memory, and any split of the bytes into chunks gives the same result.

mod cause;
mod files;
mod formats;
mod frames;
mod interpreter;
mod prefix;
mod reader;
mod records;
mod run;
mod screen;
mod sink;
mod timing;

pub use files::{FileReader, event_file_header, scalar_event};
pub use reader::{Hints, LogReader};
pub use screen::{Screen, ScreenLine};
pub use sink::Sink;
pub use timing::Rhythm;
