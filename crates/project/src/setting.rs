//! The folder and the environment that a job would have on this host, and the program that it would find there.

use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use nix::unistd::{Uid, User};
use trainyard_model::spec::{FieldErrors, Launcher, Origin, Placeholders, Program, Spec, Table, environment, shell};

use crate::tools;

/// A command that begins with one of these was meant for a shell.
const SHELL_BUILTINS: [&str; 6] = ["cd", "source", ".", "export", "for", "module"];
const SYSTEM_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/// Finds what would keep the job from starting on this host, as far as that can be known beforehand.
pub fn check(spec: &Spec, origin: Option<&Origin>) -> Result<(), FieldErrors> {
    let spec = &Placeholders::default().fill(spec.member(0));
    let runs_elsewhere = spec.image.is_some() || spec.repo.is_some();
    let mut folders = spec.cwd.iter().chain(&spec.path).chain(spec.env.get("PATH"));
    if runs_elsewhere || folders.any(|text| Placeholders::occur_in(text)) {
        return Ok(());
    }
    // The output folder does not exist yet, and will be empty at the start. A folder without programs stands in for it.
    let setting = LaunchSetting::new(spec, origin, Path::new(trainyard_platform::FOLDER_WITHOUT_PROGRAMS));
    setting.check_cwd().map_err(|problem| FieldErrors::single("cwd", problem))?;
    match &spec.program {
        Program::Command(argv) if spec.setup.is_none() && !spec.install_deps && !Placeholders::occur_in(&argv[0]) => {
            setting.program(spec, &argv[0]).map(drop).map_err(|problem| FieldErrors::single("command", problem))
        }
        _ => Ok(()),
    }
}

/// The variables that a job would have on this host, without those that trainyard adds.
pub fn job_environment(spec: &Spec, origin: Option<&Origin>) -> Table {
    LaunchSetting::new(spec, origin, Path::new("/")).env
}

/// The working folder of a spec that has a `cwd`.
pub fn folder_at_submit(spec: &Spec) -> PathBuf {
    LaunchSetting::new(spec, None, Path::new("/")).cwd
}

/// The working folder and the variables that a job has on this host.
pub struct LaunchSetting {
    pub cwd: PathBuf,
    pub env: Table,
}

impl LaunchSetting {
    pub fn new(spec: &Spec, origin: Option<&Origin>, output_dir: &Path) -> Self {
        let mut env = origin.filter(|_| !spec.clean_env).map_or_else(minimal_environment, |origin| origin.env.clone());
        env.extend(spec.env.clone());
        env.entry("PYTHONUNBUFFERED".into()).or_insert_with(|| "1".into());

        let expand_tilde = |folder: &String| match (Path::new(folder).strip_prefix("~"), env.get("HOME")) {
            (Ok(rest), Some(home)) => Path::new(home).join(rest),
            _ => folder.into(),
        };
        let cwd = spec.cwd.as_ref().map_or_else(|| output_dir.to_owned(), expand_tilde);
        let mut path: Vec<_> =
            spec.path.iter().map(|folder| cwd.join(expand_tilde(folder)).to_string_lossy().into_owned()).collect();
        path.push(env.get("PATH").map_or(SYSTEM_PATH, String::as_str).to_owned());
        env.insert("PATH".into(), path.join(":"));
        Self { cwd, env }
    }

    /// Gives `command` this folder and these variables, with `added` on top.
    pub fn apply_to(&self, command: &mut Command, added: Table) {
        command.current_dir(&self.cwd).env_clear().envs(&self.env).envs(added).env("PWD", &self.cwd);
    }

    /// Returns the program's path and its `argv[0]`. The error says why it was not found.
    pub fn program<'a>(&self, spec: &Spec, name: &'a str) -> Result<(PathBuf, &'a str), String> {
        // A launcher's command says `python`, which outside a venv many systems have only as `python3`.
        let is_launchers_python = spec.launcher.is_some() && name == Launcher::PYTHON;
        let name = if is_launchers_python && self.search(name).is_none() { "python3" } else { name };
        let path = self.search(name).ok_or_else(|| self.explain_not_found(name))?;
        Ok((path, name))
    }

    pub fn check_cwd(&self) -> Result<(), String> {
        let cwd = self.cwd.display();
        match self.cwd.join(".").metadata() {
            Ok(_) => Ok(()),
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => Err(format!("folder {cwd} does not exist")),
            Err(error) => Err(format!("cannot enter {cwd}: {error}")),
        }
    }

    /// Looks for a program as a shell would: on PATH, or from the working folder if its name has a slash.
    pub fn search(&self, program: &str) -> Option<PathBuf> {
        let folders = if program.contains('/') { "" } else { &self.env["PATH"] };
        tools::search(folders.split(':').map(|folder| self.cwd.join(folder)), program)
    }

    fn explain_not_found(&self, program: &str) -> String {
        let here = self.cwd.join(program);
        let is_path = program.contains('/');
        if here.is_file() && is_path {
            format!("{program} is not executable; run it through its interpreter, or chmod +x it")
        } else if here.is_file() {
            format!("program {program:?} is not on PATH; write ./{program}, or put its interpreter before it")
        } else if program.starts_with('-') {
            format!("there is no program named {program:?}; trainyard's flags go before the --")
        } else if program.contains([' ', '|', '>', '<', ';', '&']) || SHELL_BUILTINS.contains(&program) {
            format!("there is no program named {program:?}; a shell line needs --shell")
        } else if program.starts_with(environment::VISIBLE_DEVICES) {
            format!("leave out {program}: trainyard picks the cards, as many as --gpus says")
        } else if program.contains('=') {
            format!("there is no program named {program:?}; set variables with --env")
        } else if is_path {
            format!("program {program} does not exist")
        } else {
            format!("program {program:?} is not on PATH")
        }
    }

    /// A command that runs `line` in bash, or in sh on a host without bash.
    pub fn shell(&self, line: &str) -> Command {
        let bash =
            self.search(shell::BASH[0]).or_else(|| Some(PathBuf::from("/bin/bash")).filter(|bash| bash.exists()));
        let (program, words) = bash.map_or_else(|| ("/bin/sh".into(), &shell::SH[..]), |bash| (bash, &shell::BASH[..]));
        let mut command = Command::new(program);
        command.arg0(words[0]).args(&words[1..]).arg(line);
        command
    }
}

fn minimal_environment() -> Table {
    let mut env = Table::from([("LANG".into(), "C.UTF-8".into())]);
    if let Ok(Some(user)) = User::from_uid(Uid::effective()) {
        env.insert("HOME".into(), user.dir.to_string_lossy().into_owned());
        env.insert("USER".into(), user.name);
    }
    env
}
