//! Progress bars: tqdm's, rich's and Keras's.

use crate::formats::{Count, Meaning, Phase};

/// A bar with a word that begins so is about something other than training.
const OTHER_ACTIVITIES: [&str; 26] = [
    "preprocess",
    "prepar",
    "build",
    "extract",
    "encod",
    "convert",
    "resolv",
    "index",
    "sanity",
    "download",
    "upload",
    "load",
    "fetch",
    "map",
    "filter",
    "writ",
    "read",
    "cach",
    "sampl",
    "generat",
    "predict",
    "tokeniz",
    "sav",
    "scan",
    "dataset",
    "split",
];

/// What a bar's label says that it is for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum BarPurpose {
    Training,
    /// The bar counts finished epochs.
    Epochs,
    Evaluation(Phase),
    /// Downloading, tokenizing, sampling and the like.
    Other,
    #[default]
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
    /// tqdm's `01:12<10:30`.
    times: &'a str,
    pub(super) counts_data: bool,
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
        let (before, figures) = head.bytes().rposition(|byte| byte == b' ').map_or(("", head), |at| head.split_at(at));
        let figures = figures.trim_ascii_start();
        let count = match split_at_byte(figures, b'/') {
            Some((at, of)) => Count { at: scaled(at)?, of: scaled(of) },
            None => Count { at: scaled(figures)?, of: None },
        };
        // The label ends at the percentage, or at the bar itself if there is no percentage.
        let label = match before.strip_suffix('|').and_then(|before| memchr::memrchr(b'|', before.as_bytes())) {
            Some(at) => without_percentage(&before[..at]),
            None => without_percentage(before),
        };

        let mut depth = 0;
        let closes = |&at: &usize| {
            depth += if bytes[open + at] == b'[' { 1 } else { -1 };
            depth == 0
        };
        let close = open + memchr::memchr2_iter(b'[', b']', &bytes[open..]).find(closes)?;
        let inside = &text[open + 1..close];
        let (times, rest) = split_at_byte(inside, b',').unwrap_or((inside, ""));
        let (rate, postfix) = split_at_byte(rest, b',').unwrap_or((rest, ""));
        let label = label.trim_ascii_end().trim_end_matches(':');
        let counts_data = rate.ends_with("B/s") || rate.ends_with("examples/s") && postfix.is_empty();
        Some(Self { count, label, postfix, trailing_text: text[close + 1..].trim_ascii_start(), times, counts_data })
    }

    /// `label ━━━╸━━ 9/20 …` from rich, and `9/20 ━━━━━━ …` or `9/20 [==>...] …` from Keras.
    fn rich_or_keras(text: &'a str) -> Option<Self> {
        let is_stroke = |c: char| matches!(c, '━' | '╸' | '╺' | '─');
        let starts_bar = |&at: &usize| {
            text[at..].starts_with(['━', '╸', '╺']) || (text[at..].starts_with('─') && text[..at].ends_with("% "))
        };
        // 0xe2 is the first byte of each stroke.
        let (before, after) = if let Some(at) = memchr::memchr_iter(0xe2, text.as_bytes()).find(starts_bar) {
            (&text[..at], text[at..].trim_start_matches(is_stroke))
        } else {
            let counted = Some(text.trim_ascii_start()).filter(|it| it.starts_with(|c: char| c.is_ascii_digit()))?;
            let (before, rest) = split_at_byte(counted, b' ')?;
            (before, rest.strip_prefix('[')?.trim_start_matches(['=', '>', '.']).strip_prefix(']')?)
        };
        let fraction = |word: &str| {
            let (at, of) = word.split_once('/')?;
            Some(Count { at: at.parse().ok()?, of: of.parse().ok().filter(|_| !of.contains('.')) })
        };
        let mut words =
            after.split_ascii_whitespace().take(2).filter(|word| word.starts_with(|c: char| c.is_ascii_digit()));
        let (count, label) = match words.find_map(fraction).filter(|count| count.of.is_some()) {
            Some(count) => (count, without_percentage(before).trim_ascii_end().trim_end_matches(':')),
            None => (fraction(before.trim_ascii())?, ""),
        };
        let (postfix, trailing_text) = after.split_at(end_of_postfix(after));
        Some(Self {
            count,
            label,
            postfix,
            trailing_text,
            times: "",
            counts_data: postfix.split(' ').take(4).any(|it| it.ends_with("B/s")),
        })
    }

    /// Whether `text` is a piece of a bar, which a launcher has cut in two or another print has drawn over.
    pub(crate) fn is_torn(text: &str) -> bool {
        let has_rate = || text.contains("it/s") || text.contains("s/it");
        match memchr::memrchr2(b'[', b']', text.as_bytes()) {
            Some(at) if text.as_bytes()[at] == b'[' => text[..at].contains("%|"),
            Some(at) => at + 1 == text.len() && !text.contains('[') && (text.contains('=') || has_rate()),
            None => false,
        }
    }

    /// The seconds that the bar has run, and those that it expects to need still.
    pub(crate) fn seconds(&self) -> (Option<u64>, Option<u64>) {
        let seconds = |clock: &str| {
            clock.split(':').try_fold(0u64, |sum, part| Some(sum.saturating_mul(60).saturating_add(part.parse().ok()?)))
        };
        let (elapsed, left) = self.times.split_once('<').unwrap_or((self.times, ""));
        (seconds(elapsed), seconds(left))
    }

    pub(super) fn purpose_of_label(&self) -> BarPurpose {
        // What follows `=`, a comma or `|` is a metric, such as `val_loss=0.3`.
        let title = self.label.split(['=', ',', '|']).next().unwrap_or_default();
        let has_number = title.contains(|c: char| c.is_ascii_digit());
        let mut purpose = BarPurpose::Unknown;
        let mut words =
            title.split(|c: char| !c.is_alphabetic() && c != '_').filter(|word| !word.is_empty()).peekable();
        while let Some(word) = words.next() {
            let meaning = Meaning::of(word);
            let names_metric = words.peek().is_some_and(|next| Meaning::of(next).intersects(Meaning::RESULT));
            purpose = match Phase::named_by(meaning) {
                _ if is_other_activity(word) && purpose != BarPurpose::Training => return BarPurpose::Other,
                _ if meaning.intersects(Meaning::RESULT) => break,
                // In `Epoch 1 val loss 0.3` the word is part of a metric's name.
                Some(_) if names_metric && purpose == BarPurpose::Training => break,
                Some(phase) if phase.is_evaluation() => return BarPurpose::Evaluation(phase),
                // `Train epoch` is the bar of one epoch's batches.
                _ if meaning.contains(Meaning::EPOCH | Meaning::PLURAL) && !has_number => BarPurpose::Epochs,
                _ if meaning == Meaning::EPOCH && purpose == BarPurpose::Unknown && !has_number => BarPurpose::Epochs,
                Some(_) if purpose == BarPurpose::Epochs => purpose,
                Some(_) => BarPurpose::Training,
                // Any loop may be over `Batches`.
                None if meaning.intersects(Meaning::COUNTER) && !word.to_ascii_lowercase().starts_with("batch") => {
                    BarPurpose::Training
                }
                None => purpose,
            };
        }
        // `Tokenizing train dataset` and `train: Scanning` only mention the training.
        let mentions_other = || title.split(' ').any(is_other_activity) && !has_number || title.contains("Scanning");
        if purpose == BarPurpose::Training && mentions_other() { BarPurpose::Other } else { purpose }
    }
}

