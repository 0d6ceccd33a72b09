//! The pages. Each is whole as the server sends it, and is made by the functions that answer the API, for the same
//! caller. At each event a page's script fetches it again and copies over the parts that are marked as live, so there
//! is one renderer and no JavaScript build. Buttons, charts and the log call the API.

mod handlers;
mod login;

use std::sync::Arc;

use axum::body::to_bytes;
use axum::http::header::{CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, WWW_AUTHENTICATE};
use axum::http::{StatusCode, Uri};
use axum::response::{Html, IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Router, middleware};
use trainyard_model::api::ErrorBody;
use trainyard_pages::Markup;
use trainyard_pages::session::PAGE_POLICY;

use super::access::{self, Audience};
use super::input::Id;
use crate::Services;

pub(super) fn router(services: &Arc<Services>) -> Router<Arc<Services>> {
    let guard = |router: Router<_>, audience| {
        router
            .route_layer(middleware::from_fn_with_state(audience, access::authorise))
            .route_layer(middleware::from_fn_with_state(Arc::clone(services), access::authenticate))
    };
    let pages = Router::new()
        .route("/", get(handlers::overview))
        .route("/jobs/{id}", get(handlers::job))
        .route("/jobs/{id}/files", get(handlers::files))
        .route("/sweeps/{id}", get(handlers::sweep))
        .route("/compare", get(handlers::compare))
        .route("/nodes", get(handlers::nodes))
        .route("/submit", get(handlers::submit));
    let preview = Router::new().route("/submit/preview", post(handlers::preview));
    guard(pages, Audience::People)
        .route_layer(middleware::map_response(error_as_page))
        .merge(guard(preview, Audience::Owners))
        .route("/login", get(login::form).post(login::sign_in))
        .route("/logout", get(login::form).post(login::sign_out))
        .route("/assets/{name}", get(asset))
}

fn html(page: Markup) -> Response {
    let headers = [(CACHE_CONTROL, "no-store"), (CONTENT_SECURITY_POLICY, PAGE_POLICY)];
    (headers, Html(page.into_string())).into_response()
}

async fn error_as_page(uri: Uri, response: Response) -> Response {
    let status = response.status();
    if status.is_success() {
        return response;
    }
    let body = to_bytes(response.into_body(), usize::MAX).await.unwrap_or_default();
    let summary = serde_json::from_slice::<ErrorBody>(&body).map(|body| body.error.summary).unwrap_or_default();
    if status == StatusCode::UNAUTHORIZED {
        let form = trainyard_pages::sign_in(uri.path_and_query().map_or("/", |path| path.as_str()), None);
        return (status, [(WWW_AUTHENTICATE, "Bearer")], html(form)).into_response();
    }
    (status, html(trainyard_pages::notice(status.canonical_reason().unwrap_or_default(), &summary))).into_response()
}

async fn asset(Id(name): Id<String>) -> Response {
    let Some((content_type, text)) = trainyard_pages::asset(&name) else {
        return StatusCode::NOT_FOUND.into_response();
    };
    ([(CONTENT_TYPE, content_type), (CACHE_CONTROL, trainyard_pages::ASSET_CACHING)], text).into_response()
}
