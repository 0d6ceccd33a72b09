//! The size of a value as JSON, for what is kept or sent only up to so many bytes.

use std::io::{self, Write};

use serde::Serialize;

struct ByteCounter(usize);

impl Write for ByteCounter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0 += bytes.len();
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub fn json_size(value: &impl Serialize) -> usize {
    let mut counter = ByteCounter(0);
    // A value that cannot be serialized fails later, where it is really written.
    let _ = serde_json::to_writer(&mut counter, value);
    counter.0
}
