//! Reads what a training prints. Bytes in; progress, metrics and the cause of a failure out. No I/O.
//!
//! The stream is cut into [`frames`], and [`parse`] reads the counters and metrics of each frame by itself. The
//! [`tracker`] weighs those against the run so far, and [`cause`] keeps whatever could explain a failure. Every stage has
//! bounded memory, and any split of the bytes into chunks gives the same result.

mod cause;
mod epochs;
mod files;
mod frames;
mod parse;
mod prefix;
mod reader;
mod screen;
mod sink;
mod timing;
mod tracker;

pub use files::{FileReader, event_file_header, scalar_event};
pub use reader::{Hints, LogReader};
pub use screen::{Screen, ScreenLine};
pub use sink::Sink;
pub use timing::Rhythm;
