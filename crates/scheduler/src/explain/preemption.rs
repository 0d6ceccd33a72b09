//! What a displacement means for the job that waits, and for those that make way.

use trainyard_model::{Duration, JobId, Timestamp, WaitKind, WaitReason, Warning, WarningKind};

use crate::Scheduler;
use crate::displacement::{Departure, Displacement, Victim, ready_at};

impl Scheduler {
    /// For a running job that is to be displaced, says for whom and when.
    pub fn making_way(&self, job: JobId, now: Timestamp) -> Option<Warning> {
        self.plan.displacements.iter().find_map(|displacement| {
            let victim = displacement.victims.iter().find(|victim| victim.job == job)?;
            let when = when_stopped(victim, displacement, now)?;
            let summary = format!("it makes way for job {} {when}, and then goes back in line", displacement.rank.job);
            Some(Warning::new(WarningKind::MakingWay, summary))
        })
    }

    /// Returns the end of a waiting reason, if the job has to spare one that it could otherwise displace.
    pub(super) fn sparing(&self, job: JobId, now: Timestamp) -> Option<String> {
        let (spared, end) = self.plan.respites.get(&job).filter(|_| self.plan.displacement_for(job).is_none())?;
        let left = end.since(now).rounded_down(2);
        Some(format!("; job {spared} was displaced before, and is spared until it saves, or for {left}"))
    }

    pub(super) fn displacing(&self, job: JobId, now: Timestamp) -> Option<(usize, WaitReason)> {
        let displacement = self.plan.displacement_for(job)?;
        let describe = |victim: &Victim| match (victim.departure, when_stopped(victim, displacement, now)) {
            (_, Some(when)) => format!("job {} makes way {when}", victim.job),
            (Departure::Ends(at), None) => format!("job {} will end {}", victim.job, in_about(at, now)),
            (_, None) => format!("job {} is stopping", victim.job),
        };
        let summary = trainyard_model::joined(displacement.victims.iter().map(describe), "; ")
            .unwrap_or_else(|| "the jobs that make way for an earlier one leave room for it too".to_owned());
        Some((displacement.node, WaitReason::new(WaitKind::Preempting, summary)))
    }
}

/// Returns `None` for a job that needs no further stop.
fn when_stopped(victim: &Victim, displacement: &Displacement, now: Timestamp) -> Option<String> {
    let last = ready_at(&displacement.victims).unwrap_or(now);
    let latest = displacement.deadline.since(now).rounded_down(2);
    Some(match victim.departure {
        Departure::Leaving | Departure::Ends(_) => return None,
        Departure::AfterSave { due, .. } | Departure::Saved(Some(due)) => {
            let due = if displacement.victims.len() > 1 { last } else { due };
            format!("at a checkpoint {} (in {latest} at the latest)", in_about(due, now))
        }
        Departure::Saved(None) | Departure::OnSignal | Departure::Abrupt(_) => {
            format!("with the others {}", in_about(last, now))
        }
    })
}

fn in_about(time: Timestamp, now: Timestamp) -> String {
    match time.since(now).rounded_down(2) {
        Duration::ZERO => "any moment now".to_owned(),
        left => format!("in about {left}"),
    }
}
