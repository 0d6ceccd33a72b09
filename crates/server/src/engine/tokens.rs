use std::collections::HashMap;

use trainyard_content::hash_bytes;
use trainyard_model::TokenName;
use trainyard_model::access::Token;
use trainyard_model::api::TokenInfo;

use super::Engine;
use crate::Error;
use crate::store::{self, Store};

/// By the digest of each secret. A secret is 128 random bits, so the hash need not be a slow one.
#[derive(Default)]
pub(crate) struct Tokens(HashMap<String, TokenInfo>);

impl Tokens {
    pub(super) fn load(store: &Store) -> Result<Self, store::Error> {
        Ok(Self(store.tokens()?.into_iter().collect()))
    }

    pub(crate) fn find(&self, token: Token) -> Option<&TokenInfo> {
        self.0.get(&digest(token))
    }

    pub(crate) fn list(&self) -> Vec<TokenInfo> {
        let mut all: Vec<_> = self.0.values().cloned().collect();
        all.sort_by(|a, b| a.name.cmp(&b.name));
        all
    }
}

fn digest(token: Token) -> String {
    hash_bytes(&token.secret.to_be_bytes()).to_string()
}

impl Engine {
    pub(crate) fn create_token(&mut self, token: Token, info: &TokenInfo) -> Result<(), Error> {
        if !self.store.insert_token(&digest(token), info)? {
            let name = &info.name;
            return Err(Error::Conflict(format!(
                "there is a token named {name} already; `trainyard token revoke {name}` frees the name"
            )));
        }
        self.changes.tokens = Some(Tokens::load(&self.store)?);
        Ok(())
    }

    pub(crate) fn revoke_token(&mut self, name: &TokenName) -> Result<(), Error> {
        if !self.store.delete_token(name)? {
            return Err(Error::NotFound(format!("there is no token named {name}")));
        }
        self.changes.tokens = Some(Tokens::load(&self.store)?);
        Ok(())
    }
}
