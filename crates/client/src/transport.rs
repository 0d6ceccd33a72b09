//! Getting a request to the server: on its Unix socket, or over TCP with a token.

use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use http_body_util::combinators::UnsyncBoxBody;
use hyper::Response;
use hyper::body::{Bytes, Incoming};
use hyper::client::conn::http1::{self, SendRequest};
use hyper::header::{AUTHORIZATION, HOST};
use hyper::http::request::Builder;
use hyper_util::rt::TokioIo;
use rustix::net::sockopt;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, UnixStream, lookup_host};
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::pki_types::ServerName;
use trainyard_model::access::Token;
use trainyard_platform::with_short_path;
use trainyard_tls::{Roots, Trust};

use crate::{Error, Url};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const TCP_KEEP_ALIVE: Duration = Duration::from_mins(1);

pub(crate) type RequestBody = UnsyncBoxBody<Bytes, io::Error>;

pub(crate) enum Transport {
    /// Each request has a connection of its own: here that costs microseconds, and none can go stale.
    Socket(PathBuf),
    Tcp(TcpTransport),
}

pub(crate) struct TcpTransport {
    pub(crate) url: Url,
    pub(crate) token: Option<Token>,
    /// These are kept open, since a TLS handshake costs more than most requests. The server closes those that sit idle.
    pub(crate) connections: Mutex<Vec<SendRequest<RequestBody>>>,
}

impl Transport {
    pub(crate) async fn send(&self, request: Builder, body: RequestBody) -> Result<Response<Incoming>, Error> {
        match self {
            Self::Socket(socket) => {
                let request = request.header(HOST, "localhost").body(body).map_err(Error::unsendable)?;
                let stream = with_short_path(socket, UnixStream::connect).await;
                let mut connection = start_http(stream.map_err(|error| Error::connecting(socket, error))?).await?;
                Ok(connection.send_request(request).await?)
            }
            Self::Tcp(tcp) => tcp.send(request, body).await,
        }
    }
}

impl TcpTransport {
    async fn send(&self, mut request: Builder, body: RequestBody) -> Result<Response<Incoming>, Error> {
        if let Some(token) = self.token {
            request = request.header(AUTHORIZATION, format!("Bearer {token}"));
        }
        let request = request.header(HOST, &self.url.authority).body(body).map_err(Error::unsendable)?;
        let idle = self.connections().extract_if(.., |connection| connection.is_ready()).next();
        let mut connection = match idle {
            Some(connection) => connection,
            None => (tokio::time::timeout(CONNECT_TIMEOUT, self.connect()).await)
                .map_err(|_| self.no_server(&format!("no answer for {CONNECT_TIMEOUT:?}")))??,
        };
        let response = connection.send_request(request).await?;
        self.connections().push(connection);
        Ok(response)
    }

    async fn connect(&self) -> Result<SendRequest<RequestBody>, Error> {
        let Url { tls, host, port, .. } = &self.url;
        let addresses: Vec<SocketAddr> =
            lookup_host((host.as_str(), *port)).await.map_err(|error| self.no_server(&error))?.collect();
        if !tls && !addresses.iter().all(|address| address.ip().is_loopback()) {
            return Err(self.untrusted("plain HTTP is for loopback only, so write https://"));
        }
        let stream = TcpStream::connect(&addresses[..]).await.map_err(|error| self.no_server(&error))?;
        stream.set_nodelay(true).map_err(|error| self.no_server(&error))?;
        // A delivery has no deadline, so this is what ends it if the server's host dies. A request works without it.
        let _ = sockopt::set_socket_keepalive(&stream, true).and(sockopt::set_tcp_keepidle(&stream, TCP_KEEP_ALIVE));
        if !tls {
            return start_http(stream).await;
        }

        let pin = self.token.and_then(|token| token.pin);
        let config = pin.map_or(Trust::Named(Roots::System), Trust::Pinned).config().map_err(Error::unsendable)?;
        let name = ServerName::try_from(host.clone()).map_err(Error::unsendable)?;
        let stream = TlsConnector::from(std::sync::Arc::new(config)).connect(name, stream).await;
        start_http(stream.map_err(|error| self.handshake_failed(&error))?).await
    }

    fn handshake_failed(&self, error: &io::Error) -> Error {
        use tokio_rustls::rustls::CertificateError::{BadSignature, Other, UnknownIssuer};
        use tokio_rustls::rustls::Error::{InvalidCertificate, InvalidMessage};

        self.untrusted(&match error.get_ref().and_then(|cause| cause.downcast_ref()) {
            Some(InvalidMessage(_)) => "it does not speak TLS; a server on loopback takes http://".to_owned(),
            Some(InvalidCertificate(UnknownIssuer | BadSignature | Other(_))) => {
                let problem = match self.token.map(|token| token.pin) {
                    None => "is unknown; set TRAINYARD_TOKEN, which pins it",
                    Some(None) => "is unknown, and the token pins none, or has lost its last part",
                    Some(Some(_)) => "is not the one that the token pins, so this may be another server",
                };
                format!("its certificate {problem}. If your lab has signed it, name the authority in SSL_CERT_FILE")
            }
            Some(other) => other.to_string(),
            None => return self.no_server(error),
        })
    }

    fn connections(&self) -> MutexGuard<'_, Vec<SendRequest<RequestBody>>> {
        let mut connections = self.connections.lock().unwrap_or_else(PoisonError::into_inner);
        connections.retain(|connection| !connection.is_closed());
        connections
    }

    fn no_server(&self, problem: &impl ToString) -> Error {
        let hint = if self.url.authority == self.url.host { "; does the URL lack its port?" } else { "" };
        Error::NoServer { url: self.url.to_string(), problem: problem.to_string() + hint }
    }

    fn untrusted(&self, problem: &str) -> Error {
        Error::Untrusted { url: self.url.to_string(), problem: problem.to_owned() }
    }
}

async fn start_http(
    stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
) -> Result<SendRequest<RequestBody>, Error> {
    let (sender, connection) = http1::handshake(TokioIo::new(stream)).await?;
    tokio::spawn(connection);
    Ok(sender)
}
