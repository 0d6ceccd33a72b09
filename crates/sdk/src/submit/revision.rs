//! Resolving `rev` at the submit, so that a later push changes nothing. What cannot be resolved here is left to the node.

use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use tokio::process::Command;
use trainyard_model::spec::{FieldErrors, Git};
use trainyard_project::tools::{git, git_status, parse_git_status};

use crate::Connection;

const LS_REMOTE_TIMEOUT: Duration = Duration::from_secs(20);

pub(super) async fn resolve(connection: &Connection, repo: &str, rev: &str) -> Result<Option<Git>, FieldErrors> {
    let commit = if Git::is_commit(rev) {
        Some(rev.to_owned())
    } else if Path::new(repo).join(".git").exists() {
        Some(resolve_in_work_tree(connection, repo.as_ref(), rev).await?)
    } else {
        resolve_remotely(connection, repo, rev).await?
    };
    let commit = commit.filter(|commit| Git::is_commit(commit));
    Ok(commit.map(|commit| Git { commit: commit.to_ascii_lowercase(), dirty: false }))
}

/// In a working tree of this host, any name that git knows will do.
async fn resolve_in_work_tree(connection: &Connection, repo: &Path, rev: &str) -> Result<String, FieldErrors> {
    let variables = connection.home.environment.table();
    let status = Command::from(git_status(&variables, repo)).output().await;
    if rev == "HEAD" && status.is_ok_and(|status| parse_git_status(&status.stdout).is_some_and(|git| git.dirty)) {
        let text = "the job runs the last commit, without the changes in the working tree; --snapshot has those";
        connection.observer.warning(text);
    }
    let mut rev_parse = Command::from(git(&variables, repo));
    rev_parse.args(["rev-parse", "--verify", "--end-of-options", &format!("{rev}^{{commit}}")]);
    match rev_parse.output().await {
        Ok(answer) if answer.status.success() => Ok(String::from_utf8_lossy(&answer.stdout).trim().to_owned()),
        _ => Err(unknown_rev(rev)),
    }
}

/// A remote tells only its branches and tags.
async fn resolve_remotely(connection: &Connection, repo: &str, rev: &str) -> Result<Option<String>, FieldErrors> {
    let mut ls_remote = Command::from(connection.home.environment.command("git"));
    ls_remote.args(["ls-remote", "--", repo, rev, &format!("{rev}^{{}}")]).env("GIT_TERMINAL_PROMPT", "0");
    ls_remote.stdin(Stdio::null()).kill_on_drop(true);
    let refs = match tokio::time::timeout(LS_REMOTE_TIMEOUT, ls_remote.output()).await {
        Ok(Ok(answer)) if answer.status.success() => String::from_utf8_lossy(&answer.stdout).into_owned(),
        _ => {
            let text = "git cannot read that repository from here, so its revision is resolved when a node prepares it";
            connection.observer.warning(text);
            return Ok(None);
        }
    };
    let may_be_commit = rev.contains(['~', '^']) || rev.bytes().all(|byte| byte.is_ascii_hexdigit());
    match find_ref(&refs, rev) {
        None if !may_be_commit => Err(unknown_rev(rev)),
        commit => Ok(commit.map(str::to_owned)),
    }
}

/// Searches the output of `ls-remote` in git's own order, and takes an annotated tag's commit before the tag itself.
fn find_ref<'a>(refs: &'a str, rev: &str) -> Option<&'a str> {
    for prefix in ["", "refs/", "refs/tags/", "refs/heads/"] {
        for suffix in ["^{}", ""] {
            let ending = format!("\t{prefix}{rev}{suffix}");
            if let Some(commit) = refs.lines().find_map(|line| line.strip_suffix(&ending)) {
                return Some(commit);
            }
        }
    }
    None
}

fn unknown_rev(rev: &str) -> FieldErrors {
    FieldErrors::single("rev", format!("the repository has no branch or tag {rev:?}"))
}
