//! The node's mirror of one repository: a bare clone in the cache, from which each job's checkout is made.

use std::io;
use std::path::Path;

use trainyard_content::disk;
use trainyard_model::WarningKind;
use trainyard_model::spec::Git;

use super::git::{GitRunner, is_local};
use super::lfs;
use crate::cache::LockedEntry;
use crate::error::StagingError;
use crate::report::{self, Reporter};
use crate::tools;

/// Only branches and tags are mirrored: the refs of a forge's pull requests can outweigh the repository.
const MIRRORED_REFS: [&str; 2] = ["+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*"];
/// The mirror's `HEAD` names this branch, which does not exist, if the repository's own `HEAD` is detached.
const DETACHED_HEAD_REF: &str = "refs/heads/HEAD-is-detached";
/// Receives a revision that is on no branch and has no tag.
const FETCHED_REF: &str = "refs/fetched";

#[derive(Clone, Copy)]
pub(super) struct WantedRevision<'a> {
    /// What to check out. For a job that is pinned to a commit, this is the commit.
    pub(super) rev: &'a str,
    /// The branch or tag that the user has named, or `HEAD`.
    pub(super) name: Option<&'a str>,
}

pub(super) struct Mirror<'a> {
    pub(super) git: GitRunner<'a>,
    pub(super) reporter: &'a Reporter,
    pub(super) url: &'a str,
    pub(super) entry: LockedEntry,
}

impl Mirror<'_> {
    /// Checks `revision` out at `to`, and returns its commit. A mirror that turns out to be damaged is fetched again.
    pub(super) fn check_out(&self, revision: WantedRevision<'_>, to: &Path) -> io::Result<String> {
        // A failed checkout may be due to a damaged blob, which only the slow kind of fsck finds.
        let (error, fsck_mode) = match self.resolve(revision) {
            Err(error) => (error, "--connectivity-only"),
            Ok(commit) => match self.clone_to(&commit, to) {
                Err(error) => (error, "--full"),
                Ok(()) => return Ok(commit),
            },
        };
        let bare = self.entry.files();
        let damage = match self.run(&["fsck", "--no-dangling", fsck_mode]) {
            Err(damage) if bare.exists() => damage,
            _ => return Err(error),
        };
        report::warn(WarningKind::Repaired, format!("the node's mirror was damaged, and was fetched again; {damage}"))?;
        disk::remove(&bare)?;
        disk::remove(to)?;
        let commit = self.resolve(revision)?;
        self.clone_to(&commit, to)?;
        Ok(commit)
    }

    /// The full ref of the branch that `name` stands for, if it is a branch.
    pub(super) fn branch_ref(&self, name: &str) -> Option<String> {
        let branch = match name {
            "HEAD" => self.run(&["symbolic-ref", "HEAD"]).ok()?,
            _ => format!("refs/heads/{}", name.trim_start_matches("refs/heads/")),
        };
        self.run(&["show-ref", "--verify", &branch]).ok()?;
        Some(branch)
    }

    /// Returns the commit. One that the mirror has already needs no network, but any other name may have moved.
    fn resolve(&self, revision: WantedRevision<'_>) -> io::Result<String> {
        let WantedRevision { rev, name } = revision;
        self.remove_stale_locks()?;
        if Git::is_commit(rev)
            && let Ok(commit) = self.look_up(&format!("refs/kept/{rev}"))
        {
            if is_local(self.url) || name.is_some_and(|name| self.look_up(name).is_err()) {
                // This only brings tags that were added since. The job can do without them if the repository is down.
                let _ = self.update(revision);
            }
            return Ok(commit);
        }
        self.update(revision)?;
        let found =
            if rev == "HEAD" { self.fetch_one(rev) } else { self.look_up(rev).or_else(|_| self.fetch_one(rev)) };
        let commit = found.map_err(|source| StagingError::UnknownRevision { revision: rev.to_owned(), source })?;
        // This ref keeps the commit for a rerun, even if its branch is rewritten.
        self.run(&["update-ref", &format!("refs/kept/{commit}"), &commit])?;
        Ok(commit)
    }

    /// We hold the entry's lock, so any lock file of git's was left by a fetch that was killed.
    fn remove_stale_locks(&self) -> io::Result<()> {
        disk::walk(&self.entry.files(), |path, _| {
            if path.extension().is_some_and(|extension| extension == "lock") {
                disk::remove(path)?;
            }
            Ok(!path.ends_with("objects"))
        })
    }

    /// Creates the mirror if need be, and fetches all branches and tags.
    fn update(&self, WantedRevision { rev, name }: WantedRevision<'_>) -> io::Result<()> {
        self.reporter.status("fetching its repository")?;
        let mut init = self.git.command(&self.entry.path);
        init.args(["init", "--quiet", "--bare", "--template="]);
        if Git::is_commit(rev) && rev.len() == 64 {
            init.arg("--object-format=sha256");
        }
        tools::output_text(init.arg("files"))?;
        self.fetch(&MIRRORED_REFS).map_err(StagingError::GitFetch)?;
        if name == Some("HEAD") {
            let head = self.run(&["ls-remote", "--symref", "--", self.url, "HEAD"])?;
            let branch = head.lines().find_map(|line| line.strip_prefix("ref: ")?.strip_suffix("\tHEAD"));
            self.run(&["symbolic-ref", "HEAD", branch.unwrap_or(DETACHED_HEAD_REF)])?;
        }
        Ok(())
    }

    /// Fetches just this revision, and returns its commit.
    fn fetch_one(&self, rev: &str) -> io::Result<String> {
        self.fetch(&[&format!("+{rev}:{FETCHED_REF}")])?;
        self.look_up(FETCHED_REF)
    }

    fn fetch(&self, refspecs: &[&str]) -> io::Result<String> {
        self.run(&[&["fetch", "--quiet", "--prune", "--", self.url], refspecs].concat())
    }

    fn look_up(&self, name: &str) -> io::Result<String> {
        self.run(&["rev-parse", "--verify", "--end-of-options", &format!("{name}^{{commit}}")])
    }

    /// The clone has the whole history and the tags. On the mirror's own disk, git shares them by hard links.
    fn clone_to(&self, commit: &str, to: &Path) -> io::Result<()> {
        let mut clone = self.git.command(&self.entry.path);
        clone.args(["-c", "protocol.file.allow=always", "clone", "--quiet", "--no-checkout", "--template="]);
        tools::output_text(clone.args(["--origin=origin", "--"]).arg(self.entry.files()).arg(to))?;
        let mut checkout = self.git.command(to);
        tools::output_text(
            checkout.args(lfs::WITHOUT_FILTER).args(["checkout", "--quiet", "--force", "--detach", commit]),
        )?;
        // git skips a file whose object it cannot read, and older versions still exit with 0.
        match self.git.output(to, &["ls-files", "--deleted"])?.lines().next() {
            Some(path) => Err(StagingError::IncompleteCheckout(path.to_owned()).into()),
            None => Ok(()),
        }
    }

    /// Runs git in the bare repository.
    fn run(&self, arguments: &[&str]) -> io::Result<String> {
        self.git.output(&self.entry.files(), arguments)
    }
}
