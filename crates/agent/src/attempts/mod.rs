//! The attempts that this node has taken on.

mod attempt;

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;
use std::time::Duration;

use attempt::{Attempt, History, Place, Reader, Surroundings};
use tokio::task::AbortHandle;
use trainyard_model::job::Ending;
use trainyard_model::sync::{Assignment, AttemptReport, Preparation};
use trainyard_model::{AttemptId, Remark, Signal};
use trainyard_supervisor::{Condition, Folder, Notice, outputs};

use crate::gpus::Tenant;
use crate::reading::{self, CardSample, Message};
use crate::slurm::{Sighting, Slurm};
use crate::{Events, WorkDir};

pub(crate) struct Attempts {
    all: BTreeMap<AttemptId, Attempt>,
    surroundings: Surroundings,
}

impl Attempts {
    pub(crate) fn found_in(work_dir: WorkDir, slurm: Option<Slurm>, events: Events) -> io::Result<Self> {
        let mut attempts = Self { all: BTreeMap::new(), surroundings: Surroundings { work_dir, slurm, events } };
        for id in attempts.surroundings.work_dir.unsettled()? {
            let folder = attempts.surroundings.folder(id);
            let assignment = folder.as_ref().ok().and_then(|folder| folder.assignment().ok());
            let is_slurms = attempts.surroundings.slurm.is_some() && assignment.as_ref().is_none_or(|it| it.is_granted);
            let history = match folder.as_ref().ok().filter(|_| !is_slurms).map(Folder::inspect) {
                // Only the server can tell whether a folder without a marker is of this boot, and may still start.
                Some(Ok(Condition::Unclaimed)) => continue,
                Some(Ok(Condition::Preparing(_))) => History::Launched,
                _ => History::MayHaveRun,
            };
            let reading = reading::snapshot(&attempts.surroundings.work_dir.attempt(id)).into();
            attempts.change(id, |it| {
                assignment.iter().for_each(|assignment| it.note_assignment(assignment));
                // The last agent may have died between writing a grant and waking the supervisor, so it asks again.
                (it.report.reading, it.history, it.is_granted) = (reading, history, is_slurms);
            });
        }
        Ok(attempts)
    }

    /// Whether this node has the attempt. One that was settled is brought back: a database that was restored from a
    /// copy may ask for it again, and must get its result, not a second run.
    pub(crate) fn recall(&mut self, id: AttemptId) -> bool {
        let work_dir = &self.surroundings.work_dir;
        if !self.all.contains_key(&id) && std::fs::rename(work_dir.settled(id), work_dir.attempt(id)).is_ok() {
            self.change(id, |attempt| attempt.history = History::MayHaveRun);
        }
        self.all.contains_key(&id)
    }

    pub(crate) fn is_live(&self, id: AttemptId) -> bool {
        self.all.get(&id).is_some_and(|attempt| attempt.report.ending.is_none())
    }

    pub(crate) fn reports(&self) -> Vec<AttemptReport> {
        self.all.values().map(|attempt| attempt.report.clone()).collect()
    }

    pub(crate) fn tenants(&self) -> BTreeMap<AttemptId, Tenant> {
        let tenant = |Attempt { report, booking, .. }: &Attempt| {
            let (job, share) = booking.unzip();
            (
                report.id,
                Tenant { job, supervisor: report.supervisor_pid, gpus: report.gpus.clone(), share: share.flatten() },
            )
        };
        self.all.values().filter(|attempt| attempt.report.ending.is_none()).map(tenant).collect()
    }

    pub(crate) fn output_dirs(&self) -> Vec<PathBuf> {
        self.all.values().filter_map(|attempt| attempt.place.as_ref()).map(|place| place.output_dir.clone()).collect()
    }

    pub(crate) fn begin_fetching(&mut self, assignment: &Assignment, task: AbortHandle) {
        self.change(assignment.id, |attempt| {
            attempt.note_assignment(assignment);
            attempt.fetch = Some(task);
        });
        self.note_fetching(assignment.id, Remark::new("preparing", "fetching what it needs"));
    }

    pub(crate) fn note_fetching(&mut self, id: AttemptId, news: Remark) {
        if let Some(attempt) = self.all.get_mut(&id).filter(|attempt| attempt.fetch.is_some()) {
            attempt.report.preparation = Some(Preparation::Busy(news));
        }
    }

    /// Says whether the attempt is to go on.
    pub(crate) fn end_fetching(&mut self, id: AttemptId) -> bool {
        self.all.get_mut(&id).and_then(|attempt| attempt.fetch.take()).is_some()
    }

    pub(crate) fn awaits_grant(&self, id: AttemptId) -> bool {
        self.is_live(id) && self.all.get(&id).is_some_and(|it| it.report.preparation == Some(Preparation::Ready))
    }

