//! Running the user's own programs.

use std::fmt::Write;
use std::io;
use std::process::Command;

use serde::{Deserialize, Serialize};
use trainyard_model::spec::{Table, shell};
pub(crate) use trainyard_project::tools::{ask, command, find};
use trainyard_project::tools::{cannot_start, name};

/// All that it prints goes to the job's log.
pub(crate) fn run(command: &mut Command) -> io::Result<()> {
    match command.stdout(io::stderr()).status().map_err(cannot_start(command))? {
        status if status.success() => Ok(()),
        status => Err(io::Error::other(format!("{}: {status}", name(command)))),
    }
}

/// Lines for `sh` that set these. On podman's command line anyone could read the values, and a commit would keep them.
pub fn exports<'a>(variables: impl IntoIterator<Item = (&'a String, &'a String)>) -> String {
    let is_name = |name: &str| {
        name.starts_with(|c: char| !c.is_ascii_digit())
            && name.bytes().all(|it| it.is_ascii_alphanumeric() || it == b'_')
    };
    variables.into_iter().filter(|(name, _)| is_name(name)).fold(String::new(), |mut lines, (name, value)| {
        let _ = writeln!(lines, "export {name}={}", shell::quote(value));
        lines
    })
}

/// podman, as the owner of one attempt calls it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Engine {
    pub env: Table,
    /// Of the attempt's container, whether that builds an image or runs the job.
    pub container: String,
}

impl Engine {
    pub fn podman(&self, arguments: &[&str]) -> Command {
        let mut podman = command(&self.env, "podman");
        podman.args(arguments).current_dir("/");
        podman
    }

    /// With what all of our containers have in common. Without root, a container's root is the owner.
    pub fn container_command(&self, verb: &str) -> Command {
        let mut podman = self.podman(&[verb, "--name", &self.container, "--replace", "--pull=never", "--user=0:0"]);
        podman.args(["--network=host", "--security-opt=label=disable", "--log-driver=none", "--entrypoint=sh"]);
        podman
    }

    /// Gives what it prints, and fails with its own words.
    pub fn ask(command: &mut Command) -> io::Result<String> {
        ask(command)
    }
}
