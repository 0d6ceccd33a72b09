//! When an attempt is over, and how. Its exit record is believed first, and Slurm where there is none or it leaves a
//! doubt.

use std::time::Duration;

use trainyard_content::disk;
use trainyard_model::job::{Ending, ExitStatus, ExternalCause, StopCause};
use trainyard_model::{Backend, FailureKind, Signal};
use trainyard_supervisor::slurm::{HEARTBEAT_INTERVAL, SharedFolder, StartMarker};

use super::{Case, Sending};
use crate::slurm::request::OUTPUT;
use crate::slurm::status::{self, Status};

/// Without a record, an attempt is over only when its pulse has stood still for so long after Slurm has said so. The
/// record may be on its way, a node that the controller has given up may run on, and a preempted job may be requeued.
pub(super) const PATIENCE: Duration = HEARTBEAT_INTERVAL.saturating_mul(10);
const MAX_DROPS: u8 = 3;

/// Whether Slurm may know better than an exit record why the job has ended.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Doubt {
    None,
    /// A notice of preemption may be behind it. Slurm is asked once.
    Slight,
    /// Something has stopped or killed it. Slurm's last word is awaited.
    Grave,
}

#[derive(Clone, Copy)]
pub(super) enum End {
    BySlurm(ExternalCause),
    Named(&'static str),
    Forgotten,
}

impl Case {
    pub(super) fn conclude(&mut self) -> Option<Ending> {
        let is_asked = self.heard.as_ref().map(|heard| heard.asked_at).max(self.unheard_at) >= Some(self.stirred_at);
        let open_doubt = self.glimpse.ending.as_ref().filter(|_| self.stopped_at.is_none()).map_or(Doubt::None, doubt);
        let ending = match (&self.glimpse.marker, &self.glimpse.ending) {
            (_, Some(ending)) if self.glimpse.is_complete && open_doubt == Doubt::None => return Some(ending.clone()),
            (_, Some(ending)) if self.glimpse.is_complete && open_doubt == Doubt::Slight => {
                is_asked.then(|| self.amended(ending.clone(), None))?
            }
            (StartMarker::Claimed(_), record) => {
                let end = self.end()?;
                record.clone().map_or_else(|| self.without_record(end), |ending| self.amended(ending, Some(end)))
            }
            (StartMarker::Barred, _) => {
                let is_gone = self.heard.is_some() && self.status().is_none_or(Status::is_over);
                (is_gone || self.notes.sending == Sending::Unsent).then_some(Ending::Withdrawn)?
            }
            (StartMarker::Absent, _) => {
                let end = self.end().filter(|_| self.notes.sending != Sending::Unsent)?;
                // Slurm may yet start a job that it has called ended. On a full disk that could not claim it either.
                let barred = SharedFolder::open(&self.folder).and_then(|folder| folder.bar_start());
                barred.unwrap_or_else(|error| disk::is_full(&error)).then(|| self.without_start(end))?
            }
        };
        self.notes.ending = Some(ending.clone());
        self.keep_notes();
        Some(ending)
    }

    /// How Slurm has let go of it, once that is sure.
    pub(super) fn end(&self) -> Option<End> {
        let (heard, has_started) = (self.heard.as_ref()?, matches!(self.glimpse.marker, StartMarker::Claimed(_)));
        let end = match self.status() {
            Some(Status::EndedBySlurm(verdict)) => End::BySlurm(verdict),
            Some(Status::Ended(name)) => End::Named(name),
            // Slurm has requeued it, though it was told not to. A second start finds the marker, and runs nothing.
            Some(Status::Pending) if has_started => End::BySlurm(ExternalCause::Preempted),
            Some(_) => return None,
            None if has_started => self.verdict_in_folder().map_or(End::Forgotten, End::BySlurm),
            None => End::Forgotten,
        };
        let is_plain = !has_started && !matches!(end, End::Forgotten | End::BySlurm(ExternalCause::Preempted));
        let sure_at = match () {
            () if self.glimpse.is_complete => self.stirred_at,
            () if is_plain => heard.since,
            () => self.stirred_at.max(heard.since) + PATIENCE,
        };
        (heard.asked_at >= sure_at).then_some(end)
    }

