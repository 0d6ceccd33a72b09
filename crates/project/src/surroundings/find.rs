//! Which of the paths that a job mentions are there for its user, and would not be in its copy.

use std::collections::BTreeSet;
use std::fs;
use std::io;
use std::path::{Component, Path, PathBuf};

use trainyard_content::{Scan, disk, is_environment};
use trainyard_model::content::Surroundings;
use trainyard_model::spec::{FieldErrors, Placeholders, Spec, Table};

use super::mentions::Mentions;
use crate::{record, tools, work_tree};

/// Of a sweep's commands, so many jobs and words are looked at.
const MAX_MEMBERS: u32 = 1000;
const MAX_WORDS: usize = 100_000;
/// Of one source file, and of all.
const MAX_SOURCE: u64 = 256 << 10;
const MAX_SOURCES: u64 = 32 << 20;
/// Of a folder that is brought, so many entries are searched for source.
const MAX_SEARCHED: usize = 2000;
/// Ignored code with such a word in its name goes to no server.
const PRIVATE: [&str; 7] = ["auth", "cred", "key", "passw", "private", "secret", "token"];
/// What earlier runs have left is not the job's, so of these it gets only the files that it asks for.
const RESULTS: [&str; 20] = [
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
/// No training runs what is in these.
const ASIDE: [&str; 4] = ["docs", "test", "tests", "node_modules"];

#[derive(Default)]
pub struct Found {
    pub surroundings: Surroundings,
    /// Source and config files that git ignores, which are to be frozen with the rest.
    pub code: BTreeSet<String>,
}

/// `scan` is of the tree at `root`, in whose folder `cwd` the job starts. Paths in `left_out` are never brought.
pub fn find(spec: &Spec, scan: &Scan, (root, cwd): (&Path, &Path), left_out: &[PathBuf]) -> Found {
    let mut finder = Finder { scan, root, cwd, left_out, found: Found::default() };
    finder.found.surroundings.root = root.to_string_lossy().into_owned();
    let command = of_command(spec);
    finder.add_named(&command);
    let mut all = finder.read_sources();
    all.read.extend(command.read);
    all.written.extend(command.written);
    // A file that is saved and then loaded is the job's own.
    all.read.retain(|path| !all.written.contains(path) || !path.contains('.'));
    finder.add_mentioned(&all);
    let Found { mut surroundings, code } = finder.found;
    surroundings.mentioned.retain(|path| !surroundings.named.contains(path));
    Found { surroundings, code }
}

/// For a job from `repo` that is submitted in the folder `here`.
pub fn of_repo(spec: &Spec, here: &Path, env: &Table) -> Result<Option<Surroundings>, FieldErrors> {
    let Some(repo) = &spec.repo else { return Ok(None) };
    let cwd = Path::new(spec.cwd.as_deref().unwrap_or_default());
    let is_local = Path::new(repo).join(".git").exists();
    let clone = work_tree(here).filter(|top| !is_local && is_clone_of(top, repo, env));
    let Some(root) = clone.or(is_local.then_some(repo.as_ref())) else {
        let is_beside = |word: &&String| leads_up(&joined(cwd, word)) && here.join(word).exists();
        return match of_command(spec).read.iter().find(is_beside) {
            Some(word) => Err(FieldErrors::single("repo", format!("{word} is outside it; give its whole path"))),
            None => Ok(None),
        };
    };
    // The commit does not depend on what else lies in the working tree.
    let Ok(scan) = Scan::of_code(root, Vec::new()) else { return Ok(None) };
    let Found { mut surroundings, code } = find(spec, &scan, (root, cwd), &[]);
    surroundings.mentioned.extend(code);
    // What the repository has needs no bringing, though it matches a .gitignore.
    let tracked =
        tools::ask(tools::git(env, root).args(["ls-files", "-z", "--cached", "--ignored", "--exclude-standard"]));
    let tracked = tracked.unwrap_or_default();
    let tracked: BTreeSet<_> = tracked.split('\0').flat_map(|path| Path::new(path).ancestors()).collect();
    for list in [&mut surroundings.named, &mut surroundings.mentioned] {
        for path in list.extract_if(.., |path| tracked.contains(Path::new(path))).collect::<Vec<_>>() {
            let others = ["ls-files", "-z", "--others", "--directory", "--", &path];
            let others = tools::ask(tools::git(env, root).args(others)).unwrap_or_default();
            list.extend(others.split_terminator('\0').map(|other| other.trim_end_matches('/').to_owned()));
        }
    }
    // Whoever gives a URL expects the job to run anywhere, unless its command says otherwise.
    if !is_local {
        surroundings.mentioned.clear();
    }
    Ok(Some(surroundings).filter(|it| !it.is_empty()))
}

fn is_clone_of(top: &Path, url: &str, env: &Table) -> bool {
    let bare = |url: &str| url.trim_end_matches('/').trim_end_matches(".git").to_owned();
    let remotes = tools::ask(tools::git(env, top).args(["remote", "--verbose"])).unwrap_or_default();
    remotes.split_whitespace().any(|remote| bare(remote) == bare(url))
}

fn of_command(spec: &Spec) -> Mentions {
    let members = u32::try_from(MAX_WORDS / spec.program.words().len().max(1)).unwrap_or(1).clamp(1, MAX_MEMBERS);
    let mut mentions = Mentions::default();
    for place in (0..members).take_while(|&place| u64::from(place) < spec.sweep.size()) {
        mentions.add_command(&Placeholders::default().fill(spec.member(place)));
    }
    mentions
}

struct Finder<'a> {
    scan: &'a Scan,
    root: &'a Path,
    cwd: &'a Path,
    left_out: &'a [PathBuf],
    found: Found,
}

