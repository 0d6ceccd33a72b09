//! Making and revoking tokens.

use std::sync::Arc;

use nix::unistd::User;
use trainyard_model::access::{Caller, Role, Token};
use trainyard_model::api::{NewToken, TokenInfo, TokenRequest};
use trainyard_model::spec::FieldErrors;
use trainyard_model::{TokenName, Warning, WarningKind};

use super::Services;
use crate::engine::Engine;
use crate::{Error, blocking};

pub(crate) async fn create(services: &Arc<Services>, request: TokenRequest, by: Caller) -> Result<NewToken, Error> {
    request.check()?;
    let TokenRequest { name, role, user, recipes } = request;
    if let Some(unknown) = recipes.iter().find(|recipe| services.recipes.find(recipe).is_none()) {
        return Err(FieldErrors::single("recipes", services.recipes.unknown_name_error(unknown)).into());
    }
    let user = user.unwrap_or_else(|| name.0.clone());
    let token = new_token(Arc::clone(services)).await?;
    let warnings = warnings_for(services, role, &user).await?;
    let create = move |engine: &mut Engine, created_at| {
        let info = TokenInfo { name, role, user, recipes, created_at, created_by: by.user };
        engine.create_token(token, &info)?;
        Ok(info)
    };
    let info = services.server.write(create).await?;
    tracing::info!("{}: token create {} --role {role}", info.created_by, info.name);
    Ok(NewToken { token, info, warnings })
}

pub(crate) async fn revoke(services: &Services, name: TokenName, by: &Caller) -> Result<(), Error> {
    let revoked = name.clone();
    services.server.write(move |engine, _| engine.revoke_token(&revoked)).await?;
    tracing::info!("{}: token revoke {name}", by.user);
    Ok(())
}

async fn new_token(services: Arc<Services>) -> Result<Token, Error> {
    let mut secret = [0; 16];
    getrandom::fill(&mut secret).map_err(Error::NoRandomness)?;
    let pin = blocking::on_disk("make a token", move || (services.pin)()).await?;
    Ok(Token { secret: u128::from_ne_bytes(secret), pin })
}

async fn warnings_for(services: &Services, role: Role, user: &str) -> Result<Vec<Warning>, Error> {
    let mut warnings = Vec::new();
    let name = user.to_owned();
    let has_account = blocking::run(move || User::from_name(&name).is_ok_and(|user| user.is_some())).await?;
    if !has_account && matches!(role, Role::Admin | Role::User) {
        let summary = format!(
            "there is no Unix user {user} on the queue's host; an agent that is root refuses the jobs of a user that \
             it lacks"
        );
        warnings.push(Warning::new(WarningKind::UnknownUser, summary));
    }
    if services.tcp.is_none() {
        let summary = "this queue listens on no TCP address, so the token is of no use until `daemon start --listen`; \
                       for a server's token, run this as the server's user";
        warnings.push(Warning::new(WarningKind::NotListening, summary));
    }
    Ok(warnings)
}
