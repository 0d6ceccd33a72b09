//! `config.toml`.

use std::num::NonZero;
use std::path::{Path, PathBuf};
use std::{fs, io};

use serde::de::DeserializeOwned;
use serde_json::{Map, Value};
use trainyard_model::spec::{Draft, FieldErrors, unknown_key};
use trainyard_model::{Duration, Size};

use crate::exit::Usage;

const NODE_KEYS: [&str; 4] = ["name", "max_parallel", "foreign_vram", "gpu_idle_after"];

#[derive(Debug, Default)]
pub(crate) struct Config {
    file: PathBuf,
    /// Checked only for a submit, so that a slip here does not keep anyone from cancelling a job.
    defaults: Map<String, Value>,
    pub(crate) database: Option<PathBuf>,
    pub(crate) node_name: Option<String>,
    pub(crate) max_parallel: Option<NonZero<usize>>,
    pub(crate) foreign_vram: Option<Size>,
    pub(crate) gpu_idle_after: Option<Duration>,
}

impl Config {
    pub(crate) fn load(path: &Path) -> Result<Self, Usage> {
        let parsed = match fs::read_to_string(path) {
            Ok(text) => Self::parse(&text),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Self::default()),
            Err(error) => Err(error.to_string()),
        };
        let file = path.to_owned();
        parsed.map(|config| Self { file, ..config }).map_err(|problem| Usage(format!("{}: {problem}", path.display())))
    }

    pub(crate) fn defaults(&self) -> Result<Draft, Usage> {
        let mut errors = FieldErrors::default();
        let draft = Draft::read(self.defaults.clone(), &mut errors);
        draft.check(&mut errors);
        let named = errors.0.into_iter().map(|(key, problem)| (format!("defaults.{key}"), problem));
        FieldErrors(named.collect()).or(draft).map_err(|errors| Usage(format!("{}: {errors}", self.file.display())))
    }

    fn parse(text: &str) -> Result<Self, String> {
        let tables: Map<String, Value> = toml::from_str(text).map_err(|error| {
            let at = error.span().and_then(|span| text.get(..span.start)).map_or(0, |it| it.matches('\n').count());
            // Quoting shows what an editor hides, such as a no-break space.
            let line: String = text.lines().nth(at).unwrap_or_default().chars().take(60).collect();
            format!("line {}: {}, in {line:?}", at + 1, error.message())
        })?;
        let (mut config, mut errors) = (Self::default(), FieldErrors::default());
        for (section, keys) in tables {
            match (section.as_str(), keys) {
                ("defaults", Value::Object(keys)) => config.defaults = keys,
                ("node" | "server", Value::Object(keys)) => {
                    for (key, value) in keys {
                        if let Err(problem) = config.set(&section, &key, value) {
                            errors.add(&format!("{section}.{key}"), problem);
                        }
                    }
                }
                ("defaults" | "node" | "server", _) => errors.add(&section, format!("expected a table, [{section}]")),
                (key, _) if Draft::KEYS.contains(&key) => errors.add(key, "belongs under [defaults]"),
                (key, _) if NODE_KEYS.contains(&key) => errors.add(key, "belongs under [node]"),
                (key, _) => errors.add(key, unknown_key(key, &["defaults", "node", "server"])),
            }
        }
        errors.or(config).map_err(|errors| errors.to_string())
    }

    fn set(&mut self, section: &str, key: &str, value: Value) -> Result<(), String> {
        match (section, key) {
            ("node", "name") => {
                let name: String = read(value)?;
                let fits = !name.starts_with('.') && name.chars().all(|c| c.is_alphanumeric() || "._-".contains(c));
                let name = Some(name).filter(|name| fits && !name.is_empty());
                self.node_name = Some(name.ok_or("expected a name of letters, digits, dots and dashes")?);
            }
            ("node", "max_parallel") => {
                self.max_parallel = Some(read(value).map_err(|_| "expected a whole number of at least 1")?);
            }
            ("node", "foreign_vram") => self.foreign_vram = Some(read(value)?),
            ("node", "gpu_idle_after") => self.gpu_idle_after = Some(read(value)?),
            ("node", _) => return Err(unknown_key(key, &NODE_KEYS)),
            (_, "database") => {
                let path = Some(read::<PathBuf>(value)?).filter(|path| path.is_absolute());
                self.database = Some(path.ok_or("expected the path of a file, beginning with /")?);
            }
            _ => return Err(unknown_key(key, &["database"])),
        }
        Ok(())
    }
}

fn read<T: DeserializeOwned>(value: Value) -> Result<T, String> {
    serde_json::from_value(value).map_err(|error| error.to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_saved_on_windows_reads_the_same() {
        let config =
            Config::parse("\u{feff}[defaults]\r\ngpus = 2\r\n\r\n[node]\r\nforeign_vram = '2 GB' # desktop\r\n")
                .unwrap();
        assert_eq!((config.defaults().unwrap().gpus, config.foreign_vram), (Some(2), Some(Size(2 << 30))));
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
            ("[node]\nname = '../x'", "node.name: expected a name"),
            ("[server]\ndatabase = 'queue.db'", "server.database: expected the path"),
        ];
        for (text, expected) in cases {
            let problem = Config::parse(text).and_then(|config| config.defaults().map_err(|it| it.0)).unwrap_err();
            assert!(problem.contains(expected), "{problem}");
        }
    }
}
