//! Telling the lines of a traceback from the others: Python's own, loguru's, rich's box, and any behind a logger's prefix.

use super::lines::RecentLines;

const MAX_OPEN_TRACEBACKS: usize = 32;
const MAX_PREFIX_LENGTH: usize = 200;
const HEADING: &str = "Traceback (most recent call last)";
/// torchrun's report has this before a traceback's heading, and indents the other lines by two spaces.
const TORCHRUN_LABEL: &str = "traceback : ";
const BOX_SIDES: [char; 6] = ['│', '╰', '╭', '└', '|', '+'];
const BOX_TOP: [char; 8] = ['╭', '╮', '┌', '┐', '─', '+', '-', ' '];

/// What the place of an exception says about whether it has ended the process.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Origin {
    /// It ends a traceback.
    #[default]
    Traceback,
    /// A C++ program has terminated with it.
    Abort,
    /// It is from a thread, is logged as a warning, or has no traceback. The process may well have gone on.
    Aside,
    /// Python says that it ignores it.
    Ignored,
}

#[derive(Default)]
pub(super) struct Traceback {
    rank: Option<u32>,
    pub(super) origin: Origin,
    /// Set if it was raised while the exception before it was handled.
    pub(super) is_chained: bool,
    /// The width of rich's box, at which rich also wraps the message.
    pub(super) box_width: Option<usize>,
    pub(super) lines: RecentLines,
}

pub(super) enum TracebackLine<'a> {
    /// The line announces a traceback, or is part of its stack.
    Stack,
    Exception(&'a str, Traceback),
    Other,
}

#[derive(Default)]
pub(super) struct TracebackReader {
    /// The tracebacks that have begun and have not yet named their exception, one for each rank.
    open: Vec<Traceback>,
    /// What stood before the latest heading that had a prefix. A logger repeats that, with other numbers, on each line.
    logger_prefix: String,
    /// Set once any stack was seen. Ranks without a prefix mix their lines, and so part an exception from its stack.
    has_seen_stack: bool,
}

impl TracebackReader {
    pub(super) fn is_open(&self, rank: Option<u32>) -> bool {
        self.open.iter().any(|traceback| traceback.rank == rank)
    }

    /// The lines of a stack that no exception has ended, such as the one that `faulthandler` prints.
    pub(super) fn unfinished_lines(&self) -> impl Iterator<Item = &str> {
        self.open.last().into_iter().flat_map(|traceback| traceback.lines.iter())
    }

    pub(super) fn record_step(&mut self) {
        if self.open.is_empty() {
            self.logger_prefix.clear();
            self.has_seen_stack = false;
        }
    }

    pub(super) fn without_logger_prefix<'a>(&mut self, line: &'a str) -> &'a str {
        if let Some(prefix) = heading_prefix(line) {
            let indent = &prefix[..prefix.len() - prefix.trim_ascii_start().len()];
            if prefix.ends_with(TORCHRUN_LABEL) {
                indent.clone_into(&mut self.logger_prefix);
            } else if (1..=MAX_PREFIX_LENGTH).contains(&prefix.len()) || self.logger_prefix.trim_ascii().is_empty() {
                prefix[..prefix.floor_char_boundary(MAX_PREFIX_LENGTH)].clone_into(&mut self.logger_prefix);
            }
            return line;
        }
        if self.logger_prefix.is_empty() { line } else { strip_like(&self.logger_prefix, line).unwrap_or(line) }
    }

    pub(super) fn read<'a>(&mut self, rank: Option<u32>, line: &'a str) -> TracebackLine<'a> {
        if let Some(prefix) = heading_prefix(line) {
            let traceback = self.begin(rank);
            if is_warning(prefix) && traceback.origin == Origin::Traceback {
                traceback.origin = Origin::Aside;
            }
            if line.ends_with(BOX_TOP) {
                traceback.box_width = Some(line[prefix.len()..].chars().count());
            } else {
                traceback.lines.push(&line[prefix.len()..]);
            }
            return TracebackLine::Stack;
        }
        if let Some(origin) = announced_origin(line) {
            self.begin(rank).origin = origin;
            return TracebackLine::Stack;
        }
        if line.ends_with("another exception occurred:") || line.ends_with("cause of the following exception:") {
            self.begin(rank).is_chained = true;
            return TracebackLine::Stack;
        }
        if line.starts_with("  File \"") || line.starts_with("> File \"") {
            self.begin(rank).lines.push(line);
            return TracebackLine::Stack;
        }

        let open = self.open.iter().position(|traceback| traceback.rank == rank);
        if let Some(what) = line.trim_ascii_start().strip_prefix("what():") {
            return TracebackLine::Exception(what.trim(), Traceback { origin: Origin::Abort, ..Traceback::default() });
        }
        if let Some(traceback) = open.map(|at| &mut self.open[at]) {
            if traceback.box_width.is_some() && line.starts_with(BOX_SIDES) {
                traceback.keep_box_line(line);
                return TracebackLine::Stack;
            }
            if line.starts_with([' ', '\t']) {
                // Python's `^^^` lines point into a source line, and would use up the few lines that are quoted.
                if !line.trim_start_matches([' ', '^', '~']).is_empty() {
                    traceback.lines.push(line);
                }
                return TracebackLine::Stack;
            }
        }
        let traceback = open.map(|at| self.open.remove(at));
        if !is_exception(line, traceback.is_some()) {
            return TracebackLine::Other;
        }
        let origin = if self.has_seen_stack { Origin::Traceback } else { Origin::Aside };
        TracebackLine::Exception(line, traceback.unwrap_or(Traceback { origin, ..Traceback::default() }))
    }

    fn begin(&mut self, rank: Option<u32>) -> &mut Traceback {
        self.has_seen_stack = true;
        let at = self.open.iter().position(|traceback| traceback.rank == rank).unwrap_or_else(|| {
            if self.open.len() == MAX_OPEN_TRACEBACKS {
                self.open.pop();
            }
            self.open.push(Traceback { rank, ..Traceback::default() });
            self.open.len() - 1
        });
        &mut self.open[at]
    }
}

