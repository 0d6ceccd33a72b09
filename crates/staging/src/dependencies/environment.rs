//! A venv or a conda environment in the cache.
//!
//! Neither can be moved, so it is built in place and sealed last. One that has been altered is left to the jobs that
//! run in it, and the next is built beside it, with the same versions.

use std::io;
use std::path::{Path, PathBuf};
use std::process::Command;

use trainyard_content::{Seal, disk};
use trainyard_model::manifest::Dependencies;
use trainyard_model::spec::Table;
use trainyard_model::{WarningKind, some_of};

use super::project::{INSTALL, Kind, Project};
use super::{RECORD, activation, differences, installed_in, is_new_bytecode, keeping_to, versions};
use crate::cache::Slot;
use crate::news::{self, Reporter};
use crate::{Order, Staged, tools};

const ASK_VERSION: &str = "import sys; print(sys.version.split()[0], getattr(sys, '_base_executable', sys.executable))";

const IS_STALE: &str = "stale-lock.json";

/// The one that a venv would be made from.
struct Python {
    version: String,
    path: PathBuf,
}

/// Also gives its folder.
pub(super) fn provide(
    order: &Order,
    project: &Project,
    staged: &mut Staged,
    reporter: &Reporter,
) -> io::Result<(Dependencies, PathBuf)> {
    let is_conda = matches!(project.kind, Kind::Conda(_));
    let python = if is_conda { None } else { choose_python(order, project) };
    let hash = project.hash(python.as_ref().map_or("", |python| &python.version));
    let (wanted, mut pins) = (&order.spec.provenance.packages, order.spec.provenance.packages.clone());
    let can_pin = project.can_pin();

    let mut generation = 0;
    let (slot, record) = loop {
        let slot = order.cache.take(&format!("env-{hash:.16}-{generation}"), Some(reporter))?;
        let was_whole = slot.is_sealed() || slot.last_seal().is_some();
        match slot.read::<Dependencies>(RECORD).filter(|_| was_whole) {
            Some(record) if can_pin && !differences(wanted, &record.packages).is_empty() => {}
            Some(record) if is_sound(&slot, reporter)? => {
                reporter.found(true)?;
                news::log(&format!("reusing the environment {hash:.12}, from {}", project.file));
                break (slot, record);
            }
            Some(record) => pins = record.packages,
            // Its record is damaged, but jobs may be running in it.
            None if was_whole => {}
            None => {
                order.work.note_use(&slot)?;
                reporter.found(false)?;
                reporter.announce(&format!("building the environment {hash:.12}, from {}", project.file))?;
                let builder = Builder { order, project, slot: &slot, python: python.as_ref() };
                let build = || keeping_to(if can_pin { &pins } else { &[] }, |pins| builder.build(pins));
                let record = order.work.adding_to_code(build)??;
                let record = Dependencies { sha256: Some(hash), ..record };
                slot.note(RECORD, &record)?;
                seal(&slot, None)?;
                break (slot, record);
            }
        }
        generation += 1;
    };

    order.work.note_use(&slot)?;
    if slot.read(IS_STALE) == Some(true) {
        news::warn(
            WarningKind::Unlocked,
            "uv.lock is older than pyproject.toml, and was installed as it is; run `uv lock`".into(),
        )?;
    }
    // uv's environments have no pip, and the next on PATH would install elsewhere.
    staged.variables.extend((!is_conda).then(|| ("PIP_REQUIRE_VIRTUALENV".into(), "1".into())));
    let prefix = if is_conda { "CONDA_PREFIX" } else { "VIRTUAL_ENV" };
    staged.variables.insert(prefix.into(), slot.files().to_string_lossy().into_owned());
    staged.variables.insert("PYTHONNOUSERSITE".into(), "1".into());
    // `uv run` in the job is to take this environment as it is.
    staged.variables.insert("UV_PROJECT_ENVIRONMENT".into(), slot.files().to_string_lossy().into_owned());
    staged.variables.insert("UV_NO_SYNC".into(), "1".into());
    if is_conda {
        let mut variables = activation::variables(&order.env, &slot.files())?;
        let (path, before) = (variables.remove("PATH").unwrap_or_default(), order.env.get("PATH"));
        let is_new = |folder: &&str| before.is_none_or(|before| !before.split(':').any(|it| it == *folder));
        staged.path.extend(path.split(':').filter(is_new).map(PathBuf::from));
        for (name, value) in variables.into_iter().filter(|(name, _)| !order.spec.env.contains_key(name)) {
            staged.variables.entry(name).or_insert(value);
        }
    }
    if !staged.path.contains(&slot.files().join("bin")) {
        staged.path.push(slot.files().join("bin"));
    }
    staged.shared.push(slot.files());
    Ok((record, slot.files()))
}

