//! Requirements, gathered from all the files that they refer to. What they are hashed by does not depend on where the
//! project is, nor on comments and line ends.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use trainyard_content::{KnownHashes, Scan, cannot, disk, hash_file};
use trainyard_model::some_of;
use trainyard_model::spec::without_dots;

use super::dependency::{Dependency, Source, is_pypi, normal_name};
use super::files::{file_url, name_of, read_text};
use super::package::Package;
use super::versions;

const MAX_NESTING: u8 = 10;
/// A larger wheel is known by its name and size, since this is on the way to each start.
const MAX_HASHED: u64 = 8 << 20;

#[derive(Default)]
pub(super) struct Requirements {
    /// For an installer that runs in the project's folder.
    pub(super) lines: Vec<String>,
    pub(super) constraints: Vec<String>,
    /// The lines that must come from one index, by its URL.
    pub(super) by_index: BTreeMap<String, Vec<String>>,
    /// The project's own packages that only their build can say the needs of.
    pub(super) built: Vec<String>,
    /// They are all that a lock has, so nothing is to be resolved.
    pub(super) is_complete: bool,
    /// What to hash.
    pub(super) essence: Vec<String>,
    /// The project's own packages.
    pub(super) importable: Vec<PathBuf>,
    pub(super) builds_in_tree: bool,
    /// The packages whose needs have been added, each with its extras.
    added: Vec<(PathBuf, Vec<String>)>,
}

/// The lines that say something, with continued ones joined.
pub(super) fn lines_of(text: &str) -> Vec<String> {
    let uncommented =
        |line: &str| line.split(" #").flat_map(|it| it.split("\t#")).next().unwrap_or_default().to_owned();
    let text = text.lines().map(|line| uncommented(&format!(" {line}")) + "\n").collect::<String>();
    text.replace("\\\n", " ").lines().map(str::trim).filter(|line| !line.is_empty()).map(str::to_owned).collect()
}

impl Requirements {
    pub(super) fn add_file(&mut self, file: &Path, project: &Path) -> io::Result<()> {
        self.read(file, project, false, MAX_NESTING)
    }

    /// A line as it would be in a file in the project's folder.
    pub(super) fn add(&mut self, line: &str, project: &Path) -> io::Result<()> {
        self.add_line(line, (project, project), false, MAX_NESTING)
    }

    fn read(&mut self, file: &Path, project: &Path, constrains: bool, nesting: u8) -> io::Result<()> {
        let nesting =
            nesting.checked_sub(1).ok_or_else(|| io::Error::other(format!("{} includes itself", name_of(file))))?;
        let beside = file.parent().unwrap_or(project);
        let lines = lines_of(&read_text(file)?);
        lines.iter().try_for_each(|line| self.add_line(line, (beside, project), constrains, nesting))
    }

    fn add_line(
        &mut self,
        line: &str,
        (beside, project): (&Path, &Path),
        constrains: bool,
        nesting: u8,
    ) -> io::Result<()> {
        let local = |short, long| {
            let value = option(line, short, long).filter(|value| !value.contains("://"))?;
            Some(beside.join(value.trim_start_matches("file:").replace('\\', "/")))
        };
        if let Some(file) = local("-r", "--requirement") {
            return self.read(&file, project, constrains, nesting);
        } else if let Some(file) = local("-c", "--constraint") {
            return self.read(&file, project, true, nesting);
        }
        self.essence.push(format!("{constrains} {line}"));
        let editable = option(line, "-e", "--editable");
        let line = editable.unwrap_or(line);
        let wanted = line.split("#egg=").next().unwrap_or(line);
        let (path, extras) = wanted.trim_end_matches(']').split_once('[').unwrap_or((wanted, ""));
        let is_path = editable.is_some() || path.contains(['.', '/']);
        let path = Some(project.join(path.trim_start_matches("file:"))).filter(|it| is_path && it.exists());
        match (local("-f", "--find-links"), path) {
            (Some(folder), _) => {
                // pip takes it from the working folder if it is not beside the file.
                let inside = folder.strip_prefix(beside).ok().filter(|_| !folder.exists());
                return self.add_wheels(&inside.map_or(folder.clone(), |inside| project.join(inside)));
            }
            (_, Some(folder)) if folder.is_dir() && (editable.is_some() || folder == project) => {
                let extras = extras.split(',').map(str::trim).filter(|it| !it.is_empty()).map(str::to_owned);
                return self.add_package(&folder, &extras.collect::<Vec<_>>());
            }
            (_, Some(path)) => self.note_local(&path)?,
            _ => {}
        }
        if constrains { &mut self.constraints } else { &mut self.lines }.push(line.to_owned());
        Ok(())
    }

