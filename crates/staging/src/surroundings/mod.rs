//! Bringing a frozen job what [`trainyard_project::surroundings`] has found at its submit.

mod bring;

pub(crate) use bring::{bring, mount};
