//! Which queue a command speaks to.

use std::str::FromStr;

use anyhow::Result;
use trainyard_client::{Client, Url};
use trainyard_model::access::Token;
use trainyard_model::spec::environment::TOKEN;

use crate::daemon::{self, Flags, cluster, shared};
use crate::exit::Usage;
use crate::home::Home;

pub(crate) enum Route {
    /// The daemon or server in the user's own state folder.
    Own,
    /// The host's shared daemon.
    Shared,
    Remote(Url, Option<Token>),
}

impl Route {
    pub(crate) fn find(home: &Home) -> Result<Self> {
        let url = variable("TRAINYARD_URL")?;
        if let Some(named) = url.clone().or_else(|| home.config.url.clone()) {
            let token = token(home)?;
            // The host's config gives the server's URL to its own admin too, who needs no token.
            let is_at_hand =
                url.is_none() && token.is_none() && daemon::is_running(home) && Flags::load(&home.state)?.is_server;
            return Ok(if is_at_hand { Self::Own } else { Self::Remote(named, token) });
        }
        let route = Self::local(home)?;
        matches!(route, Self::Own).then(|| cluster::check_host(home)).transpose()?;
        Ok(route)
    }

    /// While the shared daemon is down its folder stays, so that the queue does not quietly split into private ones.
    pub(crate) fn local(home: &Home) -> Result<Self> {
        let is_anothers = !home.is_chosen && shared::is_set_up() && !Flags::load(&home.state)?.shared;
        Ok(if is_anothers { Self::Shared } else { Self::Own })
    }

    pub(crate) fn client(&self, home: &Home) -> Client {
        match self {
            Self::Own => Client::local(home.socket()),
            Self::Shared => Client::local(shared::SOCKET.into()),
            Self::Remote(url, token) => Client::remote(url.clone(), *token),
        }
    }
}

pub(crate) fn token(home: &Home) -> Result<Option<Token>> {
    Ok(variable(TOKEN)?.or(home.config.token))
}

fn variable<T: FromStr<Err: std::fmt::Display>>(name: &str) -> Result<Option<T>, Usage> {
    let text = std::env::var_os(name).filter(|value| !value.is_empty());
    text.map(|text| text.to_string_lossy().parse().map_err(|problem| Usage(format!("{name}: {problem}")))).transpose()
}
