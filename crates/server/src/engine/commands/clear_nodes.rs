//! Stopping the jobs of a node that an admin has stopped, each just after its next checkpoint if that is due soon.
//!
//! The wait follows from the node's mode and its history, so it outlasts a restart, and `node resume` calls it off.

use trainyard_model::job::{AttemptPart, JobEvent, StopReason};
use trainyard_model::{Duration, NodeName, Timestamp, Warning, WarningKind};

use crate::Error;
use crate::engine::{Engine, EngineView};
use crate::store::JobEntry;

/// The checkpoint that a stop waits for.
struct Wait {
    due: Timestamp,
    latest: Timestamp,
}

impl Engine {
    /// Does nothing unless the node is stopped.
    pub(super) fn clear_node(&mut self, name: &NodeName, now: Timestamp) -> Result<(), Error> {
        let Some(act) = self.nodes.require(name)?.stop_act().cloned() else { return Ok(()) };
        let mut due = Vec::new();
        let mut next_look = None;
        for (entry, attempt) in self.jobs.on_node(name).filter(|(entry, _)| !entry.job.is_to_stop()) {
            match awaited_save(self.view(now), entry, attempt) {
                Some(wait) => next_look = next_look.into_iter().chain([wait.latest]).min(),
                None => due.push((entry.job.id, attempt.id)),
            }
        }
        self.nodes.look_again_at(name, next_look);
        for (job, attempt) in due {
            self.apply(job, JobEvent::StopRequested(StopReason::Eviction(attempt)), Some(&act), now)?;
        }
        Ok(())
    }
}

fn awaited_save(view: EngineView<'_>, entry: &JobEntry, attempt: &AttemptPart) -> Option<Wait> {
    let node = view.nodes.get(&attempt.node).filter(|node| node.is_connected())?;
    let stopped_at = node.stop_act()?.at;
    if entry.scheduling.saves_on_stop || attempt.has_ended() {
        return None;
    }
    let runtime = view.now.since(attempt.running_since()?);
    let time_left = view.limits.checkpoint_wait().saturating_sub(view.now.since(stopped_at));
    let save = node.report_of(attempt.id)?.reading.saves.awaited(runtime, runtime + time_left)?;
    let in_time = |after_start: Duration| view.now + after_start.saturating_sub(runtime);
    Some(Wait { due: in_time(save.due), latest: in_time(save.latest) })
}

/// Tells the owner of a job that still runs on a stopped node when it will leave.
pub(in crate::engine) fn leaving_warning(view: EngineView<'_>, entry: &JobEntry) -> Option<Warning> {
    let attempt = entry.job.active_lead().filter(|_| !entry.job.is_to_stop())?;
    let Wait { due, latest } = awaited_save(view, entry, attempt)?;
    let [due, latest] = [due, latest].map(|time| time.since(view.now).rounded_down(2));
    let summary = format!(
        "node {} is stopped, so it goes back in line at its next checkpoint, in about {due} (in {latest} at the latest)",
        attempt.node
    );
    Some(Warning::new(WarningKind::MakingWay, summary))
}
