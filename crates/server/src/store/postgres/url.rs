//! `postgres://` URLs, with libpq's meanings of `sslmode`, `sslrootcert` and `PGPASSWORD`.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use percent_encoding::percent_decode_str;
use tokio_postgres::Config;
use tokio_postgres::config::SslMode;
use trainyard_tls::{Roots, Trust};

use super::describe;

#[derive(Clone, Debug)]
pub struct Url {
    pub(super) config: Config,
    pub(super) trust: Trust,
    shown: String,
}

impl FromStr for Url {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let after_scheme = text.split_once("://").map_or(text, |(_, rest)| rest);
        let before_host = after_scheme.rsplit_once('@').map_or("", |(before, _)| before);
        if before_host.contains(['@', '/', '?']) {
            return Err("write @, / and ? in a password as %40, %2F and %3F, or put it in PGPASSWORD".to_owned());
        }
        let (base, query) = text.split_once('?').unwrap_or((text, ""));
        let is_ours = |pair: &&str| pair.starts_with("sslmode=") || pair.starts_with("sslrootcert=");
        let (ours, theirs): (Vec<_>, Vec<_>) = query.split('&').filter(|pair| !pair.is_empty()).partition(is_ours);
        let value = |key| {
            ours.iter()
                .rev()
                .find_map(|pair| pair.strip_prefix(key))
                .map(|it| percent_decode_str(it).decode_utf8_lossy())
        };

        let mut config: Config = format!("{base}?{}", theirs.join("&")).parse().map_err(|error| describe(&error))?;
        if config.get_hosts().is_empty() && config.get_hostaddrs().is_empty() {
            config.host("/var/run/postgresql");
        }
        if let (None, Ok(password)) = (config.get_password(), std::env::var("PGPASSWORD")) {
            config.password(password);
        }

        let file = value("sslrootcert=").filter(|file| file != "system").map(|file| Roots::File(PathBuf::from(&*file)));
        let by_default = if value("sslrootcert=").is_some_and(|it| it == "system") { "verify-full" } else { "prefer" };
        let (mode, trust) = match (value("sslmode=").as_deref().unwrap_or(by_default), file) {
            ("disable", _) => (SslMode::Disable, Trust::Anyone),
            ("allow" | "prefer", _) => (SslMode::Prefer, Trust::Anyone),
            ("require", None) => (SslMode::Require, Trust::Anyone),
            ("require" | "verify-ca", Some(file)) => (SslMode::Require, Trust::Signed(file)),
            ("verify-ca", None) => return Err("sslmode=verify-ca needs sslrootcert=FILE".to_owned()),
            ("verify-full", file) => (SslMode::Require, Trust::Named(file.unwrap_or(Roots::System))),
            _ => return Err("sslmode is one of disable, prefer, require, verify-ca and verify-full".to_owned()),
        };
        config.ssl_mode(mode).application_name("trainyard");

        let user = config.get_user().map(|user| format!("{user}@")).unwrap_or_default();
        let place = text.rsplit_once('@').or(text.split_once("://")).map_or("", |(_, place)| place);
        let shown = format!("postgres://{user}{}", place.split('?').next().unwrap_or_default());
        Ok(Self { config, trust, shown })
    }
}

impl fmt::Display for Url {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.shown)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_password_is_never_shown() {
        for url in ["postgres://ada:secret@db:5433/lab", "postgresql://ada@db:5433/lab?sslmode=require&password=secret"]
        {
            let url: Url = url.parse().unwrap();
            assert_eq!(
                (url.to_string().as_str(), url.config.get_password()),
                ("postgres://ada@db:5433/lab", Some(&b"secret"[..]))
            );
            assert!(!format!("{url:?}").contains("secret"));
        }
        assert!("postgres://ada:p@ss/w@db/lab".parse::<Url>().unwrap_err().contains("%40"));
    }
}
