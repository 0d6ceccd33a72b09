//! The exceptions that a run has not yet survived, and which of them the others follow from.

use super::Position;
use super::kinds::{self, CauseKind};
use super::lines::quote;
use super::traceback::{Origin, Traceback};

const MAX_EXCEPTIONS: usize = 16;
const MAX_MESSAGE_LENGTH: usize = 1000;
/// This many lines after an exception are kept, since they may be the rest of its message.
const MAX_DETAIL_LINES: usize = 6;
/// A message that ends in a colon goes on for this many lines of the summary.
const LINES_AFTER_COLON: usize = 2;
/// An abort or a timeout follows from an exception only if no more ordinary lines than this lie between them.
const MAX_LINES_TO_CONSEQUENCE: u64 = 4;

/// A launcher or a pool raises these when a process of its own has failed.
const WRAPPERS: &[&str] = &[
    "ChildFailedError",
    "CalledProcessError",
    "ProcessRaisedException",
    "ProcessExitedException",
    "Exception: process ",
    "SignalException",
    " in DataLoader worker process ",
    " in pin memory thread ",
    " in replica ",
    "RayTaskError",
    "TrainingFailedError",
    "WorkerGroupError",
    "TuneError",
    "Horovod detected that",
    "Engine core initialization failed",
];

/// A process gets these when another one, which it was talking to, has died.
const LOST_PEERS: &[&str] = &[
    "Connection closed by peer",
    "Connection reset by peer",
    "remote process exited",
    "ncclRemoteError",
    "Broken pipe",
    "failed to recv, got 0 bytes",
    "Failed to recv, got 0 bytes",
    "RendezvousConnectionError",
    "RendezvousClosedError",
    "Horovod has been shut down",
    "The actor died",
    "ActorUnavailableError",
    "WorkerCrashedError",
    "NodeDiedError",
    "OwnerDiedError",
    "LocalRayletDiedError",
    "BrokenProcessPool",
];

/// Whose fault an exception is. The earlier roles tell more.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Role {
    Own,
    LostPeer,
    Wrapper,
}

pub(super) struct Exception {
    pub(super) rank: Option<u32>,
    pub(super) at: Position,
    pub(super) origin: Origin,
    pub(super) role: Role,
    /// Set if the kind is known from where the exception stood, so that its text need not be classified.
    pub(super) kind: Option<CauseKind>,
    pub(super) text: String,
    /// The lines after `text`, which may or may not be more of its message.
    pub(super) details: Vec<String>,
    /// The lines to quote.
    pub(super) lines: Vec<String>,
    is_chained: bool,
    expects: Continuation,
}

/// How the next line of the same rank may belong to an exception.
#[derive(Clone, Copy)]
enum Continuation {
    Nothing,
    Details,
    AfterColon { lines_left: usize },
    Wrapped { width: usize, last_length: usize },
}

impl Exception {
    pub(super) fn new(rank: Option<u32>, at: Position, text: &str, traceback: &Traceback) -> Self {
        let expects = match traceback.box_width {
            _ if text.ends_with(':') => Continuation::AfterColon { lines_left: LINES_AFTER_COLON },
            Some(width) => Continuation::Wrapped { width, last_length: text.chars().count() },
            None => Continuation::Details,
        };
        Self {
            rank,
            at,
            origin: traceback.origin,
            role: role_of(text),
            kind: None,
            text: text.to_owned(),
            details: Vec::new(),
            lines: quote(traceback.lines.iter().chain([text])),
            is_chained: traceback.is_chained,
            expects,
        }
    }

    /// Returns whether `line` is surely part of the message.
    fn read_next_line(&mut self, line: &str) -> bool {
        let first_word = line.split(' ').next().unwrap_or(line).chars().count();
        self.expects = match self.expects {
            Continuation::Nothing => return false,
            _ if self.details.len() == MAX_DETAIL_LINES || self.text.len() > MAX_MESSAGE_LENGTH => return false,
            Continuation::AfterColon { lines_left: 1 } if !line.starts_with("==") => Continuation::Details,
            Continuation::AfterColon { lines_left } if !line.starts_with("==") => {
                Continuation::AfterColon { lines_left: lines_left - 1 }
            }
            Continuation::Wrapped { width, last_length } if last_length + 1 + first_word > width => {
                Continuation::Wrapped { width, last_length: line.chars().count() }
            }
            _ => {
                self.expects = Continuation::Details;
                self.details.push(line.to_owned());
                self.role = self.role.max(self.nccl_reason().map_or(Role::Own, role_of));
                return line.starts_with("nccl") || line == "Last error:" || self.nccl_reason() == Some(line);
            }
        };
        self.text.extend([" ", line.trim()]);
        self.lines.push(line.to_owned());
        self.role = role_of(&self.text);
        true
    }

    /// What NCCL gives as the reason for its error, on a line of its own.
    pub(super) fn nccl_reason(&self) -> Option<&str> {
        self.details.iter().skip_while(|line| *line != "Last error:").nth(1).map(String::as_str)
    }

