//! A log as lines, a bounded stretch at a time, so that one of any size opens at once.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use regex::bytes::{Regex, RegexBuilder};
use trainyard_model::api::{Lines, LinesQuery};
use trainyard_trainlog::{Screen, ScreenLine};

/// The most bytes that one request reads as lines.
const WINDOW_BYTES: u64 = 256 * 1024;
const MAX_LINES: usize = 1000;
/// The most bytes that one request searches.
const MAX_SEARCHED_BYTES: u64 = 256 << 20;
const MAX_MATCHING_LINES: usize = 200;
/// A match is shown with up to this many bytes of its line on each side.
const MATCH_CONTEXT_BYTES: usize = 400;

/// `is_final` is true if the log will not grow.
pub(crate) fn read(log: &File, query: &LinesQuery, is_final: bool) -> io::Result<Lines> {
    let size = log.metadata()?.len();
    let before = query.before.map_or(size, |before| before.min(size));
    if let Some(text) = query.find.as_ref().filter(|text| !text.is_empty()) {
        return search(log, &literal_ignoring_case(text).map_err(io::Error::other)?, before);
    }
    // A follower that has fallen more than a window behind skips to the end.
    let from = query.from.filter(|&from| from <= before && before - from <= WINDOW_BYTES);
    let (mut start, bytes) = match from {
        Some(from) => (from, bytes_between(log, from, before)?),
        None => window_before(log, before)?,
    };
    let mut screen = Screen::new(start);
    let mut lines = screen.feed(&bytes);
    let (end, live) = if is_final || query.before.is_some() {
        lines.extend(screen.finish());
        (before, Vec::new())
    } else {
        lines.extend(screen.settle());
        split_off_live(&screen, &mut lines, start, &bytes)
    };
    if from.is_none() && lines.len() > MAX_LINES {
        // A blank line has no offset of its own, so the answer cannot begin with one.
        let cut = lines[..=lines.len() - MAX_LINES].iter().rposition(|line| !line.text.is_empty()).unwrap_or(0);
        if cut > 0 {
            start = lines[cut].offset;
            lines.drain(..cut);
        }
    }
    Ok(Lines { start, end, lines: texts(lines), live, complete: is_final && before == size, ..Lines::default() })
}

/// Finds the lines that may still change, such as a progress bar, in the `bytes` that were read from `start` on.
/// Returns the offset from which the next request has to read, and the text of those lines.
fn split_off_live(screen: &Screen, lines: &mut Vec<ScreenLine>, start: u64, bytes: &[u8]) -> (u64, Vec<String>) {
    let after_last_break = start + bytes.iter().rposition(|&byte| is_break(byte)).map_or(0, |last| last as u64 + 1);
    let live_offsets = screen.live().filter(|line| !line.text.is_empty()).map(|line| line.offset.max(start));
    let mut end = live_offsets.min().unwrap_or(after_last_break);
    // The pieces of an endless line are read again next time.
    let pieces = lines.iter().rev().take_while(|line| line.unfinished).count();
    if pieces > 0 {
        end = end.min(after_last_break);
    }
    (end, texts(lines.drain(lines.len() - pieces..).chain(screen.live().cloned())))
}

fn literal_ignoring_case(text: &str) -> Result<Regex, regex::Error> {
    let escaped: Vec<_> = text.bytes().map(|byte| format!("\\x{byte:02x}")).collect();
    RegexBuilder::new(&escaped.concat()).unicode(false).case_insensitive(true).build()
}

/// Searches backwards from `end`, since the latest matches are the likeliest to be wanted.
fn search(log: &File, pattern: &Regex, end: u64) -> io::Result<Lines> {
    let mut start = end;
    let mut found = Vec::new();
    while start > 0 && end - start < MAX_SEARCHED_BYTES && found.len() < MAX_MATCHING_LINES {
        let (offset, bytes) = window_before(log, start)?;
        let mut matches = matching_lines(&bytes, pattern);
        let surplus = matches.len().saturating_sub(MAX_MATCHING_LINES - found.len());
        start = if surplus > 0 { offset + matches[surplus].start as u64 } else { offset };
        for range in matches.drain(surplus..).rev() {
            let line_end = offset + range.end as u64;
            let mut screen = Screen::new(0);
            let shown = screen.feed(&bytes[range]);
            found.push((texts(shown.into_iter().chain(screen.finish())).concat(), line_end));
        }
    }
    let (lines, ends) = found.into_iter().rev().unzip();
    Ok(Lines { start, end, lines, ends, ..Lines::default() })
}

