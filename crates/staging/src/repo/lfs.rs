//! Fetching the files that Git LFS keeps, whether or not the owner has run `git lfs install`.

use std::fs;
use std::io;
use std::path::Path;

use trainyard_content::{disk, hash_file, in_parallel};
use trainyard_model::some_of;

use super::git::GitRunner;
use crate::error::StagingError;
use crate::report::Reporter;
use crate::tools;

/// With these options a checkout leaves the pointer files, so that it needs neither git-lfs nor the network.
pub(super) const WITHOUT_FILTER: [&str; 6] =
    ["-c", "filter.lfs.smudge=", "-c", "filter.lfs.process=", "-c", "filter.lfs.required=false"];
const MAX_POINTER_SIZE: u64 = 1024;

/// Replaces the pointer files in the checkout at `tree` by their content. `storage` keeps that for the next job.
pub(super) fn replace_pointers(git: GitRunner<'_>, reporter: &Reporter, tree: &Path, storage: &Path) -> io::Result<()> {
    let paths = git.output(tree, &["ls-files", "-z", "--", ":(attr:filter=lfs)"])?;
    let pointers: Vec<_> =
        paths.split_terminator('\0').filter_map(|path| Some((path, hash_in_pointer(&tree.join(path))?))).collect();
    if pointers.is_empty() {
        return Ok(());
    }
    let files = some_of(&pointers.iter().map(|(path, _)| path).collect::<Vec<_>>());
    if git.output(tree, &["lfs", "version"]).is_err() {
        return Err(StagingError::LfsNotInstalled(files).into());
    }
    reporter.status("fetching its files from Git LFS")?;
    git.output(tree, &["lfs", "install", "--local", "--skip-repo"])?;
    // Given with `-c`, this setting would also apply to an origin that is a local path.
    tools::output_text(git.command(tree).args(["config", "lfs.storage"]).arg(storage))?;
    tools::run_logged(git.command(tree).args(["lfs", "pull", "origin"]).env_remove("GIT_LFS_SKIP_SMUDGE"))
        .map_err(|source| StagingError::LfsFetch { files, source })?;
    git.output(tree, &["config", "--unset", "lfs.storage"])?;

    // The repository's own settings may ask for some files to stay pointers.
    let settings = git.output(tree, &["lfs", "env"])?;
    let is_partial =
        settings.lines().any(|line| line.starts_with("FetchExclude=") || line.starts_with("FetchInclude="));
    let wrong = in_parallel(&pointers, |(path, expected)| {
        let file = tree.join(path);
        let is_excluded = is_partial && hash_in_pointer(&file).is_some();
        let is_fine = is_excluded || hash_file(&file).is_ok_and(|actual| actual.to_string() == *expected);
        (!is_fine).then_some(*path)
    });
    let wrong: Vec<_> = wrong.into_iter().flatten().collect();
    if !wrong.is_empty() {
        disk::remove(storage)?;
        return Err(StagingError::LfsWrongContent(some_of(&wrong)).into());
    }
    Ok(())
}

/// Returns `None` if the file is not an LFS pointer.
fn hash_in_pointer(file: &Path) -> Option<String> {
    let metadata = file.symlink_metadata().ok()?;
    if !metadata.is_file() || metadata.len() > MAX_POINTER_SIZE {
        return None;
    }
    let text = fs::read_to_string(file).ok().filter(|text| text.starts_with("version https://"))?;
    text.lines().find_map(|line| line.strip_prefix("oid sha256:")).map(str::to_owned)
}
