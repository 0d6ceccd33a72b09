//! Code from a git revision. Each URL has a mirror in the cache, and each job gets a clone of that mirror.

mod git;
mod lfs;
mod mirror;

use std::io;
use std::path::Path;

use git::{GitRunner, is_local};
use mirror::{Mirror, WantedRevision};
use trainyard_content::hash_bytes;
use trainyard_model::spec::Git;

use crate::error::StagingError;
use crate::report::{self, Reporter};
use crate::request::StagingRequest;
use crate::surroundings;

const MAX_SUBMODULE_DEPTH: u8 = 8;

/// Checks the job's code out into its work folder, unless an earlier attempt has. Returns the commit.
pub(crate) fn check_out(request: &StagingRequest, url: &str, reporter: &Reporter) -> io::Result<String> {
    let StagingRequest { spec, work, .. } = request;
    let pinned = spec.provenance.git.as_ref().map(|git| git.commit.as_str());
    // The id of a checkout is "REV COMMIT". For a pinned job the two differ only if REV is an annotated tag's id.
    if let Some(id) = work.code_id()
        && let Some((rev, commit)) = id.rsplit_once(' ')
        && pinned.is_some_and(|pinned| pinned == rev || pinned == commit)
    {
        return Ok(commit.to_owned());
    }
    work.reset_code(spec)?;
    let requested = spec.rev.as_deref().unwrap_or("HEAD");
    let revision =
        WantedRevision { rev: pinned.unwrap_or(requested), name: Some(requested).filter(|name| !Git::is_commit(name)) };
    let checkout = Checkout { request, reporter, git: GitRunner { env: &request.env } };
    let commit = checkout.make(url, revision, &work.code(), MAX_SUBMODULE_DEPTH)?;
    surroundings::place_around_code(request)?;
    report::log(&format!("checked out commit {commit}"));
    work.finish_code(&format!("{} {commit}", revision.rev), spec)?;
    Ok(commit)
}

struct Checkout<'a> {
    request: &'a StagingRequest,
    reporter: &'a Reporter,
    git: GitRunner<'a>,
}

impl Checkout<'_> {
    /// Checks out one repository with its LFS files and submodules, and returns the commit.
    fn make(&self, url: &str, revision: WantedRevision<'_>, to: &Path, depth_left: u8) -> io::Result<String> {
        let Self { request, reporter, git } = *self;
        let entry = request.cache.lock(&format!("repo-{:.16}", hash_bytes(url.as_bytes())), Some(reporter))?;
        request.work.record_use(&entry.name)?;
        let mirror = Mirror { git, reporter, url, entry };
        let commit = mirror.check_out(revision, to)?;
        git.output(to, &["config", "--", "remote.origin.url", url])?;
        // Scripts ask which branch they are on, and some libraries fail on a detached HEAD.
        if let Some(branch) = revision.name.and_then(|name| mirror.branch_ref(name)) {
            git.output(to, &["update-ref", &branch, &commit])?;
            git.output(to, &["symbolic-ref", "HEAD", &branch])?;
        }
        lfs::replace_pointers(git, reporter, to, &mirror.entry.path.join("lfs"))?;
        // The lock goes first, since a submodule may have the same URL.
        drop(mirror);
        if to.join(".gitmodules").exists() {
            let depth_left = depth_left.checked_sub(1).ok_or(StagingError::SubmodulesTooDeep)?;
            self.add_submodules(to, is_local(url), depth_left)?;
        }
        Ok(commit)
    }

    fn add_submodules(&self, parent: &Path, is_parent_local: bool, depth_left: u8) -> io::Result<()> {
        // This resolves the relative URLs.
        self.git.output(parent, &["submodule", "--quiet", "init"])?;
        let index = self.git.output(parent, &["ls-files", "--stage", "-z"])?;
        let gitmodules = self.git.output(parent, &["config", "-z", "--file=.gitmodules", "--list"])?;
        for (commit, path) in index.split('\0').filter_map(|line| line.strip_prefix("160000 ")?.split_once(" 0\t")) {
            let Some(url) = self.submodule_url(parent, &gitmodules, path) else { continue };
            // git has the same rule: a remote repository must not pull in the node's own files.
            if is_local(&url) && !is_parent_local {
                return Err(StagingError::LocalSubmodule { path: path.to_owned(), url }.into());
            }
            self.make(&url, WantedRevision { rev: commit, name: None }, &parent.join(path), depth_left)
                .map_err(|source| StagingError::Submodule { path: path.to_owned(), source })?;
        }
        Ok(())
    }

    /// Returns `None` for a submodule that `.gitmodules` does not list, or marks with `update = none`.
    fn submodule_url(&self, parent: &Path, gitmodules: &str, path: &str) -> Option<String> {
        let section = gitmodules.split('\0').find_map(|line| line.strip_suffix(path)?.strip_suffix(".path\n"))?;
        if gitmodules.contains(&format!("{section}.update\nnone\0")) {
            return None;
        }
        self.git.output(parent, &["config", "--get", &format!("{section}.url")]).ok()
    }
}
