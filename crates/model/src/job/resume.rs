//! What a job's attempts say of its checkpoints.

use std::path::PathBuf;

use super::{Attempt, Job};
use crate::reading::Progress;
use crate::{Remark, Timestamp};

/// The failures of which a checkpoint may be the cause.
const SUSPECT: [&str; 4] = ["exception", "exit", "signal", "host_oom"];
/// So many are shown. The logs have the rest.
const MAX_RESTARTS: usize = 3;

impl Job {
    /// The checkpoints from which an attempt has died without making a step, each with when that attempt began.
    pub fn failed_resumes(&self) -> Vec<(PathBuf, Timestamp)> {
        let pairs = self.attempts.array_windows();
        let failed = pairs.filter(|[before, attempt]| attempt.died_at_once(before)).map(|[_, attempt]| attempt);
        let starts = failed.filter_map(|attempt| attempt.start.as_ref());
        starts.filter_map(|start| Some((start.resumed_from.clone()?, start.at))).collect()
    }

    /// The warnings of the attempts before the latest that could not resume from the newest checkpoint.
    pub fn earlier_restarts(&self) -> impl Iterator<Item = Remark> {
        let earlier = self.attempts.split_last().map_or(&[][..], |(_, earlier)| earlier);
        let warnings = earlier.iter().filter_map(|attempt| attempt.start.as_ref()).flat_map(|start| &start.warnings);
        let is_setback = |warning: &&Remark| ["not_resumed", "older_checkpoint"].contains(&warning.kind.as_str());
        warnings.filter(is_setback).take(MAX_RESTARTS).cloned()
    }
}

impl Attempt {
    /// Why it started from the beginning, if it was to resume.
    pub(super) fn restart(&self) -> Option<&Remark> {
        self.start.as_ref()?.warnings.iter().find(|warning| warning.kind == "not_resumed")
    }

    fn progress(&self) -> Progress {
        self.account.as_ref().map(|account| account.reading.progress).unwrap_or_default()
    }

    fn died_at_once(&self, before: &Self) -> bool {
        let has_died = self.failure.as_ref().is_some_and(|failure| SUSPECT.contains(&failure.kind.as_str()));
        let has_saved = self.exit().is_some_and(|exit| exit.checkpointed == Some(true));
        // A step alone may be that of a line such as `resuming from step 40`.
        let (now, earlier) = (self.progress(), before.progress());
        let has_stepped = now.loss.is_some() || (earlier.step.is_some() && now.step > earlier.step);
        has_died && !has_saved && !has_stepped
    }

    /// Whether it has only saved again what the attempt `before` it had, and stopped at the same place.
    pub(super) fn repeats(&self, before: &Self) -> bool {
        let end = |attempt: &Self| {
            let Progress { epoch, step, loss, .. } = attempt.progress();
            Some((attempt.exit()?.checkpoint_id.clone()?, epoch, step, loss))
        };
        end(self).is_some_and(|own| Some(own) == end(before))
    }
}
