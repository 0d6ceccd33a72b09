//! Durations, sizes and timestamps, as people write them.

use std::fmt;
use std::str::FromStr;
use std::time::SystemTime;

use serde_with::SerializeDisplay;

use crate::ParseError;

/// A length of time in milliseconds, written like `90s` or `1h30m`. It is capped, so that every value can be parsed
/// again.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, SerializeDisplay)]
pub struct Duration(u64);

impl Duration {
    pub const ZERO: Self = Self(0);
    const DAY: u64 = 86_400_000;
    const LONGEST: Self = Self(3650 * Self::DAY);
    const UNITS: [(u64, &str); 5] = [(Self::DAY, "d"), (3_600_000, "h"), (60_000, "m"), (1000, "s"), (1, "ms")];

    pub const fn from_secs(seconds: u64) -> Self {
        Self(seconds * 1000)
    }

    /// Drops all but the `units` largest units, and anything under a second: `2h5m7s` to one unit is `2h`.
    #[must_use]
    pub fn rounded_down(self, units: usize) -> Self {
        let steps = Self::UNITS.iter().map(|&(step, _)| step).filter(|step| (1000..=self.0).contains(step));
        let step = steps.take(units).last().unwrap_or(1000);
        Self(self.0 - self.0 % step)
    }

    pub const fn as_millis(self) -> u64 {
        self.0
    }

    #[must_use]
    pub const fn saturating_sub(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }
}

impl std::ops::Div<u64> for Duration {
    type Output = Self;

    fn div(self, divisor: u64) -> Self {
        Self(self.0 / divisor)
    }
}

impl std::ops::Add for Duration {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(self.0 + other.0).min(Self::LONGEST)
    }
}

impl From<Duration> for std::time::Duration {
    fn from(duration: Duration) -> Self {
        Self::from_millis(duration.0)
    }
}

impl From<std::time::Duration> for Duration {
    fn from(duration: std::time::Duration) -> Self {
        Self(u64::try_from(duration.as_millis()).unwrap_or(u64::MAX)).min(Self::LONGEST)
    }
}

impl fmt::Display for Duration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.0 == 0 {
            return f.write_str("0s");
        }
        let mut rest = self.0;
        for (step, unit) in Self::UNITS {
            if rest >= step {
                write!(f, "{}{unit}", rest / step)?;
                rest %= step;
            }
        }
        Ok(())
    }
}

impl FromStr for Duration {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        // Slurm writes a day and a half as 1-12:00:00.
        let days = text.trim().split_once('-').filter(|(days, _)| days.parse::<u32>().is_ok() && text.contains(':'));
        let plain = days.map_or_else(|| text.trim().to_ascii_lowercase(), |(days, time)| format!("{days}d {time}"));
        let parsed = match plain.as_str() {
            "0" => Some(std::time::Duration::ZERO),
            text => jiff::fmt::friendly::SpanParser::new()
                .parse_span(text)
                .and_then(|span| span.to_duration(jiff::SpanRelativeTo::days_are_24_hours()))
                .ok()
                .and_then(|duration| duration.try_into().ok()),
        };
        match parsed {
            Some(duration) if duration <= Self::LONGEST.into() => Ok(duration.into()),
            Some(_) => Err(ParseError(format!("{text:?} is above the longest duration, {}", Self::LONGEST))),
            None if text.trim().parse::<u64>().is_ok() => {
                Err(ParseError(format!("{text:?} lacks a unit; write it like {0}s, {0}m or {0}h", text.trim())))
            }
            None => Err(ParseError(format!("{text:?} is not a duration; write it like 90s, 1h30m or 2d"))),
        }
    }
}

deserialize_from_text!(Duration, "a duration like \"90s\" or \"1h30m\"");

/// A number of bytes, written like `24G` or `512MiB`. Every unit is a power of 1024.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Size(pub u64);

impl Size {
    const UNITS: [(u64, &str); 4] = [(1 << 40, "T"), (1 << 30, "G"), (1 << 20, "M"), (1 << 10, "K")];

    /// Formats a size that is too small. Where rounding would make it read like `wanted`, it is given in MiB.
    pub fn short_of(self, wanted: Self) -> String {
        if self < wanted && self.to_string() == wanted.to_string() {
            format!("{}M", self.0 >> 20)
        } else {
            self.to_string()
        }
    }
}

/// Rounds to one decimal.
impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (step, unit) = Self::UNITS.into_iter().find(|&(step, _)| self.0 >= step).unwrap_or((1, "B"));
        let tenths = (u128::from(self.0) * 10 + u128::from(step / 2)) / u128::from(step);
        match (tenths / 10, tenths % 10) {
            (whole, 0) => write!(f, "{whole}{unit}"),
            (whole, tenth) => write!(f, "{whole}.{tenth}{unit}"),
        }
    }
}

impl FromStr for Size {
    type Err = ParseError;

    #[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, clippy::cast_precision_loss)]
    fn from_str(text: &str) -> Result<Self, ParseError> {
        let refusal = || ParseError(format!("{text:?} is not a size; write it like 24G or 512MiB"));
        let upper = text.trim().to_ascii_uppercase();
        let (number, unit) =
            upper.split_at(upper.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(upper.len()));
        let number: f64 = number.parse().map_err(|_| refusal())?;
        let step = match unit.trim_start() {
            "B" => 1,
            "" if number == 0.0 => 1,
            unit => {
                let names =
                    |&(_, letter): &(u64, &str)| matches!(unit.strip_prefix(letter), Some("" | "B" | "I" | "IB"));
                Self::UNITS.into_iter().find(names).ok_or_else(refusal)?.0
            }
        };
        let bytes = number * step as f64;
        if bytes < u64::MAX as f64 { Ok(Self(bytes as u64)) } else { Err(refusal()) }
    }
}

