//! pip requirements, gathered from a file and from all the files that it refers to.
//!
//! The inputs of the environment's hash are gathered alongside. They do not depend on where the project is, nor on
//! comments or line ends, so that equal projects share one environment.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use trainyard_content::{HashCache, Scan, cannot, disk, hash_file};
use trainyard_model::content::Digest;
use trainyard_model::spec::without_dots;

use super::dependency::{Dependency, PackageSource, is_pypi, normalize_name, split_extras};
use super::error::DependencyError;
use super::files::{file_url, has_extension, lines_of, name_of, read_text};
use super::package::Package;
use super::versions;

const MAX_INCLUDE_DEPTH: u8 = 10;
/// A larger wheel is identified by its name and size alone, since every start waits for this hash.
const MAX_HASHED_WHEEL_SIZE: u64 = 8 << 20;

#[derive(Default)]
pub(super) struct Requirements {
    /// The lines of a requirements file, for an installer that runs in the project's folder.
    pub(super) lines: Vec<String>,
    pub(super) constraints: Vec<String>,
    /// The lines that must come from one particular index, by its URL.
    pub(super) by_index: BTreeMap<String, Vec<String>>,
    /// `-e` lines for those of the project's own packages whose dependencies only a build can tell.
    pub(super) to_build: Vec<String>,
    /// Set if the lines are a complete lock, so that the installer has nothing to resolve.
    pub(super) is_fully_locked: bool,
    pub(super) hash_inputs: Vec<String>,
    /// The folders of the project's own packages.
    pub(super) importable: Vec<PathBuf>,
    /// Set if installing writes into the project's folder.
    pub(super) builds_in_tree: bool,
    /// The packages, each with its extras, whose dependencies have been added. This breaks cycles.
    added_packages: Vec<(PathBuf, Vec<String>)>,
}

/// Where a line of requirements stands.
#[derive(Clone, Copy)]
struct LineContext<'a> {
    project: &'a Path,
    /// The folder of the file that has the line. Included files are relative to it.
    file_folder: &'a Path,
    is_constraint: bool,
    depth_left: u8,
}

impl<'a> LineContext<'a> {
    fn top_level(project: &'a Path) -> Self {
        Self { project, file_folder: project, is_constraint: false, depth_left: MAX_INCLUDE_DEPTH }
    }

    /// The path in a line that is this option. A URL is left to the installer.
    fn path_in_option(self, line: &str, short: &str, long: &str) -> Option<PathBuf> {
        let value = option_value(line, short, long).filter(|value| !value.contains("://"))?;
        Some(self.file_folder.join(value.trim_start_matches("file:").replace('\\', "/")))
    }
}

impl Requirements {
    pub(super) fn add_file(&mut self, file: &Path, project: &Path) -> io::Result<()> {
        self.include(file, LineContext::top_level(project))
    }

    /// Adds a line as if it stood in a requirements file in the project's folder.
    pub(super) fn add_line(&mut self, line: &str, project: &Path) -> io::Result<()> {
        self.add_line_in(line, LineContext::top_level(project))
    }

    fn include(&mut self, file: &Path, outer: LineContext<'_>) -> io::Result<()> {
        let depth_left =
            outer.depth_left.checked_sub(1).ok_or_else(|| DependencyError::IncludesItself(name_of(file)))?;
        let context = LineContext { file_folder: file.parent().unwrap_or(outer.project), depth_left, ..outer };
        for line in lines_of(&read_text(file)?) {
            self.add_line_in(&line, context)?;
        }
        Ok(())
    }

