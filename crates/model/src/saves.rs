//! When an attempt saves its checkpoints, and whether a stop should wait for the next.
//!
//! A preemption, `node stop` and a time limit with `requeue` all decide by [`Saves::awaited`]. Times count from the
//! attempt's start, so the clocks of node and server need not agree.

use serde::{Deserialize, Serialize};

use crate::Duration;

/// A stop within this part of the interval after a save loses too little to be worth a wait.
const NEGLIGIBLE_PART: u64 = 50;
/// A save is reported a moment after it is whole.
const REPORT_LAG: Duration = Duration::from_secs(2);

/// What a supervisor has seen of the checkpoints of its attempt.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Saves {
    /// When the newest was whole.
    pub last: Option<Duration>,
    /// The expected time from one to the next.
    pub interval: Option<Duration>,
    pub phase: SavePhase,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SavePhase {
    #[default]
    Working,
    Writing,
    /// This lasts long enough for the server to hear of it, however short the interval is.
    JustSaved,
}

/// A checkpoint that a stop waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AwaitedSave {
    pub due: Duration,
    /// The stop comes at this time even if the checkpoint has not.
    pub latest: Duration,
}

impl Saves {
    /// The work that a stop would lose after this `runtime`.
    pub fn unsaved(&self, runtime: Duration) -> Duration {
        runtime.saturating_sub(self.last.unwrap_or_default())
    }

    pub fn next_due(&self) -> Option<Duration> {
        Some(self.last.unwrap_or_default() + self.interval?)
    }

    /// Whether a stop after this `runtime` would lose next to nothing.
    pub fn is_fresh(&self, runtime: Duration) -> bool {
        match self.phase {
            SavePhase::JustSaved => true,
            SavePhase::Writing => false,
            SavePhase::Working => self.interval.is_some_and(|it| self.unsaved(runtime) <= it / NEGLIGIBLE_PART),
        }
    }

    /// Returns the checkpoint to wait for, if one is due by `deadline`. With `None`, the stop should come now.
    pub fn awaited(&self, runtime: Duration, deadline: Duration) -> Option<AwaitedSave> {
        let (due, latest) = match self.phase {
            _ if self.is_fresh(runtime) => return None,
            SavePhase::Writing => (runtime, deadline),
            SavePhase::Working | SavePhase::JustSaved => {
                let due = self.next_due().filter(|&due| due <= deadline)?;
                // A job that is this late has stopped saving, as one that saves only its best model does.
                (due.max(runtime), deadline.min(due + self.interval? / 2 + REPORT_LAG))
            }
        };
        (runtime < latest).then_some(AwaitedSave { due, latest })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn minutes(number: u64) -> Duration {
        Duration::from_secs(number * 60)
    }

    #[test]
    fn a_stop_waits_only_for_a_checkpoint_that_is_due_in_time() {
        let saves = Saves { last: Some(minutes(100)), interval: Some(minutes(40)), phase: SavePhase::Working };
        let due = |saves: Saves, now, deadline| saves.awaited(minutes(now), minutes(deadline)).map(|it| it.due);
        assert_eq!(due(saves, 120, 150), Some(minutes(140)));
        assert_eq!(due(saves, 105, 135), None, "it is due after the deadline");
        assert_eq!(due(saves, 100, 200), None, "next to nothing is unsaved");
        assert_eq!(due(saves, 145, 150), Some(minutes(145)), "it is a little late");
        assert_eq!(due(saves, 150, 150), None, "the deadline has come");
        assert_eq!(due(saves, 161, 200), None, "it has stopped saving");
        assert_eq!(due(Saves { phase: SavePhase::JustSaved, ..saves }, 120, 150), None);
        assert_eq!(due(Saves::default(), 120, 150), None, "it has never saved");
        assert_eq!(due(Saves { phase: SavePhase::Writing, ..Saves::default() }, 120, 150), Some(minutes(120)));
    }
}