    pub(super) fn classified_kind(&self) -> CauseKind {
        self.kind.or_else(|| kinds::kind_of(&self.text)).unwrap_or(CauseKind::Exception)
    }

    /// Python writes an exception's class and its message separately, so ranks that fail together tear each other's lines.
    fn is_torn_copy_of(&self, whole: &Self) -> bool {
        let Some((class, _)) = whole.text.split_once(": ") else { return false };
        let Some(rest) = self.text.strip_prefix(class).filter(|_| self.at.steps == whole.at.steps) else {
            return false;
        };
        !self.is_chained && (!rest.starts_with(": ") || rest.starts_with(": :") || rest.contains("Traceback ("))
    }

    /// Whether the exception is of a sort that another process's failure brings about.
    pub(super) fn may_be_consequence(&self) -> bool {
        const WAITS: [&str; 4] = ["Timed out waiting", "Socket Timeout", "DistStoreError", "DataLoader worker (pid"];
        self.role != Role::Own
            || self.classified_kind() == CauseKind::Nccl
            || WAITS.iter().any(|words| self.text.contains(words))
    }
}

fn role_of(text: &str) -> Role {
    if WRAPPERS.iter().any(|words| text.contains(words)) {
        Role::Wrapper
    } else if text == "EOFError" || LOST_PEERS.iter().any(|words| text.contains(words)) {
        Role::LostPeer
    } else {
        Role::Own
    }
}

/// The exceptions, oldest first.
#[derive(Default)]
pub(super) struct Exceptions(Vec<Exception>);

impl Exceptions {
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn has_rank(&self, rank: u32) -> bool {
        self.0.iter().any(|exception| exception.rank == Some(rank))
    }

    pub(super) fn add(&mut self, exception: Exception) {
        self.end_message(exception.rank);
        // One from the middle goes, since the first ones tell which rank failed first, and the last how the run ended.
        if self.0.len() == MAX_EXCEPTIONS {
            let secondary = self.0.iter().rposition(|other| other.role != Role::Own);
            self.0.remove(secondary.unwrap_or(MAX_EXCEPTIONS / 2));
        }
        self.0.push(exception);
    }

    pub(super) fn retain(&mut self, keep: impl FnMut(&Exception) -> bool) {
        self.0.retain(keep);
    }

    /// Offers `line` to the last exception of its rank. Returns whether it is surely part of that one's message.
    pub(super) fn continue_message(&mut self, rank: Option<u32>, line: &str) -> bool {
        self.0.iter_mut().rfind(|last| last.rank == rank).is_some_and(|last| last.read_next_line(line))
    }

    pub(super) fn end_message(&mut self, rank: Option<u32>) {
        if let Some(last) = self.0.iter_mut().rfind(|last| last.rank == rank) {
            last.expects = Continuation::Nothing;
        }
    }

    /// The exception that has ended the run, among those before the line `end`.
    pub(super) fn root(&self, end: u64) -> Option<&Exception> {
        let before_end = || self.0.iter().filter(|exception| exception.at.line < end);
        let weight = |exception: &Exception| (exception.role, exception.origin == Origin::Aside);
        let best = before_end().map(weight).min()?;
        let candidates = || before_end().filter(|exception| weight(exception) == best);
        // A rank that only waited in vain for another is not the one that failed first.
        let first_rank = candidates().filter(|exception| !exception.may_be_consequence()).find_map(|it| it.rank);
        let rank = first_rank.or_else(|| candidates().find_map(|exception| exception.rank));
        let mut root = candidates().rfind(|exception| exception.rank == rank)?;

        // Ranks without a prefix can only be told apart by their order.
        for earlier in candidates().rev().filter(|exception| exception.rank == rank) {
            let is_just_before = earlier.at.line < root.at.line
                && earlier.at.steps == root.at.steps
                && root.at.ordinary_lines - earlier.at.ordinary_lines <= MAX_LINES_TO_CONSEQUENCE;
            let is_other_process = rank.is_none() && !root.is_chained && root.may_be_consequence();
            let is_whole_copy = earlier.at.line < root.at.line && root.is_torn_copy_of(earlier);
            if is_whole_copy || (is_just_before && (root.origin == Origin::Abort || is_other_process)) {
                root = earlier;
            }
        }
        // Running out of memory or disk often breaks the clean-up too, whose error then comes last.
        self.chain(root).filter(|exception| exception.classified_kind().breaks_clean_up()).last().or(Some(root))
    }

    /// `last`, and then each exception that the one before in this list has directly followed.
    pub(super) fn chain<'a>(&'a self, last: &'a Exception) -> impl Iterator<Item = &'a Exception> {
        std::iter::successors(Some(last), |later| {
            let earlier = self.0.iter().rfind(|it| it.rank == later.rank && it.at.line < later.at.line)?;
            let is_adjacent =
                (earlier.at.steps, earlier.at.ordinary_lines) == (later.at.steps, later.at.ordinary_lines);
            (earlier.role != Role::Wrapper && (later.is_chained || is_adjacent)).then_some(earlier)
        })
    }
}
