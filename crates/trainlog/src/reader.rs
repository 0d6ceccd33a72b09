//! Reading one attempt's log: the stages of this crate, put together.

use regex::bytes::Regex;
use trainyard_formats::series::Point;
use trainyard_model::Timestamp;
use trainyard_model::job::{Exit, Failure};
use trainyard_model::reading::Progress;
use trainyard_model::redact::Redactor;
use trainyard_model::spec::{Spec, metric_pattern};

use crate::cause::FailureEvidence;
use crate::frames::{Frames, OutputFrame};
use crate::parse::{Bar, ColumnTable, ParsedFrame};
use crate::prefix::Prefixes;
use crate::sink::Sink;
use crate::timing::{PauseTimer, Rhythm};
use crate::tracker::ProgressTracker;

/// What the job's spec says about its output.
#[derive(Clone, Debug, Default)]
pub struct Hints {
    pub total_steps: Option<u64>,
    /// The user's own metrics, each with the pattern that finds it.
    pub patterns: Vec<(String, Regex)>,
    /// Hides the secrets in the lines that are quoted.
    pub redactor: Redactor,
}

impl Hints {
    pub fn new(spec: &Spec, redactor: Redactor) -> Self {
        let compile = |(name, pattern): (&String, &String)| Some((name.clone(), metric_pattern(pattern).ok()?));
        Self { total_steps: spec.total_steps, patterns: spec.metric.iter().filter_map(compile).collect(), redactor }
    }
}

/// Reads one attempt's stdout and stderr.
pub struct LogReader {
    frames: Frames,
    run: RunState,
}

/// The state that each frame updates.
struct RunState {
    patterns: Vec<(String, Regex)>,
    prefixes: Prefixes,
    parsed: ParsedFrame,
    table: ColumnTable,
    tracker: ProgressTracker,
    evidence: FailureEvidence,
    /// If every rank prints its progress, only the first one to do so is followed.
    followed_rank: Option<u32>,
    output: PauseTimer,
}

impl LogReader {
    pub fn new(Hints { total_steps, patterns, redactor }: Hints) -> Self {
        let run = RunState {
            patterns,
            prefixes: Prefixes::default(),
            parsed: ParsedFrame::default(),
            table: ColumnTable::default(),
            tracker: ProgressTracker::new(total_steps),
            evidence: FailureEvidence::new(redactor),
            followed_rank: None,
            output: PauseTimer::default(),
        };
        Self { frames: Frames::default(), run }
    }

    /// `time` is when the bytes were written.
    pub fn feed(&mut self, bytes: &[u8], time: Timestamp, sink: &mut impl Sink) {
        if self.run.output.last != Some(time) && !bytes.is_empty() {
            self.run.output.record(time);
        }
        self.frames.feed(bytes, time, |frame| self.run.read(frame, sink));
    }

    /// Reads the last frame, if no line break has ended it.
    pub fn finish(&mut self, sink: &mut impl Sink) {
        std::mem::take(&mut self.frames).peek(|frame| self.run.read(frame, sink));
    }

    pub fn progress(&self) -> Progress {
        let mut progress = self.run.tracker.progress();
        // A bar's newest frame stays open until the next step, which may be minutes away. So it is read into a copy.
        self.frames.peek(|frame| {
            if let Some(bar) = Bar::find({ self.run.prefixes }.split(frame.text, false).1)
                .filter(|_| !self.run.evidence.is_replaying())
            {
                let mut tracker = self.run.tracker.clone();
                let mut shown = ParsedFrame::default();
                read_bar(&bar, &self.run.table, &mut shown);
                tracker.bar(&bar, &shown, frame, &mut |_: &str, _: Point| {});
                progress = tracker.progress();
            }
        });
        progress
    }

    pub fn output_rhythm(&self) -> Rhythm {
        self.run.output.rhythm()
    }

    pub fn step_rhythm(&self) -> Rhythm {
        self.run.tracker.advances.rhythm()
    }

