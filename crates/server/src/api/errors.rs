//! The HTTP status and the JSON of each error.

use axum::Json;
use axum::http::header::WWW_AUTHENTICATE;
use axum::http::{Method, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use trainyard_model::api::{self, ErrorBody};
use trainyard_model::spec::FieldErrors;

use crate::Error;

impl IntoResponse for Error {
    fn into_response(self) -> Response {
        let (status, kind) = match self {
            Self::Malformed(_) => (StatusCode::BAD_REQUEST, "malformed"),
            Self::Invalid(_) => (StatusCode::UNPROCESSABLE_ENTITY, "invalid"),
            Self::TooLarge(_) => (StatusCode::PAYLOAD_TOO_LARGE, "too_large"),
            Self::TooSlow => (StatusCode::REQUEST_TIMEOUT, "too_slow"),
            Self::NotFound(_) => (StatusCode::NOT_FOUND, "not_found"),
            Self::Unauthorized(_) => (StatusCode::UNAUTHORIZED, "unauthorized"),
            Self::Forbidden(_) | Self::NotOwner { .. } => (StatusCode::FORBIDDEN, "forbidden"),
            Self::Conflict(_) => (StatusCode::CONFLICT, "conflict"),
            Self::Incomplete => (StatusCode::CONFLICT, "incomplete"),
            Self::Incompatible(_) => (StatusCode::BAD_REQUEST, "incompatible"),
            Self::TooManyConnections(_) => (StatusCode::TOO_MANY_REQUESTS, "busy"),
            Self::DiskFull(_)
            | Self::Storage(_)
            | Self::Disk { .. }
            | Self::Encoding(_)
            | Self::Prometheus(_)
            | Self::NoRandomness(_) => (StatusCode::INSUFFICIENT_STORAGE, "storage"),
            Self::DatabaseAway(_) => (StatusCode::SERVICE_UNAVAILABLE, "database"),
            Self::NodeAway(_) | Self::NodeBrokeOff { .. } => (StatusCode::SERVICE_UNAVAILABLE, "node"),
            Self::Saved(_) => (StatusCode::INTERNAL_SERVER_ERROR, "saved"),
            Self::Config(_) => (StatusCode::INTERNAL_SERVER_ERROR, "config"),
            Self::Stopping => (StatusCode::SERVICE_UNAVAILABLE, "stopping"),
        };
        let summary = self.to_string();
        let fields = if let Self::Invalid(fields) = self { fields } else { FieldErrors::default() };
        response_with_fields(status, kind, summary, fields)
    }
}

pub(super) async fn no_such_route(uri: Uri) -> Response {
    response(StatusCode::NOT_FOUND, "no_route", &format!("there is no route {}", uri.path()))
}

pub(super) async fn no_such_method(method: Method, uri: Uri) -> Response {
    response(StatusCode::METHOD_NOT_ALLOWED, "no_route", &format!("{} does not take {method}", uri.path()))
}

pub(super) fn response(status: StatusCode, kind: &str, summary: &str) -> Response {
    response_with_fields(status, kind, summary.to_owned(), FieldErrors::default())
}

fn response_with_fields(status: StatusCode, kind: &str, summary: String, fields: FieldErrors) -> Response {
    let challenge = (status == StatusCode::UNAUTHORIZED).then_some([(WWW_AUTHENTICATE, "Bearer")]);
    let error = api::Error { kind: kind.to_owned(), summary, fields: fields.0 };
    (status, [(api::header::VERSION, api::VERSION)], challenge, Json(ErrorBody { error })).into_response()
}