/// `python3`, unless the project does not allow that and another on PATH suits it.
fn choose_python(order: &Order, project: &Project) -> Option<Python> {
    let ask = |name: &str| ask_python(order, project, &tools::find(&order.env, name)?);
    let usual = ask("python3");
    if usual.as_ref().is_some_and(|python| python.suits(project)) {
        return usual;
    }
    let mut others = (6..=20).rev().filter_map(|minor| ask(&format!("python3.{minor}")));
    others.find(|python| python.suits(project)).or(usual)
}

impl Python {
    fn suits(&self, project: &Project) -> bool {
        project.python.as_ref().is_none_or(|range| versions::allows(range, &self.version))
    }
}

fn ask_python(order: &Order, project: &Project, path: &Path) -> Option<Python> {
    let answer = tools::ask(tools::command(&order.env, path).current_dir(&project.folder).args(["-ISc", ASK_VERSION]));
    answer.ok()?.split_once(' ').map(|(version, path)| Python { version: version.to_owned(), path: path.into() })
}

/// Seals it again if it has only been touched.
fn is_sound(slot: &Slot, reporter: &Reporter) -> io::Result<bool> {
    let python = slot.files().join("bin/python");
    // The Python that it was made from has been removed.
    if python.is_symlink() && !python.exists() {
        return Ok(false);
    } else if slot.is_sealed() {
        return Ok(true);
    }
    let Some(before) = slot.last_seal().filter(|seal| seal.paths().next().is_some()) else { return Ok(false) };
    reporter.doing("checking its environment")?;
    let now = Seal::take(&slot.files(), |path, now| before.vouches(path, now));
    let altered = now.as_ref().map_or_else(|_| vec![".".into()], |now| before.differences(now));
    let (bytecode, altered): (Vec<_>, Vec<_>) = altered.into_iter().partition(|path| is_new_bytecode(path, &before));
    if altered.is_empty() {
        disk::open_up(&slot.files())?;
        bytecode.iter().try_for_each(|path| disk::remove(&slot.files().join(path)))?;
        return seal(slot, now.as_ref().ok()).map(|()| true);
    }
    news::warn(
        WarningKind::Repaired,
        format!("its environment had been altered, and was built anew: {}", some_of(&altered)),
    )?;
    slot.break_seal().map(|()| false)
}

fn seal(slot: &Slot, known: Option<&Seal>) -> io::Result<()> {
    disk::make_read_only(&slot.files())?;
    slot.seal(&Seal::take(&slot.files(), |path, now| known?.vouches(path, now))?)
}

struct Builder<'a> {
    order: &'a Order,
    project: &'a Project,
    slot: &'a Slot,
    python: Option<&'a Python>,
}

