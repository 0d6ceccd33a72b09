//! The routes of the queue as a whole: its status, its usage, its recipes, pruning and freezing.

use std::convert::Infallible;

use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use futures_util::{StreamExt, stream};
use trainyard_model::api::{DaemonStatus, OwnerUsage, Page, RecipeInfo};

use super::input::{Authenticated, Body, Id, WithServices};
use super::keep_alive::slow_json;
use crate::Error;
use crate::engine::views;
use crate::service::freeze::DatabaseFreeze;
use crate::service::{prune, recipes};

pub(super) async fn status(
    State(services): WithServices,
    Extension(caller): Authenticated,
) -> Result<Json<DaemonStatus>, Error> {
    services.status(&caller).await.map(Json)
}

pub(super) async fn usage(State(services): WithServices) -> Result<Json<Page<OwnerUsage>>, Error> {
    services.server.read(|view| Ok(Page::whole(views::usage(view)))).await.map(Json)
}

pub(super) async fn list_recipes(
    State(services): WithServices,
    Extension(caller): Authenticated,
) -> Result<Json<Page<RecipeInfo>>, Error> {
    Ok(Json(Page::whole(recipes::list(&services, &caller)?)))
}

pub(super) async fn show_recipe(
    State(services): WithServices,
    Extension(caller): Authenticated,
    Id(name): Id<String>,
) -> Result<Json<RecipeInfo>, Error> {
    recipes::describe(&services, &name, &caller).map(Json)
}

pub(super) async fn prune(
    State(services): WithServices,
    Extension(caller): Authenticated,
    body: Body,
) -> Result<Response, Error> {
    let request = body.parse()?;
    let scope = prune::authorise(&request, caller)?;
    Ok(slow_json(async move { prune::by_request(&services, request, scope).await }).await)
}

/// The database's file stays unchanged until the client hangs up.
pub(super) async fn freeze(State(services): WithServices, Extension(caller): Authenticated) -> Result<Response, Error> {
    if caller.token.is_some() {
        return Err(Error::Forbidden("only the local socket takes this, since the file is on that host".to_owned()));
    }
    let freeze = DatabaseFreeze::begin(&services.server).await?;
    let until_hang_up = stream::once(async {
        let _freeze = freeze;
        std::future::pending().await
    });
    let body = stream::iter([Ok::<_, Infallible>("frozen\n")]).chain(until_hang_up);
    Ok(([(CONTENT_TYPE, "text/plain")], axum::body::Body::from_stream(body)).into_response())
}
