//! Every log under `logs/` gives the values in its `.json`, however it is cut into chunks.
#![expect(clippy::unwrap_used)]

mod labels;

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
    ["captured", "written"].into_iter().flat_map(|folder| labels::labelled_logs(&root.join(folder)).unwrap()).collect()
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
        let name = log.file_stem().unwrap().display();
        wrong.extend(labels::misses(&log).unwrap().iter().map(|miss| format!("{name}: {miss}")));
        let cause = &read([fs::read(&log).unwrap().as_slice()], ExitStatus::Code(1))["cause"];
        assert!(!cause["summary"].as_str().unwrap().contains("HYDRA_FULL_ERROR"), "{name}");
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

#[test]
fn only_the_runs_that_were_cut_short_have_ended_early() {
    for log in logs() {
        let label: Value = serde_json::from_slice(&fs::read(log.with_extension("json")).unwrap()).unwrap();
        let mut reader = LogReader::new(Hints::default());
        reader.feed(&fs::read(&log).unwrap(), Timestamp(0), &mut |_: &str, _: Point| {});
        reader.finish(&mut |_: &str, _: Point| {});
        assert_eq!(label["exit_code"] == 0 && reader.is_short(), label["ended_early"] == true, "{}", log.display());
    }
}
