use anyhow::{Result, bail};
use trainyard_server::Address;

use crate::config::listen_address;
use crate::daemon::{self, Flags, Plan};
use crate::exit::Usage;
use crate::home::Home;

const EXAMPLES: &str = "\
It runs no job itself: each host that is to run jobs needs `trainyard agent`. Jobs go on while it is stopped.

Examples:
  trainyard server --listen 0.0.0.0:7070
  trainyard server --listen 0.0.0.0:7070 --database postgres://trainyard@db/trainyard?sslmode=require";

pub(super) const DATABASE: &str = "TRAINYARD_DATABASE";

/// Keep a lab's queue, in the foreground
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Server {
    /// HOST:PORT. Loopback speaks plain HTTP, and any other address TLS [default: the config's]
    #[arg(long, value_name = "ADDR", value_parser = listen_address)]
    pub(super) listen: Option<String>,
    /// postgres://USER@HOST/DATABASE, or the path of a file for SQLite [default: a file in the state folder]
    #[arg(long, value_name = "URL", env = DATABASE, hide_env_values = true)]
    #[expect(clippy::doc_markdown, reason = "this is help text")]
    pub(super) database: Option<String>,
}

impl Server {
    pub(super) fn execute(&self) -> Result<()> {
        let home = Home::find()?;
        daemon::cluster::check_start(&home)?;
        daemon::serve_in_foreground(&home, &self.plan(&home)?, || {})
    }

    pub(super) fn plan(&self, home: &Home) -> Result<Plan> {
        // Parsed here, since clap would repeat a bad value, password and all.
        let database = self.database.as_deref().map(str::parse::<Address>).transpose();
        let database = database.map_err(|problem| Usage(format!("--database: {problem}")))?;
        // Forgetting the flag would bring up another queue, which knows neither the jobs nor the tokens.
        let (last, unasked) = (Flags::load(&home.state)?.server_database, home.database().to_string());
        if let Some(last) = last.filter(|last| database.is_none() && home.config.database.is_none() && *last != unasked)
        {
            bail!(Usage(format!("this server last had --database {last}; give that again, or --database {unasked}")));
        }
        let listen = self.listen.clone().or_else(|| home.config.listen.clone());
        let listen = listen.ok_or_else(|| Usage("a server needs an address, like --listen 0.0.0.0:7070".to_owned()))?;
        Ok(Plan {
            database: database.unwrap_or_else(|| home.database()),
            listen: Some(listen),
            shared: false,
            slurm: false,
            is_server: true,
        })
    }
}
