//! Deciding which files and folders to record, from a job's command, project and Python environment.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use trainyard_content::{Scan, disk, is_environment};
use trainyard_model::Timestamp;
use trainyard_model::spec::{Program, Spec, Table, without_dots};

use super::kinds::{self, CodeClass, NamedPurpose};
use super::python;
use super::walk::{self, CodeWalk};
use crate::tools::work_tree;

/// At most this many values of a sweep are tried as paths.
const MAX_VALUES_TRIED: usize = 2000;
/// At most this many of the names that the code mentions are looked for in a folder that was not walked.
const MAX_MENTIONS: usize = 20_000;
/// The scripts in these folders belong to the system, and not to a project.
const SYSTEM_FOLDERS: [&str; 6] = ["/bin", "/etc", "/lib", "/proc", "/sbin", "/usr"];
/// These folders are never walked, and neither is a home folder.
const SHARED_FOLDERS: [&str; 4] = ["/", "/tmp", "/var/tmp", "/dev/shm"];
const PROJECT_FILES: [&str; 2] = ["pyproject.toml", "setup.py"];

/// The code that has been found. Its paths are relative to `/`.
pub struct FoundCode {
    pub scan: Scan,
    /// Set if there was more code than a record may have.
    pub is_partial: bool,
    /// When the search began.
    pub at: Timestamp,
}

/// `cwd` is canonical, and is `None` for a job that runs in a folder of its own. `env` is the job's environment.
pub(super) fn find(spec: &Spec, cwd: Option<&Path>, env: &Table, excluded: Vec<PathBuf>) -> FoundCode {
    let at = SystemTime::now().into();
    let mut scan = Scan::of_live_files(Path::new("/"));
    // A job that does not run in place can reach its user's folders only by absolute paths.
    let is_in_place = cwd.is_some() && !spec.is_frozen();
    let projects: Vec<_> = cwd.into_iter().chain(cwd.and_then(project_of)).map(Path::to_owned).collect();
    let cwd = cwd.unwrap_or(Path::new("/"));
    let home = env.get("HOME").and_then(|home| Path::new(home).canonicalize().ok());
    let mut finder = CodeFinder { walk: CodeWalk::new(excluded), cwd, home, scripts: BTreeSet::new() };

    let named = finder.paths_named_by(spec);
    for named in named.iter().filter(|named| named.is_absolute || is_in_place) {
        finder.add_named(&named.path, named.role);
    }
    if is_in_place {
        for project in &projects {
            finder.add_root(project);
        }
    }
    if spec.image.is_none() && !spec.install_deps {
        let paths: Vec<_> = named.iter().map(|named| named.path.clone()).collect();
        for folder in python::editable_folders(env, &paths, &projects) {
            finder.add_root(&folder);
        }
    }
    finder.add_python_path(env, is_in_place);
    finder.add_folders_beside_tree(spec);
    finder.follow_parents();
    finder.probe_unfinished();
    finder.remove_json_named_as_data(&named);

    for (path, metadata) in &finder.walk.files {
        scan.add_file(path.trim_start_matches('/').to_owned(), metadata);
    }
    FoundCode { scan, is_partial: finder.walk.is_full, at }
}

/// Why a job names a path.
#[derive(Clone, Copy, PartialEq, Eq)]
enum PathRole {
    /// The job changes into that folder, or imports from it.
    Folder,
    /// The path is the value of a flag or parameter, whose name suggests this purpose.
    Value(NamedPurpose),
}

/// An existing path that occurs in a job's command or parameters.
struct NamedPath {
    path: PathBuf,
    role: PathRole,
    /// Set if it was written as an absolute path, or with `~`.
    is_absolute: bool,
}

struct CodeFinder<'a> {
    walk: CodeWalk,
    cwd: &'a Path,
    home: Option<PathBuf>,
    /// The source files that the job names.
    scripts: BTreeSet<PathBuf>,
}

/// The words of a command that may be paths, each with the role that the flag before it suggests.
fn words_with_roles(program: &Program) -> Vec<(String, PathRole)> {
    // `words` splits an argument at its spaces, so the whole arguments are tried too.
    let arguments = if let Program::Command(argv) = program { argv.as_slice() } else { &[] };
    let all_words = program.words().into_iter().chain(arguments.iter().map(String::as_str));
    let mut words = Vec::new();
    let mut previous_flag = "";
    for word in all_words.filter(|word| !word.is_empty()) {
        let (flag, value) = word.rsplit_once('=').unwrap_or((previous_flag, word));
        // argparse reads further arguments from a file that is named with `@`.
        let role = if value.starts_with('@') {
            PathRole::Value(NamedPurpose::Config)
        } else if ["cd", "PYTHONPATH"].contains(&flag) {
            PathRole::Folder
        } else {
            PathRole::Value(NamedPurpose::of(flag))
        };
        words.push((value.trim_start_matches('@').to_owned(), role));
        previous_flag = if word == "cd" || (word.starts_with('-') && !word.contains('=')) { word } else { "" };
    }
    words
}

