//! Recording the code that a job would find in this host's folders, so that later edits do not reach it.

use std::io;
use std::path::Path;
use std::time::Duration;

use trainyard_model::api::Submission;
use trainyard_model::content::{MAX_RECORD, MAX_RECORD_FILES};
use trainyard_model::spec::{CodeRecord, Spec};
use trainyard_project::provenance::GitStatus;
use trainyard_project::record::{FoundCode, find_code};
use trainyard_project::setting::job_environment;
use trainyard_project::tools::{git_status, work_tree};

use crate::Connection;
use crate::upload::Upload;

/// In a tree where git takes longer, the job's node asks it instead.
const SUBMIT_GIT_TIMEOUT: Duration = Duration::from_millis(250);
/// A file may be removed between the search and its hashing.
const MAX_RECORD_TRIES: usize = 3;

/// Notes the record in the submission, and gives its files. A job without any code has none.
pub(super) fn record_code(
    connection: &Connection,
    submission: &mut Submission,
    spec: &Spec,
    job_file: Option<&Path>,
) -> io::Result<Option<Upload>> {
    let folder = super::origin::local_folder(spec);
    let git = folder.as_deref().filter(|folder| !spec.is_frozen() && work_tree(folder).is_some()).and_then(|folder| {
        let variables = job_environment(spec, submission.origin.as_ref());
        GitStatus::start(&mut git_status(&variables, folder))
    });
    // The dot keeps these cached hashes apart from those of a snapshot of the same folder.
    let cache_name = folder.unwrap_or_default().join(".");
    // A job file has done its work by now, and may hold secrets.
    let left_out: Vec<_> = job_file.into_iter().chain([&*connection.home.root]).flat_map(Path::canonicalize).collect();
    let mut spec = spec.clone();
    spec.provenance.surroundings.clone_from(&submission.provenance.surroundings);

    let mut tries = 1;
    let upload = loop {
        let found = find_code(&spec, submission.origin.as_ref(), left_out.clone());
        match hash(connection, submission, found, &cache_name) {
            Err(error) if error.kind() == io::ErrorKind::NotFound && tries < MAX_RECORD_TRIES => tries += 1,
            result => break result?,
        }
    };
    if let Some(git) = git.filter(|_| upload.is_some()) {
        submission.provenance.git = git.finish(SUBMIT_GIT_TIMEOUT);
    }
    Ok(upload)
}

fn hash(
    connection: &Connection,
    submission: &mut Submission,
    found: FoundCode,
    cache_name: &Path,
) -> io::Result<Option<Upload>> {
    let FoundCode { scan, is_partial, at } = found;
    if scan.entries() == 0 {
        return Ok(None);
    }
    let upload = Upload::hash(connection, cache_name, scan)?;
    if is_partial {
        connection.observer.warning(&format!(
            "only {MAX_RECORD_FILES} files or {MAX_RECORD} of its code are recorded; it runs the rest as that is then"
        ));
    }
    submission.provenance.record = Some(CodeRecord { tree: upload.hashed_tree.tree, at });
    Ok(Some(upload))
}
