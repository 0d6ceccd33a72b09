//! Who is asking, and what they may do.

use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::SerializeDisplay;
use strum::{EnumString, VariantArray};

use crate::{ParseError, Timestamp, TokenName};

#[derive(Clone, Copy, Debug, PartialEq, Eq, SerializeDisplay, strum::Display, EnumString, VariantArray)]
#[strum(serialize_all = "snake_case", parse_err_ty = ParseError, parse_err_fn = not_a_role)]
pub enum Role {
    /// May do anything that people do.
    Admin,
    /// Sees the queue, and submits, changes and reads their own jobs.
    User,
    /// Reads everything, and changes nothing.
    Viewer,
    /// The agent of one node.
    Node,
}

impl Role {
    pub const ALL: &[Self] = Self::VARIANTS;
}

fn not_a_role(text: &str) -> ParseError {
    ParseError(format!("{text:?} is not a role; expected admin, user, viewer or node"))
}

deserialize_from_text!(Role, "a role", Role::ALL);

/// The socket's peer credentials or the token say who this is. The request has no say.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Caller {
    /// The owner of the jobs that they submit. For an agent, its node.
    pub user: String,
    pub role: Role,
    /// Absent on the local socket.
    pub token: Option<TokenName>,
    /// With any, they can run these recipes and nothing else.
    #[serde(default)]
    pub recipes: Vec<String>,
}

impl Caller {
    /// A caller on the local socket, or the server itself.
    pub fn local(user: impl Into<String>, role: Role) -> Self {
        Self { user: user.into(), role, token: None, recipes: Vec::new() }
    }

    pub fn is_limited(&self) -> bool {
        !self.recipes.is_empty()
    }

    pub fn may_run(&self, recipe: &str) -> bool {
        !self.is_limited() || self.recipes.iter().any(|it| it == recipe)
    }

    /// Whether the caller may see the log, metrics, files and variables of a job of `owner`.
    pub fn may_read(&self, owner: &str) -> bool {
        self.role == Role::Viewer || self.may_change(owner)
    }

    pub fn may_change(&self, owner: &str) -> bool {
        self.role == Role::Admin || (self.role == Role::User && self.user == owner)
    }

    pub fn act(&self, action: impl Into<String>, at: Timestamp) -> HistoryEntry {
        HistoryEntry { at, user: self.user.clone(), token: self.token.clone(), action: action.into() }
    }
}

/// What someone did to a job or a node.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Act")]
pub struct HistoryEntry {
    pub at: Timestamp,
    pub user: String,
    pub token: Option<TokenName>,
    /// In the words of the command: `cancel`, `node drain gpu1`.
    pub action: String,
}

/// The first 128 bits of the SHA-256 of a certificate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pin(pub u128);

/// An access token, written `ty_SECRET` or `ty_SECRET_PIN`. The pin lets its holder verify the server's certificate.
#[derive(Clone, Copy, PartialEq, Eq, SerializeDisplay)]
pub struct Token {
    pub secret: u128,
    pub pin: Option<Pin>,
}

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Token(<hidden>)")
    }
}

impl fmt::Display for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "ty_{:032x}", self.secret)?;
        self.pin.map_or(Ok(()), |Pin(pin)| write!(f, "_{pin:032x}"))
    }
}

impl FromStr for Token {
    type Err = ParseError;

    /// The error does not repeat the text, which may be most of a secret.
    fn from_str(text: &str) -> Result<Self, ParseError> {
        let number = |digits: &str| u128::from_str_radix(digits, 16).ok().filter(|_| digits.len() == 32);
        let token = text.trim().strip_prefix("ty_").and_then(|rest| match rest.split_once('_') {
            Some((secret, pin)) => Some(Self { secret: number(secret)?, pin: Some(Pin(number(pin)?)) }),
            None => Some(Self { secret: number(rest)?, pin: None }),
        });
        token.ok_or_else(|| ParseError("this is not a whole token, as `trainyard token create` prints it".into()))
    }
}

deserialize_from_text!(Token, "a token");

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_survives_pasting_and_one_that_was_cut_is_refused() {
        for pin in [None, Some(Pin(7))] {
            let token = Token { secret: 1, pin };
            let text = token.to_string();
            assert_eq!(format!(" {text}\r\n").parse(), Ok(token));
            assert!(text[..text.len() - 1].parse::<Token>().is_err());
        }
    }
}
