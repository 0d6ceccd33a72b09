//! Reads what a training prints. Bytes in, meaning out: no I/O.

mod screen;

pub use screen::{Line, Screen};