impl CodeFinder<'_> {
    fn paths_named_by(&self, spec: &Spec) -> Vec<NamedPath> {
        let mut words = Vec::new();
        if let Some(setup) = &spec.setup {
            words.extend(words_with_roles(&Program::Shell(setup.clone())));
        }
        words.extend(words_with_roles(&spec.program));
        let values = spec.params.iter().chain(spec.sweep.listed_values()).take(MAX_VALUES_TRIED);
        words.extend(values.map(|(name, value)| (value.clone(), PathRole::Value(NamedPurpose::of(name)))));
        words.extend(spec.program.scripts().into_iter().map(|script| (script, PathRole::Value(NamedPurpose::Any))));

        let mut paths = Vec::new();
        for (word, role) in words {
            let path = match (word.strip_prefix("~/"), &self.home) {
                (Some(rest), Some(home)) => home.join(rest),
                _ => self.cwd.join(&word),
            };
            if path.exists() {
                paths.push(NamedPath { path, role, is_absolute: word.starts_with(['/', '~']) });
            }
        }
        paths
    }

    /// Skips the folders of installed packages.
    fn add_python_path(&mut self, env: &Table, is_in_place: bool) {
        let folders = env.get("PYTHONPATH").into_iter().flat_map(std::env::split_paths);
        for folder in folders.filter(|folder| folder.is_absolute() || is_in_place) {
            let folder = self.cwd.join(folder);
            if !disk::children(&folder).iter().any(|child| walk::is_dist_info(&child.to_string_lossy())) {
                self.add_named(&folder, PathRole::Folder);
            }
        }
    }

    /// A frozen job reaches the folders beside its tree where they are, so their code has to be recorded too.
    fn add_folders_beside_tree(&mut self, spec: &Spec) {
        let Some(surroundings) = &spec.provenance.surroundings else { return };
        let root = Path::new(&surroundings.root);
        for relative in surroundings.paths() {
            let path = without_dots(&root.join(relative));
            if relative.starts_with("..")
                && NamedPurpose::of_folder(relative) != NamedPurpose::Data
                && !root.starts_with(&path)
            {
                self.add_named(&path, PathRole::Folder);
            }
        }
    }

    /// A JSON file that the job names as its input or output is data, whatever folder it is in.
    fn remove_json_named_as_data(&mut self, named: &[NamedPath]) {
        for NamedPath { path, role, .. } in named {
            if *role == PathRole::Value(NamedPurpose::Data)
                && path.extension().is_some_and(|extension| extension == "json")
                && let Some(path) = with_canonical_folder(path)
            {
                self.walk.files.remove(&*path.to_string_lossy());
            }
        }
    }

    fn add_named(&mut self, path: &Path, role: PathRole) {
        let Some(path) = with_canonical_folder(path) else { return };
        let is_installed = path.ancestors().take(5).any(is_environment)
            || SYSTEM_FOLDERS.iter().any(|folder| path.starts_with(folder));
        if is_installed && path.parent() != Some(self.cwd) {
            return;
        }
        if path.is_dir() {
            self.add_named_folder(&path, role);
        } else if let PathRole::Value(purpose) = role {
            self.add_named_file(&path, purpose);
        } else {
            self.add_named_file(&path, NamedPurpose::Any);
        }
    }

    fn add_named_folder(&mut self, path: &Path, role: PathRole) {
        let Ok(folder) = path.canonicalize() else { return };
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        match role {
            PathRole::Folder => self.add_root(&folder),
            PathRole::Value(purpose)
                if purpose == NamedPurpose::Config || NamedPurpose::of_folder(&name) == NamedPurpose::Config =>
            {
                self.add_root_for(&folder, NamedPurpose::Config);
            }
            PathRole::Value(_) => {}
        }
    }

    /// `purpose` is what the flag before the path suggests.
    fn add_named_file(&mut self, path: &Path, purpose: NamedPurpose) {
        let folder_name = path.parent().and_then(Path::file_name).unwrap_or_default().to_string_lossy();
        // The job's own folder may be called anything.
        let folder_purpose =
            if path.parent() == Some(self.cwd) { NamedPurpose::Any } else { NamedPurpose::of_folder(&folder_name) };
        let Some(class) = classify_named_file(path, purpose, folder_purpose) else { return };
        self.walk.add_file(path, if class == CodeClass::Source { CodeClass::Script } else { class });
        let Ok(target) = path.canonicalize() else { return };
        let Some(folder) = target.parent() else { return };
        if class == CodeClass::Source {
            self.scripts.insert(path.to_owned());
            self.add_root(folder);
            if let Some(project) = project_of(folder) {
                self.add_root(project);
            }
        } else if folder_purpose == NamedPurpose::Config {
            // A config may include its neighbours.
            self.add_root_for(folder, NamedPurpose::Config);
        }
    }

    /// Walks a project's folder. Its name says nothing about its files.
    fn add_root(&mut self, folder: &Path) {
        self.add_root_for(folder, NamedPurpose::Any);
    }

    fn add_root_for(&mut self, folder: &Path, purpose: NamedPurpose) {
        let is_too_large = SHARED_FOLDERS.iter().any(|shared| folder == Path::new(shared))
            || self.home.as_ref().is_some_and(|home| home.starts_with(folder));
        if is_too_large {
            self.walk.unfinished.push(folder.to_owned());
        } else {
            self.walk.add_folder(folder, purpose);
        }
    }

    /// A script may import from above its folder, as by `sys.path.append("../lib")`.
    fn follow_parents(&mut self) {
        for script in self.scripts.clone() {
            let text = fs::read_to_string(&script).unwrap_or_default();
            let upward: BTreeSet<_> = words_of(&text).filter(|word| *word == ".." || word.starts_with("../")).collect();
            for word in upward {
                for base in [self.cwd].into_iter().chain(script.parent()) {
                    let path = base.join(word);
                    let is_data = NamedPurpose::of(word) == NamedPurpose::Data;
                    if path.exists() && !is_data {
                        self.add_named(&path, PathRole::Folder);
                    }
                }
            }
        }
    }

    /// Looks in each folder that was not fully walked for the modules, folders and configs that the code mentions.
    fn probe_unfinished(&mut self) {
        let folders: BTreeSet<_> = std::mem::take(&mut self.walk.unfinished).into_iter().collect();
        if folders.is_empty() {
            return;
        }
        self.walk.renew_effort();
        let mut unread: Vec<_> = self.scripts.iter().map(|script| script.to_string_lossy().into_owned()).collect();
        let mut read = BTreeSet::new();
        let mut mentions = BTreeSet::new();
        while let Some(file) = unread.pop() {
            if !read.insert(file.clone()) || mentions.len() > MAX_MENTIONS {
                continue;
            }
            let text = fs::read_to_string(&file).unwrap_or_default();
            // The first part of `models.resnet` or `conf/base.yaml` is tried too.
            let names = words_of(&text).map(|word| word.trim_start_matches("./"));
            for name in names.flat_map(|word| [word, word.split(['.', '/']).next().unwrap_or(word)]) {
                if name.starts_with(|c: char| c.is_alphabetic() || c == '_') && mentions.insert(name.to_owned()) {
                    for folder in &folders {
                        unread.extend(self.probe(folder, name));
                    }
                }
            }
        }
    }

    /// Tries `name` as a file, a folder and a module in `folder`. Returns the files of code that this has led to.
    fn probe(&mut self, folder: &Path, name: &str) -> Vec<String> {
        let mut found = Vec::new();
        for name in [name.to_owned(), format!("{name}.py"), format!("{name}.yaml")] {
            let Ok(path) = folder.join(&name).canonicalize() else { continue };
            let purpose = Path::new(&name)
                .parent()
                .map_or(NamedPurpose::Any, |parent| NamedPurpose::of_folder(&parent.to_string_lossy()));
            if path.is_dir() {
                if !kinds::is_skipped_folder(&name) && !is_environment(&path) {
                    self.walk.add_folder(&path, NamedPurpose::of_folder(&name));
                }
            } else if let Some(class) = kinds::classify(&name, purpose) {
                self.walk.add_file(&path, class);
            }
            let prefix = path.to_string_lossy().into_owned();
            let under = self.walk.files.range(prefix.clone()..).take_while(|(file, _)| file.starts_with(&prefix));
            found.extend(under.map(|(file, _)| file.clone()));
        }
        found
    }
}

