//! Why a run failed. A log has many errors that the run survived, and under a launcher the loudest ones are echoes:
//! ranks that lost their peer, and the launcher's own complaint.

mod hydra;
mod kinds;

use std::collections::VecDeque;

use kinds::Kind;
use trainyard_model::Signal;
use trainyard_model::job::{Exit, ExitStatus, Failure, Phase};
use trainyard_model::redact::Redactor;

const RECENT_LINES: usize = 30;
const SHOWN_LINES: usize = 8;
const MAX_EXCEPTIONS: usize = 16;
const MAX_LINE: usize = 500;
const MAX_SUMMARY: usize = 240;
/// An error after which the run made so many steps was survived. Other ranks may make one or two after a fatal one.
const SURVIVED_AFTER: u32 = 3;

/// And so was one after which it printed so many ordinary lines.
const SURVIVED_AFTER_LINES: u32 = 100;

#[derive(Default)]
pub(crate) struct Evidence {
    redactor: Redactor,
    /// The last lines that were not progress, since the last step, each with its rank.
    recent: VecDeque<(Option<u32>, String)>,
    exceptions: Vec<Exception>,
    /// The ranks that have begun a traceback and not yet named its exception.
    in_traceback: Vec<Option<u32>>,
    /// How many more lines the last exception's message may take.
    lines_to_add: u8,
    /// Since the last exception.
    advances: u32,
    later_lines: u32,
    /// accelerate prints its child's whole stderr again, as the message of an exception.
    is_replaying: bool,
    /// The signal by which, a launcher says, the first of its children to fail died.
    child_signal: Option<i32>,
    hydra: hydra::Message,
}

struct Exception {
    rank: Option<u32>,
    /// Set if it is known by more than its text.
    kind: Option<Kind>,
    text: String,
    lines: Vec<String>,
}

impl Evidence {
    pub(crate) fn new(redactor: Redactor) -> Self {
        Self { redactor, ..Self::default() }
    }

    pub(crate) fn is_replaying(&self) -> bool {
        self.is_replaying
    }

    pub(crate) fn is_in_traceback(&self, rank: Option<u32>) -> bool {
        self.in_traceback.contains(&rank)
    }

    pub(crate) fn note_advance(&mut self, outdates_lines: bool) {
        if outdates_lines {
            self.recent.clear();
        }
        self.advances = self.advances.saturating_add(1);
        if self.advances == SURVIVED_AFTER {
            self.exceptions.clear();
            self.child_signal = None;
        }
    }

    pub(crate) fn read(&mut self, rank: Option<u32>, text: &str, is_final: bool) {
        // A C++ stack would push the message above it out of sight.
        if text.starts_with("frame #") {
            return;
        }
        // Few lines are ever quoted, so one that stays whole is redacted only then.
        let text = if text.len() > MAX_LINE { self.redactor.hide(text) } else { text.into() };
        let text = &text[..text.floor_char_boundary(MAX_LINE)];
        if let Some(report) = self.hydra.read(rank, text) {
            let kind = report.is_refusal.then_some(Kind::BadArgument);
            self.add_exception(Exception { rank, kind, text: report.reason, lines: report.lines });
        }
        if hydra::is_advice(text) {
            self.lines_to_add = 0;
            return;
        }
        let oldest = (self.recent.len() == RECENT_LINES).then(|| self.recent.pop_front()).flatten();
        let (_, mut line) = oldest.unwrap_or_default();
        line.replace_range(.., text);
        self.recent.push_back((rank, line));

        let is_indented = text.starts_with([' ', '\t']);
        let was_in_traceback = self.is_in_traceback(rank);
        if text.ends_with("(most recent call last):") || text.starts_with("  File \"") {
            if !was_in_traceback && self.in_traceback.len() < MAX_EXCEPTIONS {
                self.in_traceback.push(rank);
            }
            self.lines_to_add = 0;
        } else if text == "RuntimeError:" && !was_in_traceback && !is_final {
            self.is_replaying = true;
        } else if let Some(exception) = exception_in(text, was_in_traceback) {
            self.in_traceback.retain(|other| *other != rank);
            self.read_exception(rank, exception);
        } else if self.lines_to_add > 0
            && let Some(last) = self.exceptions.last_mut().filter(|last| last.rank == rank && !text.starts_with("=="))
        {
            self.lines_to_add -= 1;
            last.text.extend([" ", text.trim()]);
            last.lines.push(text.to_owned());
        } else if !is_indented {
            self.in_traceback.retain(|other| *other != rank);
            if !self.exceptions.is_empty() && !kinds::is_aside(text) {
                self.later_lines += 1;
                self.exceptions.retain(|_| self.later_lines < SURVIVED_AFTER_LINES);
            }
            self.is_replaying &= !text.starts_with("The above exception");
            if self.child_signal.is_none() && text.starts_with(['E', '[']) {
                self.child_signal = number_after(text, "failed (exitcode: -").inspect(|_| self.advances = 0);
            }
        }
    }

    fn read_exception(&mut self, rank: Option<u32>, text: &str) {
        self.child_signal =
            self.child_signal.or(text.split_once("died with <Signals.").and_then(|(_, rest)| number_after(rest, ": ")));
        let own = self.recent.iter().filter(|(other, _)| *other == rank).map(|(_, line)| line.as_str());
        // Python underlines the culprit, which says nothing without the file at hand.
        let lines = last_lines(own.filter(|line| !line.trim_start_matches([' ', '^', '~']).is_empty()));
        self.add_exception(Exception { rank, kind: None, text: text.to_owned(), lines });
    }