    fn add_wheels(&mut self, folder: &Path) -> io::Result<()> {
        let mut wheels = disk::children(folder);
        wheels.sort();
        wheels.iter().filter(|wheel| wheel.is_file()).try_for_each(|wheel| self.note_file(wheel))?;
        self.lines.push(format!("--find-links {}", file_url(folder)));
        Ok(())
    }

    /// It takes the place of the public index if it `is_default`, and is searched too if not.
    pub(super) fn add_index(&mut self, url: &str, is_default: bool) {
        if !is_pypi(url) {
            let line = format!("{} {url}", if is_default { "--index-url" } else { "--extra-index-url" });
            self.essence.push(line.clone());
            self.lines.push(line);
        }
    }

    /// Its path, if it has one, counts from `folder`.
    pub(super) fn add_dependency(&mut self, dependency: &Dependency, folder: &Path) -> io::Result<()> {
        self.essence.push(format!("{dependency:?}"));
        match &dependency.source {
            Source::Path { path, is_editable } => {
                let path = without_dots(&folder.join(path));
                if !path.exists() {
                    // It may be for another platform, which the installer sees from its marker.
                } else if !path.is_dir() || !(*is_editable || path == folder) {
                    self.note_local(&path)?;
                } else if self.is_complete {
                    self.add_importable(&path);
                    return Ok(());
                } else {
                    return self.add_package(&path, &dependency.extras);
                }
                self.lines.push(Dependency { source: Source::Url(file_url(&path)), ..dependency.clone() }.line());
            }
            Source::Index(url) => {
                self.by_index.entry(url.clone()).or_default().push(dependency.line_without_extras());
                if !self.is_complete {
                    self.lines.push(dependency.line());
                }
            }
            Source::AnyIndex | Source::Url(_) => self.lines.push(dependency.line()),
        }
        Ok(())
    }

    /// All that a lock has. It must have what is `declared` beside it, or the user is told to run `relock`.
    pub(super) fn add_lock(
        &mut self,
        (locked, declared): (&[Dependency], &[Dependency]),
        folder: &Path,
        relock: &str,
    ) -> io::Result<()> {
        let declared: Vec<_> = declared.iter().filter(|it| it.is_from_index()).collect();
        let is_lacking = |it: &&&Dependency| it.markers.is_empty() && !locked.iter().any(|has| has.is_named(&it.name));
        let lacking: Vec<_> = declared.iter().filter(is_lacking).map(|it| &it.name).collect();
        if !lacking.is_empty() {
            return Err(io::Error::other(format!("its lock file lacks {}; run `{relock}`", some_of(&lacking))));
        }
        self.is_complete = true;
        // With these the installer refuses a locked version that the project no longer allows.
        for dependency in declared.iter().filter(|it| !it.versions.is_empty()) {
            self.constrain(dependency.line_without_extras());
        }
        locked.iter().try_for_each(|dependency| self.add_dependency(dependency, folder))
    }

