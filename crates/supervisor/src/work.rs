//! The steps of an attempt that touch the job's own files, and so are taken as its owner.

use std::io::{self, Write};
use std::path::PathBuf;

use trainyard_model::artifact;
use trainyard_model::job::{Exit, Start};
use trainyard_model::spec::{Placeholders, Spec};
use trainyard_model::sync::Assignment;

use crate::files::JobFiles;
use crate::owner::Owner;
use crate::{Folder, command, inventory, outputs};

/// What is to be run, and as whom.
pub(crate) struct Work {
    pub(crate) owner: Owner,
    /// With its placeholders filled.
    pub(crate) spec: Spec,
    pub(crate) files: JobFiles,
    pub(crate) metrics_file: PathBuf,
}

impl Work {
    /// Notes in `start` what it resumes from.
    pub(crate) fn prepare(assignment: &Assignment, owner: Owner, start: &mut Start) -> io::Result<Self> {
        let (output_dir, metrics_file) = (&assignment.output_dir, outputs::prepare(assignment, &owner)?);
        let fill = |start: &Start| Placeholders::new(output_dir, start).fill(assignment.spec.clone());
        let spec = fill(start);
        let (files, resumed_from) = owner.act(|| {
            let files = JobFiles::survey(&spec, output_dir, &command::cwd(&spec, assignment), &assignment.earlier);
            let glob = spec.checkpoint.as_ref().filter(|_| assignment.number > 1 && !spec.resume_arg.is_empty());
            let newest = glob.and_then(|glob| files.newest(glob)).map(|(path, _)| path);
            (files, newest.filter(|path| path.to_str().is_some()))
        })?;
        start.resumed_from = resumed_from;
        let spec = if start.resumed_from.is_some() { fill(start) } else { spec };
        Ok(Self { owner, spec, files, metrics_file })
    }

    /// Adds what the job's files say of its exit.
    pub(crate) fn check_files(&self, exit: &mut Exit) -> io::Result<()> {
        self.owner.act(|| {
            if exit.failure().is_none() {
                exit.missing_output = self.files.unmet(&self.spec.expect);
            }
            let newest = self.spec.checkpoint.as_ref().map(|glob| self.files.newest(glob));
            exit.checkpointed = newest.map(|newest| newest.is_some_and(|(_, is_new)| is_new));
        })
    }

    pub(crate) fn record_inventory(&self, folder: &Folder, with_hashes: bool) -> io::Result<()> {
        let inventory = self.owner.act(|| inventory::take(&self.files, &self.spec, with_hashes))?;
        if inventory.files.is_empty() && inventory.left_out == 0 {
            return Ok(());
        }
        folder.create_file(artifact::FILE)?.write_all(&serde_json::to_vec(&inventory)?)
    }
}
