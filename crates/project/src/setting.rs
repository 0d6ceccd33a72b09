//! The folder and the environment that a job would have on this host, and the program that it would find there.

use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use nix::unistd::{Uid, User};
use trainyard_model::spec::{FieldErrors, Launcher, Origin, Placeholders, Program, Spec, Table, environment, shell};

const SHELL_WORDS: [&str; 6] = ["cd", "source", ".", "export", "for", "module"];
const SYSTEM_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/// Finds what would keep the job from starting on this host, as far as that can be known beforehand.
pub fn check(spec: &Spec, origin: Option<&Origin>) -> Result<(), FieldErrors> {
    let spec = &Placeholders::default().fill(spec.member(0));
    let is_elsewhere = spec.image.is_some() || spec.repo.is_some();
    if is_elsewhere
        || spec.cwd.iter().chain(&spec.path).chain(spec.env.get("PATH")).any(|text| Placeholders::occur_in(text))
    {
        return Ok(());
    }
    // The output folder is empty at the start, and so is this.
    let setting = Setting::new(spec, origin, Path::new(trainyard_platform::FOLDER_WITHOUT_PROGRAMS));
    setting.check_cwd().map_err(|problem| FieldErrors::single("cwd", problem))?;
    match &spec.program {
        Program::Command(argv) if spec.setup.is_none() && !spec.install_deps && !Placeholders::occur_in(&argv[0]) => {
            setting.program(spec, &argv[0]).map(drop).map_err(|problem| FieldErrors::single("command", problem))
        }
        _ => Ok(()),
    }
}

/// The variables that a job would have on this host, but for trainyard's own.
pub fn job_environment(spec: &Spec, origin: Option<&Origin>) -> Table {
    Setting::new(spec, origin, Path::new("/")).env
}

/// For a spec that has a `cwd`.
pub fn folder_at_submit(spec: &Spec) -> PathBuf {
    Setting::new(spec, None, Path::new("/")).cwd
}

/// The folder and the variables that a job has on this host.
pub struct Setting {
    pub cwd: PathBuf,
    pub env: Table,
}

impl Setting {
    pub fn new(spec: &Spec, origin: Option<&Origin>, output_dir: &Path) -> Self {
        let mut env = origin.filter(|_| !spec.clean_env).map_or_else(minimal_environment, |origin| origin.env.clone());
        env.extend(spec.env.clone());
        env.entry("PYTHONUNBUFFERED".into()).or_insert_with(|| "1".into());

        let expand = |folder: &String| match (Path::new(folder).strip_prefix("~"), env.get("HOME")) {
            (Ok(rest), Some(home)) => Path::new(home).join(rest),
            _ => folder.into(),
        };
        let cwd = spec.cwd.as_ref().map_or_else(|| output_dir.to_owned(), expand);
        let before = spec.path.iter().map(|folder| cwd.join(expand(folder)).to_string_lossy().into_owned());
        let path: Vec<_> = before.chain([env.get("PATH").map_or(SYSTEM_PATH, String::as_str).to_owned()]).collect();
        env.insert("PATH".into(), path.join(":"));
        Self { cwd, env }
    }

    pub fn dress(&self, command: &mut Command, own: Table) {
        command.current_dir(&self.cwd).env_clear().envs(&self.env).envs(own).env("PWD", &self.cwd);
    }

    /// Its path, and the name to call it by. Outside a venv, many systems have Python only as `python3`.
    pub fn program<'a>(&self, spec: &Spec, name: &'a str) -> Result<(PathBuf, &'a str), String> {
        let is_ours = spec.launcher.is_some() && name == Launcher::PYTHON;
        let name = if is_ours && self.search(name).is_none() { "python3" } else { name };
        Ok((self.find(name)?, name))
    }

    pub fn check_cwd(&self) -> Result<(), String> {
        let cwd = self.cwd.display();
        match self.cwd.join(".").metadata() {
            Ok(_) => Ok(()),
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => Err(format!("folder {cwd} does not exist")),
            Err(error) => Err(format!("cannot enter {cwd}: {error}")),
        }
    }

    pub fn search(&self, program: &str) -> Option<PathBuf> {
        let folders = if program.contains('/') { "" } else { &self.env["PATH"] };
        crate::search(folders.split(':').map(|folder| self.cwd.join(folder)), program)
    }

    fn find(&self, program: &str) -> Result<PathBuf, String> {
        self.search(program).ok_or_else(|| {
            let (here, is_path) = (self.cwd.join(program), program.contains('/'));
            if here.is_file() && is_path {
                format!("{program} is not executable; run it through its interpreter, or chmod +x it")
            } else if here.is_file() {
                format!("program {program:?} is not on PATH; write ./{program}, or put its interpreter before it")
            } else if program.starts_with('-') {
                format!("there is no program named {program:?}; trainyard's flags go before the --")
            } else if program.contains([' ', '|', '>', '<', ';', '&']) || SHELL_WORDS.contains(&program) {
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
        })
    }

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
