//! From a submit, which may be a sweep, to the folder and the environment in which its code is looked for.

use std::path::{Path, PathBuf};

use trainyard_model::spec::{Origin, Placeholders, Spec};

use super::finder::{self, FoundCode};
use crate::setting;

/// The code that the jobs of a submit would find on this host. The `excluded` paths must be canonical.
pub fn find_code(spec: &Spec, origin: Option<&Origin>, excluded: Vec<PathBuf>) -> FoundCode {
    let cwd = fixed_part_of_cwd(spec);
    let first_job = Spec { sweep: spec.sweep.clone(), ..Placeholders::default().fill(spec.member(0)) };
    let env = setting::job_environment(&first_job, origin);
    finder::find(&first_job, cwd.as_deref(), &env, excluded)
}

/// The canonical working folder, up to its first placeholder: `/lab` for `/lab/{{study}}`.
fn fixed_part_of_cwd(spec: &Spec) -> Option<PathBuf> {
    if spec.cwd.is_none() || spec.repo.is_some() {
        return None;
    }
    let cwd = setting::folder_at_submit(spec);
    let is_fixed = |folder: &&Path| !Placeholders::occur_in(&folder.to_string_lossy());
    cwd.ancestors().find(is_fixed).filter(|folder| folder.is_absolute())?.canonicalize().ok()
}
