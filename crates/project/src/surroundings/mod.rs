//! A frozen job's *surroundings* are the paths that it needs from its user's folder but that are not in its tree: files
//! that git ignores, and files beside the tree.
//!
//! The submit finds them among the paths that the command and the code mention. The node copies or links them into the
//! job's copy of the code.

mod find;
mod mentions;
mod repo;

pub use find::{FoundSurroundings, find};
pub use repo::of_repo;
