//! The folder and the variables on whose behalf a client acts. For a command they are those of its shell.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::Command;

use trainyard_model::spec::Table;

use crate::{Error, Result};

/// A leading `~` in a job's paths, the umask, the resource limits and the credentials for S3 always come from the
/// process.
#[derive(Clone)]
pub struct Environment {
    /// `None` stands for the current folder of the process, which most commands work without.
    folder: Option<PathBuf>,
    variables: Vec<(OsString, OsString)>,
}

impl Environment {
    pub fn of_process() -> Self {
        Self { folder: None, variables: std::env::vars_os().collect() }
    }

    /// Makes relative paths count from `folder`, which must be absolute.
    #[must_use]
    pub fn with_folder(self, folder: PathBuf) -> Self {
        Self { folder: Some(folder), ..self }
    }

    /// Replaces all variables.
    #[must_use]
    pub fn with_variables(self, all: impl IntoIterator<Item = (impl Into<OsString>, impl Into<OsString>)>) -> Self {
        Self { variables: all.into_iter().map(|(name, value)| (name.into(), value.into())).collect(), ..self }
    }

    pub fn is_set(&self, name: &str) -> bool {
        self.get(name).is_some()
    }

    /// The value of a variable, unless it is unset or not UTF-8.
    pub fn text(&self, name: &str) -> Option<&str> {
        self.get(name)?.to_str()
    }

    /// The value of a variable, unless it is unset or empty.
    pub fn non_empty(&self, name: &str) -> Option<&OsStr> {
        self.get(name).filter(|value| !value.is_empty())
    }

    /// All variables whose name and value are UTF-8.
    pub fn table(&self) -> Table {
        let as_text = |(name, value): &(OsString, OsString)| Some((name.to_str()?.into(), value.to_str()?.into()));
        self.variables.iter().filter_map(as_text).collect()
    }

    pub fn find_on_path(&self, program: &str) -> Option<PathBuf> {
        let folders = std::env::split_paths(self.get("PATH")?);
        trainyard_project::tools::search(folders.map(|folder| self.resolve(&folder)), program)
    }

    pub(crate) fn variables(&self) -> &[(OsString, OsString)] {
        &self.variables
    }

    pub(crate) fn folder(&self) -> Result<PathBuf> {
        match &self.folder {
            Some(folder) => Ok(folder.clone()),
            None => std::env::current_dir().map_err(Error::NoCurrentFolder),
        }
    }

    /// Gives a path by which this process can open `path`. It may still be relative, as messages then show it.
    pub(crate) fn resolve(&self, path: impl AsRef<Path>) -> PathBuf {
        let path = path.as_ref();
        match &self.folder {
            Some(folder) if !path.as_os_str().is_empty() => folder.join(path),
            _ => path.to_owned(),
        }
    }

    /// Makes `path` absolute, for a job's spec. No link is followed.
    pub(crate) fn absolute(&self, path: &str) -> Result<String> {
        let absolute: PathBuf = self.folder()?.join(path).components().collect();
        let text = absolute.into_os_string().into_string();
        text.map_err(|folder| Error::Usage(format!("the folder {} is not UTF-8", folder.display())))
    }

    /// Makes a command that runs in this folder and with these variables.
    pub(crate) fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.env_clear().envs(self.variables.iter().cloned());
        if let Some(folder) = &self.folder {
            command.current_dir(folder);
        }
        command
    }

    fn get(&self, name: &str) -> Option<&OsStr> {
        self.variables.iter().find(|(known, _)| known == name).map(|(_, value)| value.as_os_str())
    }
}
