//! The equivalent of `pip install -e` for the project's own packages: their imports, versions and commands.
//!
//! The environment is shared between jobs, so all of this goes into the job's work folder.

use std::fs;
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use serde_json::Value;
use trainyard_content::{cannot, disk, hash_bytes};
use trainyard_model::WarningKind;

use super::dependency::normalize_name;
use super::files::{entries, has_extension, name_of};
use super::package::Package;
use super::project::Project;
use crate::report::{self, Reporter};
use crate::request::StagingRequest;
use crate::staged::Staged;
use crate::tools;

/// This file in the job's folder of packages has the path of the environment that they were built for.
const BUILT_FOR_FILE: &str = "built-for";
const COMPILING_BACKENDS: [&str; 3] = ["maturin", "scikit_build", "mesonpy"];

/// `environment` is `None` for a job in a container, where nothing is built.
pub(super) fn provide(
    request: &StagingRequest,
    project: &Project,
    environment: Option<&Path>,
    staged: &mut Staged,
    reporter: &Reporter,
) -> io::Result<()> {
    let prefix = request.work.packages();
    let mut to_build = Vec::new();
    for folder in &project.requirements.importable {
        let package = Package::read(folder)?;
        staged.python_path.push(package.import_root());
        if let Some((name, version)) = static_name_and_version(&package) {
            install_without_build(&package, name, version, &prefix)?;
        } else if package.is_installable() {
            to_build.push(folder);
        }
    }
    if let Some(environment) = environment
        && !to_build.is_empty()
    {
        let marker = prefix.join(BUILT_FOR_FILE);
        let environment_path = environment.as_os_str().as_encoded_bytes();
        if fs::read(&marker).ok().as_deref() != Some(environment_path) {
            reporter.status_and_log("building the project's own package")?;
            fs::create_dir_all(&prefix).map_err(cannot("create", &prefix))?;
            for folder in to_build {
                build(request, folder, environment, staged, reporter)?;
            }
            disk::replace(&marker, environment_path)?;
        }
    }
    add_to_search_paths(&prefix, staged);
    Ok(())
}

/// Lets the job import and run what has been installed under `prefix`.
fn add_to_search_paths(prefix: &Path, staged: &mut Staged) {
    let pythons = ["lib", "lib64"].into_iter().flat_map(|lib| disk::children(&prefix.join(lib)));
    for site in pythons.map(|python| python.join("site-packages")) {
        // Python does not read the .pth files of a folder on PYTHONPATH, so what they point to goes there too.
        let pointers = disk::children(&site).into_iter().filter(|file| has_extension(file, &["pth", "egg-link"]));
        let lines: String = pointers.flat_map(fs::read_to_string).map(|text| text + "\n").collect();
        let folders = lines.lines().filter(|line| line.starts_with('/')).map(PathBuf::from);
        for folder in folders.chain([site]) {
            if !staged.python_path.contains(&folder) {
                staged.python_path.push(folder);
            }
        }
    }
    if prefix.join("bin").exists() {
        staged.path.push(prefix.join("bin"));
    }
}

/// Returns `None` for a package that needs a build, because `pyproject.toml` does not describe it fully.
fn static_name_and_version(package: &Package) -> Option<(&str, &str)> {
    let backend = package.pyproject["build-system"]["build-backend"].as_str().unwrap_or_default();
    let needs_build = package.has("setup.py")
        || COMPILING_BACKENDS.iter().any(|name| backend.starts_with(name))
        || !package.tool("setuptools")["ext-modules"].is_null()
        || !package.tool("poetry")["build"].is_null();
    if needs_build {
        return None;
    }
    let field = |key: &str| package.project()[key].as_str().or(package.tool("poetry")[key].as_str());
    field("name").zip(field("version"))
}

