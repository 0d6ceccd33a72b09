//! Cuts a terminal stream into frames: the texts between carriage returns and newlines, without escape sequences.

use trainyard_model::Timestamp;

/// The rest of a longer frame is dropped.
const MAX_FRAME: usize = 8 * 1024;
const ESCAPE: u8 = 0x1b;
const BACKSPACE: u8 = 0x08;

pub(crate) struct OutputFrame<'a> {
    pub(crate) text: &'a str,
    /// When its first byte was written. The end would be too late: a bar's frame ends only when the next begins.
    pub(crate) time: Timestamp,
    /// Set if a newline comes before the frame, and not a carriage return.
    pub(crate) starts_line: bool,
    /// Set if a newline ends the frame, so that it will not be redrawn.
    pub(crate) is_final: bool,
    /// Set if the cursor goes up after the frame, as it does after a bar that is drawn below another.
    pub(crate) is_nested: bool,
}

/// What comes before and after a frame, as in [`OutputFrame`].
#[derive(Clone, Copy)]
struct Edges {
    starts_line: bool,
    is_final: bool,
}

#[derive(Default)]
pub(crate) struct Frames {
    /// The start of a frame that has not ended yet, and when that began.
    pending: Vec<u8>,
    began: Option<Timestamp>,
    /// Set if the last frame has ended in a carriage return.
    is_redrawing: bool,
    /// A buffer for a frame without its escape sequences.
    plain: Vec<u8>,
}

impl Frames {
    pub(crate) fn feed(&mut self, mut bytes: &[u8], time: Timestamp, mut each: impl FnMut(&OutputFrame<'_>)) {
        while let Some(end) = memchr::memchr2(b'\n', b'\r', bytes) {
            let is_final = bytes[end] == b'\n';
            let edges = Edges { starts_line: !self.is_redrawing, is_final };
            self.is_redrawing = !is_final;
            if let Some(began) = self.began.take() {
                self.keep(&bytes[..end]);
                emit(&self.pending, &mut self.plain, began, edges, &mut each);
                self.pending.clear();
            } else {
                emit(&bytes[..end.min(MAX_FRAME)], &mut self.plain, time, edges, &mut each);
            }
            bytes = &bytes[end + 1..];
        }
        if !bytes.is_empty() {
            self.began.get_or_insert(time);
            self.keep(bytes);
        }
    }

    /// Visits the frame that has not ended yet, if there is one, and leaves it pending.
    pub(crate) fn peek(&self, mut each: impl FnMut(&OutputFrame<'_>)) {
        if let Some(time) = self.began {
            let edges = Edges { starts_line: !self.is_redrawing, is_final: false };
            emit(&self.pending, &mut Vec::new(), time, edges, &mut each);
        }
    }

    fn keep(&mut self, bytes: &[u8]) {
        self.pending.extend_from_slice(&bytes[..bytes.len().min(MAX_FRAME - self.pending.len())]);
    }
}

fn emit(raw: &[u8], plain: &mut Vec<u8>, time: Timestamp, edges: Edges, each: &mut impl FnMut(&OutputFrame<'_>)) {
    let mut is_nested = false;
    let bytes = if memchr::memchr2(ESCAPE, BACKSPACE, raw).is_some() {
        is_nested = strip(raw, plain);
        plain
    } else {
        raw
    };
    // Validating first is several times faster than the lossy conversion, which most frames do not need.
    let text = std::str::from_utf8(bytes).map_or_else(|_| String::from_utf8_lossy(bytes), Into::into);
    if !text.trim_ascii().is_empty() {
        let Edges { starts_line, is_final } = edges;
        each(&OutputFrame { text: text.trim_ascii_end(), time, starts_line, is_final, is_nested });
    }
}

/// Copies `raw` to `plain` without escape sequences. Returns whether the cursor went up after some text.
fn strip(mut raw: &[u8], plain: &mut Vec<u8>) -> bool {
    plain.clear();
    let mut went_up = false;
    while let Some(at) = memchr::memchr2(ESCAPE, BACKSPACE, raw) {
        plain.extend_from_slice(&raw[..at]);
        let length = match raw[at..] {
            [ESCAPE, b'[', ref rest @ ..] => {
                let last = rest.iter().position(|byte| (0x40..=0x7e).contains(byte));
                went_up |= !plain.is_empty() && last.is_some_and(|last| rest[last] == b'A');
                2 + last.map_or(rest.len(), |last| last + 1)
            }
            // A window title or a hyperlink runs up to BEL, or to the ESC of its terminator.
            [ESCAPE, b']', ref rest @ ..] => 2 + memchr::memchr2(0x07, ESCAPE, rest).unwrap_or(rest.len()),
            [ESCAPE, _, ..] => 2,
            _ => 1,
        };
        raw = &raw[at + length..];
    }
    plain.extend_from_slice(raw);
    went_up
}
