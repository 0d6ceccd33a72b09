//! Reads what a training prints. Bytes in; progress, metrics and the cause of a failure out. No I/O.
//!
//! The stream is cut into [`frames`]. Each is [`parse`]d by itself into what it states. The [`tracker`] weighs that
//! against what came before, and [`cause`] keeps what could explain a failure. Every stage has bounded memory, and any
//! split of the bytes into chunks gives the same result.

mod cause;
mod epochs;
mod files;
mod frames;
mod pace;
mod parse;
mod reader;
mod screen;
mod tracker;

pub use files::{FileReader, event_file_header, scalar_event};
pub use reader::{Hints, LogReader, Rhythm};
pub use screen::{Line, Screen};
use trainyard_formats::series::Point;

/// Takes the points of metrics as they are read. A point with the same step as the one before it replaces that one.
pub trait Sink: FnMut(&str, Point) {}

impl<T: FnMut(&str, Point)> Sink for T {}
