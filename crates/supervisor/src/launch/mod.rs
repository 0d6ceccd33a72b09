//! From a spec to a process: what is run, on the host or in a container, and what is checked and recorded first.

mod attempt_values;
pub(crate) mod command;
pub(crate) mod container;
pub(crate) mod container_builder;
pub(crate) mod generated;
pub(crate) mod preload;
pub(crate) mod provenance;
pub(crate) mod recorded;
pub(crate) mod recording;
pub(crate) mod spawn;
pub(crate) mod trackers;
