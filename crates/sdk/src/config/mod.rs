//! `config.toml`: the user's own, over the host's.
//!
//! One file serves the client and the daemon, so every build knows every key and can name a misplaced one. The few
//! values that only the server's code can judge are checked through [`ServerChecks`].

mod deferred;
mod executor;

use std::io;
use std::num::NonZero;
use std::path::{Path, PathBuf};
use std::str::FromStr;

pub use deferred::{DeferredSections, expect_table};
pub use executor::ExecutorKind;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};
use trainyard_client::Url;
use trainyard_model::access::Token;
use trainyard_model::node::Overrides;
use trainyard_model::prune::Retention;
use trainyard_model::spec::{Draft, FieldErrors, check_labels, unknown_key};
use trainyard_model::{Backend, Duration, Label, Limits, NodeName, Size};
use trainyard_recipe::read_text;

use crate::{Error, Result};

/// The variable that stands for `trainyard server --database`.
pub const DATABASE_VARIABLE: &str = "TRAINYARD_DATABASE";

const TOP_KEYS: [&str; 11] =
    ["url", "token", "defaults", "node", "server", "limits", "retention", "slurm", "checkouts", "notify", "track"];
const RETENTION_KEYS: [&str; 3] = ["keep", "max_jobs", "max_cache"];
const SLURM_KEYS: [&str; 3] = ["sbatch", "work_dir", "max_pending"];
const LIMIT_KEYS: [&str; 4] = ["gpus_per_user", "max_priority", "max_time_limit", "checkpoint_wait"];
const NODE_KEYS: [&str; 12] = [
    "name",
    "work_dir",
    "cache_dir",
    "min_free_disk",
    "filesystem",
    "labels",
    "gpus",
    "max_parallel",
    "foreign_vram",
    "foreign_cooldown",
    "gpu_idle_after",
    "enforce_limits",
];
const SERVER_KEYS: [&str; 4] = ["listen", "database", "tls_cert", "tls_key"];

/// Checks of the server's settings. By default anything passes, as it must in a build without the server.
#[derive(Clone, Copy)]
pub struct ServerChecks {
    /// Checks `[server] database`.
    pub database: fn(&str) -> Result<(), String>,
    /// Checks `[[notify]]` and `[track]`.
    pub sections: fn(&DeferredSections) -> Result<()>,
}

impl Default for ServerChecks {
    fn default() -> Self {
        Self { database: |_| Ok(()), sections: |_| Ok(()) }
    }
}

#[derive(Default)]
pub struct Config {
    pub url: Option<Url>,
    pub token: Option<Token>,
    pub deferred: DeferredSections,

    pub node_name: Option<NodeName>,
    pub work_dir: Option<PathBuf>,
    pub cache_dir: Option<PathBuf>,
    pub min_free_disk: Option<Size>,
    pub filesystem: Option<String>,
    pub node: Overrides,
    pub gpu_idle_after: Option<Duration>,
    pub enforce_limits: bool,

    pub listen: Option<String>,
    /// This may hold a password.
    pub database: Option<String>,
    pub tls_cert: Option<PathBuf>,
    pub tls_key: Option<PathBuf>,
    pub limits: Limits,

    pub retention: Retention,
    /// A file has a `[slurm]` table, if only an empty one.
    pub has_slurm: bool,
    pub sbatch: Vec<String>,
    pub slurm_work_dir: Option<PathBuf>,
    pub max_pending: Option<NonZero<usize>>,

    checks: ServerChecks,
}

impl Config {
    /// Each file goes over those before it, key by key.
    pub fn load(files: &[PathBuf], checks: ServerChecks) -> Result<Self> {
        let mut config = Self { checks, ..Self::default() };
        for file in files {
            let parsed = match read_text(file) {
                Ok(text) => config.parse(file, &text),
                Err(trainyard_recipe::ReadTextError::Io(error)) if error.kind() == io::ErrorKind::NotFound => Ok(()),
                Err(error) => Err(error.to_string()),
            };
            parsed.map_err(|problem| Error::Config { file: file.clone(), problem })?;
        }
        Ok(config)
    }

