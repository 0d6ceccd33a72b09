//! An admin's change to a node, and what follows for the jobs on it.

use trainyard_model::access::{Caller, HistoryEntry};
use trainyard_model::api::NodeChange;
use trainyard_model::job::{AttemptPart, Ending, JobEvent, StopReason};
use trainyard_model::node::NodeMode;
use trainyard_model::reading::FinalReport;
use trainyard_model::{AttemptId, JobId, NodeName, Timestamp};

use crate::Error;
use crate::engine::Engine;

impl Engine {
    pub(crate) fn change_node(
        &mut self,
        name: &NodeName,
        change: NodeChange,
        by: &Caller,
        now: Timestamp,
    ) -> Result<(), Error> {
        let Some(change) = self.nodes.change(name, change, by, &self.store, now)? else { return Ok(()) };
        if change.mode == NodeMode::Stopped {
            return self.clear_node(name, now);
        }
        let leaving = self.jobs.on_node(name).filter(|(_, attempt)| must_leave(attempt, change.mode));
        let leaving: Vec<_> = leaving.map(|(entry, attempt)| (entry.job.id, attempt.id)).collect();
        for (job, attempt) in leaving {
            if change.mode == NodeMode::Removed {
                self.give_up_as_lost(job, attempt, name, &change.act)?;
            } else {
                self.apply(job, JobEvent::StopRequested(StopReason::Eviction(attempt)), Some(&change.act), now)?;
            }
        }
        Ok(())
    }

    /// Ends an attempt without its node, which will never report it.
    fn give_up_as_lost(
        &mut self,
        job: JobId,
        attempt: AttemptId,
        node: &NodeName,
        act: &HistoryEntry,
    ) -> Result<(), Error> {
        let last_report = self.nodes.require(node)?.report_of(attempt);
        let reading = last_report.map(|report| (*report.reading).clone()).unwrap_or_default();
        let summary = format!("node {node} was removed before it ended");
        self.apply(job, JobEvent::Ended(attempt, Ending::Lost { summary }), None, act.at)?;
        let final_report = FinalReport { reading, ..FinalReport::default() };
        self.apply(job, JobEvent::Reported(attempt, final_report.into()), Some(act), act.at)
    }
}

fn must_leave(attempt: &AttemptPart, mode: NodeMode) -> bool {
    match mode {
        NodeMode::Open => false,
        // A drained node keeps the jobs that have their GPUs.
        NodeMode::Drained => attempt.awaits_gpus(),
        NodeMode::Stopped | NodeMode::Removed => true,
    }
}
