//! What can be found out about a user's project from its folder: its code, its git state, the files around it, and
//! whether a job would start there. Synchronous.
//!
//! A submit and a node both ask these questions, and must get the same answers. A submit may come from a Mac, so nothing
//! here needs Linux.

pub mod globs;
mod history;
pub mod layout;
pub mod paths;
pub mod provenance;
pub mod record;
pub mod setting;
pub mod surroundings;
pub mod tools;

pub use history::add_repository;
