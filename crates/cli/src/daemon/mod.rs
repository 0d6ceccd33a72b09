//! The daemon: the server and one agent in one process, and how clients start and stop it.

mod control;
mod flags;
mod lock;
mod serve;

pub(crate) use control::{ensure_running, reload, stop};
pub(crate) use flags::Flags;
pub(crate) use serve::{serve_detached, serve_in_foreground};
