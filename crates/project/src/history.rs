//! A small `.git` for a snapshot, with which git answers in the job's copy as it did in the working tree.
//!
//! It has the commits and tags behind `HEAD`, and the index. Of the files' contents it has only what `git diff` needs:
//! the index marks all others as unchanged, so git neither asks for them nor checks them out. No node needs git
//! to lay it out.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write as _;
use std::fs::{self, File};
use std::io;
use std::path::Path;
use std::process::Command;

use tempfile::TempDir;
use trainyard_content::Scan;
use trainyard_model::spec::Table;

use crate::tools;

/// The history ends there, as that of a shallow clone does.
const MAX_COMMITS: &str = "--max-count=50000";
/// Of the earlier contents of changed files.
const MAX_CHANGED: u64 = 32 << 20;
const SUBMODULE: &[u8] = b"160000 ";
/// The index is to be one plain file, and no program of the user's is to run for it.
const PLAIN_INDEX: [&str; 5] = [
    "core.splitIndex=false",
    "core.fsmonitor=",
    "core.untrackedCache=false",
    "index.sparse=false",
    "core.hooksPath=/dev/null",
];

/// Adds one to the scan of the working tree at `root`, and one for each submodule. git is not to see the paths that
/// are `brought` to the copy.
pub fn add_repository(scan: &mut Scan, root: &Path, env: &Table, brought: &[&str]) -> io::Result<()> {
    let mut pending = vec![String::new()];
    while let Some(prefix) = pending.pop() {
        let folder = root.join(&prefix);
        if !folder.join(".git").exists() || !scan.has(prefix.trim_end_matches('/')) {
            continue;
        }
        let mut source = Source { env, folder: &folder, scratch: tempfile::tempdir()?, files: BTreeMap::new() };
        let submodules = source.gather(|path| scan.has(&format!("{prefix}{path}")))?;
        source.add_excludes(brought.iter().filter_map(|path| path.strip_prefix(&prefix)));
        for (name, bytes) in source.files {
            scan.add_bytes(format!("{prefix}.git/{name}"), bytes);
        }
        for name in ["objects", "refs"] {
            scan.add_folder(format!("{prefix}.git/{name}"));
        }
        pending.extend(submodules.iter().map(|path| format!("{prefix}{path}/")));
    }
    Ok(())
}

struct Source<'a> {
    env: &'a Table,
    folder: &'a Path,
    scratch: TempDir,
    /// Those of the new `.git`.
    files: BTreeMap<String, Vec<u8>>,
}