    /// Whether a run that ended here would have ended well before its total.
    pub fn is_short(&self) -> bool {
        self.run.tracker.is_short()
    }

    /// Why the run has failed with this `exit`, as far as its log tells.
    pub fn explain(&self, exit: &Exit) -> Failure {
        self.run.evidence.explain(exit)
    }
}

impl RunState {
    fn read(&mut self, frame: &OutputFrame<'_>, sink: &mut impl Sink) {
        let (speaker, mut text) = self.prefixes.split(frame.text, frame.starts_line);
        let rank = speaker.rank();
        let is_followed_rank = rank.is_none() || self.followed_rank.is_none() || rank == self.followed_rank;
        let is_followed = is_followed_rank && !self.evidence.is_replaying();
        let mut advances = self.tracker.advances.events;

        if let Some(bar) = Bar::find(text) {
            if is_followed {
                read_bar(&bar, &self.table, &mut self.parsed);
                self.tracker.bar(&bar, &self.parsed, frame, sink);
            }
            // A bar is drawn once more as the script exits, and that must not outdate the script's last words.
            self.note_advance(&mut advances, rank, !frame.is_final || !bar.trailing_text.is_empty());
            text = bar.trailing_text;
        }
        let may_be_progress = is_followed && !self.evidence.is_in_traceback(rank);
        let is_progress = text.is_empty() || (may_be_progress && self.read_line(text, frame, sink));
        if !is_progress {
            self.evidence.read(rank, text, frame.is_final);
        }
        if is_followed && !self.patterns.is_empty() {
            self.match_patterns(frame, sink);
        }
        self.note_advance(&mut advances, rank, true);
    }

    /// Tells the failure evidence if the run has advanced since the count in `seen`, and updates that.
    fn note_advance(&mut self, seen: &mut u64, rank: Option<u32>, outdates_lines: bool) {
        let advances = self.tracker.advances.events;
        if advances > *seen {
            self.followed_rank = self.followed_rank.or(rank);
            self.evidence.record_step(outdates_lines);
        }
        *seen = advances;
    }

    /// Returns whether the line is about training.
    fn read_line(&mut self, text: &str, frame: &OutputFrame<'_>, sink: &mut impl Sink) -> bool {
        self.parsed.clear();
        if !self.table.read_row(text, &mut self.parsed) {
            self.parsed.read_phrases(text, false);
        }
        let has_counter = self.parsed.step.is_some() || self.parsed.epoch.is_some();
        if self.tracker.is_under_validation_heading(&self.parsed) && !has_counter && self.parsed.has_loss() {
            self.parsed.clear();
            self.parsed.read_phrases(text, true);
        }
        if self.parsed.metrics.is_empty() && !has_counter {
            self.table.read_header(text);
            return false;
        }
        self.parsed.is_trusted = self.parsed.epoch.is_some()
            && text.trim_matches(|c: char| !c.is_alphabetic()).eq_ignore_ascii_case("epoch");
        self.tracker.line(&self.parsed, frame.time, sink)
    }

    fn match_patterns(&mut self, frame: &OutputFrame<'_>, sink: &mut impl Sink) {
        self.parsed.clear();
        for (name, pattern) in &self.patterns {
            let found = pattern.captures(frame.text.as_bytes()).and_then(|groups| groups.get(1).or(groups.get(0)));
            let text = found.map(|found| String::from_utf8_lossy(found.as_bytes()).replace(',', ""));
            if let Some(value) = text.and_then(|text| text.trim().trim_end_matches('.').parse().ok()) {
                self.parsed.add(name, value);
                self.parsed.is_trusted = true;
            }
        }
        self.tracker.line(&self.parsed, frame.time, sink);
    }
}

fn read_bar(bar: &Bar<'_>, table: &ColumnTable, shown: &mut ParsedFrame) {
    shown.clear();
    if !table.read_row(bar.label, shown) {
        shown.read_phrases(bar.label, false);
    }
    shown.read_phrases(bar.postfix, false);
}
