//! The result of staging, and how it changes the job that is run.

use std::path::Path;

use serde::{Deserialize, Serialize};
use trainyard_model::Warning;
use trainyard_model::spec::{Spec, environment};
use trainyard_model::sync::Assignment;
use trainyard_staging::{Staged, WorkFolder};

/// These would point Python at the submitter's environment instead of the one that was built for the job.
const ENVIRONMENT_VARIABLES: [&str; 3] = ["PYTHONHOME", "VIRTUAL_ENV", "CONDA_PREFIX"];

/// This is stored in the attempt's folder, since on a cluster another supervisor runs the job.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct StagingOutcome {
    pub(crate) staged: Staged,
    pub(crate) warnings: Vec<Warning>,
}

impl StagingOutcome {
    /// Rewrites the assignment's folder, paths and variables so that the job finds what has been staged.
    pub(crate) fn apply(&self, assignment: &mut Assignment) {
        let Assignment { spec, origin, local, output_dir, .. } = assignment;
        let staged = &self.staged;
        let work = WorkFolder::beside(output_dir);
        if let Some(cwd) = &staged.cwd {
            spec.cwd = Some(to_text(cwd));
        }
        spec.path.extend(staged.path.iter().map(|folder| to_text(folder)));
        spec.env.extend(staged.variables.clone());
        if !spec.data.is_empty() {
            spec.env.insert(environment::DATA_DIR.to_owned(), to_text(&work.data()));
        }
        local.inputs.extend(staged.data.clone());

        let inherits = !spec.clean_env && spec.image.is_none();
        let inherited = origin.as_mut().filter(|_| inherits).map(|origin| &mut origin.env);
        let given = spec.env.get("PYTHONPATH").or_else(|| inherited.as_ref()?.get("PYTHONPATH"));
        let python_path = self.python_path(spec, &work, given.map(String::as_str));
        if !python_path.is_empty() {
            spec.env.insert("PYTHONPATH".to_owned(), python_path.join(":"));
        }
        if spec.install_deps
            && let Some(inherited) = inherited
        {
            inherited.retain(|name, _| !ENVIRONMENT_VARIABLES.contains(&name.as_str()));
        }
    }

    /// The staged folders, followed by those of the `given` PYTHONPATH.
    fn python_path(&self, spec: &Spec, work: &WorkFolder, given: Option<&str>) -> Vec<String> {
        let mut folders = Vec::new();
        // In a container, its init script puts the staged folders before the image's own PYTHONPATH.
        if spec.image.is_none() {
            folders.extend(self.staged.python_path.iter().map(|folder| to_text(folder)));
        }
        for folder in given.into_iter().flat_map(|list| list.split(':')) {
            folders.push(in_snapshot(spec, work, folder).unwrap_or_else(|| folder.to_owned()));
        }
        folders
    }
}

/// What was to be imported from the working tree must come from the job's copy of that.
fn in_snapshot(spec: &Spec, work: &WorkFolder, folder: &str) -> Option<String> {
    let relative = Path::new(folder).strip_prefix(&spec.provenance.snapshot.as_ref()?.root).ok()?;
    let copy = work.code().join(relative);
    copy.exists().then(|| to_text(&copy))
}

fn to_text(path: &Path) -> String {
    path.to_string_lossy().into_owned()
}