    fn add_exception(&mut self, exception: Exception) {
        // The first tell who failed first, and the last how it ended.
        if self.exceptions.len() == MAX_EXCEPTIONS {
            self.exceptions.remove(MAX_EXCEPTIONS / 2);
        }
        self.lines_to_add = if exception.text.ends_with(':') { 2 } else { 0 };
        self.advances = 0;
        self.later_lines = 0;
        self.exceptions.push(exception);
    }

    pub(crate) fn explain(&self, exit: &Exit) -> Failure {
        // A shell passes on the death of its child as 128 plus the signal.
        let signal = exit.status.signal().or(Some(exit.status.code() - 128).filter(|signal| (1..32).contains(signal)));
        let signal = signal.or(self.child_signal).map(Signal);
        let (kind, summary, log) = self.find_cause(exit.status, signal);
        let was_killed = signal == Some(Signal::KILL) || summary.contains("DataLoader worker");
        let (kind, summary) = if exit.oom_killed && was_killed {
            (Kind::HostOom, "out of host memory: the kernel killed it".to_owned())
        } else {
            (kind, summary)
        };
        let remedy = kind.remedy(&summary);
        let summary = self.redactor.hide(&summary).into_owned();
        let summary = if summary.len() > MAX_SUMMARY {
            format!("{}…", &summary[..summary.floor_char_boundary(MAX_SUMMARY)])
        } else {
            summary
        };
        self.redactor
            .redact(Failure { remedy, log, ..Failure::new(kind.failure_kind(), summary, Phase::Running) })
            .into_inner()
    }

    fn find_cause(&self, status: ExitStatus, signal: Option<Signal>) -> (Kind, String, Vec<String>) {
        let tail = || last_lines(self.recent.iter().map(|(_, line)| line.as_str()));
        let of = |exception: &Exception| {
            let (kind, summary) = match exception.kind {
                Some(kind) => (kind, exception.text.clone()),
                None => kinds::classify(&exception.text).unwrap_or((Kind::Exception, exception.text.clone())),
            };
            let rank = exception.rank.map(|rank| format!(" (rank {rank})")).unwrap_or_default();
            (kind, summary + &rank, exception.lines.clone())
        };
        // Only an abort follows from something that the process said. Any other signal comes without a word.
        let is_silent = signal.is_some_and(|signal| signal != Signal(6) && signal != Signal(2));
        let mut said = self.recent.iter().rev().map(|(_, line)| line.trim()).filter(|line| !kinds::is_aside(line));
        let last_said = said.clone().next().filter(|line| kinds::is_fatal(line));

        if let Some(exception) = self.root_exception().filter(|_| !is_silent && last_said.is_none()) {
            return of(exception);
        }
        if let Some((kind, summary)) =
            said.clone().take(if is_silent { 0 } else { SHOWN_LINES }).find_map(kinds::classify)
        {
            return (kind, summary, tail());
        }
        if let Some(signal) = signal {
            return (Kind::Signal, format!("killed by {}", signal.long_name()), tail());
        }
        if let Some(echo) = self.exceptions.first().filter(|_| last_said.is_none()) {
            return of(echo);
        }
        let words = said.next().map(|line| format!(": {line}")).unwrap_or_default();
        (Kind::Exit, format!("exited with code {}{words}", status.code()), tail())
    }

    /// The exception of the rank that failed first, and by its own fault.
    fn root_exception(&self) -> Option<&Exception> {
        let own = || self.exceptions.iter().filter(|exception| !kinds::is_echo(&exception.text));
        let rank = own().find_map(|exception| exception.rank);
        let mut chain = own().rev().filter(|exception| exception.rank == rank);
        // Running out of something often breaks the clean-up too, whose error then comes last.
        let exhausted =
            |exception: &&Exception| kinds::classify(&exception.text).is_some_and(|(kind, _)| kind.is_exhaustion());
        chain.clone().take(3).filter(exhausted).last().or(chain.next())
    }
}

/// The exception that `line` names: `Name: message` at the start of a line, or what a C++ program dies of.
fn exception_in(line: &str, ends_traceback: bool) -> Option<&str> {
    if let Some(what) = line.trim_ascii_start().strip_prefix("what():") {
        return Some(what.trim());
    }
    let name_end = line.bytes().position(|byte| !byte.is_ascii_alphanumeric() && byte != b'_' && byte != b'.');
    let (path, rest) = line.split_at(name_end.unwrap_or(line.len()));
    let name = path.rsplit('.').next().filter(|name| name.starts_with(|c: char| c.is_ascii_uppercase()))?;
    let sounds_like_one = name.len() > 5 && (name.ends_with("Error") || name.ends_with("Exception"));
    ((ends_traceback && (rest.is_empty() || rest.starts_with(':'))) || (sounds_like_one && rest.starts_with(": ")))
        .then_some(line)
}

fn number_after(text: &str, words: &str) -> Option<i32> {
    text.split_once(words)?.1.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()
}

fn last_lines<'a>(lines: impl DoubleEndedIterator<Item = &'a str>) -> Vec<String> {
    let mut last: Vec<_> = lines.rev().take(SHOWN_LINES).map(str::to_owned).collect();
    last.reverse();
    last
}
