//! Finding the code in a folder in bounded time, however much data lies beside it.
//!
//! The *effort* of a walk is the number of entries that it looks at. Besides an overall limit, each subfolder of a folder
//! with code gets a *budget*, which all the folders below it share until code turns up again.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::fs::{self, DirEntry, File, Metadata};
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use trainyard_model::content::{MAX_RECORD, MAX_RECORD_FILES};

use super::kinds::{self, CodeClass, NamedPurpose};

const MAX_EFFORT: usize = 60_000;
const MAX_ENTRIES_PER_FOLDER: usize = 10_000;
/// The budget of an ordinary subfolder, and of one whose name says that it holds data.
const FOLDER_BUDGET: usize = 3000;
const DATA_FOLDER_BUDGET: usize = 500;
/// Opening a folder takes as long as reading this many entries.
const FOLDER_EFFORT: usize = 20;
/// A folder with more files of each kind than this is taken for a data set.
const MAX_JSON_FILES: usize = 20;
const MAX_CONFIGS: usize = 300;
const MAX_EXTENSIONLESS_FILES: usize = 50;
/// The store would refuse a tree with much deeper or longer paths.
const MAX_RECORDED_DEPTH: usize = 90;
const MAX_RECORDED_PATH_LENGTH: usize = 3000;

pub(super) struct CodeWalk {
    /// The keys are absolute paths whose folders are canonical.
    pub(super) files: BTreeMap<String, Metadata>,
    /// The folders that may have more code than was found in them.
    pub(super) unfinished: Vec<PathBuf>,
    /// Set if there was more code than a record may have.
    pub(super) is_full: bool,
    size: u64,
    /// The folders that have been walked, and the folders and files that are excluded.
    visited: BTreeSet<PathBuf>,
    effort: usize,
}

struct Visit {
    folder: PathBuf,
    purpose: NamedPurpose,
    /// The index of its budget. The root of a walk has none.
    budget: Option<usize>,
}

/// A folder's entries, sorted by what they may be.
#[derive(Default)]
struct FolderListing {
    candidates: Vec<(DirEntry, CodeClass)>,
    extensionless: Vec<DirEntry>,
    folders: Vec<(PathBuf, NamedPurpose)>,
    length: usize,
    has_weights: bool,
    is_environment: bool,
}

impl CodeWalk {
    pub(super) fn new(excluded: impl IntoIterator<Item = PathBuf>) -> Self {
        let visited = excluded.into_iter().collect();
        Self { files: BTreeMap::new(), unfinished: Vec::new(), is_full: false, size: 0, visited, effort: 0 }
    }

    /// Resets the overall limit, before folders that are known to matter.
    pub(super) fn renew_effort(&mut self) {
        self.effort = 0;
    }

    /// `root` must be canonical. The walk is breadth first, so that whatever is cut off is far from the root.
    pub(super) fn add_folder(&mut self, root: &Path, purpose: NamedPurpose) {
        let mut pending = VecDeque::from([Visit { folder: root.to_owned(), purpose, budget: None }]);
        let mut budgets = Vec::new();
        while let Some(Visit { folder, purpose, budget }) = pending.pop_front() {
            if self.effort > MAX_EFFORT {
                self.unfinished.push(root.to_owned());
                return;
            }
            let is_root = budget.is_none();
            let max_entries = budget.map_or(MAX_ENTRIES_PER_FOLDER, |index| budgets[index]);
            if max_entries == 0 || self.visited.contains(&folder) {
                continue;
            }
            let listing = FolderListing::read(&folder, purpose, max_entries);
            let effort = listing.length + FOLDER_EFFORT;
            self.effort += effort;
            if let Some(index) = budget {
                budgets[index] = max_entries.saturating_sub(effort);
            }
            let is_cut = listing.length == max_entries;
            if is_cut && (is_root || listing.count(CodeClass::Source) > 0) {
                self.unfinished.push(folder.clone());
            }
            self.visited.insert(folder);
            if listing.is_environment && !is_root {
                continue;
            }

            let has_code = self.add_listed(&listing, purpose, is_root, is_cut);
            for (folder, purpose) in listing.folders {
                let budget = if has_code || is_root {
                    budgets.push(if purpose == NamedPurpose::Data { DATA_FOLDER_BUDGET } else { FOLDER_BUDGET });
                    Some(budgets.len() - 1)
                } else {
                    budget
                };
                pending.push_back(Visit { folder, purpose, budget });
            }
        }
    }