    fn add_line_in(&mut self, line: &str, context: LineContext<'_>) -> io::Result<()> {
        if let Some(file) = context.path_in_option(line, "-r", "--requirement") {
            return self.include(&file, context);
        }
        if let Some(file) = context.path_in_option(line, "-c", "--constraint") {
            return self.include(&file, LineContext { is_constraint: true, ..context });
        }
        self.hash_inputs.push(format!("{} {line}", context.is_constraint));
        if let Some(folder) = context.path_in_option(line, "-f", "--find-links") {
            // pip falls back to the working folder if there is no such folder beside the file.
            return match folder.strip_prefix(context.file_folder) {
                Ok(relative) if !folder.exists() => self.add_wheels(&context.project.join(relative)),
                _ => self.add_wheels(&folder),
            };
        }

        let editable = option_value(line, "-e", "--editable");
        let line = editable.unwrap_or(line);
        let target = line.split("#egg=").next().unwrap_or(line);
        let (target, extras) = target.trim_end_matches(']').split_once('[').unwrap_or((target, ""));
        let path = context.project.join(target.trim_start_matches("file:"));
        let is_local = (editable.is_some() || target.contains(['.', '/'])) && path.exists();
        if is_local {
            if path.is_dir() && (editable.is_some() || path == context.project) {
                return self.add_package(&path, &split_extras(extras));
            }
            self.hash_local_package(&path)?;
        }
        let list = if context.is_constraint { &mut self.constraints } else { &mut self.lines };
        list.push(line.to_owned());
        Ok(())
    }

    fn add_wheels(&mut self, folder: &Path) -> io::Result<()> {
        let mut wheels = disk::children(folder);
        wheels.sort();
        for wheel in wheels.iter().filter(|wheel| wheel.is_file()) {
            self.hash_input_file(wheel)?;
        }
        self.lines.push(format!("--find-links {}", file_url(folder)));
        Ok(())
    }

    /// An index that `is_default` replaces the public index. Any other is searched in addition.
    pub(super) fn add_index(&mut self, url: &str, is_default: bool) {
        if !is_pypi(url) {
            let line = format!("{} {url}", if is_default { "--index-url" } else { "--extra-index-url" });
            self.hash_inputs.push(line.clone());
            self.lines.push(line);
        }
    }

    pub(super) fn add_dependencies(&mut self, dependencies: &[Dependency], folder: &Path) -> io::Result<()> {
        for dependency in dependencies {
            self.add_dependency(dependency, folder)?;
        }
        Ok(())
    }

    /// A path in the dependency is relative to `folder`.
    pub(super) fn add_dependency(&mut self, dependency: &Dependency, folder: &Path) -> io::Result<()> {
        self.hash_inputs.push(format!("{dependency:?}"));
        match &dependency.source {
            PackageSource::Path { path, is_editable } => {
                let path = without_dots(&folder.join(path));
                let is_own_package = path.is_dir() && (*is_editable || path == folder);
                if is_own_package && self.is_fully_locked {
                    self.add_importable(&path);
                    return Ok(());
                }
                if is_own_package {
                    return self.add_package(&path, &dependency.extras);
                }
                // A path that does not exist may be for another platform, which the installer sees from the marker.
                if path.exists() {
                    self.hash_local_package(&path)?;
                }
                self.lines
                    .push(Dependency { source: PackageSource::Url(file_url(&path)), ..dependency.clone() }.line());
            }
            PackageSource::Index(url) => {
                self.by_index.entry(url.clone()).or_default().push(dependency.line_without_extras());
                if !self.is_fully_locked {
                    self.lines.push(dependency.line());
                }
            }
            PackageSource::AnyIndex | PackageSource::Url(_) => self.lines.push(dependency.line()),
        }
        Ok(())
    }

