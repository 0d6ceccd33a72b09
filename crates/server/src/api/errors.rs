//! The HTTP status and the JSON of each error.

use axum::Json;
use axum::http::header::WWW_AUTHENTICATE;
use axum::http::{Method, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use trainyard_model::api::{self, ApiErrorKind, ErrorBody};
use trainyard_model::spec::FieldErrors;

use crate::Error;

impl IntoResponse for Error {
    fn into_response(self) -> Response {
        let (status, kind) = match self {
            Self::Malformed(_) => (StatusCode::BAD_REQUEST, ApiErrorKind::Malformed),
            Self::Invalid(_) => (StatusCode::UNPROCESSABLE_ENTITY, ApiErrorKind::Invalid),
            Self::TooLarge(_) => (StatusCode::PAYLOAD_TOO_LARGE, ApiErrorKind::TooLarge),
            Self::TooSlow => (StatusCode::REQUEST_TIMEOUT, ApiErrorKind::TooSlow),
            Self::NotFound(_) => (StatusCode::NOT_FOUND, ApiErrorKind::NotFound),
            Self::Unauthorized(_) => (StatusCode::UNAUTHORIZED, ApiErrorKind::Unauthorized),
            Self::Forbidden(_) | Self::NotOwner { .. } => (StatusCode::FORBIDDEN, ApiErrorKind::Forbidden),
            Self::Conflict(_) => (StatusCode::CONFLICT, ApiErrorKind::Conflict),
            Self::Incomplete => (StatusCode::CONFLICT, ApiErrorKind::Incomplete),
            Self::Incompatible(_) => (StatusCode::BAD_REQUEST, ApiErrorKind::Incompatible),
            Self::TooManyConnections(_) => (StatusCode::TOO_MANY_REQUESTS, ApiErrorKind::Busy),
            Self::DiskFull(_)
            | Self::Storage(_)
            | Self::Disk { .. }
            | Self::Encoding(_)
            | Self::Prometheus(_)
            | Self::NoRandomness(_) => (StatusCode::INSUFFICIENT_STORAGE, ApiErrorKind::Storage),
            Self::DatabaseAway(_) => (StatusCode::SERVICE_UNAVAILABLE, ApiErrorKind::Database),
            Self::NodeAway(_) | Self::NodeBrokeOff { .. } => (StatusCode::SERVICE_UNAVAILABLE, ApiErrorKind::Node),
            Self::Saved(_) => (StatusCode::INTERNAL_SERVER_ERROR, ApiErrorKind::Saved),
            Self::Config(_) => (StatusCode::INTERNAL_SERVER_ERROR, ApiErrorKind::Config),
            Self::Stopping => (StatusCode::SERVICE_UNAVAILABLE, ApiErrorKind::Stopping),
        };
        let summary = self.to_string();
        let fields = if let Self::Invalid(fields) = self { fields } else { FieldErrors::default() };
        response_with_fields(status, kind, summary, fields)
    }
}

pub(super) async fn no_such_route(uri: Uri) -> Response {
    response(StatusCode::NOT_FOUND, ApiErrorKind::NoRoute, &format!("there is no route {}", uri.path()))
}

pub(super) async fn no_such_method(method: Method, uri: Uri) -> Response {
    response(StatusCode::METHOD_NOT_ALLOWED, ApiErrorKind::NoRoute, &format!("{} does not take {method}", uri.path()))
}

pub(super) fn response(status: StatusCode, kind: ApiErrorKind, summary: &str) -> Response {
    response_with_fields(status, kind, summary.to_owned(), FieldErrors::default())
}

fn response_with_fields(status: StatusCode, kind: ApiErrorKind, summary: String, fields: FieldErrors) -> Response {
    let challenge = (status == StatusCode::UNAUTHORIZED).then_some([(WWW_AUTHENTICATE, "Bearer")]);
    let error = api::Error { kind: kind.to_string(), summary, fields: fields.0 };
    (status, [(api::header::VERSION, api::VERSION)], challenge, Json(ErrorBody { error })).into_response()
}
