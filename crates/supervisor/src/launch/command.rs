//! Building the command of a job that runs on the host: its program, arguments, folder and environment.
//!
//! Wherever a function takes a `spec` beside the assignment, that is the assignment's spec with its placeholders filled.

use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use trainyard_model::spec::{Placeholders, Program, Spec, Table, environment, shell};
use trainyard_model::sync::Assignment;
use trainyard_project::setting::LaunchSetting;

/// Tells the supervisor that the job's `setup` is over. CONT is the one signal that may be sent to another user's process.
const SIGNAL_END_OF_SETUP: &str = r#"kill -s CONT "$PPID""#;

/// What an attempt has only from its start on.
#[derive(Clone, Copy)]
pub(crate) struct StartResources<'a> {
    pub(crate) port: u16,
    pub(crate) metrics_file: &'a Path,
}

fn setting(spec: &Spec, assignment: &Assignment) -> LaunchSetting {
    LaunchSetting::new(spec, assignment.origin.as_ref(), &assignment.output_dir)
}

/// The job's working folder.
pub(crate) fn cwd(spec: &Spec, assignment: &Assignment) -> PathBuf {
    match spec.cwd.as_deref().filter(|cwd| cwd.starts_with('/')) {
        Some(cwd) => cwd.into(),
        None => setting(spec, assignment).cwd,
    }
}

/// The job's working folder, as far as its placeholders can be filled before its start.
pub(crate) fn cwd_before_start(assignment: &Assignment) -> PathBuf {
    let placeholders = Placeholders::before_start(&assignment.output_dir, &assignment.local.inputs);
    cwd(&placeholders.fill(assignment.spec.clone()), assignment)
}

/// The job's own command. The error is a failure summary.
pub(crate) fn for_job(spec: &Spec, assignment: &Assignment, resources: StartResources<'_>) -> Result<Command, String> {
    let setting = setting(spec, assignment);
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
            setting.shell(&with_setup(setup, SIGNAL_END_OF_SETUP, &format!("exec {}", shell::join(argv))))
        }
        (Program::Shell(line), Some(setup)) => setting.shell(&with_setup(setup, SIGNAL_END_OF_SETUP, line)),
    };
    setting.apply_to(&mut command, trainyard_variables(assignment, Some(resources)));
    Ok(command)
}

/// The command for the job's `wait_for` line. The error is a failure summary.
pub(crate) fn for_wait_for(spec: &Spec, assignment: &Assignment) -> Result<Command, String> {
    let setting = setting(spec, assignment);
    setting.check_cwd()?;
    let mut command = setting.shell(spec.wait_for.as_deref().unwrap_or_default());
    setting.apply_to(&mut command, trainyard_variables(assignment, None));
    Ok(command)
}

/// The variables that the job would have on the host, without those that trainyard adds.
pub(crate) fn host_environment(spec: &Spec, assignment: &Assignment) -> Table {
    setting(spec, assignment).env
}

/// A program in the `bin` of the job's Python environment: the one that its command names by path, or else its `python3`.
pub(crate) fn find_python(spec: &Spec, assignment: &Assignment) -> Option<PathBuf> {
    let named = spec.program.words().first().copied().filter(|program| program.contains("bin/"));
    setting(spec, assignment).search(named.unwrap_or("python3"))
}

/// The GPU masks, and the variables that tell the job about itself.
pub(super) fn trainyard_variables(assignment: &Assignment, resources: Option<StartResources<'_>>) -> Table {
    let mut variables = assignment.local.mask.clone();
    let mut set = |name: &str, value: String| variables.insert(name.to_owned(), value);
    set(environment::JOB_ID, assignment.job.to_string());
    set(environment::ATTEMPT, assignment.number.to_string());
    set(environment::ATTEMPT_ID, assignment.id.to_string());
    set(environment::OUTPUT_DIR, assignment.output_dir.to_string_lossy().into_owned());
    if let Some(StartResources { port, metrics_file }) = resources {
        set(environment::METRICS_FILE, metrics_file.to_string_lossy().into_owned());
        for name in environment::PORTS {
            set(name, port.to_string());
        }
    }
    variables
}

/// The GPU mask inside a container, which has only the job's cards and counts them from 0.
pub(super) fn mask_in_container(assignment: &Assignment) -> String {
    (0..assignment.gpus.len()).map(|index| index.to_string()).collect::<Vec<_>>().join(",")
}

/// A shell line that runs `setup`, and if that succeeds, `between` and `line`. It has no `||` after the `eval`, since that
/// would turn off a `set -e` inside.
pub(super) fn with_setup(setup: &str, between: &str, line: &str) -> String {
    let setup = shell::quote(setup);
    let line = shell::quote(line);
    format!(r#"eval {setup}; set -- $?; [ "$1" = 0 ] || exit "$1"; shift; {between}; eval {line}"#)
}
