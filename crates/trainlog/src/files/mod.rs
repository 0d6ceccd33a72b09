//! The metrics that a script writes itself: JSON lines, CSV and TensorBoard's event files.

mod events;
mod row;
mod text;

pub use events::{event_file_header, scalar_event};

use std::collections::{BTreeMap, HashMap};

use trainyard_formats::series::Point;
use trainyard_model::Timestamp;
use trainyard_model::metrics::MAX_NAMES;
use trainyard_model::reading::Progress;

use self::row::MetricsRow;
use crate::parse::ParsedFrame;
use crate::parse::names::{NameRole, is_validation, role};
use crate::sink::Sink;
use crate::timing::Rhythm;
use crate::tracker::ProgressTracker;

/// Reads all the metrics files of one attempt. Each is known by a number.
pub struct FileReader {
    sources: BTreeMap<u8, MetricsSource>,
    tracker: ProgressTracker,
    /// The first thing that had to be skipped, for a warning.
    problem: Option<String>,
}

struct MetricsSource {
    path: String,
    format: FileFormat,
    /// `val_` for a file of validation metrics. These often have a file or folder of their own, and the training's names.
    prefix: &'static str,
    rows: u64,
    /// The last step of each metric.
    last_steps: HashMap<String, u64>,
    /// The same, at the time when the file was last rewritten. Points up to there are repeats.
    steps_before_rewrite: HashMap<String, u64>,
}

enum FileFormat {
    Text(text::RowParser),
    Events(events::EventParser),
}

impl FileReader {
    pub fn new(total_steps: Option<u64>) -> Self {
        Self { sources: BTreeMap::new(), tracker: ProgressTracker::new(total_steps), problem: None }
    }

    /// Opening a source again means that it was rewritten, as Lightning's CSV is when it gains a column.
    pub fn open(&mut self, source: u8, path: &str) {
        let mut parts = path.rsplit('/');
        let name = parts.next().unwrap_or_default();
        let folder = parts.next().unwrap_or_default();
        let is_event_file = name.contains("tfevents");
        let format = if is_event_file {
            FileFormat::Events(events::EventParser::default())
        } else {
            FileFormat::Text(text::RowParser::default())
        };
        let stem = name.split(['.', '_', '-']).next().unwrap_or_default();
        let is_for_validation = is_validation(stem.as_bytes()) || (is_event_file && is_validation(folder.as_bytes()));
        let last_steps = self.sources.remove(&source).map(|source| source.last_steps).unwrap_or_default();
        let opened = MetricsSource {
            path: path.to_owned(),
            format,
            prefix: if is_for_validation { "val_" } else { "" },
            rows: 0,
            steps_before_rewrite: last_steps.clone(),
            last_steps,
        };
        self.sources.insert(source, opened);
    }

    pub fn feed(&mut self, source: u8, bytes: &[u8], time: Timestamp, sink: &mut impl Sink) {
        let Some(source) = self.sources.get_mut(&source) else { return };
        let rows = match &mut source.format {
            FileFormat::Text(parser) => parser.feed(bytes),
            FileFormat::Events(parser) => parser.feed(bytes),
        };
        for row in rows {
            match row {
                Ok(MetricsRow { values, time: own_time }) => {
                    source.add_row(&values, own_time.unwrap_or(time), &mut self.tracker, sink);
                }
                Err(problem) if self.problem.is_none() => self.problem = Some(format!("{}: {problem}", source.path)),
                Err(_) => {}
            }
        }
    }

    /// Reads the last line of each text file, if no newline has ended it.
    pub fn finish(&mut self, time: Timestamp, sink: &mut impl Sink) {
        let texts = self.sources.iter().filter(|(_, source)| matches!(source.format, FileFormat::Text(_)));
        for source in texts.map(|(&number, _)| number).collect::<Vec<_>>() {
            self.feed(source, b"\n", time, sink);
        }
    }

    pub fn progress(&self) -> Progress {
        self.tracker.progress()
    }

    pub fn step_rhythm(&self) -> Rhythm {
        self.tracker.advances.rhythm()
    }

    /// Whether a run that ended here would have ended well before its total.
    pub fn is_short(&self) -> bool {
        self.tracker.is_short()
    }

    pub fn problem(&self) -> Option<&str> {
        self.problem.as_deref()
    }
}

impl MetricsSource {
    fn add_row(
        &mut self,
        values: &[(String, f64)],
        time: Timestamp,
        tracker: &mut ProgressTracker,
        sink: &mut impl Sink,
    ) {
        let mut parsed = ParsedFrame::default();
        parsed.is_trusted = true;
        for (name, value) in values {
            let is_metric =
                matches!(role(&name.to_ascii_lowercase()), NameRole::Loss(_) | NameRole::Measure | NameRole::Other);
            parsed.add(&format!("{}{name}", if is_metric { self.prefix } else { "" }), *value);
        }
        self.rows += 1;
        // A file's own step numbers are kept as they are, since whatever writes such files counts through all epochs.
        #[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss)]
        let whole_epoch = parsed.epoch.filter(|epoch| !epoch.is_fractional).map(|epoch| epoch.value as u64);
        let step = parsed.step.map(|step| step.at).or(whole_epoch);
        let place = step.unwrap_or(self.rows);
        let mut is_new = parsed.metrics.is_empty();
        for metric in &parsed.metrics {
            let name = parsed.name(metric);
            if self.steps_before_rewrite.get(name).is_none_or(|&before| place > before) {
                is_new = true;
                sink(name, Point { step, time, value: trainyard_model::metrics::Number(metric.value) });
                if self.last_steps.len() < MAX_NAMES || self.last_steps.contains_key(name) {
                    self.last_steps.insert(name.to_owned(), place);
                }
            }
        }
        parsed.is_validation = !self.prefix.is_empty();
        if is_new {
            tracker.line(&parsed, time, &mut |_: &str, _: Point| {});
        }
    }
}
