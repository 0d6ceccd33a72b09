//! The reconciler: it holds the attempts that this node has taken on against their folders and the server's orders.

mod attempt;
mod surroundings;

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;

use attempt::{Attempt, History};
pub use surroundings::{Place, Surroundings, Wait};
use trainyard_model::job::Ending;
use trainyard_model::sync::{Assignment, AttemptReport, Orders, Preparation, Revision};
use trainyard_model::{AttemptId, Signal, WaitKind, WaitReason};
use trainyard_supervisor::{Condition, Notice};

use crate::gpus::Tenant;
use crate::slurm::Sighting;

pub struct Attempts<S> {
    all: BTreeMap<AttemptId, Attempt>,
    /// Found without a marker. Only the server can tell whether such a folder is of this boot, and may still start.
    undecided: Vec<AttemptId>,
    /// Of the latest orders.
    revision: Revision,
    pub(crate) surroundings: S,
}

/// What the orders leave to the node, which knows its cards and can start a supervisor.
pub enum Task {
    /// It goes on with [`Attempts::begin_fetching`] or [`Attempts::take_on`].
    Begin(Assignment),
    /// It goes on with [`Attempts::grant`].
    Grant(Assignment),
}

impl<S: Surroundings> Attempts<S> {
    pub fn found_in(surroundings: S) -> io::Result<Self> {
        let mut attempts =
            Self { all: BTreeMap::new(), undecided: Vec::new(), revision: Revision::default(), surroundings };
        for id in attempts.surroundings.unsettled()? {
            let assignment = attempts.surroundings.assignment(id);
            let is_slurms = attempts.surroundings.is_cluster() && assignment.as_ref().is_none_or(|it| it.is_granted);
            let history = match (!is_slurms).then(|| attempts.surroundings.inspect(id).ok()).flatten().flatten() {
                Some(Condition::Unclaimed) => {
                    attempts.undecided.push(id);
                    continue;
                }
                Some(Condition::Preparing(_)) => History::Launched,
                _ => History::MayHaveRun,
            };
            let reading = attempts.surroundings.last_reading(id).into();
            attempts.change(id, |it| {
                assignment.iter().for_each(|assignment| it.note_assignment(assignment));
                // The last agent may have died between writing a grant and waking the supervisor, so it asks again.
                (it.report.reading, it.history, it.is_granted) = (reading, history, is_slurms);
            });
        }
        Ok(attempts)
    }

    /// Not if they are older than the last, as those of a server that has been superseded are.
    pub fn heeds(&self, orders: &Orders) -> bool {
        orders.revision >= self.revision
    }

    /// All but `settled`, which is not on the way to any job's start, and so comes after the tasks.
    pub fn obey(&mut self, orders: &mut Orders) -> Vec<Task> {
        self.revision = orders.revision;
        orders.stop.extend(orders.unprepared.iter().filter(|id| !self.all.contains_key(id)));
        orders.stop.iter().for_each(|&id| self.stop(id));
        for &id in &orders.skip_hashes {
            self.surroundings.skip_hashes(id);
            self.update(id, |report| report.skips_hashes = true);
        }
        orders.missing.iter().for_each(|&id| self.account_for(id));
        // An earlier agent's supervisor may yet take one that is no longer wanted, and must not go unseen.
        for id in std::mem::take(&mut self.undecided) {
            orders.start.iter().all(|assignment| assignment.id != id).then(|| self.change(id, |_| {}));
        }
        let task = |assignment: Assignment| {
            if !self.recall(assignment.id) {
                return Some(Task::Begin(assignment));
            }
            (assignment.is_granted && self.awaits_grant(assignment.id)).then_some(Task::Grant(assignment))
        };
        orders.start.drain(..).filter_map(task).collect()
    }

    /// Whether this node has the attempt. One that was settled is brought back: a database that was restored from a
    /// copy may ask for it again, and must get its result, not a second run.
    fn recall(&mut self, id: AttemptId) -> bool {
        if !self.all.contains_key(&id) && self.surroundings.revive(id) {
            self.change(id, |attempt| attempt.history = History::MayHaveRun);
        }
        self.all.contains_key(&id)
    }

    pub(crate) fn is_live(&self, id: AttemptId) -> bool {
        self.all.get(&id).is_some_and(|attempt| attempt.report.ending.is_none())
    }

