//! Who is asking, and whether their role may use the route. What belongs to one owner is checked where it is read.

use std::sync::Arc;

use axum::Extension;
use axum::extract::{Request, State};
use axum::http::header::AUTHORIZATION;
use axum::http::{HeaderMap, Method};
use axum::middleware::Next;
use axum::response::Response;
use nix::unistd::Uid;
use trainyard_model::access::{Caller, Role, Token};
use trainyard_model::api::TokenInfo;
use trainyard_pages::session;

use super::connections::TrackedConnection;
use super::input::{Authenticated, WithServices};
use crate::own_user::{OWN_USER, user_name};
use crate::{Error, Server, blocking};

/// Who may use a route.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Audience {
    /// No token is needed.
    Anyone,
    /// All roles, agents included.
    Callers,
    /// All roles but agents.
    People,
    /// The roles that can have jobs.
    Owners,
    /// The same roles, but no token that is limited to recipes.
    Submitters,
    Admins,
    Agents,
}

impl Audience {
    pub(super) fn roles(self) -> &'static [Role] {
        match self {
            Self::Anyone | Self::Callers => Role::ALL,
            Self::People => &[Role::Admin, Role::User, Role::Viewer],
            Self::Owners | Self::Submitters => &[Role::Admin, Role::User],
            Self::Admins => &[Role::Admin],
            Self::Agents => &[Role::Node],
        }
    }
}

/// Gives the request its [`Caller`], from the peer credentials of the local socket or else from a token.
pub(super) async fn authenticate(
    State(services): WithServices,
    Extension(connection): Extension<Arc<TrackedConnection>>,
    mut request: Request,
    next: Next,
) -> Result<Response, Error> {
    let (caller, token) = if let Some(uid) = connection.peer {
        (local_caller(uid, services.shared).await?, None)
    } else {
        let (caller, token) = check_token(&services.server, presented_token(request.method(), request.headers())?)?;
        (caller, Some(token))
    };
    connection.claim(&caller, token)?;
    request.extensions_mut().insert(caller);
    Ok(next.run(request).await)
}

pub(super) async fn authorise(
    State(audience): State<Audience>,
    Extension(caller): Authenticated,
    request: Request,
    next: Next,
) -> Result<Response, Error> {
    let role = caller.role;
    let who = || caller.token.as_ref().map_or_else(|| caller.user.clone(), |token| format!("the token {token}"));
    if audience == Audience::Submitters && caller.is_limited() {
        return Err(Error::Forbidden(format!(
            "{} is limited to recipes, and may only submit, follow and cancel single jobs",
            who()
        )));
    }
    if !audience.roles().contains(&role) {
        let allowed = audience.roles().iter().map(ToString::to_string).collect::<Vec<_>>().join(" or ");
        return Err(Error::Forbidden(format!("this needs the role {allowed}, and {} has the role {role}", who())));
    }
    Ok(next.run(request).await)
}

/// Returns the holder of the token that `text` spells.
pub(super) fn check_token(server: &Server, text: &str) -> Result<(Caller, Token), Error> {
    let token = text.parse::<Token>().map_err(|problem| Error::Unauthorized(problem.to_string()))?;
    let caller = server.tokens().borrow().find(token).map(TokenInfo::caller);
    match caller {
        Some(caller) => Ok((caller, token)),
        None => Err(Error::Unauthorized("the token has been revoked, or is another server's".to_owned())),
    }
}

/// Finds the token in the `Authorization` header, or in the cookie of someone who has signed in with it.
fn presented_token<'a>(method: &Method, headers: &'a HeaderMap) -> Result<&'a str, Error> {
    let authorization = headers.get(AUTHORIZATION).and_then(|header| header.to_str().ok()?.split_once(' '));
    if let Some((scheme, token)) = authorization
        && scheme.eq_ignore_ascii_case("bearer")
    {
        return Ok(token);
    }
    match session::find(headers) {
        Some(token) if session::is_safe(method, headers) => Ok(token),
        Some(_) => Err(Error::Forbidden(session::CROSS_SITE_ERROR.to_owned())),
        None => Err(Error::Unauthorized(
            "this needs a token: set TRAINYARD_TOKEN, or send it as `Authorization: Bearer TOKEN`".to_owned(),
        )),
    }
}

/// On the local socket only root and the server's own account are admins.
async fn local_caller(uid: Uid, is_shared: bool) -> Result<Caller, Error> {
    if uid.is_root() {
        return Ok(Caller::local("root", Role::Admin));
    }
    if uid == Uid::effective() {
        return Ok(Caller::local(OWN_USER.as_str(), Role::Admin));
    }
    if !is_shared {
        return Err(Error::Forbidden("this daemon serves only its own user and root".to_owned()));
    }
    match blocking::run(move || user_name(uid)).await? {
        Some(name) => Ok(Caller::local(name, Role::User)),
        None => Err(Error::Forbidden(format!("user id {uid} has no name on this host, so no job can run as it"))),
    }
}
