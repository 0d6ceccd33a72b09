//! Accepting connections, and speaking TLS and HTTP on them.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::http::StatusCode;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use rustix::net::sockopt;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream, UnixListener};
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use trainyard_model::api::ApiErrorKind;
use trainyard_tls::ServerCertificate;

use super::connections::{Connections, TrackedConnection};
use super::errors;

/// The limit on a request's line and headers together.
const MAX_HEAD_BYTES: usize = 64 * 1024;
/// The limit on the TLS handshake, on a request's head, and on a pause between two requests.
const CLIENT_IDLE_TIMEOUT: Duration = Duration::from_secs(10);
/// A client that takes no byte of an answer for this long is cut off. Our own clients then resume where they were.
const STALLED_CLIENT_TIMEOUT_MS: u32 = 120_000;
/// The first byte of a TLS handshake.
const TLS_HANDSHAKE_BYTE: u8 = 0x16;

const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(50);
/// A connection for which there is no room gets this long to hear so.
const REFUSAL_TIMEOUT: Duration = Duration::from_millis(250);
const LINGER_TIMEOUT: Duration = Duration::from_secs(1);

pub struct Listeners {
    pub local: UnixListener,
    pub tcp: Option<NetworkListener>,
    /// How many files the process may have open.
    pub open_files: u64,
}

pub struct NetworkListener {
    pub listener: TcpListener,
    /// A listener on loopback has no TLS.
    pub tls: Option<ServerCertificate>,
}

pub(super) async fn local(listener: UnixListener, router: Router, connections: &Arc<Connections>) -> Infallible {
    loop {
        let (stream, _) = accept_with_retry(async || listener.accept().await).await;
        let Ok(peer) = stream.peer_cred() else { continue };
        let router = router.clone();
        let connection = connections.admit(Some(peer.uid().into()));
        spawn(connection.clone(), serve_http(stream, router, connection));
    }
}

pub(super) async fn tcp(tcp: Option<NetworkListener>, router: Router, connections: &Arc<Connections>) -> Infallible {
    let Some(NetworkListener { listener, tls }) = tcp else { return std::future::pending().await };
    let acceptor = tls.map(|identity| TlsAcceptor::from(identity.config));
    loop {
        let (stream, _) = accept_with_retry(async || listener.accept().await).await;
        if let Err(error) = set_socket_options(&stream) {
            tracing::debug!("cannot set the options of a connection: {error}");
        }
        let router = router.clone();
        let connection = connections.admit(None);
        match acceptor.clone() {
            Some(acceptor) => spawn(connection.clone(), serve_tls(stream, acceptor, router, connection)),
            None => spawn(connection.clone(), serve_http(stream, router, connection)),
        }
    }
}

fn set_socket_options(stream: &TcpStream) -> std::io::Result<()> {
    stream.set_nodelay(true)?;
    sockopt::set_socket_keepalive(stream, true)?;
    sockopt::set_tcp_user_timeout(stream, STALLED_CLIENT_TIMEOUT_MS)?;
    Ok(())
}

async fn accept_with_retry<T>(accept: impl AsyncFn() -> std::io::Result<T>) -> T {
    loop {
        // This lets a connection that was told to give way close before the next is taken.
        tokio::task::yield_now().await;
        match accept().await {
            Ok(stream) => return stream,
            Err(error) => {
                tracing::debug!("cannot accept a connection: {error}");
                tokio::time::sleep(ACCEPT_RETRY_DELAY).await;
            }
        }
    }
}

/// Runs `exchange` until it ends or is cut off. Either way, nothing is left to do.
fn spawn(connection: Option<Arc<TrackedConnection>>, exchange: impl Future<Output = ()> + Send + 'static) {
    tokio::spawn(async move {
        match connection {
            Some(connection) => drop(connection.close.run_until_cancelled(exchange).await),
            None => drop(timeout(REFUSAL_TIMEOUT, exchange).await),
        }
    });
}

async fn serve_tls(
    stream: TcpStream,
    acceptor: TlsAcceptor,
    router: Router,
    connection: Option<Arc<TrackedConnection>>,
) {
    let mut first = [TLS_HANDSHAKE_BYTE];
    if timeout(CLIENT_IDLE_TIMEOUT, stream.peek(&mut first)).await.is_err() {
        return;
    }
    if first != [TLS_HANDSHAKE_BYTE] {
        let summary = "this address speaks TLS; use https://";
        return refuse(stream, StatusCode::BAD_REQUEST, ApiErrorKind::NeedsTls, summary).await;
    }
    if let Ok(Ok(stream)) = timeout(CLIENT_IDLE_TIMEOUT, acceptor.accept(stream)).await {
        serve_http(stream, router, connection).await;
    }
}

async fn serve_http(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    router: Router,
    connection: Option<Arc<TrackedConnection>>,
) {
    let Some(connection) = connection else {
        return refuse(
            stream,
            StatusCode::SERVICE_UNAVAILABLE,
            ApiErrorKind::Busy,
            "the server has no room for another connection",
        )
        .await;
    };
    let router = TowerToHyperService::new(router);
    let service = service_fn(move |mut request| {
        request.extensions_mut().insert(Arc::clone(&connection));
        router.call(request)
    });
    if let Ok(parts) = http_settings().serve_connection(TokioIo::new(stream), service).without_shutdown().await {
        linger(parts.io.into_inner()).await;
    }
}

async fn refuse(stream: impl AsyncRead + AsyncWrite + Unpin, status: StatusCode, kind: ApiErrorKind, summary: &str) {
    let service = service_fn(|_| std::future::ready(Ok::<_, Infallible>(errors::response(status, kind, summary))));
    if let Err(error) = http_settings().keep_alive(false).serve_connection(TokioIo::new(stream), service).await {
        tracing::debug!("cannot send a refusal: {error}");
    }
}

/// Closing with part of a refused request unread would reset the connection, and take the refusal with it.
async fn linger(mut stream: impl AsyncRead + AsyncWrite + Unpin) {
    let drain = async { stream.shutdown().await.and(tokio::io::copy(&mut stream, &mut tokio::io::sink()).await) };
    // The connection is closed next, however this ends.
    let _ = timeout(LINGER_TIMEOUT, drain).await;
}

fn http_settings() -> http1::Builder {
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(CLIENT_IDLE_TIMEOUT).max_header_size(MAX_HEAD_BYTES);
    http
}
