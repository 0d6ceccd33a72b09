//! The extractors of handlers. What they refuse has the form of the API's other errors.

use std::fmt::Display;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use axum::Extension;
use axum::body::{Bytes, HttpBody, to_bytes};
use axum::extract::{self, FromRequest, FromRequestParts, Request, State};
use axum::http::request::Parts;
use serde::de::DeserializeOwned;
use tokio::time::Instant;
use trainyard_model::JobId;
use trainyard_model::access::{Caller, Role};
use trainyard_model::api::{MAX_AGENT_REQUEST, MAX_REQUEST};
use trainyard_model::spec::FieldErrors;

use crate::{Error, Services};

const REQUEST_BODY_TIMEOUT: Duration = Duration::from_mins(1);

pub(super) type WithServices = State<Arc<Services>>;
pub(super) type Authenticated = Extension<Caller>;

/// Returns the end of a request's `wait`.
pub(super) fn deadline_after(wait: Option<trainyard_model::Duration>) -> Instant {
    Instant::now() + wait.map_or(Duration::ZERO, Into::into)
}

/// The one part of the path that varies.
pub(super) struct Id<T = JobId>(pub(super) T);

impl<S: Send + Sync, T: FromStr<Err: Display>> FromRequestParts<S> for Id<T> {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Error> {
        let text =
            extract::Path::<String>::from_request_parts(parts, state).await.map(|path| path.0).unwrap_or_default();
        text.parse::<T>().map(Self).map_err(|error| Error::NotFound(error.to_string()))
    }
}

pub(super) struct Query<T>(pub(super) T);

impl<S: Sync, T: DeserializeOwned> FromRequestParts<S> for Query<T> {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Error> {
        let query = serde_urlencoded::from_str(parts.uri.query().unwrap_or_default());
        Ok(Self(query.map_err(|error| FieldErrors::single("query", error.to_string()))?))
    }
}

/// A body is taken as JSON whatever its content type, since `curl -d` names the wrong one.
pub(super) struct Body(pub(super) Bytes);

impl Body {
    pub(super) fn parse<T: DeserializeOwned>(&self) -> Result<T, Error> {
        serde_json::from_slice(&self.0).map_err(|error| Error::Malformed(format!("cannot read the JSON body: {error}")))
    }
}

impl<S: Sync> FromRequest<S> for Body {
    type Rejection = Error;

    async fn from_request(request: Request, _: &S) -> Result<Self, Error> {
        let is_agent = request.extensions().get::<Caller>().is_some_and(|caller| caller.role == Role::Node);
        let limit = if is_agent { MAX_AGENT_REQUEST } else { MAX_REQUEST };
        if request.body().size_hint().lower() > limit.0 {
            return Err(Error::TooLarge(limit));
        }
        let bytes = to_bytes(request.into_body(), usize::try_from(limit.0).unwrap_or(usize::MAX));
        let bytes = tokio::time::timeout(REQUEST_BODY_TIMEOUT, bytes).await.map_err(|_| Error::TooSlow)?;
        // The other cause, a broken connection, has nobody to tell.
        bytes.map(Self).map_err(|_| Error::TooLarge(limit))
    }
}
