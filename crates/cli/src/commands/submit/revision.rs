//! Resolving `rev` at the submit, so that a later push changes nothing. What cannot be resolved here is left to the node.

use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use tokio::process::Command;
use trainyard_model::spec::{FieldErrors, Git};
use trainyard_project::tools::{git, git_status, parse_git_status};

use crate::output;

const PATIENCE: Duration = Duration::from_secs(20);

pub(super) async fn resolve(repo: &str, rev: &str) -> Result<Option<Git>, FieldErrors> {
    let found =
        |commit: &str| Git::is_commit(commit).then(|| Git { commit: commit.to_ascii_lowercase(), dirty: false });
    if Git::is_commit(rev) {
        return Ok(found(rev));
    }
    if Path::new(repo).join(".git").exists() {
        return resolve_here(repo, rev).await.map(|commit| found(&commit));
    }
    let mut git = Command::new("git");
    git.args(["ls-remote", "--", repo, rev, &format!("{rev}^{{}}")]).env("GIT_TERMINAL_PROMPT", "0");
    let answer = tokio::time::timeout(PATIENCE, git.stdin(Stdio::null()).kill_on_drop(true).output()).await;
    let Some(answer) = answer.ok().and_then(Result::ok).filter(|answer| answer.status.success()) else {
        output::warning(
            "git cannot read that repository from here, so its revision is resolved when a node prepares it",
        );
        return Ok(None);
    };
    let refs = String::from_utf8_lossy(&answer.stdout);
    let commit_of = |name: String| refs.lines().find_map(|line| line.strip_suffix(&name)?.strip_suffix('\t'));
    // In git's own order, and with an annotated tag's commit before the tag itself.
    let names = ["", "refs/", "refs/tags/", "refs/heads/"]
        .into_iter()
        .flat_map(|it| ["^{}", ""].map(|end| format!("{it}{rev}{end}")));
    let may_be_commit = rev.contains(['~', '^']) || rev.bytes().all(|byte| byte.is_ascii_hexdigit());
    match names.into_iter().find_map(commit_of) {
        None if !may_be_commit => Err(unknown(rev)),
        commit => Ok(commit.and_then(found)),
    }
}

/// In a working tree of this host, where any name that git knows will do.
async fn resolve_here(repo: &str, rev: &str) -> Result<String, FieldErrors> {
    let env = super::origin::variables().collect();
    let status = Command::from(git_status(&env, repo.as_ref())).output().await;
    if rev == "HEAD" && status.is_ok_and(|it| parse_git_status(&it.stdout).is_some_and(|git| git.dirty)) {
        output::warning("the job runs the last commit, without the changes in the working tree; --snapshot has those");
    }
    let mut git = Command::from(git(&env, repo.as_ref()));
    let answer = git.args(["rev-parse", "--verify", "--end-of-options", &format!("{rev}^{{commit}}")]).output();
    let answer = answer.await.ok().filter(|answer| answer.status.success()).ok_or_else(|| unknown(rev))?;
    Ok(String::from_utf8_lossy(&answer.stdout).trim().to_owned())
}

fn unknown(rev: &str) -> FieldErrors {
    FieldErrors::single("rev", format!("the repository has no branch or tag {rev:?}"))
}
