//! A venv or a conda environment in the cache.
//!
//! Neither can be moved, so it is built in place and sealed last. One that has been altered is left to the jobs that
//! run in it, and the next is built beside it, with the same versions.

use std::io;
use std::path::{Path, PathBuf};
use std::process::Command;

use trainyard_content::{Seal, disk};
use trainyard_model::manifest::Dependencies;
use trainyard_model::some_of;

use super::project::{Kind, Project, Recipe};
use super::{RECORD, differences, installed_in, is_new_bytecode, keeping_to};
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

pub(super) fn provide(
    order: &Order,
    project: &Project,
    staged: &mut Staged,
    reporter: &Reporter,
) -> io::Result<Dependencies> {
    let is_conda = matches!(project.kind, Kind::Conda(_));
    let python = (!is_conda)
        .then(|| tools::find(&order.env, "python3"))
        .flatten()
        .and_then(|it| ask_python(order, project, &it));
    let hash = project.hash(python.as_ref().map_or("", |python| &python.version));
    let (wanted, mut pins) = (&order.spec.provenance.packages, order.spec.provenance.packages.clone());
    let can_pin = matches!(project.kind, Kind::Pyproject | Kind::Requirements);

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
                let record = keeping_to(if can_pin { &pins } else { &[] }, |pins| builder.build(pins))?;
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
            "unlocked",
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
    staged.path.push(slot.files().join("bin"));
    staged.shared.push(slot.files());
    Ok(record)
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
    news::warn("repaired", format!("its environment had been altered, and was built anew: {}", some_of(&altered)))?;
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
        let (prefix, find) = (self.slot.files(), |program| tools::find(&self.order.env, program));
        disk::remove(&prefix)?;
        let recipe = self.project.write_recipe(&self.slot.path, pins)?;
        let installer = match (&self.project.kind, find("uv")) {
            (Kind::Conda(_), _) => {
                let conda = find("micromamba").or_else(|| find("conda"));
                self.with_conda(
                    &conda.ok_or_else(|| io::Error::other("neither micromamba nor conda is on its PATH"))?,
                    &recipe,
                )
            }
            (_, Some(uv)) => self.with_uv(&uv, &recipe).map(|()| "uv"),
            (_, None) => self.with_venv(&recipe).map(|()| "pip"),
        };
        let installer = installer.inspect_err(|_| drop(disk::remove(&prefix)))?;
        Ok(Dependencies {
            file: Some(self.project.file.to_owned()),
            sha256: None,
            installer: Some(installer.to_owned()),
            python: ask_python(self.order, self.project, &prefix.join("bin/python")).map(|python| python.version),
            packages: installed_in(&prefix),
        })
    }

    fn with_uv(&self, uv: &Path, recipe: &Recipe) -> io::Result<()> {
        let uv = |arguments: &[&str]| {
            let mut uv = self.command(uv);
            // With hard links, a job that alters a file would alter uv's cache, and every environment that has it.
            uv.env("UV_LINK_MODE", "copy")
                .env("UV_COMPILE_BYTECODE", "1")
                .env("UV_PROJECT_ENVIRONMENT", self.slot.files());
            uv.args(arguments);
            uv
        };
        if let Kind::Locked(own) = &self.project.kind {
            let check = uv(&["lock", "--locked"]).output()?;
            self.slot.note(IS_STALE, &String::from_utf8_lossy(&check.stderr).contains("needs to be updated"))?;
            let left_out = own.iter().map(|name| format!("--no-install-package={name}"));
            return self.install(uv(&["sync", "--frozen", "--no-install-project"]).args(left_out));
        }
        // uv reads a project's own wishes. Without any, it might prefer a Python of its own to the one on PATH.
        let is_free = self.project.python.is_none() && matches!(self.project.kind, Kind::Requirements);
        let python =
            self.python.filter(|_| is_free).into_iter().flat_map(|python| ["--python".as_ref(), python.path.as_path()]);
        self.install(uv(&["venv"]).args(python).arg(self.slot.files()))?;
        let file = if matches!(self.project.kind, Kind::Pyproject) {
            self.project.file.as_ref()
        } else {
            &*recipe.requirements
        };
        let mut install = uv(&["pip", "install", "--python"]);
        install.arg(self.slot.files().join("bin/python")).arg("-r").arg(file);
        if recipe.constraints.metadata()?.len() > 0 {
            install.arg("-c").arg(&recipe.constraints);
        }
        self.install(&mut install)
    }

    fn with_venv(&self, recipe: &Recipe) -> io::Result<()> {
        let python = self.python.ok_or_else(|| io::Error::other("neither uv nor python3 is on its PATH"))?;
        if matches!(self.project.kind, Kind::Locked(_)) {
            news::warn("unlocked", "uv is not on its PATH, so pip has read pyproject.toml in place of uv.lock".into())?;
        }
        if let Some(wish) = self.project.python.as_ref().filter(|wish| !python.version.starts_with(wish.as_str())) {
            let has = &python.version;
            news::warn(
                "python_version",
                format!("it has Python {has}: only uv could have got {wish}, and is not on its PATH"),
            )?;
        }
        self.install(self.command(&python.path).args(["-m", "venv"]).arg(self.slot.files()))?;
        self.with_pip(recipe)
    }

    fn with_conda(&self, conda: &Path, recipe: &Recipe) -> io::Result<&'static str> {
        let (mut create, is_micromamba) = (self.command(conda), conda.ends_with("micromamba"));
        create.args(if is_micromamba { &["create", "--always-copy"][..] } else { &["env", "create"] });
        create.env("CONDA_ALWAYS_COPY", "true").env("CONDA_ALWAYS_YES", "true").env("MAMBA_ALWAYS_YES", "true");
        self.install(create.arg("--prefix").arg(self.slot.files()).arg("--file").arg(&recipe.conda))?;
        self.with_pip(recipe).map(|()| if is_micromamba { "micromamba" } else { "conda" })
    }

    fn with_pip(&self, recipe: &Recipe) -> io::Result<()> {
        if self.project.requirements.lines.is_empty() {
            return Ok(());
        }
        let mut pip = self.command(&self.slot.files().join("bin/python"));
        pip.args(["-sm", "pip", "install", "--disable-pip-version-check", "--no-input", "--no-warn-script-location"]);
        self.install(pip.arg("-r").arg(&recipe.requirements).arg("-c").arg(&recipe.constraints))
    }

    fn install(&self, command: &mut Command) -> io::Result<()> {
        let failed = |error| format!("{} could not be installed; its log says why ({error})", self.project.file);
        tools::run(command).map_err(|error| io::Error::other(failed(error)))
    }

    fn command(&self, program: &Path) -> Command {
        let mut command = tools::command(&self.order.env, program);
        command.current_dir(&self.project.folder);
        command
    }
}
