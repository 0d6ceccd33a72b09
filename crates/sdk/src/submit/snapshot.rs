//! Freezing the working tree, for `--snapshot`.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use trainyard_content::{IGNORE_FILE, Scan};
use trainyard_model::api::Submission;
use trainyard_model::content::{MAX_SNAPSHOT, MAX_SNAPSHOT_FILES};
use trainyard_model::spec::{FieldErrors, Git, Snapshot, Spec, Table, without_dots};
use trainyard_model::{Size, some_of};
use trainyard_project::tools::{git, git_status, parse_git_status, work_tree};
use trainyard_project::{add_repository, record, surroundings};

use crate::upload::Upload;
use crate::{Connection, Error, Observer, Result};

/// How many of the biggest files or folders a refusal names.
const BIGGEST_NAMED: usize = 5;

/// The tree that is being frozen.
struct WorkingTree {
    root: PathBuf,
    /// The job's folder, inside `root`.
    cwd: PathBuf,
    scan: Scan,
    git: Option<Git>,
}

/// Notes the snapshot in the submission, and gives its files. `spec` is that of the first job.
pub(super) fn freeze(connection: &Connection, submission: &mut Submission, spec: &Spec) -> Result<Upload> {
    let observer = &*connection.observer;
    let variables = connection.home.environment.table();
    let cwd = super::origin::local_folder(spec).and_then(|cwd| cwd.canonicalize().ok());
    let cwd = cwd.ok_or_else(|| FieldErrors::single("cwd", "with snapshot, this is a folder of the tree to freeze"))?;
    let links: Vec<_> = spec.link.iter().map(|link| without_dots(&cwd.join(link))).collect();
    let left_out: Vec<_> = links.iter().cloned().chain(connection.home.root.canonicalize()).collect();

    let mut tree = WorkingTree::scan(cwd, &left_out, &variables)?;
    check_size(&tree.scan)?;
    tree.scan.anchor_links();
    let leads_out = tree.check_outward_links(spec, observer);
    for link in &links {
        tree.add_link(link)?;
    }

    let whole = submission.draft.clone().resolve().unwrap_or_else(|_| spec.clone());
    let found = surroundings::find(&whole, &tree.scan, (&tree.root, tree.relative_cwd()), &left_out);
    let mut surroundings = found.surroundings;
    surroundings.mentioned.extend(tree.add_ignored_code(found.code, &left_out, observer)?);
    tree.warn_of_absolute_paths(spec, observer);

    let WorkingTree { root, cwd, mut scan, git } = tree;
    let linked = links.iter().filter_map(|link| link.strip_prefix(&root).ok()?.to_str());
    let brought: Vec<_> = surroundings.paths().map(String::as_str).chain(linked).collect();
    add_repository(&mut scan, &root, &variables, &brought).map_err(Error::GitHistory)?;
    submission.provenance.surroundings = (!surroundings.is_empty()).then(|| surroundings.into());

    let upload = Upload::hash(connection, &root, scan)?;
    submission.draft.cwd = Some(utf8(&cwd)?);
    submission.draft.link = Some(links.iter().map(|link| utf8(link)).collect::<Result<_>>()?);
    submission.provenance.snapshot = Some(Snapshot { root: utf8(&root)?, tree: upload.hashed_tree.tree, leads_out });
    submission.provenance.git = git;
    Ok(upload)
}

impl WorkingTree {
    /// Scans the git working tree that holds `cwd`, or else `cwd` alone.
    fn scan(cwd: PathBuf, left_out: &[PathBuf], variables: &Table) -> Result<Self> {
        let root = work_tree(&cwd).unwrap_or(&cwd).to_owned();
        let (scan, git) = scan_with_git(&root, left_out, variables)?;
        let mut tree = Self { root, cwd, scan, git };
        // If git ignores the job's very folder, that is a tree of its own.
        if !tree.scan.has(&utf8(tree.relative_cwd())?) && tree.scan.entries() <= MAX_SNAPSHOT_FILES {
            tree.root.clone_from(&tree.cwd);
            tree.scan = Scan::of_code(&tree.cwd, left_out.to_vec())?;
            tree.git = tree.git.map(|git| Git { dirty: true, ..git });
        }
        Ok(tree)
    }

    fn relative_cwd(&self) -> &Path {
        self.cwd.strip_prefix(&self.root).unwrap_or(&self.cwd)
    }

    /// Says whether any symbolic link leads out of the tree, and warns if the job could not follow it.
    fn check_outward_links(&self, spec: &Spec, observer: &dyn Observer) -> bool {
        let outward = self.scan.outward_links();
        let Some(first) = outward.first() else { return false };
        if spec.image.is_some() {
            observer.warning(&format!(
                "a container cannot follow the links {}; --link {} mounts one",
                some_of(&outward),
                self.root.join(first).display()
            ));
        }
        true
    }

    /// Puts a symbolic link to the original in place of a path of `--link`.
    fn add_link(&mut self, link: &Path) -> Result<()> {
        let problem = match link.strip_prefix(&self.root) {
            Err(_) => "is not inside the tree; a whole path reaches it as it is",
            Ok(_) if self.cwd.starts_with(link) => "holds the job's own folder, so nothing of it would be frozen",
            Ok(_) if !link.exists() => "does not exist; make it first",
            Ok(inside) => {
                self.scan.add_link(utf8(inside)?, utf8(link)?);
                return Ok(());
            }
        };
        Err(FieldErrors::single("link", format!("{} {problem}", link.display())).into())
    }

