//! The HTTP API, which `docs/api.md` describes, and the pages. This is the outermost layer: a handler reads a request,
//! makes one call on a service or on the engine, and writes the answer.

mod access;
mod agents;
mod artifacts;
mod compare;
mod connections;
mod content;
mod daemon;
mod errors;
mod events;
mod input;
mod jobs;
mod keep_alive;
mod listen;
mod log;
mod metrics;
mod nodes;
mod openapi;
mod pages;
mod routes;
mod submit;
mod tokens;

use std::convert::Infallible;
use std::sync::Arc;

use access::Audience;
use axum::http::HeaderValue;
use axum::response::Response;
use axum::{Router, middleware};
use connections::Connections;
pub use listen::{Listeners, NetworkListener};
pub use routes::routes;
use trainyard_model::api::{VERSION, header};

use crate::{Server, Services};

pub(crate) async fn serve(services: &Arc<Services>, Listeners { local, tcp, open_files }: Listeners) -> Infallible {
    let router = router(services);
    let connections = Connections::new(open_files);
    tokio::select! {
        never = listen::local(local, router.clone(), &connections) => never,
        never = listen::tcp(tcp, router, &connections) => never,
        never = close_revoked_connections(&services.server, &connections) => never,
    }
}

fn router(services: &Arc<Services>) -> Router {
    let (public, guarded): (Vec<_>, _) =
        routes::table().into_iter().partition(|route| route.doc.audience == Audience::Anyone);
    let mut router = Router::new();
    for route in guarded {
        let authorise = middleware::from_fn_with_state(route.doc.audience, access::authorise);
        router = router.route(route.doc.path, route.handler.route_layer(authorise));
    }
    // A layer covers only the routes that were added before it.
    router = router
        .fallback(errors::no_such_route)
        .method_not_allowed_fallback(errors::no_such_method)
        .layer(middleware::from_fn_with_state(Arc::clone(services), access::authenticate));
    for route in public {
        router = router.route(route.doc.path, route.handler);
    }
    router.merge(pages::router(services)).layer(middleware::map_response(add_headers)).with_state(Arc::clone(services))
}

async fn add_headers(mut response: Response) -> Response {
    response.headers_mut().insert(header::VERSION, HeaderValue::from_static(VERSION));
    trainyard_pages::session::protect(response.headers_mut());
    response
}

async fn close_revoked_connections(server: &Server, connections: &Connections) -> Infallible {
    let mut tokens = server.tokens().clone();
    while tokens.changed().await.is_ok() {
        connections.close_revoked(&tokens.borrow_and_update());
    }
    std::future::pending().await
}
