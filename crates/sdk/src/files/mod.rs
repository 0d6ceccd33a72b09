//! Fetching a job's files from the node that has them into a folder of this host.

mod download;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use glob::Pattern;
use trainyard_model::JobId;
use trainyard_model::api::Job;
use trainyard_model::artifact::{Artifact, confined, matching_part};
use trainyard_model::job::StateName;
use trainyard_project::layout::{code_folder, work_folder};

use crate::{ArtifactList, Connection, Error, Result, TransferKind};

pub struct FetchRequest {
    /// Chooses the files that match, or are in a folder that does.
    pub glob: Option<Pattern>,
    pub to: PathBuf,
    /// Files that are there already and differ are replaced. Otherwise they are an error.
    pub overwrite: bool,
}

pub struct FetchOutcome {
    /// The files that are here now, with their paths here and in the order of those.
    pub fetched: Vec<Artifact>,
    pub failures: Vec<FetchError>,
    /// How many more files the node has, which are not on record.
    pub unlisted: usize,
}

#[derive(Debug, thiserror::Error)]
pub enum FetchError {
    #[error("job {job} is {state}, and has no files; a job has to write to {{{{output_dir}}}}, or have --artifact")]
    NoFiles { job: JobId, state: StateName },
    #[error(transparent)]
    NotFound(trainyard_client::Error),
    #[error("the node stopped sending {}", .0.display())]
    BrokenOff(PathBuf),
    #[error("{} has changed since the job ended; it is kept as {}", path.display(), kept_as.display())]
    Changed { path: PathBuf, kept_as: PathBuf },
}

impl Connection {
    /// Checks each file against the hash on record. Dropping the future removes the part of a file that it has written.
    pub async fn fetch_files(&self, job: &Job, request: &FetchRequest) -> Result<FetchOutcome> {
        let ArtifactList { files, unlisted } = self.artifacts(job.id, true).await?;
        if files.is_empty() {
            return Err(FetchError::NoFiles { job: job.id, state: job.state }.into());
        }
        let mut files = by_relative_path(job, files);
        if let Some(glob) = &request.glob {
            let matches = |path: &Path| matching_part(glob, path).is_some();
            files.retain(|relative, file| matches(relative) || matches(&file.path));
            if files.is_empty() {
                let id = job.id;
                return Err(Error::Usage(format!(
                    "no file of job {id} matches {glob}; `trainyard artifacts {id}` lists them"
                )));
            }
        }

        let folder = self.home.environment.resolve(&request.to);
        let mut outcome = FetchOutcome { fetched: Vec::new(), failures: Vec::new(), unlisted };
        let mut missing = Vec::new();
        for (relative, file) in files {
            let path = folder.join(relative);
            if is_already_at(&path, &file) {
                outcome.fetched.push(Artifact { path, ..file });
            } else if !request.overwrite && path.symlink_metadata().is_ok() {
                return Err(Error::Usage(format!("{} exists, and may differ; --force replaces it", path.display())));
            } else {
                missing.push((path, file));
            }
        }

        let size = missing.iter().map(|(_, file)| file.size).sum();
        let transfer = self.observer.begin_transfer(TransferKind::Downloading, size);
        for (path, file) in missing {
            match download::download(self, job.id, &file, &path, &*transfer).await {
                Ok(file) => outcome.fetched.push(file),
                // Such an error concerns this file alone.
                Err(Error::Fetch(failure)) => {
                    transfer.file_failed(&failure.to_string());
                    outcome.failures.push(failure);
                }
                Err(error) => return Err(error),
            }
        }
        outcome.fetched.sort_by(|a, b| a.path.cmp(&b.path));
        Ok(outcome)
    }
}

/// Each path counts from the job's output folder, or else from its working folder. None leads out of the target.
fn by_relative_path(job: &Job, mut files: Vec<Artifact>) -> BTreeMap<PathBuf, Artifact> {
    let outputs: Vec<_> = job.attempts.iter().filter_map(|attempt| attempt.run.output_dir.clone()).collect();
    let mut bases = outputs.clone();
    bases.extend(job.latest.code_dir.clone());
    bases.extend(outputs.iter().map(|folder| code_folder(&work_folder(folder))));
    bases.extend(job.spec.cwd.as_deref().map(PathBuf::from));

    // Where two files would get one short path, the one in the output folder gets it, and the other keeps its whole.
    files.sort_by_key(|file| !outputs.iter().any(|folder| file.path.starts_with(folder)));
    let mut named = BTreeMap::new();
    for file in files {
        let inside_base = bases.iter().find_map(|base| file.path.strip_prefix(base).ok());
        let short = inside_base.or(file.path.file_name().map(Path::new)).map(confined);
        let short = short.filter(|short| !named.contains_key(short) && short.file_name().is_some());
        named.insert(short.unwrap_or_else(|| confined(&file.path)), file);
    }
    named
}

fn is_already_at(path: &Path, file: &Artifact) -> bool {
    let Some(sha256) = &file.sha256 else { return false };
    let has_size = path.metadata().is_ok_and(|there| there.is_file() && there.len() == file.size);
    has_size && trainyard_content::hash_file(path).is_ok_and(|hash| hash.to_string() == *sha256)
}
