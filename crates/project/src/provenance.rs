//! What is noted of code that stays in its user's folder: the hash of its script, and its git state.

use std::io::Read;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use trainyard_content::hash_file;
use trainyard_model::spec::{Git, Program, Script};

use crate::tools::parse_git_status;

/// A script is never larger, and a program may take long to hash.
const MAX_SCRIPT: u64 = 4 << 20;

pub fn script(program: &Program, cwd: &Path) -> Option<Script> {
    program.scripts().into_iter().take(8).find_map(|path| {
        let file = Some(cwd.join(&path)).filter(|file| file.metadata().is_ok_and(|it| it.len() <= MAX_SCRIPT))?;
        Some(Script { path, sha256: hash_file(&file).ok()? })
    })
}

/// A `git status` that is under way.
pub struct GitStatus(Child);

impl GitStatus {
    /// `git` is from [`git_status`](crate::tools::git_status).
    pub fn start(git: &mut Command) -> Option<Self> {
        git.stdout(Stdio::piped()).spawn().ok().map(Self)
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