fn classify_named_file(path: &Path, purpose: NamedPurpose, folder_purpose: NamedPurpose) -> Option<CodeClass> {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let by_name = match purpose {
        // A flag such as `--config` says more than the file's name does.
        NamedPurpose::Config if kinds::is_text(&name) => Some(CodeClass::Config),
        NamedPurpose::Config => kinds::classify(&name, purpose),
        NamedPurpose::Data => kinds::classify(&name, NamedPurpose::Any),
        // `data/coco.yaml` is a config too.
        _ if kinds::is_config_format(&name) => kinds::classify(&name, NamedPurpose::Any),
        NamedPurpose::Any | NamedPurpose::Either => kinds::classify(&name, folder_purpose),
    };
    if by_name.is_some() {
        by_name
    } else if walk::has_shebang(path) {
        Some(CodeClass::Source)
    } else {
        (purpose == NamedPurpose::Config && !name.contains('.')).then_some(CodeClass::Config)
    }
}

fn words_of(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !(c.is_alphanumeric() || "_-./".contains(c))).filter(|word| !word.is_empty())
}

/// The git working tree that `folder` is in, or else the nearest Python project.
fn project_of(folder: &Path) -> Option<&Path> {
    let has_project_file = |folder: &&Path| PROJECT_FILES.iter().any(|file| folder.join(file).exists());
    work_tree(folder).or_else(|| folder.ancestors().find(has_project_file))
}

/// Resolves the symlinks in the folders of `path`, but not in its last component.
fn with_canonical_folder(path: &Path) -> Option<PathBuf> {
    match path.parent().zip(path.file_name()) {
        Some((folder, name)) => Some(folder.canonicalize().ok()?.join(name)),
        None => path.canonicalize().ok(),
    }
}