    /// Adds code that git ignores and the job mentions. Gives what the ignore file keeps out, which is sent nowhere.
    fn add_ignored_code(
        &mut self,
        code: BTreeSet<String>,
        left_out: &[PathBuf],
        observer: &dyn Observer,
    ) -> io::Result<Vec<String>> {
        self.scan.add_tracked(code.iter().map(String::as_str), left_out)?;
        let (added, kept_out): (Vec<_>, Vec<_>) = code.into_iter().partition(|path| self.scan.has(path));
        if !added.is_empty() {
            let paths = some_of(&added);
            observer.remark(&format!(
                "the snapshot has {paths}, which git ignores and its code mentions; {IGNORE_FILE} keeps any out"
            ));
        }
        Ok(kept_out)
    }

    /// An absolute path in the command leads to the working tree, and not to the job's copy of it.
    fn warn_of_absolute_paths(&self, spec: &Spec, observer: &dyn Observer) {
        let values = spec.program.words().into_iter().filter_map(|word| word.rsplit('=').next());
        let words = values.chain(spec.path.iter().map(String::as_str));
        let absolute: BTreeSet<_> = words.filter(|word| word.starts_with(['/', '~'])).collect();
        for word in absolute {
            let path = match word.strip_prefix("~/").zip(std::env::home_dir()) {
                Some((inside_home, home)) => home.join(inside_home),
                None => self.cwd.join(word),
            };
            if !path.exists() {
                continue;
            }
            let path = without_dots(&path);
            let inside = path.strip_prefix(&self.root).ok().and_then(Path::to_str);
            let is_frozen = inside.is_some_and(|inside| self.scan.has(inside));
            let is_linked = spec.link.iter().any(|link| path.starts_with(self.cwd.join(link)));
            // Code at an absolute path is recorded, and so is safe from edits too.
            if is_frozen && !is_linked && !record::is_surely_code(&path) {
                observer
                    .warning(&format!("{word} is in the working tree; only a relative path leads to the frozen copy"));
            }
        }
    }
}

/// Scans `root` while git lists its state and its tracked files, which count even where they are ignored.
fn scan_with_git(root: &Path, left_out: &[PathBuf], variables: &Table) -> io::Result<(Scan, Option<Git>)> {
    let output_of = |command: &mut Command| command.output().map(|output| output.stdout).unwrap_or_default();
    let ask_git = || {
        if !root.join(".git").exists() {
            return (Vec::new(), Vec::new());
        }
        let mut ls_files = git(variables, root);
        ls_files.args(["ls-files", "-z", "--recurse-submodules"]).stderr(Stdio::null());
        (output_of(&mut git_status(variables, root)), output_of(&mut ls_files))
    };
    let (scan, (status, tracked)) = std::thread::scope(|scope| {
        let git = scope.spawn(ask_git);
        (Scan::of_code(root, left_out.to_vec()), git.join().unwrap_or_default())
    });
    let mut scan = scan?;
    scan.add_tracked(String::from_utf8_lossy(&tracked).split_terminator('\0'), left_out)?;
    Ok((scan, parse_git_status(&status)))
}

fn check_size(scan: &Scan) -> Result<(), FieldErrors> {
    let size = Size(scan.files().map(|(_, size)| size).sum());
    let problem = if scan.entries() > MAX_SNAPSHOT_FILES {
        let mut files_by_folder = BTreeMap::new();
        for (path, _) in scan.files() {
            *files_by_folder.entry(path.split_once('/').map_or(".", |(folder, _)| folder)).or_default() += 1;
        }
        let fullest = name_biggest(files_by_folder.into_iter().collect(), |count| format!("at least {count}"));
        format!("more than {MAX_SNAPSHOT_FILES} files and folders, which is the limit; most are in {fullest}")
    } else if size > MAX_SNAPSHOT {
        let biggest = name_biggest(scan.files().collect(), |size| Size(size).to_string());
        format!("{size}, above the limit of {MAX_SNAPSHOT}; the biggest files are {biggest}")
    } else {
        return Ok(());
    };
    let advice = format!(
        "Leave them out in .gitignore or {IGNORE_FILE}, keep them in place with --link, or use `trainyard data`"
    );
    Err(FieldErrors::single("snapshot", format!("the tree has {problem}. {advice}")))
}

fn name_biggest(mut amounts: Vec<(&str, u64)>, show: impl Fn(u64) -> String) -> String {
    amounts.sort_by_key(|&(_, amount)| std::cmp::Reverse(amount));
    let named = amounts.iter().take(BIGGEST_NAMED).map(|&(path, amount)| format!("{path} ({})", show(amount)));
    named.collect::<Vec<_>>().join(", ")
}

fn utf8(path: &Path) -> Result<String> {
    path.to_str().map(str::to_owned).ok_or_else(|| Error::PathNotUtf8(path.to_owned()))
}
