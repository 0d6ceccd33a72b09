//! From a submit, which may be a sweep, to the folder and the environment in which its code is looked for.

use std::path::{Path, PathBuf};

use trainyard_model::spec::{Origin, Placeholders, Spec};

use super::Found;
use crate::setting;

/// The code that the jobs of a submit would find on this host. `left_out` have no links.
pub fn find_code(spec: &Spec, origin: Option<&Origin>, left_out: Vec<PathBuf>) -> Found {
    // Of `/lab/{{study}}`, all of `/lab`.
    let is_fixed = |folder: &&Path| !Placeholders::occur_in(&folder.to_string_lossy());
    let cwd = (spec.cwd.is_some() && spec.repo.is_none()).then(|| setting::folder_at_submit(spec));
    let cwd = cwd.as_deref().and_then(|cwd| cwd.ancestors().find(is_fixed)).filter(|cwd| cwd.is_absolute());
    let first = Spec { sweep: spec.sweep.clone(), ..Placeholders::default().fill(spec.member(0)) };
    let env = setting::job_environment(&first, origin);
    super::find(&first, cwd.and_then(|cwd| cwd.canonicalize().ok()).as_deref(), &env, left_out)
}
