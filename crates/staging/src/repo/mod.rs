//! Code from a git revision. Each URL has a mirror in the cache, and a job gets a clone of that.

mod lfs;

use std::io;
use std::path::Path;
use std::process::Command;

use trainyard_content::{disk, hash_bytes};
use trainyard_model::WarningKind;
use trainyard_model::spec::Git;

use crate::cache::Slot;
use crate::news::{self, Reporter};
use crate::{Order, surroundings, tools};

const MAX_NESTING: u8 = 8;
/// Not all refs: those of a forge's pull requests can outweigh the repository.
const MIRRORED: [&str; 2] = ["+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*"];
/// What the mirror's `HEAD` names if that of the repository is detached.
const NO_BRANCH: &str = "refs/heads/HEAD-is-detached";
const FETCHED: &str = "refs/fetched";

/// Gives the commit.
pub(crate) fn check_out(order: &Order, url: &str, reporter: &Reporter) -> io::Result<String> {
    let Order { spec, work, .. } = order;
    let pinned = spec.provenance.git.as_ref().map(|git| git.commit.as_str());
    // What was asked for, and its commit. They differ for the id of an annotated tag.
    let there = work.code_there().unwrap_or_default();
    if let Some((_, commit)) =
        there.rsplit_once(' ').filter(|&(rev, commit)| pinned.is_some_and(|it| it == rev || it == commit))
    {
        return Ok(commit.to_owned());
    }
    work.make_room_for_code(spec)?;
    let rev = pinned.or(spec.rev.as_deref()).unwrap_or("HEAD");
    let name = Some(spec.rev.as_deref().unwrap_or("HEAD")).filter(|name| !Git::is_commit(name));
    let commit = Checkout { order, reporter }.make(url, (rev, name), &work.code(), MAX_NESTING)?;
    surroundings::bring(order)?;
    news::log(&format!("checked out commit {commit}"));
    work.finish_code(&format!("{rev} {commit}"), spec).map(|()| commit)
}

struct Checkout<'a> {
    order: &'a Order,
    reporter: &'a Reporter,
}

