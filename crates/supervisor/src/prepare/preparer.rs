//! The steps of a preparation, and the reports on them.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use nix::sys::signalfd::SignalFd;
use trainyard_model::job::Ending;
use trainyard_model::manifest::{Fact, PhaseName};
use trainyard_model::redact::Redactor;
use trainyard_model::spec::{Placeholders, Program, Spec};
use trainyard_model::sync::{Assignment, Preparation};
use trainyard_model::{FailureKind, JobId, StartFailure, WaitKind, WaitReason};
use trainyard_staging::StagingMessage;

use super::outcome::StagingOutcome;
use super::probe::{Probe, ProbeState};
use super::stager::Stager;
use crate::files::{inventory, outputs};
use crate::folder::log::LogWriter;
use crate::folder::{Folder, Preparing};
use crate::launch::command;
use crate::linux::owner::Owner;
use crate::linux::process::ProcessIdentity;
use crate::linux::signals::{self, is_stop_pending};
use crate::notice::{AgentSocket, Notice};
use crate::resume;
use crate::slow_step::{self, SlowStep};

/// The pause between two runs of a `wait_for` line is a tenth of the time waited so far, within these bounds.
const MIN_PROBE_PAUSE: Duration = Duration::from_secs(1);
const MAX_PROBE_PAUSE: Duration = Duration::from_secs(30);

/// Why an attempt will not go on to start under this supervisor.
#[derive(Debug)]
pub(crate) enum NotPrepared {
    /// A stop was requested. The folder is left as it is, with no marker and no record.
    Withdrawn,
    /// The attempt is over, with this record.
    Ended(Ending),
    /// Something is wrong with the node, so the attempt should be handed back.
    Node(io::Error),
}

impl From<io::Error> for NotPrepared {
    fn from(error: io::Error) -> Self {
        Self::Node(error)
    }
}

impl NotPrepared {
    fn failure(cause: FailureKind, summary: String) -> Self {
        Self::Ended(Ending::Unstartable { cause, summary })
    }
}

/// The staging process has met a problem that may pass, such as a full disk.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct TransientStagingFailure(String);

struct Preparer<'a> {
    folder: &'a Folder,
    agent: &'a AgentSocket,
    supervisor: &'a ProcessIdentity,
    signals: SignalFd,
    last_report: Option<Preparation>,
    /// The commit that `rev` has been resolved to.
    commit: Option<String>,
    redactor: Redactor,
}

/// Returns once the attempt has been granted its GPUs.
pub(crate) fn prepare(
    folder: &Folder,
    assignment: &Assignment,
    supervisor: &ProcessIdentity,
    agent: &AgentSocket,
) -> Result<(), NotPrepared> {
    let redactor = Redactor::of(assignment);
    let mut preparer =
        Preparer { folder, agent, supervisor, signals: signals::open()?, last_report: None, commit: None, redactor };
    let mut facts = vec![Fact::Machine(assignment.local.machine.clone())];
    facts.extend_from_slice(&assignment.local.facts);
    folder.add_facts(&facts);
    let owner =
        Owner::find(&assignment.owner).map_err(|error| NotPrepared::failure(FailureKind::Start, error.to_string()))?;
    preparer.run(assignment.clone(), &owner)
}

