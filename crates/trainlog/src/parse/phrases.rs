//! Named numbers and counters in a line of any style: `loss=0.3`, `"loss": 0.3`, `val loss 0.3`, `Epoch [1][5/50]`.

use super::names::{self, Role};
use super::tokens::{Token, Tokens};
use super::{Count, Epoch, Statement};

/// A word longer than this is a path or a hash.
const MAX_WORD: usize = 48;
const MAX_METRICS: usize = 64;

/// The words since the last number or punctuation.
#[derive(Default)]
struct Phrase<'a> {
    last: Option<&'a str>,
    before_last: Option<&'a str>,
    words: usize,
    /// An `=` or `:` follows them.
    is_assigned: bool,
}

impl Statement {
    /// In validation, as also after a word such as `Test:`, the names get `val_` before them.
    pub(crate) fn read_phrases(&mut self, text: &str, mut in_validation: bool) {
        let mut phrase = Phrase::default();
        // Counters with no name before them, which count only if the line turns out to be about training.
        let (mut bare, mut bare_count) = ([Count { at: 0, of: None }; 2], 0);
        let (mut previous, mut is_first) = (Token::Break, true);
        let mut follows_epoch = false;

        let mut tokens = Tokens::new(text).peekable();
        while let Some(token) = tokens.next() {
            match token {
                // `Epoch(train) [1]` and `loss=tensor(0.3)` name their number from further away.
                Token::Word(word) if phrase.last.is_some() && is_aside(word, &phrase, previous, tokens.peek()) => {
                    self.note_word(word, &mut in_validation);
                }
                Token::Word(word) => {
                    if !matches!(previous, Token::Word(_)) {
                        phrase = Phrase::default();
                    }
                    phrase = Phrase {
                        before_last: phrase.last,
                        last: Some(word),
                        words: phrase.words + 1,
                        is_assigned: false,
                    };
                    self.note_word(word, &mut in_validation);
                    (is_first, follows_epoch) = (false, false);
                }
                Token::Is => phrase.is_assigned = true,
                Token::Open => {}
                Token::Close if matches!(previous, Token::Word(_)) => {}
                Token::Close | Token::Break => phrase = Phrase::default(),
                Token::Number { .. } | Token::Fraction(..) => {
                    let had_epoch = self.epoch.is_some();
                    let named = self.take_phrase(&std::mem::take(&mut phrase), token, in_validation);
                    let is_bracketed = previous == Token::Open;
                    let count = match token {
                        Token::Fraction(at, of) if is_bracketed || follows_epoch || is_first => {
                            Some(Count { at, of: Some(of) })
                        }
                        #[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss)]
                        Token::Number { value: value @ 0.0.., is_whole: true }
                            if (is_first && begins_with_round(text)) || (follows_epoch && is_bracketed) =>
                        {
                            Some(Count { at: value as u64, of: None })
                        }
                        _ => None,
                    };
                    if let (Some(count), false, Some(place)) = (count, named, bare.get_mut(bare_count)) {
                        (*place, bare_count) = (count, bare_count + 1);
                    }
                    follows_epoch = !had_epoch && self.epoch.is_some();
                }
            }
            previous = token;
        }
        self.take_bare(&bare[..bare_count]);
    }

    fn note_word(&mut self, word: &str, in_validation: &mut bool) {
        if !matches!(word.as_bytes()[0] | 0x20, b't' | b'v' | b'e' | b'b' | b'l' | b'r' | b's') || word.len() > 10 {
            return;
        }
        let mut lower = [0; 10];
        lower.iter_mut().zip(word.bytes()).for_each(|(to, from)| *to = from.to_ascii_lowercase());
        let word = &lower[..word.len()];
        if names::is_validation(word) {
            *in_validation = true;
            self.is_validation |= self.step.is_none() && !self.has_loss();
        } else if names::is_training(word) {
            *in_validation = false;
        } else if names::is_looking_back(word) {
            self.looks_back |= self.step.is_none() && self.epoch.is_none() && self.metrics.is_empty();
        }
    }

