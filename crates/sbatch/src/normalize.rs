//! Checking the extra options of a job or of the config, and bringing them into one form.

const MAX_OPTIONS: usize = 64;
const MAX_OPTION_BYTES: usize = 4096;
/// The letters that take no value, so that another option can hide behind them.
const SWITCH_LETTERS: [char; 4] = ['H', 'O', 's', 'v'];

const SET_BY_US: &str = "is set by trainyard";
const BREAKS_TRACKING: &str = "would keep trainyard from following the job";
/// The options that cannot be given, each with its letter and the reason.
const RESERVED_OPTIONS: [(&str, &str, &str); 20] = [
    ("array", "a", "is not passed on; give trainyard's own --array, without --sbatch"),
    ("chdir", "D", "is set by trainyard; use --cwd"),
    ("clusters", "M", "is not supported; set SLURM_CLUSTERS for the daemon or agent"),
    ("error", "e", SET_BY_US),
    ("export-file", "", "is set by trainyard; use --env"),
    ("external", "", BREAKS_TRACKING),
    ("get-user-env", "", "is not supported; use --setup"),
    ("help", "h", BREAKS_TRACKING),
    ("input", "i", SET_BY_US),
    ("job-name", "J", "is set by trainyard; use --name"),
    ("output", "o", SET_BY_US),
    ("quiet", "Q", BREAKS_TRACKING),
    ("requeue", "", "is not passed on; give trainyard's own --requeue or --retries, without --sbatch"),
    ("signal", "", "is set by trainyard; use --stop-signal and --grace"),
    ("test-only", "", BREAKS_TRACKING),
    ("uid", "", BREAKS_TRACKING),
    ("usage", "", BREAKS_TRACKING),
    ("version", "V", BREAKS_TRACKING),
    ("wait", "W", BREAKS_TRACKING),
    ("wrap", "", "is not supported; use --shell"),
];

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum OptionError {
    #[error("each option must be one line of at most {MAX_OPTION_BYTES} bytes")]
    NotOneLine,
    #[error("at most {MAX_OPTIONS} options")]
    TooMany,
    #[error("{0:?} is not an option like --partition=gpu")]
    NotAnOption(String),
    #[error("write each of {0} by itself")]
    Bundled(String),
    #[error("{name} {reason}")]
    Reserved { name: String, reason: &'static str },
}

/// Makes one argument of each option, however it was split: `sbatch` would take a bare word for the script to run.
pub fn normalize(items: &[String]) -> Result<Vec<String>, OptionError> {
    let mut options: Vec<String> = Vec::new();
    for item in items {
        if item.len() > MAX_OPTION_BYTES || item.contains(char::is_control) {
            return Err(OptionError::NotOneLine);
        }
        for piece in item.replace(" -", "\n-").lines().map(str::trim).filter(|piece| !piece.is_empty()) {
            let (name, value) = if piece.starts_with('-') {
                split_value(piece)
            } else {
                let name = options.pop_if(|last| lacks_value(last));
                (name.ok_or_else(|| OptionError::NotAnOption(piece.to_owned()))?, piece)
            };
            check_allowed(&name)?;
            let separator = if name.starts_with("--") && !value.is_empty() { "=" } else { "" };
            options.push(format!("{name}{separator}{value}"));
        }
    }
    if options.len() > MAX_OPTIONS { Err(OptionError::TooMany) } else { Ok(options) }
}

/// Splits off a value that follows its option after a space.
fn split_value(option: &str) -> (String, &str) {
    match option.split_once(' ') {
        Some((name, value)) if !name.contains('=') => (name.to_owned(), value.trim_start()),
        _ => (option.to_owned(), ""),
    }
}

fn lacks_value(option: &str) -> bool {
    if option.starts_with("--") { !option.contains('=') } else { option.len() == 2 }
}

fn check_allowed(option: &str) -> Result<(), OptionError> {
    let (name, _) = option.split_once('=').unwrap_or((option, ""));
    if name.trim_matches('-').is_empty() {
        return Err(OptionError::NotAnOption(option.to_owned()));
    }
    if name.len() > 2 && name[1..].starts_with(SWITCH_LETTERS) {
        return Err(OptionError::Bundled(name.to_owned()));
    }
    for (long, letter, reason) in RESERVED_OPTIONS {
        let is_meant = match name.strip_prefix("--") {
            // `sbatch` takes any beginning of a long option for the whole.
            Some(given) => long.starts_with(given),
            None => !letter.is_empty() && name[1..].starts_with(letter),
        };
        if is_meant {
            return Err(OptionError::Reserved { name: name.to_owned(), reason });
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(items: &str) -> Result<String, OptionError> {
        normalize(&items.split('|').map(Into::into).collect::<Vec<_>>()).map(|options| options.join("|"))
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
