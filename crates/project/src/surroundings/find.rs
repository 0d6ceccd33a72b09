//! Working out which of the paths that a job mentions exist for its user, but would be missing from its copy.

use std::collections::BTreeSet;
use std::fs;
use std::io;
use std::path::{Component, Path, PathBuf};

use trainyard_content::{Scan, disk, is_environment};
use trainyard_model::content::Surroundings;
use trainyard_model::spec::{Placeholders, Spec};

use super::mentions::Mentions;
use crate::record;

/// At most this many jobs of a sweep, and this many words in all, are searched for paths.
const MAX_SWEEP_JOBS_SEARCHED: u32 = 1000;
const MAX_COMMAND_WORDS: usize = 100_000;
/// The limits on the source that is searched: for one file, and in all.
const MAX_SOURCE_FILE_SIZE: u64 = 256 << 10;
const MAX_SOURCE_BYTES: u64 = 32 << 20;
/// At most this many entries of a folder that is brought are searched for source.
const MAX_ENTRIES_SEARCHED: usize = 2000;
/// Ignored code with one of these in its name is not uploaded to any server.
const PRIVATE_WORDS: [&str; 7] = ["auth", "cred", "key", "passw", "private", "secret", "token"];
/// These folders hold what earlier runs have left. A job gets only those files from them that it asks for by name.
const RESULT_FOLDERS: [&str; 20] = [
    "build",
    "checkpoint",
    "checkpoints",
    "ckpt",
    "ckpts",
    "dist",
    "exp",
    "experiments",
    "lightning_logs",
    "log",
    "logs",
    "mlruns",
    "multirun",
    "out",
    "output",
    "outputs",
    "results",
    "runs",
    "wandb",
    "work_dirs",
];
/// No training runs the code in these folders.
const IRRELEVANT_FOLDERS: [&str; 4] = ["docs", "test", "tests", "node_modules"];

#[derive(Default)]
pub struct FoundSurroundings {
    pub surroundings: Surroundings,
    /// Source and config files that git ignores, which are to be frozen with the rest.
    pub code: BTreeSet<String>,
}

/// `scan` is of the tree at `root`, and the job starts in its subfolder `cwd`. The `excluded` paths are never brought.
pub fn find(spec: &Spec, scan: &Scan, (root, cwd): (&Path, &Path), excluded: &[PathBuf]) -> FoundSurroundings {
    let mut finder = SurroundingsFinder { scan, root, cwd, excluded, found: FoundSurroundings::default() };
    finder.found.surroundings.root = root.to_string_lossy().into_owned();
    let command = mentions_of_command(spec);
    finder.add_named(&command);
    let mut all = finder.read_sources();
    all.read.extend(command.read);
    all.written.extend(command.written);
    // A file that the code both saves and loads is the job's own.
    all.read.retain(|path| !all.written.contains(path) || !path.contains('.'));
    finder.add_mentioned(&all);
    let FoundSurroundings { mut surroundings, code } = finder.found;
    surroundings.mentioned.retain(|path| !surroundings.named.contains(path));
    FoundSurroundings { surroundings, code }
}

pub(super) fn mentions_of_command(spec: &Spec) -> Mentions {
    let members = u32::try_from(MAX_COMMAND_WORDS / spec.program.words().len().max(1))
        .unwrap_or(1)
        .clamp(1, MAX_SWEEP_JOBS_SEARCHED);
    let mut mentions = Mentions::default();
    for place in (0..members).take_while(|&place| u64::from(place) < spec.sweep.size()) {
        mentions.add_command(&Placeholders::default().fill(spec.member(place)));
    }
    mentions
}

struct SurroundingsFinder<'a> {
    scan: &'a Scan,
    root: &'a Path,
    cwd: &'a Path,
    excluded: &'a [PathBuf],
    found: FoundSurroundings,
}

