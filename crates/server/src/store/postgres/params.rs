//! The parameters of a connection, from where libpq takes them: the URL, then a service file, then the environment.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use percent_encoding::percent_decode_str;

pub(super) type Params = BTreeMap<String, String>;

/// Each of libpq's variables that we read, with the parameter whose default it is.
pub(super) const VARIABLES: [(&str, &str); 17] = [
    ("PGHOST", "host"),
    ("PGHOSTADDR", "hostaddr"),
    ("PGPORT", "port"),
    ("PGDATABASE", "dbname"),
    ("PGUSER", "user"),
    ("PGPASSWORD", "password"),
    ("PGPASSFILE", "passfile"),
    ("PGSERVICE", "service"),
    ("PGSERVICEFILE", "servicefile"),
    ("PGOPTIONS", "options"),
    ("PGSSLMODE", "sslmode"),
    ("PGSSLROOTCERT", "sslrootcert"),
    ("PGSSLCERT", "sslcert"),
    ("PGSSLKEY", "sslkey"),
    ("PGGSSENCMODE", "gssencmode"),
    ("PGCHANNELBINDING", "channel_binding"),
    ("PGTARGETSESSIONATTRS", "target_session_attrs"),
];

/// `variable` reads the environment. No parameter in the result is empty.
pub(super) fn resolve(url: &str, variable: &impl Fn(&str) -> Option<String>) -> Result<Params, String> {
    let given = parse_url(url)?;
    let mut params: Params =
        VARIABLES.iter().filter_map(|&(name, key)| Some((key.to_owned(), variable(name)?))).collect();
    params.retain(|_, value| !value.is_empty());
    let setting = |key: &str| given.get(key).or_else(|| params.get(key)).cloned();
    if let Some(service) = setting("service") {
        let file = setting("servicefile").map(PathBuf::from).or_else(|| in_home(".pg_service.conf", variable));
        params.extend(read_service(&service, &file.unwrap_or_default())?);
    }
    params.extend(given);
    params.retain(|key, value| !value.is_empty() && !["service", "servicefile"].contains(&key.as_str()));
    Ok(params)
}

pub(super) fn in_home(name: &str, variable: &impl Fn(&str) -> Option<String>) -> Option<PathBuf> {
    let home = variable("HOME").filter(|home| !home.is_empty()).map(PathBuf::from).or_else(std::env::home_dir);
    home.map(|home| home.join(name))
}

/// `postgres://[USER[:PASSWORD]@][HOST[:PORT],...][/DATABASE][?KEY=VALUE&...]`
fn parse_url(url: &str) -> Result<Params, String> {
    let rest = url.split_once("://").map_or(url, |(_, rest)| rest);
    // The query may have an @ too, as in `user=ada@server`.
    let is_query = |text: &str| text.split('@').next().is_some_and(|start| start.contains('='));
    let (rest, query) = match rest.split_once('?') {
        Some((rest, query)) if is_query(query) => (rest, query),
        _ => (rest.trim_end_matches('?'), ""),
    };
    let (login, rest) = rest.rsplit_once('@').unwrap_or(("", rest));
    let (endpoints, database) = rest.split_once('/').unwrap_or((rest, ""));
    let (hosts, ports): (Vec<_>, Vec<_>) = endpoints.split(',').map(split_port).unzip();
    if login.contains(['@', '/', '?']) || !ports.iter().all(|port| port.bytes().all(|it| it.is_ascii_digit())) {
        return Err("a port is a number; write @, / and ? in a password as %40, %2F and %3F, or put it in PGPASSWORD"
            .to_owned());
    }
    let (user, password) = login.split_once(':').unwrap_or((login, ""));
    let hosts = hosts.join(",");
    let ports = ports.join(",");
    let mut pairs =
        vec![("user", user), ("password", password), ("host", &hosts), ("port", &ports), ("dbname", database)];
    pairs.retain(|(_, value)| !value.is_empty());
    for pair in query.split('&').filter(|pair| !pair.is_empty()) {
        pairs.push(match pair.split_once('=') {
            // As JDBC has it.
            Some(("ssl", "true")) => ("sslmode", "require"),
            pair => pair.ok_or("expected KEY=VALUE after ? and each &")?,
        });
    }
    pairs.into_iter().map(|(key, value)| Ok((decode(key)?, decode(value)?))).collect()
}

/// Splits `HOST:PORT`. An IPv6 address is in brackets.
fn split_port(endpoint: &str) -> (&str, &str) {
    match endpoint.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
        Some((address, rest)) => (address, rest.trim_start_matches(':')),
        None => endpoint.split_once(':').unwrap_or((endpoint, "")),
    }
}

fn decode(text: &str) -> Result<String, String> {
    let decoded = percent_decode_str(text).decode_utf8().map_err(|_| "the URL is not UTF-8 once it is decoded")?;
    Ok(decoded.into_owned())
}

fn read_service(name: &str, file: &Path) -> Result<Params, String> {
    let text = std::fs::read_to_string(file);
    let file = file.display();
    let text = text.map_err(|error| format!("cannot read the service file {file}: {error}"))?;
    let mut lines = text.lines().map(str::trim).filter(|line| !line.starts_with('#'));
    let heading = format!("[{name}]");
    lines.find(|line| *line == heading).ok_or_else(|| format!("{file} has no service {name}"))?;
    let pairs = lines.take_while(|line| !line.starts_with('[')).filter_map(|line| line.split_once('='));
    Ok(pairs.map(|(key, value)| (key.to_owned(), value.to_owned())).collect())
}
