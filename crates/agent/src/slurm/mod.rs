//! Running attempts through Slurm, on a thread of its own, since a shared filesystem may hang.
//!
//! An attempt comes here once it has prepared and been granted. Two loops then look after all of them: this one watches
//! their folders, and the [`clerk`] speaks to Slurm. Each [`Case`] makes up its mind from what the two have found.

mod case;
mod clerk;
mod commands;
mod needs;
mod reasons;
mod refusal;
mod request;
mod script;
mod status;
mod trial;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::io;
use std::time::{Duration, Instant};

use case::Case;
pub(crate) use case::Sighting;
use clerk::Clerk;
use tokio::sync::{Notify, mpsc, watch};
use trainyard_model::job::Ending;
use trainyard_model::{AttemptId, JobId};

use crate::{Event, Events, WorkDir};

/// The pause between two looks at the folders: this for each, and a second at least.
const PER_FOLDER: Duration = Duration::from_millis(10);
const LEAST_PAUSE: Duration = Duration::from_secs(1);

/// `[slurm]`.
#[derive(Clone, Debug)]
pub struct Settings {
    pub sbatch: Vec<String>,
    pub max_pending: usize,
}

/// The way to that thread. It answers with [`Event::Sighted`], and lets go of an attempt with its ending.
pub(crate) struct Slurm(mpsc::UnboundedSender<Order>);

enum Order {
    Follow(AttemptId),
    Stop(AttemptId),
}

impl Slurm {
    pub(crate) fn start(
        work_dir: WorkDir,
        settings: watch::Receiver<crate::Settings>,
        events: Events,
    ) -> io::Result<Self> {
        let (sender, orders) = mpsc::unbounded_channel();
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        std::thread::Builder::new().spawn(move || {
            let desk =
                Desk { cases: RefCell::default(), drops: RefCell::default(), news: Notify::new(), work_dir, events };
            runtime.block_on(async {
                tokio::select! {
                    () = desk.watch(orders, &settings) => {}
                    () = Clerk::new(&desk).work() => {}
                }
            });
        })?;
        Ok(Self(sender))
    }

    /// Submits it, unless its folder says that this may have been done.
    pub(crate) fn follow(&self, id: AttemptId) {
        let _ = self.0.send(Order::Follow(id));
    }

    pub(crate) fn stop(&self, id: AttemptId) {
        let _ = self.0.send(Order::Stop(id));
    }
}

/// What the two loops share.
struct Desk {
    cases: RefCell<BTreeMap<AttemptId, Case>>,
    /// Of the jobs that Slurm has dropped, and that have not started since: how often.
    drops: RefCell<BTreeMap<JobId, u8>>,
    /// There may be work for the clerk.
    news: Notify,
    work_dir: WorkDir,
    events: Events,
}

impl Desk {
    async fn watch(&self, mut orders: mpsc::UnboundedReceiver<Order>, settings: &watch::Receiver<crate::Settings>) {
        let mut next_look = Instant::now();
        loop {
            let count = u32::try_from(self.cases.borrow().len()).unwrap_or(u32::MAX);
            tokio::select! {
                order = orders.recv() => match order {
                    Some(Order::Follow(id)) => {
                        let options = settings.borrow().slurm.sbatch.clone();
                        let mut case = Case::open(id, self.work_dir.attempt(id), &options);
                        case.drops = case.job().and_then(|job| self.drops.borrow_mut().remove(&job)).unwrap_or(0);
                        self.cases.borrow_mut().insert(id, case);
                        self.change(id, Case::look);
                    }
                    Some(Order::Stop(id)) => self.change(id, Case::stop),
                    None => return,
                },
                () = tokio::time::sleep_until(next_look.into()), if count > 0 => {
                    self.change_all(Case::look);
                    next_look = Instant::now() + LEAST_PAUSE.max(PER_FOLDER * count);
                }
            }
            self.news.notify_one();
        }
    }

    /// Every change of a case passes through here, and is told to the agent if it shows.
    fn change(&self, id: AttemptId, change: impl FnOnce(&mut Case)) {
        let mut cases = self.cases.borrow_mut();
        let Some(case) = cases.get_mut(&id) else { return };
        change(case);
        if let Some(sighting) = case.news() {
            if let (Some(Ending::Withdrawn), Some(job), 1..) = (&sighting.ending, case.job(), case.drops) {
                self.drops.borrow_mut().insert(job, case.drops);
            }
            if sighting.ending.is_some() {
                cases.remove(&id);
            }
            let _ = self.events.send(Event::Sighted(id, sighting.into()));
        }
    }

    fn change_all(&self, mut change: impl FnMut(&mut Case)) {
        for id in self.those(|_| true) {
            self.change(id, &mut change);
        }
    }

    fn those(&self, is_wanted: impl Fn(&Case) -> bool) -> Vec<AttemptId> {
        self.cases.borrow().iter().filter(|(_, case)| is_wanted(case)).map(|(&id, _)| id).collect()
    }
}
