//! The steps of an attempt that touch the job's own files, and so are taken as its owner.

use std::io::{self, Write};
use std::path::PathBuf;

use trainyard_model::job::{Exit, Start};
use trainyard_model::manifest::{self, Fact};
use trainyard_model::spec::{FieldErrors, Param, Placeholders, Spec};
use trainyard_model::sync::Assignment;
use trainyard_model::{Remark, artifact};
use trainyard_staging::work_tree;

use crate::Folder;
use crate::files::{JobFiles, inventory, outputs};
use crate::launch::{command, paths, provenance, trackers};
use crate::linux::owner::Owner;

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
            // A trainer may refuse an output folder that is not empty.
            let _ = (!assignment.has_new_folder).then(|| std::fs::remove_file(output_dir.join(manifest::FILE)));
            let files = JobFiles::survey(&spec, output_dir, &command::cwd(&spec, assignment), &assignment.earlier);
            let glob = spec.checkpoint.as_ref().filter(|_| assignment.number > 1 && !spec.resume_arg.is_empty());
            let newest = glob.and_then(|glob| files.newest(glob)).map(|(path, _)| path);
            (files, newest.filter(|path| path.to_str().is_some()))
        })?;
        start.resumed_from = resumed_from;
        let mut spec = if start.resumed_from.is_some() { fill(start) } else { spec };
        (!spec.track.is_empty()).then(|| owner.act(|| trackers::add_variables(&mut spec, assignment))).transpose()?;
        let work = Self { owner, spec, files, metrics_file };
        work.note_code(assignment, start).map(|()| work)
    }

    fn note_code(&self, assignment: &Assignment, start: &mut Start) -> io::Result<()> {
        let Self { owner, spec, .. } = self;
        let (cwd, script, env) = owner.act(|| {
            let cwd = command::cwd(spec, assignment);
            let is_in_git = !spec.is_frozen() && cwd != assignment.output_dir && work_tree(&cwd).is_some();
            (
                cwd.clone(),
                provenance::script(&spec.program, &cwd),
                is_in_git.then(|| command::surroundings(spec, assignment).0),
            )
        })?;
        let given = spec.provenance.git.clone().filter(|_| spec.is_frozen());
        start.git = start.git.take().or(given).or_else(|| provenance::git(&cwd, &env?, owner));
        if let Some((was, is)) = spec.provenance.script.as_ref().zip(script.as_ref()).filter(|_| !spec.is_frozen())
            && was.path == is.path
            && was.sha256 != is.sha256
        {
            let since = spec.provenance.rerun_of.map_or("it was submitted".to_owned(), |job| format!("job {job} ran"));
            let summary = format!(
                "its code has changed since {since}: it runs {} as that is now; --snapshot freezes it",
                is.path
            );
            start.warnings.push(Remark::new("code_changed", summary));
        }
        start.script = script;
        Ok(())
    }

    /// Again if they were checked at the submit, since a link may have been put in the way.
    pub(crate) fn check_paths(&self, assignment: &Assignment) -> Result<(), String> {
        let (Self { owner, spec, .. }, mut errors) = (self, FieldErrors::default());
        if spec.types.values().any(Param::is_path) {
            let check = || paths::check(spec, Some(&command::cwd(spec, assignment)), true, &mut errors);
            owner.act(check).map_err(|error| format!("cannot act as its owner: {error}"))?;
        }
        errors.or(()).map_err(|errors| errors.to_string())
    }

    /// For the manifest. This comes after the start, since nothing waits for it.
    pub(crate) fn facts(&self, assignment: &Assignment) -> Vec<Fact> {
        let Self { owner, spec, .. } = self;
        let packages = || provenance::packages(&command::surroundings(spec, assignment).1()?);
        let packages = (!spec.install_deps && spec.image.is_none()).then(|| owner.act(packages).ok()?).flatten();
        [Fact::Machine(assignment.local.machine.clone())].into_iter().chain(packages).collect()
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
