//! What a project needs, and the files from which an installer gets that.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use trainyard_content::{cannot, disk, hash_bytes};
use trainyard_model::content::Digest;
use trainyard_model::spec::Table;

use super::choice::{self, Choice, ENVIRONMENTS, Format, REQUIREMENTS};
use super::files::read_text;
use super::formats::conda::{self, Conda};
use super::formats::{pdm, pipenv, pixi, poetry, uv};
use super::package::Package;
use super::requirements::{Requirements, lines_of};
use super::versions;

/// Shell functions that install a recipe with pip or uv, on the host and in a container alike.
pub(super) const INSTALL: &str = include_str!("install.sh");

pub(super) struct Project {
    pub(super) folder: PathBuf,
    pub(super) file: String,
    pub(super) kind: Kind,
    /// For an installer that cannot read `file`. Under conda, what is for pip.
    pub(super) requirements: Requirements,
    pub(super) passed_over: Vec<&'static str>,
    /// From `.python-version`, which uv reads too.
    pub(super) pinned_python: Option<String>,
    /// The range that it allows.
    pub(super) python: Option<String>,
}

pub(super) enum Kind {
    /// With the names of the packages that are editable.
    UvLock(Vec<String>),
    /// With the arguments that uv needs beside the file.
    Pyproject(Vec<String>),
    Requirements,
    Conda(Conda),
}

impl Project {
    pub(super) fn find(cwd: &Path, top: &Path) -> io::Result<Self> {
        let ways: [fn(&Package, &Path) -> io::Result<Choice>; 3] =
            [choice::by_usual_name, choice::by_other_name, choice::by_being_a_package];
        for choose in ways {
            for folder in cwd.ancestors().take_while(|folder| folder.starts_with(top)) {
                let package = Package::read(folder)?;
                if let Some((file, format)) = choose(&package, top)? {
                    return Self::read(&package, file, &format);
                }
            }
        }
        Err(io::Error::other(
            "its project has no requirements.txt, pyproject.toml, setup.py, Pipfile, environment.yml or pixi.toml that \
             lists its dependencies; a file that git ignores is not in a snapshot",
        ))
    }

    fn read(package: &Package, file: String, format: &Format) -> io::Result<Self> {
        let (folder, mut requirements) = (&package.folder, Requirements::default());
        let path = folder.join(&file);
        let mut python = package.project()["requires-python"].as_str().map(str::to_owned);
        let mut kind = Kind::Requirements;
        if matches!(format, Format::Poetry | Format::Pdm) && package.is_installable() {
            requirements.add_importable(folder);
        }
        match format {
            Format::UvLock(root, text) => kind = Kind::UvLock(uv::add_lock(package, (root, text), &mut requirements)?),
            Format::Pyproject => kind = Kind::Pyproject(uv::add_pyproject(package, &mut requirements)?),
            Format::Poetry => {
                python = poetry::python(package).or(python);
                poetry::add(package, &mut requirements)?;
            }
            Format::Pdm => pdm::add(package, &mut requirements)?,
            Format::Pipenv => python = pipenv::add(folder, &mut requirements)?,
            Format::Pixi => kind = Kind::Conda(pixi::add(package, &pixi::manifest(package)?, &mut requirements)?),
            Format::Environment => kind = Kind::Conda(conda::add_environment(&path, folder, &mut requirements)?),
            Format::List => match conda::add_list(&path, folder, &mut requirements)? {
                Some(conda) if conda.packages.is_empty() => {}
                Some(conda) => kind = Kind::Conda(conda),
                None => requirements.add_file(&path, folder)?,
            },
            Format::Package => requirements.add_package(folder, &[])?,
        }
        if let Kind::Conda(conda) = &kind {
            requirements.essence.push(conda.file()?.1);
        }
        let pinned = package.has(".python-version").then(|| read_text(&folder.join(".python-version"))).transpose()?;
        // pyenv-virtualenv writes the name of an environment there.
        let is_version =
            |it: &String| it.starts_with(char::is_numeric) || it.starts_with("cpython") || it.starts_with("pypy");
        let pinned_python = pinned.and_then(|text| lines_of(&text).into_iter().next()).filter(is_version);
        let python = pinned_python.as_deref().and_then(versions::python_like).or(python).filter(|it| !it.is_empty());
        let others =
            [REQUIREMENTS].into_iter().chain(ENVIRONMENTS).filter(|&other| other != file && package.has(other));
        let passed_over = others.filter(|_| !matches!(format, Format::Environment)).collect();
        Ok(Self { folder: folder.clone(), file, kind, requirements, passed_over, pinned_python, python })
    }

    /// `base` is the Python or the image that it is installed onto.
    pub(super) fn hash(&self, base: &str) -> Digest {
        let pythons = [&self.pinned_python, &self.python].map(|python| python.as_deref().unwrap_or_default());
        let parts = [&self.file, pythons[0], pythons[1], &super::platform(), base];
        hash_bytes((parts.join("\n") + "\n" + &self.requirements.essence.join("\n")).as_bytes())
    }

    /// Whether its file leaves a choice of versions that an installer can be held to.
    pub(super) fn can_pin(&self) -> bool {
        matches!(self.kind, Kind::Pyproject(_) | Kind::Requirements) && !self.requirements.is_complete
    }

    /// Writes the files for [`INSTALL`] under `entry`, and gives its variables. `pins` are versions to keep to.
    pub(super) fn write_recipe(&self, entry: &Path, pins: &[String]) -> io::Result<Table> {
        let (to, Requirements { lines, constraints, by_index, built, is_complete, .. }) =
            (entry.join("recipe"), &self.requirements);
        disk::remove(&to)?;
        fs::create_dir(&to).map_err(cannot("create", &to))?;
        let write = |name: &str, lines: &[String]| {
            disk::replace(&to.join(name), lines.iter().flat_map(|line| [line, "\n"]).collect::<String>().as_bytes())
        };
        // pip wants a hash for every line once one has any.
        let can_pin = self.can_pin() && !lines.iter().any(|line| line.contains("--hash"));
        let pins = pins.iter().filter(|pin| can_pin && pin.contains("=="));
        write("constraints.txt", &constraints.iter().chain(pins).cloned().collect::<Vec<_>>())?;
        write("requirements.txt", lines)?;
        write("built.txt", built)?;
        for (number, (url, lines)) in by_index.iter().enumerate() {
            write(&format!("index-{number}.txt"), &[&[format!("--index-url {url}")], &lines[..]].concat())?;
        }

        let (mut conda_file, mut arguments) = (String::new(), String::new());
        let kind = match &self.kind {
            Kind::UvLock(own) => {
                arguments = own.iter().map(|name| format!("--no-install-package={name}")).collect::<Vec<_>>().join(" ");
                "uv.lock"
            }
            Kind::Pyproject(groups) => {
                arguments = groups.join(" ");
                "pyproject.toml"
            }
            Kind::Requirements => "requirements",
            Kind::Conda(conda) => {
                let (name, text) = conda.file()?;
                disk::replace(&to.join(name), text.as_bytes())?;
                conda_file = to.join(name).to_string_lossy().into_owned();
                "conda"
            }
        };
        let variables = [
            ("RECIPE", &*to.to_string_lossy()),
            ("KIND", kind),
            ("ARGUMENTS", &arguments),
            ("CONDA_FILE", &conda_file),
            ("NO_DEPS", if *is_complete { "--no-deps" } else { "" }),
        ]
        .map(|(name, value)| (format!("TRAINYARD_{name}"), value.to_owned()));
        Ok(variables.into())
    }
}
