//! What a job asks of Slurm, from its keys and from the options of each source. A later option wins over an earlier.

use trainyard_model::spec::Spec;
use trainyard_sbatch::{GpuRequest, OPTION_VARIABLES, SbatchOption};
use trainyard_supervisor::slurm::Timing;

/// Without `--propagate=NONE`, the daemon's limits on the login node would bind the job.
const DEFAULT_OPTIONS: [&str; 2] = ["--nodes=1", "--propagate=NONE"];
/// These resources are parts of a card, and Slurm gives none of them together with whole cards.
const GPU_SHARES: [&str; 2] = ["shard", "mps"];

/// `variable` looks into the job's environment, and `configured` is `[slurm] sbatch`.
pub(super) fn options_for(
    spec: &Spec,
    variable: impl Fn(&str) -> Option<String>,
    configured: &[String],
) -> Vec<String> {
    let exported = OPTION_VARIABLES.iter().filter_map(|(name, option)| {
        variable(name).filter(|value| !value.is_empty()).map(|value| format!("--{option}={value}"))
    });
    let translated = [
        spec.cpus.map(|cpus| format!("--cpus-per-task={cpus}")),
        spec.memory.map(|memory| format!("--mem={}M", memory.0.div_ceil(1 << 20))),
        Timing::of(spec).minutes.map(|minutes| format!("--time={minutes}")),
    ];
    let mut options = DEFAULT_OPTIONS.map(String::from).to_vec();
    options.extend(exported);
    options.extend_from_slice(configured);
    options.extend(translated.into_iter().flatten());
    options.extend_from_slice(&spec.sbatch);
    merge_gres(&mut options, spec);
    if options.iter().all(|option| SbatchOption::read(option).gpus().is_none_or(|gpus| gpus.count == 0)) {
        options.retain(|option| !SbatchOption::read(option).needs_gpus());
    }
    without_conflicts(options)
}

/// Leaves one `--gres`: the last, with the job's count of GPUs unless its own options ask for some.
fn merge_gres(options: &mut Vec<String>, spec: &Spec) {
    let lists: Vec<_> = options.extract_if(.., |option| SbatchOption::read(option).name == "gres").collect();
    let last = lists.last().map_or("", |option| SbatchOption::read(option).value);
    let is_own = lists.last().is_some_and(|last| spec.sbatch.contains(last));
    let is_kept = |item: &&str| !["", "none"].contains(item) && (is_own || GpuRequest::of_resource(item).is_none());
    let mut resources: Vec<_> = last.split(',').filter(is_kept).map(str::to_owned).collect();

    let is_gpu = |item: &String| {
        GpuRequest::of_resource(item).is_some() || GPU_SHARES.contains(&item.split(':').next().unwrap_or_default())
    };
    let is_asked = resources.iter().any(is_gpu) || options.iter().any(|it| SbatchOption::read(it).gpus().is_some());
    if spec.gpus > 0 && !is_asked {
        let kind = lists.iter().rev().find_map(|option| SbatchOption::read(option).gpus()?.kind);
        resources.push(kind.map_or(format!("gpu:{}", spec.gpus), |kind| format!("gpu:{kind}:{}", spec.gpus)));
    }
    if !resources.is_empty() {
        options.push(format!("--gres={}", resources.join(",")));
    }
}

/// Of two options of one name Slurm takes the later, but some pairs of different names are fatal.
fn without_conflicts(options: Vec<String>) -> Vec<String> {
    let mut kept: Vec<String> = Vec::new();
    for option in options {
        kept.retain(|earlier| !SbatchOption::read(earlier).excludes(SbatchOption::read(&option)));
        kept.push(option);
    }
    kept
}

#[cfg(test)]
mod tests {
    use trainyard_model::spec::Draft;

    use super::*;

    fn needs(keys: Draft, configured: &str, own: &str) -> String {
        let words = |line: &str| line.split_whitespace().map(String::from).collect::<Vec<_>>();
        let spec = Draft { shell: Some("true".into()), sbatch: Some(words(own)), ..keys }.resolve().unwrap();
        options_for(&spec, |_| None, &words(configured)).join(" ").replace(&(DEFAULT_OPTIONS.join(" ") + " "), "")
    }

    #[test]
    fn the_count_of_gpus_goes_with_the_options_that_are_given() {
        let cases = [
            (2, "", "", "--gres=gpu:2"),
            (2, "--gres=gpu:a100:1", "", "--gres=gpu:a100:2"),
            (2, "--gres=gpu:a100", "--gres=tmpfs:10G", "--gres=tmpfs:10G,gpu:a100:2"),
            (0, "--gres=gpu:a100 --mem-per-gpu=8G --qos=a", "--cpus-per-gpu=2", "--qos=a"),
            (1, "--gres=gpu:a100", "--gres=gpu:v100:2", "--gres=gpu:v100:2"),
            (1, "--gres=gpu:a100,tmpfs:1G", "--gpus-per-node=v100:2", "--gpus-per-node=v100:2 --gres=tmpfs:1G"),
            (1, "", "--gres=shard:2", "--gres=shard:2"),
        ];
        for (gpus, configured, own, expected) in cases {
            assert_eq!(needs(Draft { gpus: Some(gpus), ..Draft::default() }, configured, own), expected);
        }
    }

    #[test]
    fn of_two_options_that_are_fatal_together_the_later_is_sent() {
        let keys = Draft { cpus: Some(2), memory: "1G".parse().ok(), ..Draft::default() };
        let cases = [
            ("--mem-per-gpu=8G --cpus-per-gpu=4", "", "--cpus-per-task=2 --mem=1024M"),
            ("", "--mem-per-c=8G --cpus-per-gpu=4", "--mem-per-c=8G --cpus-per-gpu=4"),
            ("", "--tres-per-task=cpu=4", "--mem=1024M --tres-per-task=cpu=4"),
            ("--exclusive -S2", "-s --thread-spec=2", "--cpus-per-task=2 --mem=1024M -s --thread-spec=2"),
            ("--ntasks-per-node=1", "--ntasks-per-gpu=1", "--cpus-per-task=2 --mem=1024M --ntasks-per-gpu=1"),
            ("", "-marbitrary", "--propagate=NONE --cpus-per-task=2 --mem=1024M -marbitrary"),
        ];
        for (configured, own, expected) in cases {
            assert_eq!(needs(keys.clone(), configured, own), format!("{expected} --gres=gpu:1"));
        }
    }
}
