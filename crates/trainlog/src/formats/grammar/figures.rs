//! Making a column of each figure: a counter, a metric, the second figure of a metric, or a bare number.

use std::fmt::Write as _;
use std::ops::Range;

use super::Parser;
use crate::formats::dialects::Dialect;
use crate::formats::layout::{Column, Layout};
use crate::formats::phrase::Phrase;
use crate::formats::role::{Counted, Phase, Place, Role, Wording};
use crate::formats::tokens::{Figure, Token};
use crate::formats::vocabulary::{Meaning, is_opaque};

impl<'a> Parser<'a> {
    pub(super) fn figure(&mut self, index: usize) {
        let phrase = std::mem::take(&mut self.phrase);
        let unit = match self.token(1) {
            Some(Token::Unit(range)) => &self.text[range.clone()],
            _ => "",
        };
        self.layout.ends_in_figure = true;
        if !(self.add_counter(index, &phrase) || self.add_named(index, &phrase) || self.add_to_last_metric(index)) {
            self.add_bare(index, &phrase, unit);
        }
        if !unit.is_empty() {
            self.at += 1;
            if !self.name_last_counter(unit) && (unit.contains('/') || Meaning::of(unit).contains(Meaning::UNIT)) {
                self.measure_in_unit();
            }
        }
    }

    fn add_counter(&mut self, index: usize, phrase: &Phrase<'a>) -> bool {
        let figure = self.figures[index];
        let (Some(role), Some(word)) = (phrase.counter_role(), phrase.last_word()) else { return false };
        let rest = phrase.without_last_word();
        let is_epoch = matches!(role, Role::Counter(Counted::Epochs, _));
        let names_metric = rest.meaning().intersects(Meaning::RESULT | Meaning::RESOURCE);
        // `e: 0.9` is no epoch, and in `epoch/iter: 3/100` the second figure is no total.
        let must_be_whole = names_metric || word.len() == 1;
        let is_pair =
            figure.of.is_some() && word.contains('/') && phrase.last_meaning().contains(Meaning::STEP | Meaning::EPOCH);
        if (must_be_whole && !figure.is_whole) || (!is_epoch && figure.as_count().is_none()) {
            return false;
        }
        self.is_about_best |= rest.meaning().contains(Meaning::BEST);
        if names_metric {
            self.unused = Some(rest);
        }
        // `best 0.9 at epoch 3` and `best 0.9 (epoch 3)` say when the best was.
        let is_in_brackets = self.tokens[..phrase.first_token].last() == Some(&Token::Open);
        let dates_best = self.follows_best() && (is_in_brackets || phrase.has_filler_before_last());
        if !self.is_about_best && !dates_best && !is_pair {
            self.layout.may_state_epoch |= is_epoch && phrase.is_assigned && word.starts_with(char::is_lowercase);
            let name = self.push_name(word);
            self.push_column(index, name, role, Phase::named_by(Meaning::of(word)));
        }
        true
    }

    /// Adds the figure as a metric, if it has a name. Returns whether the figure has been dealt with.
    fn add_named(&mut self, index: usize, phrase: &Phrase<'a>) -> bool {
        let figure = self.figures[index];
        let meaning = phrase.meaning();
        if let Some(dialect) = phrase.last_word().and_then(Dialect::marked_by) {
            self.layout.dialect = dialect;
        }
        if phrase.last_meaning() == Meaning::NOISE {
            return true;
        }
        if phrase.last_meaning() - Meaning::INDEX == Meaning::ITEM
            && figure.is_whole
            && !meaning.intersects(Meaning::RESULT)
        {
            self.layout.is_about_item = true;
            return true;
        }
        let says_little = (Meaning::PHASE | Meaning::TOTAL).contains(meaning);
        if says_little
            && !figure.is_whole
            && let Some(unused) = self.unused
        {
            self.add_metric(index, &unused.with(phrase));
            // `Loss: train 0.3, val 0.4` names both.
            self.unused = Some(unused).filter(|_| meaning.intersects(Meaning::PHASE));
            return true;
        }

        let is_known = meaning.intersects(Meaning::RESULT | Meaning::OPTIMIZER | Meaning::RESOURCE | Meaning::SETTING);
        let follows_result = self.layout.columns.iter().any(|column| column.role.is_result());
        let is_first = self.layout.columns.iter().all(|column| matches!(column.role, Role::Bare(Place::Loose)));
        let is_named = match figure {
            _ if phrase.is_empty() => false,
            Figure { of: Some(_), .. } => meaning.contains(Meaning::SCORE) && !meaning.contains(Meaning::COUNTER),
            Figure { is_whole: true, .. } if says_little => false,
            // A logger's `module:497` is no metric, and `s:750` may be a counter.
            Figure { is_whole: true, .. } if (!is_known || meaning.contains(Meaning::UNIT)) && is_first => false,
            _ if meaning.contains(Meaning::UNIT) && phrase.len() == 1 => false,
            // In `accuracy on the 10000 test images`, the figure is not the accuracy.
            Figure { is_whole: true, .. } if phrase.ends_in_sentence() => false,
            _ if is_known || phrase.is_assigned => true,
            // In `| wps 1200 |` the word is a name. In a sentence, a word before a number is just a word.
            Figure { is_whole: true, .. } => follows_result && phrase.len() == 1,
            Figure { value, .. } => value.is_finite() && !phrase.ends_in_sentence(),
        };
        let has_second = matches!(self.tokens[self.at + 1..], [Token::Break, Token::Figure(_), ..]);
        if is_named
            && has_second
            && let Some([first, second]) = phrase.split_pair().or_else(|| self.name_by_phase_pair(phrase))
        {
            self.add_metric(index, &first);
            self.unused = Some(second);
        } else if is_named {
            let parent = self.parent.filter(|_| !meaning.intersects(Meaning::RESULT));
            self.add_metric(index, &parent.map_or(*phrase, |parent| phrase.with(&parent)));
            self.unused = None;
            // In `train=0.9 val=0.8 loss=0.3` the phases are names, and do not hold for the loss.
            if says_little && follows_result && meaning.intersects(Meaning::PHASE) {
                self.layout.phase = None;
            }
        } else if meaning.intersects(Meaning::RESULT) {
            self.unused = Some(*phrase);
        }
        is_named
    }

