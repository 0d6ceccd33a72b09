//! An agent that does what it is told at once, and whose jobs run until the test ends them.

use std::collections::BTreeMap;
use std::sync::Arc;

use trainyard_model::card::Card;
use trainyard_model::job::{Ending, Exit, ExitStatus, Start, StopCause};
use trainyard_model::metrics::Number;
use trainyard_model::node::{Gpus, Node, Settings};
use trainyard_model::reading::FinalReport;
use trainyard_model::spec::Direction;
use trainyard_model::sync::{AttemptReport, Orders, Preparation, Report, Stamp};
use trainyard_model::{AttemptId, BootId, GpuUuid, JobId, NodeName, Size, Timestamp};

pub(super) const CARD_MEMORY: u64 = 24 << 30;

pub(crate) struct FakeAgent {
    pub(super) node: Node,
    /// The agent in the daemon's own process has no stamp.
    pub(super) stamp: Option<Stamp>,
    attempts: BTreeMap<AttemptId, (JobId, AttemptReport)>,
}

impl FakeAgent {
    pub(crate) fn new(name: &str, gpus: u32) -> Self {
        let card = |index| Card {
            index,
            uuid: Some(GpuUuid(format!("{name}:{index}"))),
            memory_total: Some(CARD_MEMORY),
            memory_used: Some(0),
            ..Card::default()
        };
        let node = Node {
            name: NodeName(name.to_owned()),
            boot_id: BootId("first".to_owned()),
            settings: Settings { max_parallel: 16, ..Settings::default() },
            gpus: Gpus::Known((0..gpus).map(card).collect()),
            cores: 32,
            memory: Size(64 << 30),
            ..Node::default()
        };
        Self { node, stamp: None, attempts: BTreeMap::new() }
    }

    pub(crate) fn report(&self) -> Report {
        let attempts = self.attempts.values().map(|(_, report)| report.clone()).collect();
        Report { node: self.node.clone(), attempts, node_tasks: Vec::new() }
    }

    pub(super) fn apply_orders(&mut self, orders: Orders, now: Timestamp) {
        for assignment in orders.start {
            let mut report = AttemptReport::new(assignment.id);
            if assignment.is_granted {
                report.gpus = assignment.gpus.into_iter().map(|gpu| gpu.uuid).collect();
                report.start = Some(Start { takes_new_limit: true, ..Start::new(now, 20_000) });
            } else {
                report.preparation = Some(Preparation::Ready);
            }
            self.attempts.insert(assignment.id, (assignment.job, report));
        }
        for id in orders.stop {
            let (_, report) = self.attempts.entry(id).or_insert((JobId(0), AttemptReport::new(id)));
            report.stop_ordered = true;
            if report.start.is_none() {
                report.ending = Some(Ending::Withdrawn);
            } else if report.ending.is_none() {
                record_exit(report, ExitStatus::Signal(15), Some(StopCause::Request), now);
            }
        }
        for id in orders.skip_hashes {
            self.attempts.get_mut(&id).unwrap().1.skips_hashes = true;
        }
        for (id, limit) in orders.time_limits {
            self.attempts.get_mut(&id).unwrap().1.new_time_limit = Some(limit);
        }
        for id in orders.missing {
            let mut report = AttemptReport::new(id);
            report.ending = Some(Ending::Lost { summary: "its node has no record of it".to_owned() });
            report.final_report = Some(Box::default());
            self.attempts.insert(id, (JobId(0), report));
        }
        for id in orders.settled {
            self.attempts.remove(&id);
        }
    }

    pub(super) fn running_jobs(&self) -> impl Iterator<Item = JobId> {
        self.attempts.values().filter(|(_, report)| report.ending.is_none()).map(|&(job, _)| job)
    }

    /// Returns the report of the job's running attempt, if that is here.
    pub(super) fn running(&mut self, job: JobId) -> Option<&mut AttemptReport> {
        let mut attempts = self.attempts.values_mut();
        attempts.find(|(owner, report)| *owner == job && report.ending.is_none()).map(|(_, report)| report)
    }

    /// Reports each ended attempt as withdrawn, as a node does that has lost the ending and finds no sign of a start.
    pub(super) fn forget_endings(&mut self) {
        for (_, report) in self.attempts.values_mut().filter(|(_, report)| report.ending.is_some()) {
            *report = AttemptReport { ending: Some(Ending::Withdrawn), ..AttemptReport::new(report.id) };
        }
    }

    /// Forgets all attempts, as a node does whose work folder did not survive a power loss.
    pub(super) fn reboot(&mut self) {
        self.node.boot_id = BootId("second".to_owned());
        self.attempts.clear();
    }
}

pub(super) fn record_exit(report: &mut AttemptReport, status: ExitStatus, stop: Option<StopCause>, now: Timestamp) {
    let runtime = now.since(report.start.as_ref().unwrap().at);
    report.ending = Some(Ending::Exited(Box::new(Exit { stop, ..Exit::new(status, now, runtime) })));
    report.final_report = Some(FinalReport { reading: (*report.reading).clone(), ..FinalReport::default() }.into());
}

/// Adds a point to the curve of the attempt's goal, in a run of this `length`.
pub(super) fn record_goal(report: &mut AttemptReport, step: u64, length: u64, value: f64) {
    let curve = Arc::make_mut(Arc::make_mut(&mut report.reading).goal.get_or_insert_default());
    curve.length = Some(length);
    curve.push(step, Number(value), Direction::Lower);
}