impl Finder<'_> {
    fn add_named(&mut self, command: &Mentions) {
        for word in command.read.iter().chain(&command.written) {
            let path = joined(self.cwd, word);
            if let Some(beside) = self.beside(&path) {
                let surroundings = &mut self.found.surroundings;
                // A job that it waits for may yet make it.
                let list = if self.root.join(&beside).exists() {
                    &mut surroundings.named
                } else {
                    &mut surroundings.mentioned
                };
                list.insert(beside);
                continue;
            }
            let Some(top) = self.left_behind(&path) else { continue };
            if command.written.contains(word) {
                self.add_folder(&top);
            } else if self.root.join(&path).exists() {
                // A plain word may be a path only by chance.
                let is_sure = word.contains(['/', '.']);
                let is_alone = is_among_results(&path) || self.is_code(&path);
                self.add(if is_alone { &path } else { &top }, is_sure);
            }
        }
    }

    /// Notes on the way what the files mention outside the tree, which may count from their own folders.
    fn read_sources(&mut self) -> Mentions {
        let (mut all, mut budget, scan) = (Mentions::default(), MAX_SOURCES, self.scan);
        for (path, size) in scan.files().filter(|&(_, size)| size <= MAX_SOURCE) {
            let path = Path::new(path);
            let is_aside = |part: &str| part.starts_with('.') || ASIDE.contains(&part);
            let from_cwd = path.strip_prefix(self.cwd).unwrap_or(path);
            if !is_code_name(path) || from_cwd.iter().filter_map(|part| part.to_str()).any(is_aside) || size > budget {
                continue;
            }
            budget -= size;
            let mut own = Mentions::default();
            own.add_file(path, &fs::read_to_string(self.root.join(path)).unwrap_or_default());
            let folder = path.parent().unwrap_or(path);
            let mut upward = Vec::new();
            for word in own.read.iter().chain(&own.written).filter(|word| leads_up(word.as_ref())) {
                if Path::new(word).file_name().is_some() {
                    upward.extend([joined(folder, word), joined(self.cwd, word)]);
                } else if record::is_source(path) {
                    // A bare `..` most often counts from the file's own folder.
                    upward.push(joined(folder, word));
                }
            }
            let above = own.above.iter().filter(|word| !word.starts_with('.') && !self.root.join(word).exists());
            for path in upward.into_iter().chain(above.map(|word| joined("..".as_ref(), word))) {
                let beside = self.beside(&path).filter(|beside| self.root.join(beside).exists());
                self.found.surroundings.mentioned.extend(beside);
            }
            // These list what their tools are to pass over.
            if !path.ends_with("pyproject.toml") && !path.ends_with("setup.cfg") {
                all.read.extend(own.read);
                all.written.extend(own.written);
                all.imported.extend(own.imported);
            }
        }
        all
    }

    fn add_mentioned(&mut self, all: &Mentions) {
        let (read, written) = (names_in(&all.read), names_in(&all.written));
        let patterns: Vec<_> = read.iter().filter_map(|name| as_pattern(name)).collect();
        let sources = self.scan.files().map(|(path, _)| Path::new(path)).filter(|path| record::is_source(path));
        let with_source: BTreeSet<_> = sources.flat_map(Path::ancestors).chain(self.cwd.ancestors()).collect();
        for path in self.scan.passed_over().iter().map(Path::new) {
            let (name, original) = (name_of(path), self.root.join(path));
            if self.left_behind(path).is_none() || name == "__pycache__" || is_environment(&original) {
                continue;
            }
            let is_folder = original.is_dir();
            if is_among_results(path) || (written.contains(name) && !read.contains(name)) {
                if read.contains(name) || written.contains(name) {
                    self.add_folder(path);
                }
                self.add_chosen_results(path, &read, &all.written);
                continue;
            }
            let is_module = matches!(name.rsplit('.').next(), Some("py" | "so")) || is_folder;
            let fits = |(start, end): &(&str, &str)| name.starts_with(start) && name.ends_with(end);
            let folders = path.ancestors().skip(1).take_while(|folder| !with_source.contains(folder));
            if let Some(folder) = folders.filter(|folder| read.contains(name_of(folder))).last() {
                self.add(if self.is_code(path) { path } else { folder }, false);
            } else if read.contains(name)
                || (is_module && name.split('.').next().is_some_and(|stem| all.imported.contains(stem)))
                || (!is_folder && !record::is_weights(path) && patterns.iter().any(fits))
            {
                self.add(path, false);
            }
        }
        for word in all.read.iter().filter(|word| word.contains('/')) {
            for path in [joined(self.cwd, word), joined("".as_ref(), word)] {
                if self.left_behind(&path).is_some() && is_among_results(&path) && self.is_input(&path, &all.written) {
                    self.add(&path, false);
                }
            }
        }
    }

    /// Those in a folder of results that the code asks for by their own names.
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

    /// Whether it is a file or a model's folder, and none that the job writes.
    fn is_input(&self, path: &Path, written: &BTreeSet<String>) -> bool {
        let (real, name) = (self.root.join(path), name_of(path));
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

    /// A folder may be a package that the job imports, which is to be frozen as its other code is.
    fn add_source_under(&mut self, folder: &Path) {
        let (root, mut seen, mut source) = (self.root.join(folder), 0, Vec::new());
        // It ends early in a large folder, which is one of data.
        let _ = disk::walk(&root, |path, file| {
            seen += 1;
            if file.is_file() && *path != root && record::is_source(path) {
                source.extend(path.strip_prefix(self.root).map(Path::to_owned));
            }
            if seen > MAX_SEARCHED { Err(io::ErrorKind::FileTooLarge.into()) } else { Ok(!is_environment(path)) }
        });
        source.retain(|path| self.is_code(path));
        self.found.code.extend(source.iter().filter_map(|path| Some(path.to_str()?.to_owned())));
    }

    /// A script may count on the folder that it writes to.
    fn add_folder(&mut self, path: &Path) {
        if self.root.join(path).is_dir() {
            self.found.surroundings.folders.insert(path.to_string_lossy().into_owned());
        }
    }

    /// An empty file, such as `.project-root`, counts too.
    fn is_code(&self, path: &Path) -> bool {
        let Ok(file) = self.root.join(path).symlink_metadata() else { return false };
        let name = name_of(path).to_lowercase();
        let is_private = PRIVATE.iter().any(|word| name.contains(word)) && !name.contains("tokeniz");
        file.is_file() && (file.len() == 0 || (file.len() <= MAX_SOURCE && is_code_name(path) && !is_private))
    }

    /// The first name on a path that leads out of the tree, as `../data` of `../data/train.csv`.
    fn beside(&self, path: &Path) -> Option<String> {
        let steps = path.components().take_while(|step| *step == Component::ParentDir).count();
        // For a folder above as a whole, the name on the way back to the tree stands in.
        let way_back = self.root.ancestors().nth(steps.checked_sub(1)?)?.file_name()?;
        let first: PathBuf = path.iter().chain([way_back]).take(steps + 1).collect();
        Some(first.to_string_lossy().into_owned())
    }

    /// The first part of a path in the tree that a copy would lack.
    fn left_behind(&self, path: &Path) -> Option<PathBuf> {
        let real = self.root.join(path);
        let is_barred = self.left_out.iter().any(|it| real.starts_with(it)) || path.iter().any(|part| part == ".git");
        if path.is_absolute() || leads_up(path) || is_barred {
            return None;
        }
        path.ancestors().take_while(|part| !self.scan.has(&part.to_string_lossy())).last().map(Path::to_owned)
    }
}

