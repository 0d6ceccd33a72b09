//! What a job adds to its sweep: its own spec, its goal's curve and its GPU time.

use super::{AttemptPart, Job, State, StopReason};
use crate::EarlyStop;
use crate::curve::GoalCurve;
use crate::reading::AttemptReading;
use crate::spec::{Direction, Spec};

impl Job {
    /// The job's index in its batch, from 0.
    pub fn position(&self) -> u32 {
        self.id.0 - self.batch.first.0
    }

    /// The spec of the job's batch, with the job's own values and edits.
    pub fn own_spec(&self, shared: &Spec) -> Spec {
        let mut spec = shared.member_with(self.position(), &self.drawn);
        for (name, value) in &self.source_params {
            spec.params.entry(name.clone()).or_insert_with(|| value.clone());
        }
        spec.params.extend(self.stepped_down.clone());
        self.edit.replay(spec)
    }

    /// The curve of the goal through all attempts. `live` is what has been read of the active one so far.
    pub fn goal_curve(&self, live: Option<&AttemptReading>, direction: Direction) -> GoalCurve {
        let mut curve = GoalCurve::default();
        for part in self.lead_parts() {
            let reading = part.final_report().map(|report| &report.reading).or(live);
            if let Some(own) = reading.and_then(|reading| reading.goal.as_ref()) {
                curve.extend(own, part.is_resumed(), direction);
            }
        }
        curve
    }

    /// Why the job has been stopped early, or is being stopped.
    pub fn early_stop(&self) -> Option<&EarlyStop> {
        let is_stopped = matches!(self.state, State::StoppedEarly { .. })
            || self.state.stop_requests().contains(StopReason::EarlyStop);
        self.early_stop.as_ref().filter(|_| is_stopped)
    }

    /// Whether the job waits for GPUs, and has never run.
    pub fn awaits_first_start(&self) -> bool {
        self.is_waiting() && self.lead_parts().all(|part| part.start().is_none())
    }
}

impl AttemptPart {
    pub fn is_resumed(&self) -> bool {
        self.start().is_some_and(|start| start.resumed_from.is_some())
    }

    /// How many times the part's run time counts as GPU time. A cluster does not name its cards, so there the `asked`
    /// number holds. A job without any counts once, so that a budget also bounds a search on the CPU.
    pub fn charged_gpus(&self, asked: u16) -> u16 {
        u16::try_from(self.gpus().len()).ok().filter(|&own| own > 0).unwrap_or(asked).max(1)
    }
}
