//! A JSON array of any length, printed as its items come.

use std::io::{self, Write};

use serde::Serialize;

/// This many bytes are held back, so that a command that fails has mostly printed nothing.
const HELD_BACK_BYTES: usize = 8 << 20;

#[derive(Default)]
pub(crate) struct JsonArray {
    unprinted: String,
    has_items: bool,
}

impl JsonArray {
    pub(crate) fn push(&mut self, item: &impl Serialize) -> io::Result<()> {
        self.unprinted.push(if self.has_items { ',' } else { '[' });
        self.has_items = true;
        for line in serde_json::to_string_pretty(item)?.split('\n') {
            self.unprinted.push_str("\n  ");
            self.unprinted.push_str(line);
        }
        if self.unprinted.len() > HELD_BACK_BYTES {
            io::stdout().write_all(self.unprinted.as_bytes())?;
            self.unprinted.clear();
        }
        Ok(())
    }

    pub(crate) fn finish(mut self) -> io::Result<()> {
        self.unprinted.push_str(if self.has_items { "\n]\n" } else { "[]\n" });
        io::stdout().write_all(self.unprinted.as_bytes())
    }
}