    /// For a lock that does not say which of its packages a platform needs. Each item is a name and a version.
    pub(super) fn keep_to<'a>(&mut self, locked: impl Iterator<Item = (&'a str, &'a str)>) {
        let mut by_name = BTreeMap::<_, Vec<_>>::new();
        for (name, version) in locked {
            by_name.entry(normal_name(name)).or_default().push(version);
        }
        for (name, locked) in by_name {
            self.constrain(name + &versions::spanning(&locked));
        }
    }

    fn constrain(&mut self, line: String) {
        self.essence.push(format!("true {line}"));
        self.constraints.push(line);
    }

    pub(super) fn add_importable(&mut self, folder: &Path) {
        let folder = without_dots(folder);
        if !self.importable.contains(&folder) {
            self.importable.push(folder);
        }
    }

    /// One of the project's own. What it needs is installed, and it is imported from where it is.
    pub(super) fn add_package(&mut self, folder: &Path, extras: &[String]) -> io::Result<()> {
        let key = (without_dots(folder), extras.to_vec());
        if self.added.contains(&key) {
            return Ok(());
        }
        self.added.push(key);
        self.add_importable(folder);
        let package = Package::read(folder)?;
        if let Some(needed) = package.needs(extras)? {
            return needed.iter().try_for_each(|dependency| self.add_dependency(dependency, folder));
        }
        let extras = if extras.is_empty() { String::new() } else { format!("[{}]", extras.join(",")) };
        self.built.push(format!("-e {}{extras}", file_url(&without_dots(folder))));
        self.essence.push(extras);
        self.builds_in_tree = true;
        package.build_inputs().iter().try_for_each(|file| self.note_file(file))
    }

    /// A wheel, or a folder that is built and installed.
    pub(super) fn note_local(&mut self, path: &Path) -> io::Result<()> {
        if !path.is_dir() {
            return self.note_file(path);
        }
        let is_leftover = |it: &PathBuf| it.ends_with("build") || it.extension().is_some_and(|it| it == "egg-info");
        let leftovers = [path, &path.join("src")].into_iter().flat_map(disk::children).filter(is_leftover).collect();
        let parcel = Scan::of_code(path, leftovers)?.hash(&mut KnownHashes::default(), drop)?;
        self.essence.push(parcel.tree.sha256.to_string());
        self.builds_in_tree = true;
        Ok(())
    }

    fn note_file(&mut self, file: &Path) -> io::Result<()> {
        let size = file.metadata().map_err(cannot("read", file))?.len();
        let hash = (size <= MAX_HASHED).then(|| hash_file(file)).transpose().map_err(cannot("read", file))?;
        self.essence.push(format!("{} {size} {}", name_of(file), hash.unwrap_or_default()));
        Ok(())
    }
}

/// The value, if the line is this option.
pub(super) fn option<'a>(line: &'a str, short: &str, long: &str) -> Option<&'a str> {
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
    fn a_file_as_people_save_it_is_the_same_as_a_clean_one() {
        let clean = gather(&[("r.txt", b"numpy==2.1\ntorch\n")]).unwrap().essence;
        for text in ["\u{feff}numpy==2.1\r\ntorch", "# mine \\\n\nnumpy==2.1  # pinned\n  torch\t# big\n\n"] {
            assert_eq!(gather(&[("r.txt", text.as_bytes())]).unwrap().essence, clean, "{text:?}");
        }
        let utf16 = "\u{feff}numpy==2.1\r\ntorch\r\n".encode_utf16();
        let little: Vec<_> = utf16.clone().flat_map(u16::to_le_bytes).collect();
        let big: Vec<_> = utf16.flat_map(u16::to_be_bytes).collect();
        for bytes in [&little[..], &big, b"numpy==2.1 # caf\xe9\rtorch\r"] {
            assert_eq!(gather(&[("r.txt", bytes)]).unwrap().essence, clean, "{bytes:?}");
        }
        let without_mark = gather(&[("r.txt", &little[2..])]).err().unwrap();
        assert_eq!(without_mark.to_string(), "r.txt is not text; save it as UTF-8");
    }

    #[test]
    fn all_that_a_file_refers_to_counts() {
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

        assert_eq!(gather(&files).unwrap().essence, all.essence);
        for at in 1..files.len() {
            let mut changed = files;
            changed[at].1 = b"project.name = 'z'";
            assert_ne!(gather(&changed).unwrap().essence, all.essence, "{}", files[at].0);
        }
        assert!(gather(&[("r.txt", b"-r r.txt")]).err().unwrap().to_string().contains("includes itself"));
    }
}
