//! The steps of an attempt that touch the job's own files, and so are taken with its owner's rights.

use std::io;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::SystemTime;

use trainyard_content::disk;
use trainyard_formats::manifest;
use trainyard_model::job::{Exit, Start};
use trainyard_model::manifest::Fact;
use trainyard_model::spec::{FieldErrors, Param, Placeholders, Script, Spec};
use trainyard_model::sync::Assignment;
use trainyard_model::{AttemptId, FailureKind, StartFailure, Warning, WarningKind, some_of};
use trainyard_project::paths;
use trainyard_project::record::is_source;
use trainyard_project::tools::work_tree;
use trainyard_staging::{Staged, WorkFolder};

use crate::files::checkpoints::{self, ResumeChoice};
use crate::files::evidence::Author;
use crate::files::job_files::{JobFiles, MatchedFile};
use crate::files::registry::{AttemptRegistry, RegisteredAttempt};
use crate::files::walk::canonical;
use crate::files::{expect, inventory, outputs};
use crate::launch::command::{self, StartResources};
use crate::launch::container::Container;
use crate::launch::container_builder::ContainerBuilder;
use crate::launch::preload::Preload;
use crate::launch::recorded::RecordedCode;
use crate::launch::{generated, provenance, trackers};
use crate::linux::owner::Owner;
use crate::resume;

/// An attempt's record names at most this many files that have changed since the submit.
const MAX_CHANGED_FILES_NAMED: usize = 20;

/// A job that is ready to be started: what is to be run, and as whom.
pub(super) struct PreparedJob {
    pub(super) owner: Owner,
    /// The assignment's spec, with its placeholders filled and our variables added.
    pub(super) spec: Spec,
    pub(super) files: JobFiles,
    pub(super) metrics_file: PathBuf,
    /// The canonical working folder.
    pub(super) cwd: PathBuf,
    code: RecordedCode,
    preload: Option<Preload>,
    /// The checkpoint that no argument names, and that the patches for its `trainer` have to pass on.
    checkpoint_for_trainer: Option<PathBuf>,
}

/// Before the start.
impl PreparedJob {
    /// Also records in `start` which code the job runs, and what it resumes from. The outer error is the node's, and hands
    /// the attempt back. The inner one is the job's, and fails it.
    pub(super) fn new(
        assignment: &Assignment,
        owner: &Owner,
        start: &mut Start,
    ) -> io::Result<Result<Self, StartFailure>> {
        if let Some(failure) = &assignment.local.failure {
            return Ok(Err(failure.clone()));
        }
        let metrics_file = outputs::prepare(assignment, owner)?;
        if Preload::is_needed(&assignment.spec) {
            owner.create_private_folder(&WorkFolder::beside(&assignment.output_dir).0)?;
        }
        let mut job = match owner.with_rights(|| Self::inspect_files(assignment, owner.clone(), metrics_file, start))? {
            Ok(job) => job,
            Err(failure) => return Ok(Err(failure)),
        };
        job.record_provenance(assignment, start)?;
        match owner.with_rights(|| job.add_trackers_and_preload(assignment, start))? {
            Ok(()) => Ok(Ok(job)),
            Err(error) if disk::is_full(&error) => Err(error),
            Err(error) => Ok(Err(StartFailure::new(FailureKind::Start, error.to_string()))),
        }
    }

