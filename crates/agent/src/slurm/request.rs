//! From a job to the options of `sbatch`. Of two options of one name, Slurm takes the later.

use std::cmp::Reverse;
use std::path::Path;

use trainyard_model::redact::{Redacted, Redactor};
use trainyard_model::slurm::Timing;
use trainyard_model::sync::Assignment;
use trainyard_model::{AttemptId, JobId};

pub(super) const OUTPUT: &str = "slurm.out";
/// All of the environment that `sbatch` passes on. `--export` would load the login profile in older versions.
pub(super) const ENVIRONMENT: &str = "slurm.env";
const MAX_NAME: usize = 40;
/// What clusters tell their users to export. They count from the job's environment.
const VARIABLES: [(&str, &str); 6] = [
    ("SBATCH_ACCOUNT", "--account"),
    ("SBATCH_CONSTRAINT", "--constraint"),
    ("SBATCH_PARTITION", "--partition"),
    ("SBATCH_QOS", "--qos"),
    ("SBATCH_RESERVATION", "--reservation"),
    ("SBATCH_TIMELIMIT", "--time"),
];

#[derive(Clone, Debug)]
pub(super) struct Request {
    /// The lowest goes first.
    pub(super) place: (Reverse<i32>, JobId),
    /// What Slurm judges it by. The jobs of a sweep have the same.
    pub(super) needs: Vec<String>,
    /// Slurm has taken an earlier attempt of the job.
    pub(super) is_sequel: bool,
    /// What lets us follow it.
    tracking: Vec<String>,
}

impl Request {
    /// `configured` is `[slurm] sbatch`.
    pub(super) fn new(assignment: &Assignment, folder: &Path, configured: &[String]) -> Result<Self, String> {
        let Assignment { spec, owner, .. } = assignment;
        let is_for_another = trainyard_supervisor::runs_for_another(owner);
        if is_for_another && !spec.sbatch.is_empty() {
            return Err(format!("this node runs sbatch as root, and so takes no sbatch options from {owner}"));
        }
        let inherited = assignment.origin.as_ref().map(|origin| &origin.env);
        let exported = VARIABLES.iter().filter(|_| !is_for_another).filter_map(|(name, option)| {
            let value = spec.env.get(*name).or_else(|| inherited?.get(*name)).filter(|value| !value.is_empty());
            Some(format!("{option}={}", value?))
        });
        let timing = Timing::of(spec);
        let translated = [
            spec.cpus.map(|cpus| format!("--cpus-per-task={cpus}")),
            spec.memory.map(|memory| format!("--mem={}M", memory.0.div_ceil(1 << 20))),
            timing.minutes.map(|minutes| format!("--time={minutes}")),
        ];
        let mut needs = vec!["--nodes=1".to_owned()];
        needs.extend(exported.chain(configured.iter().cloned()).chain(translated.into_iter().flatten()));
        needs.extend(spec.sbatch.iter().cloned());
        needs.extend(gpus(spec.gpus, &needs, &spec.sbatch));

        let tracking = [
            format!("--job-name={}", name(&Redactor::of(assignment).redact(spec.name.clone()), assignment.id)),
            format!("--chdir={}", folder.display()),
            format!("--output={}", folder.join(OUTPUT).to_string_lossy().replace('%', "%%")),
            format!("--export-file={}", folder.join(ENVIRONMENT).display()),
        ];
        // We alone decide on further attempts.
        let fixed = ["--parsable", "--no-requeue", "--open-mode=append"].map(String::from);
        let warning = timing.warning_s.map(|seconds| format!("--signal=B:USR1@{seconds}"));
        let tracking = tracking.into_iter().chain(fixed).chain(warning).collect();
        Ok(Self { place: (Reverse(spec.priority), assignment.job), needs, is_sequel: assignment.number > 1, tracking })
    }

    pub(super) fn options(&self) -> Vec<String> {
        [&self.needs[..], &self.tracking].concat()
    }
}

/// Nothing if the job's `own` options ask for GPUs. Otherwise it keeps what the last `--gres` says, such as their type.
fn gpus(count: u16, all: &[String], own: &[String]) -> Option<String> {
    let is_gpu = |resource: &str| resource.split(':').next() == Some("gpu");
    let asks = |option: &String| match option.strip_prefix("--gres=") {
        Some(resources) => resources.split(',').any(is_gpu),
        None => option.starts_with("--gpus") || option.starts_with("-G"),
    };
    let latest = all.iter().rev().find_map(|option| option.strip_prefix("--gres="));
    let (given, others): (Vec<_>, Vec<_>) = latest.into_iter().flat_map(|it| it.split(',')).partition(|it| is_gpu(it));
    let kind = given.first().and_then(|card| card.split(':').nth(1)).filter(|kind| kind.parse::<u32>().is_err());
    let wanted = kind.map_or(format!("gpu:{count}"), |kind| format!("gpu:{kind}:{count}"));
    let resources: Vec<_> = others.into_iter().chain((count > 0).then_some(&*wanted)).collect();
    match resources.join(",") {
        _ if own.iter().any(asks) || (count == 0 && given.is_empty()) => None,
        none if none.is_empty() => Some("--gres=none".to_owned()),
        list => Some(format!("--gres={list}")),
    }
}

/// The attempt's id in it finds the job again when `sbatch` has not told us its own.
fn name(job: &Redacted<String>, attempt: AttemptId) -> String {
    let plain = |c: char| if c.is_ascii_alphanumeric() || "-_.=".contains(c) { c } else { '_' };
    format!("{}.{attempt}", job.chars().take(MAX_NAME).map(plain).collect::<String>())
}

pub(super) fn attempt_of(name: &str) -> Option<AttemptId> {
    name.rsplit_once('.')?.1.parse().ok()
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_count_of_gpus_goes_with_the_options_that_are_given() {
        let cases = [
            (2, "", "", "--gres=gpu:2"),
            (0, "", "", ""),
            (2, "--gres=gpu:a100:1", "", "--gres=gpu:a100:2"),
            (2, "--gres=gpu:1", "--gres=tmpfs:10G", "--gres=tmpfs:10G,gpu:2"),
            (0, "--gres=gpu:a100", "", "--gres=none"),
            (1, "", "--gres=gpu:v100:2", ""),
            (1, "", "--gpus-per-node=v100:2", ""),
        ];
        let words = |line: &str| line.split_whitespace().map(String::from).collect::<Vec<_>>();
        for (count, configured, own, expected) in cases {
            let all = [words(configured), words(own)].concat();
            assert_eq!(super::gpus(count, &all, &words(own)).unwrap_or_default(), expected);
        }
    }
}