impl Checkout<'_> {
    /// `name` is what the user has called `rev`.
    fn make(&self, url: &str, (rev, name): (&str, Option<&str>), to: &Path, nesting: u8) -> io::Result<String> {
        let Order { cache, work, .. } = self.order;
        let mirror = cache.take(&format!("repo-{:.16}", hash_bytes(url.as_bytes())), Some(self.reporter))?;
        work.note_use(&mirror)?;
        let (bare, mut depth) = (mirror.files(), "--connectivity-only");
        let mut provide = || {
            let commit = self.resolve(&mirror, url, (rev, name))?;
            self.copy(&mirror, &commit, to).inspect_err(|_| depth = "--full").map(|()| commit)
        };
        let commit = provide().or_else(|error| match self.ask(&bare, &["fsck", "--no-dangling", depth]) {
            Err(damage) if bare.exists() => {
                news::warn(
                    WarningKind::Repaired,
                    format!("the node's mirror was damaged, and was fetched again; {damage}"),
                )?;
                [&bare, to].into_iter().try_for_each(disk::remove)?;
                self.resolve(&mirror, url, (rev, name))
                    .and_then(|commit| self.copy(&mirror, &commit, to).map(|()| commit))
            }
            _ => Err(error),
        })?;
        self.ask(to, &["config", "--", "remote.origin.url", url])?;
        // Scripts ask for their branch, and some libraries fail without one.
        let full_name = |name: &str| match name {
            "HEAD" => self.ask(&bare, &["symbolic-ref", "HEAD"]).ok(),
            _ => Some(format!("refs/heads/{}", name.trim_start_matches("refs/heads/"))),
        };
        if let Some(branch) =
            name.and_then(full_name).filter(|it| self.ask(&bare, &["show-ref", "--verify", it]).is_ok())
        {
            self.ask(to, &["update-ref", &branch, &commit])?;
            self.ask(to, &["symbolic-ref", "HEAD", &branch])?;
        }
        self.replace_pointers(to, &mirror.path.join("lfs"))?;
        drop(mirror);
        if to.join(".gitmodules").exists() {
            let nesting =
                nesting.checked_sub(1).ok_or_else(|| io::Error::other("its submodules are nested too deep"))?;
            self.add_submodules(to, is_local(url), nesting)?;
        }
        Ok(commit)
    }

    /// A commit that the mirror has needs no network. Any other name may have moved.
    fn resolve(&self, mirror: &Slot, url: &str, (rev, name): (&str, Option<&str>)) -> io::Result<String> {
        let bare = &mirror.files();
        // We have the entry's lock, so git's own are those of a fetch that was killed.
        disk::walk(bare, |path, _| {
            let is_lock = path.extension().is_some_and(|it| it == "lock");
            is_lock.then(|| disk::remove(path)).transpose().map(|_| !path.ends_with("objects"))
        })?;
        let look_up =
            |name: &str| self.ask(bare, &["rev-parse", "--verify", "--end-of-options", &format!("{name}^{{commit}}")]);
        let fetch = |refs: &[&str]| self.ask(bare, &[&["fetch", "--quiet", "--prune", "--", url], refs].concat());
        let update = || {
            self.reporter.doing("fetching its repository")?;
            let hash = (Git::is_commit(rev) && rev.len() == 64).then_some("--object-format=sha256");
            tools::ask(
                self.git(&mirror.path).args(["init", "--quiet", "--bare", "--template="]).args(hash).arg("files"),
            )?;
            fetch(&MIRRORED).map_err(|error| io::Error::other(format!("cannot fetch its repository: {error}")))?;
            if name == Some("HEAD") {
                let head = self.ask(bare, &["ls-remote", "--symref", "--", url, "HEAD"])?;
                let branch = head.lines().find_map(|line| line.strip_prefix("ref: ")?.strip_suffix("\tHEAD"));
                self.ask(bare, &["symbolic-ref", "HEAD", branch.unwrap_or(NO_BRANCH)])?;
            }
            io::Result::Ok(())
        };
        if let Some(commit) = Git::is_commit(rev).then(|| look_up(&format!("refs/kept/{rev}")).ok()).flatten() {
            // It may have been tagged since. The job can do without that, if the repository is out of reach.
            if is_local(url) || name.is_some_and(|name| look_up(name).is_err()) {
                let _ = update();
            }
            return Ok(commit);
        }
        update()?;
        let by_itself = || fetch(&[&format!("+{rev}:{FETCHED}")]).and_then(|_| look_up(FETCHED));
        let found = if rev == "HEAD" { by_itself() } else { look_up(rev).or_else(|_| by_itself()) };
        let commit = found.map_err(|_| io::Error::other(format!("its repository has no revision {rev:?}")))?;
        // For a rerun, after the branch has been rewritten.
        self.ask(bare, &["update-ref", &format!("refs/kept/{commit}"), &commit]).map(|_| commit)
    }

    /// The clone has the whole history and the tags, by hard links if it is on the mirror's disk.
    fn copy(&self, mirror: &Slot, commit: &str, to: &Path) -> io::Result<()> {
        let mut clone = self.git(&mirror.path);
        clone.args(["-c", "protocol.file.allow=always", "clone", "--quiet", "--no-checkout", "--template="]);
        tools::ask(clone.args(["--origin=origin", "--"]).arg(mirror.files()).arg(to))?;
        tools::ask(
            self.git(to).args(lfs::WITHOUT_FILTER).args(["checkout", "--quiet", "--force", "--detach", commit]),
        )?;
        // git goes on past a file whose object it cannot read, and older versions then exit with 0.
        match self.ask(to, &["ls-files", "--deleted"])?.lines().next() {
            Some(path) => Err(io::Error::other(format!("git could not check out {path}"))),
            None => Ok(()),
        }
    }

    fn add_submodules(&self, parent: &Path, parent_is_local: bool, nesting: u8) -> io::Result<()> {
        // This works out the relative URLs.
        self.ask(parent, &["submodule", "--quiet", "init"])?;
        let (index, paths) = (
            self.ask(parent, &["ls-files", "--stage", "-z"])?,
            self.ask(parent, &["config", "-z", "--file=.gitmodules", "--list"])?,
        );
        for (commit, path) in index.split('\0').filter_map(|line| line.strip_prefix("160000 ")?.split_once(" 0\t")) {
            let key = paths.split('\0').find_map(|line| line.strip_suffix(path)?.strip_suffix(".path\n"));
            let key = key.filter(|key| !paths.contains(&format!("{key}.update\nnone\0")));
            let Some(url) = key.and_then(|key| self.ask(parent, &["config", "--get", &format!("{key}.url")]).ok())
            else {
                continue;
            };
            // As git does by default: a repository from elsewhere must not pull in the node's files.
            if is_local(&url) && !parent_is_local {
                return Err(io::Error::other(format!("its submodule {path} is a path on the node, {url}")));
            }
            let made = self.make(&url, (commit, None), &parent.join(path), nesting);
            made.map_err(|error| io::Error::new(error.kind(), format!("submodule {path}: {error}")))?;
        }
        Ok(())
    }

    fn ask(&self, folder: &Path, arguments: &[&str]) -> io::Result<String> {
        tools::ask(self.git(folder).args(arguments))
    }

    fn git(&self, folder: &Path) -> Command {
        let mut git = tools::command(&self.order.env, "git");
        // The cache may be inside a repository, such as a home folder's.
        git.env("GIT_TERMINAL_PROMPT", "0").env("GIT_CEILING_DIRECTORIES", folder.parent().unwrap_or(folder));
        git.arg("-C").arg(folder).args([
            "-c",
            "gc.auto=0",
            "-c",
            "maintenance.auto=false",
            "-c",
            "safe.bareRepository=all",
        ]);
        git
    }
}

fn is_local(url: &str) -> bool {
    url.starts_with("file:") || url.split('/').next().is_none_or(|first| !first.contains(':'))
}