impl SurroundingsFinder<'_> {
    /// Adds the paths in the job's command. If one of those is missing on the node, the job fails.
    fn add_named(&mut self, command: &Mentions) {
        for word in command.read.iter().chain(&command.written) {
            let path = join_lexically(self.cwd, word);
            if let Some(beside) = self.beside(&path) {
                let surroundings = &mut self.found.surroundings;
                // A job that this one waits for may yet create the path, so one that is missing is only a mention.
                let list = if self.root.join(&beside).exists() {
                    &mut surroundings.named
                } else {
                    &mut surroundings.mentioned
                };
                list.insert(beside);
                continue;
            }
            let Some(top) = self.first_missing_prefix(&path) else { continue };
            if command.written.contains(word) {
                self.add_folder(&top);
            } else if self.root.join(&path).exists() {
                // A plain word may match a path by chance.
                let is_sure = word.contains(['/', '.']);
                let is_needed_alone = is_among_results(&path) || self.is_code(&path);
                self.add(if is_needed_alone { &path } else { &top }, is_sure);
            }
        }
    }

    /// Returns what the tree's source and config files mention. Paths outside the tree are added at once, since they may
    /// be relative to the file that mentions them.
    fn read_sources(&mut self) -> Mentions {
        let scan = self.scan;
        let mut all = Mentions::default();
        let mut bytes_left = MAX_SOURCE_BYTES;
        for (path, size) in scan.files().filter(|&(_, size)| size <= MAX_SOURCE_FILE_SIZE) {
            let path = Path::new(path);
            if !is_code_name(path) || self.is_irrelevant(path) || size > bytes_left {
                continue;
            }
            bytes_left -= size;
            let mut mentions = Mentions::default();
            mentions.add_file(path, &fs::read_to_string(self.root.join(path)).unwrap_or_default());
            self.add_mentioned_outside(path, &mentions);
            // The paths in these two files are mostly what linters and build tools should skip.
            if !path.ends_with("pyproject.toml") && !path.ends_with("setup.cfg") {
                all.read.extend(mentions.read);
                all.written.extend(mentions.written);
                all.imported.extend(mentions.imported);
            }
        }
        all
    }

    fn is_irrelevant(&self, file: &Path) -> bool {
        let mut names = file.strip_prefix(self.cwd).unwrap_or(file).iter().filter_map(|name| name.to_str());
        names.any(|name| name.starts_with('.') || IRRELEVANT_FOLDERS.contains(&name))
    }

    /// Adds the paths outside the tree that `file` mentions, and that exist.
    fn add_mentioned_outside(&mut self, file: &Path, mentions: &Mentions) {
        let folder = file.parent().unwrap_or(file);
        let mut candidates = Vec::new();
        for word in mentions.read.iter().chain(&mentions.written).filter(|word| leads_up(word.as_ref())) {
            if Path::new(word).file_name().is_some() {
                candidates.extend([join_lexically(folder, word), join_lexically(self.cwd, word)]);
            } else if record::is_source(file) {
                // A bare `..` is most often relative to the file's own folder.
                candidates.push(join_lexically(folder, word));
            }
        }
        for word in &mentions.joined_to_parent {
            if !word.starts_with('.') && !self.root.join(word).exists() {
                candidates.push(join_lexically("..".as_ref(), word));
            }
        }
        for path in candidates {
            if let Some(outside) = self.beside(&path).filter(|outside| self.root.join(outside).exists()) {
                self.found.surroundings.mentioned.insert(outside);
            }
        }
    }

    /// Adds the ignored paths in the tree whose names occur in the code. The job runs even if they are missing on the node.
    fn add_mentioned(&mut self, all: &Mentions) {
        let read = names_in(&all.read);
        let written = names_in(&all.written);
        let patterns: Vec<_> = read.iter().filter_map(|name| as_pattern(name)).collect();
        let sources = self.scan.files().map(|(path, _)| Path::new(path)).filter(|path| record::is_source(path));
        let source_folders: BTreeSet<_> = sources.flat_map(Path::ancestors).chain(self.cwd.ancestors()).collect();
        for path in self.scan.skipped_paths().iter().map(Path::new) {
            let name = name_of(path);
            let original = self.root.join(path);
            if self.first_missing_prefix(path).is_none() || name == "__pycache__" || is_environment(&original) {
                continue;
            }
            if is_among_results(path) || (written.contains(name) && !read.contains(name)) {
                if read.contains(name) || written.contains(name) {
                    self.add_folder(path);
                }
                self.add_chosen_results(path, &read, &all.written);
                continue;
            }
            // If the code reads a folder of data that has this path in it, the whole folder is brought.
            let data_folders = path.ancestors().skip(1).take_while(|folder| !source_folders.contains(folder));
            if let Some(folder) = data_folders.filter(|folder| read.contains(name_of(folder))).last() {
                self.add(if self.is_code(path) { path } else { folder }, false);
                continue;
            }
            let is_folder = original.is_dir();
            let is_module = is_folder || matches!(name.rsplit('.').next(), Some("py" | "so"));
            let is_imported = is_module && name.split('.').next().is_some_and(|stem| all.imported.contains(stem));
            let matches_pattern = !is_folder
                && !record::is_weights(path)
                && patterns.iter().any(|(start, end)| name.starts_with(start) && name.ends_with(end));
            if read.contains(name) || is_imported || matches_pattern {
                self.add(path, false);
            }
        }
        for word in all.read.iter().filter(|word| word.contains('/')) {
            for path in [join_lexically(self.cwd, word), join_lexically("".as_ref(), word)] {
                if self.first_missing_prefix(&path).is_some()
                    && is_among_results(&path)
                    && self.is_input(&path, &all.written)
                {
                    self.add(&path, false);
                }
            }
        }
    }

    /// Adds those entries of a folder of results that the code reads by name.
    fn add_chosen_results(&mut self, folder: &Path, read: &BTreeSet<&str>, written: &BTreeSet<String>) {
        if !read.contains(name_of(folder)) {
            return;
        }
        for child in disk::children(&self.root.join(folder)) {
            let path = folder.join(name_of(&child));
            if read.contains(name_of(&child)) && self.is_input(&path, written) {
                self.add(&path, false);
            }
        }
    }

    /// Whether `path` is a file or a model's folder, and is not one that the job writes.
    fn is_input(&self, path: &Path, written: &BTreeSet<String>) -> bool {
        let real = self.root.join(path);
        let name = name_of(path);
        let is_written = |word: &String| {
            let last = name_of(word.as_ref());
            last == name
                || last.split_once('*').is_some_and(|(start, end)| name.starts_with(start) && name.ends_with(end))
        };
        (real.is_file() || real.join("config.json").is_file()) && !written.iter().any(is_written)
    }

    fn add(&mut self, path: &Path, is_named: bool) {
        self.add_source_under(path);
        let list = if self.is_code(path) {
            &mut self.found.code
        } else if is_named {
            &mut self.found.surroundings.named
        } else {
            &mut self.found.surroundings.mentioned
        };
        list.insert(path.to_string_lossy().into_owned());
    }

    /// A folder that is brought may be a package that the job imports. Its source is frozen like the rest of the code.
    fn add_source_under(&mut self, folder: &Path) {
        let root = self.root.join(folder);
        let mut seen = 0;
        let mut source = Vec::new();
        // The error only ends the walk early in a large folder, which holds data.
        let _ = disk::walk(&root, |path, file| {
            seen += 1;
            if file.is_file() && *path != root && record::is_source(path) {
                source.extend(path.strip_prefix(self.root).map(Path::to_owned));
            }
            if seen > MAX_ENTRIES_SEARCHED {
                Err(io::ErrorKind::FileTooLarge.into())
            } else {
                Ok(!is_environment(path))
            }
        });
        source.retain(|path| self.is_code(path));
        self.found.code.extend(source.iter().filter_map(|path| Some(path.to_str()?.to_owned())));
    }

    /// Has an empty folder created in the copy, since a script may count on the folder that it writes to.
    fn add_folder(&mut self, path: &Path) {
        if self.root.join(path).is_dir() {
            self.found.surroundings.folders.insert(path.to_string_lossy().into_owned());
        }
    }

    /// Whether a file is frozen with the code rather than brought. An empty marker such as `.project-root` is too.
    fn is_code(&self, path: &Path) -> bool {
        let Ok(file) = self.root.join(path).symlink_metadata() else { return false };
        let name = name_of(path).to_lowercase();
        let is_private = PRIVATE_WORDS.iter().any(|word| name.contains(word)) && !name.contains("tokeniz");
        file.is_file() && (file.len() == 0 || (file.len() <= MAX_SOURCE_FILE_SIZE && is_code_name(path) && !is_private))
    }

    /// For a path that leads out of the tree, its part up to the first name: `../data` for `../data/train.csv`.
    fn beside(&self, path: &Path) -> Option<String> {
        let steps = path.components().take_while(|step| *step == Component::ParentDir).count();
        // If the path is just a folder above, such as `..`, the name on the way back to the tree stands in.
        let way_back = self.root.ancestors().nth(steps.checked_sub(1)?)?.file_name()?;
        let first: PathBuf = path.iter().chain([way_back]).take(steps + 1).collect();
        Some(first.to_string_lossy().into_owned())
    }

    /// For a path in the tree, the shortest prefix that a copy would lack. `None` if it may not be brought, or need not be.
    fn first_missing_prefix(&self, path: &Path) -> Option<PathBuf> {
        let real = self.root.join(path);
        let is_barred =
            self.excluded.iter().any(|excluded| real.starts_with(excluded)) || path.iter().any(|part| part == ".git");
        if path.is_absolute() || leads_up(path) || is_barred {
            return None;
        }
        path.ancestors().take_while(|part| !self.scan.has(&part.to_string_lossy())).last().map(Path::to_owned)
    }
}

