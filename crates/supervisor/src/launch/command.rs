//! From a spec to a program, its arguments, its folder and its environment.

use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use trainyard_model::spec::{Placeholders, Program, Spec, Table, environment, shell};
use trainyard_model::sync::Assignment;
use trainyard_project::setting::LaunchSetting;

/// That the setup is over. CONT is the one signal that may go to another user's process.
const TELL_SUPERVISOR: &str = r#"kill -s CONT "$PPID""#;

/// The folder that a spec, with its placeholders filled, runs in.
pub(crate) fn cwd(spec: &Spec, assignment: &Assignment) -> PathBuf {
    match spec.cwd.as_deref().filter(|cwd| cwd.starts_with('/')) {
        Some(cwd) => cwd.into(),
        None => LaunchSetting::new(spec, assignment.origin.as_ref(), &assignment.output_dir).cwd,
    }
}

pub(crate) fn cwd_before_start(assignment: &Assignment) -> PathBuf {
    let placeholders = Placeholders::before_start(&assignment.output_dir, &assignment.local.inputs);
    cwd(&placeholders.fill(assignment.spec.clone()), assignment)
}

/// `spec` is the assignment's, with its placeholders filled.
pub(crate) fn build(spec: &Spec, assignment: &Assignment, port: u16, metrics_file: &Path) -> Result<Command, String> {
    let setting = LaunchSetting::new(spec, assignment.origin.as_ref(), &assignment.output_dir);
    setting.check_cwd()?;

    let mut command = match (&spec.program, &spec.setup) {
        (Program::Command(argv), None) => {
            let (path, name) = setting.program(spec, &argv[0])?;
            let mut command = Command::new(path);
            command.arg0(name).args(&argv[1..]);
            command
        }
        (Program::Shell(line), None) => setting.shell(line),
        (Program::Command(argv), Some(setup)) => {
            setting.shell(&after(setup, TELL_SUPERVISOR, &format!("exec {}", shell::join(argv))))
        }
        (Program::Shell(line), Some(setup)) => setting.shell(&after(setup, TELL_SUPERVISOR, line)),
    };
    setting.apply_to(&mut command, own_variables(assignment, Some((port, metrics_file))));
    Ok(command)
}

/// The `wait_for` line of a spec whose placeholders are filled.
pub(crate) fn probe(spec: &Spec, assignment: &Assignment) -> Result<Command, String> {
    let setting = LaunchSetting::new(spec, assignment.origin.as_ref(), &assignment.output_dir);
    setting.check_cwd()?;
    let mut command = setting.shell(spec.wait_for.as_deref().unwrap_or_default());
    setting.apply_to(&mut command, own_variables(assignment, None));
    Ok(command)
}

/// The environment that a job on the host would have, and the Python that it would find.
pub(crate) fn surroundings(spec: &Spec, assignment: &Assignment) -> (Table, impl Fn() -> Option<PathBuf>) {
    let setting = LaunchSetting::new(spec, assignment.origin.as_ref(), &assignment.output_dir);
    let named = spec.program.words().first().filter(|it| it.contains("bin/")).map(|&it| it.to_owned());
    (setting.env.clone(), move || setting.search(named.as_deref().unwrap_or("python3")))
}

/// What trainyard sets. It has its port and its metrics file from its start on.
pub(crate) fn own_variables(assignment: &Assignment, started: Option<(u16, &Path)>) -> Table {
    let text = |path: &Path| path.to_string_lossy().into_owned();
    let mut own = vec![
        (environment::JOB_ID, assignment.job.to_string()),
        (environment::ATTEMPT, assignment.number.to_string()),
        (environment::ATTEMPT_ID, assignment.id.to_string()),
        (environment::OUTPUT_DIR, text(&assignment.output_dir)),
    ];
    if let Some((port, metrics_file)) = started {
        own.push((environment::METRICS_FILE, text(metrics_file)));
        own.extend(environment::PORTS.map(|name| (name, port.to_string())));
    }
    assignment
        .local
        .mask
        .clone()
        .into_iter()
        .chain(own.into_iter().map(|(name, value)| (name.to_owned(), value)))
        .collect()
}

/// Runs `setup`, `between` and `line` in one shell. There is no `||` after the `eval`: it would turn off a `set -e`
/// inside.
pub(crate) fn after(setup: &str, between: &str, line: &str) -> String {
    let (setup, line) = (shell::quote(setup), shell::quote(line));
    format!(r#"eval {setup}; set -- $?; [ "$1" = 0 ] || exit "$1"; shift; {between}; eval {line}"#)
}
