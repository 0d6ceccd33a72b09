//! Turns a terminal stream into the lines that it leaves on the screen, so that a bar that was redrawn ten thousand
//! times is one line. Colours and other escape sequences are dropped: what comes out is only text.

use std::collections::VecDeque;

/// How far up a program can go to redraw. Nested bars and tables need a few rows.
const SCREEN_HEIGHT: usize = 64;
/// A longer line comes out in pieces, which keeps memory flat.
const SCREEN_WIDTH: usize = 64 * 1024;
/// This control character aborts any escape sequence.
const CANCEL: u8 = 0x18;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ScreenLine {
    pub text: String,
    /// The position in the stream at which its last frame was written. It lies between the line breaks around that.
    pub offset: u64,
    /// Set if the line was too long, and the next piece continues it.
    pub unfinished: bool,
}

/// A minimal terminal. Any split of the bytes into chunks gives the same lines.
pub struct Screen {
    parser: vte::Parser,
    rows: Rows,
}

struct Rows {
    /// The rows that may still be redrawn. There is always at least one.
    live: VecDeque<ScreenLine>,
    done: Vec<ScreenLine>,
    cursor: usize,
    /// Set if the cursor is back at the start of a row, so that the next character begins a new frame.
    rewound: bool,
    /// How far above the last row the program has recently moved the cursor.
    redrawn_height: usize,
    /// How many rows it has added since then.
    added_since_redraw: usize,
    offset: u64,
}

impl Screen {
    /// `offset` is the position in the stream of the first byte that will be fed.
    pub fn new(offset: u64) -> Self {
        let live = [ScreenLine { offset, ..ScreenLine::default() }].into();
        let rows = Rows {
            live,
            done: Vec::new(),
            cursor: 0,
            rewound: false,
            redrawn_height: 0,
            added_since_redraw: 0,
            offset,
        };
        Self { parser: vte::Parser::new(), rows }
    }

    /// Returns the lines that can no longer change.
    pub fn feed(&mut self, bytes: &[u8]) -> Vec<ScreenLine> {
        for piece in bytes.split_inclusive(|byte| matches!(byte, b'\n' | b'\r')) {
            let (text, line_break) = match piece {
                [text @ .., line_break @ (b'\n' | b'\r')] => (text, Some(*line_break)),
                text => (text, None),
            };
            // vte drops the text after the end of a split UTF-8 character if it gets both in one call.
            let (continuation, text) = text.split_at(text.iter().take_while(|&&byte| byte & 0xC0 == 0x80).count());
            for bytes in continuation.chunks(1).chain([text]) {
                self.parser.advance(&mut self.rows, bytes);
            }
            if let Some(line_break) = line_break {
                // Stray bytes that open an escape sequence must not swallow the rest of the log.
                self.parser.advance(&mut self.rows, &[CANCEL, line_break]);
            }
            self.rows.offset += piece.len() as u64;
        }
        std::mem::take(&mut self.rows.done)
    }

    /// Returns the lines that are unlikely to change. A follower calls this when it has caught up with the writer.
    pub fn settle(&mut self) -> Vec<ScreenLine> {
        let rows = &mut self.rows;
        rows.scroll(rows.live.len().saturating_sub(rows.redrawn_height + 1).min(rows.cursor));
        std::mem::take(&mut rows.done)
    }

    /// The lines that may yet be redrawn.
    pub fn live(&self) -> impl Iterator<Item = &ScreenLine> {
        let blank_tail = self.rows.live.iter().rev().take_while(|line| line.text.trim().is_empty()).count();
        self.rows.live.iter().take(self.rows.live.len() - blank_tail)
    }

    /// Returns the remaining lines.
    pub fn finish(mut self) -> Vec<ScreenLine> {
        self.parser.advance(&mut self.rows, &[CANCEL]);
        // Blank lines that the job printed stay, but not the empty row on which the cursor rests.
        let count = self.live().count().max(self.rows.cursor);
        self.rows.scroll(count);
        self.rows.done
    }
}

impl Rows {
    fn scroll(&mut self, count: usize) {
        self.done.extend(self.live.drain(..count));
        self.cursor = self.cursor.saturating_sub(count);
    }

    fn down(&mut self) {
        self.cursor += 1;
        self.rewound = true;
        if self.cursor == self.live.len() {
            self.live.push_back(ScreenLine { offset: self.offset, ..ScreenLine::default() });
            self.scroll(self.live.len().saturating_sub(SCREEN_HEIGHT));
            self.added_since_redraw += 1;
            if self.added_since_redraw > self.redrawn_height {
                self.redrawn_height = 0;
            }
        }
    }

    fn up(&mut self, count: usize) {
        self.redrawn_height = self.redrawn_height.max(self.live.len() - 1 - self.cursor + count).min(SCREEN_HEIGHT);
        self.added_since_redraw = 0;
        self.cursor = self.cursor.saturating_sub(count);
        self.rewound = true;
    }
}

