//! Finding the code in a folder, without getting lost in the data beside it.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::fs::{self, DirEntry, File, Metadata};
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use trainyard_model::content::{MAX_RECORD, MAX_RECORD_FILES};

use super::kinds::{self, Class, Purpose};

/// So many entries are looked at in all, and in one folder.
const MAX_EFFORT: usize = 60_000;
const MAX_LISTED: usize = 10_000;
/// So many are looked at under a folder in which no code has turned up, and under one that is named as data.
const BUDGET: usize = 3000;
const DATA_BUDGET: usize = 500;
/// Opening a folder takes as long as reading so many entries.
const FOLDER_EFFORT: usize = 20;
/// More files of an uncertain kind than these, in one folder, are a data set.
const MAX_JSON_FILES: usize = 20;
const MAX_CONFIGS: usize = 300;
const MAX_NAMELESS: usize = 50;
/// A tree takes no more.
const MAX_DEPTH: usize = 90;
const MAX_PATH: usize = 3000;

pub(super) struct Walk {
    /// By their whole paths, whose folders have no links.
    pub(super) files: BTreeMap<String, Metadata>,
    /// The folders that may have more code than was found in them.
    pub(super) unfinished: Vec<PathBuf>,
    /// There was more code than a record may have.
    pub(super) is_full: bool,
    size: u64,
    /// The folders that have been gone through, and the folders and files that are left out.
    visited: BTreeSet<PathBuf>,
    effort: usize,
}

struct Visit {
    folder: PathBuf,
    purpose: Purpose,
    /// The index of the budget that it shares with the other folders under the last one that had code. A root has none.
    budget: Option<usize>,
}

/// A folder's entries, sorted by what they may be.
#[derive(Default)]
struct Listing {
    candidates: Vec<(DirEntry, Class)>,
    /// Files without an extension.
    nameless: Vec<DirEntry>,
    folders: Vec<(PathBuf, Purpose)>,
    length: usize,
    has_weights: bool,
    is_environment: bool,
}

impl Walk {
    pub(super) fn new(left_out: impl IntoIterator<Item = PathBuf>) -> Self {
        let visited = left_out.into_iter().collect();
        Self { files: BTreeMap::new(), unfinished: Vec::new(), is_full: false, size: 0, visited, effort: 0 }
    }

    /// Lets it look at as many entries again, for folders that are known to matter.
    pub(super) fn renew_effort(&mut self) {
        self.effort = 0;
    }

    /// `root` has no links. Breadth first, so that what is cut off is far from it.
    pub(super) fn add_folder(&mut self, root: &Path, purpose: Purpose) {
        let mut pending = VecDeque::from([Visit { folder: root.to_owned(), purpose, budget: None }]);
        let mut budgets = Vec::new();
        while let Some(Visit { folder, purpose, budget }) = pending.pop_front() {
            if self.effort > MAX_EFFORT {
                self.unfinished.push(root.to_owned());
                return;
            }
            let most = budget.map_or(MAX_LISTED, |at| budgets[at]);
            if most == 0 || self.visited.contains(&folder) {
                continue;
            }
            let listing = Listing::read(&folder, purpose, most);
            let effort = listing.length + FOLDER_EFFORT;
            self.effort += effort;
            if let Some(at) = budget {
                budgets[at] = most.saturating_sub(effort);
            }
            let is_cut = listing.length == most;
            if is_cut && (budget.is_none() || listing.count(Class::Source) > 0) {
                self.unfinished.push(folder.clone());
            }
            self.visited.insert(folder);
            if listing.is_environment && budget.is_some() {
                continue;
            }

            let has_code = self.add_listed(&listing, purpose, budget.is_none(), is_cut) || budget.is_none();
            for (folder, purpose) in listing.folders {
                if has_code {
                    budgets.push(if purpose == Purpose::Data { DATA_BUDGET } else { BUDGET });
                }
                let budget = if has_code { Some(budgets.len() - 1) } else { budget };
                pending.push_back(Visit { folder, purpose, budget });
            }
        }
    }

