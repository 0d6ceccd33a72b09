//! Finding and running the user's own programs, git above all.

use std::io;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use rustix::fs::{Access, AtFlags, CWD, accessat};
use trainyard_model::spec::{Git, Table};

/// Why a program gave no result. A cause is part of the message, and so is not also offered as the source.
#[derive(Debug, thiserror::Error)]
pub enum ToolError {
    #[error("{program} is not installed on this node")]
    NotInstalled { program: String },
    #[error("cannot start {program}: {cause}")]
    CannotStart { program: String, cause: io::Error },
    #[error("{program}: {reason:.500}")]
    Failed { program: String, reason: String },
}

impl ToolError {
    pub fn cannot_start(command: &Command, cause: io::Error) -> Self {
        let program = program_name(command);
        match cause.kind() {
            io::ErrorKind::NotFound => Self::NotInstalled { program },
            _ => Self::CannotStart { program, cause },
        }
    }

    pub fn failed(command: &Command, reason: String) -> Self {
        Self::Failed { program: program_name(command), reason }
    }
}

impl From<ToolError> for io::Error {
    fn from(error: ToolError) -> Self {
        Self::other(error)
    }
}

/// Each of these would point a tool at the environment or the repository that the submitter happened to be in.
const MISLEADING_VARIABLES: [&str; 17] = [
    "VIRTUAL_ENV",
    "CONDA_PREFIX",
    "PYTHONPATH",
    "PYTHONHOME",
    "PYTHONDONTWRITEBYTECODE",
    "PYTHONPYCACHEPREFIX",
    "PIP_USER",
    "PIP_TARGET",
    "PIP_PREFIX",
    "UV_SYSTEM_PYTHON",
    "UV_LOCKED",
    "UV_FROZEN",
    "GIT_DIR",
    "GIT_COMMON_DIR",
    "GIT_WORK_TREE",
    "GIT_INDEX_FILE",
    "GIT_OBJECT_DIRECTORY",
];

/// The first executable file of this name in the `folders`.
pub fn search(folders: impl Iterator<Item = PathBuf>, program: &str) -> Option<PathBuf> {
    let is_executable =
        |path: &PathBuf| path.is_file() && accessat(CWD, path, Access::EXEC_OK, AtFlags::EACCESS).is_ok();
    folders.map(|folder| folder.join(program)).find(is_executable)
}

pub fn on_path(program: &str) -> Option<PathBuf> {
    search(std::env::split_paths(&std::env::var_os("PATH")?), program)
}

/// Searches the PATH of `env`, and then the folders in which uv, micromamba and pixi install themselves. The PATH of a
/// clean environment lacks those.
pub fn find(env: &Table, program: &str) -> Option<PathBuf> {
    let mut folders: Vec<_> = std::env::split_paths(env.get("PATH")?).collect();
    if let Some(home) = env.get("HOME") {
        folders.extend([".local/bin", ".pixi/bin"].map(|folder| Path::new(home).join(folder)));
    }
    search(folders.into_iter().filter(|folder| folder.is_absolute()), program)
}

/// A command with no stdin, and with `env` as its whole environment, less the variables that would mislead it.
pub fn command(env: &Table, program: impl AsRef<Path>) -> Command {
    let mut command = Command::new(program.as_ref());
    command.env_clear().envs(env.iter().filter(|(name, _)| !MISLEADING_VARIABLES.contains(&name.as_str())));
    command.stdin(Stdio::null());
    command
}

/// Runs a command, and returns its stdout without the last newline. If it fails, the error quotes its stderr.
pub fn output_text(command: &mut Command) -> io::Result<String> {
    Ok(String::from_utf8_lossy(&output_bytes(command)?).trim_end_matches('\n').to_owned())
}

/// Like [`output_text`], for output that is not text.
pub(crate) fn output_bytes(command: &mut Command) -> io::Result<Vec<u8>> {
    let output = command.output().map_err(|error| ToolError::cannot_start(command, error))?;
    if output.status.success() {
        return Ok(output.stdout);
    }
    let stderr = String::from_utf8_lossy(&output.stderr);
    let marked_line = stderr.lines().find(|line| line.starts_with("fatal: ") || line.starts_with("Error: "));
    let reason = match marked_line.or_else(|| stderr.lines().next_back()) {
        Some(line) => line.trim_start_matches("fatal: ").replacen("Error: ", "", 1),
        None => output.status.to_string(),
    };
    Err(ToolError::failed(command, reason).into())
}

fn program_name(command: &Command) -> String {
    Path::new(command.get_program()).file_name().unwrap_or_default().to_string_lossy().into_owned()
}

/// The top of the git working tree that holds `folder`.
pub fn work_tree(folder: &Path) -> Option<&Path> {
    folder.ancestors().find(|folder| folder.join(".git").exists())
}

/// git for the repository in `folder`, even if the variables of `env` name another.
pub fn git(env: &Table, folder: &Path) -> Command {
    let mut git = command(env, "git");
    // `current_dir` would enter the folder before root has become the job's owner, which a root-squashed mount refuses.
    git.current_dir("/").arg("-C").arg(folder);
    git
}

/// A `git status` whose output [`parse_git_status`] reads.
pub fn git_status(env: &Table, folder: &Path) -> Command {
    let mut git = git(env, folder);
    git.args(["--no-optional-locks", "status", "--porcelain=v2", "--branch", "--no-ahead-behind"]);
    git.args(["--untracked-files=normal", "--no-renames"]).stderr(Stdio::null());
    git
}

/// The first few lines of the output are enough. Returns `None` for a repository without a commit.
pub fn parse_git_status(output: &[u8]) -> Option<Git> {
    let output = String::from_utf8_lossy(output);
    let commit =
        output.lines().find_map(|line| line.strip_prefix("# branch.oid ")).filter(|oid| Git::is_commit(oid))?;
    Some(Git { commit: commit.to_owned(), dirty: output.lines().any(|line| !line.starts_with('#')) })
}
