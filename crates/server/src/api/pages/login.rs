//! Signing in to a server's own address. The cookie holds the token, so it ends when that is revoked.

use std::collections::BTreeMap;

use axum::extract::State;
use axum::http::header::SET_COOKIE;
use axum::http::{HeaderMap, Method, StatusCode};
use axum::response::{IntoResponse, Redirect, Response};
use trainyard_model::access::Role;
use trainyard_pages::session;

use super::html;
use crate::Error;
use crate::api::access;
use crate::api::input::{Body, WithServices};

/// A sign-in leads on only to a path that begins with one of these, and so never to another site.
const REDIRECT_PREFIXES: [&str; 5] = ["/?", "/jobs/", "/compare", "/nodes", "/submit"];

pub(super) async fn sign_in(State(services): WithServices, headers: HeaderMap, body: Body) -> Result<Response, Error> {
    check_origin(&headers)?;
    let form: BTreeMap<String, String> = serde_urlencoded::from_bytes(&body.0).unwrap_or_default();
    let field = |name: &str| form.get(name).map_or("", String::as_str);
    let next = Some(field("next")).filter(|next| REDIRECT_PREFIXES.iter().any(|page| next.starts_with(page)));
    let next = next.filter(|next| next.bytes().all(|byte| byte.is_ascii_graphic())).unwrap_or("/");
    let problem = match access::check_token(&services.server, field("token")) {
        Ok((caller, _)) if caller.role == Role::Node => {
            "this is an agent's token, which cannot see the queue".to_owned()
        }
        Ok((_, token)) => {
            let cookie = session::cookie(&headers, Some(&token.to_string()));
            return Ok(([(SET_COOKIE, cookie)], Redirect::to(next)).into_response());
        }
        Err(refusal) => refusal.to_string(),
    };
    Ok((StatusCode::UNAUTHORIZED, html(trainyard_pages::sign_in(next, Some(&problem)))).into_response())
}

pub(super) async fn form() -> Response {
    html(trainyard_pages::sign_in("/", None))
}

pub(super) async fn sign_out(headers: HeaderMap) -> Result<Response, Error> {
    check_origin(&headers)?;
    Ok(([(SET_COOKIE, session::cookie(&headers, None))], form().await).into_response())
}

fn check_origin(headers: &HeaderMap) -> Result<(), Error> {
    if !session::is_safe(&Method::POST, headers) {
        return Err(Error::Forbidden(session::CROSS_SITE_ERROR.to_owned()));
    }
    Ok(())
}
