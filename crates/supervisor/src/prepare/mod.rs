//! What comes before the start marker, for a job that has something to prepare. It holds no GPU, and can be done again.

mod probe;
pub mod stage;
mod stager;

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use nix::sys::signalfd::SignalFd;
use probe::{Probe, Turn};
use stage::Supplies;
use stager::Stager;
use trainyard_model::job::Ending;
use trainyard_model::manifest::{Fact, PhaseName};
use trainyard_model::redact::Redactor;
use trainyard_model::spec::{Placeholders, Program, Spec};
use trainyard_model::sync::{Assignment, Preparation};
use trainyard_model::{FailureKind, StartFailure, WaitKind, WaitReason};
use trainyard_staging::News;

use crate::files::{inventory, outputs};
use crate::folder::Preparing;
use crate::folder::log::Log;
use crate::launch::command;
use crate::linux::owner::Owner;
use crate::linux::process::Identity;
use crate::run::Agent;
use crate::run::slow_step::{SlowStep, before_start, is_stop_pending};
use crate::run::watch::{self, Watch};
use crate::{Folder, Notice};

/// The pause between two probes is a tenth of the time waited so far, within these bounds.
const PAUSES: (Duration, Duration) = (Duration::from_secs(1), Duration::from_secs(30));

struct Preparer<'a> {
    folder: &'a Folder,
    agent: &'a Agent,
    supervisor: &'a Identity,
    signals: SignalFd,
    told: Option<Preparation>,
    commit: Option<String>,
    redactor: Redactor,
}

/// Returns when the attempt has been granted its GPUs, or else with its ending.
pub(crate) fn prepare(
    folder: &Folder,
    assignment: &Assignment,
    supervisor: &Identity,
    agent: &Agent,
) -> io::Result<Option<Ending>> {
    let redactor = Redactor::of(assignment);
    let mut preparer =
        Preparer { folder, agent, supervisor, signals: Watch::signals()?, told: None, commit: None, redactor };
    folder.add_facts(&[&[Fact::Machine(assignment.local.machine.clone())], &assignment.local.facts[..]].concat());
    match Owner::find(&assignment.owner) {
        Ok(owner) => preparer.run(assignment.clone(), &owner),
        Err(summary) => Ok(Some(failure(FailureKind::Start, summary))),
    }
}

fn failure(cause: FailureKind, summary: String) -> Ending {
    Ending::Unstartable { cause, summary }
}

/// Whether all jobs of a sweep wait for the same. A variable or a script could make the line differ.
fn is_same_for_all(Spec { wait_for, setup, cwd, env, path, .. }: &Spec) -> bool {
    let line = wait_for.clone().unwrap_or_default();
    let mut texts = [&line].into_iter().chain(setup).chain(cwd).chain(env.values()).chain(path);
    !texts.any(|text| Placeholders::occur_in(text))
        && !line.contains('$')
        && Program::Shell(line.clone()).scripts().is_empty()
}

