//! The supervisor's staging process: it checks out a repository, and provides the image and the dependencies.

use std::io;
use std::path::{Path, PathBuf};

use trainyard_model::manifest::PhaseName;
use trainyard_model::spec::Git;
use trainyard_project::tools::work_tree;

use crate::error::StagingError;
use crate::report::Reporter;
use crate::request::StagingRequest;
use crate::staged::Staged;
use crate::{dependencies, image, repo, surroundings};

/// Reports its progress and its result on stdout. What it prints on stderr goes to the job's log.
pub fn stage(request: &StagingRequest) -> io::Result<()> {
    Reporter::run(|reporter| {
        let StagingRequest { spec, work, .. } = request;
        let mut staged = Staged::default();
        if let Some(url) = &spec.repo {
            reporter.begin_phase(PhaseName::Code, "checking out its code")?;
            staged.git = Some(Git { commit: repo::check_out(request, url, reporter)?, dirty: false });
        }
        if spec.is_frozen() {
            reporter.continue_phase(PhaseName::Code);
            staged.cwd = Some(frozen_cwd(request)?);
            surroundings::mount_originals(request, &mut staged)?;
        }
        add_data_sets(request, &mut staged)?;
        let image = match &spec.image {
            Some(name) => Some(image::provide(request, name, &mut staged, reporter)?),
            None => None,
        };
        if spec.install_deps {
            reporter.begin_phase(PhaseName::Dependencies, "looking for its environment")?;
            let cwd = staged.cwd.clone().unwrap_or_else(|| request.cwd.clone());
            let top = if spec.is_frozen() { work.code() } else { work_tree(&cwd).unwrap_or(&cwd).to_owned() };
            dependencies::provide(request, &cwd, &top, image, &mut staged, reporter)?;
        }
        Ok(staged)
    })
}

/// The data sets are in the cache already: [`crate::receive`] has linked each into the work folder.
fn add_data_sets(request: &StagingRequest, staged: &mut Staged) -> io::Result<()> {
    for data_set in &request.spec.data {
        let Some(digest) = data_set.digest() else { continue };
        let files = request.work.data().join(&data_set.name.0).read_link()?;
        staged.data.insert(data_set.name.0.clone(), files.to_string_lossy().into_owned());
        staged.variables.insert(data_set.name.variable(), digest.to_string());
        staged.mount(&files, true);
        staged.shared.push(files);
    }
    Ok(())
}

/// The working folder inside the job's copy of its code.
fn frozen_cwd(request: &StagingRequest) -> Result<PathBuf, StagingError> {
    if let Some(link) = request.spec.link.iter().find(|link| !Path::new(link).exists()) {
        return Err(StagingError::MissingLinkedPath(link.clone()));
    }
    let subfolder = request.spec.subfolder().unwrap_or(Path::new(""));
    let cwd: PathBuf = request.work.code().join(subfolder).components().collect();
    if !cwd.is_dir() {
        return Err(StagingError::MissingSubfolder(subfolder.to_owned()));
    }
    Ok(cwd)
}
