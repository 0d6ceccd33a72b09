//! Building podman's command lines.

use std::process::Command;

use serde::{Deserialize, Serialize};
use trainyard_model::spec::{Table, shell};

use crate::tools;

/// podman, as one attempt calls it. This is stored in the start marker, so its fields keep their names.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Podman {
    pub env: Table,
    /// The name of the attempt's container, which first builds a warm image if need be, and then runs the job.
    pub container: String,
}

impl Podman {
    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut podman = tools::command(&self.env, "podman");
        podman.args(arguments).current_dir("/");
        podman
    }

    /// `podman run` or `podman create`, with the options that all of our containers have. In a rootless container, user 0
    /// is the job's owner.
    pub fn container_command(&self, verb: &str) -> Command {
        let mut podman = self.command(&[verb, "--name", &self.container, "--replace", "--pull=never", "--user=0:0"]);
        podman.args(["--network=host", "--security-opt=label=disable", "--log-driver=none", "--entrypoint=sh"]);
        podman
    }
}

/// Lines for `sh` that export these variables. They reach a container in a script, because anyone could read them on
/// podman's command line, and `podman commit` would keep them in the image.
pub fn exports<'a>(variables: impl IntoIterator<Item = (&'a String, &'a String)>) -> String {
    let is_shell_name = |name: &str| {
        name.starts_with(|c: char| !c.is_ascii_digit())
            && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
    };
    let mut lines = String::new();
    for (name, value) in variables {
        if is_shell_name(name) {
            lines.extend(["export ", name, "=", &shell::quote(value), "\n"]);
        }
    }
    lines
}