    /// Says whether the phrase named the number.
    #[expect(clippy::cast_precision_loss)]
    fn take_phrase(&mut self, phrase: &Phrase<'_>, token: Token<'_>, in_validation: bool) -> bool {
        let (value, is_whole, of) = match token {
            Token::Fraction(at, of) => (at as f64, true, Some(of)),
            Token::Number { value, is_whole } => (value, is_whole, None),
            _ => return false,
        };
        let Some(last) = phrase.last.filter(|word| word.len() <= MAX_WORD && self.metrics.len() < MAX_METRICS) else {
            return false;
        };
        let start = self.names.len();
        let mut words = 1;
        if let Some(first) = phrase.before_last.filter(|word| word.len() <= MAX_WORD) {
            self.push_lower(first);
            if names::begins_name(&self.names[start..]) {
                self.names.truncate(self.names.trim_end_matches("'s").len());
                self.names.push('_');
                words = 2;
            } else {
                self.names.truncate(start);
            }
        }
        self.push_lower(last);

        let mut role = names::role(&self.names[start..]);
        // timm's `Train: 3 [ 50/1251]`.
        if is_whole && of.is_none() && phrase.is_assigned && self.metrics.is_empty() && &self.names[start..] == "train"
        {
            role = Role::Epoch;
        }
        let is_counter = matches!(role, Role::Step | Role::Epoch);
        let is_known = match role {
            Role::Other | Role::Noise => false,
            Role::Validation => !is_whole,
            _ => true,
        };
        // `| wps 1200 |` after a counter is a metric. In a sentence, a word before a number is just a word.
        let is_listed = phrase.words == words && (self.step.is_some() || self.epoch.is_some()) && self.has_loss();
        if !(is_known || phrase.is_assigned || is_listed) || (of.is_some() && !is_counter) {
            self.names.truncate(start);
            return false;
        }
        self.is_prose |= is_counter && phrase.words > words && phrase.before_last.is_some_and(is_sentence_word);
        if in_validation
            && matches!(role, Role::Loss(_) | Role::Measure | Role::Other)
            && !is_setting(&self.names[start..])
        {
            self.names.insert_str(start, "val_");
            role = if role == Role::Other { role } else { Role::Validation };
        }
        self.take(start, role, value, is_whole, of);
        true
    }

    /// `[5/50]` is a step, `[1/25][5/50]` and `[1, 2000]` an epoch and a step, and `[24]` a boosting round.
    #[expect(clippy::cast_precision_loss)]
    fn take_bare(&mut self, counts: &[Count]) {
        let is_measured = self.metrics.iter().any(|metric| metric.role != Role::Other);
        if let ([first @ .., last], true) = (counts, is_measured)
            && self.step.is_none_or(|named| named.of.is_none() && last.of.is_some())
        {
            self.step = Some(*last);
            let epoch = first.first().map(|count| Epoch { value: count.at as f64, of: count.of, is_fractional: false });
            self.epoch = self.epoch.or(epoch);
        }
    }

    fn push_lower(&mut self, word: &str) {
        let start = self.names.len();
        self.names.push_str(word);
        self.names[start..].make_ascii_lowercase();
    }
}

/// `[24]`, `[1, 2000]` or `24:`, unlike a date or a time.
fn begins_with_round(text: &str) -> bool {
    let rest =
        text.trim_start_matches(['[', ',', ' ']).trim_start_matches(|c: char| c.is_ascii_digit() || ", ".contains(c));
    rest.starts_with(']') || rest.starts_with(":\t") || rest.starts_with(": ")
}

fn is_aside(word: &str, phrase: &Phrase<'_>, previous: Token<'_>, next: Option<&Token<'_>>) -> bool {
    if phrase.is_assigned {
        matches!(word, "tensor" | "Array" | "array" | "np.float32" | "np.float64")
    } else {
        previous == Token::Open && next == Some(&Token::Close)
    }
}

/// Unlike `INFO` or `Train`, these make a sentence of the counter after them.
fn is_sentence_word(word: &str) -> bool {
    matches!(word, "at" | "from" | "for" | "of" | "per" | "after" | "to" | "in" | "on" | "until" | "every" | "last")
}

/// These belong to the training wherever in a line they stand.
fn is_setting(name: &str) -> bool {
    matches!(name, "lr" | "learning_rate" | "grad_norm" | "time")
}
