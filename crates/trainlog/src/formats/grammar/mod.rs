//! Finding the name of each figure in a line of any style: `loss=0.3`, `"loss": 0.3`, `val loss is 0.3`, `0.3 loss`,
//! `Loss at step 5: 0.3`, `Epoch [1][5/50]`. This runs once for each format, and not for each line.

mod figures;
mod phases;

use std::mem::discriminant;

use self::phases::PhaseWords;
use super::dialects::{self, Dialect};
use super::layout::{Column, Layout, MAX_COLUMNS};
use super::phrase::Phrase;
use super::role::{LossKind, Role};
use super::tokens::{Figure, ScannedLine, Token};
use super::vocabulary::Meaning;

const MAX_HEADING_WORDS: usize = 14;
/// A line with this many settings and texts is taken for a config, until it repeats as a report does.
const SETTINGS_IN_CONFIG: usize = 4;

impl Layout {
    pub(super) fn parse(&mut self, text: &str, line: &ScannedLine) {
        self.clear();
        // Most lines have no figure, and matter only if they announce a phase.
        if line.figures.is_empty() && !line.tokens.iter().any(|token| may_name_phase(text, token)) {
            return;
        }
        self.dialect = Dialect::of_text(text);
        let parser = Parser {
            text,
            tokens: &line.tokens,
            figures: &line.figures,
            at: 0,
            layout: self,
            phrase: Phrase::default(),
            unused: None,
            last_name: None,
            phases: PhaseWords::default(),
            parent: None,
            subject: None,
            is_about_best: false,
            said: Meaning::empty(),
            words: 0,
            settings: 0,
        };
        parser.run();
    }
}

struct Parser<'a> {
    text: &'a str,
    tokens: &'a [Token],
    figures: &'a [Figure],
    /// The index of the current token.
    at: usize,
    layout: &'a mut Layout,
    /// The words since the last figure or punctuation.
    phrase: Phrase<'a>,
    /// An earlier phrase that names a result and has had no figure yet, as `Loss` in `Loss at step 5: 0.3`.
    unused: Option<Phrase<'a>>,
    /// The name of the last metric.
    last_name: Option<Phrase<'a>>,
    phases: PhaseWords<'a>,
    /// The name of a dict whose keys are being read.
    parent: Option<Phrase<'a>>,
    /// The last unknown word before the results.
    subject: Option<&'a str>,
    /// Set after `Best:` or `best epoch 3`, which holds for the figures that follow.
    is_about_best: bool,
    /// What all words so far have meant.
    said: Meaning,
    words: usize,
    settings: usize,
}

impl<'a> Parser<'a> {
    fn run(mut self) {
        while let Some(token) = self.tokens.get(self.at) {
            match token {
                Token::Word(range) => {
                    let word = &self.text[range.clone()];
                    let meaning = self.meaning_of(word);
                    self.said |= meaning;
                    if meaning.contains(Meaning::ELSEWHERE) {
                        // A scheduler or a callback may count in its own way, as in `Epoch 4: reducing learning rate`.
                        if !self.layout.has(Role::is_result) {
                            self.layout.columns.clear();
                        }
                        break;
                    }
                    self.word(word, meaning);
                }
                Token::Figure(_) if self.layout.columns.len() == MAX_COLUMNS => break,
                Token::Figure(index) => self.figure(*index),
                Token::Assign => self.phrase.is_assigned = true,
                Token::Open => self.open(),
                Token::Close => {
                    self.end_phrase();
                    self.close_phase_scope();
                    self.parent = None;
                }
                Token::Break => self.end_phrase(),
                Token::Unit(_) => {}
            }
            self.at += 1;
        }
        self.end_phrase();
        self.apply_later_phases();
        self.layout.says_ended = self.said.contains(Meaning::ENDED);
        let is_announcement = !self.said.intersects(Meaning::ELSEWHERE | Meaning::ENDED | Meaning::BEST);
        self.layout.may_be_heading = is_announcement && self.words <= MAX_HEADING_WORDS;
        self.layout.has_settings = self.settings >= SETTINGS_IN_CONFIG;
        self.find_unnamed_total_loss();
        self.layout.period = self.find_period();
    }

