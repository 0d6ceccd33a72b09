//! Behaviour that needs times or hints, which the fixtures lack.

use trainyard_model::Timestamp;
use trainyard_model::metrics::Point;
use trainyard_model::reading::Progress;
use trainyard_trainlog::{FileReader, Hints, LogReader};

/// Reads lines, each written at the given second.
fn read(hints: Hints, lines: impl IntoIterator<Item = (i64, String)>) -> Progress {
    let mut reader = LogReader::new(hints);
    for (second, line) in lines {
        reader.feed(format!("{line}\n").as_bytes(), Timestamp(second * 1000), &mut |_: &str, _: Point| {});
    }
    reader.progress()
}

#[test]
fn the_eta_forgets_a_slow_start_and_a_resumes_leap() {
    let line = |step| format!("step {step}/1000 loss=1");
    let slow_start =
        (1..=3).map(|step| (step * 100, line(step))).chain((4..=20).map(|step| (300 + step * 2, line(step))));
    assert_eq!(read(Hints::default(), slow_start).eta_s, Some(980 * 2));
    let resumed = [(0, line(0))].into_iter().chain((800..=805).map(|step| (step - 799, line(step))));
    assert_eq!(read(Hints::default(), resumed).eta_s, Some(195));
}

#[test]
fn the_eta_covers_all_epochs_or_is_not_given() {
    let run = |total: &'static str| {
        (0..25).map(move |at| (at, format!("Epoch {}{total} step {}/10 loss=1", at / 10 + 1, at % 10 + 1)))
    };
    assert_eq!(read(Hints::default(), run("/5")).eta_s, Some(25));
    assert_eq!(read(Hints::default(), run("")).eta_s, None);
    // Here the step runs on through the epochs.
    let global = (1..=25).map(|step| (step, format!("epoch {}/5 step {step}/50 loss=1", (step + 9) / 10)));
    assert_eq!(read(Hints::default(), global).eta_s, Some(25));
}

#[test]
fn total_steps_picks_the_bar() {
    let bars = || {
        ["\r 10%|#| 50/500 [00:01<00:09, 9it/s]", "\rtrain probe: 50%|#| 4/8 [00:01<00:01, 9it/s, loss=3]"]
            .map(|bar| (0, bar.to_owned()))
    };
    assert_eq!(read(Hints::default(), bars()).step, Some(4));
    assert_eq!(read(Hints { total_steps: Some(500), ..Hints::default() }, bars()).step, Some(50));
}

#[test]
fn an_event_file_is_read_in_any_chunks_and_a_damaged_record_is_skipped() {
    let file = include_bytes!("events.out.tfevents.sample");
    let read = |bytes: &[u8], size| {
        let (mut reader, mut points) = (FileReader::new(None), Vec::new());
        reader.open(0, "runs/events.out.tfevents.1");
        for chunk in bytes.chunks(size) {
            reader.feed(0, chunk, Timestamp(0), &mut |name: &str, point: Point| {
                points.push(format!("{name}@{}={}", point.step.unwrap(), point.value.0));
            });
        }
        (points.join(" "), reader.problem().is_some())
    };
    for size in [1, 7, file.len()] {
        assert_eq!(read(file, size), ("train/loss@1=0.1 tensor@2=2.5 double@3=0.3".into(), false));
    }
    let mut damaged = file.to_vec();
    damaged[file.windows(6).rposition(|bytes| bytes == b"tensor").unwrap()] ^= 1;
    assert_eq!(read(&damaged, 99), ("train/loss@1=0.1 double@3=0.3".into(), true));
}
