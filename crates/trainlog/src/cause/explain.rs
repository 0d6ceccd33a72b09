//! Weighing the evidence once a run has ended. What came first is the cause, and the rest is its aftermath.

use trainyard_model::Signal;
use trainyard_model::job::{Exit, ExitStatus, Failure, FailurePhase};

use super::exceptions::{Exception, Role};
use super::kinds::{self, CauseKind};
use super::launchers::{self, Meaning};
use super::lines::{self, MAX_QUOTED_LINES, quote};
use super::{FailureEvidence, Notice, SURVIVED_AFTER_LINES, SURVIVED_AFTER_STEPS, remedies, traceback};

const MAX_SUMMARY_LENGTH: usize = 240;
const SIGINT: Signal = Signal(2);
const SIGABRT: Signal = Signal(6);
const END_OF_LOG: u64 = u64::MAX;

struct Cause {
    kind: CauseKind,
    summary: String,
    /// The lines to quote.
    log: Vec<String>,
    /// Other lines of the same failure, which may tell what helps.
    context: Vec<String>,
}

/// The signal that has ended a run, and the launcher's line that says so.
#[derive(Clone, Copy)]
struct Kill<'a> {
    signal: Signal,
    notice: Option<&'a Notice>,
}

/// Whether a hint could change the kind of a failure, or its remedy.
pub(super) fn is_useful_hint(line: &str) -> bool {
    line.contains("], thread: [")
        || kinds::kind_of(line).is_some_and(CauseKind::breaks_clean_up)
        || remedies::is_about_shared_memory(line)
}

impl FailureEvidence {
    pub(crate) fn explain(&self, exit: &Exit) -> Failure {
        let Cause { kind, summary, log, context } = self.find_cause(exit);
        let remedy = remedies::remedy(kind, &format!("{summary}\n{}", context.join("\n"))).map(str::to_owned);
        let mut summary = self.redactor.hide(&summary).into_owned();
        if summary.len() > MAX_SUMMARY_LENGTH {
            summary.truncate(summary.floor_char_boundary(MAX_SUMMARY_LENGTH));
            summary.push('…');
        }
        self.redactor
            .redact(Failure { remedy, log, ..Failure::new(kind.failure_kind(), summary, FailurePhase::Running) })
            .into_inner()
    }

    fn find_cause(&self, exit: &Exit) -> Cause {
        let own_signal = exit.status.signal().map(Signal).or(launchers::signal_of_exit_code(exit.status.code()));
        if let Some(stop) = self.stop_from_outside(own_signal) {
            return self.stop_cause(stop);
        }
        let kill = self.kill(own_signal);
        let exception = self.root_exception();
        if let Some(cause) = self.oom_kill_cause(exit, kill, exception) {
            return cause;
        }

        // A process says why it aborts or is interrupted. Any other signal is unrelated to what it has printed.
        if kill.is_none_or(|kill| kill.signal == SIGABRT || kill.signal == SIGINT) {
            if let Some(exception) = exception.filter(|exception| exception.role == Role::Own) {
                return self.exception_cause(exception);
            }
            if let Some(cause) = self.known_last_words() {
                return cause;
            }
        }
        if let Some(kill) = kill {
            return self.hinted_cause(|kind| kind == CauseKind::Hardware).unwrap_or_else(|| self.kill_cause(kill));
        }
        match exception.filter(|secondary| !self.tells_less_than_last_words(secondary)) {
            Some(secondary) => self.exception_cause(secondary),
            None => self.exit_cause(exit.status),
        }
    }

    /// torchrun's exception only names the script. A rank that exits without an exception makes the others raise one.
    fn tells_less_than_last_words(&self, secondary: &Exception) -> bool {
        if secondary.text.contains("ChildFailedError") {
            return self.telling_lines().next().is_some();
        }
        secondary.rank.is_some() && self.torchrun.first_failed_rank.is_some_and(|rank| !self.exceptions.has_rank(rank))
    }