    /// Reads the second figure of `loss 0.31 (0.35)`, `acc 98/100 (98%)` or `dice [0.8, 0.7]`.
    fn add_to_last_metric(&mut self, index: usize) -> bool {
        let Some(last) =
            self.layout.columns.last_mut().filter(|last| last.role.is_metric() && last.figure + 1 == index)
        else {
            return false;
        };
        let figure = self.figures[index];
        let before = &self.tokens[..self.at];
        let is_in_brackets = matches!(
            before,
            [.., Token::Figure(_) | Token::Unit(_), Token::Open] | [.., Token::Unit(_), Token::Break, Token::Open]
        );
        if is_in_brackets || matches!(before, [.., Token::Figure(_), Token::Assign]) {
            // `loss 0.3 [64/60000]` goes on with the counter, and `acc 64% (64/100)` with what was counted.
            let is_counter = figure.of.is_some() && last.role != Role::Score;
            last.bracketed = figure.of.is_none().then_some(index);
            return !is_counter;
        }
        let is_in_list = before.iter().rev().find(|token| matches!(token, Token::Open | Token::Word(_) | Token::Close));
        if last.role != Role::Score || figure.is_whole || is_in_list != Some(&Token::Open) {
            return false;
        }
        let next = Column { figure: index, ..last.clone() };
        self.layout.columns.push(next);
        self.number_duplicate();
        true
    }

    fn add_bare(&mut self, index: usize, phrase: &Phrase<'_>, unit: &str) {
        let figure = self.figures[index];
        if !figure.is_whole || figure.value < 0.0 || unit == "%" || self.is_about_best || self.follows_best() {
            return;
        }
        if figure.of.is_some() && self.counts_patience(phrase) {
            return;
        }
        let is_after_phase = !phrase.is_empty() && Meaning::PHASE.contains(phrase.meaning());
        let touches_bracket = self.token(-1) == Some(&Token::Open) || self.token(1) == Some(&Token::Close);
        let is_in_brackets = touches_bracket && !phrase.is_assigned;
        let place = if is_after_phase || is_in_brackets || self.at == 0 { Place::SetApart } else { Place::Loose };
        let name = self.push_name(phrase.last_word().filter(|_| !is_after_phase).unwrap_or_default());
        self.push_column(index, name, Role::Bare(place), None);
    }

    /// Whether `name` is that of a count towards an early stop, as in `patience 2/5` or `val_loss 0.4, wait 2/5`.
    fn counts_patience(&self, name: &Phrase<'_>) -> bool {
        let is_evaluated = |column: &Column| column.role.is_result() && column.phase.is_some_and(Phase::is_evaluation);
        let follows_evaluation = self.layout.columns.iter().any(is_evaluated);
        name.last_word().is_some_and(|word| word.eq_ignore_ascii_case("patience"))
            || (name.meaning().contains(Meaning::SETTING) && self.layout.has(Role::is_result))
            || (name.meaning().contains(Meaning::UNKNOWN) && follows_evaluation)
    }