impl Preparer<'_> {
    fn run(&mut self, mut assignment: Assignment, owner: &Owner) -> io::Result<Option<Ending>> {
        if let Some(StartFailure { kind, summary }) = assignment.local.failure.take() {
            return Ok(Some(failure(kind, summary)));
        }
        outputs::give_inputs(&assignment, owner)?;
        if !assignment.local.in_place.is_empty() {
            let (owner, inputs) = (owner.clone(), assignment.local.in_place.clone());
            let check =
                move || owner.act(|| inputs.iter().find_map(|(file, made_at)| inventory::change_to(file, *made_at)));
            let describe = || WaitReason::new(WaitKind::Input, "checking that its inputs are as their jobs left them");
            let step = SlowStep {
                agent: self.agent,
                describe: &describe,
                is_cancelled: &is_stop_pending,
                grace: Duration::ZERO,
            };
            match step.run(check).transpose()? {
                None => return Ok(Some(Ending::Withdrawn)),
                Some(Some(summary)) => return Ok(Some(failure(FailureKind::Input, summary))),
                Some(None) => {}
            }
        }
        if assignment.spec.has_supplies() {
            match self.stage(&assignment, owner)? {
                Ok(supplies) => {
                    self.folder.keep_supplies(&supplies)?;
                    supplies.apply(&mut assignment);
                    self.commit =
                        supplies.staged.git.filter(|_| assignment.spec.provenance.git.is_none()).map(|git| git.commit);
                }
                Err(ending) => return Ok(Some(ending)),
            }
        }
        if assignment.spec.wait_for.is_some() {
            self.begin(PhaseName::WaitFor);
            outputs::prepare(&assignment, owner)?;
            if let Some(ending) = self.wait_for(&assignment, owner)? {
                return Ok(Some(ending));
            }
        }
        self.begin(PhaseName::Ready);
        self.tell(Preparation::Ready)?;
        while !self.folder.assignment()?.is_granted {
            if self.is_stopped_by(None)? {
                return Ok(Some(Ending::Withdrawn));
            }
        }
        Ok(None)
    }

    fn stage(&mut self, assignment: &Assignment, owner: &Owner) -> io::Result<Result<Supplies, Ending>> {
        let (mut log, mut warnings) = (Log::open(self.folder, false)?, assignment.local.warnings.clone());
        let mut doing = WaitReason::new(WaitKind::Preparing, "staging what it needs");
        self.tell(Preparation::Busy(doing.clone()))?;
        let mut stager = Stager::start(assignment, owner)?;
        let problem = loop {
            match stager.next(&self.signals, &mut log) {
                Ok(Some(News::Fact(fact))) => self.folder.add_facts(&[fact]),
                Ok(Some(News::Doing(news))) => {
                    doing = self.redactor.redact(news).into_inner();
                    self.tell(Preparation::Busy(doing.clone()))?;
                }
                Ok(Some(News::Warning(warning))) => warnings.push(warning),
                Ok(Some(News::Done(result))) => return Ok(Ok(Supplies { staged: *result, warnings })),
                Ok(Some(News::Failed(problem))) => break problem,
                Ok(Some(News::Hindered(StartFailure { summary, .. }))) => return Err(io::Error::other(summary)),
                Ok(Some(News::Want(_))) => return Err(io::ErrorKind::InvalidData.into()),
                Ok(None) => return Ok(Err(Ending::CalledOff)),
                Err(error) => break StartFailure::new(doing.kind.as_failure(), error.to_string()),
            }
        };
        let StartFailure { kind, summary } = self.redactor.redact(problem).into_inner();
        log.append(format!("trainyard: {summary}\n").as_bytes());
        Ok(Err(failure(kind, summary)))
    }

    fn begin(&self, phase: PhaseName) {
        self.folder.add_facts(&[Fact::Phase(phase, SystemTime::now().into())]);
    }

    fn wait_for(&mut self, assignment: &Assignment, owner: &Owner) -> io::Result<Option<Ending>> {
        let spec =
            Placeholders::before_start(&assignment.output_dir, &assignment.local.inputs).fill(assignment.spec.clone());
        let began = Instant::now();
        let deadline = spec.wait_timeout.map(|timeout| began + timeout.into());
        let mut reason = "its wait_for line has not succeeded yet".to_owned();
        self.tell(Preparation::Busy(WaitReason::new(WaitKind::WaitFor, &reason)))?;
        let is_shared = assignment.sweep.is_some() && is_same_for_all(&assignment.spec);
        let shared = Arc::new((spec.clone(), assignment.clone(), owner.clone()));
        while deadline.is_none_or(|deadline| Instant::now() < deadline) {
            let shared = Arc::clone(&shared);
            let build = move || {
                let (spec, assignment, owner) = &*shared;
                owner.act(|| command::probe(spec, assignment))
            };
            let Some(command) = before_start(self.agent, assignment, &is_stop_pending, build) else {
                return Ok(Some(Ending::Withdrawn));
            };
            let started = command?.and_then(|command| Probe::start(command, assignment, owner));
            let mut probe = match started {
                Ok(probe) => probe,
                Err(summary) => return Ok(Some(failure(FailureKind::Start, summary))),
            };
            loop {
                let turn = probe.follow(&self.signals, deadline)?;
                reason = match (probe.last_line(&self.redactor), turn) {
                    (_, Turn::Stopped) => return Ok(Some(Ending::Withdrawn)),
                    (_, Turn::Exited(0)) => return Ok(None),
                    (Some(line), _) => line,
                    (None, Turn::Exited(code)) => format!("its wait_for line exits with code {code}"),
                    (None, _) => reason,
                };
                let (reason, has_timeout) = (WaitReason::new(WaitKind::WaitFor, &reason), deadline.is_some());
                self.tell(Preparation::Waiting { reason, is_shared, has_timeout })?;
                if turn != Turn::GoesOn {
                    break;
                }
            }
            drop(probe);
            let next = deadline
                .into_iter()
                .fold(Instant::now() + (began.elapsed() / 10).clamp(PAUSES.0, PAUSES.1), Instant::min);
            while Instant::now() < next {
                if self.is_stopped_by(Some(next))? {
                    return Ok(Some(Ending::Withdrawn));
                }
            }
        }
        let timeout = spec.wait_timeout.unwrap_or_default();
        Ok(Some(failure(FailureKind::WaitTimeout, format!("still not ready after {timeout}: {reason}"))))
    }

    /// Sleeps until the next signal, or the deadline.
    fn is_stopped_by(&self, deadline: Option<Instant>) -> io::Result<bool> {
        watch::sleep(&self.signals, [], deadline)?;
        probe::is_stop_pending(&self.signals)
    }

    fn tell(&mut self, preparation: Preparation) -> io::Result<()> {
        if self.told.as_ref() != Some(&preparation) {
            self.told = Some(preparation.clone());
            self.folder.note(&Preparing {
                supervisor: self.supervisor.clone(),
                preparation,
                commit: self.commit.clone(),
            })?;
            self.agent.tell(&Notice::Preparing);
        }
        Ok(())
    }
}
