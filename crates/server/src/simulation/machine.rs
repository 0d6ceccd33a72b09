//! A host: its attempt folders, and what of them a power loss leaves. To the real reconciler it is its surroundings.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::io;
use std::rc::Rc;

use trainyard_agent::attempts::{Place, Surroundings, Wait};
use trainyard_model::job::{Ending, Start};
use trainyard_model::reading::Reading;
use trainyard_model::sync::{Assignment, AttemptReport};
use trainyard_model::{AttemptId, BootId, Signal};
use trainyard_supervisor::process::Identity;
use trainyard_supervisor::{Claim, Condition, Notice, Preparing};

use super::agenda::{self, Step, one_in};
use super::supervisor::Supervisor;
use super::witness::Witness;

pub(super) struct Machine {
    pub(super) number: usize,
    pub(super) boots: u32,
    pub(super) folders: BTreeMap<AttemptId, Folder>,
    settled: BTreeMap<AttemptId, Folder>,
    pub(super) supervisors: BTreeMap<i32, Supervisor>,
    pub(super) last_pid: i32,
    /// The run of its agent, if it has one, and the events that wait for that.
    pub(super) agent: Option<(u32, VecDeque<News>)>,
    /// The agent's threads that wait for a folder's lock, and its readers that wait for a supervisor's end.
    waiters: BTreeSet<AttemptId>,
    readers: BTreeSet<AttemptId>,
    pub(super) witness: Rc<RefCell<Witness>>,
}

#[derive(Default)]
pub(super) struct Folder {
    pub(super) assignment: Option<Assignment>,
    /// The pid that has it.
    pub(super) lock: Option<i32>,
    pub(super) preparing: Option<Preparing>,
    pub(super) marker: Marker,
    pub(super) record: Option<Ending>,
    pub(super) is_synced: bool,
}

#[derive(Default, PartialEq)]
pub(super) enum Marker {
    #[default]
    Absent,
    /// After a power loss.
    Empty,
    Written(Box<Claim>),
}

/// The agent's events.
#[derive(Clone, Debug)]
pub(super) enum News {
    Notice(AttemptId, Notice),
    WatchEnded(AttemptId),
    Lost(AttemptId),
    Accounted(AttemptId),
    Fetched(Box<Assignment>),
}

/// What happens on a machine in its own time. Those with a run are that agent's doing, and end with it.
#[derive(Clone, Debug)]
pub(super) enum Move {
    /// By its pid, and how many moves it has been given.
    Supervisor(i32, u32),
    Tell(u32, News),
    Bury(u32, AttemptId),
}

impl Machine {
    pub(super) fn new(number: usize, witness: Rc<RefCell<Witness>>) -> Self {
        let (folders, settled, supervisors, waiters, readers) = Default::default();
        Self { number, boots: 0, folders, settled, supervisors, last_pid: 0, agent: None, waiters, readers, witness }
    }

    pub(super) fn boot_id(&self) -> BootId {
        BootId(self.boots.to_string())
    }

    pub(super) fn run(&self) -> Option<u32> {
        self.agent.as_ref().map(|&(run, _)| run)
    }

    pub(super) fn make(&mut self, made: Move) {
        match made {
            Move::Supervisor(pid, turn) => self.supervise(pid, turn),
            Move::Tell(run, news) => self.tell(run, news),
            Move::Bury(run, id) if self.run() == Some(run) => {
                self.witness.borrow_mut().processes_end(id);
                self.tell_soon(News::Lost(id));
            }
            Move::Bury(..) => {}
        }
        self.release_waiters();
    }

    pub(super) fn tell(&mut self, run: u32, news: News) {
        if let Some((_, events)) = self.agent.as_mut().filter(|(current, _)| *current == run) {
            events.push_back(news);
            agenda::soon(Step::Attend(self.number, run));
        }
    }

    pub(super) fn tell_soon(&self, news: News) {
        self.run().inspect(|&run| agenda::soon(Step::Machine(self.number, Move::Tell(run, news))));
    }

    pub(super) fn release_waiters(&mut self) {
        let is_free = |id: &AttemptId| self.folders.get(id).is_none_or(|folder| folder.lock.is_none());
        let mut news: Vec<_> = self.waiters.extract_if(.., is_free).map(News::WatchEnded).collect();
        let is_over = |id: &AttemptId| !self.supervisors.values().any(|it| it.attempt == *id && it.has_claimed());
        news.extend(self.readers.extract_if(.., is_over).map(News::Accounted));
        news.into_iter().for_each(|news| self.tell_soon(news));
    }

    pub(super) fn lose_agent(&mut self) {
        (self.agent, self.waiters, self.readers) = Default::default();
    }

