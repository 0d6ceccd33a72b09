//! The values of the job keys `goal` and `early_stop_after`.

use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::SerializeDisplay;

use super::check::label_problem;
use crate::{ParseError, metrics};

/// Whether a metric is better when it is lower or higher.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Direction {
    Lower,
    Higher,
}

impl Direction {
    /// Turns a value into one that is better when lower, and such a cost back into the value.
    pub fn cost(self, value: f64) -> f64 {
        match self {
            Self::Lower => value,
            Self::Higher => -value,
        }
    }
}

/// The metric by which the jobs of a sweep are ranked, written `min:val_loss` or `max:val/acc`.
#[derive(Clone, Debug, PartialEq, Eq, SerializeDisplay)]
pub struct Goal {
    pub direction: Direction,
    pub metric: String,
}

impl Goal {
    pub fn matches(&self, name: &str) -> bool {
        metrics::is_same_name(&self.metric, name)
    }

    pub fn find_in<'a>(&self, names: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
        metrics::find_name(&self.metric, names)
    }
}

impl fmt::Display for Goal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let word = match self.direction {
            Direction::Lower => "min",
            Direction::Higher => "max",
        };
        write!(f, "{word}:{}", self.metric)
    }
}

impl FromStr for Goal {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let (word, metric) = text.split_once(':').unwrap_or_default();
        let direction = match word.trim().to_lowercase().as_str() {
            "min" => Direction::Lower,
            "max" => Direction::Higher,
            _ => return Err(ParseError("expected min: or max: and a metric, like min:val_loss".to_owned())),
        };
        match label_problem(metric) {
            Some(problem) => Err(ParseError(format!("the metric's name {problem}"))),
            None => Ok(Self { direction, metric: metric.trim().to_owned() }),
        }
    }
}

deserialize_from_text!(Goal, "a goal like \"min:val_loss\" or \"max:val/acc\"");

/// A point in a run, written `10%` or `500`.
#[derive(Clone, Copy, Debug, PartialEq, SerializeDisplay)]
pub enum RunMark {
    /// From 0 to 100, of the run's own length.
    Percent(f64),
    Step(u64),
}

impl fmt::Display for RunMark {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Percent(percent) => write!(f, "{percent}%"),
            Self::Step(step) => step.fmt(f),
        }
    }
}

impl FromStr for RunMark {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let mark = match text.trim().strip_suffix('%') {
            Some(number) => number.trim().parse().ok().filter(|it| (0.0..100.0).contains(it)).map(Self::Percent),
            None => text.trim().parse().ok().map(Self::Step),
        };
        mark.ok_or_else(|| {
            ParseError(format!("{text:?} is neither a share below 100%, like 10%, nor a step, like 500"))
        })
    }
}

deserialize_from_text!(RunMark, "a share like \"10%\", or a step like \"500\"");

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_goal_finds_its_metric_as_the_script_prints_it_and_no_other() {
        let goal: Goal = "max:Val Acc".parse().unwrap();
        assert_eq!(goal.find_in(["acc", "val_acc5", "val/acc"]), Some("val/acc"));
        assert_eq!(goal.find_in(["val_acc", "Val Acc"]), Some("Val Acc"));
        assert_eq!(goal.find_in(["acc", "val_accuracy"]), None);
        assert!(["val_loss", "min:", "best:loss"].iter().all(|text| text.parse::<Goal>().is_err()));
    }

    #[test]
    fn a_mark_is_a_share_or_a_step() {
        assert_eq!(["2.5%".parse(), "500".parse()], [Ok(RunMark::Percent(2.5)), Ok(RunMark::Step(500))]);
        assert!(["0.1", "100%", "-1", "nan%", "3 epochs"].iter().all(|text| text.parse::<RunMark>().is_err()));
    }
}
