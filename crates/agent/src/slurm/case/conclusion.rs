//! When an attempt is over, and how. Its exit record is believed first, and Slurm where there is none or it leaves a doubt.

use std::time::Duration;

use trainyard_model::Signal;
use trainyard_model::job::{Ending, Exit, ExitStatus, StopCause};
use trainyard_model::slurm::Verdict;
use trainyard_supervisor::{Folder, Race, batch};

use super::{Case, Sending};
use crate::slurm::request::OUTPUT;
use crate::slurm::status::Status;

/// Without a record, an attempt is over only when its pulse has stood still for so long after Slurm has said so. The
/// record may be on its way, a node that the controller has given up may run on, and a preempted job may be requeued.
pub(super) const PATIENCE: Duration = batch::PULSE.saturating_mul(10);

#[derive(Clone, Copy)]
pub(super) enum End {
    BySlurm(Verdict),
    Named(&'static str),
    Forgotten,
}

impl Case {
    pub(super) fn conclude(&mut self) -> Option<Ending> {
        let needs_slurm = |ending: &Ending| matches!(ending, Ending::Exited(exit) if self.stopped_at.is_none() && is_in_question(exit));
        let ending = match (&self.glimpse.race, &self.glimpse.ending) {
            (_, Some(ending)) if self.glimpse.is_whole && !needs_slurm(ending) => return Some(ending.clone()),
            (Race::Claimed(_), record) => {
                let end = self.end()?;
                record.clone().map_or_else(|| self.without_record(end), |ending| amended(ending, end))
            }
            (Race::Barred, _) => {
                let is_gone = self.heard.is_some() && self.status().is_none_or(Status::is_over);
                (is_gone || self.notes.sending == Sending::Unsent).then_some(Ending::Withdrawn)?
            }
            (Race::Open, _) => {
                let end = self.end().filter(|_| self.notes.sending != Sending::Unsent)?;
                // Slurm may yet start a job that it has called ended.
                Folder::open(&self.folder).and_then(|folder| folder.bar()).ok()?.then(|| self.without_start(end))?
            }
        };
        self.notes.ending = Some(ending.clone());
        self.keep_notes();
        Some(ending)
    }

    /// How Slurm has let go of it, once that is sure.
    pub(super) fn end(&self) -> Option<End> {
        let (heard, has_started) = (self.heard.as_ref()?, matches!(self.glimpse.race, Race::Claimed(_)));
        let end = match self.status() {
            Some(Status::EndedBySlurm(verdict)) => End::BySlurm(verdict),
            Some(Status::Ended(name)) => End::Named(name),
            // Slurm has requeued it, though it was told not to. A second start finds the marker, and runs nothing.
            Some(Status::Pending) if has_started => End::BySlurm(Verdict::Preempted),
            Some(_) => return None,
            None => End::Forgotten,
        };
        let is_plain = !has_started && !matches!(end, End::Forgotten | End::BySlurm(Verdict::Preempted));
        let sure_at = match () {
            () if self.glimpse.is_whole => self.stirred_at,
            () if is_plain => heard.since,
            () => self.stirred_at.max(heard.since) + PATIENCE,
        };
        (heard.asked_at >= sure_at).then_some(end)
    }

    fn without_record(&self, end: End) -> Ending {
        let summary = match end {
            End::BySlurm(verdict) => return Ending::Slurm { verdict },
            End::Named(name) => {
                format!("its supervisor left no exit record, and Slurm says {name}{}", self.last_words())
            }
            End::Forgotten => "its supervisor left no exit record, and Slurm no longer knows the job".to_owned(),
        };
        Ending::Lost { summary }
    }

    fn without_start(&self, end: End) -> Ending {
        let summary = match (end, self.last_words()) {
            (End::BySlurm(Verdict::Preempted | Verdict::NodeFailure) | End::Forgotten, words) if words.is_empty() => {
                tracing::warn!("Slurm has dropped attempt {} before it started, so its job goes back in line", self.id);
                return Ending::Withdrawn;
            }
            (End::BySlurm(verdict), _) => return Ending::Slurm { verdict },
            (End::Named("DEADLINE"), _) => "Slurm could not start it in time for its deadline".to_owned(),
            (_, words) if words.is_empty() => format!(
                "Slurm could not launch it; do the compute nodes have {}? If not, set [slurm] work_dir",
                self.folder.ancestors().nth(2).unwrap_or(&self.folder).display()
            ),
            (_, words) => format!("its supervisor could not start on the compute node{words}"),
        };
        Ending::Unstartable { cause: "slurm".to_owned(), summary }
    }

    /// The last line that the batch script or Slurm has printed, after a colon.
    fn last_words(&self) -> String {
        let output = std::fs::read(self.folder.join(OUTPUT)).unwrap_or_default();
        let output = String::from_utf8_lossy(&output);
        output.lines().rfind(|line| !line.trim().is_empty()).map(|line| format!(": {line:.300}")).unwrap_or_default()
    }
}

/// Whether Slurm may know better why it ended so.
fn is_in_question(exit: &Exit) -> bool {
    let is_killed = exit.status.code() == ExitStatus::Signal(Signal::KILL.0).code();
    exit.stop.map_or(is_killed && !exit.oom_killed, |stop| stop == StopCause::Request)
}

fn amended(mut ending: Ending, end: End) -> Ending {
    if let (Ending::Exited(exit), End::BySlurm(verdict)) = (&mut ending, end)
        && is_in_question(exit)
    {
        exit.stop = Some(StopCause::Slurm(verdict));
    }
    ending
}