    /// Says whether the folder is one of code.
    fn add_listed(&mut self, listing: &Listing, purpose: Purpose, is_root: bool, is_cut: bool) -> bool {
        let has_source = listing.count(Class::Source) > 0;
        let is_project = has_source || is_root;
        // A `config.json` beside weights belongs to them.
        let is_model = listing.has_weights && !is_root;
        let is_plain = !is_cut && !listing.has_weights && listing.count(Class::Config) <= MAX_CONFIGS;
        let is_among_configs = matches!(purpose, Purpose::Config | Purpose::Either);
        let takes_configs = is_project || is_among_configs || is_plain;
        let takes_json = (is_project || is_among_configs) && listing.count(Class::Json) <= MAX_JSON_FILES;
        for (entry, class) in &listing.candidates {
            let is_taken = match class {
                Class::Script | Class::Source => true,
                _ if is_model && entry.path().extension().is_some_and(|extension| extension == "json") => false,
                Class::Config => takes_configs,
                Class::Json => takes_json,
            };
            match entry.metadata() {
                Ok(file) if is_taken && file.is_symlink() => self.add_file(&entry.path(), *class),
                Ok(file) if is_taken => self.insert(entry.path(), file, *class),
                _ => {}
            }
        }
        if purpose != Purpose::Data && listing.nameless.len() <= MAX_NAMELESS {
            let executables = listing.nameless.iter().filter(|it| it.metadata().is_ok_and(|it| it.mode() & 0o100 != 0));
            for script in executables.map(DirEntry::path).filter(|path| has_shebang(path)) {
                self.add_file(&script, Class::Source);
            }
        }
        has_source || (purpose == Purpose::Config && !listing.candidates.is_empty())
    }

    /// The folders of `path` have no links. If it is one itself, both it and its target are taken.
    pub(super) fn add_file(&mut self, path: &Path, class: Class) {
        let Ok((file, target)) = path.metadata().and_then(|file| Ok((file, path.canonicalize()?))) else { return };
        self.insert(path.to_owned(), file.clone(), class);
        self.insert(target, file, class);
    }

    fn insert(&mut self, path: PathBuf, file: Metadata, class: Class) {
        if self.visited.contains(&path) {
            return;
        }
        let is_readable = file.is_file() && (file.mode() & 0o444 == 0o444 || File::open(&path).is_ok());
        let Ok(path) = path.into_os_string().into_string() else { return };
        let is_in_reach = path.len() < MAX_PATH && path.matches('/').count() < MAX_DEPTH;
        if !is_readable || !is_in_reach || file.len() > class.max_size() || self.files.contains_key(&path) {
            return;
        }
        if self.size + file.len() > MAX_RECORD.0 || self.files.len() >= MAX_RECORD_FILES {
            self.is_full = true;
            return;
        }
        self.size += file.len();
        self.files.insert(path, file);
    }
}

impl Listing {
    /// Of at most so many entries. What cannot be read has no code that the job could run.
    fn read(folder: &Path, purpose: Purpose, most: usize) -> Self {
        let mut listing = Self::default();
        for entry in fs::read_dir(folder).into_iter().flatten().flatten().take(most) {
            listing.length += 1;
            let (Ok(name), Ok(kind)) = (entry.file_name().into_string(), entry.file_type()) else { continue };
            listing.is_environment |= name == "pyvenv.cfg" || name == "conda-meta" || is_package_record(&name);
            listing.has_weights |= kinds::is_weights(name.as_ref());
            let class = kinds::classify(&name, purpose).filter(|_| !kind.is_dir());
            // Data sets are often links by the thousand, and those have extensions.
            let is_linked_folder = kind.is_symlink() && !name.contains('.') && entry.path().is_dir();
            if kind.is_dir() || is_linked_folder {
                let path = if is_linked_folder { entry.path().canonicalize().ok() } else { Some(entry.path()) };
                let path = path.filter(|path| !kinds::is_passed_over(&name) && !folder.starts_with(path));
                listing.folders.extend(path.map(|path| (path, purpose.inside(&name))));
            } else if let Some(class) = class {
                listing.candidates.push((entry, class));
            } else if !name.contains('.') {
                listing.nameless.push(entry);
            }
        }
        // The same files are then found each time, and the likeliest first.
        listing.folders.sort_by(|a, b| (a.1 == Purpose::Data, &a.0).cmp(&(b.1 == Purpose::Data, &b.0)));
        listing
    }

    fn count(&self, class: Class) -> usize {
        self.candidates.iter().filter(|(_, own)| *own == class).count()
    }
}

/// An installer leaves one beside each package, also with `pip install --target`.
pub(super) fn is_package_record(name: &str) -> bool {
    name.ends_with(".dist-info")
}

pub(super) fn has_shebang(path: &Path) -> bool {
    let mut start = [0; 2];
    path.is_file() && File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok() && start == *b"#!"
}
