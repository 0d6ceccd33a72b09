//! The content of the files that Git LFS keeps, whether or not the owner has set that up for git.

use std::fs;
use std::io;
use std::path::Path;

use trainyard_content::{disk, hash_file, in_parallel};
use trainyard_model::some_of;

use super::Checkout;
use crate::tools;

/// With these a checkout leaves the pointers, so that it needs neither git-lfs nor the network.
pub(super) const WITHOUT_FILTER: [&str; 6] =
    ["-c", "filter.lfs.smudge=", "-c", "filter.lfs.process=", "-c", "filter.lfs.required=false"];
const MAX_POINTER: u64 = 1024;

impl Checkout<'_> {
    /// `storage` keeps the content for the next job.
    pub(super) fn replace_pointers(&self, tree: &Path, storage: &Path) -> io::Result<()> {
        let paths = self.ask(tree, &["ls-files", "-z", "--", ":(attr:filter=lfs)"])?;
        let pointers = paths.split_terminator('\0').filter_map(|path| Some((path, promised_hash(&tree.join(path))?)));
        let pointers: Vec<_> = pointers.collect();
        if pointers.is_empty() {
            return Ok(());
        }
        let names = some_of(&pointers.iter().map(|(path, _)| path).collect::<Vec<_>>());
        if self.ask(tree, &["lfs", "version"]).is_err() {
            return Err(io::Error::other(format!(
                "it has {names} in Git LFS, and git-lfs is not installed on this node"
            )));
        }
        self.reporter.doing("fetching its files from Git LFS")?;
        self.ask(tree, &["lfs", "install", "--local", "--skip-repo"])?;
        // As an option of the command, this would also hold for a repository that is a path.
        tools::ask(self.git(tree).args(["config", "lfs.storage"]).arg(storage))?;
        tools::run(self.git(tree).args(["lfs", "pull", "origin"]).env_remove("GIT_LFS_SKIP_SMUDGE"))
            .map_err(|_| io::Error::other(format!("Git LFS could not fetch {names}; its log says why")))?;
        self.ask(tree, &["config", "--unset", "lfs.storage"])?;

        // The repository's own settings may leave some as pointers.
        let settings = self.ask(tree, &["lfs", "env"])?;
        let is_partial = settings.lines().any(|it| it.starts_with("FetchExclude=") || it.starts_with("FetchInclude="));
        let is_wrong = |(path, hash): &(&str, String)| {
            let file = tree.join(path);
            let is_left = is_partial && promised_hash(&file).is_some();
            (!is_left && !hash_file(&file).is_ok_and(|found| found.to_string() == *hash)).then(|| (*path).to_owned())
        };
        let wrong: Vec<_> = in_parallel(&pointers, is_wrong).into_iter().flatten().collect();
        if wrong.is_empty() {
            return Ok(());
        }
        disk::remove(storage)?;
        Err(io::Error::other(format!("Git LFS did not give the content of {}", some_of(&wrong))))
    }
}

/// Nothing for a file that is no pointer.
fn promised_hash(file: &Path) -> Option<String> {
    file.symlink_metadata().ok().filter(|it| it.is_file() && it.len() <= MAX_POINTER)?;
    let text = fs::read_to_string(file).ok().filter(|text| text.starts_with("version https://"))?;
    text.lines().find_map(|line| line.strip_prefix("oid sha256:")).map(str::to_owned)
}
