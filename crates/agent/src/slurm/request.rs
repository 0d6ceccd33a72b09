//! From a job to the options of `sbatch`.

use std::cmp::Reverse;
use std::path::Path;

use trainyard_model::redact::{Redacted, Redactor};
use trainyard_model::spec::Spec;
use trainyard_model::sync::Assignment;
use trainyard_model::{AttemptId, JobId};
use trainyard_supervisor::slurm::Timing;

use super::needs;

pub(super) const OUTPUT: &str = "slurm.out";
const MAX_NAME: usize = 40;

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
        let variable =
            |name: &str| spec.env.get(name).or_else(|| inherited?.get(name)).filter(|_| !is_for_another).cloned();
        let needs = needs::of(spec, variable, configured);
        let tracking =
            tracking(spec, &name(&Redactor::of(assignment).redact(spec.name.clone()), assignment.id), folder);
        Ok(Self { place: (Reverse(spec.priority), assignment.job), needs, is_sequel: assignment.number > 1, tracking })
    }

    pub(super) fn options(&self) -> Vec<String> {
        [&self.needs[..], &self.tracking].concat()
    }
}

/// Every version from 21.08 to 25.11 has these. 23.11 lacks `--export-file`, and `--export=NIL` came in 23.02.
pub(super) fn tracking(spec: &Spec, name: &str, folder: &Path) -> Vec<String> {
    let own = [
        format!("--job-name={name}"),
        format!("--chdir={}", folder.display()),
        format!("--output={}", folder.join(OUTPUT).to_string_lossy().replace('%', "%%")),
    ];
    // We alone decide on further attempts. Any other `--export` would load the login profile.
    let fixed = ["--parsable", "--no-requeue", "--open-mode=append", "--export=ALL"].map(String::from);
    let warning = Timing::of(spec).warning_s.map(|seconds| format!("--signal=B:USR1@{seconds}"));
    own.into_iter().chain(fixed).chain(warning).collect()
}

/// The attempt's id in it finds the job again when `sbatch` has not told us its own.
fn name(job: &Redacted<String>, attempt: AttemptId) -> String {
    let plain = |c: char| if c.is_ascii_alphanumeric() || "-_.=".contains(c) { c } else { '_' };
    format!("{}.{attempt}", job.chars().take(MAX_NAME).map(plain).collect::<String>())
}

pub(super) fn attempt_of(name: &str) -> Option<AttemptId> {
    name.rsplit_once('.')?.1.parse().ok()
}