/// Returns the range of each line that has a match, cut to the context of that.
fn matching_lines(bytes: &[u8], pattern: &Regex) -> Vec<Range<usize>> {
    let is_in_line = |byte: &&u8| !is_break(**byte);
    let mut lines = Vec::new();
    let mut position = 0;
    while let Some(found) = pattern.find_at(bytes, position) {
        // Of the frames of a progress bar, only the last counts.
        if !bytes[position..found.start()].contains(&b'\n') {
            lines.pop();
        }
        let before = bytes[..found.start()].iter().rev().take(MATCH_CONTEXT_BYTES).take_while(is_in_line).count();
        let after = bytes[found.end()..].iter().take(MATCH_CONTEXT_BYTES).take_while(is_in_line).count();
        position = found.end() + after;
        lines.push(found.start() - before..position);
    }
    lines
}

/// Returns the offset and the bytes of the window that ends at `end`. A line that its start would cut is left out,
/// unless that is the only one.
fn window_before(log: &File, end: u64) -> io::Result<(u64, Vec<u8>)> {
    let start = end.saturating_sub(WINDOW_BYTES);
    let mut bytes = bytes_between(log, start, end)?;
    let cut_off = match bytes.iter().position(|&byte| is_break(byte)) {
        Some(first_break) if start > 0 && first_break + 2 < bytes.len() => first_break + 1,
        _ => 0,
    };
    bytes.drain(..cut_off);
    Ok((start + cut_off as u64, bytes))
}

fn bytes_between(log: &File, start: u64, end: u64) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; usize::try_from(end - start).unwrap_or(0)];
    log.read_exact_at(&mut bytes, start).map(|()| bytes)
}

fn is_break(byte: u8) -> bool {
    matches!(byte, b'\n' | b'\r')
}

fn texts(lines: impl IntoIterator<Item = ScreenLine>) -> Vec<String> {
    lines.into_iter().map(|line| line.text).collect()
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn a_follower_gets_each_line_once_and_a_bar_as_its_last_frame_however_the_log_grows() {
        let stream = "first\n\n\x1b[1mbold\x1b[0m é\r\n\r10%\r20%\r30%\nlast\n".as_bytes();
        for size in 1..stream.len() {
            let mut log = tempfile::tempfile().unwrap();
            let mut query = LinesQuery::default();
            let mut lines = Vec::new();
            for (chunk, is_final) in stream.chunks(size).map(|chunk| (chunk, false)).chain([(&[][..], true)]) {
                log.write_all(chunk).unwrap();
                let answer = read(&log, &query, is_final).unwrap();
                query.from = Some(answer.end);
                lines.extend(answer.lines);
            }
            assert_eq!(lines, ["first", "", "bold é", "30%", "last"], "in chunks of {size}");
        }
    }

    #[test]
    fn a_bar_is_found_once() {
        let mut log = tempfile::tempfile().unwrap();
        log.write_all(b"loss 3\n\rloss 2\rloss 1\n").unwrap();
        let found = read(&log, &LinesQuery { find: Some("loss".into()), ..LinesQuery::default() }, true).unwrap();
        assert_eq!((found.lines, found.ends), (vec!["loss 3".to_owned(), "loss 1".to_owned()], vec![6, 21]));
    }

    #[test]
    fn paging_and_searching_backwards_miss_no_line_and_repeat_none() {
        let all: Vec<_> =
            (0..40_000).map(|at| if at % 7 < 3 { String::new() } else { format!("Line {at} of a log") }).collect();
        let mut log = tempfile::tempfile().unwrap();
        log.write_all((all.join("\n") + "\n").as_bytes()).unwrap();
        for (find, part) in [(None, ""), (Some("77 OF"), "77 of"), (Some(".*"), ".*")] {
            let mut query = LinesQuery { find: find.map(Into::into), ..LinesQuery::default() };
            let mut lines = Vec::new();
            while query.before != Some(0) {
                let answer = read(&log, &query, true).unwrap();
                query.before = Some(answer.start);
                lines.splice(..0, answer.lines);
            }
            assert!(lines.iter().eq(all.iter().filter(|line| line.contains(part))), "{find:?}");
        }
    }
}
