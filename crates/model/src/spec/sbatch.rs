//! Extra options for `sbatch`, from the job's `sbatch` key or from `[slurm] sbatch`.

mod option;

pub use option::{GpuRequest, SbatchOption};

use super::Spec;
use crate::{Warning, WarningKind};

const MAX_OPTIONS: usize = 64;
const MAX_LENGTH: usize = 4096;
/// The letters that take no value, so that another option can hide behind them.
const SWITCHES: [char; 4] = ['H', 'O', 's', 'v'];

const OURS: &str = "is set by trainyard";
const UNTRACKED: &str = "would keep trainyard from following the job";
/// Each with its letter, and why it cannot be given.
const RESERVED: [(&str, &str, &str); 20] = [
    ("array", "a", "is not passed on; give trainyard's own --array, without --sbatch"),
    ("chdir", "D", "is set by trainyard; use --cwd"),
    ("clusters", "M", "is not supported; set SLURM_CLUSTERS for the daemon or agent"),
    ("error", "e", OURS),
    ("export-file", "", "is set by trainyard; use --env"),
    ("external", "", UNTRACKED),
    ("get-user-env", "", "is not supported; use --setup"),
    ("help", "h", UNTRACKED),
    ("input", "i", OURS),
    ("job-name", "J", "is set by trainyard; use --name"),
    ("output", "o", OURS),
    ("quiet", "Q", UNTRACKED),
    ("requeue", "", "is not passed on; give trainyard's own --requeue or --retries, without --sbatch"),
    ("signal", "", "is set by trainyard; use --stop-signal and --grace"),
    ("test-only", "", UNTRACKED),
    ("uid", "", UNTRACKED),
    ("usage", "", UNTRACKED),
    ("version", "V", UNTRACKED),
    ("wait", "W", UNTRACKED),
    ("wrap", "", "is not supported; use --shell"),
];

/// Makes one argument of each option, however it was split: `sbatch` would take a bare word for the script to run.
pub fn sbatch_options(items: &[String]) -> Result<Vec<String>, String> {
    let mut options: Vec<String> = Vec::new();
    for item in items {
        if item.len() > MAX_LENGTH || item.contains(char::is_control) {
            return Err(format!("each option must be one line of at most {MAX_LENGTH} bytes"));
        }
        for piece in item.replace(" -", "\n-").lines().map(str::trim).filter(|piece| !piece.is_empty()) {
            let lacks_value =
                |last: &String| if last.starts_with("--") { !last.contains('=') } else { last.len() == 2 };
            let (name, value) = match piece.split_once(' ').filter(|(name, _)| !name.contains('=')) {
                _ if !piece.starts_with('-') => {
                    let stray = || format!("{piece:?} is not an option like --partition=gpu");
                    (options.pop_if(|last| lacks_value(last)).ok_or_else(stray)?, piece)
                }
                Some((name, value)) => (name.to_owned(), value.trim_start()),
                None => (piece.to_owned(), ""),
            };
            check(&name)?;
            let joint = if name.starts_with("--") && !value.is_empty() { "=" } else { "" };
            options.push(format!("{name}{joint}{value}"));
        }
    }
    if options.len() > MAX_OPTIONS { Err(format!("at most {MAX_OPTIONS} options")) } else { Ok(options) }
}

impl Spec {
    /// A warning for each key that one of its own `sbatch` options goes over.
    pub fn overridden_keys(&self) -> impl Iterator<Item = Warning> {
        let overridden = |option: &String| {
            let read = SbatchOption::read(option);
            let key = match () {
                () if read.name == "time" && self.time_limit.is_some() => "time_limit",
                () if read.sets_memory() && self.memory.is_some() => "memory",
                () if read.sets_cpus() && self.cpus.is_some() => "cpus",
                () if read.gpus().is_some_and(|gpus| gpus.count != self.gpus) => "gpus",
                () => return None,
            };
            Some(Warning::new(
                WarningKind::Overridden,
                format!("Slurm goes by {option}, and trainyard by the job's {key}"),
            ))
        };
        let is_sent = |option: &&String| self.gpus > 0 || !SbatchOption::read(option).needs_gpus();
        self.sbatch.iter().filter(is_sent).filter_map(overridden)
    }
}

/// `sbatch` takes any beginning of a long option for the whole.
fn check(option: &str) -> Result<(), String> {
    let (name, _) = option.split_once('=').unwrap_or((option, ""));
    let is_meant = |(long, letter, _): &&(&str, &str, &str)| match name.strip_prefix("--") {
        Some(given) => long.starts_with(given),
        None => !letter.is_empty() && name[1..].starts_with(letter),
    };
    match RESERVED.iter().find(is_meant) {
        _ if name.trim_matches('-').is_empty() => Err(format!("{option:?} is not an option like --partition=gpu")),
        _ if name.len() > 2 && name[1..].starts_with(SWITCHES) => Err(format!("write each of {name} by itself")),
        Some((.., why)) => Err(format!("{name} {why}")),
        None => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(items: &str) -> Result<String, String> {
        sbatch_options(&items.split('|').map(Into::into).collect::<Vec<_>>()).map(|options| options.join("|"))
    }

    #[test]
    fn options_read_the_same_however_they_are_split() {
        for items in ["--account=lab|-pgpu", "--account|lab|-p|gpu", " --account lab  -p gpu ", "--account=lab||-p gpu"]
        {
            assert_eq!(read(items).unwrap(), "--account=lab|-pgpu");
        }
        for items in ["--comment=my run|--exclusive", "--nice=-5", "--wait-all-nodes=1", "--time=5|--qos=x|-Ca100"] {
            assert_eq!(read(items).unwrap(), items);
        }
    }

    #[test]
    fn what_would_lose_the_job_is_refused() {
        for items in
            ["run.sh", "--qos=a|run.sh", "--", "-", "--out=x", "-o|x", "-Jx", "-HW", "--export=ALL", "--wait", "-p\nx"]
        {
            assert!(read(items).is_err(), "{items}");
        }
    }
}
