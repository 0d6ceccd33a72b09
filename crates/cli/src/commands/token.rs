//! `token`: creating, listing and revoking tokens.

use std::io::{self, Write};

use anyhow::Result;
use trainyard_model::TokenName;
use trainyard_model::access::Role;
use trainyard_model::api::{TokenInfo, TokenRequest};
use trainyard_sdk::Connection;

use crate::output::{self, TextTable, job};

pub(super) const EXAMPLES: &str = "\
Its holder puts a token in TRAINYARD_TOKEN. Only admins may use these commands; on the server's host they need no token.

Examples:
  trainyard token create ada --role user
  trainyard token create ada-laptop --role user --user ada
  trainyard token create shop --role user --user trainer --recipe lora-sdxl
  trainyard token create gpu1 --role node
  trainyard token revoke ada-laptop";

#[derive(clap::Subcommand)]
pub(crate) enum TokenCommand {
    /// Make a token and print it; it cannot be shown again
    Create {
        /// The owner of its jobs, or for the role node the node's name
        name: TokenName,
        /// admin, user (submits, and has their own jobs), viewer (reads all) or node (for an agent)
        #[arg(long)]
        role: Role,
        /// The Unix user who owns its jobs, if that is not NAME
        #[arg(long, value_name = "UNIX_USER")]
        user: Option<String>,
        /// Let it run this recipe, and nothing else; may be repeated
        #[arg(long = "recipe", value_name = "NAME")]
        recipes: Vec<String>,
    },
    /// List the tokens, without their secrets
    Ls {
        /// Print an array of tokens as JSON
        #[arg(long)]
        json: bool,
    },
    /// End a token at once, also for requests that are under way
    Revoke { name: TokenName },
}

impl TokenCommand {
    pub(super) async fn execute(self, connection: &Connection) -> Result<()> {
        match self {
            Self::Create { name, role, user, recipes } => {
                let request = TokenRequest { name, role, user, recipes };
                request.check()?;
                let new = connection.call_once(async |client| client.create_token(&request).await).await?;
                for warning in &new.warnings {
                    output::warning(&warning.summary);
                }
                writeln!(io::stdout(), "{}", new.token)?;
            }
            Self::Ls { json } => match connection.call(async |client| client.tokens().await).await?.items {
                tokens if json => output::json(&tokens)?,
                tokens if tokens.is_empty() => output::remark("no tokens; `trainyard token create` makes one"),
                tokens => {
                    let row = |TokenInfo { name, role, user, recipes, created_at, created_by }| {
                        let user = if matches!(role, Role::Admin | Role::User) { user } else { String::new() };
                        [
                            name.into(),
                            role.into(),
                            user.into(),
                            recipes.join(",").into(),
                            job::ago(created_at).into(),
                            created_by.into(),
                        ]
                    };
                    let rows = tokens.into_iter().map(row).collect();
                    TextTable { headings: &["NAME", "ROLE", "USER", "RECIPES", "CREATED", "BY"], elastic: &[], rows }
                        .print()?;
                }
            },
            Self::Revoke { name } => {
                connection.call_once(async |client| client.revoke_token(&name).await).await?;
                output::remark(&format!("the token {name} is revoked"));
            }
        }
        Ok(())
    }
}