/// Source, or a config whose name says nothing of secrets.
fn is_code_name(path: &Path) -> bool {
    let is_text = matches!(path.extension().and_then(|it| it.to_str()), Some("json" | "txt" | "xml"));
    let is_config =
        record::may_be_code(path) && (!is_text || record::is_among_configs(path) || name_of(path).contains("config"));
    (record::is_source(path) && !name_of(path).contains("secret")) || is_config
}

fn is_among_results(path: &Path) -> bool {
    path.iter().any(|part| RESULTS.iter().any(|name| part == *name))
}

fn names_in(paths: &BTreeSet<String>) -> BTreeSet<&str> {
    paths.iter().flat_map(|path| path.split('/')).filter(|name| !name.is_empty()).collect()
}

/// The start and the end of a name like `*.csv` or `fold{number}.csv`.
fn as_pattern(name: &str) -> Option<(&str, &str)> {
    let (start, end) = (&name[..name.find(['*', '{'])?], &name[name.rfind(['*', '}'])? + 1..]);
    end.contains('.').then_some((start, end))
}

fn name_of(path: &Path) -> &str {
    path.file_name().and_then(|name| name.to_str()).unwrap_or_default()
}

fn leads_up(path: &Path) -> bool {
    path.starts_with("..")
}

/// By the words alone. It keeps the steps that lead above the tree.
fn joined(folder: &Path, word: &str) -> PathBuf {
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
