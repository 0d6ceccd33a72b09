//! `postgres://` URLs, with the meanings that libpq gives to their parameters.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use tokio_postgres::Config;
use tokio_postgres::config::SslMode;
use trainyard_tls::{ClientCertificate, Roots, Trust};

use super::error_text::describe;
use super::params::{self, Params};
use super::passfile;
use crate::own_user::OWN_USER;

const DEFAULT_SOCKET_FOLDER: &str = "/var/run/postgresql";
const DEFAULT_PORT: u16 = 5432;
/// These parameters of libpq are accepted and ignored, since they concern features that this driver lacks.
const IGNORED_PARAMS: [&str; 6] =
    ["client_encoding", "fallback_application_name", "gssdelegation", "gsslib", "krbsrvname", "sslcompression"];

#[derive(Clone, Debug)]
pub struct PostgresUrl {
    /// The settings that are the same for each host.
    config: Config,
    hosts: Vec<Host>,
    pub(super) trust: Trust,
    pub(super) certificate: Option<ClientCertificate>,
    passfile: Option<PathBuf>,
    shown: String,
}

#[derive(Clone, Debug)]
struct Host {
    /// A host's name, or the folder of a socket.
    name: String,
    address: Option<std::net::IpAddr>,
    port: u16,
}

impl PostgresUrl {
    /// The variables of the environment that can complete a URL.
    pub fn variables() -> impl Iterator<Item = &'static str> {
        params::VARIABLES.into_iter().map(|(name, _)| name)
    }

    fn read(text: &str, variable: &impl Fn(&str) -> Option<String>) -> Result<Self, String> {
        let mut params = params::resolve(text, variable)?;
        let shown = show(&params);
        let hosts = take_hosts(&mut params)?;
        let existing = |name: &str| params::in_home(name, variable).filter(|file| file.exists());

        let roots = match params.remove("sslrootcert") {
            Some(name) if name == "system" => Some(Roots::System),
            file => file.map(PathBuf::from).or_else(|| existing(".postgresql/root.crt")).map(Roots::File),
        };
        let (mode, trust) = tls(params.remove("sslmode").as_deref(), roots)?;
        let chain = params.remove("sslcert").map(PathBuf::from).or_else(|| existing(".postgresql/postgresql.crt"));
        let key = params.remove("sslkey").map(PathBuf::from).or_else(|| existing(".postgresql/postgresql.key"));
        let certificate = match (chain, key) {
            (Some(chain), key) if mode != SslMode::Disable => {
                Some(ClientCertificate { key: key.unwrap_or_else(|| chain.clone()), chain })
            }
            _ => None,
        };
        if params.remove("gssencmode").is_some_and(|mode| !["disable", "prefer"].contains(&mode.as_str())) {
            return Err("gssencmode is disable or prefer, since trainyard has no GSSAPI; use sslmode".to_owned());
        }
        let passfile = params.remove("passfile").map(PathBuf::from).or_else(|| params::in_home(".pgpass", variable));

        let mut config = driver_config(params)?;
        config.ssl_mode(mode).application_name("trainyard");
        Ok(Self { config, hosts, trust, certificate, passfile, shown })
    }

    /// A config for each host, in the order in which to try them. The password file is read anew, since it may change.
    pub(super) fn configs(&self) -> impl Iterator<Item = Config> {
        self.hosts.iter().map(|Host { name, address, port }| {
            let mut config = self.config.clone();
            config.host(name).port(*port);
            if let Some(address) = address {
                config.hostaddr(*address);
            } else if name.starts_with('/') {
                config.ssl_mode(SslMode::Disable);
            }
            let user = self.config.get_user().unwrap_or(OWN_USER.as_str());
            let host = if name == DEFAULT_SOCKET_FOLDER { "localhost" } else { name.as_str() };
            if let (None, Some(file)) = (self.config.get_password(), &self.passfile)
                && let Some(password) =
                    passfile::find(file, [host, &port.to_string(), self.config.get_dbname().unwrap_or(user), user])
            {
                config.password(password);
            }
            config
        })
    }
}

fn take_hosts(params: &mut Params) -> Result<Vec<Host>, String> {
    let [names, addresses, ports] = ["host", "hostaddr", "port"]
        .map(|key| params.remove(key).map_or_else(Vec::new, |list| list.split(',').map(str::to_owned).collect()));
    let number = names.len().max(addresses.len()).max(1);
    if ports.len() > 1 && ports.len() != number {
        return Err("give one port, or one for each host".to_owned());
    }
    let host = |at: usize| -> Result<Host, String> {
        let item = |list: &[String]| list.get(at).filter(|it| !it.is_empty()).cloned();
        let port = if ports.len() == 1 { ports.first().cloned() } else { item(&ports) };
        Ok(Host {
            name: item(&names).or_else(|| item(&addresses)).unwrap_or_else(|| DEFAULT_SOCKET_FOLDER.to_owned()),
            address: item(&addresses).map(|it| it.parse()).transpose().map_err(|_| "hostaddr is an IP address")?,
            port: port.map_or(Ok(DEFAULT_PORT), |port| port.parse()).map_err(|_| "a port is a number up to 65535")?,
        })
    };
    (0..number).map(host).collect()
}

