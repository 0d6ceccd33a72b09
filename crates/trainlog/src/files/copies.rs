//! Keeping one point a step where several ranks, or several loggers of one run, write the same metric.

use std::collections::{HashMap, VecDeque};

use trainyard_model::metrics::MAX_NAMES;

use crate::formats::mix;

/// Ranks that append to one file are at most this many rows apart. A step that lies further back begins a new count.
const MAX_LAG_IN_STEPS: usize = 32;
/// Ranks begin together, so a return to the very first step from this far on begins a new count too.
const MIN_STEPS_OF_A_FOLD: usize = 3;
/// Ranks wait for each other in every epoch.
const MAX_LAG_IN_EPOCHS: usize = 2;
/// Another writer's point that lies before this many of a curve's last is taken for a copy.
const REMEMBERED_POINTS: usize = 512;
/// The number in a folder with one of these words is a rank's. In any other folder it is a run's.
const RANK_WORDS: [&str; 6] = ["rank", "worker", "node", "gpu", "proc", "host"];
/// The number in a file name with one of these words is a run's. In any other file name it is a rank's.
const RUN_WORDS: [&str; 7] = ["fold", "trial", "seed", "run", "stage", "phase", "version"];

/// Who has written a row.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct RowWriter {
    pub(super) source: u8,
    pub(super) is_event_file: bool,
    /// A hash of the rank that the row itself names.
    pub(super) rank: Option<u64>,
    /// A hash that is equal for the ranks of one run, and differs between folds and the like.
    pub(super) run: u64,
}

#[derive(Clone, Copy)]
pub(super) struct RowPlace {
    /// The row's step, or its epoch if it has no step.
    pub(super) step: u64,
    pub(super) epoch: Option<u64>,
    pub(super) is_by_epoch: bool,
}

impl RowPlace {
    /// A step may count within its epoch, so the epochs decide where both are known.
    fn compare(self, other: Self) -> std::cmp::Ordering {
        let by_epoch = self.epoch.zip(other.epoch).map(|(own, other)| own.cmp(&other));
        by_epoch.unwrap_or(std::cmp::Ordering::Equal).then(self.step.cmp(&other.step))
    }
}

#[derive(Default)]
pub(super) struct CopyFilter {
    curves: HashMap<String, CurveEnd>,
}

struct CurveEnd {
    writer: RowWriter,
    /// The places of the last points, with the latest step first.
    recent: VecDeque<RowPlace>,
}

impl CopyFilter {
    /// Returns false if the metric already has this point from another rank or logger.
    pub(super) fn admit(&mut self, name: &str, writer: RowWriter, place: RowPlace) -> bool {
        let Some(curve) = self.curves.get_mut(name) else {
            if self.curves.len() < MAX_NAMES {
                self.curves.insert(name.to_owned(), CurveEnd { writer, recent: VecDeque::from([place]) });
            }
            return true;
        };
        let later_points = curve.recent.partition_point(|&seen| seen.compare(place).is_gt());
        let was_seen = curve.recent.get(later_points).is_some_and(|&seen| seen.compare(place).is_eq());
        if later_points > 0 || was_seen {
            let is_same_run = writer.run == curve.writer.run || writer.is_event_file != curve.writer.is_event_file;
            let max_lag = if place.is_by_epoch { MAX_LAG_IN_EPOCHS } else { MAX_LAG_IN_STEPS };
            let is_next_fold = later_points >= MIN_STEPS_OF_A_FOLD && later_points + 1 == curve.recent.len();
            if writer == curve.writer && was_seen && later_points < max_lag && !is_next_fold {
                // A writer may replace its own last point.
                return later_points == 0;
            }
            if writer != curve.writer && is_same_run {
                let fills_gap = !was_seen && later_points < REMEMBERED_POINTS;
                if fills_gap {
                    curve.recent.insert(later_points, place);
                    curve.recent.truncate(REMEMBERED_POINTS);
                }
                return fills_gap;
            }
            curve.recent.clear();
        }
        curve.writer = writer;
        curve.recent.truncate(REMEMBERED_POINTS - 1);
        curve.recent.push_front(place);
        true
    }
}

/// A hash of a file's path without what tells ranks apart.
pub(super) fn run_of(folder: &str, name: &str) -> u64 {
    let has_any = |text: &str, words: &[&str]| words.iter().any(|word| text.to_lowercase().contains(word));
    let without_rank = |text: &str| text.replace("rank", "").replace(|c: char| !c.is_alphabetic(), "");
    let folders = folder.split('/').map(|it| if has_any(it, &RANK_WORDS) { without_rank(it) } else { it.to_owned() });
    let name = if has_any(name, &RUN_WORDS) && !name.contains("rank") { name.to_owned() } else { without_rank(name) };
    folders.chain([name]).filter(|part| !part.is_empty()).fold(0, |hash, part| mix(hash, part.as_bytes()))
}