    /// A submit calls this, since after it, it would be too late to learn that nobody will be notified.
    pub fn check_deferred(&self) -> Result<()> {
        self.deferred.defaults()?;
        self.deferred.checkouts()?;
        (self.checks.sections)(&self.deferred)
    }

    fn parse(&mut self, file: &Path, text: &str) -> Result<(), String> {
        let mut tables: Map<String, Value> = toml::from_str(text).map_err(|error| explain_syntax(text, &error))?;
        // Without quotes `nan` is a float in TOML. That becomes null here, which would count as not given.
        if let Some(condition @ Value::Null) = tables.get_mut("defaults").and_then(|keys| keys.get_mut("stop_on")) {
            *condition = "nan".into();
        }
        let mut errors = FieldErrors::default();
        for (name, value) in tables {
            self.has_slurm |= name == "slurm";
            let keys = match (name.as_str(), value) {
                (_, value) if DeferredSections::NAMES.contains(&name.as_str()) => {
                    self.deferred.add(file, name, value);
                    continue;
                }
                ("node" | "server" | "limits" | "retention" | "slurm", Value::Object(keys)) => {
                    keys.into_iter().map(|(key, value)| (format!("{name}.{key}"), value)).collect()
                }
                (_, value) => vec![(name, value)],
            };
            for (key, value) in keys {
                if let Err(problem) = self.set(&key, value) {
                    errors.add(&key, problem);
                }
            }
        }
        errors.or(()).map_err(|errors| errors.to_string())
    }

    fn set(&mut self, key: &str, value: Value) -> Result<(), String> {
        match key {
            "url" => self.url = Some(parsed(value)?),
            "token" => self.token = Some(parsed(value)?),
            "node.name" => self.node_name = Some(parsed(value)?),
            "node.work_dir" => self.work_dir = Some(absolute(value)?),
            "node.cache_dir" => self.cache_dir = Some(absolute(value)?),
            "node.min_free_disk" => self.min_free_disk = Some(read(value)?),
            "retention.keep" => self.retention.keep = Some(read(value)?),
            "retention.max_jobs" => self.retention.max_jobs = Some(read(value).map_err(|_| "expected a whole number")?),
            "retention.max_cache" => self.retention.max_cache = Some(read(value)?),
            "node.filesystem" => {
                self.filesystem = Some(parsed::<Label>(value).map_err(|_| "expected a word like \"lab-nfs\"")?.0);
            }
            "node.labels" => {
                let labels = read(value).map_err(|_| "expected a list like [\"a100\", \"ssd\"]")?;
                check_labels(&*self.node.labels.insert(labels))?;
            }
            "node.gpus" => self.node.gpus = Some(read(value).map_err(|_| "expected a list of indices like [0, 1]")?),
            "node.max_parallel" => {
                self.node.max_parallel = Some(read(value).map_err(|_| "expected a whole number of at least 1")?);
            }
            "node.foreign_vram" => self.node.foreign_vram = Some(read(value)?),
            "node.gpu_idle_after" => self.gpu_idle_after = Some(read(value)?),
            "node.foreign_cooldown" => self.node.foreign_cooldown = Some(read(value)?),
            "node.enforce_limits" => self.enforce_limits = read(value).map_err(|_| "expected true or false")?,
            "limits.gpus_per_user" => {
                self.limits.gpus_per_user = Some(read(value).map_err(|_| "expected a whole number")?);
            }
            "limits.max_priority" => {
                self.limits.max_priority = Some(read(value).map_err(|_| "expected a whole number")?);
            }
            "limits.max_time_limit" => {
                let limit = Some(read(value)?).filter(|&limit| limit > trainyard_model::Duration::ZERO);
                self.limits.max_time_limit = Some(limit.ok_or("must be longer than 0s")?);
            }
            "limits.checkpoint_wait" => self.limits.checkpoint_wait = Some(read(value)?),
            "server.listen" => self.listen = Some(listen_address(&read::<String>(value).unwrap_or_default())?),
            "server.database" => {
                let database: String = read(value)?;
                (self.checks.database)(&database)?;
                self.database = Some(database);
            }
            "server.tls_cert" => self.tls_cert = Some(absolute(value)?),
            "server.tls_key" => self.tls_key = Some(absolute(value)?),
            "slurm.sbatch" => {
                let items: Vec<_> = read(value).map_err(|_| "expected a list like [\"--account=lab\"]")?;
                self.sbatch = (Backend::Slurm.options_key().read)(&items)?;
                if self.sbatch.iter().any(|option| option.starts_with("--gpus") || option.starts_with("-G")) {
                    return Err("each job says how many GPUs it needs; --gres=gpu:TYPE chooses their type".to_owned());
                }
            }
            "slurm.work_dir" => self.slurm_work_dir = Some(absolute(value)?),
            "slurm.max_pending" => {
                self.max_pending = Some(read(value).map_err(|_| "expected a whole number of at least 1")?);
            }
            _ => return Err(explain_unknown_key(key)),
        }
        Ok(())
    }
}

