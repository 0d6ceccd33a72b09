//! The server: it keeps the jobs, decides where they run, and answers clients and agents.
//!
//! One thread owns the [`engine`], and with it the store. Everything else reaches it through a [`Server`] handle.

mod api;
mod engine;
mod error;
mod handle;
mod logs;
mod metrics;
mod store;

pub use api::{Api, own_user_name, serve};
pub use error::Error;
pub use handle::Server;
pub use logs::Logs;
pub use store::{Location, OpenError};
