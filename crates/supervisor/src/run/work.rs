//! The steps of an attempt that touch the job's own files, and so are taken as its owner.

use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use trainyard_content::disk;
use trainyard_formats::manifest;
use trainyard_model::job::{Exit, Start};
use trainyard_model::manifest::Fact;
use trainyard_model::spec::{FieldErrors, Param, Placeholders, Spec};
use trainyard_model::sync::Assignment;
use trainyard_model::{FailureKind, StartFailure, Warning, WarningKind, some_of};
use trainyard_project::paths;
use trainyard_project::provenance::script;
use trainyard_project::record::is_source;
use trainyard_project::tools::work_tree;
use trainyard_staging::WorkFolder;

use crate::files::checkpoints::{self, Choice};
use crate::files::peers::{Peer, Peers};
use crate::files::{Author, JobFiles, Match, inventory, outputs, real};
use crate::launch::preload::Preload;
use crate::launch::recorded::RecordedCode;
use crate::launch::{command, generated, provenance, trackers};
use crate::linux::owner::Owner;

/// So many of the changed files are named in an attempt's record.
const MAX_CHANGED: usize = 20;

/// What is to be run, and as whom.
pub(crate) struct Work {
    pub(crate) owner: Owner,
    /// With its placeholders filled.
    pub(crate) spec: Spec,
    pub(crate) files: JobFiles,
    pub(crate) metrics_file: PathBuf,
    /// Without links.
    pub(crate) cwd: PathBuf,
    code: RecordedCode,
    preload: Option<Preload>,
}

impl Work {
    /// Notes in `start` what it runs and resumes from. The inner error is the job's, and the outer the node's.
    pub(crate) fn prepare(
        assignment: &Assignment,
        owner: &Owner,
        start: &mut Start,
    ) -> io::Result<Result<Self, StartFailure>> {
        if let Some(failure) = &assignment.local.failure {
            return Ok(Err(failure.clone()));
        }
        let metrics_file = outputs::prepare(assignment, owner)?;
        if Preload::is_needed(&assignment.spec) {
            owner.provide(&WorkFolder::beside(&assignment.output_dir).0)?;
        }
        let mut work = match owner.act(|| Self::survey(assignment, owner.clone(), metrics_file, start))? {
            Ok(work) => work,
            Err(failure) => return Ok(Err(failure)),
        };
        work.note_code(assignment, start)?;
        match owner.act(|| work.equip(assignment, start))? {
            Ok(()) => Ok(Ok(work)),
            Err(error) if disk::is_full(&error) => Err(error),
            Err(error) => Ok(Err(StartFailure::new(FailureKind::Start, error.to_string()))),
        }
    }

    fn survey(
        assignment: &Assignment,
        owner: Owner,
        metrics_file: PathBuf,
        start: &mut Start,
    ) -> Result<Self, StartFailure> {
        // The job may have waited for its GPUs since its preparation looked at these.
        let mut inputs = assignment.local.in_place.iter();
        if let Some(summary) = inputs.find_map(|(file, made_at)| inventory::change_to(file, *made_at)) {
            return Err(StartFailure::new(FailureKind::Input, summary));
        }
        if !assignment.has_new_folder {
            // A trainer may refuse an output folder that is not empty. An attempt that was lost has left none.
            let _ = std::fs::remove_file(assignment.output_dir.join(manifest::FILE));
        }
        let fill = |start: &Start| Placeholders::new(&assignment.output_dir, start).fill(assignment.spec.clone());
        let mut spec = fill(start);
        let cwd = command::cwd(&spec, assignment);
        let mut files = JobFiles::survey(&spec, assignment, &cwd);
        if let Some(glob) =
            spec.checkpoint.as_ref().filter(|_| !assignment.earlier.is_empty() && !spec.resume_arg.is_empty())
        {
            files.read_evidence();
            note_resume(checkpoints::choose(&files, glob, &assignment.failed_resumes), glob, assignment, start);
            spec = fill(start);
        }
        let cwd = real(&cwd);
        let code = generated::code_without(&spec, assignment, files.journal(), &cwd).map_err(|error| {
            let cache = assignment.local.cache.display();
            StartFailure::new(
                FailureKind::Code,
                format!("cannot read its recorded code in {cache}: {error}; --live-code does without"),
            )
        })?;
        if let Some(script) = code.replaced_script(&spec, &cwd) {
            let summary =
                format!("{script} leads to another file than at its submit; submit it again, or use --live-code");
            return Err(StartFailure::new(FailureKind::Code, summary));
        }
        Ok(Self { owner, spec, files, metrics_file, cwd, code, preload: None })
    }