fn is_other_activity(word: &str) -> bool {
    let begins =
        |stem: &str| word.as_bytes().get(..stem.len()).is_some_and(|it| it.eq_ignore_ascii_case(stem.as_bytes()));
    OTHER_ACTIVITIES.into_iter().any(begins) && !word.contains('_') && !word.starts_with("mAP")
}

/// These bars have no closing bracket. They end in a figure, so another print begins where a long word follows a digit.
fn end_of_postfix(text: &str) -> usize {
    let begins_word = |window: &[u8]| window[0].is_ascii_digit() && window[1..].iter().all(u8::is_ascii_alphabetic);
    let is_after_value = |&at: &usize| text[..at].trim_end_matches(|c: char| c.is_ascii_digit()).ends_with(['.', '-']);
    let mut glued =
        text.as_bytes().windows(5).enumerate().filter(|(_, window)| begins_word(window)).map(|(at, _)| at + 1);
    glued.find(is_after_value).unwrap_or(text.len())
}

/// On the few bytes of a bar's fields this is several times faster than `split_once`.
fn split_at_byte(text: &str, mark: u8) -> Option<(&str, &str)> {
    let at = text.bytes().position(|byte| byte == mark)?;
    Some((&text[..at], &text[at + 1..]))
}

fn without_percentage(text: &str) -> &str {
    let before_sign = text.trim_ascii_end().strip_suffix('%');
    before_sign.map_or(text, |before| before.trim_end_matches(|c: char| c.is_ascii_digit()))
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
