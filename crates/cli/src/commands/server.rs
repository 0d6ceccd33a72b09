//! The flags of `server`.

use trainyard_sdk::config::{DATABASE_VARIABLE, listen_address};

const EXAMPLES: &str = "\
It runs no job itself: each host that is to run jobs needs `trainyard agent`. Jobs go on while it is stopped.

Examples:
  trainyard server --listen 0.0.0.0:7070
  trainyard server --listen 0.0.0.0:7070 --database postgres://trainyard@db/trainyard?sslmode=require";

/// Keep a lab's queue, in the foreground
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct ServerArgs {
    /// HOST:PORT. Loopback speaks plain HTTP, and any other address TLS [default: the config's]
    #[arg(long, value_name = "ADDR", value_parser = listen_address)]
    pub(crate) listen: Option<String>,
    /// postgres://USER@HOST/DATABASE, or the path of a file for SQLite [default: a file in the state folder]
    #[arg(long, value_name = "URL", env = DATABASE_VARIABLE, hide_env_values = true)]
    #[expect(clippy::doc_markdown, reason = "this is help text")]
    pub(crate) database: Option<String>,
}
