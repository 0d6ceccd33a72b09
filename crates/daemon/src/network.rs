//! The TCP listener, and the certificate that it shows.

use std::io;
use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use tokio::net::TcpListener;
use trainyard_model::access::Pin;
use trainyard_platform::host_name;
use trainyard_sdk::{Error, Home};
use trainyard_server::NetworkListener;
use trainyard_tls::ServerCertificate;

pub(crate) enum CertificateSource {
    Configured { certificate: PathBuf, key: PathBuf },
    SelfSigned(PathBuf),
}

impl CertificateSource {
    pub(crate) fn of(home: &Home) -> Result<Self> {
        match (home.config.tls_cert.clone(), home.config.tls_key.clone()) {
            (Some(certificate), Some(key)) => Ok(Self::Configured { certificate, key }),
            (None, None) => Ok(Self::SelfSigned(home.certificate())),
            _ => bail!(Error::usage("[server] tls_cert and tls_key go together")),
        }
    }

    /// A token may be made before the server first listens, so this makes the certificate too.
    pub(crate) fn pin(&self) -> io::Result<Option<Pin>> {
        if matches!(self, Self::SelfSigned(_)) { Ok(self.identity()?.pin) } else { Ok(None) }
    }

    fn identity(&self) -> io::Result<ServerCertificate> {
        let identity = match self {
            Self::Configured { certificate, key } => ServerCertificate::load(certificate, key),
            Self::SelfSigned(file) => ServerCertificate::self_signed(file, &host_name()?),
        };
        identity.map_err(io::Error::other)
    }
}

/// Gives the listener and the URL that clients can use. Only loopback goes without TLS.
pub(crate) async fn listen(address: &str, certificate: &CertificateSource) -> Result<(NetworkListener, String)> {
    let listener = TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address}"))?;
    let bound = listener.local_addr()?;
    let tls = if bound.ip().is_loopback() { None } else { Some(certificate.identity()?) };
    let url = match tls {
        None => format!("http://{bound}"),
        Some(_) if bound.ip().is_unspecified() => format!("https://{}:{}", host_name()?, bound.port()),
        Some(_) => format!("https://{bound}"),
    };
    Ok((NetworkListener { listener, tls }, url))
}
