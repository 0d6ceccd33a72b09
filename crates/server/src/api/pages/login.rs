//! Signing in to a server's own address. The cookie holds the token, so it ends when that is revoked.

use std::collections::BTreeMap;

use axum::extract::State;
use axum::http::header::SET_COOKIE;
use axum::http::{HeaderMap, Method, StatusCode};
use axum::response::{IntoResponse, Redirect, Response};
use trainyard_pages::session;

use super::html;
use crate::Error;
use crate::api::input::Body;
use crate::api::{Shared, access};

pub(super) async fn sign_in(State(api): Shared, headers: HeaderMap, body: Body) -> Result<Response, Error> {
    check_origin(&headers)?;
    let form: BTreeMap<String, String> = serde_urlencoded::from_bytes(&body.0).unwrap_or_default();
    Ok(match access::holder(&api, form.get("token").map_or("", String::as_str)) {
        Ok((_, token)) => {
            ([(SET_COOKIE, session::cookie(&headers, Some(&token.to_string())))], Redirect::to("/")).into_response()
        }
        Err(refusal) => {
            (StatusCode::UNAUTHORIZED, html(trainyard_pages::sign_in(Some(&refusal.to_string())))).into_response()
        }
    })
}

pub(super) async fn sign_out(headers: HeaderMap) -> Result<Response, Error> {
    check_origin(&headers)?;
    Ok(([(SET_COOKIE, session::cookie(&headers, None))], html(trainyard_pages::sign_in(None))).into_response())
}

fn check_origin(headers: &HeaderMap) -> Result<(), Error> {
    session::is_safe(&Method::POST, headers)
        .then_some(())
        .ok_or_else(|| Error::Forbidden(session::IS_FOREIGN.to_owned()))
}
