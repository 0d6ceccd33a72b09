//! Thin wrappers around the kernel: processes, signals, users, cgroups, limits and host-wide locks.

pub(crate) mod cgroup;
pub(crate) mod confine;
pub mod detach;
pub mod host;
pub mod lease;
pub mod limits;
pub(crate) mod owner;
pub mod process;
pub(crate) mod signals;
pub(crate) mod usage;
