//! Finding the code of a job that runs in its user's folder, to record it at the submit.
//!
//! That is the source and config files of its project, of what its command names, and of what its Python imports from
//! other folders. A folder that is too wide to go through, such as a home folder, is probed for the names that the code
//! mentions.

mod kinds;
mod python;
mod submit;
mod walk;

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use kinds::{Class, Purpose};
pub use kinds::{is_among_configs, is_compiled, is_plain_json, is_source, is_surely_code, is_weights, may_be_code};
pub use submit::find_code;
use trainyard_content::{Scan, disk, is_environment};
use trainyard_model::Timestamp;
use trainyard_model::spec::{Program, Spec, Table, without_dots};
use walk::Walk;

use crate::work_tree;

/// Of a sweep's values, so many are tried as paths.
const MAX_VALUES: usize = 2000;
/// Of the names that the code mentions, so many are looked for in a wide folder.
const MAX_MENTIONS: usize = 20_000;
/// Their scripts are the system's, and are no part of a project.
const SYSTEM: [&str; 6] = ["/bin", "/etc", "/lib", "/proc", "/sbin", "/usr"];
const SHARED: [&str; 4] = ["/", "/tmp", "/var/tmp", "/dev/shm"];
const PROJECT_FILES: [&str; 2] = ["pyproject.toml", "setup.py"];

/// The code that has been found. Its paths count from `/`.
pub struct Found {
    pub scan: Scan,
    /// There was more than a record may have.
    pub is_partial: bool,
    /// When the search began.
    pub at: Timestamp,
}

/// `cwd` has no links, and is absent for a job that runs in a folder of its own. `env` is the job's.
pub fn find(spec: &Spec, cwd: Option<&Path>, env: &Table, left_out: Vec<PathBuf>) -> Found {
    let at = SystemTime::now().into();
    let mut scan = Scan::of_live_files(Path::new("/"));
    // Any other job reaches the user's folders only by whole paths.
    let is_in_place = cwd.is_some() && !spec.is_frozen();
    let projects: Vec<_> = cwd.into_iter().chain(cwd.and_then(project_of)).map(Path::to_owned).collect();
    let cwd = cwd.unwrap_or(Path::new("/"));
    let home = env.get("HOME").and_then(|home| Path::new(home).canonicalize().ok());
    let mut finder = Finder { walk: Walk::new(left_out), cwd, home, scripts: BTreeSet::new() };

    let named = finder.named_by(spec);
    for (path, role, _) in named.iter().filter(|(.., is_whole)| *is_whole || is_in_place) {
        finder.add_named(path, *role);
    }
    if is_in_place {
        projects.iter().for_each(|project| finder.add_root(project));
    }
    if spec.image.is_none() && !spec.install_deps {
        let paths: Vec<_> = named.iter().map(|(path, ..)| path.clone()).collect();
        python::editable_folders(env, &paths, &projects).iter().for_each(|folder| finder.add_root(folder));
    }
    let python_path = env.get("PYTHONPATH").into_iter().flat_map(std::env::split_paths);
    for folder in python_path.filter(|folder| folder.is_absolute() || is_in_place).map(|folder| cwd.join(folder)) {
        if !disk::children(&folder).iter().any(|child| walk::is_package_record(&child.to_string_lossy())) {
            finder.add_named(&folder, Role::Folder);
        }
    }
    if let Some(surroundings) = &spec.provenance.surroundings {
        // A frozen job reaches these where they are.
        let root = Path::new(&surroundings.root);
        let beside =
            surroundings.paths().filter(|path| path.starts_with("..") && Purpose::of_folder(path) != Purpose::Data);
        for path in beside.map(|path| without_dots(&root.join(path))).filter(|path| !root.starts_with(path)) {
            finder.add_named(&path, Role::Folder);
        }
    }
    finder.follow_parents();
    finder.probe_unfinished();

    // What is named as the job's input or output is data, whatever its folder says.
    for (path, ..) in named.iter().filter(|(_, role, _)| *role == Role::Value(Purpose::Data)) {
        let is_json = path.extension().is_some_and(|extension| extension == "json");
        if let Some(path) = without_linked_folders(path).filter(|_| is_json) {
            finder.walk.files.remove(&*path.to_string_lossy());
        }
    }
    for (path, file) in &finder.walk.files {
        scan.add_file(path.trim_start_matches('/').to_owned(), file);
    }
    Found { scan, is_partial: finder.walk.is_full, at }
}

/// Why a job names a path.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    /// It goes there by `cd`, or imports from it.
    Folder,
    /// With what the flag before it says.
    Value(Purpose),
}

struct Finder<'a> {
    walk: Walk,
    cwd: &'a Path,
    home: Option<PathBuf>,
    /// The source files that the job names.
    scripts: BTreeSet<PathBuf>,
}

