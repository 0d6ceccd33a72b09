//! The formats of the files in an attempt's folder that more than one process uses. No I/O.
//!
//! | Module | Written by | Read by |
//! |---|---|---|
//! | [`log`] | supervisor | agent, server |
//! | [`feed`] | supervisor | agent |
//! | [`series`] | agent | server |
//! | [`artifact`] | supervisor | agent, server |
//! | [`manifest`] | supervisor, agent | agent, server, users |
//!
//! [`upload`] carries these files to a server on another host. The files outlive an upgrade, so a reader must accept
//! what every release has written.

pub mod artifact;
pub mod feed;
pub mod log;
pub mod manifest;
pub mod series;
pub mod upload;
