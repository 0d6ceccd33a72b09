//! Files and trees by their SHA-256: how they are found, hashed, stored, sent and checked. Synchronous.
//!
//! A folder is stored as a listing of its entries, as git does it. So a change to one file makes new objects of that
//! file and the folders above it, and of nothing else.

pub mod disk;
mod hash;
mod listing;
pub mod pack;
mod scan;
mod seal;
mod stamp;
mod store;
mod survey;

use std::io;
use std::path::Path;

pub use hash::{Hasher, copy_hashed, hash_bytes, hash_file, in_parallel};
pub use listing::{Entry, Listings};
pub use scan::{IGNORE_FILE, Parcel, Scan, is_environment};
pub use seal::{Fingerprint, Seal};
pub use stamp::KnownHashes;
pub use store::Store;

/// Puts what was being done, and to which path, before an error.
pub fn cannot(act: &str, path: &Path) -> impl FnOnce(io::Error) -> io::Error {
    move |error| io::Error::new(error.kind(), format!("cannot {act} {}: {error}", path.display()))
}

fn invalid(problem: impl Into<String>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, problem.into())
}
