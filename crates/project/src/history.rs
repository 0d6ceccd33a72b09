//! A small `.git` for a snapshot, so that git gives the same answers in the job's copy as in the working tree.
//!
//! It has the commits and tags behind `HEAD`, and the index. Of the files' contents it has only what `git diff` needs.
//! The index marks every other file as `skip-worktree`, so git never asks for its blob. No node needs git to unpack it.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io;
use std::path::Path;
use std::process::Command;

use tempfile::TempDir;
use trainyard_content::Scan;
use trainyard_model::spec::Table;

use crate::tools;

/// The history is cut off after this many commits, as in a shallow clone.
const MAX_COMMITS: &str = "--max-count=50000";
/// The limit on the earlier contents of changed files, in all.
const MAX_BLOB_BYTES: u64 = 32 << 20;
const SUBMODULE_MODE: &[u8] = b"160000 ";
/// With these settings the index is one plain file, and no hook or monitor of the user's runs.
const PLAIN_INDEX_SETTINGS: [&str; 5] = [
    "core.splitIndex=false",
    "core.fsmonitor=",
    "core.untrackedCache=false",
    "index.sparse=false",
    "core.hooksPath=/dev/null",
];

/// Adds a `.git` to the scan of the working tree at `root`, and one for each submodule. The paths in `brought` will be
/// added to the copy on the node, so git is told to ignore them.
pub fn add_repository(scan: &mut Scan, root: &Path, env: &Table, brought: &[&str]) -> io::Result<()> {
    let mut pending = vec![String::new()];
    while let Some(prefix) = pending.pop() {
        let folder = root.join(&prefix);
        if !folder.join(".git").exists() || !scan.has(prefix.trim_end_matches('/')) {
            continue;
        }
        let mut builder = GitDirBuilder { env, folder: &folder, scratch: tempfile::tempdir()?, files: BTreeMap::new() };
        let submodules = builder.build(|path| scan.has(&format!("{prefix}{path}")))?;
        builder.add_excludes(brought.iter().filter_map(|path| path.strip_prefix(&prefix)));
        for (name, bytes) in builder.files {
            scan.add_bytes(format!("{prefix}.git/{name}"), bytes);
        }
        for name in ["objects", "refs"] {
            scan.add_folder(format!("{prefix}.git/{name}"));
        }
        pending.extend(submodules.iter().map(|path| format!("{prefix}{path}/")));
    }
    Ok(())
}

struct GitDirBuilder<'a> {
    env: &'a Table,
    folder: &'a Path,
    scratch: TempDir,
    /// The files of the new `.git`.
    files: BTreeMap<String, Vec<u8>>,
}

