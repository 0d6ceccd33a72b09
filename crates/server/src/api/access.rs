//! Who is asking, and whether their role has the route. What belongs to one owner is checked where it is read.

use std::sync::{Arc, LazyLock};

use axum::Extension;
use axum::extract::{Request, State};
use axum::http::header::AUTHORIZATION;
use axum::http::{HeaderMap, Method};
use axum::middleware::Next;
use axum::response::Response;
use nix::unistd::{Uid, User};
use trainyard_model::access::{Caller, Role, Token};
use trainyard_pages::session;

use super::connections::Connection;
use super::{Api, Audience, Shared};
use crate::Error;

/// Looked up once: behind it may be a directory server.
pub(crate) static OWN_NAME: LazyLock<String> =
    LazyLock::new(|| name_of(Uid::effective()).unwrap_or_else(|| Uid::effective().to_string()));

pub(super) type Who = Extension<Caller>;

pub(super) async fn authenticate(
    State(api): Shared,
    Extension(connection): Extension<Arc<Connection>>,
    mut request: Request,
    next: Next,
) -> Result<Response, Error> {
    let (caller, token) = match connection.peer {
        Some(uid) => (local(&api, uid).await?, None),
        None => bearer(&api, request.method(), request.headers()).map(|(caller, token)| (caller, Some(token)))?,
    };
    connection.claim(&caller, token)?;
    request.extensions_mut().insert(caller);
    Ok(next.run(request).await)
}

pub(super) async fn authorise(
    State(audience): State<Audience>,
    Extension(caller): Who,
    request: Request,
    next: Next,
) -> Result<Response, Error> {
    let (roles, role) = (audience.roles(), caller.role);
    let is_barred = audience == Audience::Submitters && caller.is_limited();
    if roles.contains(&role) && !is_barred {
        return Ok(next.run(request).await);
    }
    let allowed = roles.iter().map(ToString::to_string).collect::<Vec<_>>().join(" or ");
    let who = caller.token.map_or(caller.user, |token| format!("the token {token}"));
    Err(Error::Forbidden(if is_barred {
        format!("{who} is limited to recipes, and may only submit, follow and cancel single jobs")
    } else {
        format!("this needs the role {allowed}, and {who} has the role {role}")
    }))
}

/// From the header, or from the cookie of someone who has signed in with it.
fn bearer(api: &Api, method: &Method, headers: &HeaderMap) -> Result<(Caller, Token), Error> {
    let header = headers.get(AUTHORIZATION).and_then(|header| header.to_str().ok()?.split_once(' '));
    match (header.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")), session::find(headers)) {
        (Some((_, text)), _) => holder(api, text),
        (None, Some(text)) if session::is_safe(method, headers) => holder(api, text),
        (None, Some(_)) => Err(Error::Forbidden(session::IS_FOREIGN.to_owned())),
        (None, None) => Err(Error::Unauthorized(
            "this needs a token: set TRAINYARD_TOKEN, or send it as `Authorization: Bearer TOKEN`".to_owned(),
        )),
    }
}

pub(super) fn holder(api: &Api, text: &str) -> Result<(Caller, Token), Error> {
    let refusal = |problem: &str| Error::Unauthorized(problem.to_owned());
    let token = text.parse::<Token>().map_err(|problem| refusal(&problem.to_string()))?;
    let caller = api.server.tokens().borrow().find(token).map(trainyard_model::api::TokenInfo::caller);
    Ok((caller.ok_or_else(|| refusal("the token has been revoked, or is another server's"))?, token))
}

async fn local(api: &Api, uid: Uid) -> Result<Caller, Error> {
    let (user, role) = match uid {
        _ if uid.is_root() => ("root".to_owned(), Role::Admin),
        _ if uid == Uid::effective() => (OWN_NAME.clone(), Role::Admin),
        _ if api.shared => {
            let name = tokio::task::spawn_blocking(move || name_of(uid)).await.ok().flatten();
            let nameless =
                || Error::Forbidden(format!("user id {uid} has no name on this host, so no job can run as it"));
            (name.ok_or_else(nameless)?, Role::User)
        }
        _ => return Err(Error::Forbidden("this daemon serves only its own user and root".to_owned())),
    };
    Ok(Caller::local(user, role))
}

fn name_of(uid: Uid) -> Option<String> {
    Some(User::from_uid(uid).ok()??.name)
}
