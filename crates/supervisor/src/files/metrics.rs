//! Telling metrics files from the other files in a folder.

use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use serde_json::{Map, Value};

use super::trainer_state::is_trainer_state;

/// A `.txt` or `.json` file is looked into only if its name has one of these. A job may write millions of others.
const NAME_WORDS: [&str; 8] = ["log", "metric", "scalar", "histor", "progress", "result", "stat", "train"];
/// The rows of a file with such a name must have one of these fields.
const COUNTER_NAMES: [&str; 6] = ["epoch", "step", "global_step", "iter", "iteration", "current_steps"];
const SAMPLE_BYTES: u64 = 16 * 1024;
const SAMPLE_LINES: usize = 6;
/// Lightning's `version_N` is looked for this many folders deep in the output folder, as in `logs/csv/version_0`.
const MAX_LIGHTNING_DEPTH: usize = 3;

fn name_of(path: &Path) -> &str {
    path.file_name().and_then(|name| name.to_str()).unwrap_or_default()
}

pub(crate) fn is_event_file(path: &Path) -> bool {
    name_of(path).contains("tfevents")
}

fn has_metrics_name(path: &Path) -> bool {
    let is_table = path.extension().is_some_and(|it| it == "jsonl" || it == "csv" || it == "tsv");
    is_table || is_event_file(path) || is_trainer_state(path)
}

/// Whether the name allows that this is a metrics file.
pub(crate) fn may_be_metrics_file(path: &Path) -> bool {
    let has_word = || NAME_WORDS.iter().any(|word| name_of(path).contains(word));
    has_metrics_name(path)
        || path.extension().is_some_and(|it| it == "log" || ((it == "txt" || it == "json") && has_word()))
}

/// Whether a file in a folder that matches `metrics_from` should be read. Keras's `training.log` and DETR's `log.txt`
/// have the names of plain logs, so their first lines decide.
pub(crate) fn is_metrics_file(path: &Path) -> bool {
    let sample = || {
        let mut bytes = Vec::new();
        File::open(path).ok()?.take(SAMPLE_BYTES).read_to_end(&mut bytes).ok()?;
        Some(String::from_utf8_lossy(&bytes).into_owned())
    };
    has_metrics_name(path) || (may_be_metrics_file(path) && sample().is_some_and(|text| begins_with_rows(&text)))
}

fn begins_with_rows(text: &str) -> bool {
    const LINE_ENDS: [char; 2] = ['\n', '\r'];
    let whole_lines =
        text.trim_start_matches('\u{feff}').split_inclusive(LINE_ENDS).filter(|it| it.ends_with(LINE_ENDS));
    let lines = whole_lines.map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#'));
    let lines: Vec<_> = lines.take(SAMPLE_LINES).collect();
    if lines.first().is_some_and(|first| first.starts_with('{')) {
        let has_counter = |row: Map<String, Value>| COUNTER_NAMES.iter().any(|name| row.contains_key(*name));
        return lines.iter().all(|line| line.starts_with('{') && line.ends_with('}'))
            && lines.iter().filter_map(|line| parse_python_json(line)).any(has_counter);
    }
    // A title may stand above the header.
    let is_header = |line: &str| {
        let is_counter = |name: &str| COUNTER_NAMES.iter().any(|counter| name.eq_ignore_ascii_case(counter));
        cells(line).count() > 1 && cells(line).any(is_counter)
    };
    let has_numbers = |line: &str| cells(line).any(|cell| cell.parse::<f64>().is_ok());
    lines
        .iter()
        .position(|line| is_header(line))
        .is_some_and(|header| !has_numbers(lines[header]) && lines[header..].iter().any(|line| has_numbers(line)))
}

fn cells(line: &str) -> impl Iterator<Item = &str> {
    line.split([',', ';', '\t']).map(|cell| cell.trim().trim_matches('"'))
}

/// Python writes `NaN` and `Infinity` without quotes, which JSON forbids.
pub(super) fn parse_python_json<T: serde::de::DeserializeOwned>(text: &str) -> Option<T> {
    let quoted = || text.replace("NaN", "\"nan\"").replace("-Infinity", "\"-inf\"").replace("Infinity", "\"inf\"");
    serde_json::from_str(text).or_else(|_| serde_json::from_str(&quoted())).ok()
}

/// Whether this is where one of Lightning's own loggers writes.
pub(super) fn is_lightning_file(path: &Path) -> bool {
    (name_of(path) == "metrics.csv" || is_event_file(path)) && path.parent().is_some_and(is_version_folder)
}

fn is_version_folder(path: &Path) -> bool {
    name_of(path).strip_prefix("version_").is_some_and(|number| number.parse::<u64>().is_ok())
}

/// The files of Lightning's loggers in a job's output folder. Symlinks to folders are not followed.
pub(super) fn lightning_files_in(output_dir: &Path) -> Vec<PathBuf> {
    let mut files = Vec::new();
    let mut pending = vec![(output_dir.to_owned(), 0)];
    while let Some((folder, depth)) = pending.pop() {
        for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
            let path = entry.path();
            if !entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                files.extend(is_lightning_file(&path).then_some(path));
            } else if depth + 1 < MAX_LIGHTNING_DEPTH || (depth < MAX_LIGHTNING_DEPTH && is_version_folder(&path)) {
                pending.push((path, depth + 1));
            }
        }
    }
    files
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rows_are_told_from_prose_and_from_settings() {
        for rows in
            ["My run\rEpoch;loss\r0;1\r", "epoch,accuracy,loss\r\n0,0.5,1\r\n", "{\"train_loss\": NaN, \"epoch\": 0}\n"]
        {
            assert!(begins_with_rows(rows), "{rows}");
        }
        let others = [
            "",
            "epoch 1, loss 0.3\n",
            "epoch,1,loss,0.3\nepoch,2,loss,0.2\n",
            "{\"epoch\": 10, \"lr\": 0.1}",
            "{\"epoch\": 10}\nStarting\n",
            "{\n  \"epoch\": 3.0\n}\n",
            "{\"image\": 7, \"score\": 0.9}\n",
        ];
        for other in others {
            assert!(!begins_with_rows(other), "{other}");
        }
    }
}