    /// Of a folder that was not synced any part may be gone, and a move to the settled ones may be undone.
    pub(super) fn lose_power(&mut self) {
        self.boots += 1;
        self.supervisors.clear();
        self.witness.borrow_mut().power_fails(self.number);
        self.folders.extend(self.settled.extract_if(.., |_, _| one_in(8)));
        self.folders.retain(|_, folder| folder.is_synced || !one_in(3));
        for folder in self.folders.values_mut() {
            folder.lock = None;
            if !folder.is_synced {
                folder.assignment.take_if(|_| one_in(3));
                folder.record.take_if(|_| one_in(2));
                folder.marker = match std::mem::take(&mut folder.marker) {
                    _ if one_in(3) => Marker::Absent,
                    Marker::Written(_) if one_in(2) => Marker::Empty,
                    marker => marker,
                };
            }
        }
    }
}

#[derive(Clone)]
pub(super) struct Shared(pub(super) Rc<RefCell<Machine>>);

impl Surroundings for Shared {
    fn unsettled(&self) -> io::Result<Vec<AttemptId>> {
        Ok(self.0.borrow().folders.keys().copied().collect())
    }

    fn inspect(&self, id: AttemptId) -> io::Result<Option<Condition>> {
        Ok(self.0.borrow().folders.get(&id).map(|Folder { lock, preparing, marker, record, .. }| {
            let claim = if let Marker::Written(claim) = marker { Some(Claim::clone(claim)) } else { None };
            match record.clone() {
                Some(ending) => Condition::Ended(claim, ending),
                None if *marker == Marker::Absent => {
                    lock.and(preparing.clone()).map_or(Condition::Unclaimed, Condition::Preparing)
                }
                None if lock.is_some() => Condition::Supervised(claim),
                None => Condition::Abandoned(claim),
            }
        }))
    }

    fn assignment(&self, id: AttemptId) -> Option<Assignment> {
        self.0.borrow().folders.get(&id)?.assignment.clone()
    }

    fn last_reading(&self, _: AttemptId) -> Reading {
        Reading::default()
    }

    fn grant(&mut self, assignment: &mut Assignment) -> io::Result<()> {
        let mut machine = self.0.borrow_mut();
        let folder = machine.folders.get_mut(&assignment.id).ok_or(io::ErrorKind::NotFound)?;
        folder.assignment = Some(assignment.clone());
        Ok(())
    }

    fn withdraw(&mut self, id: AttemptId) -> io::Result<bool> {
        let is_untouched = |_: &_, folder: &mut Folder| folder.lock.is_none() && folder.marker == Marker::Absent;
        Ok(self.0.borrow_mut().folders.extract_if(id..=id, is_untouched).count() > 0)
    }

    fn retire(&mut self, id: AttemptId, _: Option<&Ending>, _: Option<Place>) {
        let machine = &mut *self.0.borrow_mut();
        machine.settled.extend(machine.folders.remove(&id).map(|folder| (id, Folder { assignment: None, ..folder })));
    }

    fn revive(&mut self, id: AttemptId) -> bool {
        let machine = &mut *self.0.borrow_mut();
        machine.settled.remove(&id).map(|folder| machine.folders.insert(id, folder)).is_some()
    }

    fn signal(&mut self, supervisor: &Identity, signal: Signal) {
        self.0.borrow_mut().signal(supervisor.pid, signal);
    }

    fn wait(&mut self, id: AttemptId, wait: Wait) -> io::Result<()> {
        let mut machine = self.0.borrow_mut();
        let (number, run) = (machine.number, machine.run().unwrap());
        match wait {
            Wait::Pause(pause) => {
                agenda::after(pause * 5, Step::Machine(number, Move::Tell(run, News::WatchEnded(id))));
            }
            Wait::Supervisor => drop(machine.waiters.insert(id)),
            Wait::Survivors(_) => agenda::soon(Step::Machine(number, Move::Bury(run, id))),
        }
        Ok(())
    }

    fn skip_hashes(&mut self, _: AttemptId) {}

    /// Its end may be on its way already.
    fn abort_fetch(&mut self, _: AttemptId) {}

    fn begin_reading(&mut self, _: AttemptId, _: Option<Start>) -> io::Result<()> {
        Ok(())
    }

    fn conclude_reading(&mut self, report: &AttemptReport) {
        let mut machine = self.0.borrow_mut();
        machine.readers.insert(report.id);
        machine.release_waiters();
    }

    fn is_cluster(&self) -> bool {
        false
    }

    fn tell_cluster(&mut self, _: AttemptId, _: bool, _: bool) {
        unreachable!("it is no cluster")
    }
}
