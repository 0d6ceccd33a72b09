use axum::Json;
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
            Self::TooLarge => (StatusCode::PAYLOAD_TOO_LARGE, "too_large"),
            Self::NotFound(_) => (StatusCode::NOT_FOUND, "not_found"),
            Self::Forbidden => (StatusCode::FORBIDDEN, "forbidden"),
            Self::DiskFull(_) | Self::Storage(_) => (StatusCode::INSUFFICIENT_STORAGE, "storage"),
            Self::Config(_) => (StatusCode::INTERNAL_SERVER_ERROR, "config"),
            Self::Stopping => (StatusCode::SERVICE_UNAVAILABLE, "stopping"),
        };
        let summary = self.to_string();
        respond(status, kind, summary, if let Self::Invalid(fields) = self { fields } else { FieldErrors::default() })
    }
}

pub(super) async fn no_such_route(uri: Uri) -> Response {
    respond(StatusCode::NOT_FOUND, "no_route", format!("there is no route {}", uri.path()), FieldErrors::default())
}

pub(super) async fn no_such_method(method: Method, uri: Uri) -> Response {
    let summary = format!("{} does not take {method}", uri.path());
    respond(StatusCode::METHOD_NOT_ALLOWED, "no_route", summary, FieldErrors::default())
}

fn respond(status: StatusCode, kind: &str, summary: String, fields: FieldErrors) -> Response {
    (status, Json(ErrorBody { error: api::Error { kind: kind.to_owned(), summary, fields: fields.0 } })).into_response()
}