    pub fn reports(&self) -> Vec<AttemptReport> {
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

    pub fn begin_fetching(&mut self, assignment: &Assignment) {
        self.change(assignment.id, |attempt| {
            attempt.note_assignment(assignment);
            attempt.is_fetching = true;
        });
        self.note_fetching(assignment.id, WaitReason::new(WaitKind::Preparing, "fetching what it needs"));
    }

    pub(crate) fn note_fetching(&mut self, id: AttemptId, news: WaitReason) {
        if let Some(attempt) = self.all.get_mut(&id).filter(|attempt| attempt.is_fetching) {
            attempt.report.preparation = Some(Preparation::Busy(news));
        }
    }

    /// Says whether the attempt is to go on.
    pub fn end_fetching(&mut self, id: AttemptId) -> bool {
        self.all.get_mut(&id).is_some_and(|attempt| std::mem::take(&mut attempt.is_fetching))
    }

    fn awaits_grant(&self, id: AttemptId) -> bool {
        self.is_live(id) && self.all.get(&id).is_some_and(|it| it.report.preparation == Some(Preparation::Ready))
    }

    /// One whose cards are not usable is handed back.
    pub fn grant(&mut self, mut assignment: Assignment, is_usable: bool) {
        // One that an earlier agent has written stands, since the job may be starting by now.
        let stands = self.surroundings.assignment(assignment.id).is_some_and(|it| it.is_granted);
        let is_written = stands || (is_usable && self.surroundings.grant(&mut assignment).is_ok());
        if let Some(supervisor) = self.all.get(&assignment.id).and_then(|attempt| attempt.supervisor.as_ref()) {
            self.surroundings.signal(supervisor, Signal::USR1);
        }
        self.change(assignment.id, |attempt| {
            assignment.is_granted = is_written || !assignment.local.is_external;
            attempt.note_assignment(&assignment);
            attempt.report.stop_ordered |= !is_written;
        });
    }

    /// One that was not launched is handed back.
    pub fn take_on(&mut self, assignment: &Assignment, launched: bool) {
        let attempt = self.all.entry(assignment.id).or_insert_with(|| Attempt::new(assignment.id));
        attempt.note_assignment(assignment);
        if launched && !(assignment.is_granted && assignment.local.is_external) {
            (attempt.history, attempt.watched) = (History::Launched, true);
        } else {
            attempt.is_granted &= launched;
            attempt.look(&mut self.surroundings);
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

    fn stop(&mut self, id: AttemptId) {
        self.recall(id);
        self.change(id, |attempt| attempt.report.stop_ordered = true);
    }

    fn account_for(&mut self, id: AttemptId) {
        self.recall(id);
        self.change(id, |attempt| attempt.history = History::MayHaveRun);
    }

    pub fn note(&mut self, id: AttemptId, notice: &Notice) {
        let Some(attempt) = self.all.get_mut(&id) else { return };
        if !matches!(notice, Notice::Preparing | Notice::SlowStep(_)) {
            attempt.history = History::MayHaveRun;
        }
        match *notice {
            Notice::SlowStep(ref step) => attempt.report.slow_step.clone_from(step),
            Notice::WindingDown => attempt.report.winding_down = true,
            Notice::DroppingOutput(dropping) => attempt.report.dropping_output = dropping,
            Notice::Preparing | Notice::Started | Notice::Ended | Notice::Idle | Notice::Declined(_) => {
                attempt.look(&mut self.surroundings);
            }
        }
    }

    pub fn watch_ended(&mut self, id: AttemptId) {
        if self.all.contains_key(&id) {
            self.change(id, |attempt| attempt.watched = false);
        }
    }

    pub fn lose(&mut self, id: AttemptId, summary: &str) {
        if self.is_live(id) {
            tracing::warn!("attempt {id} is lost: {summary}");
            self.change(id, |attempt| attempt.report.ending = Some(Ending::Lost { summary: summary.to_owned() }));
        }
    }

    pub fn update(&mut self, id: AttemptId, change: impl FnOnce(&mut AttemptReport)) {
        if let Some(attempt) = self.all.get_mut(&id) {
            change(&mut attempt.report);
        }
    }

    pub(crate) fn settle_if_over(&mut self, id: AttemptId) {
        if self.all.get(&id).is_some_and(|attempt| attempt.report.account.is_some()) {
            self.settle(id);
        }
    }

    pub fn settle(&mut self, id: AttemptId) {
        let (ending, place) = self.all.remove(&id).map(|it| (it.report.ending, it.place)).unwrap_or_default();
        self.surroundings.retire(id, ending.as_ref(), place);
    }

    fn change(&mut self, id: AttemptId, change: impl FnOnce(&mut Attempt)) {
        let attempt = self.all.entry(id).or_insert_with(|| Attempt::new(id));
        change(attempt);
        attempt.look(&mut self.surroundings);
    }
}
