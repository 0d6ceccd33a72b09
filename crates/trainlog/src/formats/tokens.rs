//! Splitting a line into words, figures and punctuation. Quotes are skipped, so that JSON, a Python dict and a plain
//! print all read alike.

use std::ops::Range;

/// These words are cut from digits that follow them, as in `epoch24`.
const COUNTER_WORDS: [&str; 6] = ["epoch", "iteration", "iter", "step", "batch", "ep"];
const MAX_UNIT_LENGTH: usize = 9;

/// A number or a fraction, as it is written.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Figure {
    pub(crate) value: f64,
    /// The `10` of `3/10`.
    pub(crate) of: Option<u64>,
    /// Set if the number is written without a point or an exponent.
    pub(crate) is_whole: bool,
    /// Set if the number has three significant digits or more, as a measurement does and a setting seldom does.
    pub(crate) is_precise: bool,
}

impl Figure {
    pub(crate) fn exact(value: f64) -> Self {
        Self { value, of: None, is_whole: value.fract() == 0.0, is_precise: true }
    }

    #[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss)]
    pub(crate) fn as_count(self) -> Option<u64> {
        let count = self.value as u64;
        #[expect(clippy::cast_precision_loss, clippy::float_cmp)]
        (count as f64 == self.value).then_some(count)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Token {
    Word(Range<usize>),
    /// The index of a [`Figure`].
    Figure(usize),
    /// Letters or `%` directly after a figure.
    Unit(Range<usize>),
    /// `=` or `:`.
    Assign,
    Open,
    Close,
    /// Anything else, such as a comma, a date, a version or a wide gap between words. It ends a phrase.
    Break,
}

/// One line's tokens. A value is reused from line to line, so that scanning allocates nothing.
#[derive(Clone, Debug, Default)]
pub(crate) struct ScannedLine {
    pub(super) tokens: Vec<Token>,
    pub(crate) figures: Vec<Figure>,
    /// A hash of the line with its numbers masked. Lines from one print statement have the same.
    pub(super) template: u64,
}

impl ScannedLine {
    pub(crate) fn scan(&mut self, text: &str) {
        self.tokens.clear();
        self.figures.clear();
        self.template = 0;
        Scanner { text, at: 0, line: self }.run();
    }
}

/// Mixes `bytes` into `hash`. A collision only makes two formats or names pass for one.
pub(crate) fn mix(mut hash: u64, bytes: &[u8]) -> u64 {
    let step = |hash: u64, word: u64| (hash.rotate_left(23) ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let (words, rest) = bytes.as_chunks();
    for word in words {
        hash = step(hash, u64::from_le_bytes(*word));
    }
    step(hash, rest.iter().fold(1, |word, &byte| word << 8 | u64::from(byte)))
}

struct Scanner<'a> {
    text: &'a str,
    at: usize,
    line: &'a mut ScannedLine,
}

impl Scanner<'_> {
    fn run(mut self) {
        loop {
            let gap = self.at;
            self.at = self.end_of(gap, |byte| matches!(byte, b' ' | b'\t' | b'"' | b'\'' | b'#' | b'`'));
            let Some(&byte) = self.text.as_bytes().get(self.at) else { return };
            match byte {
                b'a'..=b'z' | b'A'..=b'Z' | b'_' => self.word(gap),
                b'0'..=b'9' => self.number(),
                b'-' | b'.' if self.begins_number() => self.number(),
                b'=' | b':' => self.mark(Token::Assign, 1),
                b'[' | b'(' | b'{' => self.mark(Token::Open, 1),
                b']' | b')' | b'}' => self.mark(Token::Close, 1),
                0x80.. => match self.char(self.at) {
                    letter if letter.is_alphabetic() => self.word(gap),
                    '：' => self.mark(Token::Assign, 3),
                    '（' | '【' => self.mark(Token::Open, 3),
                    '）' | '】' => self.mark(Token::Close, 3),
                    other => self.mark(Token::Break, other.len_utf8()),
                },
                b'/' if self.at > gap && self.byte(self.at + 1).is_ascii_alphabetic() => self.path(),
                _ => self.mark(Token::Break, 1),
            }
        }
    }

    /// The name of a checkpoint often has figures in it, as in `/runs/step=47-val_loss=0.00.ckpt`.
    fn path(&mut self) {
        let end = self.end_of(self.at, |byte| !matches!(byte, b' ' | b'\t' | b'"' | b'\'' | b','));
        self.mark(Token::Break, end - self.at);
    }

    fn byte(&self, at: usize) -> u8 {
        self.text.as_bytes().get(at).copied().unwrap_or(0)
    }

    fn char(&self, at: usize) -> char {
        self.text[at..].chars().next().unwrap_or_default()
    }

    fn is_digit(&self, at: usize) -> bool {
        self.byte(at).is_ascii_digit()
    }

    fn end_of(&self, at: usize, accept: impl Fn(u8) -> bool) -> usize {
        let rest = self.text.as_bytes().get(at..).unwrap_or_default();
        at + rest.iter().position(|&byte| !accept(byte)).unwrap_or(rest.len())
    }

    /// A row of dashes or dots before a number, as in `loss-----0.3`, is no sign or point.
    fn begins_number(&self) -> bool {
        let is_repeated = self.at > 0 && self.byte(self.at - 1) == self.byte(self.at);
        !is_repeated && (self.is_digit(self.at + 1) || self.text[self.at..].starts_with("-inf"))
    }

    fn mark(&mut self, token: Token, length: usize) {
        self.at += length;
        // A row of one mark, as in `=====`, counts once.
        if matches!(token, Token::Open | Token::Close) || self.line.tokens.last() != Some(&token) {
            self.line.tokens.push(token);
        }
    }

    fn push_figure(&mut self, figure: Figure) {
        self.line.template = mix(self.line.template, &[u8::from(figure.of.is_some())]);
        self.line.tokens.push(Token::Figure(self.line.figures.len()));
        self.line.figures.push(figure);
    }

    /// `gap` is where the token before has ended.
    fn word(&mut self, gap: usize) {
        let start = self.at;
        self.at = self.end_of_word(start);
        let mut word = &self.text[start..self.at];
        let value = match word {
            "nan" | "NaN" | "NAN" | "Nan" => Some(f64::NAN),
            "inf" | "Inf" | "Infinity" => Some(f64::INFINITY),
            _ => None,
        };
        if let Some(value) = value {
            return self.push_figure(Figure::exact(value));
        }
        if let Some((name, digits)) = split_counter(word) {
            word = name;
            self.at = start + digits;
        }
        let is_wide_gap = matches!(self.text.as_bytes()[gap..start], [b'\t', ..] | [_, b' ' | b'\t', ..]);
        if is_wide_gap && matches!(self.line.tokens.last(), Some(Token::Word(_))) {
            self.line.tokens.push(Token::Break);
        }
        self.line.template = mix(self.line.template, word.as_bytes());
        self.line.tokens.push(Token::Word(start..start + word.len()));
    }

    fn end_of_word(&self, start: usize) -> usize {
        let mut at = start;
        loop {
            at = self.end_of(at, |byte| byte.is_ascii_alphanumeric() || byte == b'_');
            at += match (self.byte(at), self.byte(at + 1)) {
                // These characters join the parts of one name: `train/loss`, `train-logloss`, `Acc@1`, `valid_1's`.
                (b'/' | b'-' | b'.' | b'@' | b'\'', next) if next.is_ascii_alphanumeric() => 1,
                // These go on in `mAP@.5:.95`.
                (b'@', b'.') => 1,
                (b':', b'.' | b'0') if self.text[start..at].ends_with(".5") => 1,
                (0x80.., _) if self.char(at).is_alphabetic() => {
                    let length = self.char(at).len_utf8();
                    // Chinese has no space before a number.
                    if self.is_digit(at + length) {
                        return at + length;
                    }
                    length
                }
                _ => return at,
            };
        }
    }

    /// Reads digits, with optional commas between the thousands. Returns their value and their end.
    fn integer(&self, mut at: usize) -> (u64, usize) {
        let mut value = 0u64;
        loop {
            while let digit @ b'0'..=b'9' = self.byte(at) {
                value = value.saturating_mul(10).saturating_add((digit - b'0').into());
                at += 1;
            }
            let is_group = self.byte(at) == b',' && self.end_of(at + 1, |byte| byte.is_ascii_digit()) == at + 4;
            if !is_group || value == 0 {
                return (value, at);
            }
            at += 1;
        }
    }

    /// Returns the end of the point, the decimals and the exponent that begin at `at`.
    fn end_of_decimals(&self, mut at: usize) -> usize {
        if self.byte(at) == b'.' && self.is_digit(at + 1) {
            at = self.end_of(at + 1, |byte| byte.is_ascii_digit());
        }
        let exponent = at + 1 + usize::from(matches!(self.byte(at + 1), b'+' | b'-'));
        if matches!(self.byte(at), b'e' | b'E') && self.is_digit(exponent) {
            at = self.end_of(exponent, |byte| byte.is_ascii_digit());
        }
        at
    }

    /// Reads the rest of `3/10`, `3 / 10`, `3 of 10`, `3 out of 10` or `[3]/[10]`. Returns the total and its end.
    fn divisor(&self, at: usize) -> Option<(u64, usize)> {
        let at = self.end_of(at, |byte| byte == b' ');
        let separator = match self.text.as_bytes()[at..] {
            [b'/', ..] => 1,
            [b'o', b'f', b' ', ..] | [b']', b'/', b'[', ..] => 3,
            [b'o', b'u', b't', b' ', b'o', b'f', b' ', ..] => 7,
            _ => return None,
        };
        let digits = self.end_of(at + separator, |byte| byte == b' ');
        self.is_digit(digits).then(|| self.integer(digits))
    }

    fn number(&mut self) {
        let start = self.at;
        if self.text[start..].starts_with("-inf") {
            self.at += 4;
            // `-info` and `--inference` are words.
            if self.byte(self.at).is_ascii_alphabetic() {
                self.at = start;
                return self.mark(Token::Break, 1);
            }
            return self.push_figure(Figure::exact(f64::NEG_INFINITY));
        }
        let is_negative = self.byte(start) == b'-';
        let (whole, whole_end) = self.integer(start + usize::from(is_negative));
        let mut end = self.end_of_decimals(whole_end);
        let is_whole = end == whole_end;
        let mut of = None;
        if is_whole && let Some((total, total_end)) = self.divisor(end) {
            of = Some(total);
            end = total_end;
        }

        let unit_end = self.end_of(end, |byte| byte.is_ascii_alphabetic() || byte == b'%');
        if self.is_no_number(start..end, unit_end, is_whole) {
            // Of the range in `101-200batch`, the end is the counter.
            let range_end = self.end_of(end + 1, |byte| byte.is_ascii_digit());
            if is_whole
                && self.byte(end) == b'-'
                && self.text.get(range_end..).is_some_and(|it| it.starts_with("batch"))
            {
                return self.mark(Token::Break, end + 1 - start);
            }
            let is_part = |byte: u8| byte.is_ascii_alphanumeric() || matches!(byte, b'/' | b':' | b'-' | b'.' | b'_');
            let length = self.end_of(end, is_part) - start;
            // The milliseconds of Python's logger follow a comma.
            let has_milliseconds = self.byte(start + length) == b',' && self.is_digit(start + length + 3);
            return self
                .mark(Token::Break, length + 4 * usize::from(has_milliseconds && self.is_digit(start + length + 1)));
        }
        let written = &self.text[start..end];
        #[expect(clippy::cast_precision_loss)]
        let value = match (is_whole, is_negative) {
            (true, true) => -(whole as f64),
            (true, false) => whole as f64,
            (false, _) => written.parse().or_else(|_| written.replace(',', "").parse()).unwrap_or(f64::NAN),
        };
        let significant = written.trim_start_matches(['-', '0', '.']).bytes().take_while(|byte| byte | 0x20 != b'e');
        let is_precise = !is_whole && significant.filter(u8::is_ascii_digit).nth(2).is_some();
        self.push_figure(Figure { value, of, is_whole, is_precise });

        self.unit(end, unit_end);
    }

    /// Reads `ms`, `%` or `ms/step`. `end` is where the letters before any slash end.
    fn unit(&mut self, start: usize, mut end: usize) {
        if self.byte(end) == b'/'
            && self.byte(end + 1).is_ascii_alphabetic()
            && (end > start || self.byte(end + 2) < b'A')
        {
            end = self.end_of(end + 1, |byte| byte.is_ascii_alphabetic());
        }
        // Letters that go on as a name, as in `0.3acc=0.9`, are no unit.
        let is_name = end - start > MAX_UNIT_LENGTH || matches!(self.byte(end), b'_' | b'=');
        self.at = if is_name { start } else { end };
        if self.at > start {
            self.line.tokens.push(Token::Unit(start..end));
        }
    }

    /// A number that runs on into more digits is a date, a time, a version or an id. A suffix that scales it, as in
    /// `12k`, would make it wrong.
    fn is_no_number(&self, number: Range<usize>, unit_end: usize, is_whole: bool) -> bool {
        let Range { start, end } = number;
        let runs_on = |at| matches!(self.byte(at), b'/' | b':' | b'-' | b'.' | b'_') && self.is_digit(at + 1);
        let is_pair_of_decimals = !is_whole && self.byte(end) == b'/';
        let is_day = end == start + 5 && self.byte(start + 2) == b'/' && self.byte(end) == b' ' && runs_on(end + 3);
        (runs_on(end) && !is_pair_of_decimals)
            || is_day
            || (unit_end > end && self.is_digit(unit_end))
            || matches!(&self.text[end..unit_end], "k" | "K" | "M" | "B")
    }
}

/// Splits `epoch24`, `step_3` or `epoch3/10` into the name and the position of its digits.
fn split_counter(word: &str) -> Option<(&str, usize)> {
    if !matches!(word.as_bytes()[0] | 0x20, b'e' | b'i' | b's' | b'b') {
        return None;
    }
    let digits = word.bytes().position(|byte| byte.is_ascii_digit())?;
    let name = word[..digits].strip_suffix(['-', '_']).unwrap_or(&word[..digits]);
    let rest = word[digits..].trim_start_matches(|c: char| c.is_ascii_digit() || c == '/');
    let is_counter = COUNTER_WORDS.iter().any(|counter| counter.eq_ignore_ascii_case(name));
    (is_counter && !rest.starts_with(|c: char| c.is_ascii())).then_some((name, digits))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn scanned(text: &str) -> ScannedLine {
        let mut line = ScannedLine::default();
        line.scan(text);
        line
    }

    fn figures(text: &str) -> String {
        let show = |it: &Figure| it.of.map_or_else(|| it.value.to_string(), |of| format!("{}/{of}", it.value));
        scanned(text).figures.iter().map(show).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn numbers_are_read_in_every_spelling() {
        assert_eq!(figures("a=1,200 b -2.5e-3, c .5 d=-inf e NaN 8ms"), "1200 -0.0025 0.5 -inf NaN 8");
        assert_eq!(figures("3/10, 3 / 10, 3 of 10, [3]/[10], 0.3/0.4"), "3/10 3/10 3/10 3/10 0.3 0.4");
        assert_eq!(figures("epoch24 第3轮 损失：0.5 0.1acc=0.2"), "24 3 0.5 0.1 0.2");
    }

    #[test]
    fn dates_times_versions_and_names_have_no_numbers() {
        assert_eq!(figures("2026-01-05 09:30:00,120 03/14 09:10:00 v2.3.0 640x480 12k -info mAP@.5:.95 Acc@1"), "");
    }

    #[test]
    fn lines_from_one_print_have_one_template() {
        let template = |text| scanned(text).template;
        assert_eq!(template("[==>..] step   9: loss 1 (8ms)"), template("[====>] step 100: loss nan (1.2s)"));
        assert_ne!(template("step 9: loss 1"), template("step 9: acc 1"));
    }
}