    fn notices_of<'a>(&'a self, meanings: &'a [Meaning]) -> impl Iterator<Item = &'a Notice> + Clone {
        self.notices.iter().filter(|notice| meanings.contains(&notice.found.meaning))
    }

    /// The first report that a process has failed, or that its step is being ended.
    fn first_failure(&self) -> Option<&Notice> {
        self.notices_of(&[Meaning::ChildEnded, Meaning::ChildKilled, Meaning::OomKill, Meaning::StepCancelled]).next()
    }

    fn own_exception_before(&self, notice: &Notice) -> Option<&Exception> {
        self.exceptions.root(notice.at.line).filter(|exception| exception.role == Role::Own)
    }

    /// The most telling report that the run was stopped, if nothing in it had failed by then.
    fn stop_from_outside(&self, own_signal: Option<Signal>) -> Option<&Notice> {
        // A cancel that the run has outlived counts only if a signal has ended the run after all.
        let is_terminated = own_signal
            .into_iter()
            .chain(self.notices.iter().filter_map(|notice| notice.found.signal))
            .any(|signal| signal == Signal::TERM || signal == Signal::KILL)
            && self.first_failure().is_none_or(|failure| self.own_exception_before(failure).is_none());
        let stops = self.notices_of(&[Meaning::Cancelled, Meaning::Signalled, Meaning::StepCancelled]).filter(|stop| {
            let follows_exception =
                stop.found.meaning == Meaning::StepCancelled && self.own_exception_before(stop).is_some();
            !follows_exception && (is_terminated || self.now.steps - stop.at.steps < SURVIVED_AFTER_STEPS)
        });
        let first_stop = stops.clone().next()?;
        // Slurm's signal may reach a task before its line reaches the log.
        let mut failures = self.notices_of(&[Meaning::ChildEnded, Meaning::ChildKilled, Meaning::OomKill]);
        let is_just_before = |failure: &Notice| {
            failure.at.line < first_stop.at.line
                && first_stop.at.ordinary_lines - failure.at.ordinary_lines < SURVIVED_AFTER_LINES
        };
        if failures.any(|failure| is_just_before(failure) && failure.signal() != Some(Signal::TERM)) {
            return None;
        }
        stops.min_by_key(|stop| stop.found.row)
    }

