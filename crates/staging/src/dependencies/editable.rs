//! Giving a job what `pip install -e` would for its project's own packages: their imports, versions and commands.
//!
//! The environment is shared, so all of this goes into the job's work folder.

use std::fmt::Write;
use std::fs;
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use trainyard_model::WarningKind;

use serde_json::Value;
use trainyard_content::{cannot, disk, hash_bytes};

use super::dependency::normal_name;
use super::files::{entries, name_of};
use super::package::Package;
use super::project::Project;
use crate::news::{self, Reporter};
use crate::{Order, Staged, tools};

/// In the job's folder of packages: the environment that they were built for.
const BUILT_FOR: &str = "built-for";
/// These build backends compile something.
const COMPILING: [&str; 3] = ["maturin", "scikit_build", "mesonpy"];

/// `environment` is absent for a job in a container, where nothing is built.
pub(super) fn provide(
    order: &Order,
    project: &Project,
    environment: Option<&Path>,
    staged: &mut Staged,
    reporter: &Reporter,
) -> io::Result<()> {
    let prefix = order.work.packages();
    let mut to_build = Vec::new();
    for folder in &project.requirements.importable {
        let package = Package::read(folder)?;
        staged.python_path.push(package.import_root());
        if let Some((name, version)) = plain_identity(&package) {
            describe(&package, (name, version), &prefix)?;
        } else if package.is_installable() {
            to_build.push(folder);
        }
    }
    if let Some(environment) = environment.filter(|_| !to_build.is_empty())
        && fs::read(prefix.join(BUILT_FOR)).ok().as_deref() != Some(environment.as_os_str().as_encoded_bytes())
    {
        reporter.announce("building the project's own package")?;
        fs::create_dir_all(&prefix).map_err(cannot("create", &prefix))?;
        for folder in to_build {
            build(order, folder, environment, staged, reporter)?;
        }
        disk::replace(&prefix.join(BUILT_FOR), environment.as_os_str().as_encoded_bytes())?;
    }

    let sites = ["lib", "lib64"].into_iter().flat_map(|lib| disk::children(&prefix.join(lib)));
    for site in sites.map(|python| python.join("site-packages")) {
        // Python reads no .pth file in a folder on PYTHONPATH.
        let pointers = disk::children(&site)
            .into_iter()
            .filter(|it| it.extension().is_some_and(|it| it == "pth" || it == "egg-link"));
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
    Ok(())
}

/// Its name and version, if `pyproject.toml` says all that there is to know of it.
fn plain_identity(package: &Package) -> Option<(&str, &str)> {
    let backend = package.pyproject["build-system"]["build-backend"].as_str().unwrap_or_default();
    let is_built = package.has("setup.py")
        || COMPILING.iter().any(|it| backend.starts_with(it))
        || !package.tool("setuptools")["ext-modules"].is_null()
        || !package.tool("poetry")["build"].is_null();
    let field = |key: &str| package.project()[key].as_str().or(package.tool("poetry")[key].as_str());
    field("name").zip(field("version")).filter(|_| !is_built)
}

/// Writes the record and the commands that an installer would.
fn describe(package: &Package, (name, version): (&str, &str), prefix: &Path) -> io::Result<()> {
    let (project, poetry) = (package.project(), package.tool("poetry"));
    let commands = [&project["scripts"], &poetry["scripts"]].map(|table| ("console_scripts", table));
    let groups = commands.into_iter().chain(entries(&project["entry-points"])).chain(entries(&poetry["plugins"]));
    let mut entry_points = String::new();
    for (group, table) in groups.filter(|(_, table)| table.is_object()) {
        let _ = writeln!(entry_points, "[{group}]");
        for (key, target) in targets(table) {
            let _ = writeln!(entry_points, "{key} = {target}");
        }
    }
    let record = format!("{}-{version}.dist-info", normal_name(name).replace('-', "_"));
    let record = prefix.join("lib/python/site-packages").join(name_of(record.as_ref()));
    write(&record.join("METADATA"), &format!("Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"), 0o644)?;
    write(&record.join("entry_points.txt"), &entry_points, 0o644)?;

    for (command, target) in commands.into_iter().flat_map(|(_, table)| targets(table)) {
        let Some((module, function)) = target.split('[').next().and_then(|it| it.split_once(':')) else { continue };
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

fn targets(table: &Value) -> impl Iterator<Item = (&str, &str)> {
    entries(table)
        .filter_map(|(key, it)| Some((key, it.as_str().or(it["callable"].as_str()).or(it["reference"].as_str())?)))
}

fn write(file: &Path, text: &str, mode: u32) -> io::Result<()> {
    fs::create_dir_all(file.parent().unwrap_or(file)).map_err(cannot("create", file))?;
    disk::replace(file, text.as_bytes())?;
    fs::set_permissions(file, fs::Permissions::from_mode(mode))
}

/// Most jobs need only its source, which they have anyway. So a build that fails does not fail the job.
fn build(order: &Order, folder: &Path, environment: &Path, staged: &Staged, reporter: &Reporter) -> io::Result<()> {
    // Jobs that are not frozen build in one folder.
    let lock = format!("package-{:.16}", hash_bytes(folder.as_os_str().as_encoded_bytes()));
    let _lock = (!order.spec.is_frozen()).then(|| order.cache.take(&lock, Some(reporter))).transpose()?;
    let python = environment.join("bin/python");
    let path = staged.path.iter().map(|it| it.to_string_lossy().into_owned()).chain(order.env.get("PATH").cloned());
    let path = path.collect::<Vec<_>>().join(":");
    let install = |more: &[&str]| {
        let uv = tools::find(&order.env, "uv");
        let mut command = tools::command(&order.env, uv.as_ref().unwrap_or(&python));
        if uv.is_some() {
            command.args(["pip", "install", "--python"]).arg(&python);
        } else {
            command.args(["-sm", "pip", "install", "--disable-pip-version-check", "--no-input", "--ignore-installed"]);
        }
        command.envs(&staged.variables).env("PATH", &path).env("PYTHONDONTWRITEBYTECODE", "1");
        command.env_remove("PIP_REQUIRE_VIRTUALENV").current_dir(folder);
        tools::run(command.args(["--no-deps", "--prefix"]).arg(order.work.packages()).args(more).args(["-e", "."]))
    };
    // A setup.py that compiles for PyTorch imports it, and only the environment has that.
    let built = order.work.adding_to_code(|| install(&[]).or_else(|_| install(&["--no-build-isolation"])))?;
    built.or_else(|_| {
        let effect = "so it has its source, without its commands and compiled parts; its log says why";
        news::warn(WarningKind::NotBuilt, format!("its own package could not be built, {effect}"))
    })
}
