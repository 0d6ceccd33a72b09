//! A project's dependencies, whichever file lists them, and the input files for `install.sh` that follow from them.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use trainyard_content::{cannot, disk, hash_bytes};
use trainyard_model::content::Digest;
use trainyard_model::spec::Table;

use super::discovery::{self, ChosenFile, DependencyFormat, ENVIRONMENTS, REQUIREMENTS};
use super::error::DependencyError;
use super::files::{lines_of, read_text};
use super::formats::conda::{self, Conda};
use super::formats::{pdm, pipenv, pixi, poetry, uv};
use super::package::Package;
use super::requirements::Requirements;
use super::versions;

/// Shell functions that install with pip, uv or conda. They serve on the host and in a container alike.
pub(super) const INSTALL_FUNCTIONS: &str = include_str!("install.sh");

pub(super) struct Project {
    pub(super) folder: PathBuf,
    /// The file that lists the dependencies, relative to `folder`.
    pub(super) file: String,
    pub(super) method: InstallMethod,
    /// The same dependencies, for an installer that cannot read `file`. Under conda, only those that are for pip.
    pub(super) requirements: Requirements,
    /// Other lists in the folder, which the user may have expected to be used.
    pub(super) unused_files: Vec<&'static str>,
    /// The version in `.python-version`, which uv reads too.
    pub(super) pinned_python: Option<String>,
    pub(super) python_range: Option<String>,
}

pub(super) enum InstallMethod {
    /// `uv sync`, without the packages that are named in `editable`.
    UvLock {
        editable: Vec<String>,
    },
    /// `uv pip install -r pyproject.toml`, with these further `arguments`.
    Pyproject {
        arguments: Vec<String>,
    },
    Requirements,
    Conda(Conda),
}

impl Project {
    /// Searches the folders from `cwd` up to `top`. Each way to choose is tried in all of them before the next one is.
    pub(super) fn find(cwd: &Path, top: &Path) -> io::Result<Self> {
        let ways: [fn(&Package, &Path) -> io::Result<ChosenFile>; 3] =
            [discovery::by_usual_name, discovery::by_other_name, discovery::by_being_a_package];
        for choose in ways {
            for folder in cwd.ancestors().take_while(|folder| folder.starts_with(top)) {
                let package = Package::read(folder)?;
                if let Some((file, format)) = choose(&package, top)? {
                    return Self::read(&package, file, &format);
                }
            }
        }
        Err(DependencyError::NoFile.into())
    }

    fn read(package: &Package, file: String, format: &DependencyFormat) -> io::Result<Self> {
        let folder = &package.folder;
        let path = folder.join(&file);
        let mut requirements = Requirements::default();
        let mut python_range = package.project()["requires-python"].as_str().map(str::to_owned);
        let mut method = InstallMethod::Requirements;
        if matches!(format, DependencyFormat::Poetry | DependencyFormat::Pdm) && package.is_installable() {
            requirements.add_importable(folder);
        }
        match format {
            DependencyFormat::UvLock(root, text) => {
                method = InstallMethod::UvLock { editable: uv::add_lock(package, root, text, &mut requirements)? };
            }
            DependencyFormat::Pyproject => {
                method = InstallMethod::Pyproject { arguments: uv::add_pyproject(package, &mut requirements)? };
            }
            DependencyFormat::Poetry => {
                python_range = poetry::python_range(package).or(python_range);
                poetry::add(package, &mut requirements)?;
            }
            DependencyFormat::Pdm => pdm::add(package, &mut requirements)?,
            DependencyFormat::Pipenv => python_range = pipenv::add(folder, &mut requirements)?,
            DependencyFormat::Pixi => {
                method = InstallMethod::Conda(pixi::add(package, &pixi::manifest(package)?, &mut requirements)?);
            }
            DependencyFormat::Environment => {
                method = InstallMethod::Conda(conda::add_environment(&path, folder, &mut requirements)?);
            }
            DependencyFormat::List => match conda::add_list(&path, folder, &mut requirements)? {
                Some(conda) if conda.packages.is_empty() => {}
                Some(conda) => method = InstallMethod::Conda(conda),
                None => requirements.add_file(&path, folder)?,
            },
            DependencyFormat::Package => requirements.add_package(folder, &[])?,
        }
        if let InstallMethod::Conda(conda) = &method {
            let (_name, text) = conda.to_file()?;
            requirements.hash_inputs.push(text);
        }

        let pinned_python = read_pinned_python(package)?;
        let pinned_range = pinned_python.as_deref().and_then(versions::python_range_for);
        let python_range = pinned_range.or(python_range).filter(|range| !range.is_empty());
        let mut unused_files = Vec::new();
        // An `environment.yml` may well include the `requirements.txt` beside it.
        if !matches!(format, DependencyFormat::Environment) {
            let usual_files = [REQUIREMENTS].into_iter().chain(ENVIRONMENTS);
            unused_files.extend(usual_files.filter(|&other| other != file && package.has(other)));
        }
        Ok(Self { folder: folder.clone(), file, method, requirements, unused_files, pinned_python, python_range })
    }

