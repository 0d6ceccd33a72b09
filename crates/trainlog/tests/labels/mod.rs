//! Compares what is read from a log with the label beside it. `tests/logs/README.md` has the label's format.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{fmt, fs, io};

use serde_json::{Value, json};
use trainyard_formats::series::Point;
use trainyard_model::job::{Exit, ExitStatus};
use trainyard_model::{Duration, Timestamp};
use trainyard_trainlog::{Hints, LogReader};

/// A field that was not read as its label says.
pub(crate) struct Miss {
    field: &'static str,
    /// This is null if the reader has given no value.
    got: Value,
    expected: Value,
}

impl Miss {
    /// A false value misleads, where a missing one only disappoints.
    pub(crate) fn is_false(&self) -> bool {
        !self.got.is_null()
    }
}

impl fmt::Display for Miss {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { field, got, expected } = self;
        if self.is_false() {
            write!(f, "FALSE {field}: {got}, not {expected}")
        } else {
            write!(f, "missing {field}: {expected}")
        }
    }
}

/// Lists the logs in `folder` that have a label.
pub(crate) fn labelled_logs(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut logs = fs::read_dir(folder)?.map(|file| Ok(file?.path())).collect::<io::Result<Vec<_>>>()?;
    logs.retain(|path| path.extension().is_some_and(|it| it == "log") && path.with_extension("json").exists());
    logs.sort();
    Ok(logs)
}

pub(crate) fn misses(log: &Path) -> io::Result<Vec<Miss>> {
    let label: Value = serde_json::from_slice(&fs::read(log.with_extension("json"))?)?;
    let mut reader = LogReader::new(Hints::default());
    let mut last_values = BTreeMap::new();
    let mut sink = |name: &str, point: Point| {
        last_values.insert(name.to_owned(), json!(point.value));
    };
    reader.feed(&fs::read(log)?, Timestamp(0), &mut sink);
    reader.finish(&mut sink);

    let mut misses = Vec::new();
    let progress = json!(reader.progress());
    for field in ["step", "total_steps", "epoch", "total_epochs", "loss"] {
        if !choices(&label[field]).iter().any(|expected| is_same(&progress[field], expected)) {
            misses.push(Miss { field, got: progress[field].clone(), expected: label[field].clone() });
        }
    }

    let metric = &label["rank_metric"];
    last_values.remove("loss");
    let is_read = |expected: &Value| expected.is_null() || last_values.values().any(|got| is_same(got, expected));
    if !choices(&metric["last"]).iter().any(is_read) {
        misses.push(Miss { field: "rank_metric", got: Value::Null, expected: metric.clone() });
    }
    misses.extend(missed_cause(&reader, &label));
    Ok(misses)
}

fn missed_cause(reader: &LogReader, label: &Value) -> Option<Miss> {
    let number = |field: &str| i32::try_from(choices(&label[field]).first()?.as_i64()?).ok();
    let status = number("signal").map(ExitStatus::Signal).or(number("exit_code").map(ExitStatus::Code))?;
    let failure = reader.explain(&Exit::new(status, Timestamp(0), Duration::ZERO));
    let kind = json!(failure.kind);
    let has_text = |text: &Value| text.as_str().is_none_or(|text| failure.summary.contains(text));
    let has_kind = label["kind"].is_null() || choices(&label["kind"]).contains(&kind);
    if choices(&label["cause"]).iter().any(has_text) && has_kind {
        return None;
    }
    // The kind `exit` says that no cause was found.
    let got = if kind == "exit" { Value::Null } else { json!([kind, failure.summary]) };
    Some(Miss { field: "cause", got, expected: json!([label["kind"], label["cause"]]) })
}

/// A label is one value, or a list of those that are acceptable.
fn choices(label: &Value) -> &[Value] {
    label.as_array().map_or(std::slice::from_ref(label), Vec::as_slice)
}

fn is_same(got: &Value, expected: &Value) -> bool {
    match got.as_f64().zip(expected.as_f64()) {
        Some((got, expected)) => (got - expected).abs() <= expected.abs() * 1e-9,
        None => got == expected,
    }
}