    /// Adds the files of one folder that count as code. Returns whether the folder is one of code.
    fn add_listed(&mut self, listing: &FolderListing, purpose: NamedPurpose, is_root: bool, is_cut: bool) -> bool {
        let has_source = listing.count(CodeClass::Source) > 0;
        let is_project = has_source || is_root;
        // A `config.json` beside weights belongs to them.
        let is_model = listing.has_weights && !is_root;
        let is_plain = !is_cut && !listing.has_weights && listing.count(CodeClass::Config) <= MAX_CONFIGS;
        let is_among_configs = matches!(purpose, NamedPurpose::Config | NamedPurpose::Either);
        let takes_configs = is_project || is_among_configs || is_plain;
        let takes_json = (is_project || is_among_configs) && listing.count(CodeClass::Json) <= MAX_JSON_FILES;
        for (entry, class) in &listing.candidates {
            let is_taken = match class {
                CodeClass::Script | CodeClass::Source => true,
                _ if is_model && entry.path().extension().is_some_and(|extension| extension == "json") => false,
                CodeClass::Config => takes_configs,
                CodeClass::Json => takes_json,
            };
            if !is_taken {
                continue;
            }
            match entry.metadata() {
                Ok(metadata) if metadata.is_symlink() => self.add_file(&entry.path(), *class),
                Ok(metadata) => self.insert(entry.path(), metadata, *class),
                Err(_) => {}
            }
        }
        if purpose != NamedPurpose::Data && listing.extensionless.len() <= MAX_EXTENSIONLESS_FILES {
            let is_executable = |entry: &&DirEntry| entry.metadata().is_ok_and(|metadata| metadata.mode() & 0o100 != 0);
            let executables = listing.extensionless.iter().filter(is_executable);
            for script in executables.map(DirEntry::path).filter(|path| has_shebang(path)) {
                self.add_file(&script, CodeClass::Source);
            }
        }
        has_source || (purpose == NamedPurpose::Config && !listing.candidates.is_empty())
    }

    /// The folders of `path` must be canonical. If the file is a symlink, it is recorded under both of its paths.
    pub(super) fn add_file(&mut self, path: &Path, class: CodeClass) {
        let Ok((file, target)) = path.metadata().and_then(|file| Ok((file, path.canonicalize()?))) else { return };
        self.insert(path.to_owned(), file.clone(), class);
        self.insert(target, file, class);
    }

    fn insert(&mut self, path: PathBuf, file: Metadata, class: CodeClass) {
        if self.visited.contains(&path) {
            return;
        }
        let is_readable = file.is_file() && (file.mode() & 0o444 == 0o444 || File::open(&path).is_ok());
        let Ok(path) = path.into_os_string().into_string() else { return };
        let is_in_reach = path.len() < MAX_RECORDED_PATH_LENGTH && path.matches('/').count() < MAX_RECORDED_DEPTH;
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

impl FolderListing {
    /// Reads at most `max_entries`. A folder that cannot be read counts as empty, since the job could not read it either.
    fn read(folder: &Path, purpose: NamedPurpose, max_entries: usize) -> Self {
        let mut listing = Self::default();
        for entry in fs::read_dir(folder).into_iter().flatten().flatten().take(max_entries) {
            listing.length += 1;
            let (Ok(name), Ok(kind)) = (entry.file_name().into_string(), entry.file_type()) else { continue };
            listing.is_environment |= name == "pyvenv.cfg" || name == "conda-meta" || is_dist_info(&name);
            listing.has_weights |= kinds::is_weights(name.as_ref());
            let class = kinds::classify(&name, purpose).filter(|_| !kind.is_dir());
            // A data set may have symlinks by the thousand. Those have extensions, which spares a stat for each.
            let is_linked_folder = kind.is_symlink() && !name.contains('.') && entry.path().is_dir();
            if kind.is_dir() || is_linked_folder {
                let path = if is_linked_folder { entry.path().canonicalize().ok() } else { Some(entry.path()) };
                let path = path.filter(|path| !kinds::is_skipped_folder(&name) && !folder.starts_with(path));
                listing.folders.extend(path.map(|path| (path, purpose.inside(&name))));
            } else if let Some(class) = class {
                listing.candidates.push((entry, class));
            } else if !name.contains('.') {
                listing.extensionless.push(entry);
            }
        }
        // Sorting makes the result the same each time, and puts the folders of data last.
        listing.folders.sort_by(|a, b| (a.1 == NamedPurpose::Data, &a.0).cmp(&(b.1 == NamedPurpose::Data, &b.0)));
        listing
    }

    fn count(&self, class: CodeClass) -> usize {
        self.candidates.iter().filter(|(_, own)| *own == class).count()
    }
}

/// An installer leaves such a folder beside each package, even with `pip install --target`.
pub(super) fn is_dist_info(name: &str) -> bool {
    name.ends_with(".dist-info")
}

pub(super) fn has_shebang(path: &Path) -> bool {
    let mut start = [0; 2];
    path.is_file() && File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok() && start == *b"#!"
}
