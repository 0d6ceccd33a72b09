//! Splitting a line into words, figures and punctuation. Quotes are skipped, so that JSON, a Python dict and a plain
//! print all read alike.

use std::hash::{BuildHasher, Hasher};
use std::ops::Range;

use foldhash::fast::FixedState;

/// These words are cut from digits that follow them, as in `epoch24`.
const COUNTER_WORDS: [&str; 6] = ["epoch", "iteration", "iter", "step", "batch", "ep"];
const MAX_UNIT_LENGTH: usize = 9;

/// These tables serve the loops through which nearly every byte of a log goes.
const IS_SKIPPED: [bool; 256] = byte_set(b" \t\"'#`");
const IS_IN_WORD: [bool; 256] = byte_set(b"abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_");
const IS_IN_ID: [bool; 256] = byte_set(b"abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_/:-.");

const fn byte_set(mut members: &[u8]) -> [bool; 256] {
    let mut set = [false; 256];
    while let [first, rest @ ..] = members {
        set[*first as usize] = true;
        members = rest;
    }
    set
}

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
        self.scan_first(text, usize::MAX);
    }

    /// Scans only so many tokens, and returns the rest of the text.
    pub(crate) fn scan_first<'a>(&mut self, text: &'a str, tokens: usize) -> &'a str {
        self.tokens.clear();
        self.figures.clear();
        self.template = 0;
        let mut scanner = Scanner { text, at: 0, line: self };
        while scanner.line.tokens.len() < tokens && scanner.next_token() {}
        &text[scanner.at..]
    }
}

/// Mixes `bytes` into `hash`. A collision only makes two formats or names pass for one.
pub(crate) fn mix(hash: u64, bytes: &[u8]) -> u64 {
    let mut hasher = FixedState::with_seed(hash).build_hasher();
    hasher.write(bytes);
    hasher.finish()
}

struct Scanner<'a> {
    text: &'a str,
    at: usize,
    line: &'a mut ScannedLine,
}