impl GitDirBuilder<'_> {
    /// Builds all files but the excludes, and returns the paths of the submodules.
    fn build(&mut self, is_copied: impl Fn(&str) -> bool) -> io::Result<Vec<String>> {
        let branch = self.git_output(&["symbolic-ref", "--quiet", "HEAD"]).ok();
        // A repository that has no commit, or that git cannot read, still marks the top of its project.
        let Ok(head) = self.git_output(&["rev-parse", "--verify", "--quiet", "HEAD^{commit}"]) else {
            self.add("HEAD", format!("ref: {}\n", branch.as_deref().unwrap_or("refs/heads/main")));
            return Ok(Vec::new());
        };
        self.add("HEAD", branch.map_or_else(|| format!("{head}\n"), |branch| format!("ref: {branch}\n")));
        self.add_config(&head);
        self.add_commits(&head)?;
        self.add_index(&head, is_copied)
    }

    /// Copies only the remotes and the branches' upstreams, without credentials.
    fn add_config(&mut self, head: &str) {
        let mut config = String::from(match head.len() {
            64 => "[extensions]\nobjectformat = sha256\n[core]\nrepositoryformatversion = 1\n",
            _ => "[core]\nrepositoryformatversion = 0\n",
        });
        let keys = r"^(remote\..*\.(url|fetch)|branch\..*\.(remote|merge))$";
        for line in self.git_output(&["config", "--local", "--get-regexp", keys]).unwrap_or_default().lines() {
            let Some((key, value)) = line.split_once(' ') else { continue };
            let Some((section, rest)) = key.split_once('.') else { continue };
            let Some((name, key)) = rest.rsplit_once('.') else { continue };
            let escape = |text: &str| text.replace('\\', r"\\").replace('"', "\\\"");
            config.extend([
                format!("[{section} \"{}\"]\n", escape(name)),
                format!("{key} = \"{}\"\n", escape(&without_login(value))),
            ]);
        }
        self.add("config", config);
    }

    fn add_commits(&mut self, head: &str) -> io::Result<()> {
        // Each line is a commit and its parents.
        let graph = self.git_output(&["rev-list", "--parents", MAX_COMMITS, head, "--"])?;
        let commits: BTreeSet<_> = graph.lines().filter_map(|line| line.split(' ').next()).collect();
        self.add_shallow_file(&graph, &commits);

        let mut objects: Vec<_> = commits.iter().map(|&commit| commit.to_owned()).collect();
        let format = "--format=%(objectname) %(object) %(refname)";
        let mut refs = String::new();
        for line in self.git_output(&["for-each-ref", format, "refs/heads", "refs/remotes", "refs/tags"])?.lines() {
            if let [object, tagged, name] = line.splitn(3, ' ').collect::<Vec<_>>()[..]
                && (commits.contains(object) || commits.contains(tagged))
            {
                objects.push(object.to_owned());
                refs.extend([object, " ", name, "\n"]);
            }
        }
        self.add("packed-refs", refs);
        // With the trees of `HEAD` and its parents, git can tell which files the last commit has changed.
        let head_and_parents = graph.lines().take(1).flat_map(|line| line.split(' '));
        for commit in head_and_parents.filter(|commit| commits.contains(commit)) {
            objects.push(self.git_output(&["rev-parse", &format!("{commit}^{{tree}}")])?);
            for line in self.git_output(&["ls-tree", "-r", "-d", commit])?.lines() {
                if let Some(rest) = line.strip_prefix("040000 tree ") {
                    objects.push(rest[..head.len()].to_owned());
                }
            }
        }
        self.add_pack(&objects)
    }

    /// Lists the commits whose parents are missing: because the clone is shallow, or because we have cut the history.
    fn add_shallow_file(&mut self, graph: &str, commits: &BTreeSet<&str>) {
        let already_shallow = self.read("shallow");
        let cut_off = graph.lines().filter(|line| line.split(' ').any(|parent| !commits.contains(parent)));
        let ends = already_shallow.lines().chain(cut_off.filter_map(|line| line.split(' ').next()));
        let text: String = ends.filter(|commit| commits.contains(commit)).flat_map(|commit| [commit, "\n"]).collect();
        if !text.is_empty() {
            self.add("shallow", text);
        }
    }

    /// Adds the index, and the blobs of the files that differ from it or from `HEAD`. Returns the submodules' paths.
    fn add_index(&mut self, head: &str, is_copied: impl Fn(&str) -> bool) -> io::Result<Vec<String>> {
        let index = self.run(&mut self.git(&["ls-files", "--stage", "-z"]), &[])?;
        let changed = self.run(&mut self.git(&["diff", "--name-only", "--no-renames", "--no-ext-diff", "-z"]), &[]);
        // `git diff` runs the user's filters, and fails if one is broken. `diff-files` does not.
        let changed = changed.or_else(|_| self.run(&mut self.git(&["diff-files", "--name-only", "-z"]), &[]))?;
        let changed: BTreeSet<_> = changed.split(|&byte| byte == 0).collect();
        let mut unchanged = Vec::new();
        let mut blobs = BTreeSet::new();
        let mut submodules = Vec::new();
        // A file that the user keeps out of snapshots must not come along as a change.
        let is_left_out = |path: &str| !is_copied(path) && self.folder.join(path).symlink_metadata().is_ok();
        for entry in index.split(|&byte| byte == 0) {
            let Some(tab) = entry.iter().position(|&byte| byte == b'\t') else { continue };
            // Each entry is `MODE BLOB STAGE`, a tab, and the path. A stage other than 0 is a merge conflict.
            let fields = String::from_utf8_lossy(&entry[..tab]);
            let path = &entry[tab + 1..];
            let name = String::from_utf8_lossy(path);
            if entry.starts_with(SUBMODULE_MODE) {
                submodules.push(name.to_string());
            }
            if !fields.ends_with(" 0") || (changed.contains(path) && !is_left_out(&name)) {
                blobs.extend(fields.split(' ').nth(1).map(str::to_owned));
            } else {
                unchanged.extend(path.iter().chain(&[0]));
            }
        }
        let staged = self.git_output(&["diff-index", "--cached", "--no-renames", "-z", head, "--"])?;
        for [fields, path] in staged.split('\0').collect::<Vec<_>>().as_chunks().0 {
            if !is_left_out(path) {
                blobs.extend(fields.split(' ').skip(2).take(2).map(str::to_owned));
            }
        }

        let file = self.scratch.path().join("index");
        for (options, input) in [(&["--index-info"][..], &index), (&["--skip-worktree", "--stdin"], &unchanged)] {
            self.run(self.git(&["update-index", "-z"]).args(options).env("GIT_INDEX_FILE", &file), input)?;
        }
        // git writes no index that would be empty.
        if file.exists() {
            self.add("index", fs::read(&file)?);
        }
        self.add_blobs(&blobs)?;
        Ok(submodules)
    }

    /// Adds as many of the blobs as fit in [`MAX_BLOB_BYTES`], the smallest first.
    fn add_blobs(&mut self, blobs: &BTreeSet<String>) -> io::Result<()> {
        if blobs.is_empty() {
            return Ok(());
        }
        let names: String = blobs.iter().flat_map(|blob| [blob, "\n"]).collect();
        let found = self.run(&mut self.git(&["cat-file", "--batch-check"]), names.as_bytes())?;
        let found = String::from_utf8_lossy(&found);
        let found = found.lines().filter_map(|line| line.split_once(" blob "));
        let by_size: BTreeSet<(u64, _)> = found.filter_map(|(blob, size)| Some((size.parse().ok()?, blob))).collect();
        let mut total = 0;
        let mut objects = Vec::new();
        for (size, blob) in by_size {
            total += size;
            if total <= MAX_BLOB_BYTES {
                objects.push(blob.to_owned());
            }
        }
        self.add_pack(&objects)
    }

    /// With these options the same objects give the same bytes, so that a pack is uploaded and stored only once.
    fn add_pack(&mut self, objects: &[String]) -> io::Result<()> {
        let mut git = self.git(&["pack-objects", "--stdout", "--quiet", "--window=0", "--threads=1"]);
        let names: String = objects.iter().flat_map(|object| [object, "\n"]).collect();
        let pack = self.run(&mut git, names.as_bytes())?;
        let file = self.scratch.path().join(format!("{}.pack", self.files.len()));
        fs::write(&file, &pack)?;
        let name = tools::output_text(self.git(&["index-pack"]).arg(&file))?;
        self.add(&format!("objects/pack/pack-{name}.idx"), fs::read(file.with_extension("idx"))?);
        self.add(&format!("objects/pack/pack-{name}.pack"), pack);
        Ok(())
    }

    /// An ignore rule for a folder, such as `data/`, does not match the symlink that the copy has in its place.
    fn add_excludes<'p>(&mut self, brought: impl Iterator<Item = &'p str>) {
        let mut rules = self.read("info/exclude") + "\n";
        rules.extend(brought.flat_map(|path| ["/", path, "\n"]));
        self.add("info/exclude", rules);
    }

    /// Reads a file of the real `.git`. One that is absent counts as empty.
    fn read(&self, name: &str) -> String {
        let path = self.git_output(&["rev-parse", "--git-path", name]);
        path.and_then(|path| fs::read_to_string(self.folder.join(path))).unwrap_or_default()
    }

    fn add(&mut self, name: &str, bytes: impl Into<Vec<u8>>) {
        self.files.insert(name.to_owned(), bytes.into());
    }

    fn git_output(&self, arguments: &[&str]) -> io::Result<String> {
        tools::output_text(&mut self.git(arguments))
    }

    /// Passes `input` through a file, so that no pipe can fill up.
    fn run(&self, git: &mut Command, input: &[u8]) -> io::Result<Vec<u8>> {
        let file = self.scratch.path().join("input");
        fs::write(&file, input)?;
        tools::output_bytes(git.stdin(File::open(file)?))
    }

    fn git(&self, arguments: &[&str]) -> Command {
        let mut git = tools::git(self.env, self.folder);
        git.env("GIT_NO_REPLACE_OBJECTS", "1").env("GIT_OPTIONAL_LOCKS", "0");
        git.args(PLAIN_INDEX_SETTINGS.iter().flat_map(|setting| ["-c", setting])).args(arguments);
        git
    }
}

/// Removes the part before the `@` of a URL, and its query, since either may be a token. A plain SSH user name stays.
fn without_login(url: &str) -> String {
    let Some((scheme, rest)) = url.split_once("://") else { return url.to_owned() };
    let rest = rest.split('?').next().unwrap_or(rest);
    if scheme.contains("ssh") && rest.split_once('@').is_none_or(|(login, _)| !login.contains(':')) {
        return format!("{scheme}://{rest}");
    }
    let host = rest.split('/').next().and_then(|authority| authority.rfind('@')).map_or(0, |at| at + 1);
    format!("{scheme}://{}", &rest[host..])
}