impl Builder<'_> {
    fn build(&self, pins: &[String]) -> io::Result<Dependencies> {
        let prefix = self.slot.files();
        disk::remove(&prefix)?;
        let recipe = self.project.write_recipe(&self.slot.path, pins)?;
        let installer = match (&self.project.kind, tools::find(&self.order.env, "uv")) {
            (Kind::Conda(conda), _) => self.with_conda(&recipe, conda.lacks_channels),
            (_, Some(uv)) => self.with_uv(&uv, &recipe).map(|()| "uv"),
            (_, None) => self.with_venv(&recipe).map(|()| "pip"),
        };
        let installer = installer.inspect_err(|_| drop(disk::remove(&prefix)))?;
        Ok(Dependencies {
            file: Some(self.project.file.clone()),
            sha256: None,
            installer: Some(installer.to_owned()),
            python: ask_python(self.order, self.project, &prefix.join("bin/python")).map(|python| python.version),
            packages: installed_in(&prefix),
        })
    }

    fn with_uv(&self, program: &Path, recipe: &Table) -> io::Result<()> {
        let uv = |arguments: &[&str]| {
            let mut uv = self.command(program);
            uv.args(arguments);
            uv
        };
        if let Kind::UvLock(own) = &self.project.kind {
            let check = uv(&["lock", "--locked"]).output()?;
            self.slot.note(IS_STALE, &String::from_utf8_lossy(&check.stderr).contains("needs to be updated"))?;
            let left_out = own.iter().map(|name| format!("--no-install-package={name}"));
            return self.install(uv(&["sync", "--frozen", "--no-install-project"]).args(left_out));
        }
        let mut venv = uv(&["venv"]);
        // uv reads a project's own wishes. Without any, it might prefer a Python of its own to the one on PATH.
        if self.project.pinned_python.is_none() && matches!(self.project.kind, Kind::Requirements) {
            if let Some(python) = self.python.filter(|python| python.suits(self.project)) {
                venv.arg("--python").arg(&python.path);
            } else if let Some(range) = &self.project.python {
                venv.arg("--python").arg(range);
            }
        }
        self.install(venv.arg(self.slot.files()))?;
        self.install(self.script("install_recipe", recipe).arg(program))
    }

    fn with_venv(&self, recipe: &Table) -> io::Result<()> {
        let python = self.python.ok_or_else(|| io::Error::other("neither uv nor python3 is on its PATH"))?;
        if let Some(range) = self.project.python.as_ref().filter(|_| !python.suits(self.project)) {
            let has = &python.version;
            news::warn(
                WarningKind::PythonVersion,
                format!("it has Python {has}: only uv could have got {range}, and is not on its PATH"),
            )?;
        }
        self.install(self.command(&python.path).args(["-m", "venv"]).arg(self.slot.files()))?;
        self.install(&mut self.script("install_recipe", recipe))
    }

    fn with_conda(&self, recipe: &Table, lacks_channels: bool) -> io::Result<&'static str> {
        let (env, file) = (&self.order.env, &self.project.file);
        // Each may be only a function of the user's shell, which has the program in a variable.
        let find = |name, variable| {
            let named = env.get(variable).map(PathBuf::from).filter(|path| path.ends_with(name) && path.is_file());
            tools::find(env, name).or(named)
        };
        let mut create = self.script(r#"shift; create_conda "$@""#, recipe);
        create.arg("").arg(self.slot.files());
        let mut installer = "micromamba";
        if let Some(micromamba) = find("micromamba", "MAMBA_EXE") {
            create.arg(micromamba);
        } else if let Some(conda) = find("conda", "CONDA_EXE") {
            create.arg(conda);
            installer = "conda";
        } else if let Some(pixi) = find("pixi", "PIXI_EXE") {
            create.arg(pixi).args(["exec", "--", "micromamba"]);
        } else {
            return Err(io::Error::other(format!(
                "{file} has conda packages, and no micromamba, conda or pixi is on its PATH"
            )));
        }
        self.install(&mut create).map_err(|error| {
            let advice = "it is a list of conda's, which names no channels and holds for one platform; \
                          `conda env export` writes a file that has the channels";
            if lacks_channels { io::Error::other(format!("{error}: {advice}")) } else { error }
        })?;
        // What pip compiles may need the environment's own CUDA and compilers.
        let active = activation::variables(env, &self.slot.files())?;
        self.install(self.script("install_recipe", recipe).envs(active).env_remove("PIP_REQUIRE_VIRTUALENV"))?;
        Ok(installer)
    }

    /// Runs a line after [`INSTALL`]. Its first argument is uv, if that is to be used.
    fn script(&self, line: &str, recipe: &Table) -> Command {
        let mut shell = self.command("/bin/sh".as_ref());
        shell.envs(recipe).arg("-c").arg(format!("python=$0 uv=${{1:-}}\n{INSTALL}{line}"));
        shell.arg(self.slot.files().join("bin/python"));
        shell
    }

    fn install(&self, command: &mut Command) -> io::Result<()> {
        let failed = |error: &str| format!("{} could not be installed; its log says why ({error})", self.project.file);
        tools::run(command).map_err(|error| io::Error::other(failed(error.to_string().trim_start_matches("sh: "))))
    }

    fn command(&self, program: &Path) -> Command {
        let mut command = tools::command(&self.order.env, program);
        // With hard links, a job that alters a file would alter uv's cache, and every environment that has it.
        command.env("UV_LINK_MODE", "copy").env("UV_COMPILE_BYTECODE", "1");
        command.env("UV_PROJECT_ENVIRONMENT", self.slot.files()).current_dir(&self.project.folder);
        command
    }
}
