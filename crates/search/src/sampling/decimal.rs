//! Floats as a person would type them on a command line.

use trainyard_model::spec::NumberRange;

const USUAL_DIGITS: usize = 4;
/// This many digits tell any two floats apart.
const EXACT_DIGITS: usize = 17;
/// Rounding leaves a range at least this many values, however narrow it is.
const MIN_STEPS: f64 = 500.0;
/// Below this, the zeros of a plain decimal are too many to count.
const SMALLEST_PLAIN: f64 = 1e-10;

/// Rounds `value`, which is within `range`, to a few significant digits that are within it too.
pub(super) fn round(value: f64, range: NumberRange) -> f64 {
    let step = (range.high - range.low) / MIN_STEPS;
    let digits_for_step = value.abs().log10().floor() - step.log10().floor() + 1.0;
    (USUAL_DIGITS..EXACT_DIGITS)
        .filter(|&digits| digits as f64 >= digits_for_step)
        .filter_map(|digits| format!("{value:.*e}", digits - 1).parse().ok())
        .find(|rounded| (range.low..=range.high).contains(rounded))
        .unwrap_or(value)
}

/// The text always has a point, because YAML 1.1 takes `3e-12` for a string and `3` for an integer.
pub(super) fn text(value: f64) -> String {
    let is_plain = value == 0.0 || value.abs() >= SMALLEST_PLAIN;
    let mut text = if is_plain { value.to_string() } else { format!("{value:e}") };
    if !text.contains('.') {
        text.insert_str(text.find('e').unwrap_or(text.len()), ".0");
    }
    text
}
