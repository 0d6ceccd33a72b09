//! The values of the job keys `search` and `sampler`.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use serde_with::SerializeDisplay;

use super::value_list;
use crate::ParseError;

/// The most jobs in a search, or in a sweep with a goal. The server keeps something of each in memory.
pub const MAX_TRIALS: u32 = 10_000;
/// The largest bound of a range. Whole numbers up to it are exact as floats.
const MAX_BOUND: f64 = 1e15;
const EXPECTED: &str = "uniform(A,B), log(A,B), int(A,B), logint(A,B) or choice(A,B,…)";

/// The distribution of each name that a search draws.
pub type SearchSpace = BTreeMap<String, Distribution>;

#[derive(Clone, Debug, PartialEq, SerializeDisplay)]
pub enum Distribution {
    Range(NumberRange),
    Choice(Vec<String>),
}

/// The numbers from `low` to `high`, both included. `low` is below `high`, and above 0 on a log scale.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct NumberRange {
    pub low: f64,
    pub high: f64,
    pub is_log: bool,
    pub is_whole: bool,
}

impl Distribution {
    /// The values that the user has spelled out. A range has none.
    pub fn choices(&self) -> &[String] {
        match self {
            Self::Choice(values) => values,
            Self::Range(_) => &[],
        }
    }

    pub(super) fn choices_mut(&mut self) -> &mut [String] {
        match self {
            Self::Choice(values) => values,
            Self::Range(_) => &mut [],
        }
    }

    /// Values that stand for all others in a check: each choice, or both ends of a range.
    pub fn examples(&self) -> Cow<'_, [String]> {
        match self {
            Self::Choice(values) => values.into(),
            Self::Range(range) if range.is_whole => vec![range.low.to_string(), range.high.to_string()].into(),
            Self::Range(range) => vec![format!("{:?}", range.low), format!("{:?}", range.high)].into(),
        }
    }
}

impl NumberRange {
    fn name(self) -> &'static str {
        match (self.is_log, self.is_whole) {
            (false, false) => "uniform",
            (true, false) => "log",
            (false, true) => "int",
            (true, true) => "logint",
        }
    }

    fn parse(arguments: &str, is_log: bool, is_whole: bool) -> Result<Self, String> {
        let bound = |text: &str| match text.trim().parse::<f64>() {
            Ok(bound) if bound.abs() <= MAX_BOUND => Ok(bound),
            Ok(_) => Err(format!("a bound lies between -{MAX_BOUND:e} and {MAX_BOUND:e}")),
            Err(_) => Err(format!("{:?} is not a number", text.trim())),
        };
        let [low, high] = arguments.split(',').collect::<Vec<_>>()[..] else {
            return Err("a range takes two numbers, its lowest and its highest".to_owned());
        };
        let range = Self { low: bound(low)?, high: bound(high)?, is_log, is_whole };
        if range.low > range.high {
            return Err("the range is empty; its lowest number comes first".to_owned());
        }
        if range.low >= range.high {
            return Err("the range has only one number; give that with --set".to_owned());
        }
        if is_log && range.low <= 0.0 {
            return Err("a log scale needs numbers above 0; write the bounds themselves, like 1e-5".to_owned());
        }
        if is_whole && (range.low.fract() != 0.0 || range.high.fract() != 0.0) {
            return Err(format!("{} takes whole numbers", range.name()));
        }
        Ok(range)
    }
}

impl Distribution {
    /// A distribution is stored as its text, so that has to give the same values back.
    pub(super) fn choice(values: Vec<String>) -> Result<Self, String> {
        if values.is_empty() {
            return Err("there is nothing to choose from".to_owned());
        }
        if value_list::split(&value_list::join(&values)).as_ref() != Ok(&values) {
            return Err("a value to choose from cannot end in a backslash".to_owned());
        }
        Ok(Self::Choice(values))
    }
}

impl FromStr for Distribution {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let call = text.trim().strip_suffix(')').and_then(|text| text.split_once('('));
        let Some((name, arguments)) = call else {
            return Err(ParseError(format!("expected {EXPECTED}")));
        };
        let parsed = match name.trim().to_lowercase().as_str() {
            "uniform" => NumberRange::parse(arguments, false, false).map(Self::Range),
            "log" => NumberRange::parse(arguments, true, false).map(Self::Range),
            "int" => NumberRange::parse(arguments, false, true).map(Self::Range),
            "logint" => NumberRange::parse(arguments, true, true).map(Self::Range),
            "choice" if arguments.trim().is_empty() => Self::choice(Vec::new()),
            "choice" => value_list::split(arguments).map_err(str::to_owned).and_then(Self::choice),
            _ => Err(format!("{:?} is no distribution; expected {EXPECTED}", name.trim())),
        };
        parsed.map_err(ParseError)
    }
}

/// The text reads back as the same distribution.
impl fmt::Display for Distribution {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Range(range) => write!(f, "{}({},{})", range.name(), range.low, range.high),
            Self::Choice(values) => write!(f, "choice({})", value_list::join(values)),
        }
    }
}

deserialize_from_text!(Distribution, "a distribution like \"log(1e-5,1e-1)\" or \"choice(16,32)\"");

/// How a search chooses its values.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, SerializeDisplay)]
#[strum(serialize_all = "snake_case")]
pub enum Sampler {
    /// The tree-structured Parzen estimator, which draws near the trials that have done well.
    Tpe,
    Random,
}

impl FromStr for Sampler {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        match text.to_lowercase().as_str() {
            "tpe" => Ok(Self::Tpe),
            "random" => Ok(Self::Random),
            _ => Err(ParseError(format!("{text:?} is no sampler; expected tpe or random"))),
        }
    }
}

deserialize_from_text!(Sampler, "tpe or random", ["tpe", "random"]);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_distribution_reads_back_as_it_is_shown() {
        for (written, shown) in [
            ("log(1e-5, 1e-1)", "log(0.00001,0.1)"),
            (" Uniform(-1,.5) ", "uniform(-1,0.5)"),
            ("int(1,1e3)", "int(1,1000)"),
            ("logint(8,512)", "logint(8,512)"),
            ("choice(16, 32)", "choice(16,32)"),
            ("choice([1,2],'q,v','',it's)", "choice([1,2],'q,v','',it's)"),
        ] {
            let distribution: Distribution = written.parse().unwrap();
            assert_eq!(distribution.to_string(), shown);
            assert_eq!(shown.parse(), Ok(distribution));
        }
    }

    #[test]
    fn a_bad_distribution_is_refused_with_its_cause() {
        for (text, cause) in [
            ("1,2", "expected uniform"),
            ("normal(0,1)", "no distribution"),
            ("uniform(1,0)", "is empty"),
            ("int(3,3)", "only one number"),
            ("log(0,1)", "above 0"),
            ("log(-5,-1)", "above 0"),
            ("int(0.5,2)", "whole numbers"),
            ("uniform(0,1,2)", "two numbers"),
            ("uniform(a,1)", "not a number"),
            ("uniform(nan,1)", "lies between"),
            ("uniform(0,inf)", "lies between"),
            ("choice()", "nothing to choose"),
            ("choice(a,,b)", "is empty"),
        ] {
            let error = text.parse::<Distribution>().unwrap_err().to_string();
            assert!(error.contains(cause), "{text}: {error}");
        }
    }
}