    fn without_record(&self, end: End) -> Ending {
        let summary = match end {
            // Its folder is gone, and only Slurm can say that it has not started.
            _ if self.claim().is_none() && self.status() == Some(Status::Pending) => return Ending::Withdrawn,
            End::BySlurm(verdict) => return Ending::External(Backend::Slurm.ending(verdict)),
            End::Named(name) => {
                format!("its supervisor left no exit record, and Slurm says {name}{}", self.last_words())
            }
            End::Forgotten => "its supervisor left no exit record, and Slurm no longer knows the job".to_owned(),
        };
        Ending::Lost { summary }
    }

    fn without_start(&mut self, end: End) -> Ending {
        let summary = match (end, self.last_words()) {
            (End::Forgotten, _) if self.drops + 1 >= MAX_DROPS => {
                format!("sbatch has taken it {MAX_DROPS} times, and each time squeue has lost it before its start")
            }
            (End::BySlurm(ExternalCause::Preempted | ExternalCause::NodeFailure) | End::Forgotten, words)
                if words.is_empty() =>
            {
                tracing::warn!("Slurm has dropped attempt {} before it started, so its job goes back in line", self.id);
                self.drops += u8::from(matches!(end, End::Forgotten));
                return Ending::Withdrawn;
            }
            (End::BySlurm(verdict), _) => return Ending::External(Backend::Slurm.ending(verdict)),
            (End::Named("DEADLINE"), _) => "Slurm could not start it in time for its deadline".to_owned(),
            (_, words) if words.is_empty() => format!(
                "Slurm could not launch it; do the compute nodes have {}, with room? If not, set [slurm] work_dir",
                self.folder.ancestors().nth(2).unwrap_or(&self.folder).display()
            ),
            (_, words) => format!("its supervisor could not start on the compute node{words}"),
        };
        Ending::Unstartable { cause: FailureKind::ExternalLaunch, summary }
    }

    fn amended(&self, mut ending: Ending, end: Option<End>) -> Ending {
        let verdict = match (doubt(&ending), end) {
            (Doubt::None, _) => None,
            (Doubt::Grave, Some(End::BySlurm(verdict))) => Some(verdict),
            _ if self.glimpse.is_preempted => Some(ExternalCause::Preempted),
            _ => self.row().filter(|row| row.is_preempted).map(|_| ExternalCause::Preempted),
        };
        if let (Ending::Exited(exit), Some(verdict)) = (&mut ending, verdict) {
            exit.stop = Some(StopCause::External(Backend::Slurm.ending(verdict)));
        }
        ending
    }

    /// What is left to go by when the controller has forgotten a job, on a cluster without accounting.
    fn verdict_in_folder(&self) -> Option<ExternalCause> {
        if self.glimpse.is_preempted {
            return Some(ExternalCause::Preempted);
        }
        // Our own request to save before a preemption is logged as a cancel, and only a whole folder rules that out.
        status::logged_verdict(&self.output())
            .filter(|&verdict| verdict != ExternalCause::Cancelled || self.glimpse.is_complete)
    }

    fn output(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(self.folder.join(OUTPUT)).unwrap_or_default()).into_owned()
    }

    /// The last line that the batch script or Slurm has printed, after a colon.
    fn last_words(&self) -> String {
        let output = self.output();
        output.lines().rfind(|line| !line.trim().is_empty()).map(|line| format!(": {line:.300}")).unwrap_or_default()
    }
}

pub(super) fn doubt(ending: &Ending) -> Doubt {
    let Ending::Exited(exit) = ending else { return Doubt::None };
    let is_killed = exit.status.code() == ExitStatus::Signal(Signal::KILL.0).code() && !exit.oom_killed;
    match exit.stop {
        Some(StopCause::Request) => Doubt::Grave,
        None if is_killed => Doubt::Grave,
        // Slurm gives its notice to the job's steps, and a trainer may answer it by saving and exiting 0.
        Some(StopCause::External(_)) | None => Doubt::Slight,
        _ => Doubt::None,
    }
}
