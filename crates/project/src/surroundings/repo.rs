//! The surroundings of a job whose code comes from `repo`. It has some only if its user has a working tree of that
//! repository on this host.

use std::collections::BTreeSet;
use std::path::Path;

use trainyard_content::Scan;
use trainyard_model::content::Surroundings;
use trainyard_model::spec::{FieldErrors, Spec, Table};

use super::find::{FoundSurroundings, find, join_lexically, leads_up, mentions_of_command};
use crate::tools::{self, work_tree};

/// `here` is the folder in which the job is submitted.
pub fn of_repo(spec: &Spec, here: &Path, env: &Table) -> Result<Option<Surroundings>, FieldErrors> {
    let Some(repo) = &spec.repo else { return Ok(None) };
    let cwd = Path::new(spec.cwd.as_deref().unwrap_or_default());
    let is_local = Path::new(repo).join(".git").exists();
    let root = if is_local { Some(Path::new(repo)) } else { work_tree(here).filter(|top| is_clone_of(top, repo, env)) };
    let Some(root) = root else {
        let is_outside = |word: &&String| leads_up(&join_lexically(cwd, word)) && here.join(word).exists();
        return match mentions_of_command(spec).read.iter().find(is_outside) {
            Some(word) => Err(FieldErrors::single("repo", format!("{word} is outside it; give its whole path"))),
            None => Ok(None),
        };
    };
    // A working tree that cannot be scanned must not fail a job whose code comes from a commit.
    let Ok(scan) = Scan::of_code(root, Vec::new()) else { return Ok(None) };
    let FoundSurroundings { mut surroundings, code } = find(spec, &scan, (root, cwd), &[]);
    surroundings.mentioned.extend(code);
    remove_tracked(&mut surroundings, root, env);
    // Whoever gives a URL expects the job to run on any node, unless its command names a local path.
    if !is_local {
        surroundings.mentioned.clear();
    }
    Ok(if surroundings.is_empty() { None } else { Some(surroundings) })
}

/// A tracked file is in the checkout although it matches a `.gitignore`. Of a folder with such files, only the untracked
/// entries have to be brought.
fn remove_tracked(surroundings: &mut Surroundings, root: &Path, env: &Table) {
    let ls_files = |options: &[&str]| {
        tools::output_text(tools::git(env, root).args(["ls-files", "-z"]).args(options)).unwrap_or_default()
    };
    let tracked = ls_files(&["--cached", "--ignored", "--exclude-standard"]);
    let tracked: BTreeSet<_> = tracked.split('\0').flat_map(|path| Path::new(path).ancestors()).collect();
    for list in [&mut surroundings.named, &mut surroundings.mentioned] {
        let removed: Vec<_> = list.extract_if(.., |path| tracked.contains(Path::new(path))).collect();
        for path in removed {
            let untracked = ls_files(&["--others", "--directory", "--", &path]);
            list.extend(untracked.split_terminator('\0').map(|entry| entry.trim_end_matches('/').to_owned()));
        }
    }
}

fn is_clone_of(top: &Path, url: &str, env: &Table) -> bool {
    let normalize = |url: &str| url.trim_end_matches('/').trim_end_matches(".git").to_owned();
    let remotes = tools::output_text(tools::git(env, top).args(["remote", "--verbose"])).unwrap_or_default();
    remotes.split_whitespace().any(|remote| normalize(remote) == normalize(url))
}
