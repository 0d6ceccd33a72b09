//! Finding and running the user's own programs, git above all.

use std::io;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use rustix::fs::{Access, AtFlags, CWD, accessat};
use trainyard_model::spec::{Git, Table};

/// Each would turn a tool to the environment or the repository that the submitter happened to be in.
const MISLEADING: [&str; 17] = [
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

/// uv, micromamba and pixi install themselves in the home folder, which the PATH of a clean environment lacks.
pub fn find(env: &Table, program: &str) -> Option<PathBuf> {
    let own =
        env.get("HOME").into_iter().flat_map(|home| [".local/bin", ".pixi/bin"].map(|it| Path::new(home).join(it)));
    search(std::env::split_paths(env.get("PATH")?).chain(own).filter(|folder| folder.is_absolute()), program)
}

pub fn command(env: &Table, program: impl AsRef<Path>) -> Command {
    let mut command = Command::new(program.as_ref());
    command.env_clear().envs(env.iter().filter(|(name, _)| !MISLEADING.contains(&name.as_str()))).stdin(Stdio::null());
    command
}

/// Gives what it prints. An error has its own words.
pub fn ask(command: &mut Command) -> io::Result<String> {
    Ok(String::from_utf8_lossy(&output(command)?).trim_end_matches('\n').to_owned())
}

/// As [`ask`], for what is no text.
pub fn output(command: &mut Command) -> io::Result<Vec<u8>> {
    let output = command.output().map_err(cannot_start(command))?;
    if output.status.success() {
        return Ok(output.stdout);
    }
    let complaint = String::from_utf8_lossy(&output.stderr);
    let is_error = |line: &&str| ["fatal: ", "Error: "].iter().any(|mark| line.starts_with(mark));
    let line = complaint.lines().find(is_error).or_else(|| complaint.lines().next_back());
    let line = line.map_or(output.status.to_string(), |it| it.trim_start_matches("fatal: ").replacen("Error: ", "", 1));
    Err(io::Error::other(format!("{}: {line:.500}", name(command))))
}

pub fn name(command: &Command) -> String {
    Path::new(command.get_program()).file_name().unwrap_or_default().to_string_lossy().into_owned()
}

pub fn cannot_start(command: &Command) -> impl FnOnce(io::Error) -> io::Error {
    |error| match error.kind() {
        io::ErrorKind::NotFound => io::Error::other(format!("{} is not installed on this node", name(command))),
        _ => io::Error::other(format!("cannot start {}: {error}", name(command))),
    }
}

/// The top of the git working tree that holds `folder`.
pub fn work_tree(folder: &Path) -> Option<&Path> {
    folder.ancestors().find(|folder| folder.join(".git").exists())
}

/// git in this folder, whichever repository the variables of `env` name.
pub fn git(env: &Table, folder: &Path) -> Command {
    let mut git = command(env, "git");
    // A working folder would be entered before root has become the owner.
    git.current_dir("/").arg("-C").arg(folder);
    git
}

/// Its output is for [`parse_git_status`].
pub fn git_status(env: &Table, folder: &Path) -> Command {
    let mut git = git(env, folder);
    git.args(["--no-optional-locks", "status", "--porcelain=v2", "--branch", "--no-ahead-behind"]);
    git.args(["--untracked-files=normal", "--no-renames"]).stderr(Stdio::null());
    git
}

/// Its first few lines are enough. A repository without a commit gives nothing.
pub fn parse_git_status(output: &[u8]) -> Option<Git> {
    let output = String::from_utf8_lossy(output);
    let commit = output.lines().find_map(|line| line.strip_prefix("# branch.oid ")).filter(|it| Git::is_commit(it))?;
    Some(Git { commit: commit.to_owned(), dirty: output.lines().any(|line| !line.starts_with('#')) })
}
