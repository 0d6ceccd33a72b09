//! Reading one attempt's log: the stages of this crate, put together.

use regex::bytes::Regex;
use trainyard_formats::series::Point;
use trainyard_model::Timestamp;
use trainyard_model::job::{Divergence, Exit, Failure};
use trainyard_model::reading::Progress;
use trainyard_model::redact::Redactor;
use trainyard_model::spec::{Spec, metric_pattern};

use crate::cause::FailureEvidence;
use crate::files::FileReader;
use crate::frames::{Frames, OutputFrame};
use crate::interpreter::Interpreter;
use crate::prefix::Prefixes;
use crate::records::{Bar, Records};
use crate::run::{Origin, Run, Spot};
use crate::sink::Sink;
use crate::timing::{PauseTimer, Rhythm};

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
    stages: Stages,
    output: PauseTimer,
}

/// What each frame passes through.
struct Stages {
    prefixes: Prefixes,
    records: Records,
    interpreter: Interpreter,
    evidence: FailureEvidence,
    patterns: Vec<(String, Regex)>,
}

impl LogReader {
    pub fn new(Hints { total_steps, patterns, redactor }: Hints) -> Self {
        let interpreter = Interpreter::new(Run::new(total_steps));
        let evidence = FailureEvidence::new(redactor);
        let stages =
            Stages { prefixes: Prefixes::default(), records: Records::default(), interpreter, evidence, patterns };
        Self { frames: Frames::default(), stages, output: PauseTimer::default() }
    }

    /// `time` is when the bytes were written.
    pub fn feed(&mut self, bytes: &[u8], time: Timestamp, sink: &mut impl Sink) {
        if self.output.last != Some(time) && !bytes.is_empty() {
            self.output.record(time);
        }
        self.frames.feed(bytes, time, |frame| self.stages.read(frame, sink));
    }

    /// Reads what has waited for more: a frame without a line break, a box without a border, points without a step.
    pub fn finish(&mut self, sink: &mut impl Sink) {
        std::mem::take(&mut self.frames).peek(|frame| self.stages.read(frame, sink));
        let Stages { records, interpreter, .. } = &mut self.stages;
        let origin = Origin::at(self.output.last.unwrap_or_default());
        records.finish(|record| {
            interpreter.read_line(record, origin, sink);
        });
        interpreter.run.finish(sink);
    }

    fn run(&self) -> &Run {
        &self.stages.interpreter.run
    }

    pub fn progress(&self) -> Progress {
        let mut progress = self.run().progress();
        // A bar's newest frame stays open until the next step, which may be minutes away. So it is read into a copy.
        self.frames.peek(|frame| {
            let mut prefixes = self.stages.prefixes;
            let (speaker, text) = prefixes.split(frame.text, frame.starts_line);
            if let Some(bar) = Bar::find(text).filter(|_| !self.stages.evidence.is_replaying()) {
                let mut copy = Interpreter::new(self.run().clone());
                let origin = Origin { time: frame.time, speaker, spot: spot_of(frame) };
                copy.read_bar(&bar, &mut self.stages.records.clone(), origin, &mut |_: &str, _: Point| {});
                progress = copy.run.progress();
            }
        });
        progress
    }

    /// Where the run's loss has ceased to be finite, if the log or its `files` show that it stays so, and the other does
    /// not contradict that.
    pub fn divergence(&self, files: &FileReader) -> Option<Divergence> {
        self.run().divergence(files.run()).or_else(|| files.run().divergence(self.run()))
    }

    /// The step that a point at the end of the run would have.
    pub fn length(&self) -> Option<u64> {
        self.run().length(None)
    }

    pub fn output_rhythm(&self) -> Rhythm {
        self.output.rhythm()
    }

    pub fn step_rhythm(&self) -> Rhythm {
        self.run().step_rhythm()
    }

    /// Whether a run that ended here would have ended well before its total.
    pub fn is_short(&self) -> bool {
        self.run().is_short()
    }

    /// Why the run has failed with this `exit`, as far as its log tells.
    pub fn explain(&self, exit: &Exit) -> Failure {
        self.stages.evidence.explain(exit)
    }
}

impl Stages {
    fn read(&mut self, frame: &OutputFrame<'_>, sink: &mut impl Sink) {
        let (speaker, mut text) = self.prefixes.split(frame.text, frame.starts_line);
        let mut origin = Origin { time: frame.time, speaker, spot: spot_of(frame) };
        let is_new_output = !self.evidence.is_replaying();
        let mut advances = self.interpreter.run.advances();

        // A log that was saved without its carriage returns has many frames in one line.
        while let Some(bar) = Bar::find(text) {
            if is_new_output {
                self.interpreter.read_bar(&bar, &mut self.records, origin, sink);
            }
            // A bar is drawn once more as the script exits, and that must not outdate the script's last words.
            self.note_advance(&mut advances, !frame.is_final || !bar.trailing_text.is_empty());
            text = bar.trailing_text;
            origin.spot = Spot::Apart;
        }
        let mut is_report = text.is_empty();
        if !is_report && is_new_output && !self.evidence.is_in_traceback(speaker.rank()) {
            self.records.read_line(text, |record| is_report = self.interpreter.read_line(record, origin, sink));
        }
        if !is_report {
            self.evidence.read(speaker.rank(), text, frame.is_final);
        }
        if is_new_output && !self.patterns.is_empty() {
            self.match_patterns(frame.text, origin, sink);
        }
        self.note_advance(&mut advances, true);
    }

    /// Tells the failure evidence if the run has advanced since the count in `seen`, and updates that.
    fn note_advance(&mut self, seen: &mut u64, outdates_lines: bool) {
        let advances = self.interpreter.run.advances();
        if advances > *seen {
            self.evidence.record_step(outdates_lines);
        }
        *seen = advances;
    }

    fn match_patterns(&mut self, text: &str, origin: Origin, sink: &mut impl Sink) {
        let value_of = |pattern: &Regex| {
            let found = pattern.captures(text.as_bytes()).and_then(|groups| groups.get(1).or(groups.get(0)))?;
            String::from_utf8_lossy(found.as_bytes()).replace(',', "").trim().trim_end_matches('.').parse().ok()
        };
        let values: Vec<_> =
            self.patterns.iter().filter_map(|(name, pattern)| Some((name, value_of(pattern)?))).collect();
        if !values.is_empty() {
            let (report, run) = self.interpreter.name_values(&values);
            run.read_report(&report, origin, sink);
        }
    }
}

fn spot_of(frame: &OutputFrame<'_>) -> Spot {
    if frame.is_nested { Spot::Nested } else { Spot::OwnLine { is_final: frame.is_final } }
}
