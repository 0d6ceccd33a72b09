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
use trainyard_tls::Identity;

use super::connections::{Connection, Connections};
use super::refusal;

/// For a request's line and headers together.
const MAX_HEAD: usize = 64 * 1024;
/// For the TLS handshake, for a request's head, and for a pause between two requests.
const PATIENCE: Duration = Duration::from_secs(10);
/// A client that takes no byte of an answer for so long is cut off. Ours go on from where they were.
const STALL_MS: u32 = 120_000;
/// The first byte of a TLS handshake.
const HELLO: u8 = 0x16;

pub struct Listeners {
    pub local: UnixListener,
    pub tcp: Option<Tcp>,
    /// How many files the process may have open.
    pub open_files: u64,
}

pub struct Tcp {
    pub listener: TcpListener,
    /// Absent on loopback.
    pub tls: Option<Identity>,
}

pub(super) async fn local(listener: UnixListener, router: Router, all: &Arc<Connections>) -> Infallible {
    loop {
        let (stream, _) = accepted(async || listener.accept().await).await;
        let Ok(peer) = stream.peer_cred() else { continue };
        let (router, connection) = (router.clone(), all.admit(Some(peer.uid().into())));
        spawn(connection.clone(), speak(stream, router, connection));
    }
}

pub(super) async fn tcp(tcp: Option<Tcp>, router: Router, all: &Arc<Connections>) -> Infallible {
    let Some(Tcp { listener, tls }) = tcp else { return std::future::pending().await };
    let acceptor = tls.map(|identity| TlsAcceptor::from(identity.config));
    loop {
        let (stream, _) = accepted(async || listener.accept().await).await;
        let _ = stream.set_nodelay(true);
        let _ = sockopt::set_tcp_user_timeout(&stream, STALL_MS).and(sockopt::set_socket_keepalive(&stream, true));
        let (router, connection) = (router.clone(), all.admit(None));
        match acceptor.clone() {
            Some(acceptor) => spawn(connection.clone(), speak_tls(stream, acceptor, router, connection)),
            None => spawn(connection.clone(), speak(stream, router, connection)),
        }
    }
}

async fn accepted<T>(accept: impl AsyncFn() -> std::io::Result<T>) -> T {
    loop {
        // So that a connection that was told to give way has closed before the next is taken.
        tokio::task::yield_now().await;
        match accept().await {
            Ok(stream) => return stream,
            Err(_) => tokio::time::sleep(Duration::from_millis(50)).await,
        }
    }
}

/// A connection that has no place gets a moment in which to hear so.
fn spawn(connection: Option<Arc<Connection>>, talk: impl Future<Output = ()> + Send + 'static) {
    tokio::spawn(async move {
        match connection {
            Some(connection) => drop(connection.close.run_until_cancelled(talk).await),
            None => drop(timeout(Duration::from_millis(250), talk).await),
        }
    });
}

async fn speak_tls(stream: TcpStream, acceptor: TlsAcceptor, router: Router, connection: Option<Arc<Connection>>) {
    let mut first = [HELLO];
    if timeout(PATIENCE, stream.peek(&mut first)).await.is_err() {
        return;
    }
    if first != [HELLO] {
        let summary = "this address speaks TLS; use https://";
        return refuse(stream, StatusCode::BAD_REQUEST, "needs_tls", summary).await;
    }
    if let Ok(Ok(stream)) = timeout(PATIENCE, acceptor.accept(stream)).await {
        speak(stream, router, connection).await;
    }
}

async fn speak(stream: impl AsyncRead + AsyncWrite + Unpin, router: Router, connection: Option<Arc<Connection>>) {
    let Some(connection) = connection else {
        return refuse(
            stream,
            StatusCode::SERVICE_UNAVAILABLE,
            "busy",
            "the server has no room for another connection",
        )
        .await;
    };
    let router = TowerToHyperService::new(router);
    let service = service_fn(move |mut request| {
        request.extensions_mut().insert(Arc::clone(&connection));
        router.call(request)
    });
    if let Ok(parts) = http().serve_connection(TokioIo::new(stream), service).without_shutdown().await {
        linger(parts.io.into_inner()).await;
    }
}

async fn refuse(stream: impl AsyncRead + AsyncWrite + Unpin, status: StatusCode, kind: &str, summary: &str) {
    let service = service_fn(|_| std::future::ready(Ok::<_, Infallible>(refusal::plain(status, kind, summary))));
    let _ = http().keep_alive(false).serve_connection(TokioIo::new(stream), service).await;
}

/// Closing with part of a refused request unread would reset the connection, and take the refusal with it.
async fn linger(mut stream: impl AsyncRead + AsyncWrite + Unpin) {
    let drain = async { stream.shutdown().await.and(tokio::io::copy(&mut stream, &mut tokio::io::sink()).await) };
    let _ = timeout(Duration::from_secs(1), drain).await;
}

fn http() -> http1::Builder {
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(PATIENCE).max_header_size(MAX_HEAD);
    http
}
