//! Catching a Slurm script that is submitted as it is. Its `#SBATCH` lines are mere comments to trainyard.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use trainyard_model::spec::{Array, Spec, shell};
use trainyard_sbatch::{OPTION_VARIABLES, SbatchOption, array_tasks, directives};

use super::CLUSTER;
use crate::cluster::SubmitCheck;
use crate::local::login_node;
use crate::submit::origin;
use crate::{Environment, Error, Result};

/// Only this much of a script is read, since Slurm's directives are at its top.
const SCRIPT_HEAD_BYTES: u64 = 64 << 10;
const TASK_ID: &str = "SLURM_ARRAY_TASK_ID";
/// Besides the options that trainyard sets itself, these change nothing about how a job runs.
const IGNORABLE_OPTIONS: [&str; 6] = ["comment", "mail-type", "mail-user", "no-requeue", "open-mode", "parsable"];
/// These programs do not run the file that follows them.
const NON_EXECUTING_PROGRAMS: [&str; 7] = ["sbatch", "cp", "cat", "mv", "ln", "rsync", "sha256sum"];
/// These options ask for what a job has anyway, if their value is 1.
const ONE_PER_JOB_OPTIONS: [&str; 4] = ["nodes", "ntasks", "ntasks-per-node", "tasks-per-node"];

/// Refuses a job whose script has `#SBATCH` lines that ask for what it would not get. As with `sbatch`, what the
/// submitter says goes over them.
pub(super) fn check(&SubmitCheck { connection, spec, names_gpus }: &SubmitCheck<'_>) -> Result<()> {
    let home = &connection.home;
    let configured = login_node::has_queue(home, &CLUSTER).then_some(&home.config.sbatch[..]);
    let first = spec.member(0);
    let words: Vec<_> = first.program.words().into_iter().filter(|it| !it.is_empty() && !it.starts_with('-')).collect();
    if configured.is_some() && words.first().is_some_and(|program| file_name(program) == "sbatch") {
        connection.observer.warning("trainyard calls sbatch itself; submit the training's own command");
    }
    let Some(folder) = origin::local_folder(&first) else { return Ok(()) };
    for (_, script) in words.iter().enumerate().filter(|&(index, _)| is_executed(&words, index)) {
        let Some(text) = read_head(&folder.join(script)) else { continue };
        let reads_task_id = text.contains(TASK_ID);
        let job = ScriptJob { spec, environment: &home.environment, names_gpus, configured, reads_task_id };
        let directives = directives(&text);
        let missing: Vec<_> = directives.iter().flat_map(|directive| job.missing_flags(directive)).collect();
        if !missing.is_empty() {
            return Err(Error::Usage(format!(
                "the #SBATCH lines of {script} have no effect, and ask for what this job would not get; delete them, \
                 or add {}",
                shell::join(&missing)
            )));
        }
        if configured.is_some() && !directives.is_empty() {
            connection
                .observer
                .warning(&format!("the #SBATCH lines of {script} have no effect; trainyard's flags decide"));
        }
    }
    Ok(())
}

fn read_head(path: &Path) -> Option<String> {
    // Opening a pipe would block.
    if !path.is_file() {
        return None;
    }
    let mut head = Vec::new();
    File::open(path).ok()?.take(SCRIPT_HEAD_BYTES).read_to_end(&mut head).ok()?;
    Some(String::from_utf8_lossy(&head).into_owned())
}

fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// Says whether the word at this index of a command is a script that the command runs.
fn is_executed(words: &[&str], at: usize) -> bool {
    let Some(before) = at.checked_sub(1).map(|before| file_name(words[before])) else { return true };
    let runs_next =
        shell::SHELLS.contains(&before) || ["source", "."].contains(&before) || before.starts_with("python");
    runs_next || (words[at].starts_with("./") && !NON_EXECUTING_PROGRAMS.contains(&before))
}

/// A job, as it is compared with the directives of its script.
struct ScriptJob<'a> {
    spec: &'a Spec,
    environment: &'a Environment,
    names_gpus: bool,
    /// `[slurm] sbatch`, if the queue is a cluster's. Elsewhere only arrays and GPUs mean anything.
    configured: Option<&'a [String]>,
    reads_task_id: bool,
}

impl ScriptJob<'_> {
    /// The flags that would give the job what `directive` asks for, if it does not have that.
    fn missing_flags(&self, directive: &str) -> Vec<String> {
        let asked = SbatchOption::read(directive);
        if asked.name == "array" {
            return self.missing_array_flags(asked.value);
        }
        let mut flags = Vec::new();
        if let Some(gpus) = asked.gpus() {
            let has_own = self.own_options().any(|own| own.gpus().is_some()) && self.configured.is_some();
            if has_own {
                return flags;
            }
            if gpus.count > self.spec.gpus && !self.names_gpus {
                flags.push(format!("--gpus={}", gpus.count));
            }
            let mut configured = self.configured.into_iter().flatten().filter_map(|it| SbatchOption::read(it).gpus());
            if !asked.value.contains(',') && (gpus.kind.is_none() || configured.any(|it| it.kind == gpus.kind)) {
                return flags;
            }
        }
        // What cannot be passed on is trainyard's to set, as the name and the output are.
        if self.configured.is_some()
            && !self.is_satisfied(asked)
            && let Ok(options) = trainyard_sbatch::normalize(&[directive.to_owned()])
        {
            flags.extend(options.iter().map(|option| format!("--sbatch={option}")));
        }
        flags
    }

    fn missing_array_flags(&self, tasks: &str) -> Vec<String> {
        let is_sweep = self.spec.sweep.is_given();
        let is_set_by_command = self.spec.program.words().iter().any(|word| word.split('=').next() == Some(TASK_ID));
        if self.spec.env.contains_key(TASK_ID) || is_set_by_command || (is_sweep && !self.reads_task_id) {
            return Vec::new();
        }
        let tasks = tasks.split('%').next().unwrap_or(tasks);
        let (sweep, name) = match tasks.parse::<Array>() {
            _ if self.spec.sweep.array.is_some() => (None, "index"),
            Ok(_) => (Some(format!("--array={tasks}")), "index"),
            Err(_) => (Some(format!("--sweep=task={}", array_tasks(tasks))), "task"),
        };
        sweep.into_iter().chain([format!("--env={TASK_ID}={{{{{name}}}}}")]).collect()
    }

    fn is_satisfied(&self, asked: SbatchOption) -> bool {
        let Spec { time_limit, memory, cpus, env, .. } = self.spec;
        let is_exported = |&(variable, name): &(&str, &str)| {
            name == asked.name && (env.contains_key(variable) || self.environment.non_empty(variable).is_some())
        };
        IGNORABLE_OPTIONS.contains(&asked.name)
            || (ONE_PER_JOB_OPTIONS.contains(&asked.name) && asked.value == "1")
            || (asked.name == "time" && time_limit.is_some())
            || (asked.sets_memory() && memory.is_some())
            || (asked.sets_cpus() && cpus.is_some())
            || OPTION_VARIABLES.iter().any(is_exported)
            || self.own_options().any(|own| own.name == asked.name || own.excludes(asked))
            || self.configured.into_iter().flatten().any(|option| SbatchOption::read(option) == asked)
    }

    fn own_options(&self) -> impl Iterator<Item = SbatchOption<'_>> {
        self.spec.sbatch.iter().map(|option| SbatchOption::read(option))
    }
}