    /// Adds a complete lock. If that lacks something that the project has `declared`, the user is told to run
    /// `lock_command`.
    pub(super) fn add_lock(
        &mut self,
        locked: &[Dependency],
        declared: &[Dependency],
        folder: &Path,
        lock_command: &'static str,
    ) -> io::Result<()> {
        let declared: Vec<_> = declared.iter().filter(|dependency| dependency.is_from_index()).collect();
        let mut missing = Vec::new();
        for dependency in declared.iter().filter(|dependency| dependency.markers.is_empty()) {
            if !locked.iter().any(|entry| entry.is_named(&dependency.name)) {
                missing.push(dependency.name.clone());
            }
        }
        if !missing.is_empty() {
            return Err(DependencyError::StaleLock { missing, command: lock_command }.into());
        }
        self.is_fully_locked = true;
        // With these constraints, the installer refuses a locked version that the project no longer allows.
        for dependency in declared.iter().filter(|dependency| !dependency.versions.is_empty()) {
            self.constrain(dependency.line_without_extras());
        }
        self.add_dependencies(locked, folder)
    }

    /// For a lock that does not say which of its packages a platform needs. The `versions` of each entry is `==VERSION`.
    pub(super) fn constrain_to_locked(&mut self, locked: &[Dependency]) {
        let from_indexes = locked.iter().filter(|entry| entry.is_from_index());
        self.constrain_to_versions(from_indexes.map(|entry| (entry.name.as_str(), &entry.versions["==".len()..])));
    }

    /// Takes names and versions. A package that comes with several versions is held to the range that spans them.
    pub(super) fn constrain_to_versions<'a>(&mut self, locked: impl Iterator<Item = (&'a str, &'a str)>) {
        let mut by_name = BTreeMap::<_, Vec<_>>::new();
        for (name, version) in locked {
            by_name.entry(normalize_name(name)).or_default().push(version);
        }
        for (name, locked) in by_name {
            self.constrain(name + &versions::spanning(&locked));
        }
    }

    fn constrain(&mut self, line: String) {
        self.hash_inputs.push(format!("true {line}"));
        self.constraints.push(line);
    }

    pub(super) fn add_importable(&mut self, folder: &Path) {
        let folder = without_dots(folder);
        if !self.importable.contains(&folder) {
            self.importable.push(folder);
        }
    }

    /// Adds one of the project's own packages. Its dependencies are installed, and it is imported from where it is.
    pub(super) fn add_package(&mut self, folder: &Path, extras: &[String]) -> io::Result<()> {
        let key = (without_dots(folder), extras.to_vec());
        if self.added_packages.contains(&key) {
            return Ok(());
        }
        self.added_packages.push(key);
        self.add_importable(folder);
        let package = Package::read(folder)?;
        if let Some(dependencies) = package.static_dependencies(extras)? {
            return self.add_dependencies(&dependencies, folder);
        }
        let extras = if extras.is_empty() { String::new() } else { format!("[{}]", extras.join(",")) };
        self.to_build.push(format!("-e {}{extras}", file_url(&without_dots(folder))));
        self.hash_inputs.push(extras);
        self.builds_in_tree = true;
        for file in package.build_inputs() {
            self.hash_input_file(&file)?;
        }
        Ok(())
    }

    /// Makes the hash depend on a local wheel, or on a folder that is built and installed into the environment.
    pub(super) fn hash_local_package(&mut self, path: &Path) -> io::Result<()> {
        if !path.is_dir() {
            return self.hash_input_file(path);
        }
        let is_build_output = |child: &PathBuf| child.ends_with("build") || has_extension(child, &["egg-info"]);
        let build_outputs =
            [path, &path.join("src")].into_iter().flat_map(disk::children).filter(is_build_output).collect();
        let hashed = Scan::of_code(path, build_outputs)?.hash(&mut HashCache::default(), drop)?;
        self.hash_inputs.push(hashed.tree.sha256.to_string());
        self.builds_in_tree = true;
        Ok(())
    }

    fn hash_input_file(&mut self, file: &Path) -> io::Result<()> {
        let size = file.metadata().map_err(cannot("read", file))?.len();
        let hash = if size <= MAX_HASHED_WHEEL_SIZE {
            hash_file(file).map_err(cannot("read", file))?
        } else {
            Digest::default()
        };
        self.hash_inputs.push(format!("{} {size} {hash}", name_of(file)));
        Ok(())
    }
}