fn explain_syntax(text: &str, error: &toml::de::Error) -> String {
    let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
    let index = before.matches('\n').count();
    // Quoting shows what an editor hides, such as a no-break space. A token or a password is not repeated.
    let line: String = text.lines().nth(index).unwrap_or_default().chars().take(60).collect();
    if ["ty_", "@", "://", "token"].iter().any(|sign| line.contains(sign)) {
        return format!("line {}: {}; is the value in quotes?", index + 1, error.message());
    }
    format!("line {}: {}, in {line:?}", index + 1, error.message())
}

fn explain_unknown_key(key: &str) -> String {
    let (section, key) = key.split_once('.').unwrap_or(("", key));
    match (section, key) {
        ("", "node" | "server" | "limits" | "retention" | "slurm") => {
            format!("expected a table, [{key}]")
        }
        (_, "url" | "token") => "belongs at the top, before any [table]".to_owned(),
        ("slurm", "account" | "partition" | "qos") => format!("write it as sbatch = [\"--{key}=…\"]"),
        _ if SLURM_KEYS.contains(&key) && key != "work_dir" => "belongs under [slurm]".to_owned(),
        ("", _) if Draft::KEYS.contains(&key) => "belongs under [defaults]".to_owned(),
        _ if NODE_KEYS.contains(&key) => "belongs under [node]".to_owned(),
        _ if SERVER_KEYS.contains(&key) => "belongs under [server]".to_owned(),
        _ if LIMIT_KEYS.contains(&key) => "belongs under [limits]".to_owned(),
        _ if RETENTION_KEYS.contains(&key) => "belongs under [retention]".to_owned(),
        ("retention", _) => unknown_key(key, &RETENTION_KEYS),
        ("limits", _) => unknown_key(key, &LIMIT_KEYS),
        ("slurm", _) => unknown_key(key, &SLURM_KEYS),
        ("node", _) => unknown_key(key, &NODE_KEYS),
        ("server", _) => unknown_key(key, &SERVER_KEYS),
        _ => unknown_key(key, &TOP_KEYS),
    }
}

/// Checks `HOST:PORT`. The name is resolved when the server starts.
pub fn listen_address(text: &str) -> Result<String, &'static str> {
    match text.rsplit_once(':') {
        Some((host, port)) if !host.is_empty() && !host.contains('/') && port.parse::<u16>().is_ok() => {
            Ok(text.to_owned())
        }
        _ => Err("expected an address and a port, like 0.0.0.0:7070 for all hosts or 127.0.0.1:7070 for this one"),
    }
}

fn read<T: DeserializeOwned>(value: Value) -> Result<T, String> {
    serde_json::from_value(value).map_err(|error| error.to_string())
}

fn parsed<T: FromStr<Err: ToString>>(value: Value) -> Result<T, String> {
    read::<String>(value)?.parse().map_err(|error: T::Err| error.to_string())
}

