//! A log as lines, a bounded stretch at a time, so that one of any size opens at once.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use regex::bytes::{Regex, RegexBuilder};
use trainyard_model::api::{Lines, LinesQuery};
use trainyard_trainlog::{Line, Screen};

const WINDOW: u64 = 256 * 1024;
const MAX_LINES: usize = 1000;
/// In one request.
const SEARCHED: u64 = 256 << 20;
const MAX_FOUND: usize = 200;
/// In bytes, on each side of what was found.
const CONTEXT: usize = 400;

/// `is_final` if the log will not grow.
pub(crate) fn read(log: &File, query: &LinesQuery, is_final: bool) -> io::Result<Lines> {
    let size = log.metadata()?.len();
    let before = query.before.map_or(size, |before| before.min(size));
    if let Some(text) = query.find.as_ref().filter(|text| !text.is_empty()) {
        let bytes: String = text.bytes().map(|byte| format!("\\x{byte:02x}")).collect::<Vec<_>>().concat();
        return search(
            log,
            &RegexBuilder::new(&bytes).unicode(false).case_insensitive(true).build().map_err(io::Error::other)?,
            before,
        );
    }
    let from = query.from.filter(|&from| from <= before && before - from <= WINDOW);
    let (mut start, bytes) = match from {
        Some(from) => (from, bytes_between(log, from, before)?),
        None => window_before(log, before)?,
    };
    let mut screen = Screen::new(start);
    let (mut lines, mut end, mut live) = (screen.feed(&bytes), before, Vec::new());
    if is_final || query.before.is_some() {
        lines.extend(screen.finish());
    } else {
        lines.extend(screen.settle());
        let after_break = start + bytes.iter().rposition(|&byte| is_break(byte)).map_or(0, |at| at as u64 + 1);
        end = screen
            .live()
            .filter(|line| !line.text.is_empty())
            .map(|line| line.offset.max(start))
            .min()
            .unwrap_or(after_break);
        // The pieces of an endless line are read again next time.
        let pieces = lines.iter().rev().take_while(|line| line.unfinished).count();
        live = texts(lines.drain(lines.len() - pieces..).chain(screen.live().cloned()));
        end = if pieces > 0 { end.min(after_break) } else { end };
    }
    if from.is_none() && lines.len() > MAX_LINES {
        // A blank line has no offset of its own.
        let cut = lines[..=lines.len() - MAX_LINES].iter().rposition(|line| !line.text.is_empty()).unwrap_or(0);
        start = if cut > 0 { lines[cut].offset } else { start };
        lines.drain(..cut);
    }
    Ok(Lines { start, end, lines: texts(lines), live, complete: is_final && before == size, ..Lines::default() })
}

/// Backwards, since the latest are the likeliest to be wanted.
fn search(log: &File, pattern: &Regex, end: u64) -> io::Result<Lines> {
    let (mut start, mut found) = (end, Vec::new());
    while start > 0 && end - start < SEARCHED && found.len() < MAX_FOUND {
        let (offset, bytes) = window_before(log, start)?;
        let (mut lines, mut at) = (Vec::new(), 0);
        while let Some(hit) = pattern.find_at(&bytes, at) {
            let first =
                hit.start() - bytes[..hit.start()].iter().rev().take(CONTEXT).take_while(|&&it| !is_break(it)).count();
            // Of a bar's frames only the last counts.
            (!bytes[at..hit.start()].contains(&b'\n')).then(|| lines.pop());
            at = hit.end() + bytes[hit.end()..].iter().take(CONTEXT).take_while(|&&it| !is_break(it)).count();
            lines.push(first..at);
        }
        let surplus = lines.len().saturating_sub(MAX_FOUND - found.len());
        start = offset + if surplus > 0 { lines[surplus].start as u64 } else { 0 };
        for line in lines.drain(surplus..).rev() {
            let (mut screen, end) = (Screen::new(0), offset + line.end as u64);
            let shown = screen.feed(&bytes[line]);
            found.push((texts(shown.into_iter().chain(screen.finish())).concat(), end));
        }
    }
    let (lines, ends) = found.into_iter().rev().unzip();
    Ok(Lines { start, end, lines, ends, ..Lines::default() })
}

/// It begins with a line or a frame, where it has more than one.
fn window_before(log: &File, end: u64) -> io::Result<(u64, Vec<u8>)> {
    let start = end.saturating_sub(WINDOW);
    let mut bytes = bytes_between(log, start, end)?;
    let torn = bytes
        .iter()
        .position(|&byte| is_break(byte))
        .filter(|at| start > 0 && at + 2 < bytes.len())
        .map_or(0, |at| at + 1);
    bytes.drain(..torn);
    Ok((start + torn as u64, bytes))
}

fn bytes_between(log: &File, start: u64, end: u64) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; usize::try_from(end - start).unwrap_or(0)];
    log.read_exact_at(&mut bytes, start).map(|()| bytes)
}

fn is_break(byte: u8) -> bool {
    matches!(byte, b'\n' | b'\r')
}

fn texts(lines: impl IntoIterator<Item = Line>) -> Vec<String> {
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
            let (mut log, mut query, mut lines) = (tempfile::tempfile().unwrap(), LinesQuery::default(), Vec::new());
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
            let (mut query, mut lines) =
                (LinesQuery { find: find.map(Into::into), ..LinesQuery::default() }, Vec::new());
            while query.before != Some(0) {
                let answer = read(&log, &query, true).unwrap();
                query.before = Some(answer.start);
                lines.splice(..0, answer.lines);
            }
            assert!(lines.iter().eq(all.iter().filter(|line| line.contains(part))), "{find:?}");
        }
    }
}
