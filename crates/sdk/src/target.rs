//! Which queue a client speaks to.

use std::fmt::Display;
use std::str::FromStr;

use trainyard_client::{Client, Url};
use trainyard_model::access::Token;
use trainyard_model::spec::environment::TOKEN;

use crate::local::{SavedFlags, login_node, shared};
use crate::{Error, Home, Observer, Result};

pub enum Target {
    /// The daemon or server in the user's own state folder.
    Own,
    /// The host's shared daemon.
    Shared,
    Remote(Url, Option<Token>),
}

impl Target {
    pub fn find(home: &Home, observer: &dyn Observer) -> Result<Self> {
        if let Some(url) = parse_variable(home, "TRAINYARD_URL")? {
            return Ok(Self::Remote(url, Self::token(home)?));
        }
        if let Some(url) = &home.config.url {
            let token = Self::token(home)?;
            // The host's config gives the server's URL to the server's own admin too, who needs no token.
            let runs_the_server =
                token.is_none() && home.is_daemon_running() && SavedFlags::load(&home.state)?.is_server;
            return Ok(if runs_the_server { Self::Own } else { Self::Remote(url.clone(), token) });
        }
        if home.daemon_program.is_none() {
            return Err(home.no_server_url());
        }
        let target = Self::on_this_host(home)?;
        if target.is_own() {
            login_node::check_queue_is_here(home, observer)?;
        }
        Ok(target)
    }

    /// While the shared daemon is down its folder stays, so that the queue does not quietly split into private ones.
    pub fn on_this_host(home: &Home) -> Result<Self> {
        let is_anothers = !home.is_isolated && shared::is_set_up() && !SavedFlags::load(&home.state)?.shared;
        Ok(if is_anothers { Self::Shared } else { Self::Own })
    }

    /// The token of the environment, or else that of the config.
    pub fn token(home: &Home) -> Result<Option<Token>> {
        Ok(parse_variable(home, TOKEN)?.or(home.config.token))
    }

    pub fn client(&self, home: &Home) -> Client {
        match self {
            Self::Own => Client::local(home.socket()),
            Self::Shared => Client::local(shared::SOCKET.into()),
            Self::Remote(url, token) => Client::remote(url.clone(), *token),
        }
    }

    pub fn is_own(&self) -> bool {
        matches!(self, Self::Own)
    }

    pub fn is_shared(&self) -> bool {
        matches!(self, Self::Shared)
    }

    pub fn is_remote(&self) -> bool {
        matches!(self, Self::Remote(..))
    }
}

fn parse_variable<T: FromStr<Err: Display>>(home: &Home, name: &str) -> Result<Option<T>> {
    let Some(text) = home.environment.non_empty(name) else { return Ok(None) };
    text.to_string_lossy().parse().map(Some).map_err(|problem| Error::Usage(format!("{name}: {problem}")))
}