    /// In `content: 3.1 style: 0.2 total: 3.3`, the sum shows that the figures are a loss and its components.
    fn find_unnamed_total_loss(&mut self) {
        let Layout { columns, names, .. } = &mut *self.layout;
        let Some(total) = columns.iter().position(|it| it.role == Role::Other && &names[it.name.clone()] == "total")
        else {
            return;
        };
        let wanted = self.figures[columns[total].figure].value;
        let is_part = |it: &&Column| it.role.is_result() && !self.figures[it.figure].is_whole;
        let adds_up = |parts: &mut dyn Iterator<Item = &Column>| {
            let sums = parts.take_while(is_part).scan(0.0, |sum, part| {
                *sum += self.figures[part.figure].value;
                Some(*sum)
            });
            sums.skip(1).any(|sum| (sum - wanted).abs() <= wanted.abs() / 100.0)
        };
        if adds_up(&mut columns[..total].iter().rev()) || adds_up(&mut columns[total + 1..].iter()) {
            columns[total].role = Role::Loss(LossKind::Total);
        }
    }

    /// Finds where a line that begins with a counter begins again, as when a script prints with no newline.
    fn find_period(&self) -> Option<usize> {
        let columns = &self.layout.columns;
        let result = columns.iter().find(|column| column.role.is_result()).filter(|_| !columns[0].role.is_metric())?;
        let head = &self.tokens[..=self.tokens.iter().position(|token| *token == Token::Figure(result.figure))?];
        let is_alike = |(first, second): (&Token, &Token)| match (first, second) {
            (Token::Word(first), Token::Word(second)) => self.text[first.clone()] == self.text[second.clone()],
            _ => discriminant(first) == discriminant(second),
        };
        let later =
            self.tokens[head.len()..].windows(head.len()).position(|window| head.iter().zip(window).all(is_alike));
        later.map(|later| head.len() + later)
    }

