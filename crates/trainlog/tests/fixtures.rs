//! Every log under `logs/` gives the values in its `.json`, however it is cut into chunks.
#![expect(clippy::unwrap_used)]

use std::fs;
use std::path::{Path, PathBuf};

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};
use trainyard_formats::series::Point;
use trainyard_model::job::{Exit, ExitStatus};
use trainyard_model::{Duration, Timestamp};
use trainyard_trainlog::{FileReader, Hints, LogReader};

fn logs() -> Vec<PathBuf> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/logs");
    let files = ["captured", "written"].into_iter().flat_map(|folder| fs::read_dir(root.join(folder)).unwrap());
    let mut logs: Vec<_> =
        files.map(|file| file.unwrap().path()).filter(|path| path.extension().unwrap() == "log").collect();
    logs.sort();
    logs
}

/// Returns the progress, the cause of failure and every point.
fn read<'a>(chunks: impl IntoIterator<Item = &'a [u8]>, status: ExitStatus) -> Value {
    let mut reader = LogReader::new(Hints::default());
    let mut points = Vec::new();
    let mut sink = |name: &str, point: Point| points.push(json!([name, point]));
    for chunk in chunks {
        reader.feed(chunk, Timestamp(0), &mut sink);
        reader.progress();
    }
    reader.finish(&mut sink);
    let cause = reader.explain(&Exit::new(status, Timestamp(0), Duration::ZERO));
    json!({"progress": reader.progress(), "cause": cause, "points": points})
}

#[test]
fn each_log_gives_its_values() {
    let mut wrong = Vec::new();
    for log in logs() {
        let expected: Value = serde_json::from_slice(&fs::read(log.with_extension("json")).unwrap()).unwrap();
        let number = |field: &str| expected[field].as_i64().map(|number| i32::try_from(number).unwrap());
        let status = number("signal").map_or(ExitStatus::Code(number("exit_code").unwrap()), ExitStatus::Signal);
        let got = read([fs::read(&log).unwrap().as_slice()], status);
        let name = log.file_stem().unwrap().display();
        for field in ["step", "total_steps", "epoch", "total_epochs", "loss"] {
            let got = &got["progress"][field];
            let expected = &expected[field];
            if got != expected && got.as_f64().is_none_or(|got| Some(got) != expected.as_f64()) {
                wrong.push(format!("{name}: {field} is {got}, not {expected}"));
            }
        }
        let summary = got["cause"]["summary"].as_str().unwrap();
        let kind = &got["cause"]["kind"];
        if expected["cause"].as_str().is_some_and(|cause| {
            !summary.contains(cause)
                || summary.contains("HYDRA_FULL_ERROR")
                || (expected["kind"].is_string() && expected["kind"] != *kind)
        }) {
            wrong.push(format!("{name}: {kind} {summary:?}, not {} {}", expected["kind"], expected["cause"]));
        }
    }
    assert!(wrong.is_empty() && logs().len() >= 50, "{}", wrong.join("\n"));
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 300, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn any_split_into_chunks_gives_the_same_result(log in prop::sample::select(logs()), size in 1..300usize) {
        let bytes = fs::read(log).unwrap();
        prop_assert_eq!(read(bytes.chunks(size), ExitStatus::Code(1)), read([bytes.as_slice()], ExitStatus::Code(1)));
    }

    #[test]
    fn a_mangled_log_never_panics(
        log in prop::sample::select(logs()),
        edits in prop::collection::vec((any::<prop::sample::Index>(), 0..20usize, prop_oneof![
            prop::collection::vec(any::<u8>(), 0..4),
            prop::sample::select(vec!["18446744073709551615", "0", "/0", "1e999", "é", "━", "[", "]", "|", "\x1b[", "\r", "nan", ":"])
                .prop_map(|text| text.as_bytes().to_vec()),
        ]), 1..200),
    ) {
        let mut bytes = fs::read(log).unwrap();
        for (at, length, new) in edits {
            let at = at.index(bytes.len() + 1);
            bytes.splice(at..bytes.len().min(at + length), new);
        }
        let fraction = read([bytes.as_slice()], ExitStatus::Code(1))["progress"]["fraction"].as_f64();
        prop_assert!(fraction.is_none_or(|fraction| (0.0..=1.0).contains(&fraction)));
        for name in ["metrics.csv", "events.out.tfevents.1"] {
            let mut files = FileReader::new(None);
            files.open(0, name);
            files.feed(0, &bytes, Timestamp(0), &mut |_: &str, _: Point| {});
        }
    }
}
