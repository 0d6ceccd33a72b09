//! Lets in the browsers that have come by a link, and passes their requests on to the queue as the user's own.
//!
//! So the daemon needs no TCP port, and a remote server's certificate is checked by its pin.

use std::collections::{HashMap, HashSet};
use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use axum::body::{Body, to_bytes};
use axum::extract::{ConnectInfo, Request, State};
use axum::http::header::{
    CACHE_CONTROL, CONNECTION, CONTENT_SECURITY_POLICY, CONTENT_TYPE, IF_RANGE, RANGE, REFRESH, SET_COOKIE,
    TRANSFER_ENCODING,
};
use axum::http::{HeaderMap, Method, StatusCode};
use axum::response::{Html, IntoResponse, Redirect, Response};
use axum::{Json, Router, middleware};
use trainyard_client::Client;
use trainyard_content::hash_bytes;
use trainyard_model::api::{self, ErrorBody, MAX_REQUEST, header};
use trainyard_model::content::Digest;
use trainyard_pages::{self as pages, session};

const LINK_LIFETIME: Duration = Duration::from_mins(10);
const NEW_LINK: &str =
    "A link works once, within ten minutes. Press Enter where `trainyard web` runs, or start it again.";

pub(super) struct WebProxy {
    client: Client,
    port: u16,
    secrets: Mutex<LoginSecrets>,
}

/// Who may come in by a link.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum ProxyAudience {
    Anyone,
    /// No other user of this host may.
    OwnUser,
}

/// Secrets are kept by their hashes, so that the time of a lookup tells nothing.
#[derive(Default)]
struct LoginSecrets {
    links: HashMap<Digest, (Instant, ProxyAudience)>,
    sessions: HashSet<Digest>,
}

impl WebProxy {
    pub(super) fn new(client: Client, port: u16) -> Self {
        Self { client, port, secrets: Mutex::default() }
    }

    pub(super) fn new_link(&self, audience: ProxyAudience) -> io::Result<String> {
        let code = random_secret()?;
        self.secrets().links.insert(hash_bytes(code.as_bytes()), (Instant::now(), audience));
        Ok(format!("http://127.0.0.1:{}/login?code={code}", self.port))
    }

    pub(super) fn router(self: Arc<Self>) -> Router {
        let protect = async |mut response: Response| {
            session::protect(response.headers_mut());
            response
        };
        Router::new().fallback(answer).layer(middleware::map_response(protect)).with_state(self)
    }

    /// Whoever is signed in already may open an old link again.
    fn sign_in(
        &self,
        query: Option<&str>,
        headers: &HeaderMap,
        peer: SocketAddr,
        is_signed_in: bool,
    ) -> Option<Response> {
        let code = hash_bytes(query?.strip_prefix("code=")?.as_bytes());
        let is_own = self.secrets().links.get(&code).is_some_and(|&(_, audience)| audience == ProxyAudience::OwnUser);
        if is_own && trainyard_platform::is_peer_another_user(peer.port(), self.port) {
            return None;
        }
        if self.secrets().links.remove(&code).is_none_or(|(made, _)| made.elapsed() > LINK_LIFETIME) {
            return is_signed_in.then(|| Redirect::to("/").into_response());
        }
        let session = random_secret().ok()?;
        self.secrets().sessions.insert(hash_bytes(session.as_bytes()));
        Some(([(SET_COOKIE, session::cookie(headers, Some(&session)))], Redirect::to("/")).into_response())
    }

    async fn forward(&self, request: Request) -> Result<Response, String> {
        let (head, body) = request.into_parts();
        let body =
            to_bytes(body, usize::try_from(MAX_REQUEST.0).unwrap_or(usize::MAX)).await.map_err(|it| it.to_string())?;
        let mut request =
            Request::builder().method(head.method).uri(head.uri.path_and_query().map_or("/", |it| it.as_str()));
        for name in
            [CONTENT_TYPE.as_str(), RANGE.as_str(), IF_RANGE.as_str(), header::IDEMPOTENCY_KEY, header::LAST_EVENT_ID]
        {
            if let Some(value) = head.headers.get(name) {
                request = request.header(name, value);
            }
        }
        let mut response = self.client.forward(request, body).await.map_err(|error| error.to_string())?;
        response.headers_mut().remove(CONNECTION);
        response.headers_mut().remove(TRANSFER_ENCODING);
        Ok(response.map(Body::new))
    }

    fn secrets(&self) -> MutexGuard<'_, LoginSecrets> {
        self.secrets.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

async fn answer(
    State(proxy): State<Arc<WebProxy>>,
    ConnectInfo(peer): ConnectInfo<SocketAddr>,
    request: Request,
) -> Response {
    let method = request.method();
    let headers = request.headers();
    let path = request.uri().path();
    let login =
        session::find(headers).map(|it| hash_bytes(it.as_bytes())).filter(|it| proxy.secrets().sessions.contains(it));
    let is_page = method == Method::GET && !path.starts_with("/v1/");
    if let Some((kind, text)) = path.strip_prefix("/assets/").and_then(pages::asset).filter(|_| login.is_none()) {
        // These are for the notices below. A page's own come from its server, which may be of another version.
        return ([(CONTENT_TYPE, kind), (CACHE_CONTROL, "no-store")], text).into_response();
    }
    match (path, login) {
        ("/login", _) if method == Method::GET => {
            (proxy.sign_in(request.uri().query(), headers, peer, login.is_some())).unwrap_or_else(|| {
                refuse(StatusCode::UNAUTHORIZED, true, "This link is used up, or is another user's", NEW_LINK)
            })
        }
        (_, None) => refuse(StatusCode::UNAUTHORIZED, is_page, "You are not signed in", NEW_LINK),
        ("/logout", _) if is_page => Redirect::to("/").into_response(),
        _ if !session::is_safe(method, headers) => refuse(StatusCode::FORBIDDEN, false, "", session::CROSS_SITE_ERROR),
        ("/logout", Some(login)) if method == Method::POST => {
            proxy.secrets().sessions.remove(&login);
            ([(SET_COOKIE, session::cookie(headers, None))], refuse(StatusCode::OK, true, "Signed out", NEW_LINK))
                .into_response()
        }
        _ => proxy.forward(request).await.unwrap_or_else(|problem| {
            let advice = format!("{problem}. Running jobs go on.");
            let refusal = refuse(StatusCode::SERVICE_UNAVAILABLE, is_page, "The queue does not answer", &advice);
            ([(REFRESH, "3")], refusal).into_response()
        }),
    }
}

fn refuse(status: StatusCode, is_page: bool, title: &str, summary: &str) -> Response {
    if is_page {
        return (
            status,
            [(CONTENT_SECURITY_POLICY, session::PAGE_POLICY)],
            Html(pages::notice(title, summary).into_string()),
        )
            .into_response();
    }
    let kind = status.canonical_reason().unwrap_or_default().to_lowercase().replace(' ', "_");
    (status, Json(ErrorBody { error: api::Error { kind, summary: summary.to_owned(), fields: [].into() } }))
        .into_response()
}

fn random_secret() -> io::Result<String> {
    let mut bytes = [0; 16];
    getrandom::fill(&mut bytes).map_err(io::Error::other)?;
    Ok(format!("{:032x}", u128::from_ne_bytes(bytes)))
}