impl Traceback {
    /// Of rich's box, only the places and the lines that it points at are worth quoting.
    fn keep_box_line(&mut self, line: &str) {
        let inside = line.trim_matches(BOX_SIDES).trim();
        if inside.starts_with(['❱', '>']) || (inside.contains(".py:") && inside.contains(" in ")) {
            self.lines.push(inside);
        }
    }
}

/// What stands before the heading of a traceback, if `line` is one.
fn heading_prefix(line: &str) -> Option<&str> {
    if let Some(rest) = line.strip_suffix(':') {
        let prefix = rest.strip_suffix(HEADING)?;
        return Some(prefix.strip_suffix("Original ").unwrap_or(prefix));
    }
    if !line.ends_with(['╮', '┐', '+']) {
        return None;
    }
    let before = line.trim_end_matches(BOX_TOP).strip_suffix(HEADING)?;
    Some(&before[..before.rfind(['╭', '┌', '+'])?])
}

/// Python prints these lines before the traceback of an exception that does not end the process.
fn announced_origin(line: &str) -> Option<Origin> {
    if line.starts_with("Exception in thread ") && line.ends_with(':') {
        return Some(Origin::Aside);
    }
    let is_ignored = line.starts_with("Exception ignored ")
        || line.starts_with("Error in atexit")
        || line == "--- Logging error ---";
    is_ignored.then_some(Origin::Ignored)
}

/// Whether a logger's prefix has the level of a warning or less, in words or as glog's `W0314`.
fn is_warning(prefix: &str) -> bool {
    let is_glog = matches!(prefix.trim_start_matches('[').as_bytes(), [b'W' | b'V', b'0'..=b'9', ..]);
    is_glog || prefix.contains("WARN") || prefix.contains("DEBUG")
}

/// `line` without a prefix that differs from `prefix` only in its numbers.
fn strip_like<'a>(mut prefix: &str, mut line: &'a str) -> Option<&'a str> {
    let is_digit = |c: char| c.is_ascii_digit();
    while let Some(expected) = prefix.chars().next() {
        if is_digit(expected) && line.starts_with(is_digit) {
            prefix = prefix.trim_start_matches(is_digit);
            line = line.trim_start_matches(is_digit);
        } else if line.is_empty() && prefix.trim_ascii().is_empty() {
            break;
        } else {
            prefix = &prefix[expected.len_utf8()..];
            line = line.strip_prefix(expected)?;
        }
    }
    Some(line)
}

/// Whether `line` is Python's `Name: message`. At the end of a traceback the name may be any, and may stand alone.
pub(super) fn is_exception(line: &str, ends_traceback: bool) -> bool {
    let name_end = line.bytes().position(|byte| !byte.is_ascii_alphanumeric() && byte != b'_' && byte != b'.');
    let (path, rest) = line.split_at(name_end.unwrap_or(line.len()));
    if !ends_traceback && !rest.starts_with(": ") {
        return false;
    }
    let name = path.rsplit('.').next().unwrap_or(path);
    let is_class =
        name.starts_with(|c: char| c.is_ascii_uppercase()) && name.contains(|c: char| c.is_ascii_lowercase());
    if !ends_traceback {
        return is_class && name.len() > 5 && (name.ends_with("Error") || name.ends_with("Exception"));
    }
    // Some old modules name their classes in lower case, as in `cv2.error` and `socket.timeout`.
    let is_old_class = path != name && (name.ends_with("error") || name == "timeout");
    // Ray puts the class that it wraps in brackets, and TensorFlow 1 a remark.
    let has_brackets = name.ends_with("Error") && rest.trim_ascii_start().starts_with('(') && rest.contains("): ");
    ((is_class || is_old_class) && (rest.is_empty() || rest.starts_with(':'))) || has_brackets
}
