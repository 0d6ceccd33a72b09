//! The API tokens. The valid ones are published after each commit that changes them, so that a request is
//! authenticated without the engine's thread, and even while the database is away.

use std::collections::HashMap;

use trainyard_content::hash_bytes;
use trainyard_model::TokenName;
use trainyard_model::access::Token;
use trainyard_model::api::TokenInfo;

use crate::Error;
use crate::store::{self, Store};

/// The valid tokens, by the digest of each secret.
#[derive(Default)]
pub(crate) struct ValidTokens(HashMap<String, TokenInfo>);

impl ValidTokens {
    pub(crate) fn find(&self, token: Token) -> Option<&TokenInfo> {
        self.0.get(&digest(token))
    }

    pub(crate) fn list(&self) -> Vec<TokenInfo> {
        let mut all: Vec<_> = self.0.values().cloned().collect();
        all.sort_by(|a, b| a.name.cmp(&b.name));
        all
    }
}

#[derive(Default)]
pub(super) struct TokenRegistry {
    /// The tokens as the open transaction has them, if they differ from the published ones.
    unpublished: Option<ValidTokens>,
}

impl TokenRegistry {
    pub(super) fn create(&mut self, store: &Store, token: Token, info: &TokenInfo) -> Result<(), Error> {
        if !store.insert_token(&digest(token), info)? {
            let name = &info.name;
            return Err(Error::Conflict(format!(
                "there is a token named {name} already; `trainyard token revoke {name}` frees the name"
            )));
        }
        Ok(self.reload(store)?)
    }

    pub(super) fn revoke(&mut self, store: &Store, name: &TokenName) -> Result<(), Error> {
        if !store.delete_token(name)? {
            return Err(Error::NotFound(format!("there is no token named {name}")));
        }
        Ok(self.reload(store)?)
    }

    pub(super) fn reload(&mut self, store: &Store) -> Result<(), store::Error> {
        self.unpublished = Some(ValidTokens(store.tokens()?.into_iter().collect()));
        Ok(())
    }

    pub(super) fn take_changed(&mut self) -> Option<ValidTokens> {
        self.unpublished.take()
    }
}

/// A secret is 128 random bits, so the hash need not be a slow one.
fn digest(token: Token) -> String {
    hash_bytes(&token.secret.to_be_bytes()).to_string()
}
