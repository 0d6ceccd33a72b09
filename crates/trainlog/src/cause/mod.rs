//! Working out from its log why a run has failed.
//!
//! A log has many errors that the run survived. Under a launcher, the loudest errors are secondary ones: ranks that have
//! lost their peer, and the launcher's own complaint.

mod hydra;
mod kinds;

use std::collections::VecDeque;

use kinds::CauseKind;
use trainyard_model::Signal;
use trainyard_model::job::{Exit, ExitStatus, Failure, FailurePhase};
use trainyard_model::redact::Redactor;

const MAX_RECENT_LINES: usize = 30;
const MAX_QUOTED_LINES: usize = 8;
const MAX_EXCEPTIONS: usize = 16;
const MAX_KEPT_LINE_LENGTH: usize = 500;
const MAX_SUMMARY_LENGTH: usize = 240;
/// A run has survived an error if it makes this many steps afterwards. Other ranks may make one or two after a fatal one.
const SURVIVED_AFTER_STEPS: u32 = 3;
/// A run has also survived an error if it prints this many ordinary lines afterwards.
const SURVIVED_AFTER_LINES: u32 = 100;
const SIGINT: Signal = Signal(2);
const SIGABRT: Signal = Signal(6);

/// Keeps the parts of a log that could explain a failure.
#[derive(Default)]
pub(crate) struct FailureEvidence {
    redactor: Redactor,
    /// The lines since the last step that were not about progress, each with its rank.
    recent: VecDeque<(Option<u32>, String)>,
    exceptions: Vec<Exception>,
    /// The ranks that have begun a traceback and have not yet named its exception.
    in_traceback: Vec<Option<u32>>,
    /// How many more lines may still belong to the last exception's message.
    message_lines_left: u8,
    steps_since_exception: u32,
    lines_since_exception: u32,
    /// Set while accelerate prints its child's whole stderr again, as the message of an exception.
    is_replaying: bool,
    /// The signal that killed the first failed child of a launcher, as the launcher reports it.
    child_signal: Option<i32>,
    hydra: hydra::HydraErrorReader,
}

struct Exception {
    rank: Option<u32>,
    /// Set if the kind is known from where the exception stood, so that its text need not be classified.
    kind: Option<CauseKind>,
    text: String,
    lines: Vec<String>,
}

struct Cause {
    kind: CauseKind,
    summary: String,
    /// The lines to quote.
    log: Vec<String>,
}

impl Exception {
    fn to_cause(&self) -> Cause {
        let (kind, mut summary) = match self.kind {
            Some(kind) => (kind, self.text.clone()),
            None => kinds::classify(&self.text).unwrap_or_else(|| (CauseKind::Exception, self.text.clone())),
        };
        if let Some(rank) = self.rank {
            summary = format!("{summary} (rank {rank})");
        }
        Cause { kind, summary, log: self.lines.clone() }
    }
}

impl FailureEvidence {
    pub(crate) fn new(redactor: Redactor) -> Self {
        Self { redactor, ..Self::default() }
    }

    pub(crate) fn is_replaying(&self) -> bool {
        self.is_replaying
    }

    pub(crate) fn is_in_traceback(&self, rank: Option<u32>) -> bool {
        self.in_traceback.contains(&rank)
    }

    /// The run has made a step. With `outdates_lines`, what it printed before cannot be its last words.
    pub(crate) fn record_step(&mut self, outdates_lines: bool) {
        if outdates_lines {
            self.recent.clear();
        }
        self.steps_since_exception = self.steps_since_exception.saturating_add(1);
        if self.steps_since_exception == SURVIVED_AFTER_STEPS {
            self.exceptions.clear();
            self.child_signal = None;
        }
    }