/// Writes the `.dist-info` folder and the commands, as an installer would.
fn install_without_build(package: &Package, name: &str, version: &str, prefix: &Path) -> io::Result<()> {
    let project = package.project();
    let poetry = package.tool("poetry");
    let commands = [&project["scripts"], &poetry["scripts"]].map(|table| ("console_scripts", table));
    let groups = commands.into_iter().chain(entries(&project["entry-points"])).chain(entries(&poetry["plugins"]));
    let mut entry_points = Vec::new();
    for (group, table) in groups.filter(|(_, table)| table.is_object()) {
        entry_points.push(format!("[{group}]\n"));
        entry_points.extend(entry_points_in(table).map(|(key, target)| format!("{key} = {target}\n")));
    }
    let dist_info = format!("{}-{version}.dist-info", normalize_name(name).replace('-', "_"));
    let dist_info = prefix.join("lib/python/site-packages").join(name_of(dist_info.as_ref()));
    write(&dist_info.join("METADATA"), &format!("Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"), 0o644)?;
    write(&dist_info.join("entry_points.txt"), &entry_points.concat(), 0o644)?;

    for (command, target) in commands.into_iter().flat_map(|(_, table)| entry_points_in(table)) {
        let Some((module, function)) = target.split('[').next().and_then(|path| path.split_once(':')) else { continue };
        let script = format!(
            "#!/usr/bin/env python3\nimport sys\nfrom importlib import import_module\n\n\
             if __name__ == '__main__':\n    sys.exit(import_module({:?}).{}())\n",
            module.trim(),
            function.trim()
        );
        write(&prefix.join("bin").join(name_of(command.as_ref())), &script, 0o755)?;
    }
    Ok(())
}

/// Each name with its `module:function`. Poetry also allows a table in place of that string.
fn entry_points_in(table: &Value) -> impl Iterator<Item = (&str, &str)> {
    entries(table).filter_map(|(name, value)| {
        let target = value.as_str().or(value["callable"].as_str()).or(value["reference"].as_str())?;
        Some((name, target))
    })
}

fn write(file: &Path, text: &str, mode: u32) -> io::Result<()> {
    fs::create_dir_all(file.parent().unwrap_or(file)).map_err(cannot("create", file))?;
    disk::replace(file, text.as_bytes())?;
    fs::set_permissions(file, fs::Permissions::from_mode(mode))
}

/// A failed build is only a warning: most jobs need just the package's source, which they have anyway.
fn build(
    request: &StagingRequest,
    folder: &Path,
    environment: &Path,
    staged: &Staged,
    reporter: &Reporter,
) -> io::Result<()> {
    // Jobs that are not frozen all build in the user's own folder, so they take turns.
    let _lock = if request.spec.is_frozen() {
        None
    } else {
        let name = format!("package-{:.16}", hash_bytes(folder.as_os_str().as_encoded_bytes()));
        Some(request.cache.lock(&name, Some(reporter))?)
    };
    let python = environment.join("bin/python");
    let mut path: Vec<_> = staged.path.iter().map(|folder| folder.to_string_lossy().into_owned()).collect();
    path.extend(request.env.get("PATH").cloned());
    let path = path.join(":");
    let install = |more: &[&str]| {
        let uv = tools::find(&request.env, "uv");
        let mut command = tools::command(&request.env, uv.as_ref().unwrap_or(&python));
        if uv.is_some() {
            command.args(["pip", "install", "--python"]).arg(&python);
        } else {
            command.args(["-sm", "pip", "install", "--disable-pip-version-check", "--no-input", "--ignore-installed"]);
        }
        command.envs(&staged.variables).env("PATH", &path).env("PYTHONDONTWRITEBYTECODE", "1");
        command.env_remove("PIP_REQUIRE_VIRTUALENV").current_dir(folder);
        tools::run_logged(
            command.args(["--no-deps", "--prefix"]).arg(request.work.packages()).args(more).args(["-e", "."]),
        )
    };
    // A setup.py that compiles for PyTorch imports it, so the second try builds in the environment itself.
    let built = request.work.while_extending_code(|| install(&[]).or_else(|_| install(&["--no-build-isolation"])))?;
    if built.is_err() {
        let effect = "so it has its source, without its commands and compiled parts; its log says why";
        report::warn(WarningKind::NotBuilt, format!("its own package could not be built, {effect}"))?;
    }
    Ok(())
}