impl Finder<'_> {
    /// The paths that exist among its words, each with whether it is written as a whole path.
    fn named_by(&self, spec: &Spec) -> Vec<(PathBuf, Role, bool)> {
        let lines = spec.setup.iter().map(|line| Program::Shell(line.clone()));
        let mut words = Vec::new();
        for program in lines.chain([spec.program.clone()]) {
            let mut before = "";
            // An argument may have spaces, and `words` splits it.
            let whole = if let Program::Command(argv) = &program { argv.as_slice() } else { &[] };
            for word in program.words().into_iter().chain(whole.iter().map(String::as_str)).filter(|it| !it.is_empty())
            {
                let (flag, value) = word.rsplit_once('=').unwrap_or((before, word));
                let role = match value.strip_prefix('@') {
                    Some(_) => Role::Value(Purpose::Config),
                    None if ["cd", "PYTHONPATH"].contains(&flag) => Role::Folder,
                    None => Role::Value(Purpose::of(flag)),
                };
                words.push((value.trim_start_matches('@').to_owned(), role));
                before = if word == "cd" || (word.starts_with('-') && !word.contains('=')) { word } else { "" };
            }
        }
        let swept = spec.sweep.axes.iter().flat_map(|(name, values)| values.iter().map(move |value| (name, value)));
        let values = spec.params.iter().chain(swept).take(MAX_VALUES);
        words.extend(values.map(|(name, value)| (value.clone(), Role::Value(Purpose::of(name)))));
        words.extend(spec.program.scripts().into_iter().map(|script| (script, Role::Value(Purpose::Any))));

        let locate = |word: &str| match (word.strip_prefix("~/"), &self.home) {
            (Some(rest), Some(home)) => home.join(rest),
            _ => self.cwd.join(word),
        };
        let paths = words.into_iter().map(|(word, role)| (locate(&word), role, word.starts_with(['/', '~'])));
        paths.filter(|(path, ..)| path.exists()).collect()
    }

    fn add_named(&mut self, path: &Path, role: Role) {
        let Some(path) = without_linked_folders(path) else { return };
        let is_installed = path.ancestors().take(5).any(is_environment) || SYSTEM.iter().any(|it| path.starts_with(it));
        if is_installed && path.parent() != Some(self.cwd) {
            return;
        }
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let purpose = if let Role::Value(purpose) = role { purpose } else { Purpose::Any };
        if path.is_dir() {
            let Ok(folder) = path.canonicalize() else { return };
            if purpose == Purpose::Config || (role != Role::Folder && Purpose::of_folder(&name) == Purpose::Config) {
                self.add_root_for(&folder, Purpose::Config);
            } else if role == Role::Folder {
                self.add_root(&folder);
            }
            return;
        }
        let folder_name = path.parent().and_then(Path::file_name).unwrap_or_default().to_string_lossy();
        // The job's own folder may be called anything.
        let folder_purpose =
            if path.parent() == Some(self.cwd) { Purpose::Any } else { Purpose::of_folder(&folder_name) };
        let class = match purpose {
            // A flag such as `--config` says more than the file's name.
            Purpose::Config if kinds::is_text(&name) => Some(Class::Config),
            Purpose::Config => kinds::classify(&name, purpose),
            Purpose::Data => kinds::classify(&name, Purpose::Any),
            // `data/coco.yaml` is a config too.
            _ if kinds::is_config_format(&name) => kinds::classify(&name, Purpose::Any),
            Purpose::Any | Purpose::Either => kinds::classify(&name, folder_purpose),
        };
        let class = class.or_else(|| walk::has_shebang(&path).then_some(Class::Source));
        let Some(class) = class.or((purpose == Purpose::Config && !name.contains('.')).then_some(Class::Config)) else {
            return;
        };
        self.walk.add_file(&path, if class == Class::Source { Class::Script } else { class });
        let Some(folder) = path.canonicalize().ok().and_then(|real| Some(real.parent()?.to_owned())) else { return };
        if class == Class::Source {
            self.scripts.insert(path.clone());
            self.add_root(&folder);
            project_of(&folder).into_iter().for_each(|project| self.add_root(project));
        } else if folder_purpose == Purpose::Config {
            // A config may include its neighbours.
            self.add_root_for(&folder, Purpose::Config);
        }
    }

    /// The name of a project says nothing of its files.
    fn add_root(&mut self, folder: &Path) {
        self.add_root_for(folder, Purpose::Any);
    }

    fn add_root_for(&mut self, folder: &Path, purpose: Purpose) {
        let is_wide = SHARED.iter().any(|shared| folder == Path::new(shared))
            || self.home.as_ref().is_some_and(|home| home.starts_with(folder));
        if is_wide {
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
                    let is_data = Purpose::of(word) == Purpose::Data;
                    if path.exists() && !is_data {
                        self.add_named(&path, Role::Folder);
                    }
                }
            }
        }
    }

    /// Looks in each folder that was not gone through for the modules, folders and configs that the code names.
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
            // Of `models.resnet` and `conf/base.yaml` also the first part.
            let names = words_of(&text).map(|word| word.trim_start_matches("./"));
            for name in names.flat_map(|word| [word, word.split(['.', '/']).next().unwrap_or(word)]) {
                if name.starts_with(|c: char| c.is_alphabetic() || c == '_') && mentions.insert(name.to_owned()) {
                    folders.iter().for_each(|folder| unread.extend(self.probe(folder, name)));
                }
            }
        }
    }

    /// Gives the files of code that `name` has led to.
    fn probe(&mut self, folder: &Path, name: &str) -> Vec<String> {
        let mut found = Vec::new();
        for name in [name.to_owned(), format!("{name}.py"), format!("{name}.yaml")] {
            let Ok(path) = folder.join(&name).canonicalize() else { continue };
            let purpose =
                Path::new(&name).parent().map_or(Purpose::Any, |it| Purpose::of_folder(&it.to_string_lossy()));
            if path.is_dir() {
                if !kinds::is_passed_over(&name) && !is_environment(&path) {
                    self.walk.add_folder(&path, Purpose::of_folder(&name));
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

fn words_of(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !(c.is_alphanumeric() || "_-./".contains(c))).filter(|word| !word.is_empty())
}

fn project_of(folder: &Path) -> Option<&Path> {
    let has_project_file = |folder: &&Path| PROJECT_FILES.iter().any(|file| folder.join(file).exists());
    work_tree(folder).or_else(|| folder.ancestors().find(has_project_file))
}

fn without_linked_folders(path: &Path) -> Option<PathBuf> {
    match path.parent().zip(path.file_name()) {
        Some((folder, name)) => Some(folder.canonicalize().ok()?.join(name)),
        None => path.canonicalize().ok(),
    }
}
