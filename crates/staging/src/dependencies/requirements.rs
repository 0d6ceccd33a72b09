//! Requirements, gathered from all the files that they refer to. What they are hashed by does not depend on where the
//! project is, nor on comments and line ends.

use std::collections::BTreeSet;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use trainyard_content::{KnownHashes, Scan, cannot, disk, hash_file};

use crate::news;

const MAX_NESTING: u8 = 10;
/// A larger wheel is known by its name and size, since this is on the way to each start.
const MAX_HASHED: u64 = 8 << 20;

#[derive(Default)]
pub(super) struct Requirements {
    /// For an installer that runs in the project's folder.
    pub(super) lines: Vec<String>,
    pub(super) constraints: Vec<String>,
    /// What to hash.
    pub(super) essence: Vec<String>,
    /// The project's own packages.
    pub(super) importable: Vec<PathBuf>,
    pub(super) builds_in_tree: bool,
}

pub(super) fn read_text(file: &Path) -> io::Result<String> {
    match fs::read_to_string(file) {
        Ok(text) => Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n")),
        Err(error) if error.kind() == io::ErrorKind::InvalidData => {
            Err(io::Error::other(format!("{} is not UTF-8; PowerShell's > writes UTF-16, for one", name_of(file))))
        }
        Err(error) => Err(cannot("read", file)(error)),
    }
}

pub(super) fn read_toml(file: &Path) -> io::Result<toml::Table> {
    read_text(file)?.parse().map_err(|error: toml::de::Error| {
        io::Error::other(format!("{} is not valid TOML: {}", name_of(file), error.message()))
    })
}

fn name_of(file: &Path) -> impl std::fmt::Display {
    file.file_name().unwrap_or_default().display()
}

/// The texts of the list at `keys`, if there is one.
pub(super) fn list_at(table: &toml::Table, keys: &[&str]) -> Option<Vec<String>> {
    let (first, rest) = keys.split_first()?;
    let list = rest.iter().try_fold(table.get(*first)?, |value, key| value.get(key))?.as_array()?;
    Some(list.iter().filter_map(|item| Some(item.as_str()?.to_owned())).collect())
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
        let uncommented =
            |line: &str| line.split(" #").flat_map(|it| it.split("\t#")).next().unwrap_or_default().to_owned();
        let text = read_text(file)?.lines().map(|line| uncommented(&format!(" {line}")) + "\n").collect::<String>();
        let lines = text.replace("\\\n", " ");
        let mut lines = lines.lines().map(str::trim).filter(|line| !line.is_empty());
        lines.try_for_each(|line| self.add_line(line, (file.parent().unwrap_or(project), project), constrains, nesting))
    }

    fn add_line(
        &mut self,
        line: &str,
        (beside, project): (&Path, &Path),
        constrains: bool,
        nesting: u8,
    ) -> io::Result<()> {
        let local = |short, long| option(line, short, long).filter(|value| !value.contains("://"));
        if let Some(file) = local("-r", "--requirement") {
            return self.read(&beside.join(file), project, constrains, nesting);
        } else if let Some(file) = local("-c", "--constraint") {
            return self.read(&beside.join(file), project, true, nesting);
        }
        self.essence.push(format!("{constrains} {line}"));
        let editable = option(line, "-e", "--editable");
        let line = editable.unwrap_or(line);
        let (path, extras) = line.trim_end_matches(']').split_once('[').unwrap_or((line, ""));
        let is_path = editable.is_some() || path.contains(['.', '/']);
        let path = Some(project.join(path.trim_start_matches("file:"))).filter(|it| is_path && it.exists());
        match (local("-f", "--find-links").map(|folder| beside.join(folder)), path) {
            (Some(folder), _) => {
                let mut wheels = disk::children(&folder);
                wheels.sort();
                wheels.iter().filter(|wheel| wheel.is_file()).try_for_each(|wheel| self.note_file(wheel))?;
                self.lines.push(format!("--find-links {}", file_url(&folder)));
                return Ok(());
            }
            (_, Some(folder)) if folder.is_dir() && (editable.is_some() || folder == project) => {
                return self.add_package(&folder, extras);
            }
            (_, Some(path)) => self.note_local(&path)?,
            _ => {}
        }
        if constrains { &mut self.constraints } else { &mut self.lines }.push(line.to_owned());
        Ok(())
    }

    /// One of the project's own. What it needs is installed, and it is imported from where it is.
    pub(super) fn add_package(&mut self, folder: &Path, extras: &str) -> io::Result<()> {
        self.importable.push(folder.components().collect());
        let file = folder.join("pyproject.toml");
        let table = file.exists().then(|| read_toml(&file)).transpose()?.unwrap_or_default();
        if !table.contains_key("project") && folder.join("setup.py").exists() {
            news::log("a package of the project goes on PYTHONPATH, without what only its setup.py asks for");
        }
        let own_name =
            table.get("project").and_then(|project| project.get("name")?.as_str()).map(|name| super::pin(name, ""));
        let mut needed = list_at(&table, &["project", "dependencies"]).unwrap_or_default();
        let (mut pending, mut seen) = (vec![extras.to_owned()], BTreeSet::new());
        while let Some(extras) = pending.pop() {
            let extras = extras.split(',').map(str::trim).filter(|&extra| seen.insert(extra.to_owned()));
            for line in
                extras.filter_map(|extra| list_at(&table, &["project", "optional-dependencies", extra])).flatten()
            {
                // An extra like `all` names the project itself, with its other extras.
                match line.split_once('[').filter(|(name, _)| Some(super::pin(name.trim(), "")) == own_name) {
                    Some((_, more)) => pending.push(more.split(']').next().unwrap_or_default().to_owned()),
                    None => needed.push(line),
                }
            }
        }
        self.essence.extend_from_slice(&needed);
        self.lines.extend(needed);
        Ok(())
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
        let size = file.metadata()?.len();
        let hash = (size <= MAX_HASHED).then(|| hash_file(file)).transpose().map_err(cannot("read", file))?;
        self.essence.push(format!("{} {size} {}", name_of(file), hash.unwrap_or_default()));
        Ok(())
    }
}

/// The value, if the line is this option.
fn option<'a>(line: &'a str, short: &str, long: &str) -> Option<&'a str> {
    let value = line.strip_prefix(long).or_else(|| line.strip_prefix(short))?;
    Some(value.trim_start_matches([' ', '\t', '=']).trim_matches(['"', '\'']))
}

/// pip and uv do not agree on quotes.
fn file_url(path: &Path) -> String {
    let spell = |&byte: &u8| match byte {
        _ if byte.is_ascii_alphanumeric() || b"/._-".contains(&byte) => char::from(byte).to_string(),
        _ => format!("%{byte:02X}"),
    };
    path.as_os_str().as_encoded_bytes().iter().map(spell).fold("file://".to_owned(), |url, part| url + &part)
}

#[cfg(test)]
mod tests {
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
        let utf16 = gather(&[("r.txt", b"\xff\xfen\0")]).err().unwrap();
        assert!(utf16.to_string().starts_with("r.txt is not UTF-8"), "{utf16}");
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
