use std::time::Duration;

use regex::bytes::Regex;
use trainyard_formats::series::Point;
use trainyard_model::Timestamp;
use trainyard_model::job::{Exit, Failure};
use trainyard_model::reading::Progress;
use trainyard_model::redact::Redactor;
use trainyard_model::spec::{Spec, metric_pattern};

use crate::Sink;
use crate::cause::Evidence;
use crate::frames::{Frame, Frames};
use crate::pace::Gaps;
use crate::parse::{Bar, Statement, Table, split_rank};
use crate::tracker::Tracker;

/// What the user has said about a run's output.
#[derive(Clone, Debug, Default)]
pub struct Hints {
    pub total_steps: Option<u64>,
    pub patterns: Vec<(String, Regex)>,
    /// Hides the secrets in what is quoted from it.
    pub redactor: Redactor,
}

impl Hints {
    pub fn new(spec: &Spec, redactor: Redactor) -> Self {
        let compile = |(name, pattern): (&String, &String)| Some((name.clone(), metric_pattern(pattern).ok()?));
        Self { total_steps: spec.total_steps, patterns: spec.metric.iter().filter_map(compile).collect(), redactor }
    }
}

/// How a run has behaved so far, in printing or in advancing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Rhythm {
    /// It grows with each event.
    pub events: u64,
    pub last: Option<Timestamp>,
    /// Absent while there have been too few.
    pub longest_pause: Option<Duration>,
}

impl From<&Gaps> for Rhythm {
    fn from(gaps: &Gaps) -> Self {
        Self { events: gaps.events, last: gaps.last, longest_pause: gaps.longest() }
    }
}

/// Reads one attempt's stdout and stderr.
pub struct LogReader {
    frames: Frames,
    run: Run,
}

struct Run {
    patterns: Vec<(String, Regex)>,
    statement: Statement,
    table: Table,
    tracker: Tracker,
    evidence: Evidence,
    /// Where every rank prints its progress, the first to do so speaks for all.
    speaker: Option<u32>,
    output: Gaps,
}

impl LogReader {
    pub fn new(Hints { total_steps, patterns, redactor }: Hints) -> Self {
        let (statement, table, output) = Default::default();
        let evidence = Evidence::new(redactor);
        let run =
            Run { patterns, statement, table, tracker: Tracker::new(total_steps), evidence, speaker: None, output };
        Self { frames: Frames::default(), run }
    }

    /// `time` is when the bytes were written.
    pub fn feed(&mut self, bytes: &[u8], time: Timestamp, sink: &mut impl Sink) {
        if self.run.output.last != Some(time) && !bytes.is_empty() {
            self.run.output.note(time);
        }
        self.frames.feed(bytes, time, |frame| self.run.read(frame, sink));
    }

    /// Reads a last frame that nothing ended.
    pub fn finish(&mut self, sink: &mut impl Sink) {
        std::mem::take(&mut self.frames).peek(|frame| self.run.read(frame, sink));
    }

    pub fn progress(&self) -> Progress {
        let mut progress = self.run.tracker.progress();
        // A bar's newest frame stays open until the next step, which may be minutes away.
        self.frames.peek(|frame| {
            if let Some(bar) = Bar::find(split_rank(frame.text).1).filter(|_| !self.run.evidence.is_replaying()) {
                let (mut tracker, mut shown) = (self.run.tracker.clone(), Statement::default());
                read_bar(&bar, &self.run.table, &mut shown);
                tracker.bar(&bar, &shown, frame, &mut |_: &str, _: Point| {});
                progress = tracker.progress();
            }
        });
        progress
    }

    pub fn output_rhythm(&self) -> Rhythm {
        (&self.run.output).into()
    }

    pub fn step_rhythm(&self) -> Rhythm {
        (&self.run.tracker.advances).into()
    }

    /// Whether a run that ended here ended well before its total.
    pub fn is_short(&self) -> bool {
        self.run.tracker.is_short()
    }

    /// Why a run that ended so has failed, as far as its log tells.
    pub fn explain(&self, exit: &Exit) -> Failure {
        self.run.evidence.explain(exit)
    }
}

impl Run {
    fn read(&mut self, frame: &Frame<'_>, sink: &mut impl Sink) {
        let (rank, mut text) = split_rank(frame.text);
        let is_heard =
            (rank.is_none() || self.speaker.is_none() || rank == self.speaker) && !self.evidence.is_replaying();
        let mut advances = self.tracker.advances.events;

        if let Some(bar) = Bar::find(text) {
            if is_heard {
                read_bar(&bar, &self.table, &mut self.statement);
                self.tracker.bar(&bar, &self.statement, frame, sink);
            }
            // A bar is drawn once more as the script exits, after its last words.
            self.note_advance(&mut advances, rank, !frame.is_final || !bar.glued.is_empty());
            text = bar.glued;
        }
        let may_be_progress = is_heard && !self.evidence.is_in_traceback(rank);
        let is_progress = text.is_empty() || (may_be_progress && self.read_line(text, frame, sink));
        if !is_progress {
            self.evidence.read(rank, text, frame.is_final);
        }
        if is_heard && !self.patterns.is_empty() {
            self.match_patterns(frame, sink);
        }
        self.note_advance(&mut advances, rank, true);
    }

    fn note_advance(&mut self, seen: &mut u64, rank: Option<u32>, outdates_lines: bool) {
        if std::mem::replace(seen, self.tracker.advances.events) < self.tracker.advances.events {
            self.speaker = self.speaker.or(rank);
            self.evidence.note_advance(outdates_lines);
        }
    }

    /// Says whether the line is about training.
    fn read_line(&mut self, text: &str, frame: &Frame<'_>, sink: &mut impl Sink) -> bool {
        self.statement.clear();
        if !self.table.read_row(text, &mut self.statement) {
            self.statement.read_phrases(text, false);
        }
        let has_counter = self.statement.step.is_some() || self.statement.epoch.is_some();
        if self.tracker.is_under_validation_heading(&self.statement) && !has_counter && self.statement.has_loss() {
            self.statement.clear();
            self.statement.read_phrases(text, true);
        }
        if self.statement.metrics.is_empty() && !has_counter {
            self.table.read_header(text);
            return false;
        }
        self.statement.is_vouched_for = self.statement.epoch.is_some()
            && text.trim_matches(|c: char| !c.is_alphabetic()).eq_ignore_ascii_case("epoch");
        self.tracker.line(&self.statement, frame.time, sink)
    }

    fn match_patterns(&mut self, frame: &Frame<'_>, sink: &mut impl Sink) {
        self.statement.clear();
        for (name, pattern) in &self.patterns {
            let found = pattern.captures(frame.text.as_bytes()).and_then(|groups| groups.get(1).or(groups.get(0)));
            let text = found.map(|found| String::from_utf8_lossy(found.as_bytes()).replace(',', ""));
            if let Some(value) = text.and_then(|text| text.trim().trim_end_matches('.').parse().ok()) {
                self.statement.add(name, value);
                self.statement.is_vouched_for = true;
            }
        }
        self.tracker.line(&self.statement, frame.time, sink);
    }
}

fn read_bar(bar: &Bar<'_>, table: &Table, shown: &mut Statement) {
    shown.clear();
    if !table.read_row(bar.label, shown) {
        shown.read_phrases(bar.label, false);
    }
    shown.read_phrases(bar.postfix, false);
}