impl Source<'_> {
    /// Gives the paths of its submodules.
    fn gather(&mut self, is_copied: impl Fn(&str) -> bool) -> io::Result<Vec<String>> {
        let branch = self.ask(&["symbolic-ref", "--quiet", "HEAD"]).ok();
        // A repository that has no commit, or that git cannot read, still marks the top of its project.
        let Ok(head) = self.ask(&["rev-parse", "--verify", "--quiet", "HEAD^{commit}"]) else {
            self.add("HEAD", format!("ref: {}\n", branch.as_deref().unwrap_or("refs/heads/main")));
            return Ok(Vec::new());
        };
        self.add("HEAD", branch.map_or(format!("{head}\n"), |branch| format!("ref: {branch}\n")));
        self.add_config(&head);
        self.add_commits(&head)?;
        self.add_index(&head, is_copied)
    }

    fn add_config(&mut self, head: &str) {
        let mut config = String::from(match head.len() {
            64 => "[extensions]\nobjectformat = sha256\n[core]\nrepositoryformatversion = 1\n",
            _ => "[core]\nrepositoryformatversion = 0\n",
        });
        let keys = r"^(remote\..*\.(url|fetch)|branch\..*\.(remote|merge))$";
        for line in self.ask(&["config", "--local", "--get-regexp", keys]).unwrap_or_default().lines() {
            let Some((key, value)) = line.split_once(' ') else { continue };
            let Some((section, (name, key))) = key.split_once('.').and_then(|it| Some((it.0, it.1.rsplit_once('.')?)))
            else {
                continue;
            };
            let [name, value] = [name, &without_login(value)].map(|it| it.replace('\\', r"\\").replace('"', "\\\""));
            let _ = writeln!(config, "[{section} \"{name}\"]\n{key} = \"{value}\"");
        }
        self.add("config", config);
    }

    fn add_commits(&mut self, head: &str) -> io::Result<()> {
        let graph = self.ask(&["rev-list", "--parents", MAX_COMMITS, head, "--"])?;
        let commits: BTreeSet<_> = graph.lines().filter_map(|line| line.split(' ').next()).collect();
        let ends = self.read("shallow");
        let cut = graph.lines().filter(|line| line.split(' ').any(|parent| !commits.contains(parent)));
        let ends = ends.lines().chain(cut.filter_map(|line| line.split(' ').next()));
        let ends: String = ends.filter(|commit| commits.contains(commit)).flat_map(|commit| [commit, "\n"]).collect();
        if !ends.is_empty() {
            self.add("shallow", ends);
        }

        let mut objects: Vec<_> = commits.iter().map(|&commit| commit.to_owned()).collect();
        let format = "--format=%(objectname) %(object) %(refname)";
        let mut refs = String::new();
        for line in self.ask(&["for-each-ref", format, "refs/heads", "refs/remotes", "refs/tags"])?.lines() {
            if let [object, tagged, name] = line.splitn(3, ' ').collect::<Vec<_>>()[..]
                && (commits.contains(object) || commits.contains(tagged))
            {
                objects.push(object.to_owned());
                let _ = writeln!(refs, "{object} {name}");
            }
        }
        self.add("packed-refs", refs);
        // With those of its parents, git can say which files the last commit has changed.
        for commit in graph.lines().take(1).flat_map(|line| line.split(' ')).filter(|it| commits.contains(it)) {
            objects.push(self.ask(&["rev-parse", &format!("{commit}^{{tree}}")])?);
            let trees = self.ask(&["ls-tree", "-r", "-d", commit])?;
            objects
                .extend(trees.lines().filter_map(|it| Some(it.strip_prefix("040000 tree ")?[..head.len()].to_owned())));
        }
        self.add_pack(&objects)
    }

    fn add_index(&mut self, head: &str, is_copied: impl Fn(&str) -> bool) -> io::Result<Vec<String>> {
        let index = self.run(&mut self.git(&["ls-files", "--stage", "-z"]), &[])?;
        let changed = self.run(&mut self.git(&["diff", "--name-only", "--no-renames", "--no-ext-diff", "-z"]), &[]);
        // That runs the user's filters, of which one may be broken.
        let changed = changed.or_else(|_| self.run(&mut self.git(&["diff-files", "--name-only", "-z"]), &[]))?;
        let changed: BTreeSet<_> = changed.split(|&byte| byte == 0).collect();
        let (mut unchanged, mut blobs, mut submodules) = (Vec::new(), BTreeSet::new(), Vec::new());
        // What the user keeps out of snapshots is not to come along as a change.
        let is_left_out = |path: &str| !is_copied(path) && self.folder.join(path).symlink_metadata().is_ok();
        for entry in index.split(|&byte| byte == 0) {
            let Some(tab) = entry.iter().position(|&byte| byte == b'\t') else { continue };
            let (facts, path) = (String::from_utf8_lossy(&entry[..tab]), &entry[tab + 1..]);
            let name = String::from_utf8_lossy(path);
            if entry.starts_with(SUBMODULE) {
                submodules.push(name.to_string());
            }
            if !facts.ends_with(" 0") || (changed.contains(path) && !is_left_out(&name)) {
                blobs.extend(facts.split(' ').nth(1).map(str::to_owned));
            } else {
                unchanged.extend(path.iter().chain(&[0]));
            }
        }
        let staged = self.ask(&["diff-index", "--cached", "--no-renames", "-z", head, "--"])?;
        for [facts, path] in staged.split('\0').collect::<Vec<_>>().as_chunks().0 {
            if !is_left_out(path) {
                blobs.extend(facts.split(' ').skip(2).take(2).map(str::to_owned));
            }
        }

        let file = self.scratch.path().join("index");
        for (how, input) in [(&["--index-info"][..], &index), (&["--skip-worktree", "--stdin"], &unchanged)] {
            self.run(self.git(&["update-index", "-z"]).args(how).env("GIT_INDEX_FILE", &file), input)?;
        }
        // git writes none that would be empty.
        if file.exists() {
            self.add("index", fs::read(&file)?);
        }
        self.add_blobs(&blobs).map(|()| submodules)
    }

    /// The smallest first, as far as there is room.
    fn add_blobs(&mut self, blobs: &BTreeSet<String>) -> io::Result<()> {
        if blobs.is_empty() {
            return Ok(());
        }
        let names: String = blobs.iter().flat_map(|blob| [blob, "\n"]).collect();
        let found = self.run(&mut self.git(&["cat-file", "--batch-check"]), names.as_bytes())?;
        let found = String::from_utf8_lossy(&found);
        let found = found.lines().filter_map(|line| line.split_once(" blob "));
        let by_size: BTreeSet<(u64, _)> = found.filter_map(|(blob, size)| Some((size.parse().ok()?, blob))).collect();
        let (mut total, mut objects) = (0, Vec::new());
        for (size, blob) in by_size {
            total += size;
            if total <= MAX_CHANGED {
                objects.push(blob.to_owned());
            }
        }
        self.add_pack(&objects)
    }

    /// The same objects give the same bytes, so that they are sent and stored once.
    fn add_pack(&mut self, objects: &[String]) -> io::Result<()> {
        let mut git = self.git(&["pack-objects", "--stdout", "--quiet", "--window=0", "--threads=1"]);
        let names: String = objects.iter().flat_map(|object| [object, "\n"]).collect();
        let pack = self.run(&mut git, names.as_bytes())?;
        let file = self.scratch.path().join(format!("{}.pack", self.files.len()));
        fs::write(&file, &pack)?;
        let name = tools::ask(self.git(&["index-pack"]).arg(&file))?;
        self.add(&format!("objects/pack/pack-{name}.idx"), fs::read(file.with_extension("idx"))?);
        self.add(&format!("objects/pack/pack-{name}.pack"), pack);
        Ok(())
    }

    /// A rule for a folder, such as `data/`, does not match the link that a copy has in its place.
    fn add_excludes<'p>(&mut self, brought: impl Iterator<Item = &'p str>) {
        let mut rules = self.read("info/exclude") + "\n";
        rules.extend(brought.flat_map(|path| ["/", path, "\n"]));
        self.add("info/exclude", rules);
    }

    /// A file of its `.git`. One that is absent is empty.
    fn read(&self, name: &str) -> String {
        let path = self.ask(&["rev-parse", "--git-path", name]);
        path.and_then(|path| fs::read_to_string(self.folder.join(path))).unwrap_or_default()
    }

    fn add(&mut self, name: &str, bytes: impl Into<Vec<u8>>) {
        self.files.insert(name.to_owned(), bytes.into());
    }

    fn ask(&self, arguments: &[&str]) -> io::Result<String> {
        tools::ask(&mut self.git(arguments))
    }

    fn run(&self, git: &mut Command, input: &[u8]) -> io::Result<Vec<u8>> {
        let file = self.scratch.path().join("input");
        fs::write(&file, input)?;
        tools::output(git.stdin(File::open(file)?))
    }

    fn git(&self, arguments: &[&str]) -> Command {
        let mut git = tools::git(self.env, self.folder);
        git.env("GIT_NO_REPLACE_OBJECTS", "1").env("GIT_OPTIONAL_LOCKS", "0");
        git.args(PLAIN_INDEX.iter().flat_map(|setting| ["-c", setting])).args(arguments);
        git
    }
}

/// What is before the `@` of a URL may be a token, and so may its query. Over SSH a name alone is none.
fn without_login(url: &str) -> String {
    let Some((scheme, rest)) = url.split_once("://") else { return url.to_owned() };
    let rest = rest.split('?').next().unwrap_or(rest);
    if scheme.contains("ssh") && rest.split_once('@').is_none_or(|(login, _)| !login.contains(':')) {
        return format!("{scheme}://{rest}");
    }
    let host = rest.split('/').next().and_then(|authority| authority.rfind('@')).map_or(0, |at| at + 1);
    format!("{scheme}://{}", &rest[host..])
}
