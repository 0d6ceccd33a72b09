//! `install_deps`: one environment, or one warm image, for each hash of a project's dependencies.
//!
//! [`project`] finds the file that lists them, and reads it with the help of [`formats`]. [`environment`] builds a venv or
//! a conda environment from that, and [`warm`] an image. The project itself is never installed there, since the next
//! job has other code: see [`editable`].

mod activation;
mod builder;
mod dependency;
mod discovery;
mod editable;
mod environment;
mod error;
mod files;
mod formats;
mod installed;
mod package;
mod project;
mod python;
mod requirements;
#[cfg(test)]
mod tests;
mod versions;
mod warm;

use std::io;
use std::path::Path;

pub(crate) use environment::is_new_bytecode;
pub use installed::installed_in;
use project::{InstallMethod, Project};
use trainyard_model::manifest::{Fact, Image};
use trainyard_model::{WarningKind, count, some_of};

use crate::report::{self, Reporter, StagingMessage};
use crate::request::StagingRequest;
use crate::staged::Staged;

/// Looks for the project in the folders from `cwd` up to `top`. With an `image`, its dependencies go into that.
pub(crate) fn provide(
    request: &StagingRequest,
    cwd: &Path,
    top: &Path,
    image: Option<Image>,
    staged: &mut Staged,
    reporter: &Reporter,
) -> io::Result<()> {
    let project = Project::find(cwd, top)?;
    if let InstallMethod::Conda(conda) = &project.method {
        let variables = conda.variables.clone().into_iter();
        staged.variables.extend(variables.filter(|(name, _)| !request.spec.env.contains_key(name)));
    }
    let (installed, environment) = if let Some(image) = image {
        (warm::provide(request, &project, top, image, staged, reporter)?, None)
    } else {
        let (installed, environment) = environment::provide(request, &project, staged, reporter)?;
        (installed, Some(environment))
    };
    editable::provide(request, &project, environment.as_deref(), staged, reporter)?;
    for unused in &project.unused_files {
        report::log(&format!("{unused} is not used, since {} goes first", project.file));
    }
    let differences = installed::differences(&request.spec.provenance.packages, &installed.packages);
    if !differences.is_empty() {
        let number = count(differences.len(), "package");
        let names = some_of(&differences);
        report::warn(
            WarningKind::NotRepeatable,
            format!("it differs from the job that it repeats in {number}: {names}"),
        )?;
    }
    StagingMessage::Fact(Fact::Dependencies(installed)).send()
}
