//! The address of a database, as the config gives it.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use super::postgres::PostgresUrl;

/// Where the database is. It is shown without its password.
#[derive(Clone, Debug)]
pub enum Address {
    Sqlite(PathBuf),
    Postgres(Box<PostgresUrl>),
}

impl FromStr for Address {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.split_once("://").unwrap_or(("sqlite", text)) {
            ("postgres" | "postgresql", _) => Ok(Self::Postgres(Box::new(text.parse()?))),
            ("sqlite", path) if path.starts_with('/') => Ok(Self::Sqlite(path.into())),
            _ => Err("expected the path of a file, beginning with /, or postgres://USER@HOST/DATABASE".to_owned()),
        }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Sqlite(path) => path.display().fmt(f),
            Self::Postgres(url) => url.fmt(f),
        }
    }
}
