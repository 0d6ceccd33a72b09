//! The library that is preloaded into a job's processes, and the files by which it and the supervisor talk.
//!
//! It wraps libc's functions on files, for two ends:
//!
//! - The job runs in the user's folder, yet reads its code as that was recorded: see [`Table`].
//! - There is evidence of which files the job has written: see [`Journal`].
//!
//! It also keeps the job on its cards, whatever mask a launcher sets: see [`Layout::write_cards`].
//!
//! That needs no root and no help from the filesystem, and a program that does not load it runs as it would anyway. The
//! library is in C, in `c/`, since it has to define variadic functions and to load beside any libc.

mod cards;
mod journal;
mod table;

pub use journal::{Journal, Stamp, Writing};
pub use table::{Code, Entry, Kind, Layout, Table};

pub const LIBRARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/libtrainyard.so"));