    /// Reads a line that is not about progress. `is_final` is set if a newline ends it.
    pub(crate) fn read(&mut self, rank: Option<u32>, text: &str, is_final: bool) {
        // A C++ stack trace would push the message above it out of the recent lines.
        if text.starts_with("frame #") {
            return;
        }
        // A line is redacted before it is cut. A short one can wait until it is quoted, which few ever are.
        let text = if text.len() > MAX_KEPT_LINE_LENGTH { self.redactor.hide(text) } else { text.into() };
        let text = &text[..text.floor_char_boundary(MAX_KEPT_LINE_LENGTH)];
        if let Some(error) = self.hydra.read(rank, text) {
            let kind = error.is_usage_error.then_some(CauseKind::BadArgument);
            self.add_exception(Exception { rank, kind, text: error.reason, lines: error.lines });
        }
        if hydra::is_final_advice(text) {
            self.message_lines_left = 0;
            return;
        }
        self.push_recent(rank, text);

        let was_in_traceback = self.is_in_traceback(rank);
        if text.ends_with("(most recent call last):") || text.starts_with("  File \"") {
            if !was_in_traceback && self.in_traceback.len() < MAX_EXCEPTIONS {
                self.in_traceback.push(rank);
            }
            self.message_lines_left = 0;
        } else if text == "RuntimeError:" && !was_in_traceback && !is_final {
            self.is_replaying = true;
        } else if let Some(exception) = exception_in(text, was_in_traceback) {
            self.in_traceback.retain(|other| *other != rank);
            self.read_exception(rank, exception);
        } else if self.message_lines_left > 0
            && !text.starts_with("==")
            && let Some(last) = self.exceptions.last_mut().filter(|last| last.rank == rank)
        {
            self.message_lines_left -= 1;
            last.text.extend([" ", text.trim()]);
            last.lines.push(text.to_owned());
        } else if !text.starts_with([' ', '\t']) {
            self.read_ordinary_line(rank, text);
        }
    }

    /// Reuses the oldest line's buffer, so that a long log allocates nothing.
    fn push_recent(&mut self, rank: Option<u32>, text: &str) {
        let oldest = if self.recent.len() == MAX_RECENT_LINES { self.recent.pop_front() } else { None };
        let (_, mut line) = oldest.unwrap_or_default();
        line.replace_range(.., text);
        self.recent.push_back((rank, line));
    }

    fn read_ordinary_line(&mut self, rank: Option<u32>, text: &str) {
        self.in_traceback.retain(|other| *other != rank);
        if !self.exceptions.is_empty() && !kinds::is_noise(text) {
            self.lines_since_exception += 1;
            if self.lines_since_exception >= SURVIVED_AFTER_LINES {
                self.exceptions.clear();
            }
        }
        if text.starts_with("The above exception") {
            self.is_replaying = false;
        }
        // This is how torchrun reports a rank that was killed.
        if self.child_signal.is_none()
            && text.starts_with(['E', '['])
            && let Some(signal) = number_after(text, "failed (exitcode: -")
        {
            self.child_signal = Some(signal);
            self.steps_since_exception = 0;
        }
    }

    fn read_exception(&mut self, rank: Option<u32>, text: &str) {
        if self.child_signal.is_none() {
            self.child_signal = text.split_once("died with <Signals.").and_then(|(_, rest)| number_after(rest, ": "));
        }
        let same_rank = self.recent.iter().filter(|(other, _)| *other == rank).map(|(_, line)| line.as_str());
        // Python's `^^^` lines point into a source line, and would use up the few lines that are quoted.
        let lines = last_lines(same_rank.filter(|line| !line.trim_start_matches([' ', '^', '~']).is_empty()));
        self.add_exception(Exception { rank, kind: None, text: text.to_owned(), lines });
    }

    fn add_exception(&mut self, exception: Exception) {
        // One from the middle goes, since the first ones tell which rank failed first, and the last how the run ended.
        if self.exceptions.len() == MAX_EXCEPTIONS {
            self.exceptions.remove(MAX_EXCEPTIONS / 2);
        }
        self.message_lines_left = if exception.text.ends_with(':') { 2 } else { 0 };
        self.steps_since_exception = 0;
        self.lines_since_exception = 0;
        self.exceptions.push(exception);
    }