    /// One whose cards are not usable is handed back.
    pub(crate) fn grant(&mut self, mut assignment: Assignment, is_usable: bool) {
        let id = assignment.id;
        let write = |folder: Folder| {
            assignment.local.inputs = folder.assignment()?.local.inputs;
            folder.replace_assignment(&assignment)
        };
        let is_written = is_usable && self.surroundings.folder(id).and_then(write).is_ok();
        self.change(id, |attempt| {
            assignment.is_granted = is_written || !assignment.local.is_for_slurm;
            attempt.note_assignment(&assignment);
            attempt.report.stop_ordered |= !is_written;
            if let Some(supervisor) = &attempt.supervisor {
                supervisor.signal(Signal::USR1);
            }
        });
    }

    /// One that was not launched is handed back.
    pub(crate) fn take_on(&mut self, assignment: &Assignment, launched: bool) {
        let attempt = self.all.entry(assignment.id).or_insert_with(|| Attempt::new(assignment.id));
        attempt.note_assignment(assignment);
        if launched && !assignment.is_slurms() {
            (attempt.history, attempt.watched) = (History::Launched, true);
        } else {
            attempt.is_granted &= launched;
            attempt.look(&self.surroundings);
        }
    }

    pub(crate) fn note_sighting(
        &mut self,
        id: AttemptId,
        Sighting { job, delay, start, winding_down, ending }: Sighting,
    ) {
        if self.is_live(id) {
            self.change(id, |Attempt { report, .. }| {
                (report.slurm, report.delay, report.start) = (job, delay, start);
                (report.winding_down, report.ending) = (winding_down, ending);
            });
        }
    }

    pub(crate) fn stop(&mut self, id: AttemptId) {
        self.recall(id);
        self.change(id, |attempt| attempt.report.stop_ordered = true);
    }

    pub(crate) fn account_for(&mut self, id: AttemptId) {
        self.recall(id);
        self.change(id, |attempt| attempt.history = History::MayHaveRun);
    }

    pub(crate) fn note(&mut self, id: AttemptId, notice: &Notice) {
        let Some(attempt) = self.all.get_mut(&id) else { return };
        if *notice != Notice::Preparing {
            attempt.history = History::MayHaveRun;
        }
        match *notice {
            Notice::WindingDown => attempt.report.winding_down = true,
            Notice::DroppingOutput(dropping) => attempt.report.dropping_output = dropping,
            Notice::Preparing | Notice::Started | Notice::Ended | Notice::Declined(_) => {
                attempt.look(&self.surroundings);
            }
        }
    }

    pub(crate) fn watch_ended(&mut self, id: AttemptId) {
        if self.all.contains_key(&id) {
            self.change(id, |attempt| attempt.watched = false);
        }
    }

    pub(crate) fn lose(&mut self, id: AttemptId, summary: &str) {
        if self.is_live(id) {
            tracing::warn!("attempt {id} is lost: {summary}");
            self.change(id, |attempt| attempt.report.ending = Some(Ending::Lost { summary: summary.to_owned() }));
        }
    }

    pub(crate) fn update(&mut self, id: AttemptId, change: impl FnOnce(&mut AttemptReport)) {
        if let Some(attempt) = self.all.get_mut(&id) {
            change(&mut attempt.report);
        }
    }

    pub(crate) fn sample_cards(&self, samples: impl Fn(AttemptId) -> Vec<CardSample>, idle_after: Duration) {
        for (&id, attempt) in &self.all {
            if let (Reader::Following(reader), samples) = (&attempt.reader, samples(id))
                && !samples.is_empty()
            {
                let _ = reader.send(Message::Cards(samples, idle_after));
            }
        }
    }

    pub(crate) fn settle_if_over(&mut self, id: AttemptId) {
        if self.all.get(&id).is_some_and(|attempt| attempt.report.account.is_some()) {
            self.settle(id);
        }
    }

    pub(crate) fn settle(&mut self, id: AttemptId) {
        let (ending, place) = self.all.remove(&id).map(|it| (it.report.ending, it.place)).unwrap_or_default();
        if let (Some(Ending::Withdrawn | Ending::CalledOff), Some(Place { owner, output_dir, is_new: true })) =
            (&ending, place)
        {
            tokio::task::spawn_blocking(move || outputs::discard_work(&owner, &output_dir));
        }
        if ending == Some(Ending::Withdrawn) && self.surroundings.slurm.is_some() {
            let _ = std::fs::remove_dir_all(self.surroundings.work_dir.attempt(id));
        }
        let to = self.surroundings.work_dir.settled(id);
        let _ = std::fs::remove_file(outputs::metrics_file(&self.surroundings.work_dir.outputs, id));
        let inputs = outputs::inputs_folder(&self.surroundings.work_dir.outputs, id);
        if inputs.exists() {
            tokio::task::spawn_blocking(|| std::fs::remove_dir_all(inputs));
        }
        // A folder that stays behind is reported again after a restart, and settled again.
        let _ = self.surroundings.folder(id).and_then(|folder| folder.retire(&to));
    }

    fn change(&mut self, id: AttemptId, change: impl FnOnce(&mut Attempt)) {
        let attempt = self.all.entry(id).or_insert_with(|| Attempt::new(id));
        change(attempt);
        attempt.look(&self.surroundings);
    }
}
