//! Extractors whose refusals have the API's form.

use axum::body::{Bytes, to_bytes};
use axum::extract::{self, FromRequest, FromRequestParts, Request};
use axum::http::request::Parts;
use serde::de::DeserializeOwned;
use trainyard_model::JobId;
use trainyard_model::api::MAX_REQUEST;
use trainyard_model::spec::FieldErrors;

use crate::Error;

pub(super) struct Id(pub(super) JobId);

impl<S: Send + Sync> FromRequestParts<S> for Id {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Error> {
        let text =
            extract::Path::<String>::from_request_parts(parts, state).await.map(|path| path.0).unwrap_or_default();
        text.parse::<JobId>().map(Self).map_err(|error| Error::NotFound(error.to_string()))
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

/// Taken as JSON whatever its content type, since `curl -d` names the wrong one.
pub(super) struct Body(pub(super) Bytes);

impl Body {
    pub(super) fn parse<T: DeserializeOwned>(&self) -> Result<T, Error> {
        serde_json::from_slice(&self.0).map_err(|error| Error::Malformed(format!("cannot read the JSON body: {error}")))
    }
}

impl<S: Sync> FromRequest<S> for Body {
    type Rejection = Error;

    async fn from_request(request: Request, _: &S) -> Result<Self, Error> {
        let limit = usize::try_from(MAX_REQUEST.0).unwrap_or(usize::MAX);
        // The other cause, a broken connection, has nobody to tell.
        to_bytes(request.into_body(), limit).await.map(Self).map_err(|_| Error::TooLarge)
    }
}
