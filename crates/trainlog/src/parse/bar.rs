//! Progress bars: tqdm's, rich's and Keras's.

use super::names;
use super::parsed::Count;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum BarPurpose {
    Training,
    /// The bar counts finished epochs.
    Epochs,
    /// Downloading, validating, sampling and the like.
    NotTraining,
    Unknown,
}

#[derive(Debug)]
pub(crate) struct Bar<'a> {
    pub(crate) count: Count,
    /// The text before the bar and the text after its figures. Either may hold metrics.
    pub(crate) label: &'a str,
    pub(crate) postfix: &'a str,
    /// Text that some other print has added to the bar's line.
    pub(crate) trailing_text: &'a str,
    counts_bytes: bool,
}

impl<'a> Bar<'a> {
    pub(crate) fn find(text: &'a str) -> Option<Self> {
        Self::tqdm(text).or_else(|| Self::rich_or_keras(text))
    }

    /// `label:  45%|████▌     | 9/20 [00:01<00:01, 8.5it/s, loss=0.3]`, or `label: 37it [00:01, 27.2it/s]`.
    fn tqdm(text: &'a str) -> Option<Self> {
        let bytes = text.as_bytes();
        let opens_elapsed_time = |&at: &usize| {
            let digits = bytes[at + 1..].iter().take_while(|byte| byte.is_ascii_digit()).count();
            let after_clock = bytes[at + 1..].iter().find(|byte| !byte.is_ascii_digit() && **byte != b':');
            at > 1
                && bytes[at - 1] == b' '
                && digits > 0
                && bytes.get(at + 1 + digits) == Some(&b':')
                && matches!(after_clock, Some(b'<' | b','))
        };
        let open = memchr::memchr_iter(b'[', bytes).find(opens_elapsed_time)?;
        let head = &text[..open - 1];
        let (before, figures) = head.rsplit_once(' ').unwrap_or(("", head));
        let count = match figures.split_once('/') {
            Some((at, of)) => Count { at: scaled(at)?, of: scaled(of) },
            None => Count { at: scaled(figures)?, of: None },
        };
        // The label ends at the percentage, or at the bar itself if there is no percentage.
        let label = match before.strip_suffix('|').and_then(|before| memchr::memrchr(b'|', before.as_bytes())) {
            Some(at) if before[..at].ends_with('%') => before[..at - 1].trim_end_matches(|c: char| c.is_ascii_digit()),
            Some(at) => &before[..at],
            None => before,
        };

        let mut depth = 0;
        let closes = |&at: &usize| {
            depth += if bytes[open + at] == b'[' { 1 } else { -1 };
            depth == 0
        };
        let close = open + memchr::memchr2_iter(b'[', b']', &bytes[open..]).find(closes)?;
        let mut fields = text[open + 1..close].splitn(3, ',').skip(1);
        let rate = fields.next().unwrap_or_default();
        let postfix = fields.next().unwrap_or_default();
        let label = label.trim_ascii_end().trim_end_matches(':');
        let counts_bytes = rate.ends_with("B/s");
        Some(Self { count, label, postfix, trailing_text: text[close + 1..].trim_ascii_start(), counts_bytes })
    }

    /// `label ━━━╸━━ 9/20 …` from rich, and `9/20 ━━━━━━ …` or `9/20 [==>...] …` from Keras.
    fn rich_or_keras(text: &'a str) -> Option<Self> {
        let is_stroke = |c: char| matches!(c, '━' | '╸' | '╺' | '─');
        let first_stroke = if text.is_ascii() { None } else { text.find(['━', '╸', '╺']) };
        let (before, after) = if let Some(at) = first_stroke {
            (&text[..at], text[at..].trim_start_matches(is_stroke))
        } else {
            let (before, rest) = text.trim_ascii_start().split_once(' ').filter(|(_, rest)| rest.starts_with('['))?;
            (before, rest[1..].trim_start_matches(['=', '>', '.']).strip_prefix(']')?)
        };
        let fraction = |word: &str| {
            let (at, of) = word.split_once('/')?;
            Some(Count { at: at.parse().ok()?, of: of.parse().ok().filter(|_| !of.contains('.')) })
        };
        let mut words =
            after.split_ascii_whitespace().take(2).filter(|word| word.starts_with(|c: char| c.is_ascii_digit()));
        let (count, label) = match words.find_map(fraction).filter(|count| count.of.is_some()) {
            Some(count) => (count, before.trim_ascii_end().trim_end_matches('%')),
            None => (fraction(before.trim_ascii())?, ""),
        };
        Some(Self { count, label, postfix: after, trailing_text: "", counts_bytes: after.contains("B/s") })
    }

    /// What the bar is for, as far as its label tells.
    pub(crate) fn purpose(&self) -> BarPurpose {
        let mut purpose = if self.counts_bytes { BarPurpose::NotTraining } else { BarPurpose::Unknown };
        let mut buffer = [0; 12];
        // What follows `=`, a comma or `|` is a metric, such as `val_loss=0.3`.
        let title = self.label.split(['=', ',', '|']).next().unwrap_or_default();
        let has_no_number = !title.contains(|c: char| c.is_ascii_digit());
        for word in
            title.as_bytes().split(|&byte| !byte.is_ascii_alphabetic() && byte != b'_').filter(|word| !word.is_empty())
        {
            purpose = match names::lowercase_prefix(word, &mut buffer) {
                b"loss" | b"acc" => break,
                // `Train epoch` is the bar of one epoch's batches.
                b"epoch" if purpose == BarPurpose::Unknown && has_no_number => return BarPurpose::Epochs,
                b"epochs" if has_no_number => return BarPurpose::Epochs,
                b"epoch" | b"train" | b"training" | b"step" | b"steps" | b"iter" | b"iteration"
                    if purpose == BarPurpose::Unknown =>
                {
                    BarPurpose::Training
                }
                word if names::is_other_activity(word) && !word.contains(&b'_') => BarPurpose::NotTraining,
                _ => purpose,
            };
        }
        purpose
    }
}

/// Parses a count that may have a unit: `1200`, `1.20M` or `37it`.
#[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss)]
fn scaled(text: &str) -> Option<u64> {
    text.parse().ok().or_else(|| {
        let (number, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
        let factor = match unit.as_bytes().first() {
            Some(b'k') => 1e3,
            Some(b'M') => 1e6,
            Some(b'G') => 1e9,
            Some(b'T') => 1e12,
            _ => 1.0,
        };
        Some((number.parse::<f64>().ok()? * factor).round() as u64)
    })
}