    pub(crate) fn explain(&self, exit: &Exit) -> Failure {
        // A shell whose child is killed exits with 128 plus the signal.
        let signal_by_shell = Some(exit.status.code() - 128).filter(|signal| (1..32).contains(signal));
        let signal = exit.status.signal().or(signal_by_shell).or(self.child_signal).map(Signal);
        let Cause { mut kind, mut summary, log } = self.find_cause(exit.status, signal);
        let was_killed = signal == Some(Signal::KILL) || summary.contains("DataLoader worker");
        if exit.oom_killed && was_killed {
            kind = CauseKind::HostOom;
            "out of host memory: the kernel killed it".clone_into(&mut summary);
        }
        let remedy = kind.remedy(&summary);
        let mut summary = self.redactor.hide(&summary).into_owned();
        if summary.len() > MAX_SUMMARY_LENGTH {
            summary.truncate(summary.floor_char_boundary(MAX_SUMMARY_LENGTH));
            summary.push('…');
        }
        self.redactor
            .redact(Failure { remedy, log, ..Failure::new(kind.failure_kind(), summary, FailurePhase::Running) })
            .into_inner()
    }

    fn find_cause(&self, status: ExitStatus, signal: Option<Signal>) -> Cause {
        let with_recent_lines =
            |kind, summary| Cause { kind, summary, log: last_lines(self.recent.iter().map(|(_, line)| line.as_str())) };
        // A process says why it aborts or is interrupted. Any other signal is unrelated to what it has printed.
        let is_log_relevant = signal.is_none_or(|signal| signal == SIGABRT || signal == SIGINT);
        let mut newest_first =
            self.recent.iter().rev().map(|(_, line)| line.trim()).filter(|line| !kinds::is_noise(line));
        let ends_with_fatal_line = newest_first.clone().next().is_some_and(kinds::is_fatal);

        if is_log_relevant {
            if !ends_with_fatal_line && let Some(exception) = self.root_exception() {
                return exception.to_cause();
            }
            if let Some((kind, summary)) = newest_first.clone().take(MAX_QUOTED_LINES).find_map(kinds::classify) {
                return with_recent_lines(kind, summary);
            }
        }
        if let Some(signal) = signal {
            return with_recent_lines(CauseKind::Signal, format!("killed by {}", signal.long_name()));
        }
        if !ends_with_fatal_line && let Some(secondary) = self.exceptions.first() {
            return secondary.to_cause();
        }
        let last_words = newest_first.next().map(|line| format!(": {line}")).unwrap_or_default();
        with_recent_lines(CauseKind::Exit, format!("exited with code {}{last_words}", status.code()))
    }

    /// The last exception of the first rank that failed by its own fault.
    fn root_exception(&self) -> Option<&Exception> {
        let primary = || self.exceptions.iter().filter(|exception| !kinds::is_secondary(&exception.text));
        let rank = primary().find_map(|exception| exception.rank);
        let mut newest_first = primary().rev().filter(|exception| exception.rank == rank);
        // Running out of memory or disk often breaks the clean-up too, whose error then comes last.
        let is_out_of_resource = |exception: &&Exception| {
            kinds::classify(&exception.text).is_some_and(|(kind, _)| kind.is_out_of_resource())
        };
        newest_first.clone().take(3).filter(is_out_of_resource).last().or(newest_first.next())
    }
}

/// The exception in `line`: Python's `Name: message`, or the `what():` of a C++ program that terminates.
fn exception_in(line: &str, ends_traceback: bool) -> Option<&str> {
    if let Some(what) = line.trim_ascii_start().strip_prefix("what():") {
        return Some(what.trim());
    }
    let name_end = line.bytes().position(|byte| !byte.is_ascii_alphanumeric() && byte != b'_' && byte != b'.');
    let (path, rest) = line.split_at(name_end.unwrap_or(line.len()));
    let name = path.rsplit('.').next().filter(|name| name.starts_with(|c: char| c.is_ascii_uppercase()))?;
    let is_named_like_error = name.len() > 5 && (name.ends_with("Error") || name.ends_with("Exception"));
    let is_end_of_traceback = ends_traceback && (rest.is_empty() || rest.starts_with(':'));
    (is_end_of_traceback || (is_named_like_error && rest.starts_with(": "))).then_some(line)
}

fn number_after(text: &str, words: &str) -> Option<i32> {
    text.split_once(words)?.1.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()
}

fn last_lines<'a>(lines: impl DoubleEndedIterator<Item = &'a str>) -> Vec<String> {
    let mut last: Vec<_> = lines.rev().take(MAX_QUOTED_LINES).map(str::to_owned).collect();
    last.reverse();
    last
}