    /// Checks the inputs, chooses the checkpoint, and compares the recorded code with the user's folders.
    fn inspect_files(
        assignment: &Assignment,
        owner: Owner,
        metrics_file: PathBuf,
        start: &mut Start,
    ) -> Result<Self, StartFailure> {
        // The preparation has checked the inputs too, but the job may have waited for its GPUs since.
        if let Some(summary) = inventory::find_changed_input(&assignment.local.in_place) {
            return Err(StartFailure::new(FailureKind::Input, summary));
        }
        if !assignment.has_new_folder {
            // A trainer may refuse an output folder that is not empty. There is no manifest after an attempt that was lost.
            let _ = std::fs::remove_file(assignment.output_dir.join(manifest::MANIFEST_FILE));
        }
        let fill = |start: &Start| Placeholders::new(&assignment.output_dir, start).fill(assignment.spec.clone());
        let mut spec = fill(start);
        let cwd = command::cwd(&spec, assignment);
        let mut files = JobFiles::before_start(&spec, assignment, &cwd);
        let can_resume = !assignment.earlier.is_empty() && (spec.trainer.is_some() || !spec.resume_arg.is_empty());
        if can_resume && let Some(glob) = &spec.checkpoint {
            files.read_evidence();
            record_resume(checkpoints::choose(&files, glob, &assignment.failed_resumes), glob, assignment, start);
            // The checkpoint fills a placeholder too.
            spec = fill(start);
        }

        if let Some(resumed) = assignment.spec.provenance.resume_of {
            resume::start_from_carried(assignment, resumed, start)
                .map_err(|error| StartFailure::new(FailureKind::Input, error.to_string()))?;
            spec = fill(start);
            if let Some(checkpoint) = &start.resumed_from {
                files.add_earlier_history(checkpoint);
            }
        }

        let cwd = canonical(&cwd);
        let code = generated::load_recorded_code(&spec, assignment, files.journal(), &cwd).map_err(|error| {
            let cache = assignment.local.cache.display();
            let summary = format!("cannot read its recorded code in {cache}: {error}; --live-code does without");
            StartFailure::new(FailureKind::Code, summary)
        })?;
        if let Some(script) = code.replaced_script(&spec, &cwd) {
            let summary =
                format!("{script} leads to another file than at its submit; submit it again, or use --live-code");
            return Err(StartFailure::new(FailureKind::Code, summary));
        }
        let checkpoint_for_trainer = start.resumed_from.clone().filter(|_| spec.resume_arg.is_empty());
        Ok(Self { owner, spec, files, metrics_file, cwd, code, preload: None, checkpoint_for_trainer })
    }

    /// Records in `start` the commit, the script, and the files that have changed since the submit.
    fn record_provenance(&self, assignment: &Assignment, start: &mut Start) -> io::Result<()> {
        let Self { owner, spec, cwd, code, .. } = self;
        let runs_submitted_code = spec.is_frozen() || spec.provenance.record.is_some();
        let (current_script, git_env) = owner.with_rights(|| {
            let is_in_git = !spec.is_frozen() && *cwd != canonical(&assignment.output_dir) && work_tree(cwd).is_some();
            let git_env = if is_in_git { Some(command::host_environment(spec, assignment)) } else { None };
            (trainyard_project::provenance::script(&spec.program, cwd), git_env)
        })?;
        if start.git.is_none() && runs_submitted_code {
            start.git.clone_from(&spec.provenance.git);
        }
        // Today's commit says nothing about a job that runs older versions of some files.
        if start.git.is_none()
            && code.changed.is_empty()
            && let Some(env) = &git_env
        {
            start.git = provenance::git(cwd, env, owner);
        }
        let changed = code.changed.iter().take(MAX_CHANGED_FILES_NAMED).map(Path::new);
        start.changed_code = changed.map(|path| path.strip_prefix(cwd).unwrap_or(path).to_owned()).collect();

        if !runs_submitted_code {
            start.warnings.extend(changed_script_warning(spec, current_script.as_ref()));
        }
        start.script = match &spec.provenance.script {
            Some(submitted) if !code.changed.is_empty() => Some(submitted.clone()),
            _ => current_script,
        };
        Ok(())
    }

    fn add_trackers_and_preload(&mut self, assignment: &Assignment, start: &Start) -> io::Result<()> {
        if !self.spec.track.is_empty() {
            trackers::add_variables(&mut self.spec, assignment);
        }
        if Preload::is_needed(&assignment.spec) {
            self.preload =
                Some(Preload::install(&mut self.spec, assignment, &self.code, start.resumed_from.as_deref())?);
        }
        Ok(())
    }

