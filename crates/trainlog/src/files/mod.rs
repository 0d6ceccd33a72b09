//! The metrics that a script writes itself: JSON lines, CSV and TensorBoard's event files.

mod events;
mod text;

pub use events::{event_file_header, scalar_event};

use std::collections::{BTreeMap, HashMap};

use trainyard_formats::series::Point;
use trainyard_model::Timestamp;
use trainyard_model::metrics::MAX_NAMES;
use trainyard_model::reading::Progress;

use crate::parse::Statement;
use crate::parse::names::{Role, is_validation, role};
use crate::tracker::Tracker;
use crate::{Rhythm, Sink};

/// One row or event: its named numbers, and its own time if it has one.
type Record = (Vec<(String, f64)>, Option<Timestamp>);

/// Reads all the files of one attempt.
pub struct FileReader {
    sources: BTreeMap<u8, Source>,
    tracker: Tracker,
    /// The first thing that had to be skipped.
    problem: Option<String>,
}

struct Source {
    path: String,
    format: Format,
    /// Validation often has a file or a folder of its own, with the same names in it.
    prefix: &'static str,
    rows: u64,
    /// The last step of each name, and the same as of the last time that the file was rewritten.
    reached: HashMap<String, u64>,
    had: HashMap<String, u64>,
}

enum Format {
    Text(text::Rows),
    Events(events::Events),
}

impl FileReader {
    pub fn new(total_steps: Option<u64>) -> Self {
        Self { sources: BTreeMap::new(), tracker: Tracker::new(total_steps), problem: None }
    }

    /// A source that is opened again has been rewritten, as Lightning's CSV is when it gains a column.
    pub fn open(&mut self, source: u8, path: &str) {
        let mut parts = path.rsplit('/');
        let (name, folder) = (parts.next().unwrap_or_default(), parts.next().unwrap_or_default());
        let format = if name.contains("tfevents") {
            Format::Events(events::Events::default())
        } else {
            Format::Text(text::Rows::default())
        };
        let stem = name.split(['.', '_', '-']).next().unwrap_or_default();
        let prefix = if is_validation(folder.as_bytes()) && matches!(format, Format::Events(_))
            || is_validation(stem.as_bytes())
        {
            "val_"
        } else {
            ""
        };
        let had = self.sources.remove(&source).map(|source| source.reached).unwrap_or_default();
        self.sources
            .insert(source, Source { path: path.to_owned(), format, prefix, rows: 0, reached: had.clone(), had });
    }

    pub fn feed(&mut self, source: u8, bytes: &[u8], time: Timestamp, sink: &mut impl Sink) {
        let Some(source) = self.sources.get_mut(&source) else { return };
        let records = match &mut source.format {
            Format::Text(rows) => rows.feed(bytes),
            Format::Events(events) => events.feed(bytes),
        };
        for record in records {
            match record {
                Ok((values, own_time)) => source.take(&values, own_time.unwrap_or(time), &mut self.tracker, sink),
                Err(problem) => drop(self.problem.get_or_insert_with(|| format!("{}: {problem}", source.path))),
            }
        }
    }

    /// Reads the last lines that no newline ended.
    pub fn finish(&mut self, time: Timestamp, sink: &mut impl Sink) {
        let texts = self.sources.iter().filter(|(_, source)| matches!(source.format, Format::Text(_)));
        for source in texts.map(|(&number, _)| number).collect::<Vec<_>>() {
            self.feed(source, b"\n", time, sink);
        }
    }

    pub fn progress(&self) -> Progress {
        self.tracker.progress()
    }

    pub fn step_rhythm(&self) -> Rhythm {
        (&self.tracker.advances).into()
    }

    pub fn is_short(&self) -> bool {
        self.tracker.is_short()
    }

    pub fn problem(&self) -> Option<&str> {
        self.problem.as_deref()
    }
}

impl Source {
    fn take(&mut self, values: &[(String, f64)], time: Timestamp, tracker: &mut Tracker, sink: &mut impl Sink) {
        let mut statement = Statement::default();
        statement.is_vouched_for = true;
        for (name, value) in values {
            let is_metric = matches!(role(&name.to_ascii_lowercase()), Role::Loss(_) | Role::Measure | Role::Other);
            statement.add(&format!("{}{name}", if is_metric { self.prefix } else { "" }), *value);
        }
        self.rows += 1;
        // A file's own numbering is kept as it is: its writers count through all epochs.
        #[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss)]
        let step = statement
            .step
            .map(|step| step.at)
            .or(statement.epoch.filter(|it| !it.is_fractional).map(|it| it.value as u64));
        let place = step.unwrap_or(self.rows);
        let mut is_news = statement.metrics.is_empty();
        for metric in &statement.metrics {
            let name = statement.name(metric);
            if self.had.get(name).is_none_or(|&had| place > had) {
                is_news = true;
                sink(name, Point { step, time, value: trainyard_model::metrics::Number(metric.value) });
                if self.reached.len() < MAX_NAMES || self.reached.contains_key(name) {
                    self.reached.insert(name.to_owned(), place);
                }
            }
        }
        statement.is_validation = !self.prefix.is_empty();
        if is_news {
            tracker.line(&statement, time, &mut |_: &str, _: Point| {});
        }
    }
}
