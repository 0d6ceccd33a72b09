//! What people bring from `sbatch`, and trainyard does otherwise.

use std::fs::File;
use std::io::Read;

use trainyard_model::spec::{Array, Spec, shell};
use trainyard_sbatch::{OPTION_VARIABLES, SbatchOption, array_tasks, directives};

use super::origin;
use crate::daemon::cluster;
use crate::exit::Usage;
use crate::home::Home;
use crate::output;

/// So much of a script is read. Slurm's directives are at its top.
const HEAD: u64 = 64 << 10;
const TASK_ID: &str = "SLURM_ARRAY_TASK_ID";
/// Besides the options that trainyard sets itself, these change nothing about how a job runs.
const INCIDENTAL: [&str; 6] = ["comment", "mail-type", "mail-user", "no-requeue", "open-mode", "parsable"];
/// These do not run the file that follows them.
const READERS: [&str; 7] = ["sbatch", "cp", "cat", "mv", "ln", "rsync", "sha256sum"];
/// A job has one of each anyway.
const SINGLE: [&str; 4] = ["nodes", "ntasks", "ntasks-per-node", "tasks-per-node"];

/// Refuses a job whose script has `#SBATCH` lines that ask for what it would not get. As with `sbatch`, what the
/// submitter says goes over them. `names_gpus` is whether they have said how many GPUs.
pub(super) fn check(spec: &Spec, names_gpus: bool, home: &Home) -> Result<(), Usage> {
    let configured = cluster::is_signed(home).then_some(&home.config.sbatch[..]);
    let first = spec.member(0);
    let words: Vec<_> = first.program.words().into_iter().filter(|it| !it.is_empty() && !it.starts_with('-')).collect();
    if configured.is_some() && words.first().is_some_and(|program| file_name(program) == "sbatch") {
        output::warning("trainyard calls sbatch itself; submit the training's own command");
    }
    let Some(folder) = origin::folder_of(&first) else { return Ok(()) };
    for (_, script) in words.iter().enumerate().filter(|&(at, _)| is_run(&words, at)) {
        let (path, mut head) = (folder.join(script), Vec::new());
        if !path.is_file() || File::open(path).and_then(|file| file.take(HEAD).read_to_end(&mut head)).is_err() {
            continue;
        }
        let text = String::from_utf8_lossy(&head);
        let job = Job { spec, names_gpus, configured, reads_task_id: text.contains(TASK_ID) };
        let directives = directives(&text);
        let lacking: Vec<_> = directives.iter().flat_map(|directive| job.lacks(directive)).collect();
        if !lacking.is_empty() {
            return Err(Usage(format!(
                "the #SBATCH lines of {script} have no effect, and ask for what this job would not get; delete them, \
                 or add {}",
                shell::join(&lacking)
            )));
        }
        if configured.is_some() && !directives.is_empty() {
            output::warning(&format!("the #SBATCH lines of {script} have no effect; trainyard's flags decide"));
        }
    }
    Ok(())
}

fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

fn is_run(words: &[&str], at: usize) -> bool {
    let Some(before) = at.checked_sub(1).map(|before| file_name(words[before])) else { return true };
    let runs_next =
        shell::SHELLS.contains(&before) || ["source", "."].contains(&before) || before.starts_with("python");
    runs_next || (words[at].starts_with("./") && !READERS.contains(&before))
}

struct Job<'a> {
    spec: &'a Spec,
    names_gpus: bool,
    /// `[slurm] sbatch`, if the queue is a cluster's. Elsewhere only arrays and GPUs mean anything.
    configured: Option<&'a [String]>,
    reads_task_id: bool,
}

impl Job<'_> {
    /// The flags that would give it what `directive` asks for, if it does not have that.
    fn lacks(&self, directive: &str) -> Vec<String> {
        let asked = SbatchOption::read(directive);
        if asked.name == "array" {
            return self.lacks_array(asked.value);
        }
        let mut flags = Vec::new();
        if let Some(gpus) = asked.gpus() {
            let has_own = self.own().any(|own| own.gpus().is_some()) && self.configured.is_some();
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
            && !self.has(asked)
            && let Ok(options) = trainyard_sbatch::normalize(&[directive.to_owned()])
        {
            flags.extend(options.iter().map(|option| format!("--sbatch={option}")));
        }
        flags
    }

    fn lacks_array(&self, tasks: &str) -> Vec<String> {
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

    fn has(&self, asked: SbatchOption) -> bool {
        let Spec { time_limit, memory, cpus, env, .. } = self.spec;
        let is_exported = |&(variable, name): &(&str, &str)| {
            name == asked.name && (env.contains_key(variable) || std::env::var(variable).is_ok_and(|it| !it.is_empty()))
        };
        INCIDENTAL.contains(&asked.name)
            || (SINGLE.contains(&asked.name) && asked.value == "1")
            || (asked.name == "time" && time_limit.is_some())
            || (asked.sets_memory() && memory.is_some())
            || (asked.sets_cpus() && cpus.is_some())
            || OPTION_VARIABLES.iter().any(is_exported)
            || self.own().any(|own| own.name == asked.name || own.excludes(asked))
            || self.configured.into_iter().flatten().any(|option| SbatchOption::read(option) == asked)
    }

    fn own(&self) -> impl Iterator<Item = SbatchOption<'_>> {
        self.spec.sbatch.iter().map(|option| SbatchOption::read(option))
    }
}
