//! The curve of the metric by which a job's sweep is ranked, with the length of the run in that curve's own steps.

use std::sync::Arc;

use trainyard_formats::series::Point;
use trainyard_model::curve::{GoalCurve, GoalPoint};
use trainyard_model::spec::Goal;
use trainyard_model::{Timestamp, Warning, WarningKind, joined};
use trainyard_trainlog::{FileReader, LogReader};

use super::series::SeriesWriters;

/// A file's step may be this much behind or ahead of the log's, and still count the same thing. Half the log's would be
/// a count of updates with gradient accumulation.
const SAME_COUNT: std::ops::RangeInclusive<f64> = 0.6..=1.25;
/// The goal is missed once this share of the run is done, even if no evaluation has shown other names.
const OVERDUE_SHARE: f64 = 0.5;
const MAX_NAMES_LISTED: usize = 20;

/// One series whose name matches the goal, as its points come in.
#[derive(Default)]
pub(super) struct GoalSeries {
    curve: GoalCurve,
    last: Option<Point>,
    has_steps: bool,
}

impl GoalSeries {
    /// The points of a run that shows no counter are numbered through.
    pub(super) fn push(&mut self, point: Point, goal: &Goal) {
        if self.last.replace(point).is_some_and(|last| point.replaces(last)) {
            self.curve.points.pop();
        }
        if point.step.is_some() && !self.has_steps {
            self.has_steps = true;
            // What has come before the first step was measured before the training.
            for GoalPoint(step, _) in &mut self.curve.points {
                *step = 0;
            }
        }
        let without_step = self.curve.step().unwrap_or(0) + u64::from(!self.has_steps);
        self.curve.push(point.step.unwrap_or(without_step), point.value, goal.direction);
    }
}

pub(super) struct GoalReader {
    goal: Goal,
    /// The last lengths that were known. A counter may be lost from sight, as when its bar has closed.
    length_in_log: Option<u64>,
    length_in_files: Option<u64>,
}

impl GoalReader {
    pub(super) fn new(goal: Goal) -> Self {
        Self { goal, length_in_log: None, length_in_files: None }
    }

    /// Returns the curve, once the goal has been read. As everywhere, a file's series goes before the log's.
    pub(super) fn curve(
        &mut self,
        series: &SeriesWriters,
        log: &LogReader,
        files: &FileReader,
    ) -> Option<Arc<GoalCurve>> {
        self.length_in_log = log.length().or(self.length_in_log);
        let (found, is_from_file) = series.goal_series()?;
        let length = if is_from_file {
            let in_log = log.progress();
            let candidates = [self.length_in_log, in_log.total_epochs];
            let like_the_logs = || length_that_fits(found.curve.step()?, in_log.fraction?, candidates);
            let own = files.length(in_log.total_epochs).map(|estimate| made_exact(estimate, self.length_in_log));
            self.length_in_files = own.or(self.length_in_files).or_else(like_the_logs);
            self.length_in_files
        } else {
            self.length_in_log
        };
        Some(GoalCurve { length: length.filter(|_| found.has_steps), ..found.curve.clone() }.into())
    }

    /// Warns that the goal has not been read, once it is due. `now` is `None` when the run has succeeded.
    pub(super) fn missing(
        &self,
        series: &SeriesWriters,
        fraction: Option<f64>,
        now: Option<Timestamp>,
    ) -> Option<Warning> {
        // A point settles within seconds, by when the other sources have had their say about that evaluation.
        let has_evaluated = series.settled(now).any(|(_, name, points)| points > 0 && is_held_out(name));
        let is_due = now.is_none() || has_evaluated || fraction.is_some_and(|done| done >= OVERDUE_SHARE);
        if !is_due || series.goal_series().is_some() {
            return None;
        }
        let mut names: Vec<_> = series.settled(now).map(|(_, name, _)| name).collect();
        names.sort_by_key(|&name| (!is_held_out(name), name));
        let more = if names.len() > MAX_NAMES_LISTED { " and more" } else { "" };
        let found = match joined(names.iter().take(MAX_NAMES_LISTED), ", ") {
            Some(names) => format!("it has {names}{more}"),
            None => "no metric has been read; see --metric and --metrics-from".to_owned(),
        };
        let summary = format!("the goal {} has not appeared, so the job is not ranked; {found}", self.goal.metric);
        Some(Warning::new(WarningKind::GoalMissing, summary))
    }
}

pub(super) fn is_held_out(name: &str) -> bool {
    ["val", "test", "dev"].iter().any(|word| name.contains(word))
}

/// A file shows the end of an epoch only at its next row, so its length is an estimate that may be much too high.
/// The log's is exact. Under gradient accumulation the two differ by a factor of two or more, and count different things.
fn made_exact(estimate: u64, in_log: Option<u64>) -> u64 {
    let plausible = estimate / 2 + estimate / 16..=estimate.saturating_add(estimate / 16);
    in_log.filter(|length| plausible.contains(length)).unwrap_or(estimate)
}