/// A size is serialized as people write it, unless that would round it.
impl serde::Serialize for Size {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let text = Some(self.to_string()).filter(|text| text.parse() == Ok(*self));
        serializer.serialize_str(&text.unwrap_or_else(|| format!("{}B", self.0)))
    }
}

deserialize_from_text!(Size, "a size like \"24G\" or \"512MiB\"");

/// A wall-clock time in milliseconds since the Unix epoch, written in RFC 3339. Clocks jump, so it serves for display
/// and estimates only: limits and durations come from the supervisor's monotonic clock.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, SerializeDisplay)]
pub struct Timestamp(pub i64);

impl Timestamp {
    /// The time from `earlier` to this, or zero if the clock was set back in between.
    pub fn since(self, earlier: Self) -> Duration {
        Duration(u64::try_from(self.0.saturating_sub(earlier.0)).unwrap_or(0)).min(Duration::LONGEST)
    }
}

impl std::ops::Add<Duration> for Timestamp {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self(self.0.saturating_add_unsigned(duration.0))
    }
}

impl From<SystemTime> for Timestamp {
    fn from(time: SystemTime) -> Self {
        Self(jiff::Timestamp::try_from(time).unwrap_or_default().as_millisecond())
    }
}

impl From<Timestamp> for jiff::Timestamp {
    fn from(time: Timestamp) -> Self {
        Self::from_millisecond(time.0).unwrap_or_default()
    }
}

impl fmt::Display for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:.3}", jiff::Timestamp::from(*self))
    }
}

impl FromStr for Timestamp {
    type Err = jiff::Error;

    fn from_str(text: &str) -> Result<Self, jiff::Error> {
        jiff::fmt::temporal::DateTimeParser::new().parse_timestamp(text).map(|time| Self(time.as_millisecond()))
    }
}

deserialize_from_text!(Timestamp, "a time in RFC 3339");

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn a_duration_that_is_worked_out_can_be_read_back() {
        let longest = Duration::LONGEST;
        for long in [longest + longest, Timestamp(i64::MAX).since(Timestamp(0)), std::time::Duration::MAX.into()] {
            assert_eq!(long.to_string().parse(), Ok(long));
        }
    }

    #[test]
    fn durations_read_as_people_type_them() {
        let cases = [
            ("90s", "1m30s"),
            ("1h30m", "1h30m"),
            ("1.5h", "1h30m"),
            ("2 hours", "2h"),
            ("2H", "2h"),
            ("36h", "1d12h"),
            ("1w", "7d"),
            ("01:30:00", "1h30m"),
            ("1-12:00:00", "1d12h"),
            ("250ms", "250ms"),
            ("0", "0s"),
        ];
        for (text, expected) in cases {
            assert_eq!(text.parse::<Duration>().unwrap().to_string(), expected, "{text}");
        }
    }

    #[test]
    fn ambiguous_and_impossible_durations_are_refused() {
        for text in ["", "90", "-5s", "5s ago", "1:30", "1 month", "soon", "3651d", "99999999999999999999h"] {
            assert!(text.parse::<Duration>().is_err(), "{text}");
        }
    }

    #[test]
    fn durations_round_down_to_their_largest_units() {
        let rounded = |text: &str, units| text.parse::<Duration>().unwrap().rounded_down(units).to_string();
        assert_eq!(rounded("2h5m7s", 1), "2h");
        assert_eq!(rounded("2h5m7s", 2), "2h5m");
        assert_eq!(rounded("2h7s", 2), "2h");
        assert_eq!(rounded("7s500ms", 2), "7s");
        assert_eq!(rounded("500ms", 2), "0s");
    }

    #[test]
    fn sizes_read_as_people_type_them() {
        for text in ["8G", "8g", "8 GB", "8GiB", "8Gi", "8192M", " 8.0G "] {
            assert_eq!(text.parse(), Ok(Size(8 << 30)), "{text}");
        }
        assert_eq!("0".parse(), Ok(Size(0)));
        for text in ["", "8", "G", "8X", "-8G", "1,5G", "1.2.3G", "99999999999T"] {
            assert!(text.parse::<Size>().is_err(), "{text}");
        }
    }

    #[test]
    fn sizes_print_to_one_decimal() {
        let printed = [0, 1000, 642 << 20, 24 << 30, 30_310 << 20].map(|bytes| Size(bytes).to_string());
        assert_eq!(printed, ["0B", "1000B", "642M", "24G", "29.6G"]);
    }

    #[test]
    fn timestamps_always_have_three_decimals() {
        assert_eq!(Timestamp(1_767_605_400_120).to_string(), "2026-01-05T09:30:00.120Z");
        assert_eq!("2026-01-05T09:30:00.000Z".parse::<Timestamp>().unwrap().to_string(), "2026-01-05T09:30:00.000Z");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_printed_duration_reads_back(millis in 0..=Duration::LONGEST.0) {
            prop_assert_eq!(Duration(millis).to_string().parse(), Ok(Duration(millis)));
        }
    }
}
