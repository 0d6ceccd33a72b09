//! The pages. Each reads what the API's own routes would give this caller, and its buttons call those routes.

mod login;
mod views;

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

use super::input::Id;
use super::{Api, Audience, access};

pub(super) fn router(api: &Arc<Api>) -> Router<Arc<Api>> {
    let guard = |router: Router<_>, audience| {
        (router.route_layer(middleware::from_fn_with_state(audience, access::authorise)))
            .route_layer(middleware::from_fn_with_state(Arc::clone(api), access::authenticate))
    };
    let pages = Router::new()
        .route("/", get(views::overview))
        .route("/jobs/{id}", get(views::job))
        .route("/jobs/{id}/files", get(views::files))
        .route("/compare", get(views::compare))
        .route("/nodes", get(views::nodes))
        .route("/submit", get(views::submit));
    (guard(pages, Audience::People).route_layer(middleware::map_response(refusal_as_page)))
        .merge(guard(Router::new().route("/submit/preview", post(views::preview)), Audience::Owners))
        .route("/login", get(login::form).post(login::sign_in))
        .route("/logout", get(login::form).post(login::sign_out))
        .route("/assets/{name}", get(asset))
}

fn html(page: Markup) -> Response {
    let headers = [(CACHE_CONTROL, "no-store"), (CONTENT_SECURITY_POLICY, PAGE_POLICY)];
    (headers, Html(page.into_string())).into_response()
}

async fn refusal_as_page(uri: Uri, response: Response) -> Response {
    let status = response.status();
    if status.is_success() {
        return response;
    }
    let body = to_bytes(response.into_body(), usize::MAX).await.unwrap_or_default();
    let summary = serde_json::from_slice::<ErrorBody>(&body).map(|body| body.error.summary).unwrap_or_default();
    if status == StatusCode::UNAUTHORIZED {
        let form = trainyard_pages::sign_in(uri.path_and_query().map_or("/", |it| it.as_str()), None);
        return (status, [(WWW_AUTHENTICATE, "Bearer")], html(form)).into_response();
    }
    (status, html(trainyard_pages::notice(status.canonical_reason().unwrap_or_default(), &summary))).into_response()
}

async fn asset(Id(name): Id<String>) -> Response {
    trainyard_pages::asset(&name).map_or(StatusCode::NOT_FOUND.into_response(), |(kind, text)| {
        ([(CONTENT_TYPE, kind), (CACHE_CONTROL, trainyard_pages::ASSET_CACHING)], text).into_response()
    })
}
