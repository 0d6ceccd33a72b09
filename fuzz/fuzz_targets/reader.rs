//! No input makes a reader panic, and no split into chunks changes what the log reader finds.
#![no_main]

use trainyard_formats::series::Point;
use trainyard_model::job::{Exit, ExitStatus};
use trainyard_model::{Duration, Timestamp};
use trainyard_trainlog::{FileReader, Hints, LogReader, Screen};

fn read(bytes: &[u8], size: usize, clock: impl Fn(usize) -> i64) -> String {
    let (mut reader, mut points) = (LogReader::new(Hints::default()), Vec::new());
    let mut sink = |name: &str, point: Point| points.push((name.to_owned(), point));
    for (at, chunk) in bytes.chunks(size).enumerate() {
        reader.feed(chunk, Timestamp(clock(at)), &mut sink);
    }
    let live = reader.progress();
    reader.finish(&mut sink);
    let cause = reader.explain(&Exit::new(ExitStatus::Code(1), Timestamp(0), Duration::ZERO));
    format!("{live:?} {:?} {} {cause:?} {points:?}", reader.progress(), reader.is_short())
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let size = 1 + bytes.len() % 97;
    assert_eq!(read(bytes, size, |_| 0), read(bytes, usize::MAX, |_| 0));
    read(bytes, size, |at| at as i64 * 1000);
    Screen::new(0).feed(bytes);
    for name in ["metrics.csv", "events.out.tfevents.1"] {
        let mut files = FileReader::new(None);
        files.open(0, name);
        files.feed(0, bytes, Timestamp(0), &mut |_: &str, _: Point| {});
        files.progress();
    }
});
