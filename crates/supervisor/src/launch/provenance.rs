//! What is noted of a job's code and environment where they are not ours: as they are at its start.

use std::io::Read;
use std::path::Path;
use std::process::{Child, Stdio};
use std::time::Duration;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use trainyard_content::{hash_file, is_environment};
use trainyard_model::manifest::{Dependencies, Fact};
use trainyard_model::spec::{Git, Program, Script, Table};
use trainyard_staging::{git_status, installed_in, parse_git_status};

use crate::linux::owner::Owner;

/// A script is never larger, and a program may take long to hash.
const MAX_SCRIPT: u64 = 4 << 20;
/// The job has its GPUs by now.
const GIT_PATIENCE: Duration = Duration::from_secs(5);

pub fn script(program: &Program, cwd: &Path) -> Option<Script> {
    program.scripts().into_iter().take(8).find_map(|path| {
        let file = Some(cwd.join(&path)).filter(|file| file.metadata().is_ok_and(|it| it.len() <= MAX_SCRIPT))?;
        Some(Script { path, sha256: hash_file(&file).ok()? })
    })
}

pub(crate) fn git(cwd: &Path, env: &Table, owner: &Owner) -> Option<Git> {
    GitStatus::start_as(cwd, env, owner)?.finish(GIT_PATIENCE)
}

/// A `git status` that is under way.
pub struct GitStatus(Child);

impl GitStatus {
    pub fn start(cwd: &Path, env: &Table) -> Option<Self> {
        git_status(env, cwd).stdout(Stdio::piped()).spawn().ok().map(Self)
    }

    fn start_as(cwd: &Path, env: &Table, owner: &Owner) -> Option<Self> {
        owner.equip(git_status(env, cwd).stdout(Stdio::piped())).spawn().ok().map(Self)
    }

    pub fn finish(mut self, timeout: Duration) -> Option<Git> {
        let (mut output, mut lines) = (self.0.stdout.take()?, Vec::new());
        // It prints nothing until it knows all.
        let mut sources = [PollFd::new(std::os::fd::AsFd::as_fd(&output), PollFlags::POLLIN)];
        if poll(&mut sources, PollTimeout::try_from(timeout).ok()?) == Ok(1) {
            let _ = (&mut output).take(4096).read_to_end(&mut lines);
        }
        parse_git_status(&lines)
    }
}

impl Drop for GitStatus {
    fn drop(&mut self) {
        // It may have ended by itself.
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

/// Of the venv or conda environment whose `python` is the job's.
pub(crate) fn packages(python: &Path) -> Option<Fact> {
    let prefix = python.parent()?.parent()?;
    is_environment(prefix)
        .then(|| Fact::Dependencies(Dependencies { packages: installed_in(prefix), ..Dependencies::default() }))
}
