//! The lines with which schedulers, launchers and GPU libraries report the end of a run, as a table.

use std::sync::LazyLock;

use aho_corasick::{AhoCorasick, MatchKind};
use memchr::memmem::Finder;
use trainyard_model::Signal;

use Meaning::{Cancelled, ChildEnded, ChildKilled, Hint, OomKill, Signalled, StepCancelled, Teardown, Wrapped};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Meaning {
    /// Slurm has ended the job.
    Cancelled,
    /// The launcher itself has got a signal.
    Signalled,
    /// Slurm has ended a step. It also does so because one of the step's tasks has failed.
    StepCancelled,
    /// A process was killed for lack of host memory.
    OomKill,
    /// A child has failed. The line's value, if it has one, is an exit code.
    ChildEnded,
    /// A signal has killed a child.
    ChildKilled,
    /// The line ends nothing by itself, and may explain a vague error that follows it.
    Hint,
    /// The launcher is cleaning up, which says nothing about the cause.
    Teardown,
    /// The sentence goes on in the next line, and a higher row matches the two together.
    Wrapped,
}

/// In a pattern, `…` stands for any text, and `{}` for a signal or an exit code. A pattern may match anywhere in a line.
/// The first row that matches a line wins. Of two lines with the same meaning, the higher row tells more.
const LINES: &[(Meaning, &str)] = &[
    // Slurm.
    (Cancelled, "CANCELLED AT … DUE TO TIME LIMIT"),
    (Cancelled, "CANCELLED AT … DUE TO PREEMPTION"),
    (Cancelled, "CANCELLED AT … DUE TO NODE FAILURE"),
    (Cancelled, "CANCELLED AT … DUE TO JOB REQUEUE"),
    (Cancelled, "srun: error: Node failure on "),
    (ChildEnded, "CANCELLED AT … DUE TO TASK FAILURE"),
    (Cancelled, "*** JOB … CANCELLED AT "),
    (StepCancelled, "*** STEP … CANCELLED AT "),
    (OomKill, "Detected … oom-kill event"),
    (OomKill, "Detected … oom_kill event"),
    (OomKill, "exceeded memory limit (…), being killed"),
    (OomKill, "Exceeded job memory limit"),
    (OomKill, "srun: error: …: Out Of Memory"),
    (ChildEnded, "srun: error: …: task…: Exited with exit code {}"),
    (ChildKilled, "srun: error: …: task…: {}"),
    (Teardown, "srun: Job step aborted"),
    (Teardown, "srun: Terminating "),
    (Teardown, "srun: Force Terminated "),
    (Teardown, "srun: forcing job termination"),
    (Teardown, "srun: got SIGCONT"),
    (Teardown, "_step_signal: Terminating "),
    // torchrun, which accelerate also uses for several cards.
    (Signalled, "SignalException: Process … got signal: {}"),
    (Signalled, "Received {} death signal"),
    (ChildEnded, "failed (exitcode: {}) local_rank: "),
    (ChildKilled, "traceback : Signal {} received by PID"),
    (Teardown, "Sending process … closing signal "),
    (Teardown, "Unable to shutdown process "),
    // The old torch.distributed.launch, accelerate for one card, and any other caller of Python's `subprocess`.
    (Signalled, "Main process received {}, exiting"),
    (ChildKilled, "died with <Signals.{}>"),
    // rich may wrap the line above between these two parts.
    (ChildKilled, "<Signals.{}>."),
    // DeepSpeed.
    (ChildEnded, "exits with return code = {}"),
    (ChildEnded, "ssh exited with exit code {}"),
    (Teardown, "Killing subprocess "),
    // torch.multiprocessing.spawn, and Lightning's own launcher.
    (ChildKilled, "process … terminated with signal {}"),
    (ChildEnded, "process … terminated with exit code {}"),
    (ChildEnded, "Child process with PID … terminated with code {}"),
    (Teardown, "Terminating process … via signal "),
    // Open MPI, MPICH and Intel MPI.
    (ChildKilled, "noticed that process rank … exited on signal {})"),
    (Wrapped, "noticed that process rank "),
    (ChildEnded, "one or more processes exited with non-zero status"),
    (Teardown, "Primary job  terminated normally"),
    (Teardown, "Per user-direction, the job has been aborted"),
    (ChildEnded, "BAD TERMINATION OF ONE OF YOUR APPLICATION PROCESSES"),
    (ChildKilled, "TERMINATED WITH THE EXIT STRING: {}"),
    (ChildKilled, "KILLED BY SIGNAL: {}"),
    // Ray retries the tasks that its memory monitor kills, so this line alone is no failure.
    (Hint, "Workers (tasks / actors) killed due to memory pressure"),
    // NCCL, CUDA, the kernel's log and PyTorch's data loader.
    (Hint, "NCCL WARN "),
    (Hint, "], thread: […Assertion "),
    (Hint, "NVRM: "),
    (Hint, "Unable to determine the device handle for GPU"),
    (Hint, "Unexpected bus error encountered in worker"),
];