impl Scanner<'_> {
    /// Returns false at the end of the text.
    fn next_token(&mut self) -> bool {
        let gap = self.at;
        self.at = self.end_of(gap, |byte| IS_SKIPPED[usize::from(byte)]);
        let Some(&byte) = self.text.as_bytes().get(self.at) else { return false };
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
            b'/' if (self.at > gap || gap == 0) && self.byte(self.at + 1).is_ascii_alphabetic() => self.path(),
            _ => self.mark(Token::Break, 1),
        }
        true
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

    fn end_of(&self, mut at: usize, accept: impl Fn(u8) -> bool) -> usize {
        while self.text.as_bytes().get(at).is_some_and(|&byte| accept(byte)) {
            at += 1;
        }
        at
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
        self.line.template = self.line.template.rotate_left(7).wrapping_add(1 + u64::from(figure.of.is_some()));
        self.line.tokens.push(Token::Figure(self.line.figures.len()));
        self.line.figures.push(figure);
    }

    /// `gap` is where the token before has ended.
    fn word(&mut self, gap: usize) {
        let start = self.at;
        self.at = self.end_of_word(start);
        let bytes = self.text.as_bytes();
        let mut word = &bytes[start..self.at];
        match word {
            b"nan" | b"NaN" | b"NAN" | b"Nan" => return self.push_figure(Figure::exact(f64::NAN)),
            b"inf" | b"Inf" | b"Infinity" => return self.push_figure(Figure::exact(f64::INFINITY)),
            // A counter's digits end its word, or stand in a long one such as `Epoch2-step74-loss`.
            [.., b'0'..=b'9' | 0x80..=0xff]
            | [b'e' | b'E' | b's' | b'S' | b't' | b'T', _, _, _, _, _, _, _, _, _, ..] => {
                if let Some((name, digits)) = split_counter(word) {
                    word = name;
                    self.at = start + digits;
                }
            }
            _ => {}
        }
        let is_wide_gap = matches!(bytes[gap..start], [b'\t', ..] | [_, b' ' | b'\t', ..]);
        if is_wide_gap && matches!(self.line.tokens.last(), Some(Token::Word(_))) {
            self.line.tokens.push(Token::Break);
        }
        self.line.template = mix(self.line.template, word);
        self.line.tokens.push(Token::Word(start..start + word.len()));
        // The point in `Ep.: 3` and `Val. loss` ends no phrase.
        if word.len() <= "Valid".len() && matches!(bytes[self.at..], [b'.', b' ' | b':' | b'=', ..]) {
            self.at += 1;
        }
    }

    fn end_of_word(&self, start: usize) -> usize {
        let mut at = start;
        loop {
            at = self.end_of(at, |byte| IS_IN_WORD[usize::from(byte)]);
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
                value = if value < u64::MAX / 10 { value * 10 + u64::from(digit - b'0') } else { u64::MAX };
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
        let is_negative = self.byte(start) == b'-';
        if is_negative && !self.is_digit(start + 1) {
            return self.negative_infinity();
        }
        let (whole, whole_end) = self.integer(start + usize::from(is_negative));
        // Nearly every line begins with a date and a time.
        if matches!(self.byte(whole_end), b'-' | b':') && self.is_digit(whole_end + 1) {
            return self.skip_id(whole_end, true);
        }
        let mut end = self.end_of_decimals(whole_end);
        let is_whole = end == whole_end;
        let mut of = None;
        if is_whole && let Some((total, total_end)) = self.divisor(end) {
            of = Some(total);
            end = total_end;
        }
        let is_alone = of.is_none() && matches!(self.byte(end), b' ' | b',' | b']' | b')' | 0);
        let unit_end = if is_alone { end } else { self.end_of(end, |byte| byte.is_ascii_alphabetic() || byte == b'%') };
        if !is_alone && self.is_no_number(start..end, unit_end, is_whole) {
            return self.skip_id(end, is_whole);
        }
        #[expect(clippy::cast_precision_loss)]
        self.push_figure(match (is_whole, is_negative) {
            (true, true) => Figure { value: -(whole as f64), of, is_whole, is_precise: false },
            (true, false) => Figure { value: whole as f64, of, is_whole, is_precise: false },
            (false, _) => decimal(&self.text[start..end]),
        });
        // A longer word after a decimal, as in `0.7step 4`, is that of the next print.
        let is_next_print = !is_whole && unit_end - end > "GiB".len();
        self.unit(end, if is_next_print { end } else { unit_end });
    }

    /// `-info` and `--inference` are words.
    fn negative_infinity(&mut self) {
        if self.byte(self.at + "-inf".len()).is_ascii_alphabetic() {
            return self.mark(Token::Break, 1);
        }
        self.at += "-inf".len();
        self.push_figure(Figure::exact(f64::NEG_INFINITY));
    }

    /// Passes over a date, a time, a version or an id, whose first number ends at `first_end`.
    fn skip_id(&mut self, first_end: usize, is_whole: bool) {
        let mut end = self.end_of(first_end, |byte| IS_IN_ID[usize::from(byte)]);
        if is_whole
            && self.byte(first_end) == b'-'
            && matches!(self.text.as_bytes()[..end], [.., b'c', b'h'] | [.., b'c', b'h', b':'])
        {
            // Of the range in `101-200batch`, the end is the counter.
            end = first_end + 1;
        } else if self.byte(end) == b',' && (1..=3).all(|digit| self.is_digit(end + digit)) {
            // The milliseconds of Python's logger follow a comma.
            end += ",000".len();
        }
        self.mark(Token::Break, end - self.at);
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
            || (unit_end == end + 1 && matches!(self.byte(end), b'k' | b'K' | b'M' | b'B'))
    }
}

fn decimal(written: &str) -> Figure {
    let value = written.parse().or_else(|_| written.replace(',', "").parse()).unwrap_or(f64::NAN);
    let digits = written.bytes().skip_while(|byte| !matches!(byte, b'1'..=b'9')).filter(|&byte| byte != b'.');
    let is_precise = digits.take(3).filter(u8::is_ascii_digit).count() == 3;
    Figure { value, of: None, is_whole: false, is_precise }
}

/// Splits `epoch24`, `step_3` or `epoch3/10` into the name and the position of its digits.
fn split_counter(word: &[u8]) -> Option<(&[u8], usize)> {
    let digits = word.iter().position(u8::is_ascii_digit)?;
    let ([name @ .., b'-' | b'_'] | name) = &word[..digits];
    let last_part = name.rsplit(|&byte| byte == b'_').next()?;
    let is_counter = COUNTER_WORDS.iter().any(|counter| counter.as_bytes().eq_ignore_ascii_case(last_part));
    let length = word[digits..].iter().take_while(|byte| matches!(byte, b'0'..=b'9' | b'/')).count();
    let ends_there = matches!(word[digits + length..], [] | [0x80..=0xff, ..] | [b'-', b'a'..=b'z' | b'A'..=b'Z', ..]);
    (is_counter && ends_there).then_some((name, digits))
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
