//! The provenance of code that stays in its user's folder: the hash of its script, and its git state.

use std::io::Read;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use trainyard_content::hash_file;
use trainyard_model::spec::{Git, Program, Script};

use crate::tools::parse_git_status;

/// A larger file is a compiled program rather than a script, and could take long to hash.
const MAX_SCRIPT_SIZE: u64 = 4 << 20;
const MAX_SCRIPT_CANDIDATES: usize = 8;

/// The first word of the command that names a script, with that script's hash.
pub fn script(program: &Program, cwd: &Path) -> Option<Script> {
    program.scripts().into_iter().take(MAX_SCRIPT_CANDIDATES).find_map(|path| {
        let file = cwd.join(&path);
        if file.metadata().ok()?.len() > MAX_SCRIPT_SIZE {
            return None;
        }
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

    /// Returns `None` if git has not answered within `timeout`.
    pub fn finish(mut self, timeout: Duration) -> Option<Git> {
        let mut output = self.0.stdout.take()?;
        let mut lines = Vec::new();
        // git prints nothing until it has finished its work, so only the first byte needs a timeout.
        let mut sources = [PollFd::new(std::os::fd::AsFd::as_fd(&output), PollFlags::POLLIN)];
        if poll(&mut sources, PollTimeout::try_from(timeout).ok()?) == Ok(1) {
            // Whatever was read before an error is parsed all the same.
            let _ = (&mut output).take(4096).read_to_end(&mut lines);
        }
        parse_git_status(&lines)
    }
}

impl Drop for GitStatus {
    fn drop(&mut self) {
        // The kill fails if git has exited already.
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}
