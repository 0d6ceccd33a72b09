//! Finding the figures that a word such as `val` holds for. Mostly those are the rest of its line.

use super::Parser;
use crate::formats::layout::Column;
use crate::formats::phrase::Phrase;
use crate::formats::role::{LossKind, Phase, Role};
use crate::formats::tokens::Token;
use crate::formats::vocabulary::Meaning;

/// What the line has said about phases so far.
#[derive(Default)]
pub(super) struct PhaseWords<'a> {
    /// The words after the first result.
    later: Vec<PhaseWord>,
    /// The token of the word that began the current phase.
    began_at: usize,
    /// That word is part of a metric's name, as in `Val Acc`, so it may be meant for that alone.
    is_from_name: bool,
    /// The words of `train/val`, after which each name has two figures.
    pair: Option<[&'a str; 2]>,
    /// The phase before the bracket that is open, and the number of columns there.
    outside: Option<(Option<Phase>, usize)>,
}

struct PhaseWord {
    phase: Phase,
    /// The number of columns before it.
    column: usize,
    form: Form,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Form {
    Plain,
    /// `0.3 (val)`, `0.3 | val` or `0.3 on validation`, which may be about the figures before it.
    Tag,
    /// `split=val`, which is about the whole line.
    Field,
}

impl<'a> Parser<'a> {
    /// Reads a word that only names a phase. `val_loss` is none, and holds for its own figure.
    pub(super) fn note_phase(&mut self, word: &'a str, meaning: Meaning) {
        let is_alone = (Meaning::PHASE | Meaning::FILLER).contains(meaning);
        let Some(phase) = Phase::named_by(meaning).filter(|_| is_alone) else { return };
        let mut parts = word.split('/');
        if let (Some(first), Some(second)) = (parts.next(), parts.next())
            && self.note_phase_pair([first, second])
        {
            return;
        }
        if self.layout.phase != Some(phase) {
            self.phases.began_at = self.at;
            self.phases.is_from_name = false;
        }
        if self.layout.has(Role::is_result) {
            let form = self.form_of(word);
            self.phases.later.push(PhaseWord { phase, column: self.layout.columns.len(), form });
        }
        self.layout.phase = Some(phase);
        self.phases.pair = None;
    }