    /// The signal that has ended the run. After one child has failed, a launcher kills the others, which does not count.
    fn kill(&self, own_signal: Option<Signal>) -> Option<Kill<'_>> {
        let of_notice = |notice| Some(Kill { signal: Notice::signal(notice)?, notice: Some(notice) });
        let Some(first) = self.first_failure() else { return own_signal.map(|signal| Kill { signal, notice: None }) };
        if first.found.meaning != Meaning::ChildKilled && self.own_exception_before(first).is_some() {
            return None;
        }
        // On several nodes, a launcher whose ranks have only lost their peer may be the first to report.
        let teardown = self.notices_of(&[Meaning::Cancelled, Meaning::StepCancelled]).next();
        let mut killed = self
            .notices_of(&[Meaning::ChildKilled])
            .filter(|notice| teardown.is_none_or(|teardown| notice.at.line < teardown.at.line));
        let unprovoked = killed.find(|notice| notice.signal() != Some(Signal::TERM));
        let crash = own_signal.filter(|&signal| signal != Signal::TERM && signal != Signal::KILL);
        of_notice(unprovoked.unwrap_or(first)).or(crash.map(|signal| Kill { signal, notice: None }))
    }

    fn root_exception(&self) -> Option<&Exception> {
        let before_report = self.first_failure().and_then(|failure| self.own_exception_before(failure));
        let root = before_report.or_else(|| self.exceptions.root(END_OF_LOG))?;
        // A program that gives its own reason for exiting has survived the exceptions before.
        let has_gone_on = self.last_own_line > root.at.line;
        (!has_gone_on || !self.telling_lines().next().is_some_and(lines::is_fatal)).then_some(root)
    }

    /// The kernel and Slurm count any kill for lack of memory, also one that the run has survived.
    fn oom_kill_cause(&self, exit: &Exit, kill: Option<Kill<'_>>, exception: Option<&Exception>) -> Option<Cause> {
        let is_killed = kill.is_some_and(|kill| kill.signal == Signal::KILL);
        let notice = self.notices_of(&[Meaning::OomKill]).min_by_key(|notice| notice.found.row);
        if let Some(notice) = notice.filter(|_| is_killed || exception.is_none_or(Exception::may_be_consequence)) {
            let words = self.words_of(notice);
            let words = words.split(". Some of").next().unwrap_or(&words);
            return Some(self.notice_cause(CauseKind::HostOom, format!("out of host memory: {words}"), Some(notice)));
        }
        let has_lost_process =
            exception.filter(|it| it.role == Role::LostPeer || it.text.contains("DataLoader worker (pid"));
        if !exit.oom_killed || !(is_killed || has_lost_process.is_some()) {
            return None;
        }
        let summary = "out of host memory: the kernel killed it".to_owned();
        let mut cause = self.notice_cause(CauseKind::HostOom, summary, kill.and_then(|kill| kill.notice));
        if let Some(exception) = has_lost_process.filter(|_| !is_killed) {
            cause.log.clone_from(&exception.lines);
        }
        Some(cause)
    }

    fn stop_cause(&self, stop: &Notice) -> Cause {
        let stopper = stop.signal().map_or_else(|| "Slurm".to_owned(), Signal::long_name);
        self.notice_cause(CauseKind::Signal, format!("stopped by {stopper}: {}", self.words_of(stop)), Some(stop))
    }

    fn kill_cause(&self, Kill { signal, notice }: Kill<'_>) -> Cause {
        let words = notice.map(|notice| format!(": {}", self.words_of(notice))).unwrap_or_default();
        self.notice_cause(CauseKind::Signal, format!("killed by {}{words}", signal.long_name()), notice)
    }

    /// A cause that quotes the program's last words, and then `notice`.
    fn notice_cause(&self, kind: CauseKind, summary: String, notice: Option<&Notice>) -> Cause {
        let stack = self.tracebacks.unfinished_lines();
        let log = quote(self.last_words.iter().chain(stack).chain(notice.map(|notice| notice.line.as_str())));
        Cause { kind, summary, log, context: self.hints().collect() }
    }

    /// A summary is a part of the line, so the line is redacted first.
    fn summarise(&self, kind: CauseKind, line: &str) -> String {
        kinds::summarise(kind, &self.redactor.hide(line))
    }

    fn words_of(&self, notice: &Notice) -> String {
        notice.found.telling_words(&self.redactor.hide(&notice.line)).to_owned()
    }

    fn hints(&self) -> impl Iterator<Item = String> {
        self.notices_of(&[Meaning::Hint]).map(|hint| hint.line.clone())
    }

    /// The cause that a hint names, if its kind `fits` the vague error that has ended the run.
    fn hinted_cause(&self, fits: impl Fn(CauseKind) -> bool) -> Option<Cause> {
        self.notices_of(&[Meaning::Hint]).find_map(|hint| {
            let kind = kinds::kind_of(&hint.line).filter(|&kind| kind.breaks_clean_up() && fits(kind))?;
            Some(self.notice_cause(kind, self.summarise(kind, &hint.line), Some(hint)))
        })
    }

    fn exception_cause(&self, exception: &Exception) -> Cause {
        let mut kind = exception.classified_kind();
        let mut summary =
            if exception.kind.is_some() { exception.text.clone() } else { self.summarise(kind, &exception.text) };
        let mut log = exception.lines.clone();

        if let Some(reason) = exception.nccl_reason().filter(|reason| !reason.starts_with('[')) {
            log.push(reason.to_owned());
            if let Some(inner) = kinds::kind_of(reason).filter(|inner| inner.breaks_clean_up()) {
                kind = inner;
                summary = self.summarise(inner, &format!("NCCL error: {reason}, in NCCL"));
            }
        }
        let is_vague = matches!(kind, CauseKind::Nccl | CauseKind::Exception) && exception.may_be_consequence();
        let is_about_card = !kind.breaks_clean_up() && exception.text.to_ascii_lowercase().contains("cuda");
        if let Some(hinted) = self.hinted_cause(|hinted| is_vague || (is_about_card && hinted == CauseKind::Hardware)) {
            kind = hinted.kind;
            summary = hinted.summary;
            log.extend(hinted.log.last().cloned());
        } else if let Some(rank) = exception.rank {
            summary = format!("{summary} (rank {rank})");
        }

        let chain = self.exceptions.chain(exception).map(|it| it.text.clone());
        let context = chain.chain(exception.nccl_reason().map(str::to_owned)).chain(self.hints()).collect();
        Cause { kind, summary, log: quote(log.iter().map(String::as_str)), context }
    }

    /// The last words without noise, and without the box that typer draws around an error. The newest comes first.
    fn telling_lines(&self) -> impl Iterator<Item = &str> {
        self.last_words.iter().rev().map(|line| line.trim_matches([' ', '\t', '│'])).filter(|it| !lines::is_noise(it))
    }

    /// A well-known error among the last words, which no traceback has reported.
    fn known_last_words(&self) -> Option<Cause> {
        self.telling_lines().take(MAX_QUOTED_LINES).enumerate().find_map(|(age, line)| {
            // Programs go on without a module so often that only the very last line can blame one.
            let kind = kinds::kind_of(line).filter(|&kind| kind != CauseKind::MissingModule || age == 0)?;
            (!lines::says_survived(line)).then(|| self.notice_cause(kind, self.summarise(kind, line), None))
        })
    }

    fn exit_cause(&self, status: ExitStatus) -> Cause {
        if let Some(stop) = self.notices_of(&[Meaning::Cancelled]).find(|stop| stop.at.steps == self.now.steps) {
            return self.stop_cause(stop);
        }
        let last = self.telling_lines().next().map(|line| self.redactor.hide(line));
        let last = last.as_deref();
        if let Some(signal) = status.signal().map(Signal).or(last.and_then(shell_signal)) {
            return self.kill_cause(Kill { signal, notice: None });
        }
        if let Some(exception) = last.and_then(logged_exception) {
            return self.notice_cause(CauseKind::Exception, exception.to_owned(), None);
        }
        if let Some(cause) = self.hinted_cause(|kind| kind == CauseKind::Hardware) {
            return cause;
        }
        let failure = self.first_failure();
        let words = last.map(str::to_owned).or(failure.map(|failure| self.words_of(failure)));
        let words = words.map(|words| format!(": {words}")).unwrap_or_default();
        self.notice_cause(CauseKind::Exit, format!("exited with code {}{words}", status.code()), failure)
    }
}

impl Notice {
    fn signal(&self) -> Option<Signal> {
        self.found.signal
    }
}

/// The signal in a shell's `Killed`, or in its `run.sh: line 9: 4410 Segmentation fault  (core dumped) python …`.
fn shell_signal(line: &str) -> Option<Signal> {
    let report = match line.split_once(": line ") {
        Some((_, rest)) => {
            rest.split_once(": ")?.1.trim_start().split_once(' ').filter(|(pid, _)| pid.parse::<u32>().is_ok())?.1
        }
        None if line == "Killed" || line.ends_with("(core dumped)") => line,
        None => return None,
    };
    // A script that fails for another reason often terminates the programs that it has started in the background.
    launchers::leading_signal(report).filter(|&signal| signal != Signal::TERM)
}

/// The exception in a line such as `12:00 ERROR training failed: ValueError: no labels`.
fn logged_exception(line: &str) -> Option<&str> {
    let mut words = line.match_indices(' ').map(|(at, _)| &line[at + 1..]);
    words.find(|rest| traceback::is_exception(rest, false)).filter(|_| !lines::says_survived(line))
}
