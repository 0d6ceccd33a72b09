//! The routes of tokens.

use std::sync::Arc;

use axum::extract::State;
use axum::http::StatusCode;
use axum::{Extension, Json};
use trainyard_model::TokenName;
use trainyard_model::api::{NewToken, Page, TokenInfo};

use super::connections::TrackedConnection;
use super::input::{Authenticated, Body, Id, WithServices};
use crate::Error;
use crate::service::tokens;

pub(super) async fn list(State(services): WithServices) -> Json<Page<TokenInfo>> {
    Json(Page::whole(services.server.tokens().borrow().list()))
}

pub(super) async fn create(
    State(services): WithServices,
    Extension(caller): Authenticated,
    body: Body,
) -> Result<(StatusCode, Json<NewToken>), Error> {
    Ok((StatusCode::CREATED, Json(tokens::create(&services, body.parse()?, caller).await?)))
}

pub(super) async fn revoke(
    State(services): WithServices,
    Extension(caller): Authenticated,
    Extension(connection): Extension<Arc<TrackedConnection>>,
    Id(name): Id<TokenName>,
) -> Result<StatusCode, Error> {
    // The connection is parted from its token, so that an admin who revokes their own hears that it worked.
    connection.claim(&caller, None)?;
    tokens::revoke(&services, name, &caller).await?;
    Ok(StatusCode::NO_CONTENT)
}
