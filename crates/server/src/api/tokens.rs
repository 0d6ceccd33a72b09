use std::sync::Arc;

use axum::extract::State;
use axum::http::StatusCode;
use axum::{Extension, Json};
use nix::unistd::User;
use trainyard_model::access::{Role, Token};
use trainyard_model::api::{NewToken, Page, TokenInfo, TokenRequest};
use trainyard_model::spec::FieldErrors;
use trainyard_model::{TokenName, Warning, WarningKind};

use super::Shared;
use super::access::Who;
use super::connections::Connection;
use super::input::{Body, Id};
use crate::Error;
use crate::engine::Engine;

pub(super) async fn list(State(api): Shared) -> Json<Page<TokenInfo>> {
    Json(Page::whole(api.server.tokens().borrow().list()))
}

pub(super) async fn create(
    State(api): Shared,
    Extension(by): Who,
    body: Body,
) -> Result<(StatusCode, Json<NewToken>), Error> {
    let request: TokenRequest = body.parse()?;
    request.check()?;
    let TokenRequest { name, role, user, recipes } = request;
    if let Some(unknown) = recipes.iter().find(|recipe| api.recipes.find(recipe).is_none()) {
        return Err(FieldErrors::single("recipes", api.recipes.lacks(unknown)).into());
    }
    let user = user.unwrap_or_else(|| name.0.clone());

    let (shared, owner) = (Arc::clone(&api), user.clone());
    let (token, is_known) = (api.on_disk("make a token", move |_| {
        let mut secret = [0; 16];
        getrandom::fill(&mut secret).map_err(|error| std::io::Error::other(error.to_string()))?;
        let token = Token { secret: u128::from_ne_bytes(secret), pin: (shared.pin)()? };
        Ok((token, User::from_name(&owner).is_ok_and(|user| user.is_some())))
    }))
    .await?;
    let unknown = format!(
        "there is no Unix user {user} on the queue's host; an agent that is root refuses the jobs of a user \
         that it lacks"
    );
    let warnings = (!is_known && matches!(role, Role::Admin | Role::User))
        .then(|| Warning::new(WarningKind::UnknownUser, unknown));

    let closed = "this queue listens on no TCP address, so the token is of no use until `daemon start --listen`; for a \
        server's token, run this as the server's user";
    let warnings = warnings
        .into_iter()
        .chain(api.tcp.is_none().then(|| Warning::new(WarningKind::NotListening, closed)))
        .collect();

    let create = move |engine: &mut Engine, created_at| {
        let info = TokenInfo { name, role, user, recipes, created_at, created_by: by.user };
        engine.create_token(token, &info).map(|()| info)
    };
    let info = api.server.write(create, |_, info| Ok(info)).await?;
    tracing::info!("{}: token create {} --role {role}", info.created_by, info.name);
    Ok((StatusCode::CREATED, Json(NewToken { token, info, warnings })))
}

pub(super) async fn revoke(
    State(api): Shared,
    Extension(by): Who,
    Extension(connection): Extension<Arc<Connection>>,
    Id(name): Id<TokenName>,
) -> Result<StatusCode, Error> {
    // An admin who revokes the token that they are using should hear that it worked.
    connection.claim(&by, None)?;
    let name = api.server.write(move |engine, _| engine.revoke_token(&name).map(|()| name), |_, name| Ok(name)).await?;
    tracing::info!("{}: token revoke {name}", by.user);
    Ok(StatusCode::NO_CONTENT)
}