fn absolute(value: Value) -> Result<PathBuf, String> {
    match read::<String>(value)? {
        path if path.contains('$') => Err("variables are not expanded here; write the path in full".to_owned()),
        path if path.starts_with('/') => Ok(path.into()),
        _ => Err("expected a path beginning with /".to_owned()),
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    fn parse(texts: &[&str]) -> Result<Config, String> {
        let mut config = Config::default();
        texts.iter().try_for_each(|text| config.parse(Path::new("config.toml"), text)).map(|()| config)
    }

    #[test]
    fn the_manuals_example_has_every_key() {
        let example = include_str!("../../../../docs/daemon.md").split("```").find_map(|it| it.strip_prefix("toml"));
        let example: toml::Table = example.unwrap().parse().unwrap();
        let keys = |table: &toml::Table| table.keys().cloned().collect::<BTreeSet<_>>();
        let known = |keys: &[&str]| keys.iter().map(ToString::to_string).collect::<BTreeSet<_>>();
        assert_eq!(keys(&example), known(&TOP_KEYS));
        let sections: [(_, &[_]); 5] = [
            ("node", &NODE_KEYS),
            ("server", &SERVER_KEYS),
            ("limits", &LIMIT_KEYS),
            ("retention", &RETENTION_KEYS),
            ("slurm", &SLURM_KEYS),
        ];
        for (name, all) in sections {
            assert_eq!(keys(example[name].as_table().unwrap()), known(all));
        }
    }

    #[test]
    fn a_file_saved_on_windows_reads_the_same() {
        let config =
            parse(&["\u{feff}[defaults]\r\ngpus = 2\r\n\r\n[node]\r\nforeign_vram = '2 GB' # desktop\r\n"]).unwrap();
        assert_eq!(
            (config.deferred.defaults().unwrap().gpus, config.node.foreign_vram),
            (Some(2), Some(Size(2 << 30)))
        );
    }

    #[test]
    fn a_users_file_goes_over_the_hosts_key_by_key() {
        let host = "url = 'https://head:7070'\n[defaults]\ngpus = 2\nenv = { A = 'host', B = 'host' }\n[node]\nfilesystem = 'nfs'";
        let config = parse(&[host, "[defaults]\nenv = { A = 'user' }\n[node]\nmax_parallel = 3"]).unwrap();
        let defaults = config.deferred.defaults().unwrap();
        assert_eq!((defaults.gpus, defaults.env["A"].as_str(), defaults.env["B"].as_str()), (Some(2), "user", "host"));
        assert!(config.url.is_some() && config.filesystem.is_some() && config.node.max_parallel.is_some());
    }

    #[test]
    fn a_mistake_is_named_with_its_place() {
        let cases = [
            ("[node]\n\nname = box", "line 3: "),
            ("[node]\nname =\u{a0}'box'", r#"in "name =\u{a0}'box'""#),
            ("[default]\ngpus = 1", "default: unknown key (did you mean defaults?)"),
            ("gpus = 1", "gpus: belongs under [defaults]"),
            ("[defaults]\ntime-limit = '1h'", "defaults.time-limit: unknown key (did you mean time_limit?)"),
            ("[defaults]\ncwd = 'runs'", "defaults.cwd: must begin with /"),
            ("[node]\nmax_parallel = 0", "node.max_parallel: expected a whole number of at least 1"),
            ("[node]\nname = '../x'", "is not a node's name"),
            ("[node]\nlabels = 'a100'", "node.labels: expected a list"),
            ("[server]\nurl = 'https://head:7070'", "server.url: belongs at the top"),
            ("[limits]\ngpu_per_user = 2", "limits.gpu_per_user: unknown key (did you mean gpus_per_user?)"),
            ("[slurm]\naccount = 'lab'", "slurm.account: write it as sbatch = [\"--account=…\"]"),
            ("[slurm]\nsbatch = ['--output=x']", "slurm.sbatch: --output is set by trainyard"),
            ("[slurm]\nsbatch = ['--gpus=2']", "slurm.sbatch: each job says how many GPUs"),
            ("[slurm]\nwork_dir = '/scratch/$USER'", "slurm.work_dir: variables are not expanded"),
            ("[checkouts]\nscript = 'code'", "checkouts.script.cwd: must begin with /"),
            ("token = ty_07", "; is the value in quotes?"),
            ("url = 'head:7070'", "url: expected a URL like"),
            ("[server]\nlisten = 7070", "server.listen: expected an address and a port"),
        ];
        for (text, expected) in cases {
            let problem =
                parse(&[text]).and_then(|config| config.check_deferred().map_err(|it| it.to_string())).unwrap_err();
            assert!(problem.contains(expected), "{problem}");
        }
    }
}