impl vte::Perform for Rows {
    fn print(&mut self, c: char) {
        if c.is_control() && c != '\t' {
            return;
        }
        if std::mem::take(&mut self.rewound) {
            self.live[self.cursor].text.clear();
        }
        if self.live[self.cursor].text.len() >= SCREEN_WIDTH {
            self.live[self.cursor].unfinished = true;
            self.live.insert(self.cursor + 1, ScreenLine::default());
            self.scroll(self.cursor + 1);
        }
        let line = &mut self.live[self.cursor];
        if line.text.is_empty() {
            line.offset = self.offset;
        }
        line.text.push(c);
    }

    fn execute(&mut self, byte: u8) {
        match byte {
            b'\n' => self.down(),
            b'\r' => self.rewound = true,
            b'\t' => self.print('\t'),
            0x08 if !self.rewound => {
                self.live[self.cursor].text.pop();
            }
            _ => {}
        }
    }

    fn csi_dispatch(&mut self, params: &vte::Params, _: &[u8], _: bool, action: char) {
        let number = params.iter().flatten().next().map_or(0, |&number| usize::from(number));
        match action {
            'A' | 'F' => self.up(number.max(1)),
            'B' | 'E' => {
                for _ in 0..number.clamp(1, SCREEN_HEIGHT) {
                    self.down();
                }
            }
            'G' if number <= 1 => self.rewound = true,
            'K' if self.rewound || number > 0 => self.live[self.cursor].text.clear(),
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn texts(lines: Vec<ScreenLine>) -> Vec<String> {
        lines.into_iter().map(|line| line.text).collect()
    }

    fn render<'a>(chunks: impl IntoIterator<Item = &'a [u8]>) -> Vec<String> {
        let mut screen = Screen::new(0);
        let mut lines: Vec<_> = chunks.into_iter().flat_map(|chunk| screen.feed(chunk)).collect();
        lines.extend(screen.finish());
        texts(lines)
    }

    #[test]
    fn each_way_of_redrawing_leaves_the_last_frame() {
        let cases: [(&str, &[&str]); 9] = [
            ("a\n\n\tb\n\n", &["a", "", "\tb", ""]),
            ("a\r\nb\r\nno newline", &["a", "b", "no newline"]),
            ("\rloss 100\rloss 9\ndone\n", &["loss 9", "done"]),
            ("1/2\r2/2\r", &["2/2"]),
            ("1/2\x08\x08\x08\r2/2\n", &["2/2"]),
            ("\x1b[1m\x1b[32mgreen\x1b[0m\x1b[K\n", &["green"]),
            ("\repoch 0\n\rstep 1\x1b[A\n\rstep 2\x1b[A\n\r      \x1b[A\repoch 1\n", &["epoch 1"]),
            ("train 1\nval 1\r\x1b[2K\x1b[1A\x1b[2Ktrain 2\nval 2\n", &["train 2", "val 2"]),
            ("a\x1b]0;never closed\nb\x07\u{9b}\n", &["a", "b"]),
        ];
        for (stream, expected) in cases {
            assert_eq!(render([stream.as_bytes()]), expected, "{stream:?}");
        }
    }

    #[test]
    fn a_follower_gets_lines_at_once_but_bars_only_when_they_are_done() {
        let mut screen = Screen::new(0);
        let mut follow = |stream: &str| {
            assert_eq!(screen.feed(stream.as_bytes()), []);
            (texts(screen.settle()).join("|"), texts(screen.live().cloned().collect()).join("|"))
        };
        assert_eq!(follow("start\n\r10%"), ("start".into(), "10%".into()));
        assert_eq!(follow("\r20%\n\rinner 1\x1b[A"), (String::new(), "20%|inner 1".into()));
        assert_eq!(follow("\n\rinner 2"), (String::new(), "20%|inner 2".into()));
        assert_eq!(follow("\na\nb\n"), ("20%|inner 2|a|b".into(), String::new()));
    }

    #[test]
    fn an_endless_line_comes_out_in_pieces() {
        let pieces = Screen::new(0).feed(&vec![b'x'; 3 * SCREEN_WIDTH + 1]);
        assert_eq!(pieces.len(), 3);
        assert!(pieces.iter().all(|piece| piece.unfinished && piece.text.len() == SCREEN_WIDTH));
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 1000, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn any_bytes_in_any_chunks_give_the_same_plain_text(
            parts in prop::collection::vec(prop_oneof![
                prop::sample::select(vec!["\n", "\r", "\x08", "\x1b[A", "\x1b[9B", "\x1b[K", "\x1b]", "é", "█", "x"])
                    .prop_map(|part| part.as_bytes().to_vec()),
                any::<u8>().prop_map(|byte| vec![byte]),
            ], 0..200),
            size in 1..20usize,
        ) {
            let stream = parts.concat();
            let whole = render([stream.as_slice()]);
            prop_assert!(!whole.concat().contains(|c: char| c.is_control() && c != '\t'));
            prop_assert_eq!(render(stream.chunks(size)), whole);
        }
    }
}
