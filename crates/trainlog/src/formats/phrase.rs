//! The words that stand before a figure, and the name that they make.

use super::role::{Phase, Role};
use super::vocabulary::{Meaning, is_opaque};

/// A name has at most the last few words of a phrase.
const MAX_WORDS: usize = 4;

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Phrase<'a> {
    words: [(&'a str, Meaning); MAX_WORDS],
    len: usize,
    /// The fillers that stand before the last word.
    before_last: Meaning,
    /// The fillers that stand after it.
    after_last: Meaning,
    /// The index of the token that the phrase begins with.
    pub(super) first_token: usize,
    /// Set if an `=` or `:` follows the words.
    pub(super) is_assigned: bool,
}

impl<'a> Phrase<'a> {
    pub(super) fn of_word(word: &'a str) -> Self {
        let mut phrase = Self::default();
        phrase.push(word, Meaning::of(word), 0);
        phrase
    }

    /// `token` is the word's index in its line.
    pub(super) fn push(&mut self, word: &'a str, meaning: Meaning, token: usize) {
        if is_opaque(word) {
            *self = Self::default();
        } else if word.eq_ignore_ascii_case("entropy")
            && self.last_word().is_some_and(|it| it.eq_ignore_ascii_case("cross"))
        {
            self.words[self.len - 1] = ("cross_entropy", Meaning::OBJECTIVE);
        } else if meaning == Meaning::INDEX && self.last_meaning().intersects(Meaning::COUNTER) {
            // `batch idx` is `batch`.
        } else if meaning.contains(Meaning::FILLER) || (meaning == Meaning::SUBJECT && self.is_complete()) {
            // `accuracy on the test set` is one name, and in `ResNet ends with loss` the name is the last word.
            let counts_done = meaning.contains(Meaning::ENDED) && self.last_meaning().contains(Meaning::PLURAL);
            if !counts_done
                && !self.meaning().intersects(Meaning::RESULT | Meaning::RESOURCE | Meaning::OPTIMIZER | Meaning::BEST)
            {
                self.keep(|meaning| Meaning::PHASE.contains(meaning) && !meaning.is_empty());
            }
            self.after_last |= meaning | Meaning::FILLER;
        } else {
            if self.len == 0 {
                self.first_token = token;
            } else if self.len == MAX_WORDS {
                // `best` and a phase change what the figure is, so another word goes.
                let dropped = usize::from(self.words[0].1.intersects(Meaning::BEST | Meaning::PHASE));
                self.words.copy_within(dropped + 1.., dropped);
                self.len -= 1;
            }
            self.words[self.len] = (word, meaning);
            self.len += 1;
            self.before_last = std::mem::take(&mut self.after_last);
        }
    }

    /// Whether the words name a result or a phase, so that their subject adds nothing.
    fn is_complete(&self) -> bool {
        self.meaning().intersects(Meaning::RESULT | Meaning::PHASE)
    }

    fn keep(&mut self, is_wanted: impl Fn(Meaning) -> bool) {
        let last = self.words().last().copied().filter(|(_, meaning)| is_wanted(*meaning));
        self.len = usize::from(last.is_some());
        self.words[0] = last.unwrap_or_default();
    }

    fn words(&self) -> &[(&'a str, Meaning)] {
        &self.words[..self.len]
    }

    pub(super) fn len(&self) -> usize {
        self.len
    }

    pub(super) fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub(super) fn meaning(&self) -> Meaning {
        self.words().iter().map(|(_, meaning)| *meaning).collect()
    }

    pub(super) fn has_word(&self, word: &str) -> bool {
        self.words().iter().any(|(own, _)| *own == word)
    }

    pub(super) fn last_word(&self) -> Option<&'a str> {
        self.words().last().map(|(word, _)| *word)
    }

    pub(super) fn last_meaning(&self) -> Meaning {
        self.words().last().map(|(_, meaning)| *meaning).unwrap_or_default()
    }

    /// Whether a filler stands between the words and their figure.
    pub(super) fn ends_in_sentence(&self) -> bool {
        !self.is_assigned && !self.after_last.is_empty()
    }

    pub(super) fn has_filler_before_last(&self) -> bool {
        !self.before_last.is_empty()
    }

    /// Splits `train/val loss` or `Loss/Acc` into the names of two figures.
    pub(super) fn split_pair(&self) -> Option<[Self; 2]> {
        let at = self.words().iter().position(|(word, _)| word.contains('/'))?;
        let (first, second) = self.words[at].0.split_once('/')?;
        let halves = [first, second].map(|half| (half, Meaning::of(half)));
        let are_both = |kind| halves.iter().all(|(_, meaning)| meaning.intersects(kind));
        [Meaning::PHASE, Meaning::RESULT, Meaning::UNKNOWN].into_iter().any(are_both).then(|| {
            halves.map(|half| {
                let mut phrase = *self;
                phrase.words[at] = half;
                phrase
            })
        })
    }

    pub(super) fn without_last_word(mut self) -> Self {
        self.len = self.len.saturating_sub(1);
        self
    }

    pub(super) fn without_phase(&self) -> Self {
        let mut rest = Self::default();
        for &(word, meaning) in self.words().iter().filter(|(word, _)| Phase::of_word(word).is_none()) {
            rest.push(word, meaning, 0);
        }
        rest
    }

    /// Returns this phrase with the words of `qualifier` before it.
    pub(super) fn with(&self, qualifier: &Self) -> Self {
        let mut joined = Self::default();
        for &(word, meaning) in qualifier.words().iter().chain(self.words()) {
            joined.push(word, meaning, 0);
        }
        joined
    }

    /// The role of a counter that has this name, if it names one.
    pub(super) fn counter_role(&self) -> Option<Role> {
        if !self.last_meaning().intersects(Meaning::COUNTER) || self.ends_in_sentence() {
            return None;
        }
        let rest = self.without_last_word();
        let is_next_to_it = self.before_last.is_empty();
        let mut before = self.before_last | (rest.meaning() & Meaning::TOTAL);
        if is_next_to_it {
            // `warmup steps: 100` is a setting, and `Start epoch 3` is not.
            let is_setting = self.is_assigned || self.last_meaning().contains(Meaning::PLURAL);
            if is_setting && rest.last_meaning().contains(Meaning::SETTING) {
                return None;
            }
            before |= rest.last_meaning();
        }
        Role::of_counter(self.last_word()?, before)
    }

    /// Appends the words in lower case, joined by `_`. A phase comes first: `accuracy on test` is `test_accuracy`.
    pub(super) fn write_name(&self, name: &mut String) {
        let is_phase = |(_, meaning): &&(&str, Meaning)| !meaning.is_empty() && Meaning::PHASE.contains(*meaning);
        let last = self.words().last().filter(|last| is_phase(last) && !self.meaning().contains(Meaning::BEST));
        let start = name.len();
        for (word, _) in last.into_iter().chain(&self.words()[..self.len - usize::from(last.is_some())]) {
            if name.len() > start {
                name.push('_');
            }
            name.push_str(word.strip_suffix("'s").unwrap_or(word));
        }
        name[start..].make_ascii_lowercase();
    }
}
