//! Content-addressed files and trees: scanning, hashing, storing, sending and checking them. Synchronous.
//!
//! An *object* is a run of bytes named by its SHA-256. A folder is stored as an object that lists its entries, as in
//! git, so a change to one file makes new objects only for that file and the folders above it.
//!
//! A tree travels like this: [`Scan`] lists a user's folder, hashing turns that into a [`HashedTree`], the objects go over
//! the wire as a [`pack`], and a [`ContentStore`] keeps them. [`FolderIndex`] detects changes to a tree that has been unpacked.

pub mod disk;
mod error;
mod folder_index;
mod hash;
mod hash_cache;
mod hashed_tree;
mod listing;
pub mod pack;
mod parallel;
mod scan;
mod stat;
mod store;

pub use error::cannot;
pub use folder_index::{Fingerprint, FolderIndex};
pub use hash::{Hasher, copy_hashed, hash_bytes, hash_file};
pub use hash_cache::HashCache;
pub use hashed_tree::HashedTree;
pub use listing::{Entry, Listings};
pub use parallel::in_parallel;
pub use scan::{IGNORE_FILE, Scan, is_environment};
pub use store::ContentStore;