    /// Returns whether the words name two different phases.
    pub(super) fn note_phase_pair(&mut self, words: [&'a str; 2]) -> bool {
        let [first, second] = words.map(Phase::of_word);
        let is_pair = first.is_some() && second.is_some() && first != second;
        if is_pair {
            self.phases.pair = Some(words);
            self.layout.phase = None;
        }
        is_pair
    }

    /// The names of the two figures in `loss (train/val): 0.3/0.4`.
    pub(super) fn name_by_phase_pair(&self, name: &Phrase<'a>) -> Option<[Phrase<'a>; 2]> {
        Some(self.phases.pair?.map(|word| name.without_phase().with(&Phrase::of_word(word))))
    }

    fn form_of(&self, word: &str) -> Form {
        let text_of = |range: &std::ops::Range<usize>| &self.text[range.clone()];
        // `(evaluating)` says what comes next.
        let is_activity = word.ends_with("ating");
        match (&self.tokens[..self.at], self.token(1)) {
            ([.., Token::Word(key), Token::Assign], _) if Phase::of_field(text_of(key), word).is_some() => Form::Field,
            _ if is_activity => Form::Plain,
            ([.., Token::Open], Some(Token::Close)) => Form::Tag,
            ([.., Token::Figure(_) | Token::Unit(_), Token::Break], None) if !word.ends_with("ing") => Form::Tag,
            ([.., Token::Open], Some(Token::Word(next))) if text_of(next) == "set" => Form::Tag,
            ([.., Token::Figure(_) | Token::Unit(_), Token::Word(before)], _) if text_of(before) == "on" => Form::Tag,
            _ => Form::Plain,
        }
    }

    /// A bracket opens. In `Loss: 0.3 (val: 0.4)`, the second figure has the name of the first.
    pub(super) fn open_phase_scope(&mut self) {
        // The key of an inner dict, as in `'val': {'loss': 0.4}`, holds for that alone.
        let is_key = self.phrase.is_assigned && self.phrase.last_word().and_then(Phase::of_word).is_some();
        let start = self.layout.columns.len();
        self.phases.outside = if is_key && self.text.contains('{') {
            Some((None, start))
        } else {
            self.layout.has(Role::is_result).then_some((self.layout.phase, start))
        };
        if let [Token::Word(word), Token::Figure(_), ..] | [Token::Word(word), Token::Assign, Token::Figure(_), ..] =
            &self.tokens[self.at + 1..]
            && matches!(self.token(-1), Some(Token::Figure(_) | Token::Unit(_)))
            && Phase::of_word(&self.text[word.clone()]).is_some()
        {
            self.unused = self.last_name.map(|name| name.without_phase());
        }
    }

    /// A phase that has had its results inside a bracket ends with it.
    pub(super) fn close_phase_scope(&mut self) {
        if let Some((phase, start)) = self.phases.outside.take()
            && self.layout.phase != phase
            && self.layout.columns.iter().skip(start).any(|column| column.role.is_result())
        {
            self.layout.phase = phase;
            self.unused = None;
        }
    }

    /// Decides whether the current phase holds for the metric `name`, which the layout's names end with from `start`.
    pub(super) fn limit_phase(&mut self, name: &Phrase<'_>, start: usize) {
        if name.meaning().intersects(Meaning::PHASE) || name.first_token <= self.phases.began_at {
            self.phases.is_from_name |= name.first_token <= self.phases.began_at;
            return;
        }
        // In `Val Loss: 0.4 | Loss: 0.3`, the validation has had its loss.
        let has_same_name = |column: &Column| {
            let (first, rest) = self.layout.name(column).split_once('_').unwrap_or_default();
            rest == &self.layout.names[start..] && Phase::of_word(first) == self.layout.phase
        };
        if self.phases.is_from_name && self.layout.columns.iter().any(has_same_name) {
            self.layout.phase = None;
        }
    }

    /// Whether a metric that comes now may be the training's after all, as the loss in `Epoch 1 | Val Acc 0.9 | Loss 0.3`.
    pub(super) fn is_phase_doubtful(&self, role: Role) -> bool {
        let is_evaluated = |column: &Column| column.phase.is_some_and(Phase::is_evaluation);
        let mut before = self.layout.columns.iter().filter(|column| !is_evaluated(column));
        matches!(role, Role::Loss(kind) if kind <= LossKind::Mean)
            && self.phases.is_from_name
            && self.layout.phase.is_some_and(Phase::is_evaluation)
            && !self.layout.has(|role| matches!(role, Role::Loss(_)))
            && before.any(|column| matches!(column.role, Role::Counter(..)) || column.role.is_result())
    }

    /// At the end of the line, gives figures the phase that stands after them.
    pub(super) fn apply_later_phases(&mut self) {
        let columns = &mut self.layout.columns;
        let words = &self.phases.later;
        let Some(last) = words.last() else { return };
        let is_trailing = !columns.iter().skip(last.column).any(|column| column.role.is_result());
        let are_tags = is_trailing && words.iter().all(|word| word.form == Form::Tag);
        let is_field = words.len() == 1 && last.form == Form::Field;
        let has_earlier_phase = columns.iter().take(words[0].column).any(|it| it.phase.is_some() && !it.names_phase);
        if !(are_tags || is_field) || has_earlier_phase {
            return;
        }
        // A tag in a line of the training, as in `lr 0.1 loss 0.3 acc 0.9 (val)`, is about its own figure.
        let is_mixed = columns.iter().any(|column| column.role == Role::Optimizer || column.phase.is_some());
        let mut start = if are_tags && words.len() == 1 && is_mixed { last.column - 1 } else { 0 };
        for word in words {
            let tagged = columns.iter_mut().take(word.column).skip(start);
            for column in tagged.filter(|column| column.role.is_metric() && !column.names_phase) {
                column.phase = Some(word.phase);
            }
            start = word.column;
        }
    }
}
