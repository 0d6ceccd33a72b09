//! What a frozen job needs of its user's folder that is not in its tree: files that git ignores, and those beside it.
//!
//! The submit finds them by the paths that the command and the code mention. The node brings them to the job's copy.

mod find;
mod mentions;

pub use find::{Found, find, of_repo};