    fn token(&self, offset: isize) -> Option<&'a Token> {
        self.tokens.get(self.at.checked_add_signed(offset)?)
    }

    fn meaning_of(&self, word: &str) -> Meaning {
        let meaning = Meaning::of(word);
        match self.token(1) {
            Some(Token::Word(next)) if meaning == Meaning::ELSEWHERE => {
                dialects::idiom(word, &self.text[next.clone()]).unwrap_or(meaning)
            }
            _ => meaning,
        }
    }

    fn word(&mut self, word: &'a str, meaning: Meaning) {
        self.words += 1;
        if self.is_suffix_of_figure(word, meaning) {
            return;
        }
        self.layout.ends_in_figure = false;
        self.layout.is_averaged |= word.eq_ignore_ascii_case("averaged");
        self.is_about_best &= !meaning.contains(Meaning::CURRENT);
        // In `loss=tensor(0.3)`, a word stands between the name and its figure.
        let wraps_figure = meaning == Meaning::FILLER && self.token(1) == Some(&Token::Open);
        if (self.phrase.is_assigned || self.token(-1) == Some(&Token::Open)) && !wraps_figure {
            let is_text_value =
                self.phrase.is_assigned && matches!(self.token(1), None | Some(Token::Break | Token::Close));
            if is_text_value {
                self.settings += usize::from(!self.phrase.meaning().contains(Meaning::NOISE));
                self.phrase = Phrase::default();
            }
            self.end_phrase();
        }
        self.note_phase(word, meaning);
        self.phrase.push(word, meaning, self.at);
    }

    fn note_subject(&mut self, word: &'a str, meaning: Meaning) {
        let says_what = Meaning::UNKNOWN | Meaning::EACH | Meaning::ITEM | Meaning::SETTING | Meaning::RESOURCE;
        if meaning.intersects(says_what)
            && !meaning.intersects(Meaning::RESULT)
            && !self.layout.columns.iter().any(|column| column.role.is_result())
        {
            self.subject = Some(word);
        }
    }

    /// Reads a bracket that opens. It may begin a qualifier, or the figures of one name: `acc: {'top1': 0.7}`.
    fn open(&mut self) {
        let meaning = self.phrase.meaning();
        self.open_phase_scope();
        if !self.phrase.is_assigned {
            self.skip_qualifier();
        } else if meaning.intersects(Meaning::RESULT) && matches!(self.token(1), Some(Token::Word(_))) {
            self.parent = Some(self.phrase);
        }
    }

    /// Reads a word that belongs to the figure before it: a unit, or the name in `3 epoch`.
    fn is_suffix_of_figure(&mut self, word: &str, meaning: Meaning) -> bool {
        let follows_figure = matches!(self.token(-1), Some(Token::Figure(_) | Token::Unit(_)));
        if !follows_figure || self.token(1) == Some(&Token::Assign) {
            return false;
        }
        let has_own_figure = matches!(self.token(1), Some(Token::Figure(_) | Token::Open));
        if meaning.contains(Meaning::UNIT)
            || (word.contains('/') && meaning.contains(Meaning::RESOURCE) && !has_own_figure)
        {
            self.measure_in_unit();
            return true;
        }
        !has_own_figure && self.name_last_counter(word)
    }

    /// Passes over the brackets in `Epoch(train) [1]`, `time (ms): 3` and `lr(1e-4): 0.2`, which belong to a name.
    fn skip_qualifier(&mut self) {
        if self.phrase.is_empty() {
            return;
        }
        let rest = &self.tokens[self.at + 1..];
        let Some(length) = rest.iter().take(5).position(|token| *token == Token::Close) else { return };
        let has_only_words = rest[..length].iter().all(|token| matches!(token, Token::Word(_) | Token::Break));
        let is_scale = length == 1
            && rest.get(2) == Some(&Token::Assign)
            && !self.phrase.meaning().intersects(Meaning::COUNTER | Meaning::PHASE);
        if !has_only_words && !is_scale {
            return;
        }
        for token in &rest[..length] {
            let Token::Word(range) = token else { continue };
            let word = &self.text[range.clone()];
            let meaning = Meaning::of(word);
            self.note_subject(word, meaning);
            self.note_phase(word, meaning);
            let is_part_of_name = !self.phrase.last_meaning().intersects(Meaning::COUNTER | Meaning::PHASE);
            if meaning == Meaning::UNKNOWN && length == 1 && is_part_of_name {
                self.phrase.push(word, meaning, self.at);
            }
        }
        if let [Token::Word(first), Token::Break, Token::Word(second)] = &rest[..length] {
            self.note_phase_pair([first, second].map(|word| &self.text[word.clone()]));
        }
        self.at += length + 1;
    }

    /// Ends a phrase that no figure follows.
    fn end_phrase(&mut self) {
        let phrase = std::mem::take(&mut self.phrase);
        let meaning = phrase.meaning();
        if let Some(word) = phrase.last_word() {
            self.note_subject(word, phrase.last_meaning());
        }
        if meaning.intersects(Meaning::RESULT) {
            match self.unnamed_figure_before(&phrase) {
                Some(index) => self.add_metric(index, &phrase),
                None => self.unused = Some(phrase),
            }
        } else if meaning.contains(Meaning::BEST) {
            self.is_about_best = true;
        } else if phrase.counter_role().is_some() && matches!(self.token(1), Some(Token::Figure(_))) {
            // A mark other than `=` or `:` stands between the two, as in `Epoch - 3`.
            self.phrase = phrase;
        } else if let Some(dialect) = phrase.last_word().and_then(Dialect::marked_by) {
            self.layout.dialect = dialect;
        }
    }

    /// The figure that `phrase` names from behind, as in `0.3 avg loss,`.
    fn unnamed_figure_before(&self, phrase: &Phrase<'a>) -> Option<usize> {
        let index = match self.tokens[..phrase.first_token] {
            [.., Token::Figure(index)] => index,
            [.., Token::Figure(index), Token::Unit(ref unit)] if &self.text[unit.clone()] == "%" => index,
            _ => return None,
        };
        let is_unnamed = self.layout.columns.last().is_none_or(|column| column.figure < index);
        Some(index).filter(|_| is_unnamed && !phrase.is_assigned && !self.figures[index].is_whole)
    }
}

fn may_name_phase(text: &str, token: &Token) -> bool {
    let Token::Word(range) = token else { return false };
    matches!(text.as_bytes()[range.start] | 0x20, b't' | b'v' | b'e' | b'd' | b'h' | 0x80..)
        && Meaning::of(&text[range.clone()]).intersects(Meaning::PHASE)
}