    /// The command that runs the job, or that starts its container, which this creates. The error is a failure summary.
    pub(super) fn command(
        &self,
        assignment: &Assignment,
        container: Option<&Container>,
        staged: &Staged,
        port: u16,
    ) -> Result<Command, String> {
        let Self { owner, spec, metrics_file, .. } = self;
        self.check_paths(assignment)?;
        let resources = StartResources { port, metrics_file };
        let Some(container) = container else {
            let built = owner.with_rights(|| command::for_job(spec, assignment, resources));
            return built.map_err(|error| cannot_act_as_owner(&error))?;
        };
        let builder = ContainerBuilder { container, owner, spec, assignment, staged, resources };
        container.start_pause_process().and_then(|()| builder.create()).map_err(|error| error.to_string())
    }

    /// The paths among the job's parameters are checked again, since a symlink may have been put in the way since the submit.
    fn check_paths(&self, assignment: &Assignment) -> Result<(), String> {
        let mut errors = FieldErrors::default();
        if self.spec.types.values().any(Param::is_path) {
            let check = || paths::check(&self.spec, Some(&command::cwd(&self.spec, assignment)), true, &mut errors);
            self.owner.with_rights(check).map_err(|error| cannot_act_as_owner(&error))?;
        }
        errors.or(()).map_err(|errors| errors.to_string())
    }

    /// Tells the node's other jobs that this one may write files from now on.
    pub(super) fn register(&self, assignment: &Assignment) {
        let attempt = RegisteredAttempt {
            attempt: assignment.id,
            job: assignment.job,
            output_dir: assignment.output_dir.clone(),
            cwd: self.cwd.clone(),
            began: SystemTime::now().into(),
            ended: None,
        };
        // On a full disk, the others do not learn of this job. They still have the sizes and times of their files.
        let _ = self.registry().register(&attempt);
    }

    fn registry(&self) -> AttemptRegistry {
        AttemptRegistry::of(self.files.output_dir().parent().unwrap_or(&self.cwd))
    }
}

/// After the start.
impl PreparedJob {
    /// The facts for the manifest. They are gathered after the start, since nothing waits for them.
    pub(super) fn facts(&self, assignment: &Assignment) -> Vec<Fact> {
        let mut facts = vec![Fact::Machine(assignment.local.machine.clone())];
        // Staging reports the packages of an environment or an image that it provides.
        if !self.spec.install_deps && self.spec.image.is_none() {
            let packages =
                self.owner.with_rights(|| provenance::packages(&command::find_python(&self.spec, assignment)?));
            facts.extend(packages.ok().flatten());
        }
        facts
    }

    /// A job with globs or recorded code always has the preloaded library.
    pub(super) fn has_files_to_check(&self) -> bool {
        self.preload.is_some()
    }

    /// Adds to `exit` what the job's files say about it.
    pub(super) fn check_files(&self, exit: &mut Exit) -> io::Result<()> {
        let Some(preload) = &self.preload else { return Ok(()) };
        self.owner.with_rights(|| {
            let mut files = self.files.clone();
            files.read_journal();
            exit.generated = generated::written_by(files.journal());
            self.check_code(preload, exit);
            if self.spec.has_globs() {
                files.read_evidence();
                self.check_results(&files, exit);
            }
            exit.remarks.extend(self.unused_checkpoint_warning(preload, exit));
        })
    }

    fn check_results(&self, files: &JobFiles, exit: &mut Exit) {
        let spec = &self.spec;
        if exit.failure().is_none() {
            exit.missing_output = expect::first_unmet(files, &spec.expect);
        }
        if let Some(glob) = &spec.checkpoint {
            let newest = checkpoints::choose(files, glob, &[]).checkpoint;
            let own = newest.as_ref().filter(|checkpoint| checkpoint.is_new(files));
            exit.checkpointed = Some(own.is_some());
            exit.unsaved = Some(own.map_or(exit.runtime, |checkpoint| exit.at.since(checkpoint.saved_at())));
            exit.checkpoint_id = newest.filter(|_| spec.requeue > 0).map(|checkpoint| checkpoint.id());
        }
        exit.remarks.extend(unread_metrics_warning(files, spec));
        // On a full disk, the journal still has what the job's own processes have recorded.
        let _ = files.end_attempt(spec);
    }