    pub(super) fn add_metric(&mut self, index: usize, phrase: &Phrase<'a>) {
        let mut meaning = phrase.meaning();
        let start = self.layout.names.len();
        if self.is_about_best && !meaning.contains(Meaning::BEST) {
            meaning |= Meaning::BEST;
            self.layout.names.push_str("best_");
        }
        // `Best val loss 0.3, acc 0.9` is all about the best, and `loss 0.3, best loss 0.2, acc 0.9` is not.
        let is_current = |column: &Column| {
            column.role.is_result() || matches!(column.role, Role::Counter(_, Wording::Plain) | Role::Bare(_))
        };
        self.is_about_best |= meaning.contains(Meaning::BEST) && !self.layout.columns.iter().any(is_current);
        if let Some(subject) = self.subject.take().filter(|subject| !phrase.has_word(subject) && !is_opaque(subject)) {
            self.layout.subject = subject.to_lowercase();
        }
        phrase.write_name(&mut self.layout.names);
        self.limit_phase(phrase, start);
        self.last_name = Some(*phrase);
        let name = &self.layout.names[start..];
        self.layout.dialect = Dialect::marked_by(name).unwrap_or(self.layout.dialect);
        let own_phase = Phase::named_by(meaning);
        let role = Role::of_metric(meaning, own_phase.or(self.layout.phase), name);
        self.settings += usize::from(role == Role::Setting);
        self.push_column(index, start..self.layout.names.len(), role, own_phase);
        self.number_duplicate();
    }

    fn push_name(&mut self, word: &str) -> Range<usize> {
        let start = self.layout.names.len();
        self.layout.names.push_str(word);
        start..self.layout.names.len()
    }

    fn push_column(&mut self, figure: usize, name: Range<usize>, role: Role, own_phase: Option<Phase>) {
        let phase = own_phase.or(self.layout.phase);
        let is_phase_doubtful = own_phase.is_none() && self.is_phase_doubtful(role);
        self.layout.columns.push(Column {
            figure,
            bracketed: None,
            name,
            name_hash: 0,
            stem_hash: 0,
            role,
            phase,
            names_phase: own_phase.is_some(),
            is_phase_doubtful,
        });
    }

    /// Gives the last column a number if an earlier one has its name: `dice`, `dice_2`, `dice_3`.
    fn number_duplicate(&mut self) {
        let Layout { columns, names, .. } = &mut *self.layout;
        let Some((last, earlier)) = columns.split_last_mut() else { return };
        let is_same = |other: &&Column| {
            let suffix = names[other.name.clone()].strip_prefix(&names[last.name.clone()]);
            let is_number = |suffix: &str| suffix.strip_prefix('_').is_some_and(|it| it.parse::<u8>().is_ok());
            other.phase == last.phase
                && other.role.is_metric()
                && suffix.is_some_and(|it| it.is_empty() || is_number(it))
        };
        if !earlier
            .iter()
            .any(|other| other.phase == last.phase && names[other.name.clone()] == names[last.name.clone()])
        {
            return;
        }
        let number = earlier.iter().filter(is_same).count() + 1;
        let start = names.len();
        names.extend_from_within(last.name.clone());
        // Writing to a string cannot fail.
        let _ = write!(names, "_{number}");
        last.name = start..names.len();
    }

    fn follows_best(&self) -> bool {
        self.layout.columns.iter().rfind(|column| column.role.is_metric()).is_some_and(|last| last.role == Role::Best)
    }

    /// The figure before the current token, if it has become a column.
    fn last_column(&mut self) -> Option<&mut Column> {
        let index = self.tokens[..self.at].iter().rev().find_map(|token| match token {
            Token::Figure(index) => Some(*index),
            _ => None,
        });
        self.layout.columns.last_mut().filter(|column| Some(column.figure) == index)
    }

    pub(super) fn measure_in_unit(&mut self) {
        match self.last_column() {
            Some(column) if column.role.is_metric() => column.role = Role::Resource,
            Some(_) => drop(self.layout.columns.pop()),
            None => {}
        }
    }

    pub(super) fn name_last_counter(&mut self, word: &str) -> bool {
        let Some(role) = Role::of_counter(word, Meaning::empty()).filter(|_| !self.follows_best()) else {
            return false;
        };
        let name = self.layout.names.len()..self.layout.names.len() + word.len();
        let Some(column) = self.last_column().filter(|column| matches!(column.role, Role::Bare(_))) else {
            return false;
        };
        column.role = role;
        column.name = name;
        self.layout.names.push_str(word);
        self.layout.may_state_epoch |= matches!(role, Role::Counter(Counted::Epochs, _));
        true
    }
}
