//! From an assignment to the options of `sbatch`.

use std::cmp::Reverse;
use std::path::Path;

use trainyard_model::redact::{Redacted, Redactor};
use trainyard_model::spec::Spec;
use trainyard_model::sync::Assignment;
use trainyard_model::{AttemptId, JobId};
use trainyard_supervisor::slurm::Timing;

use super::needs;

pub(super) const OUTPUT_FILE: &str = "slurm.out";
const MAX_SLURM_NAME_CHARS: usize = 40;

#[derive(Clone, Debug)]
pub(super) struct SbatchRequest {
    pub(super) job: JobId,
    pub(super) priority: Reverse<i32>,
    /// The options that Slurm judges the job by. The jobs of a sweep have the same.
    pub(super) needs: Vec<String>,
    /// Slurm has taken an earlier attempt of the job.
    pub(super) was_accepted_before: bool,
    tracking: Vec<String>,
}

#[derive(Debug, thiserror::Error)]
#[error("this node runs sbatch as root, and so takes no sbatch options from {owner}")]
pub(super) struct UntrustedOptions {
    owner: String,
}

impl SbatchRequest {
    /// `configured_options` is `[slurm] sbatch`.
    pub(super) fn new(
        assignment: &Assignment,
        folder: &Path,
        configured_options: &[String],
    ) -> Result<Self, UntrustedOptions> {
        let Assignment { spec, owner, .. } = assignment;
        let is_for_another = trainyard_supervisor::runs_for_another(owner);
        if is_for_another && !spec.sbatch.is_empty() {
            return Err(UntrustedOptions { owner: owner.clone() });
        }
        let variable = |name: &str| {
            if is_for_another {
                return None;
            }
            spec.env.get(name).or_else(|| assignment.origin.as_ref()?.env.get(name)).cloned()
        };
        let name = slurm_name(&Redactor::of(assignment).redact(spec.name.clone()), assignment.id);
        Ok(Self {
            job: assignment.job,
            priority: Reverse(spec.priority),
            needs: needs::options_for(spec, variable, configured_options),
            was_accepted_before: assignment.number > 1,
            tracking: tracking_options(spec, &name, folder),
        })
    }

    pub(super) fn options(&self) -> Vec<String> {
        [&self.needs[..], &self.tracking].concat()
    }
}

/// Returns the options that let us follow a job. Every version from 21.08 to 25.11 has these: 23.11 lacks
/// `--export-file`, and `--export=NIL` came in 23.02.
pub(super) fn tracking_options(spec: &Spec, name: &str, folder: &Path) -> Vec<String> {
    let mut options = vec![
        format!("--job-name={name}"),
        format!("--chdir={}", folder.display()),
        format!("--output={}", folder.join(OUTPUT_FILE).to_string_lossy().replace('%', "%%")),
    ];
    // We alone decide on further attempts. Any other `--export` would load the login profile.
    options.extend(["--parsable", "--no-requeue", "--open-mode=append", "--export=ALL"].map(String::from));
    options.extend(Timing::of(spec).warning_s.map(|seconds| format!("--signal=B:USR1@{seconds}")));
    options
}

/// The attempt's id in the name finds the job again when `sbatch` has not told us its own.
fn slurm_name(job_name: &Redacted<String>, attempt: AttemptId) -> String {
    let plain = |c: char| if c.is_ascii_alphanumeric() || "-_.=".contains(c) { c } else { '_' };
    format!("{}.{attempt}", job_name.chars().take(MAX_SLURM_NAME_CHARS).map(plain).collect::<String>())
}

pub(super) fn attempt_in_name(slurm_name: &str) -> Option<AttemptId> {
    slurm_name.rsplit_once('.')?.1.parse().ok()
}
