//! Splitting a line into words, numbers and fractions. Quotes are skipped, so that JSON, a Python dict and a plain print
//! all read alike.

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum LineToken<'a> {
    Word(&'a str),
    Number {
        value: f64,
        /// Set if the number is written without a point or an exponent.
        is_whole: bool,
    },
    Fraction(u64, u64),
    /// `=` or `:`.
    Assign,
    Open,
    Close,
    /// Anything else, such as a comma, a date or a version. It ends a phrase.
    Break,
}

pub(super) struct LineTokens<'a> {
    text: &'a str,
    at: usize,
}

impl<'a> LineTokens<'a> {
    pub(super) fn new(text: &'a str) -> Self {
        Self { text, at: 0 }
    }

    fn byte(&self, at: usize) -> u8 {
        self.text.as_bytes().get(at).copied().unwrap_or(0)
    }

    fn end_of(&self, mut at: usize, accept: impl Fn(u8) -> bool) -> usize {
        while accept(self.byte(at)) {
            at += 1;
        }
        at
    }

    fn word(&mut self) -> LineToken<'a> {
        let start = self.at;
        loop {
            self.at = self.end_of(self.at, |byte| byte.is_ascii_alphanumeric() || byte == b'_');
            // These characters join the parts of one name: `train/loss`, `train-logloss`, `Acc@1`, `valid_1's`.
            let joins = matches!(self.byte(self.at), b'/' | b'-' | b'.' | b'@' | b'\'');
            if !(joins && self.byte(self.at + 1).is_ascii_alphanumeric()) {
                break;
            }
            self.at += 1;
        }
        match &self.text[start..self.at] {
            "nan" | "NaN" | "NAN" => LineToken::Number { value: f64::NAN, is_whole: false },
            "inf" | "Inf" | "INF" | "Infinity" => LineToken::Number { value: f64::INFINITY, is_whole: false },
            word => LineToken::Word(word),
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
            if self.byte(at) != b',' || self.end_of(at + 1, |byte| byte.is_ascii_digit()) != at + 4 {
                return (value, at);
            }
            at += 1;
        }
    }

    #[expect(clippy::cast_precision_loss)]
    fn number(&mut self) -> LineToken<'a> {
        let start = self.at;
        let is_negative = self.byte(start) == b'-';
        let (whole, whole_end) = self.integer(start + usize::from(is_negative));
        let is_digit = |byte: u8| byte.is_ascii_digit();
        let mut end = whole_end;
        if self.byte(end) == b'.' && is_digit(self.byte(end + 1)) {
            end = self.end_of(end + 1, is_digit);
        }
        let exponent = end + 1 + usize::from(matches!(self.byte(end + 1), b'+' | b'-'));
        if matches!(self.byte(end), b'e' | b'E') && is_digit(self.byte(exponent)) {
            end = self.end_of(exponent, is_digit);
        }

        // A fraction is `3/10`, `3 / 10` or `3 of 10`.
        let after_spaces = self.end_of(end, |byte| byte == b' ');
        let separator = ["/", "of "].into_iter().find(|separator| self.text[after_spaces..].starts_with(separator));
        let divisor = self.end_of(after_spaces + separator.map_or(0, str::len), |byte| byte == b' ');
        let token = if end == whole_end && separator.is_some() && is_digit(self.byte(divisor)) {
            let (total, total_end) = self.integer(divisor);
            end = total_end;
            LineToken::Fraction(whole, total)
        } else if end == whole_end {
            LineToken::Number { value: if is_negative { -(whole as f64) } else { whole as f64 }, is_whole: true }
        } else {
            let value = self.text[start..end].parse().or_else(|_| self.text[start..end].replace(',', "").parse());
            value.map_or(LineToken::Break, |value| LineToken::Number { value, is_whole: false })
        };

        // A number that runs on into more digits is a date, a time, a version or an id. So is `03/14` before a time.
        let runs_on = |at| matches!(self.byte(at), b'/' | b':' | b'-' | b'.' | b'_') && is_digit(self.byte(at + 1));
        let unit_end = self.end_of(end, |byte| byte.is_ascii_alphabetic() || byte == b'%');
        let is_day = end == start + 5 && self.byte(start + 2) == b'/' && self.byte(end) == b' ' && runs_on(end + 3);
        if runs_on(end) || is_day || is_digit(self.byte(unit_end)) && unit_end > end {
            self.at = self
                .end_of(end, |byte| byte.is_ascii_alphanumeric() || matches!(byte, b'/' | b':' | b'-' | b'.' | b'_'));
            return LineToken::Break;
        }
        self.at = unit_end;
        // A suffix that scales the number, as in `12k`, would make it wrong. A unit, as in `8.29ms`, does not.
        if matches!(&self.text[end..unit_end], "k" | "K" | "M" | "B") { LineToken::Break } else { token }
    }
}

impl<'a> Iterator for LineTokens<'a> {
    type Item = LineToken<'a>;

    fn next(&mut self) -> Option<LineToken<'a>> {
        self.at = self.end_of(self.at, |byte| matches!(byte, b' ' | b'\t' | b'"' | b'\''));
        let token = match *self.text.as_bytes().get(self.at)? {
            b'a'..=b'z' | b'A'..=b'Z' | b'_' => return Some(self.word()),
            b'0'..=b'9' => return Some(self.number()),
            b'-' | b'.' if self.byte(self.at + 1).is_ascii_digit() => return Some(self.number()),
            b'=' | b':' => LineToken::Assign,
            b'[' | b'(' | b'{' => LineToken::Open,
            b']' | b')' | b'}' => LineToken::Close,
            _ => LineToken::Break,
        };
        self.at = self.end_of(self.at + 1, |byte| !byte.is_ascii());
        Some(token)
    }
}
