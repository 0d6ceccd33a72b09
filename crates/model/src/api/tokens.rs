//! Creating and listing tokens.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::access::{Caller, Role, Token};
use crate::spec::FieldErrors;
use crate::{NodeName, ParseError, Timestamp, TokenName, Warning};

/// The body of `POST /v1/tokens`.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TokenRequest {
    pub name: TokenName,
    pub role: Role,
    /// The owner of its jobs, if that is not its name.
    pub user: Option<String>,
    /// With any, it can run these recipes and nothing else.
    #[serde(default)]
    pub recipes: Vec<String>,
}

impl TokenRequest {
    pub fn check(&self) -> Result<(), FieldErrors> {
        let mut errors = FieldErrors::default();
        let name: Result<(), ParseError> = match self.role {
            Role::Node => self.name.0.parse::<NodeName>().map(drop),
            _ => self.name.0.parse::<TokenName>().map(drop),
        };
        if let Err(problem) = name {
            errors.add("name", problem.to_string());
        }
        let is_odd = |c: char| c.is_control() || c.is_whitespace() || c == ':';
        match &self.user {
            Some(_) if matches!(self.role, Role::Node | Role::Viewer) => {
                errors.add("user", format!("a {}'s token submits no jobs, so it has no user", self.role));
            }
            Some(user) if user.is_empty() || user.len() > 256 || user.contains(is_odd) => {
                errors.add("user", "is not the name of a Unix user");
            }
            _ => {}
        }
        if !self.recipes.is_empty() && self.role != Role::User {
            errors.add("recipes", "only a token with the role user can be limited to recipes");
        }
        errors.or(())
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct TokenInfo {
    pub name: TokenName,
    pub role: Role,
    pub user: String,
    pub recipes: Vec<String>,
    pub created_at: Timestamp,
    pub created_by: String,
}

impl TokenInfo {
    pub fn caller(&self) -> Caller {
        Caller {
            user: self.user.clone(),
            role: self.role,
            token: Some(self.name.clone()),
            recipes: self.recipes.clone(),
        }
    }
}

/// The one time that a token is shown.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct NewToken {
    pub token: Token,
    #[serde(flatten)]
    pub info: TokenInfo,
    pub warnings: Vec<Warning>,
}
