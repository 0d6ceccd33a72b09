//! The real tracker of the Slurm executor, with its thread played by hand, on a simulated login node.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::future::poll_fn;
use std::io;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Instant;

use trainyard_agent::WorkDir;
use trainyard_agent::executor::ExecutorEvent;
use trainyard_agent::executor::slurm::{
    CommandError, Commands, LocalFuture, LoginNode, SlurmProgram, SubmissionNotes, TrackerInbox, track,
};
use trainyard_model::AttemptId;
use trainyard_model::sync::Assignment;
use trainyard_supervisor::slurm::{FolderSnapshot, HEARTBEAT_INTERVAL, StartMarker};

use super::super::machine::{Marker, SimAgentEvent, SimFolder, SimMachine};
use super::super::timeline::{self, Step, one_in};
use super::ClusterStep;

/// It ends with its agent, wherever it has got to.
pub(in crate::simulation) struct TrackerTask {
    future: LocalFuture<'static, ()>,
    waker: Arc<TrackerWaker>,
}

struct TrackerWaker {
    node: usize,
    run: u32,
    /// The task is being polled or is about to be, so a wake-up needs no step of its own.
    is_awake: AtomicBool,
}

impl Wake for TrackerWaker {
    fn wake(self: Arc<Self>) {
        if !self.is_awake.swap(true, Ordering::Relaxed) {
            timeline::soon(Step::PollTracker { node: self.node, run: self.run });
        }
    }
}

impl TrackerTask {
    pub(in crate::simulation) fn start(machine: Rc<RefCell<SimMachine>>, run: u32, inbox: TrackerInbox) -> Self {
        let node = machine.borrow().number;
        let work_dir = WorkDir::at(Path::new("/shared"));
        let login_node = SimLoginNode { machine, node, run, work_dir, alarms: RefCell::default() };
        let waker = Arc::new(TrackerWaker { node, run, is_awake: AtomicBool::new(false) });
        Arc::clone(&waker).wake();
        Self { future: Box::pin(track(Rc::new(login_node), inbox)), waker }
    }

    pub(in crate::simulation) fn poll(&mut self) {
        // The tracker's first loop wakes its second, which the same poll reaches.
        self.waker.is_awake.store(true, Ordering::Relaxed);
        let waker = Waker::from(Arc::clone(&self.waker));
        assert!(self.future.as_mut().poll(&mut Context::from_waker(&waker)).is_pending());
        self.waker.is_awake.store(false, Ordering::Relaxed);
    }
}

struct SimLoginNode {
    machine: Rc<RefCell<SimMachine>>,
    node: usize,
    run: u32,
    work_dir: WorkDir,
    /// The times for which a poll has been scheduled.
    alarms: RefCell<BTreeSet<Instant>>,
}

impl SimLoginNode {
    fn with_folder<T>(&self, id: AttemptId, visit: impl FnOnce(&mut SimFolder) -> T) -> io::Result<T> {
        Ok(visit(self.machine.borrow_mut().folders.get_mut(&id).ok_or(io::ErrorKind::NotFound)?))
    }
}

/// The shared filesystem fails now and then.
fn flaky_filesystem() -> io::Result<()> {
    if one_in(50) { Err(io::ErrorKind::StaleNetworkFileHandle.into()) } else { Ok(()) }
}

impl Commands for SimLoginNode {
    fn run(&self, program: SlurmProgram, arguments: Vec<String>) -> LocalFuture<'_, Result<String, CommandError>> {
        let mut machine = self.machine.borrow_mut();
        machine.cluster().calls_made += 1;
        let call = machine.cluster().calls_made;
        machine.in_cluster_after(timeline::delay(), ClusterStep::Execute { run: self.run, call, program, arguments });
        Box::pin(poll_fn(move |_| {
            self.machine.borrow_mut().cluster().answers.remove(&call).map_or(Poll::Pending, Poll::Ready)
        }))
    }
}

impl LoginNode for SimLoginNode {
    fn now(&self) -> Instant {
        timeline::steady()
    }

    fn sleep_until(&self, deadline: Instant) -> LocalFuture<'_, ()> {
        Box::pin(poll_fn(move |_| {
            if deadline <= self.now() {
                return Poll::Ready(());
            }
            if self.alarms.borrow_mut().insert(deadline) {
                timeline::after(deadline - self.now(), Step::PollTracker { node: self.node, run: self.run });
            }
            Poll::Pending
        }))
    }

    fn work_dir(&self) -> &WorkDir {
        &self.work_dir
    }

    fn assignment(&self, id: AttemptId) -> io::Result<Assignment> {
        Ok(self.with_folder(id, |folder| folder.assignment.clone())?.ok_or(io::ErrorKind::NotFound)?)
    }

    fn read_notes(&self, id: AttemptId) -> io::Result<Option<SubmissionNotes>> {
        self.with_folder(id, |folder| folder.shared.notes.clone())
    }

    fn write_notes(&self, id: AttemptId, notes: &SubmissionNotes) -> io::Result<()> {
        flaky_filesystem()?;
        self.with_folder(id, |folder| {
            folder.shared.notes = Some(notes.clone());
            folder.is_synced = true;
        })
    }

    fn snapshot(&self, id: AttemptId) -> io::Result<FolderSnapshot> {
        flaky_filesystem()?;
        let is_beating = self.machine.borrow_mut().cluster().has_heartbeat(id);
        let beats = timeline::now().as_secs() / HEARTBEAT_INTERVAL.as_secs();
        self.with_folder(id, |folder| {
            if is_beating {
                folder.shared.heartbeat = beats;
            }
            let start_record = match &folder.marker {
                Marker::Absent => return FolderSnapshot::default(),
                Marker::Barred => return FolderSnapshot { marker: StartMarker::Barred, ..FolderSnapshot::default() },
                Marker::Empty => None,
                Marker::Written(start_record) => Some(start_record.clone()),
            };
            FolderSnapshot {
                marker: StartMarker::Claimed(start_record),
                ending: folder.record.clone(),
                is_complete: folder.shared.is_complete,
                is_preempted: folder.shared.is_preempted,
                heartbeat: folder.shared.heartbeat.to_le_bytes().into(),
            }
        })
    }

    fn bar_start(&self, id: AttemptId) -> io::Result<bool> {
        flaky_filesystem()?;
        self.with_folder(id, |folder| {
            let is_won = folder.marker == Marker::Absent;
            if is_won {
                folder.marker = Marker::Barred;
            }
            is_won
        })
    }

    fn batch_output(&self, id: AttemptId) -> String {
        self.with_folder(id, |folder| folder.shared.output.clone()).unwrap_or_default()
    }

    fn write_script(&self, id: AttemptId, _: &[String]) -> io::Result<PathBuf> {
        self.with_folder(id, |_| "batch.sh".into())
    }

    fn publish(&self, event: ExecutorEvent) {
        self.machine.borrow_mut().tell_agent(self.run, SimAgentEvent::Executor(event));
    }
}