    fn note_code(&self, assignment: &Assignment, start: &mut Start) -> io::Result<()> {
        let Self { owner, spec, cwd, code, .. } = self;
        let is_kept = spec.is_frozen() || spec.provenance.record.is_some();
        let (script, env) = owner.act(|| {
            let is_in_git = !spec.is_frozen() && *cwd != real(&assignment.output_dir) && work_tree(cwd).is_some();
            (script(&spec.program, cwd), is_in_git.then(|| command::surroundings(spec, assignment).0))
        })?;
        let at_submit = spec.provenance.git.clone().filter(|_| is_kept);
        // The commit of today says nothing of code that has changed since the submit.
        let env = env.filter(|_| code.changed.is_empty());
        start.git = start.git.take().or(at_submit).or_else(|| provenance::git(cwd, &env?, owner));
        let changed = code.changed.iter().take(MAX_CHANGED).map(Path::new);
        start.changed_code = changed.map(|path| path.strip_prefix(cwd).unwrap_or(path).to_owned()).collect();

        let submitted = spec.provenance.script.as_ref();
        if let Some((was, is)) = submitted.zip(script.as_ref()).filter(|_| !is_kept)
            && was.path == is.path
            && was.sha256 != is.sha256
        {
            let since = spec.provenance.rerun_of.map_or("it was submitted".to_owned(), |job| format!("job {job} ran"));
            let summary = format!("its code has changed since {since}: it runs {} as that is now", is.path);
            start.warnings.push(Warning::new(WarningKind::CodeChanged, summary));
        }
        start.script = submitted.filter(|_| !code.changed.is_empty()).cloned().or(script);
        Ok(())
    }

