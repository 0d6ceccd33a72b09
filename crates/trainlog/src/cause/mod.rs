//! Working out from its log why a run has failed.
//!
//! A log has many errors that the run survived. Under a launcher, the loudest errors are secondary ones: ranks that have
//! lost their peer, and the launcher's own complaint. This file collects the evidence, and forgets what the run has
//! survived. [`explain`] weighs what is left, once the run has ended.

mod exceptions;
mod explain;
mod hydra;
mod kinds;
mod launchers;
mod lines;
mod remedies;
mod torchrun;
mod traceback;

use exceptions::{Exception, Exceptions};
use kinds::CauseKind;
use launchers::{LauncherLine, Meaning};
use lines::RecentLines;
use traceback::{Origin, Traceback, TracebackLine, TracebackReader};
use trainyard_model::redact::Redactor;

const MAX_KEPT_LINE_LENGTH: usize = 500;
const MAX_NOTICES: usize = 32;
/// A run has survived an error if it makes this many steps afterwards. Other ranks may make one or two after a fatal one.
const SURVIVED_AFTER_STEPS: u64 = 3;
/// A trainer may go on for this many steps between Slurm's SIGTERM and its SIGKILL.
const MAX_STEPS_AFTER_CANCEL: u64 = 200;
/// A run has also survived an error if it prints this many ordinary lines afterwards.
const SURVIVED_AFTER_LINES: u64 = 100;
/// One line is proof enough for an exception that stood [aside](Origin::Aside).
const SURVIVED_ASIDE_AFTER_LINES: u64 = 1;
/// It takes more lines once a launcher has reported a failure, since every rank then has something to say.
const SURVIVED_REPORT_AFTER_LINES: u64 = 1000;

/// How far a log had got.
#[derive(Clone, Copy, Default)]
struct Position {
    line: u64,
    steps: u64,
    /// The lines that show a run going on. They are counted only while there is an error to survive.
    ordinary_lines: u64,
}

/// A line from the table of [`launchers`].
struct Notice {
    found: LauncherLine,
    at: Position,
    line: String,
}

/// Keeps the parts of a log that could explain a failure.
#[derive(Default)]
pub(crate) struct FailureEvidence {
    redactor: Redactor,
    now: Position,
    /// The program's own lines since the last step, up to a launcher's report of its end.
    last_words: RecentLines,
    /// The number of the last line that has shown the program going on after an error.
    last_own_line: u64,
    tracebacks: TracebackReader,
    exceptions: Exceptions,
    /// The first notice of each sort, oldest first.
    notices: Vec<Notice>,
    /// Set while accelerate prints its child's whole stderr again, as the message of an exception.
    is_replaying: bool,
    /// The first line of a launcher's sentence, while the second is yet to come.
    wrapped_line: Option<String>,
    torchrun: torchrun::TorchrunReport,
    hydra: hydra::HydraErrorReader,
}

impl FailureEvidence {
    pub(crate) fn new(redactor: Redactor) -> Self {
        Self { redactor, ..Self::default() }
    }

    pub(crate) fn is_replaying(&self) -> bool {
        self.is_replaying
    }

    pub(crate) fn is_in_traceback(&self, rank: Option<u32>) -> bool {
        self.tracebacks.is_open(rank)
    }

    /// The run has made a step. With `outdates_lines`, what it printed before cannot be its last words.
    pub(crate) fn record_step(&mut self, outdates_lines: bool) {
        if outdates_lines {
            self.last_words.clear();
        }
        self.now.steps += 1;
        self.torchrun = torchrun::TorchrunReport::default();
        self.tracebacks.record_step();
        if self.has_errors() {
            self.forget_survived();
        }
    }

    /// Reads a line that is not about progress. `is_final` is set if a newline ends it.
    pub(crate) fn read(&mut self, rank: Option<u32>, text: &str, is_final: bool) {
        // A C++ stack trace would push the message above it out of the last words.
        if text.starts_with("frame #") || (self.has_errors() && self.torchrun.skips(text)) {
            return;
        }
        self.now.line += 1;
        let sentence = self.wrapped_line.take().map(|first| format!("{first} {text}"));
        let text = lines::without_repeat_count(sentence.as_deref().unwrap_or(text));
        // A line is redacted before it is cut. A short one can wait until it is quoted, which few ever are.
        let hidden = if text.len() > MAX_KEPT_LINE_LENGTH { self.redactor.hide(text) } else { text.into() };
        let launcher_line = LauncherLine::find(&hidden);
        let text = self.tracebacks.without_logger_prefix(cut(&hidden));

        self.read_hydra_line(rank, text);
        if text.starts_with("The above exception") {
            self.is_replaying = false;
        }
        if hydra::is_final_advice(text) {
            self.exceptions.end_message(rank);
        } else if text == "RuntimeError:" && !is_final && !self.is_in_traceback(rank) {
            self.is_replaying = true;
        } else if launcher_line.is_none() || traceback::is_exception(text, false) || text.starts_with("Exception: ") {
            self.read_program_line(rank, text);
        }
        match launcher_line {
            Some(found) if found.meaning != Meaning::Wrapped => self.keep_notice(found, &hidden),
            Some(_) if sentence.is_none() => self.wrapped_line = Some(text.to_owned()),
            _ => {}
        }
    }