/// The option's value, if the line is this option in its short or long form.
pub(super) fn option_value<'a>(line: &'a str, short: &str, long: &str) -> Option<&'a str> {
    let value = line.strip_prefix(long).or_else(|| line.strip_prefix(short))?;
    Some(value.trim_start_matches([' ', '\t', '=']).trim_matches(['"', '\'']))
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    fn gather(files: &[(&str, &[u8])]) -> io::Result<Requirements> {
        let folder = tempfile::tempdir()?;
        for (name, bytes) in files {
            fs::create_dir_all(folder.path().join(name).parent().unwrap())?;
            fs::write(folder.path().join(name), bytes)?;
        }
        let mut requirements = Requirements::default();
        requirements.add_file(&folder.path().join(files[0].0), folder.path()).map(|()| requirements)
    }

    #[test]
    fn encoding_comments_and_line_ends_do_not_change_the_hash() {
        let clean = gather(&[("r.txt", b"numpy==2.1\ntorch\n")]).unwrap().hash_inputs;
        for text in ["\u{feff}numpy==2.1\r\ntorch", "# mine \\\n\nnumpy==2.1  # pinned\n  torch\t# big\n\n"] {
            assert_eq!(gather(&[("r.txt", text.as_bytes())]).unwrap().hash_inputs, clean, "{text:?}");
        }
        let utf16 = "\u{feff}numpy==2.1\r\ntorch\r\n".encode_utf16();
        let little: Vec<_> = utf16.clone().flat_map(u16::to_le_bytes).collect();
        let big: Vec<_> = utf16.flat_map(u16::to_be_bytes).collect();
        for bytes in [&little[..], &big, b"numpy==2.1 # caf\xe9\rtorch\r"] {
            assert_eq!(gather(&[("r.txt", bytes)]).unwrap().hash_inputs, clean, "{bytes:?}");
        }
        let without_mark = gather(&[("r.txt", &little[2..])]).err().unwrap();
        assert_eq!(without_mark.to_string(), "r.txt is not text; save it as UTF-8");
    }

    #[test]
    fn every_file_that_a_list_refers_to_changes_the_hash() {
        let main: &[u8] = b"-r more/base.txt\n-e .[dev]\n./a-1.whl\n./native\n-e git+https://example.org/x#egg=x\n";
        let files: [(&str, &[u8]); 7] = [
            ("r.txt", main),
            ("more/base.txt", b"--constraint=pins.txt\nnumpy\n-f wheels"),
            ("more/pins.txt", b"numpy<2"),
            ("more/wheels/b-1.whl", b"b"),
            ("a-1.whl", b"a"),
            ("native/kernel.c", b"c"),
            ("pyproject.toml", b"[project]\nname = 'a_b'\ndependencies = ['tqdm']\noptional-dependencies = { dev = ['A-B[lint]'], lint = ['ruff'] }"),
        ];
        let all = gather(&files).unwrap();
        let lines: Vec<_> = all.lines.iter().map(|line| line.split(" file://").next().unwrap()).collect();
        let vcs = "git+https://example.org/x#egg=x";
        assert_eq!(lines, ["numpy", "--find-links", "tqdm", "ruff", "./a-1.whl", "./native", vcs]);
        assert_eq!((all.constraints.join(""), all.importable.len()), ("numpy<2".to_owned(), 1));

        assert_eq!(gather(&files).unwrap().hash_inputs, all.hash_inputs);
        for at in 1..files.len() {
            let mut changed = files;
            changed[at].1 = b"project.name = 'z'";
            assert_ne!(gather(&changed).unwrap().hash_inputs, all.hash_inputs, "{}", files[at].0);
        }
        assert!(gather(&[("r.txt", b"-r r.txt")]).err().unwrap().to_string().contains("includes itself"));
    }
}
