//! How fast one core reads the fixtures, and some of the worst output that a job can print.
#![expect(clippy::unwrap_used, clippy::print_stdout, clippy::cast_precision_loss)]

use std::path::Path;
use std::process::ExitCode;
use std::time::Instant;

use trainyard_formats::series::Point;
use trainyard_model::Timestamp;
use trainyard_trainlog::{Hints, LogReader};

const BYTES: usize = 100_000_000;
const LEAST_MB_PER_S: f64 = 100.0;

/// Reads `logs` over and over, each with a reader of its own.
fn mb_per_second(logs: &[Vec<u8>]) -> f64 {
    let began = Instant::now();
    let mut read = 0;
    for log in logs.iter().cycle() {
        let mut reader = LogReader::new(Hints::default());
        for chunk in log.chunks(64 * 1024) {
            reader.feed(chunk, Timestamp(0), &mut |name: &str, point: Point| {
                std::hint::black_box((name, point));
            });
        }
        read += log.len();
        if read >= BYTES {
            break;
        }
    }
    read as f64 / 1e6 / began.elapsed().as_secs_f64()
}

fn fixtures(folder: &str) -> Vec<Vec<u8>> {
    let files = std::fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/logs").join(folder)).unwrap();
    let logs = files.map(|file| file.unwrap().path()).filter(|path| path.extension().unwrap() == "log");
    logs.map(|path| std::fs::read(path).unwrap()).collect()
}

fn main() -> ExitCode {
    let run = |line: fn(usize) -> String| vec![(1..100_000).map(line).collect::<String>().into_bytes()];
    let mut state = 1u64;
    let random = std::iter::repeat_with(|| {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        state.to_be_bytes()[0]
    });
    let cases = [
        ("captured fixtures", true, fixtures("captured")),
        ("written fixtures", true, fixtures("written")),
        (
            "a tqdm bar",
            true,
            run(|at| format!("\rtrain:  45%|████▌     | {at}/100000 [03:11<03:50,  8.52it/s, loss=0.{at}, lr=3e-5]")),
        ),
        (
            "a logger's lines",
            true,
            run(|at| {
                format!("2026-01-05 09:30:00,120 INFO train: step {at}/100000 loss=0.{at} lr=3.0e-05 grad_norm=1.39\n")
            }),
        ),
        ("nothing but numbers", false, run(|at| format!("step {at} loss 0.{at}\n"))),
        ("random bytes", false, vec![random.take(10_000_000).collect()]),
        ("one endless line", false, vec![vec![b'x'; BYTES]]),
    ];
    println!("Reading logs on one core: MB/s (typical logs need {LEAST_MB_PER_S})");
    let mut passed = true;
    for (name, is_typical, logs) in cases {
        let speed = mb_per_second(&logs);
        println!("  {name:22} {speed:6.0}");
        passed &= !is_typical || speed >= LEAST_MB_PER_S;
    }
    if passed { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
