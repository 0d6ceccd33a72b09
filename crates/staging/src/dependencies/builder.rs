//! Running uv, pip or conda to build an environment on the host.

use std::io;
use std::path::{Path, PathBuf};
use std::process::Command;

use trainyard_content::disk;
use trainyard_model::WarningKind;
use trainyard_model::manifest::Dependencies;
use trainyard_model::spec::Table;

use super::activation;
use super::error::DependencyError;
use super::installed::installed_in;
use super::project::{INSTALL_FUNCTIONS, InstallMethod, Project};
use super::python::Python;
use crate::cache::LockedEntry;
use crate::request::StagingRequest;
use crate::{report, tools};

/// In an entry of the cache, this file says whether `uv.lock` was older than `pyproject.toml`. Every job that reuses the
/// environment is warned of that.
pub(super) const STALE_LOCK_FILE: &str = "stale-lock.json";

pub(super) struct EnvironmentBuilder<'a> {
    pub(super) request: &'a StagingRequest,
    pub(super) project: &'a Project,
    pub(super) entry: &'a LockedEntry,
    pub(super) python: Option<&'a Python>,
}

impl EnvironmentBuilder<'_> {
    /// `pins` are the versions to keep to.
    pub(super) fn build(&self, pins: &[String]) -> io::Result<Dependencies> {
        let env = &self.request.env;
        let prefix = self.entry.files();
        disk::remove(&prefix)?;
        let variables = self.project.write_install_files(&self.entry.path, pins)?;
        let installer = match (&self.project.method, tools::find(env, "uv")) {
            (InstallMethod::Conda(conda), _) => self.build_with_conda(&variables, conda.lacks_channels),
            (_, Some(uv)) => self.build_with_uv(&uv, &variables).map(|()| "uv"),
            (_, None) => self.build_with_pip(&variables).map(|()| "pip"),
        };
        if installer.is_err() {
            // This only frees space: the next build removes the folder first.
            let _ = disk::remove(&prefix);
        }
        Ok(Dependencies {
            installer: Some(installer?.to_owned()),
            file: Some(self.project.file.clone()),
            sha256: None,
            python: Python::query(env, self.project, &prefix.join("bin/python")).map(|python| python.version),
            packages: installed_in(&prefix),
        })
    }

    fn build_with_uv(&self, program: &Path, variables: &Table) -> io::Result<()> {
        let uv = |arguments: &[&str]| {
            let mut uv = self.command(program);
            uv.args(arguments);
            uv
        };
        if let InstallMethod::UvLock { editable } = &self.project.method {
            let check = uv(&["lock", "--locked"]).output()?;
            let is_stale = String::from_utf8_lossy(&check.stderr).contains("needs to be updated");
            self.entry.write_json(STALE_LOCK_FILE, &is_stale)?;
            let skipped = editable.iter().map(|name| format!("--no-install-package={name}"));
            return self.run_installer(uv(&["sync", "--frozen", "--no-install-project"]).args(skipped));
        }
        let mut venv = uv(&["venv"]);
        // uv reads the Python that a project asks for. If it asks for none, uv may prefer its own to the one on PATH.
        if self.project.pinned_python.is_none() && matches!(self.project.method, InstallMethod::Requirements) {
            if let Some(python) = self.python.filter(|python| python.suits(self.project)) {
                venv.arg("--python").arg(&python.path);
            } else if let Some(range) = &self.project.python_range {
                venv.arg("--python").arg(range);
            }
        }
        self.run_installer(venv.arg(self.entry.files()))?;
        self.run_installer(self.shell("install_recipe", variables).arg(program))
    }

    fn build_with_pip(&self, variables: &Table) -> io::Result<()> {
        let python = self.python.ok_or(DependencyError::NoPython)?;
        if let Some(range) = &self.project.python_range
            && !python.suits(self.project)
        {
            let summary =
                format!("it has Python {}: only uv could have got {range}, and is not on its PATH", python.version);
            report::warn(WarningKind::PythonVersion, summary)?;
        }
        self.run_installer(self.command(&python.path).args(["-m", "venv"]).arg(self.entry.files()))?;
        self.run_installer(&mut self.shell("install_recipe", variables))
    }

    /// Returns the name of the installer.
    fn build_with_conda(&self, variables: &Table, lacks_channels: bool) -> io::Result<&'static str> {
        let mut create = self.shell(r#"shift; create_conda "$@""#, variables);
        create.arg("").arg(self.entry.files());
        let installer = if let Some(micromamba) = self.find_conda_tool("micromamba", "MAMBA_EXE") {
            create.arg(micromamba);
            "micromamba"
        } else if let Some(conda) = self.find_conda_tool("conda", "CONDA_EXE") {
            create.arg(conda);
            "conda"
        } else if let Some(pixi) = self.find_conda_tool("pixi", "PIXI_EXE") {
            create.arg(pixi).args(["exec", "--", "micromamba"]);
            "micromamba"
        } else {
            return Err(DependencyError::NoConda(self.project.file.clone()).into());
        };
        match self.run_installer(&mut create) {
            Err(error) if lacks_channels => return Err(DependencyError::InstallWithoutChannels(error).into()),
            created => created?,
        }
        // What pip compiles may need the environment's own CUDA and compilers.
        let active = activation::variables(&self.request.env, &self.entry.files())?;
        self.run_installer(self.shell("install_recipe", variables).envs(active).env_remove("PIP_REQUIRE_VIRTUALENV"))?;
        Ok(installer)
    }

    /// Such a tool may be only a function in the user's shell, with the program's path in a `variable`.
    fn find_conda_tool(&self, name: &str, variable: &str) -> Option<PathBuf> {
        let env = &self.request.env;
        let from_variable = env.get(variable).map(PathBuf::from).filter(|path| path.ends_with(name) && path.is_file());
        tools::find(env, name).or(from_variable)
    }

    /// A shell that runs `line` with [`INSTALL_FUNCTIONS`] defined. To use uv, add its path as the first argument.
    fn shell(&self, line: &str, variables: &Table) -> Command {
        let mut shell = self.command("/bin/sh".as_ref());
        shell.envs(variables).arg("-c").arg(format!("python=$0 uv=${{1:-}}\n{INSTALL_FUNCTIONS}{line}"));
        shell.arg(self.entry.files().join("bin/python"));
        shell
    }

    fn run_installer(&self, command: &mut Command) -> io::Result<()> {
        tools::run_logged(command)
            .map_err(|source| DependencyError::Install { file: self.project.file.clone(), source }.into())
    }

    fn command(&self, program: &Path) -> Command {
        let mut command = tools::command(&self.request.env, program);
        // With hard links, a job that alters a file would alter uv's cache, and every environment that has the file.
        command.env("UV_LINK_MODE", "copy").env("UV_COMPILE_BYTECODE", "1");
        command.env("UV_PROJECT_ENVIRONMENT", self.entry.files()).current_dir(&self.project.folder);
        command
    }
}