    /// The key of the environment in the cache. `base` is the Python version or the image that it is built on.
    pub(super) fn hash(&self, base: &str) -> Digest {
        let platform = format!("{}-{}", std::env::consts::OS, std::env::consts::ARCH);
        let parts = [
            self.file.as_str(),
            self.pinned_python.as_deref().unwrap_or_default(),
            self.python_range.as_deref().unwrap_or_default(),
            &platform,
            base,
            &self.requirements.hash_inputs.join("\n"),
        ];
        hash_bytes(parts.join("\n").as_bytes())
    }

    /// Whether the installer has a choice of versions, and can be held to those of an earlier build.
    pub(super) fn can_pin(&self) -> bool {
        matches!(self.method, InstallMethod::Pyproject { .. } | InstallMethod::Requirements)
            && !self.requirements.is_fully_locked
    }

    /// Writes the files that [`INSTALL_FUNCTIONS`] read into the cache's `entry`, and returns the variables that they
    /// need. `pins` are the versions to keep to.
    pub(super) fn write_install_files(&self, entry: &Path, pins: &[String]) -> io::Result<Table> {
        let folder = entry.join("recipe");
        disk::remove(&folder)?;
        fs::create_dir(&folder).map_err(cannot("create", &folder))?;
        self.write_requirements(&folder, pins)?;

        let mut conda_file = String::new();
        let mut arguments = Vec::new();
        let kind = match &self.method {
            InstallMethod::UvLock { editable } => {
                arguments.extend(editable.iter().map(|name| format!("--no-install-package={name}")));
                "uv.lock"
            }
            InstallMethod::Pyproject { arguments: groups } => {
                arguments.clone_from(groups);
                "pyproject.toml"
            }
            InstallMethod::Requirements => "requirements",
            InstallMethod::Conda(conda) => {
                let (name, text) = conda.to_file()?;
                disk::replace(&folder.join(name), text.as_bytes())?;
                conda_file = folder.join(name).to_string_lossy().into_owned();
                "conda"
            }
        };
        let no_deps = if self.requirements.is_fully_locked { "--no-deps" } else { "" };
        Ok(Table::from([
            ("TRAINYARD_RECIPE".to_owned(), folder.to_string_lossy().into_owned()),
            ("TRAINYARD_KIND".to_owned(), kind.to_owned()),
            ("TRAINYARD_ARGUMENTS".to_owned(), arguments.join(" ")),
            ("TRAINYARD_CONDA_FILE".to_owned(), conda_file),
            ("TRAINYARD_NO_DEPS".to_owned(), no_deps.to_owned()),
        ]))
    }

    fn write_requirements(&self, folder: &Path, pins: &[String]) -> io::Result<()> {
        let requirements = &self.requirements;
        let write = |name: &str, lines: &[String]| {
            let text: String = lines.iter().flat_map(|line| [line, "\n"]).collect();
            disk::replace(&folder.join(name), text.as_bytes())
        };
        let mut constraints = requirements.constraints.clone();
        // Once one line has a hash, pip wants one on every line, and pins have none.
        let has_hashes = requirements.lines.iter().any(|line| line.contains("--hash"));
        if self.can_pin() && !has_hashes {
            constraints.extend(pins.iter().filter(|pin| pin.contains("==")).cloned());
        }
        write("constraints.txt", &constraints)?;
        write("requirements.txt", &requirements.lines)?;
        write("built.txt", &requirements.to_build)?;
        for (number, (url, lines)) in requirements.by_index.iter().enumerate() {
            write(&format!("index-{number}.txt"), &[&[format!("--index-url {url}")], &lines[..]].concat())?;
        }
        Ok(())
    }
}

fn read_pinned_python(package: &Package) -> io::Result<Option<String>> {
    if !package.has(".python-version") {
        return Ok(None);
    }
    let first_line = lines_of(&read_text(&package.folder.join(".python-version"))?).into_iter().next();
    // pyenv-virtualenv writes the name of an environment there instead.
    Ok(first_line
        .filter(|line| line.starts_with(char::is_numeric) || line.starts_with("cpython") || line.starts_with("pypy")))
}