const ANY_TEXT: &str = "…";
const VALUE: &str = "{}";

/// How the C library describes the signals that end a training.
const SIGNAL_DESCRIPTIONS: [(&str, i32); 9] = [
    ("Hangup", 1),
    ("Interrupt", 2),
    ("Illegal instruction", 4),
    ("Aborted", 6),
    ("Bus error", 7),
    ("Floating point exception", 8),
    ("Killed", 9),
    ("Segmentation fault", 11),
    ("Terminated", 15),
];

/// Searches for the longest fixed part of every pattern at once, so that an ordinary line costs one search.
static ANY_ROW: LazyLock<Option<AhoCorasick>> = LazyLock::new(|| {
    let mut parts: Vec<_> = LINES.iter().map(|(_, pattern)| longest_part(pattern)).collect();
    parts.sort_unstable();
    parts.dedup();
    AhoCorasick::builder().match_kind(MatchKind::LeftmostFirst).build(parts).ok()
});

/// Searches for the same part of each row alone, which rules out most rows faster than their patterns do.
static EACH_ROW: LazyLock<Vec<Finder<'static>>> =
    LazyLock::new(|| LINES.iter().map(|(_, pattern)| Finder::new(longest_part(pattern))).collect());

/// A line that a row of the table matches.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct LauncherLine {
    pub(super) row: usize,
    pub(super) meaning: Meaning,
    pub(super) signal: Option<Signal>,
}

impl LauncherLine {
    pub(super) fn find(line: &str) -> Option<Self> {
        ANY_ROW.as_ref()?.find(line)?;
        LINES.iter().enumerate().find_map(|(row, &(meaning, pattern))| {
            EACH_ROW[row].find(line.as_bytes())?;
            let value = match_pattern(pattern, line)?.value;
            let signal = match (meaning, value) {
                (_, None) => None,
                (ChildEnded, Some(code)) => signal_of_exit_code(leading_integer(code).filter(|&code| code != 0)?),
                (_, Some(signal)) => Some(leading_signal(signal)?),
            };
            let meaning = if meaning == ChildEnded && signal.is_some() { ChildKilled } else { meaning };
            Some(Self { row, meaning, signal })
        })
    }

    /// The part of `line` that is worth a summary: without the time and the command before it.
    pub(super) fn telling_words(self, line: &str) -> &str {
        let start = match_pattern(LINES[self.row].1, line).filter(|_| self.meaning != Hint).map_or(0, |it| it.start);
        let words = &line[start..];
        words.split_once(" of binary: ").map_or(words, |(words, _)| words).trim_matches([' ', '*', '.', ','])
    }
}

/// Python gives the signal that has killed a child as a negative code, and a shell as 128 plus its number.
pub(super) fn signal_of_exit_code(code: i32) -> Option<Signal> {
    match code {
        -31..0 => Some(Signal(-code)),
        129..160 => Some(Signal(code - 128)),
        _ => None,
    }
}

/// The signal with which `text` begins, as `9`, `SIGKILL`, `Signals.SIGKILL` or `Killed`.
pub(super) fn leading_signal(text: &str) -> Option<Signal> {
    let described = SIGNAL_DESCRIPTIONS.into_iter().find(|(description, _)| text.starts_with(description));
    let word = text.trim_start_matches("Signals.").split(|c: char| !c.is_ascii_alphanumeric()).next()?;
    described.map(|(_, number)| Signal(number)).or_else(|| word.parse().ok())
}

fn leading_integer(text: &str) -> Option<i32> {
    text.split(|c: char| c != '-' && !c.is_ascii_digit()).next()?.parse().ok()
}

fn longest_part(pattern: &str) -> &str {
    pattern.split(ANY_TEXT).flat_map(|part| part.split(VALUE)).max_by_key(|part| part.len()).unwrap_or(pattern)
}

struct PatternMatch<'a> {
    start: usize,
    /// The rest of the line from the pattern's `{}` on.
    value: Option<&'a str>,
}

fn match_pattern<'a>(pattern: &str, line: &'a str) -> Option<PatternMatch<'a>> {
    let (before_value, after_value) = pattern.split_once(VALUE).unzip();
    let mut start = None;
    let mut end = 0;
    for part in before_value.unwrap_or(pattern).split(ANY_TEXT) {
        let at = end + line[end..].find(part)?;
        start.get_or_insert(at);
        end = at + part.len();
    }
    let rest = &line[end..];
    if after_value.is_some_and(|part| !rest.contains(part)) {
        return None;
    }
    Some(PatternMatch { start: start?, value: after_value.map(|_| rest) })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_row_is_reached_by_a_line_of_its_own_pattern() {
        for (row, (_, pattern)) in LINES.iter().enumerate() {
            let line = format!("[12:00] {}", pattern.replace(ANY_TEXT, "x").replace(VALUE, "9"));
            assert_eq!(LauncherLine::find(&line).map(|found| found.row), Some(row), "{line}");
        }
    }
}