    fn read_hydra_line(&mut self, rank: Option<u32>, text: &str) {
        if let Some(error) = self.hydra.read(rank, text) {
            let mut exception = Exception::new(rank, self.now, &error.reason, &Traceback::default());
            exception.kind = error.is_usage_error.then_some(CauseKind::BadArgument);
            exception.lines = error.lines;
            self.exceptions.add(exception);
        }
    }

    fn read_program_line(&mut self, rank: Option<u32>, text: &str) {
        match self.tracebacks.read(rank, text) {
            TracebackLine::Stack => self.exceptions.end_message(rank),
            TracebackLine::Exception(_, traceback) if traceback.origin == Origin::Ignored => {}
            // Python prints no traceback for the `SystemExit` that ends it, so this one is from a worker that was told to.
            TracebackLine::Exception(text, _) if text.starts_with("SystemExit") => {}
            TracebackLine::Exception(text, traceback) => {
                // Such an exception is soon forgotten, and then counts as much as any other of the last words.
                if traceback.origin == Origin::Aside && !self.has_reported_end() {
                    self.last_words.push(text);
                }
                self.exceptions.add(Exception::new(rank, self.now, text, &traceback));
            }
            // wandb ends every run with a table that is longer than the last words.
            TracebackLine::Other if text.starts_with("wandb: ") && !text.starts_with("wandb: ERROR") => {}
            TracebackLine::Other if !self.has_errors() => self.last_words.push(text),
            TracebackLine::Other => self.read_line_after_error(rank, text),
        }
    }

    fn read_line_after_error(&mut self, rank: Option<u32>, text: &str) {
        if text.is_empty() || self.exceptions.continue_message(rank, text) {
            return;
        }
        let is_ordinary = !text.starts_with([' ', '\t']) && (!lines::is_noise(text) || lines::says_survived(text));
        if !self.has_reported_end() {
            self.last_words.push(text);
            if is_ordinary {
                self.last_own_line = self.now.line;
            }
        }
        if is_ordinary {
            self.now.ordinary_lines += 1;
            self.forget_survived();
        }
    }

    fn keep_notice(&mut self, found: LauncherLine, line: &str) {
        let is_useful = match found.meaning {
            Meaning::Teardown => false,
            Meaning::Hint => explain::is_useful_hint(line),
            _ => true,
        };
        if !is_useful {
            return;
        }
        // A notice that the run has outlived gives way to a new one of its sort.
        let steps = self.now.steps;
        self.notices.retain(|old| old.found != found || old.at.steps == steps);
        if self.notices.len() < MAX_NOTICES && self.notices.iter().all(|old| old.found != found) {
            // DeepSpeed's words come after the whole command, where a cut would lose them.
            let line = if line.len() > MAX_KEPT_LINE_LENGTH { cut(found.telling_words(line)) } else { line };
            self.notices.push(Notice { found, at: self.now, line: line.to_owned() });
        }
    }

    fn has_errors(&self) -> bool {
        !self.exceptions.is_empty() || !self.notices.is_empty()
    }

    /// Whether a launcher has said, since the last step, that the run is over.
    fn has_reported_end(&self) -> bool {
        self.notices.iter().any(|notice| notice.found.meaning != Meaning::Hint && notice.at.steps == self.now.steps)
    }

    fn forget_survived(&mut self) {
        let now = self.now;
        let is_within =
            |at: Position, steps, lines| now.steps - at.steps < steps && now.ordinary_lines - at.ordinary_lines < lines;
        self.notices.retain(|notice| match notice.found.meaning {
            Meaning::Cancelled => is_within(notice.at, MAX_STEPS_AFTER_CANCEL, SURVIVED_REPORT_AFTER_LINES),
            Meaning::Hint => is_within(notice.at, SURVIVED_AFTER_STEPS, SURVIVED_AFTER_LINES),
            _ => is_within(notice.at, SURVIVED_AFTER_STEPS, SURVIVED_REPORT_AFTER_LINES),
        });
        let has_reported_end = self.has_reported_end();
        self.exceptions.retain(|exception| {
            let lines = match exception.origin {
                _ if has_reported_end => SURVIVED_REPORT_AFTER_LINES,
                Origin::Aside => SURVIVED_ASIDE_AFTER_LINES,
                _ => SURVIVED_AFTER_LINES,
            };
            is_within(exception.at, SURVIVED_AFTER_STEPS, lines)
        });
    }
}

fn cut(line: &str) -> &str {
    &line[..line.floor_char_boundary(MAX_KEPT_LINE_LENGTH)]
}
