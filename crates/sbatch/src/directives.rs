//! Reading the `#SBATCH` lines of a script.

/// An array with more tasks than this is abbreviated.
const MAX_TASKS_SHOWN: usize = 100;

/// Returns the options that a script's `#SBATCH` lines give. Slurm reads no further than the first command.
pub fn directives(script: &str) -> Vec<String> {
    let header = script.lines().take_while(|line| line.trim().is_empty() || line.trim_start().starts_with('#'));
    let mut options = Vec::new();
    for line in header.filter_map(|line| line.strip_prefix("#SBATCH")) {
        let line = line.replace('\t', " ").replace(['"', '\''], "");
        let without_comment = line.split(" #").next().unwrap_or_default();
        for piece in without_comment.replace(" -", "\n-").lines().map(str::trim) {
            if piece.starts_with('-') {
                options.push(piece.to_owned());
            }
        }
    }
    options
}

/// Spells out the tasks of an `--array` with lists or steps: `1,4-8:2` becomes `1,4,6,8`.
pub fn array_tasks(array: &str) -> String {
    let mut tasks = Vec::new();
    for part in array.split(',') {
        let (range, step) = part.split_once(':').unwrap_or((part, "1"));
        let bounds = range.split_once('-').map(|(first, last)| (first.parse::<u32>(), last.parse()));
        match (bounds, step.parse()) {
            (Some((Ok(first), Ok(last))), Ok(step @ 1..)) => {
                tasks.extend((first..=last).step_by(step).take(MAX_TASKS_SHOWN + 1).map(|task| task.to_string()));
            }
            _ => tasks.push(part.to_owned()),
        }
    }
    if tasks.len() > MAX_TASKS_SHOWN {
        tasks.truncate(2);
        tasks.push("…".to_owned());
    }
    tasks.join(",")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn directives_end_at_the_first_command() {
        let script = "#!/bin/sh\n#SBATCH -p gpu\t--mem='8G' # for now\n\n#SBATCH -N1\ndate\n#SBATCH --qos=late\n";
        assert_eq!(directives(script), ["-p gpu", "--mem=8G", "-N1"]);
    }

    #[test]
    fn an_array_is_spelled_out_unless_it_is_long() {
        assert_eq!(array_tasks("1,4-8:2"), "1,4,6,8");
        assert_eq!(array_tasks("0-999:3"), "0,3,…");
    }
}