    /// An attempt that has neither saved nor succeeded may have ended before it got to its training.
    fn unused_checkpoint_warning(&self, preload: &Preload, exit: &Exit) -> Option<Warning> {
        let has_trained = exit.checkpointed == Some(true) || exit.failure().is_none();
        let checkpoint =
            self.checkpoint_for_trainer.as_ref().filter(|_| has_trained && !preload.layout.has_resumed())?;
        let summary = format!(
            "no training has taken {}, so the attempt may have started from the beginning; check its trainer, or give \
             --resume-arg",
            checkpoint.display()
        );
        Some(Warning::new(WarningKind::NotResumed, summary))
    }

    fn check_code(&self, preload: &Preload, exit: &mut Exit) {
        let diverted = match self.code.keep_diverted(&preload.layout, self.files.output_dir()) {
            Ok(summary) => summary,
            Err(error) => Some(format!("what it wrote over edited code is lost: {error}")),
        };
        exit.remarks.extend(diverted.map(|summary| Warning::new(WarningKind::CodeDiverted, summary)));

        // A statically linked program does not load the library. It reads no source, but it may have read an edited config.
        let changed: Vec<_> = self.code.changed.iter().filter(|path| !is_source(path.as_ref())).collect();
        if !changed.is_empty() && preload.layout.has_run_static_program() && self.spec.image.is_none() {
            exit.wrong_code = Some(format!(
                "{} had changed since its submit, and a statically linked program cannot be given the submitted \
                 version; use --snapshot, or --live-code",
                some_of(&changed)
            ));
        }
    }

    pub(super) fn unregister(&self, attempt: AttemptId) {
        self.registry().unregister(attempt);
    }

    pub(super) fn remove_preload(&self) {
        if let Some(preload) = &self.preload {
            // What stays behind is pruned with the job's other files.
            let _ = self.owner.with_rights(|| preload.remove());
        }
    }
}

pub(super) fn cannot_act_as_owner(error: &io::Error) -> String {
    format!("cannot act as its owner: {error}")
}

/// For a job that runs its code as it is now: a warning if its script is no longer the one that was submitted.
fn changed_script_warning(spec: &Spec, current: Option<&Script>) -> Option<Warning> {
    let submitted = spec.provenance.script.as_ref()?;
    let current = current.filter(|current| current.path == submitted.path && current.sha256 != submitted.sha256)?;
    let earlier = spec.provenance.rerun_of.or(spec.provenance.resume_of);
    let since = earlier.map_or("it was submitted".to_owned(), |job| format!("job {job} ran"));
    let summary = format!("its code has changed since {since}: it runs {} as that is now", current.path);
    Some(Warning::new(WarningKind::CodeChanged, summary))
}

/// A job never resumes from an older checkpoint, or from none, without a warning.
fn record_resume(choice: ResumeChoice, glob: &str, assignment: &Assignment, start: &mut Start) {
    start.resumed_from = choice.checkpoint.map(|checkpoint| checkpoint.path).filter(|path| path.to_str().is_some());
    let attempt = assignment.number;
    match (&start.resumed_from, choice.rejection) {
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

/// A warning if a metrics file was not read because someone else wrote it too, or may have. If the job has metrics files of
/// its own, those of unknown authors are taken for other jobs'.
fn unread_metrics_warning(files: &JobFiles, spec: &Spec) -> Option<Warning> {
    let matches: Vec<_> =
        spec.metrics_from.iter().flat_map(|glob| files.files_of(files.matches_or_deeper(glob))).collect();
    let has_own = matches.iter().any(|file| file.author.is_job());
    let is_unread = |file: &&MatchedFile| match file.author {
        Author::Overwritten(_) => files.is_new(&file.path, &file.metadata),
        Author::Unknown(_) => !has_own,
        _ => false,
    };
    let MatchedFile { path, author, .. } = matches.iter().find(is_unread)?;
    let summary = format!("not all of its metrics were read: {} {author}", path.display());
    Some(Warning::new(WarningKind::SharedFile, summary))
}