/// A file's steps may count batches or epochs. Returns the length by which `step` is as far as the log says the run is.
#[expect(clippy::cast_precision_loss)]
fn length_that_fits(step: u64, fraction: f64, candidates: [Option<u64>; 2]) -> Option<u64> {
    let fits = |step: u64, length: u64| SAME_COUNT.contains(&(step as f64 / length as f64 / fraction));
    // Many scripts count from 0.
    candidates.into_iter().flatten().find(|&length| fits(step, length) || fits(step.saturating_add(1), length))
}

#[cfg(test)]
mod tests {
    use trainyard_model::redact::Redactor;
    use trainyard_trainlog::Hints;

    use super::*;

    /// Returns the goal's curve as `step:value … of length`, or else the warning.
    fn read(goal: &str, log: &str, csv: &str) -> String {
        let folder = tempfile::tempdir().unwrap();
        let goal: Goal = goal.parse().unwrap();
        let mut series = SeriesWriters::open(folder.path(), Redactor::default(), Some(goal.clone()));
        let mut log_reader = LogReader::new(Hints::default());
        log_reader.feed(log.as_bytes(), Timestamp(0), &mut series.sink(false));
        let mut files = FileReader::new(None);
        files.open(0, "metrics.csv");
        files.feed(0, csv.as_bytes(), Timestamp(0), &mut series.sink(true));
        series.flush();

        let mut reader = GoalReader::new(goal);
        let Some(curve) = reader.curve(&series, &log_reader, &files) else {
            let warning = reader.missing(&series, log_reader.progress().fraction, Some(Timestamp(10_000)));
            return warning.map(|warning| warning.summary).unwrap_or_default();
        };
        let points = curve.points.iter().map(|GoalPoint(step, value)| format!("{step}:{value}"));
        format!("{} of {:?}", joined(points, " ").unwrap(), curve.length)
    }

    #[test]
    fn the_length_is_in_the_steps_of_the_logs_own_points() {
        for (log, expected) in [
            ("step 10/100 loss 1\nval_loss 0.5\nstep 20/100 loss 1\nval_loss 0.4\n", "10:0.5 20:0.4 of Some(100)"),
            ("Epoch 1/8 loss 1 val_loss 0.5\nEpoch 2/8 loss 1 val_loss 0.4\n", "1:0.5 2:0.4 of Some(8)"),
            ("Epoch 1/8 step 20/20 loss 1\nval_loss 0.5\nEpoch 2/8 step 10/20 loss 1\n", "20:0.5 of Some(160)"),
            (
                "Epoch 1/8 step 30 loss 1 val_loss 0.5\nEpoch 2/8 step 60 loss 1 val_loss 0.4\n",
                "30:0.5 60:0.4 of Some(240)",
            ),
            ("step 10 loss 1 val_loss 0.5\nstep 20 loss 1 val_loss 0.4\n", "10:0.5 20:0.4 of None"),
            ("val_loss 0.9\nstep 10/100 loss 1 val_loss 0.5\n", "0:0.9 10:0.5 of Some(100)"),
            ("loss 1 val_loss 0.5\nloss 1 val_loss 0.4\n", "1:0.5 2:0.4 of None"),
        ] {
            assert_eq!(read("min:val_loss", log, ""), expected, "{log}");
        }
    }

    #[test]
    fn a_files_points_get_the_length_in_that_files_steps() {
        let log = "Epoch 1/8 step 100/100 loss 1\nEpoch 2/8 step 50/100 loss 1\nEpoch 2/8 step 100/100 loss 1\n";
        for (csv, expected) in [
            ("step,val_loss\n100,0.5\n200,0.4\n", "100:0.5 200:0.4 of Some(800)"),
            ("step,val_loss\n0,0.5\n1,0.4\n", "0:0.5 1:0.4 of Some(8)"),
            ("epoch,val_loss\n1,0.5\n2,0.4\n", "1:0.5 2:0.4 of Some(8)"),
            ("epoch,step,val_loss\n0,25,0.5\n1,50,0.4\n", "25:0.5 50:0.4 of Some(200)"),
            ("epoch,step,val_loss\n0,99,0.5\n,149,0.45\n1,199,0.4\n", "99:0.5 149:0.45 199:0.4 of Some(800)"),
            ("step,val_loss\n25,0.5\n50,0.4\n", "25:0.5 50:0.4 of None"),
        ] {
            assert_eq!(read("min:val_loss", log, csv), expected, "{csv}");
        }
    }

    #[test]
    fn a_goal_is_missed_after_the_first_evaluation_or_half_the_run() {
        assert_eq!(read("max:acc", "step 10/100 loss 1\n", ""), "");
        assert!(read("max:acc", "step 10/100 loss 1\nval_acc 0.5\n", "").ends_with("it has val_acc, loss"));
        assert!(read("max:acc", "step 60/100 loss 1\n", "").ends_with("it has loss"));
    }
}
