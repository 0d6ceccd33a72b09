//! Named numbers and counters in a line of any style: `loss=0.3`, `"loss": 0.3`, `val loss 0.3`, `Epoch [1][5/50]`.

use super::names::{self, NameRole};
use super::parsed::{Count, Epoch, ParsedFrame};
use super::tokens::{LineToken, LineTokens};

/// A word longer than this is a path or a hash.
const MAX_WORD: usize = 48;
const MAX_METRICS: usize = 64;

/// The words since the last number or punctuation.
#[derive(Default)]
struct Phrase<'a> {
    last: Option<&'a str>,
    before_last: Option<&'a str>,
    words: usize,
    /// Set if an `=` or `:` follows the words.
    is_assigned: bool,
}

impl ParsedFrame {
    /// With `in_validation`, and after a word such as `Test:`, the names of metrics get the prefix `val_`.
    pub(crate) fn read_phrases(&mut self, text: &str, mut in_validation: bool) {
        let mut phrase = Phrase::default();
        // Counters with no name before them count only if the line turns out to be about training.
        let mut unnamed = [Count { at: 0, of: None }; 2];
        let mut unnamed_count = 0;
        let mut previous = LineToken::Break;
        let mut is_before_any_word = true;
        let mut follows_epoch = false;

        let mut tokens = LineTokens::new(text).peekable();
        while let Some(token) = tokens.next() {
            match token {
                // In `Epoch(train) [1]` and `loss=tensor(0.3)`, a word stands between the name and its number.
                LineToken::Word(word)
                    if phrase.last.is_some() && is_between_name_and_number(word, &phrase, previous, tokens.peek()) =>
                {
                    self.note_word(word, &mut in_validation);
                }
                LineToken::Word(word) => {
                    if !matches!(previous, LineToken::Word(_)) {
                        phrase = Phrase::default();
                    }
                    phrase = Phrase {
                        before_last: phrase.last,
                        last: Some(word),
                        words: phrase.words + 1,
                        is_assigned: false,
                    };
                    self.note_word(word, &mut in_validation);
                    is_before_any_word = false;
                    follows_epoch = false;
                }
                LineToken::Assign => phrase.is_assigned = true,
                LineToken::Open => {}
                LineToken::Close if matches!(previous, LineToken::Word(_)) => {}
                LineToken::Close | LineToken::Break => phrase = Phrase::default(),
                LineToken::Number { .. } | LineToken::Fraction(..) => {
                    let had_epoch = self.epoch.is_some();
                    let is_named = self.add_phrase(&std::mem::take(&mut phrase), token, in_validation);
                    let is_bracketed = previous == LineToken::Open;
                    let count = match token {
                        LineToken::Fraction(at, of) if is_bracketed || follows_epoch || is_before_any_word => {
                            Some(Count { at, of: Some(of) })
                        }
                        #[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss)]
                        LineToken::Number { value: value @ 0.0.., is_whole: true }
                            if (is_before_any_word && begins_with_round(text)) || (follows_epoch && is_bracketed) =>
                        {
                            Some(Count { at: value as u64, of: None })
                        }
                        _ => None,
                    };
                    if !is_named
                        && let Some(count) = count
                        && let Some(slot) = unnamed.get_mut(unnamed_count)
                    {
                        *slot = count;
                        unnamed_count += 1;
                    }
                    follows_epoch = !had_epoch && self.epoch.is_some();
                }
            }
            previous = token;
        }
        self.add_unnamed_counters(&unnamed[..unnamed_count]);
    }

    /// Acts on the words that change the meaning of the numbers after them.
    fn note_word(&mut self, word: &str, in_validation: &mut bool) {
        // Most words are ruled out by their first letter, which is quicker than the comparisons below.
        if !matches!(word.as_bytes()[0] | 0x20, b't' | b'v' | b'e' | b'b' | b'l' | b'r' | b's') || word.len() > 10 {
            return;
        }
        let mut buffer = [0; 10];
        let word = names::lowercase_prefix(word.as_bytes(), &mut buffer);
        if names::is_validation(word) {
            *in_validation = true;
            self.is_validation |= self.step.is_none() && !self.has_loss();
        } else if names::is_training(word) {
            *in_validation = false;
        } else if names::refers_to_earlier_step(word) {
            self.is_about_earlier_step |= self.step.is_none() && self.epoch.is_none() && self.metrics.is_empty();
        }
    }

    /// Adds the number in `token` under the name that `phrase` ends with. Returns false if that is no name.
    #[expect(clippy::cast_precision_loss)]
    fn add_phrase(&mut self, phrase: &Phrase<'_>, token: LineToken<'_>, in_validation: bool) -> bool {
        let (value, is_whole, of) = match token {
            LineToken::Fraction(at, of) => (at as f64, true, Some(of)),
            LineToken::Number { value, is_whole } => (value, is_whole, None),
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
        // timm prints the epoch as `Train: 3 [ 50/1251]`.
        if is_whole && of.is_none() && phrase.is_assigned && self.metrics.is_empty() && &self.names[start..] == "train"
        {
            role = NameRole::Epoch;
        }
        let is_counter = matches!(role, NameRole::Step | NameRole::Epoch);
        let is_known = match role {
            NameRole::Other | NameRole::Noise => false,
            NameRole::Validation => !is_whole,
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
            && matches!(role, NameRole::Loss(_) | NameRole::Measure | NameRole::Other)
            && !is_setting(&self.names[start..])
        {
            self.names.insert_str(start, "val_");
            role = if role == NameRole::Other { role } else { NameRole::Validation };
        }
        self.add_pending(start, role, value, is_whole, of);
        true
    }

    /// `[5/50]` is a step, `[1/25][5/50]` and `[1, 2000]` an epoch and a step, and `[24]` a boosting round.
    #[expect(clippy::cast_precision_loss)]
    fn add_unnamed_counters(&mut self, counts: &[Count]) {
        let is_measured = self.metrics.iter().any(|metric| metric.role != NameRole::Other);
        if is_measured
            && let [first @ .., last] = counts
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

/// Whether a line begins like `[24]`, `[1, 2000]` or `24:`, and not with a date or a time.
fn begins_with_round(text: &str) -> bool {
    let rest =
        text.trim_start_matches(['[', ',', ' ']).trim_start_matches(|c: char| c.is_ascii_digit() || ", ".contains(c));
    rest.starts_with(']') || rest.starts_with(":\t") || rest.starts_with(": ")
}

fn is_between_name_and_number(
    word: &str,
    phrase: &Phrase<'_>,
    previous: LineToken<'_>,
    next: Option<&LineToken<'_>>,
) -> bool {
    if phrase.is_assigned {
        matches!(word, "tensor" | "Array" | "array" | "np.float32" | "np.float64")
    } else {
        previous == LineToken::Open && next == Some(&LineToken::Close)
    }
}

/// Whether `word` makes the counter after it part of a sentence, which `INFO` or `Train` do not.
fn is_sentence_word(word: &str) -> bool {
    matches!(word, "at" | "from" | "for" | "of" | "per" | "after" | "to" | "in" | "on" | "until" | "every" | "last")
}

/// These names never get the prefix `val_`, wherever in a line they stand.
fn is_setting(name: &str) -> bool {
    matches!(name, "lr" | "learning_rate" | "grad_norm" | "time")
}
