//! The library that is preloaded into a job's processes, and the files through which it and the supervisor talk.
//!
//! The library wraps libc's file functions, for two purposes:
//!
//! - The job runs in its user's folder, yet reads its code as that was recorded at the submit: see [`PreloadTable`]. A recorded
//!   file is compared with its object when the job opens it, and the job gets a private copy if the two differ.
//! - There is evidence of which files the job has written: see [`Journal`].
//!
//! It also keeps the job on its cards, whatever mask a launcher sets: see [`PreloadFolder::write_cards`]. And in a Python process
//! it puts `python/sitecustomize.py` on the path, which makes Hydra and Lightning claim their default folders with an
//! exclusive `mkdir`. For a job with a `trainer`, that also loads `python/trainyard_trainers`.
//!
//! # Why a preloaded library
//!
//! A copy of the whole folder would be simpler, and wrong in three ways. Outputs would land in the copy. Two jobs would
//! each take `version_0` in their own. And a job that starts at once, in place, reads its config only after seconds of
//! imports, by when its user has edited it for the next submit. A mount namespace needs rights that many clusters do not
//! give, and seccomp or ptrace break setuid helpers and debuggers.
//!
//! The library needs neither root nor help from the filesystem, and a program that does not load it runs as it would
//! anyway. It is written in C, in `c/`, because it has to define variadic functions and to load beside any libc.

mod cards;
mod journal;
mod table;

pub use journal::{FileWrites, Journal, SizeAndMtime};
pub use table::{CodeKind, PreloadFolder, PreloadTable, RecordedFile, TableEntry};

pub const LIBRARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/libtrainyard.so"));
