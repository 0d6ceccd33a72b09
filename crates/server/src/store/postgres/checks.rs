//! Databases and poolers that would fail only later, and are refused at the start.

use std::time::Duration;

use tokio_postgres::{Client, SimpleQueryMessage};

use super::{Error, PostgresSession, PostgresUrl, Result};

/// A pool of one session keeps a second client waiting.
const SECOND_CLIENT_TIMEOUT: Duration = Duration::from_secs(2);

/// Refuses an encoding that lacks characters, since a job may print any. `SQL_ASCII` converts nothing, and so holds them all too.
pub(super) async fn encoding(client: &Client) -> Result<()> {
    let encoding = query_text(client, "SHOW server_encoding").await?;
    if ["UTF8", "SQL_ASCII"].contains(&encoding.as_str()) {
        return Ok(());
    }
    Err(Error::Failed(format!(
        "its encoding is {encoding}, which cannot hold all that jobs print; make one with `createdb --encoding UTF8 \
         --locale C --template template0`, and bring any jobs over with pg_dump"
    )))
}

/// The lock is a session's, so with a pooler that shares sessions two servers could both have it. Such a pooler gives
/// itself away when two clients take turns, whether it hands out the last session again or goes round.
pub(super) async fn own_session(client: &Client, url: &PostgresUrl) -> Result<()> {
    const BACKEND: &str = "SELECT pg_backend_pid()";
    let before = query_text(client, BACKEND).await?;
    let second_client = async {
        let second = PostgresSession::connect(url).await?;
        Ok::<_, Error>([query_text(&second.client, BACKEND).await?, query_text(&second.client, BACKEND).await?])
    };
    // A role may be allowed only one connection.
    let others = tokio::time::timeout(SECOND_CLIENT_TIMEOUT, second_client).await.ok().and_then(Result::ok);
    let is_shared = others.is_some_and(|[first, second]| first == before || first != second);
    if is_shared || query_text(client, BACKEND).await? != before {
        return Err(Error::Failed(
            "a pooler shares its sessions between clients, and the server needs one of its own for its lock; connect \
             directly, or set pool_mode = session for this database"
                .to_owned(),
        ));
    }
    Ok(())
}

/// The one value that `sql` selects. This prepares no statement, which would stay behind in a shared session.
async fn query_text(client: &Client, sql: &str) -> Result<String> {
    let value = client.simple_query(sql).await?.into_iter().find_map(|message| match message {
        SimpleQueryMessage::Row(row) => row.get(0).map(str::to_owned),
        _ => None,
    });
    value.ok_or_else(|| Error::Failed(format!("it has no answer to {sql}")))
}
