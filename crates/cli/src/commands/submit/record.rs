//! Recording the code that the job would find in this host's folders.

use std::io;
use std::path::Path;
use std::time::Duration;

use trainyard_model::api::Submission;
use trainyard_model::content::{MAX_RECORD, MAX_RECORD_FILES};
use trainyard_model::spec::{Record, Spec};
use trainyard_project::provenance::GitStatus;
use trainyard_project::record::Found;
use trainyard_project::record::find_code;
use trainyard_project::setting::job_environment;
use trainyard_project::tools::git_status;
use trainyard_project::tools::work_tree;

use crate::home::Home;
use crate::output;
use crate::upload::Upload;

/// In a tree where git takes longer, the job's node asks it instead.
const GIT_TIMEOUT: Duration = Duration::from_millis(250);
/// A file may be removed between the search and its hashing.
const TRIES: usize = 3;

/// Notes in the submission what it has found. Gives nothing for a job without any code.
pub(super) fn take(
    submission: &mut Submission,
    spec: &Spec,
    job_file: Option<&Path>,
    home: &Home,
) -> io::Result<Option<Upload>> {
    let folder = super::origin::folder_of(spec);
    let in_git = folder.as_deref().filter(|folder| !spec.is_frozen() && work_tree(folder).is_some());
    let git = in_git.and_then(|folder| {
        GitStatus::start(&mut git_status(&job_environment(spec, submission.origin.as_ref()), folder))
    });
    // The known hashes go by this name, and those of a snapshot by the folder's own.
    let name = folder.unwrap_or_default().join(".");
    // A job file has done its work by now, and may hold secrets.
    let left_out: Vec<_> = job_file.into_iter().chain([&*home.root]).flat_map(Path::canonicalize).collect();
    let mut spec = spec.clone();
    spec.provenance.surroundings.clone_from(&submission.provenance.surroundings);
    let mut tries = 1;
    let upload = loop {
        let found = find_code(&spec, submission.origin.as_ref(), left_out.clone());
        match hash(submission, found, &name, home) {
            Err(error) if error.kind() == io::ErrorKind::NotFound && tries < TRIES => tries += 1,
            result => break result?,
        }
    };
    if let Some(git) = git.filter(|_| upload.is_some()) {
        submission.provenance.git = git.finish(GIT_TIMEOUT);
    }
    Ok(upload)
}

fn hash(submission: &mut Submission, found: Found, name: &Path, home: &Home) -> io::Result<Option<Upload>> {
    let Found { scan, is_partial, at } = found;
    if scan.entries() == 0 {
        return Ok(None);
    }
    let upload = Upload::hash(home, name, scan)?;
    if is_partial {
        output::warning(&format!(
            "only {MAX_RECORD_FILES} files or {MAX_RECORD} of its code are recorded; it runs the rest as that is then"
        ));
    }
    submission.provenance.record = Some(Record { tree: upload.parcel.tree, at });
    Ok(Some(upload))
}
