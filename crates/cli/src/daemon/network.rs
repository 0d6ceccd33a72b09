//! The TCP listener, and the certificate that it shows.

use std::io;
use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use tokio::net::TcpListener;
use trainyard_model::access::Pin;
use trainyard_server::Tcp;
use trainyard_supervisor::host;
use trainyard_tls::Identity;

use crate::exit::Usage;
use crate::home::Home;

pub(super) enum Certificate {
    Given { certificate: PathBuf, key: PathBuf },
    SelfSigned(PathBuf),
}

impl Certificate {
    pub(super) fn of(home: &Home) -> Result<Self> {
        match (home.config.tls_cert.clone(), home.config.tls_key.clone()) {
            (Some(certificate), Some(key)) => Ok(Self::Given { certificate, key }),
            (None, None) => Ok(Self::SelfSigned(home.certificate())),
            _ => bail!(Usage("[server] tls_cert and tls_key go together".to_owned())),
        }
    }

    /// A token may be made before the server first listens, so this makes the certificate too.
    pub(super) fn pin(&self) -> io::Result<Option<Pin>> {
        if matches!(self, Self::SelfSigned(_)) { Ok(self.identity()?.pin) } else { Ok(None) }
    }

    fn identity(&self) -> io::Result<Identity> {
        match self {
            Self::Given { certificate, key } => Identity::load(certificate, key),
            Self::SelfSigned(file) => Identity::self_signed(file, &host::name()?),
        }
    }
}

/// Also gives the URL that clients can use.
pub(super) async fn listen(address: &str, certificate: &Certificate) -> Result<(Tcp, String)> {
    let listener = TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address}"))?;
    let bound = listener.local_addr()?;
    let tls = (!bound.ip().is_loopback()).then(|| certificate.identity()).transpose()?;
    let url = match tls {
        None => format!("http://{bound}"),
        Some(_) if bound.ip().is_unspecified() => format!("https://{}:{}", host::name()?, bound.port()),
        Some(_) => format!("https://{bound}"),
    };
    Ok((Tcp { listener, tls }, url))
}