    fn equip(&mut self, assignment: &Assignment, start: &Start) -> io::Result<()> {
        if !self.spec.track.is_empty() {
            trackers::add_variables(&mut self.spec, assignment);
        }
        if Preload::is_needed(&assignment.spec) {
            self.preload =
                Some(Preload::install(&mut self.spec, assignment, &self.code, start.resumed_from.as_deref())?);
        }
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

    /// Tells the other jobs of the node that this one may write from now on.
    pub(crate) fn join_peers(&self, Assignment { id, job, output_dir, .. }: &Assignment) -> io::Result<()> {
        let (output_dir, cwd, began) = (output_dir.clone(), self.cwd.clone(), SystemTime::now().into());
        self.peers().join(&Peer { attempt: *id, job: *job, output_dir, cwd, began, ended: None })
    }

    pub(crate) fn peers(&self) -> Peers {
        Peers::of(self.files.output_dir().parent().unwrap_or(&self.cwd))
    }

    /// For the manifest. This comes after the start, since nothing waits for it.
    pub(crate) fn facts(&self, assignment: &Assignment) -> Vec<Fact> {
        let Self { owner, spec, .. } = self;
        let packages = || provenance::packages(&command::surroundings(spec, assignment).1()?);
        let packages = (!spec.install_deps && spec.image.is_none()).then(|| owner.act(packages).ok()?).flatten();
        [Fact::Machine(assignment.local.machine.clone())].into_iter().chain(packages).collect()
    }

    pub(crate) fn has_files_to_check(&self) -> bool {
        self.preload.is_some()
    }

    /// Adds what the job's files say of its exit.
    pub(crate) fn check_files(&self, exit: &mut Exit) -> io::Result<()> {
        let Some(preload) = &self.preload else { return Ok(()) };
        self.owner.act(|| {
            let (spec, mut files) = (&self.spec, self.files.clone());
            files.read_journal();
            exit.generated = generated::by(files.journal());
            self.check_code(preload, exit);
            if !spec.has_globs() {
                return;
            }
            files.read_evidence();
            if exit.failure().is_none() {
                exit.missing_output = files.unmet(&spec.expect);
            }
            if let Some(glob) = &spec.checkpoint {
                let newest = checkpoints::choose(&files, glob, &[]).checkpoint;
                exit.checkpointed = Some(newest.as_ref().is_some_and(|checkpoint| checkpoint.is_new(&files)));
                exit.checkpoint_id = newest.filter(|_| spec.requeue > 0).map(|checkpoint| checkpoint.id());
            }
            exit.remarks.extend(unread_metrics(&files, spec));
            // On a full disk the journal keeps what the job's own processes have noted.
            let _ = files.end_attempt(spec);
        })
    }

    fn check_code(&self, preload: &Preload, exit: &mut Exit) {
        let diverted = self.code.keep_diverted(&preload.layout, self.files.output_dir());
        let diverted =
            diverted.unwrap_or_else(|error| Some(format!("what it wrote over edited code is lost: {error}")));
        exit.remarks.extend(diverted.map(|summary| Warning::new(WarningKind::CodeDiverted, summary)));

        // A static program reads no source, but it may read any config.
        let changed: Vec<_> = self.code.changed.iter().filter(|path| !is_source(path.as_ref())).collect();
        if !changed.is_empty() && preload.layout.has_run_static_program() && self.spec.image.is_none() {
            exit.wrong_code = Some(format!(
                "{} had changed since its submit, and a statically linked program cannot be given the submitted \
                 version; use --snapshot, or --live-code",
                some_of(&changed)
            ));
        }
    }

    /// Removes what only this attempt has needed.
    pub(crate) fn tidy(&self) -> io::Result<()> {
        self.preload.iter().try_for_each(|preload| self.owner.act(|| preload.remove())?)
    }
}

fn note_resume(Choice { checkpoint, passed_over }: Choice, glob: &str, assignment: &Assignment, start: &mut Start) {
    start.resumed_from = checkpoint.map(|checkpoint| checkpoint.path).filter(|path| path.to_str().is_some());
    let attempt = assignment.number;
    match (&start.resumed_from, passed_over) {
        (Some(_), None) => {}
        (Some(path), Some(reason)) => {
            let summary = format!("attempt {attempt} resumes from the earlier {}: {reason}", path.display());
            start.warnings.push(Warning::new(WarningKind::OlderCheckpoint, summary));
        }
        (None, reason) => {
            let reason = reason.unwrap_or_else(|| format!("the job has written nothing that matches {glob}"));
            let summary = format!("attempt {attempt} starts from the beginning, with no checkpoint: {reason}");
            start.warnings.push(Warning::new(WarningKind::NotResumed, summary));
        }
    }
}

/// A sibling's files are no news to a job that has metrics files of its own.
fn unread_metrics(files: &JobFiles, spec: &Spec) -> Option<Warning> {
    let matches: Vec<_> =
        spec.metrics_from.iter().flat_map(|glob| files.files_of(files.matches_or_deeper(glob))).collect();
    let has_own = matches.iter().any(|found| found.author.is_job());
    let is_unread = |found: &&Match| match found.author {
        Author::Overwritten(_) => files.is_new(&found.path, &found.file),
        Author::Unknown(_) => !has_own,
        _ => false,
    };
    let Match { path, author, .. } = matches.iter().find(is_unread)?;
    Some(Warning::new(
        WarningKind::SharedFile,
        format!("not all of its metrics were read: {} {author}", path.display()),
    ))
}
