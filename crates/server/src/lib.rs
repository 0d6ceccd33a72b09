//! The server: it keeps the jobs, decides where they run, and answers clients and agents.
//!
//! One thread owns the [`engine`], and with it the store. Everything else reaches it through a [`Server`] handle.

mod api;
mod compare;
mod content;
mod engine;
mod errands;
mod error;
mod feed;
mod handle;
mod logs;
mod notify;
mod outbound;
mod restoring;
mod settings;
#[cfg(test)]
mod simulation;
mod store;
mod track;
mod worker;

pub use api::{Api, Listeners, Tcp, routes, serve};
pub use content::Content;
pub use engine::{Restored, restore};
pub use errands::Delivery;
pub use error::Error;
pub use handle::{Server, Setup};
pub use logs::Logs;
pub use notify::Channel;
pub use restoring::Destination;
pub use settings::Settings;
pub use store::{Address, DatabaseFile, OpenError, PostgresUrl, set_aside_command};
pub use track::Trackers;
