//! One dimension of a search.
//!
//! A *value* is a number of the range, or the index of a choice. A *position* runs from 0 to 1 along the axis, on its own
//! scale, so that even positions are what the distribution asks for.

use foldhash::HashMap;
use trainyard_model::spec::{Distribution, NumberRange};

use super::decimal;

pub(super) struct Axis<'a> {
    range: NumberRange,
    /// Empty for a range.
    choices: Vec<&'a str>,
    index_of_choice: HashMap<&'a str, usize>,
    /// Where position 0 is, and how far from it position 1 is. Both are logarithms on a log scale.
    start: f64,
    length: f64,
}

impl<'a> Axis<'a> {
    pub(super) fn new(distribution: &'a Distribution) -> Self {
        let mut choices = Vec::new();
        let mut index_of_choice = HashMap::default();
        for choice in distribution.choices() {
            index_of_choice.entry(choice.as_str()).or_insert_with(|| {
                choices.push(choice.as_str());
                choices.len() - 1
            });
        }
        let range = match distribution {
            Distribution::Range(range) => *range,
            Distribution::Choice(_) => {
                NumberRange { low: 0.0, high: choices.len().saturating_sub(1) as f64, is_log: false, is_whole: true }
            }
        };
        // A whole number owns all that rounds to it, or the two ends would come half as often as the others.
        let margin = if range.is_whole { 0.5 } else { 0.0 };
        let start = scaled(range.low - margin, range);
        let length = (scaled(range.high + margin, range) - start).max(f64::MIN_POSITIVE);
        Self { range, choices, index_of_choice, start, length }
    }

    pub(super) fn is_choice(&self) -> bool {
        !self.choices.is_empty()
    }

    pub(super) fn is_log(&self) -> bool {
        self.range.is_log
    }

    /// How many values there are, unless they are floats.
    pub(super) fn count(&self) -> Option<u64> {
        self.range.is_whole.then_some((self.range.high - self.range.low) as u64 + 1)
    }

    /// The value with this index, on an axis that has a [`count`](Self::count).
    pub(super) fn nth(&self, index: u64) -> f64 {
        self.range.low + index as f64
    }

    /// The next whole value. The lowest follows the highest.
    pub(super) fn after(&self, value: f64) -> f64 {
        if value < self.range.high { value + 1.0 } else { self.nth(0) }
    }

    pub(super) fn value_at(&self, position: f64) -> f64 {
        let scaled = self.start + position * self.length;
        let exact = if self.range.is_log { scaled.exp() } else { scaled };
        let exact = exact.clamp(self.range.low, self.range.high);
        without_negative_zero(if self.range.is_whole { exact.round() } else { decimal::round(exact, self.range) })
    }

    pub(super) fn position_of(&self, value: f64) -> f64 {
        ((scaled(value, self.range) - self.start) / self.length).clamp(0.0, 1.0)
    }

    /// The share of the axis that rounds to `value`. A float has none.
    pub(super) fn share_of(&self, value: f64) -> f64 {
        if self.range.is_whole { self.position_of(value + 0.5) - self.position_of(value - 0.5) } else { 0.0 }
    }

    /// Returns `None` for text that this axis could not have given.
    pub(super) fn read(&self, text: &str) -> Option<f64> {
        if self.is_choice() {
            return self.index_of_choice.get(text).map(|&index| index as f64);
        }
        let value: f64 = text.parse().ok()?;
        let is_within = (self.range.low..=self.range.high).contains(&value);
        (is_within && (!self.range.is_whole || value.fract() == 0.0)).then_some(without_negative_zero(value))
    }

    pub(super) fn write(&self, value: f64) -> String {
        if self.is_choice() {
            self.choices[value as usize].to_owned()
        } else if self.range.is_whole {
            value.to_string()
        } else {
            decimal::text(value)
        }
    }
}

fn scaled(value: f64, range: NumberRange) -> f64 {
    if range.is_log { value.ln() } else { value }
}

fn without_negative_zero(value: f64) -> f64 {
    value + 0.0
}
