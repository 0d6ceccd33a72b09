//! Finding or building a venv or a conda environment in the cache.
//!
//! Neither kind can be moved, so it is built in place and indexed last. One that has been altered cannot be repaired
//! under the jobs that run in it. It is left to them, and the next *generation* is built beside it with the same
//! versions.

use std::io;
use std::path::{Path, PathBuf};

use trainyard_content::{FolderIndex, disk};
use trainyard_model::manifest::Dependencies;
use trainyard_model::{WarningKind, some_of};

use super::activation;
use super::builder::{EnvironmentBuilder, STALE_LOCK_FILE};
use super::installed::{INSTALLED_FILE, build_preferring, differences};
use super::project::{InstallMethod, Project};
use super::python::Python;
use crate::cache::LockedEntry;
use crate::report::{self, Reporter};
use crate::request::StagingRequest;
use crate::staged::Staged;

/// Returns what is installed, and the environment's folder.
pub(super) fn provide(
    request: &StagingRequest,
    project: &Project,
    staged: &mut Staged,
    reporter: &Reporter,
) -> io::Result<(Dependencies, PathBuf)> {
    let (entry, installed) = find_or_build(request, project, reporter)?;
    request.work.record_use(&entry.name)?;
    if entry.read_json(STALE_LOCK_FILE) == Some(true) {
        let summary = "uv.lock is older than pyproject.toml, and was installed as it is; run `uv lock`";
        report::warn(WarningKind::Unlocked, summary.to_owned())?;
    }
    activate(request, project, &entry.files(), staged)?;
    staged.shared.push(entry.files());
    Ok((installed, entry.files()))
}

/// Goes through the generations until one can be reused, or one is free to build in.
fn find_or_build(
    request: &StagingRequest,
    project: &Project,
    reporter: &Reporter,
) -> io::Result<(LockedEntry, Dependencies)> {
    let python = match project.method {
        InstallMethod::Conda(_) => None,
        _ => Python::choose(&request.env, project),
    };
    let hash = project.hash(python.as_ref().map_or("", |python| &python.version));
    // A rerun wants the versions of the job that it repeats.
    let wanted = &request.spec.provenance.packages;
    let mut pins = wanted.clone();

    let mut generation = 0;
    let entry = loop {
        let entry = request.cache.lock(&format!("env-{hash:.16}-{generation}"), Some(reporter))?;
        generation += 1;
        let was_ever_complete = entry.is_complete() || entry.last_index().is_some();
        if !was_ever_complete {
            break entry;
        }
        // Even if its list is damaged, jobs may be running in it.
        let Some(installed) = entry.read_json::<Dependencies>(INSTALLED_FILE) else { continue };
        if project.can_pin() && !differences(wanted, &installed.packages).is_empty() {
            continue;
        }
        if check_and_reindex(&entry, reporter)? {
            reporter.cache_lookup(true)?;
            report::log(&format!("reusing the environment {hash:.12}, from {}", project.file));
            return Ok((entry, installed));
        }
        pins = installed.packages;
    };

    request.work.record_use(&entry.name)?;
    reporter.cache_lookup(false)?;
    reporter.status_and_log(&format!("building the environment {hash:.12}, from {}", project.file))?;
    if !project.can_pin() {
        pins.clear();
    }
    let builder = EnvironmentBuilder { request, project, entry: &entry, python: python.as_ref() };
    let installed = request.work.while_extending_code(|| build_preferring(&pins, |pins| builder.build(pins)))??;
    let installed = Dependencies { sha256: Some(hash), ..installed };
    entry.write_json(INSTALLED_FILE, &installed)?;
    protect_and_index(&entry, None)?;
    Ok((entry, installed))
}

/// Sets the variables and the PATH with which the job runs in the environment at `prefix`.
fn activate(request: &StagingRequest, project: &Project, prefix: &Path, staged: &mut Staged) -> io::Result<()> {
    staged.set_variable("PYTHONNOUSERSITE", "1");
    // `uv run` in the job must take this environment as it is.
    staged.set_variable("UV_PROJECT_ENVIRONMENT", prefix);
    staged.set_variable("UV_NO_SYNC", "1");
    if matches!(project.method, InstallMethod::Conda(_)) {
        staged.set_variable("CONDA_PREFIX", prefix);
        run_conda_activation(request, prefix, staged)?;
    } else {
        staged.set_variable("VIRTUAL_ENV", prefix);
        // uv's environments have no pip, and the next pip on PATH would install somewhere else.
        staged.set_variable("PIP_REQUIRE_VIRTUALENV", "1");
    }
    if !staged.path.contains(&prefix.join("bin")) {
        staged.path.push(prefix.join("bin"));
    }
    Ok(())
}

fn run_conda_activation(request: &StagingRequest, prefix: &Path, staged: &mut Staged) -> io::Result<()> {
    let mut variables = activation::variables(&request.env, prefix)?;
    let new_path = variables.remove("PATH").unwrap_or_default();
    let old_path: Vec<_> = request.env.get("PATH").into_iter().flat_map(|path| path.split(':')).collect();
    staged.path.extend(new_path.split(':').filter(|folder| !old_path.contains(folder)).map(PathBuf::from));
    for (name, value) in variables {
        if !request.spec.env.contains_key(&name) {
            staged.variables.entry(name).or_insert(value);
        }
    }
    Ok(())
}

/// Returns whether the environment is still as it was built. If its files have only been touched, it is indexed again.
fn check_and_reindex(entry: &LockedEntry, reporter: &Reporter) -> io::Result<bool> {
    let python = entry.files().join("bin/python");
    let is_base_python_gone = python.is_symlink() && !python.exists();
    if is_base_python_gone {
        return Ok(false);
    }
    if entry.is_complete() {
        return Ok(true);
    }
    let Some(as_built) = entry.last_index().filter(|index| !index.is_empty()) else { return Ok(false) };
    reporter.status("checking its environment")?;
    let current = FolderIndex::refresh(&entry.files(), Some(&as_built)).ok();
    let changed = current.as_ref().map_or_else(|| vec![".".into()], |current| as_built.differences(current));
    let (bytecode, altered): (Vec<_>, Vec<_>) = changed.into_iter().partition(|path| is_new_bytecode(path, &as_built));
    if !altered.is_empty() {
        report::warn(
            WarningKind::Repaired,
            format!("its environment had been altered, and was built anew: {}", some_of(&altered)),
        )?;
        entry.mark_damaged()?;
        return Ok(false);
    }
    disk::make_folders_writable(&entry.files())?;
    for path in &bytecode {
        disk::remove(&entry.files().join(path))?;
    }
    protect_and_index(entry, current.as_ref())?;
    Ok(true)
}

fn protect_and_index(entry: &LockedEntry, previous: Option<&FolderIndex>) -> io::Result<()> {
    disk::make_read_only(&entry.files())?;
    entry.mark_complete(&FolderIndex::refresh(&entry.files(), previous)?)
}

/// A Python that runs as root writes bytecode even into read-only folders. That is just removed, and costs no rebuild.
pub(crate) fn is_new_bytecode(path: &Path, as_built: &FolderIndex) -> bool {
    as_built.get(path).is_none() && path.iter().any(|component| component == "__pycache__")
}
