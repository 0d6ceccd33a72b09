//! Running git on the node's mirrors and on a job's checkout.

use std::io;
use std::path::Path;
use std::process::Command;

use trainyard_model::spec::Table;

use crate::tools;

/// git with the job's environment. It never prompts, and starts no maintenance in the background.
#[derive(Clone, Copy)]
pub(super) struct GitRunner<'a> {
    pub(super) env: &'a Table,
}

impl GitRunner<'_> {
    /// Runs git in `folder`, and returns what it prints.
    pub(super) fn output(self, folder: &Path, arguments: &[&str]) -> io::Result<String> {
        tools::output_text(self.command(folder).args(arguments))
    }

    pub(super) fn command(self, folder: &Path) -> Command {
        let mut git = tools::command(self.env, "git");
        git.env("GIT_TERMINAL_PROMPT", "0");
        // The cache may be inside another repository, such as one for a home folder.
        git.env("GIT_CEILING_DIRECTORIES", folder.parent().unwrap_or(folder));
        git.arg("-C").arg(folder);
        git.args(["-c", "gc.auto=0", "-c", "maintenance.auto=false", "-c", "safe.bareRepository=all"]);
        git
    }
}

/// Whether a repository's URL is a path on this host.
pub(super) fn is_local(url: &str) -> bool {
    url.starts_with("file:") || url.split('/').next().is_none_or(|first| !first.contains(':'))
}