/// Whether a file is named like source or a config, and not like a secret.
fn is_code_name(path: &Path) -> bool {
    let is_text = matches!(path.extension().and_then(|extension| extension.to_str()), Some("json" | "txt" | "xml"));
    let is_config =
        record::may_be_code(path) && (!is_text || record::is_among_configs(path) || name_of(path).contains("config"));
    (record::is_source(path) && !name_of(path).contains("secret")) || is_config
}

fn is_among_results(path: &Path) -> bool {
    path.iter().any(|part| RESULT_FOLDERS.iter().any(|name| part == *name))
}

fn names_in(paths: &BTreeSet<String>) -> BTreeSet<&str> {
    paths.iter().flat_map(|path| path.split('/')).filter(|name| !name.is_empty()).collect()
}

/// The fixed start and end of a name like `*.csv` or `fold{number}.csv`.
fn as_pattern(name: &str) -> Option<(&str, &str)> {
    let start = &name[..name.find(['*', '{'])?];
    let end = &name[name.rfind(['*', '}'])? + 1..];
    end.contains('.').then_some((start, end))
}

fn name_of(path: &Path) -> &str {
    path.file_name().and_then(|name| name.to_str()).unwrap_or_default()
}

pub(super) fn leads_up(path: &Path) -> bool {
    path.starts_with("..")
}

/// Joins without reading the disk, and keeps any `..` that leads above the tree.
pub(super) fn join_lexically(folder: &Path, word: &str) -> PathBuf {
    let mut path = PathBuf::new();
    for step in folder.join(word).components().filter(|step| *step != Component::CurDir) {
        if step == Component::ParentDir && path.file_name().is_some() {
            path.pop();
        } else {
            path.push(step);
        }
    }
    path
}