fn tls(sslmode: Option<&str>, roots: Option<Roots>) -> Result<(SslMode, Trust), String> {
    let by_default = if matches!(roots, Some(Roots::System)) { "verify-full" } else { "prefer" };
    Ok(match (sslmode.unwrap_or(by_default), roots) {
        (mode, Some(Roots::System)) if mode != "verify-full" => {
            return Err(format!("sslrootcert=system needs sslmode=verify-full, and sslmode or PGSSLMODE is {mode}"));
        }
        ("disable", _) => (SslMode::Disable, Trust::Anyone),
        ("allow" | "prefer", _) => (SslMode::Prefer, Trust::Anyone),
        ("require" | "verify-ca", Some(file @ Roots::File(_))) => (SslMode::Require, Trust::Signed(file)),
        ("require", _) => (SslMode::Require, Trust::Anyone),
        ("verify-ca", _) => return Err("sslmode=verify-ca needs sslrootcert=FILE".to_owned()),
        ("verify-full", roots) => (SslMode::Require, Trust::Named(roots.unwrap_or(Roots::System))),
        _ => return Err("sslmode is one of disable, prefer, require, verify-ca and verify-full".to_owned()),
    })
}

/// The driver reads the other parameters, and refuses one that it does not know.
fn driver_config(params: Params) -> Result<Config, String> {
    let mut words = Vec::new();
    for (key, value) in params {
        let (key, value) = match (key.as_str(), value.as_str()) {
            (key, _) if IGNORED_PARAMS.contains(&key) => continue,
            ("ssl_min_protocol_version", "TLSv1" | "TLSv1.1" | "TLSv1.2") | ("sslsni", "1") => continue,
            ("keepalives_count", value) => ("keepalives_retries", value),
            ("target_session_attrs", "primary") => ("target_session_attrs", "read-write"),
            pair => pair,
        };
        words.push(format!("{key}='{}'", value.replace('\\', r"\\").replace('\'', r"\'")));
    }
    words.join(" ").parse().map_err(|error| describe(&error))
}

/// The parameters as a URL with only the user, the hosts and the database.
fn show(params: &Params) -> String {
    let param = |key: &str| params.get(key).map_or("", String::as_str);
    let escape = |text: &str| text.replace('%', "%25").replace('/', "%2F").replace('@', "%40");
    let ports: Vec<_> = param("port").split(',').collect();
    let endpoint = |(at, host): (usize, &str)| {
        let host = if host.contains(':') { format!("[{host}]") } else { escape(host) };
        match ports.get(at).or(ports.first()).filter(|port| !port.is_empty()) {
            Some(port) => format!("{host}:{port}"),
            None => host,
        }
    };
    let hosts = if param("host").is_empty() { param("hostaddr") } else { param("host") };
    let endpoints: Vec<_> = hosts.split(',').enumerate().map(endpoint).collect();
    let user = params.get("user").map(|user| escape(user) + "@").unwrap_or_default();
    let database = params.get("dbname").map(|name| format!("/{}", escape(name))).unwrap_or_default();
    format!("postgres://{user}{}{database}", endpoints.join(","))
}

impl FromStr for PostgresUrl {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Self::read(text, &|name| std::env::var(name).ok())
    }
}

impl fmt::Display for PostgresUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.shown)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str, variables: &[(&str, &str)]) -> Result<PostgresUrl, String> {
        let all = [variables, &[("HOME", "/nonexistent")]].concat();
        PostgresUrl::read(text, &|name| all.iter().find(|it| it.0 == name).map(|it| it.1.to_owned()))
    }

    #[test]
    fn a_password_is_never_shown() {
        for url in ["postgres://ada:secret@db:5433/lab", "postgresql://ada@db:5433/lab?sslmode=require&password=secret"]
        {
            let url = read(url, &[]).unwrap();
            assert_eq!(
                (url.to_string().as_str(), url.config.get_password()),
                ("postgres://ada@db:5433/lab", Some(&b"secret"[..]))
            );
            assert!(!format!("{url:?}").contains("secret"));
        }
        for url in ["postgres://ada:p@ss/w@db/lab", "postgres://ada:p?ss@db/lab", "postgres://ada:p?s=s@db/lab"] {
            assert!(read(url, &[]).unwrap_err().contains("%40"), "{url}");
        }
    }

    #[test]
    fn the_url_goes_over_a_service_and_that_over_the_environment() {
        let services = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&services, "[other]\nhost=x\n[lab]\n# the new one\nhost=served\ndbname=q\n[last]\nport=1")
            .unwrap();
        let file = services.path().to_str().unwrap();
        let variables =
            [("PGHOST", "env"), ("PGPORT", "6432"), ("PGUSER", "bob"), ("PGDATABASE", "d"), ("PGSERVICEFILE", file)];
        let cases = [
            ("postgres://", "postgres://bob@env:6432/d"),
            ("postgres://ada@db/lab", "postgres://ada@db:6432/lab"),
            ("postgres://a:1,[::1]/lab?user=ada@azure", "postgres://ada%40azure@a:1,[::1]/lab"),
            ("postgres:///lab?host=/tmp&port=7", "postgres://bob@%2Ftmp:7/lab"),
            ("postgres:///lab?service=lab", "postgres://bob@served:6432/lab"),
        ];
        for (url, shown) in cases {
            assert_eq!(read(url, &variables).unwrap().to_string(), shown);
            assert_eq!(read(shown, &[]).unwrap().to_string(), shown);
        }
        assert!(read("postgres://?service=absent", &variables).unwrap_err().contains("has no service absent"));
    }

    #[test]
    fn a_parameter_is_refused_only_if_it_asks_for_what_would_not_be_done() {
        let ignorable = "gssencmode=disable&client_encoding=utf8&keepalives_count=3&target_session_attrs=primary\
            &ssl=true&options=-c%20search_path%3D'q'";
        let url = read(&format!("postgres://db/lab?{ignorable}"), &[]).unwrap();
        assert_eq!(
            (url.config.get_ssl_mode(), url.config.get_options()),
            (SslMode::Require, Some("-c search_path='q'"))
        );
        for key in ["gssencmode", "sslcrl", "sslmod"] {
            assert!(read(&format!("postgres://db/lab?{key}=require"), &[]).unwrap_err().contains(key));
        }
    }
}