impl Preparer<'_> {
    fn run(&mut self, mut assignment: Assignment, owner: &Owner) -> Result<(), NotPrepared> {
        if let Some(StartFailure { kind, summary }) = assignment.local.failure.take() {
            return Err(NotPrepared::failure(kind, summary));
        }
        outputs::chown_inputs(&assignment, owner)?;
        if !assignment.local.in_place.is_empty() {
            self.check_inputs(&assignment, owner)?;
        }
        if assignment.spec.needs_staging() {
            let outcome = self.stage(&assignment, owner)?;
            self.folder.write_staging_outcome(&outcome)?;
            outcome.apply(&mut assignment);
            if assignment.spec.provenance.git.is_none() {
                self.commit = outcome.staged.git.map(|git| git.commit);
            }
        }
        if assignment.spec.wait_for.is_some() {
            self.begin_phase(PhaseName::WaitFor);
            outputs::prepare(&assignment, owner)?;
            self.wait_for(&assignment, owner)?;
        }
        if let Some(resumed) = assignment.spec.provenance.resume_of {
            self.copy_checkpoint(&assignment, resumed, owner)?;
        }
        self.begin_phase(PhaseName::Ready);
        self.report(Preparation::Ready)?;
        // The agent sends a signal after it has written the grant.
        while !self.folder.assignment()?.is_granted {
            self.wait_for_signal(None)?;
        }
        Ok(())
    }

    fn check_inputs(&self, assignment: &Assignment, owner: &Owner) -> Result<(), NotPrepared> {
        let owner = owner.clone();
        let inputs = assignment.local.in_place.clone();
        let step = SlowStep {
            agent: self.agent,
            describe: &|| WaitReason::new(WaitKind::Input, "checking that its inputs are as their jobs left them"),
            is_cancelled: &is_stop_pending,
            grace: Duration::ZERO,
        };
        let checked = step.run(move || owner.with_rights(|| inventory::find_changed_input(&inputs)));
        match checked.ok_or(NotPrepared::Withdrawn)?? {
            Some(summary) => Err(NotPrepared::failure(FailureKind::Input, summary)),
            None => Ok(()),
        }
    }

    fn copy_checkpoint(&mut self, assignment: &Assignment, resumed: JobId, owner: &Owner) -> Result<(), NotPrepared> {
        let reason = WaitReason::new(WaitKind::Input, format!("copying the checkpoint of job {resumed}"));
        self.report(Preparation::Busy(reason.clone()))?;
        let owner = owner.clone();
        let assignment = assignment.clone();
        let step = SlowStep {
            agent: self.agent,
            describe: &|| reason.clone(),
            is_cancelled: &is_stop_pending,
            grace: Duration::ZERO,
        };
        let copied =
            step.run(move || resume::prepare(&assignment, resumed, &owner)).ok_or(NotPrepared::Withdrawn)??;
        copied.map_err(|error| {
            NotPrepared::failure(FailureKind::Input, self.redactor.hide(&error.to_string()).into_owned())
        })
    }

    fn stage(&mut self, assignment: &Assignment, owner: &Owner) -> Result<StagingOutcome, NotPrepared> {
        let mut log = LogWriter::open(self.folder, false)?;
        let mut warnings = assignment.local.warnings.clone();
        let mut status = WaitReason::new(WaitKind::Preparing, "staging what it needs");
        self.report(Preparation::Busy(status.clone()))?;
        let mut stager = Stager::start(assignment, owner)?;
        let failure = loop {
            let message = match stager.next_message(&self.signals, &mut log) {
                Ok(Some(message)) => message,
                Ok(None) => return Err(NotPrepared::Ended(Ending::StoppedInPreparation)),
                Err(error) => break StartFailure::new(status.kind.as_failure(), error.to_string()),
            };
            match message {
                StagingMessage::Fact(fact) => self.folder.add_facts(&[fact]),
                StagingMessage::Status(reason) => {
                    status = self.redactor.redact(reason).into_inner();
                    self.report(Preparation::Busy(status.clone()))?;
                }
                StagingMessage::Warning(warning) => warnings.push(warning),
                StagingMessage::Done(result) => return Ok(StagingOutcome { staged: *result, warnings }),
                StagingMessage::Failed(failure) => break failure,
                StagingMessage::TransientFailure(failure) => {
                    return Err(io::Error::other(TransientStagingFailure(failure.summary)).into());
                }
                // Only the agent's staging process asks for objects.
                StagingMessage::Missing(_) => return Err(io::Error::from(io::ErrorKind::InvalidData).into()),
            }
        };
        let StartFailure { kind, summary } = self.redactor.redact(failure).into_inner();
        log.append(format!("trainyard: {summary}\n").as_bytes());
        Err(NotPrepared::failure(kind, summary))
    }

    /// Runs the job's `wait_for` line again and again, until it succeeds or its `wait_timeout` is over.
    fn wait_for(&mut self, assignment: &Assignment, owner: &Owner) -> Result<(), NotPrepared> {
        let spec =
            Placeholders::before_start(&assignment.output_dir, &assignment.local.inputs).fill(assignment.spec.clone());
        let began = Instant::now();
        let deadline = spec.wait_timeout.map(|timeout| began + timeout.into());
        let mut reason = "its wait_for line has not succeeded yet".to_owned();
        self.report(Preparation::Busy(WaitReason::new(WaitKind::WaitFor, &reason)))?;
        let is_shared = assignment.sweep.is_some() && is_same_for_whole_sweep(&assignment.spec);
        let context = Arc::new((spec.clone(), assignment.clone(), owner.clone()));
        while deadline.is_none_or(|deadline| Instant::now() < deadline) {
            let mut probe = self.start_probe(&context)?;
            loop {
                let state = probe.poll(&self.signals, deadline)?;
                match (state, probe.last_line(&self.redactor)) {
                    (ProbeState::StopRequested, _) => return Err(NotPrepared::Withdrawn),
                    (ProbeState::Exited(0), _) => return Ok(()),
                    (_, Some(line)) => reason = line,
                    (ProbeState::Exited(code), None) => reason = format!("its wait_for line exits with code {code}"),
                    (_, None) => {}
                }
                let reason = WaitReason::new(WaitKind::WaitFor, &reason);
                self.report(Preparation::Waiting { reason, is_shared, has_timeout: deadline.is_some() })?;
                if state != ProbeState::Running {
                    break;
                }
            }
            drop(probe);
            let after_pause = Instant::now() + (began.elapsed() / 10).clamp(MIN_PROBE_PAUSE, MAX_PROBE_PAUSE);
            let next_run = deadline.map_or(after_pause, |deadline| deadline.min(after_pause));
            while Instant::now() < next_run {
                self.wait_for_signal(Some(next_run))?;
            }
        }
        let timeout = spec.wait_timeout.unwrap_or_default();
        Err(NotPrepared::failure(FailureKind::WaitTimeout, format!("still not ready after {timeout}: {reason}")))
    }

    /// The `context` is shared with a thread, since looking at the job's folder may hang.
    fn start_probe(&self, context: &Arc<(Spec, Assignment, Owner)>) -> Result<Probe, NotPrepared> {
        let (_, assignment, owner) = &**context;
        let on_thread = Arc::clone(context);
        let make_command = move || {
            let (spec, assignment, owner) = &*on_thread;
            owner.with_rights(|| command::for_wait_for(spec, assignment))
        };
        let cannot_start = |summary| NotPrepared::failure(FailureKind::Start, summary);
        let built = slow_step::before_start(self.agent, assignment, &is_stop_pending, make_command)
            .ok_or(NotPrepared::Withdrawn)?;
        let command = built?.map_err(cannot_start)?;
        Probe::start(command, assignment, owner)
            .map_err(|error| cannot_start(format!("cannot start its wait_for line: {error}")))
    }

    /// Sleeps until the next signal or the `deadline`. Fails if the signal asks for a stop.
    fn wait_for_signal(&self, deadline: Option<Instant>) -> Result<(), NotPrepared> {
        signals::wait(&self.signals, [], deadline)?;
        if signals::take_stop_request(&self.signals)? { Err(NotPrepared::Withdrawn) } else { Ok(()) }
    }

    fn begin_phase(&self, phase: PhaseName) {
        self.folder.add_facts(&[Fact::Phase(phase, SystemTime::now().into())]);
    }

    /// Writes the state of the preparation into the folder, and tells the agent, unless it is unchanged.
    fn report(&mut self, preparation: Preparation) -> io::Result<()> {
        if self.last_report.as_ref() == Some(&preparation) {
            return Ok(());
        }
        self.last_report = Some(preparation.clone());
        self.folder.write_preparing(&Preparing {
            supervisor: self.supervisor.clone(),
            preparation,
            commit: self.commit.clone(),
        })?;
        self.agent.send(&Notice::Preparing);
        Ok(())
    }
}

/// Whether all jobs of a sweep wait for the same thing. A placeholder, a variable or a script could make their lines differ.
fn is_same_for_whole_sweep(Spec { wait_for, setup, cwd, env, path, .. }: &Spec) -> bool {
    let line = wait_for.clone().unwrap_or_default();
    let mut texts = [&line].into_iter().chain(setup).chain(cwd).chain(env.values()).chain(path);
    !texts.any(|text| Placeholders::occur_in(text))
        && !line.contains('$')
        && Program::Shell(line.clone()).scripts().is_empty()
}
