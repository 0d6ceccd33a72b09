//! The metrics that a script writes itself: JSON lines, CSV and TensorBoard's event files.

mod conventions;
mod copies;
mod events;
mod passes;
mod row;
mod text;

pub use events::{event_file_header, scalar_event};

use std::collections::{BTreeMap, HashMap};

use trainyard_formats::series::Point;
use trainyard_model::Timestamp;
use trainyard_model::metrics::{MAX_NAMES, Number};
use trainyard_model::reading::Progress;

use self::conventions::Convention;
use self::copies::{CopyFilter, RowPlace, RowWriter};
use self::passes::Passes;
use self::row::{MetricsRow, NamedValues};
use crate::formats::{Meaning, Metric, Phase, mix};
use crate::interpreter::Interpreter;
use crate::run::{Origin, Run};
use crate::sink::Sink;
use crate::timing::Rhythm;

/// The fields by which ranks that share a file sign their rows.
const RANK_NAMES: [&str; 3] = ["rank", "global_rank", "local_rank"];
/// The fields that tell apart several runs in one file.
const RUN_NAMES: [&str; 4] = ["run", "fold", "trial", "stage"];

/// Reads all the metrics files of one attempt. Each is known by a number.
pub struct FileReader {
    sources: BTreeMap<u8, MetricsSource>,
    interpreter: Interpreter,
    copies: CopyFilter,
    /// The last `total_steps` in any row.
    stated_total: Option<f64>,
    /// The first thing that had to be skipped, for a warning.
    problem: Option<String>,
}

struct MetricsSource {
    path: String,
    format: FileFormat,
    convention: Convention,
    writer: RowWriter,
    /// Set for a file of an evaluation's metrics. These often have a file or folder of their own, and the training's names.
    phase: Option<Phase>,
    rows: u64,
    passes: Passes,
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
        let interpreter = Interpreter::new(Run::new(total_steps));
        Self { sources: BTreeMap::new(), interpreter, copies: CopyFilter::default(), stated_total: None, problem: None }
    }

    /// Opening a source again means that it was rewritten, as Lightning's CSV is when it gains a column.
    pub fn open(&mut self, source: u8, path: &str) {
        let (parent, name) = path.rsplit_once('/').unwrap_or(("", path));
        let folder = parent.rsplit('/').next().unwrap_or_default();
        let is_event_file = name.contains("tfevents");
        let format = if is_event_file {
            FileFormat::Events(events::EventParser::default())
        } else {
            FileFormat::Text(text::RowParser::default())
        };
        let stem = name.split(['.', '_', '-']).next().unwrap_or_default();
        let phase = evaluation_named(stem).or(evaluation_named(folder).filter(|_| is_event_file));
        let last_steps = self.sources.remove(&source).map(|source| source.last_steps).unwrap_or_default();
        let convention = Convention::of_file(folder, name);
        // An event file is named after its host and process, and mmengine writes its rows to two files.
        let is_named_freely = is_event_file || matches!(convention, Convention::Mmengine { .. });
        let run = copies::run_of(parent, if is_named_freely { "" } else { name });
        let opened = MetricsSource {
            path: path.to_owned(),
            format,
            convention,
            writer: RowWriter { source, is_event_file, rank: None, run },
            phase,
            rows: 0,
            passes: Passes::default(),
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
                Ok(MetricsRow { mut values, phase, time: own_time }) => {
                    source.convention.apply(&mut values);
                    // A total holds for the later rows too.
                    if let Some(&(_, total)) = values.iter().find(|(name, _)| name == "total_steps") {
                        self.stated_total = Some(total);
                    } else if values.first().is_some_and(|(name, _)| name == "step") {
                        values.extend(self.stated_total.map(|total| ("total_steps".to_owned(), total)));
                    }
                    source.add_prefix(&mut values, phase);
                    source.add_row(values, own_time.unwrap_or(time), &mut self.interpreter, &mut self.copies, sink);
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

    pub(crate) fn run(&self) -> &Run {
        &self.interpreter.run
    }

    pub fn progress(&self) -> Progress {
        self.interpreter.run.progress()
    }

    /// The step that a row at the end of the run would have. The log may have given the number of epochs.
    pub fn length(&self, total_epochs: Option<u64>) -> Option<u64> {
        self.interpreter.run.length(total_epochs)
    }

    pub fn step_rhythm(&self) -> Rhythm {
        self.interpreter.run.step_rhythm()
    }

    /// Whether a run that ended here would have ended well before its total.
    pub fn is_short(&self) -> bool {
        self.interpreter.run.is_short()
    }

    pub fn problem(&self) -> Option<&str> {
        self.problem.as_deref()
    }
}

impl MetricsSource {
    /// Removes the fields that say who has written a row.
    fn take_writer(&self, values: &mut NamedValues) -> RowWriter {
        let mut writer = self.writer;
        values.retain(|(name, value)| {
            let signature = &value.to_le_bytes();
            if RANK_NAMES.contains(&name.as_str()) {
                writer.rank = Some(mix(writer.rank.unwrap_or(0), signature));
            } else if RUN_NAMES.contains(&name.as_str()) {
                writer.run = mix(writer.run, signature);
            } else {
                return true;
            }
            false
        });
        writer
    }

    /// Keeps the names of an evaluation apart from the training's. `phase` is what the row itself says.
    fn add_prefix(&self, values: &mut NamedValues, phase: Option<Phase>) {
        let prefix = phase.or(self.phase).map_or("", Phase::prefix);
        for (name, _) in values.iter_mut().filter(|(name, _)| !prefix.is_empty() && takes_prefix(name)) {
            name.insert_str(0, prefix);
        }
    }

    fn add_row(
        &mut self,
        mut values: NamedValues,
        time: Timestamp,
        interpreter: &mut Interpreter,
        copies: &mut CopyFilter,
        sink: &mut impl Sink,
    ) {
        let writer = self.take_writer(&mut values);
        let (report, run) = interpreter.name_values(&values);
        self.rows += 1;
        let own_step = report.step().map(|step| step.count.at);
        let epoch = report.epoch().and_then(|epoch| epoch.figure.as_count());
        let row_place = own_step.or(epoch).map(|step| RowPlace { step, epoch, is_by_epoch: own_step.is_none() });
        // The trainers that are known count through all epochs.
        let step = match (own_step.zip(epoch), &self.convention) {
            (Some((step, epoch)), Convention::Plain) => Some(self.passes.position(writer.run, epoch, step)),
            _ => own_step.or(epoch),
        };
        let place = step.unwrap_or(self.rows);
        let mut is_new = report.metrics().next().is_none();
        for Metric { name, value, .. } in report.metrics() {
            let is_repeat = self.steps_before_rewrite.get(name).is_some_and(|&before| place <= before);
            if !is_repeat && row_place.is_none_or(|place| copies.admit(name, writer, place)) {
                is_new = true;
                sink(name, Point { step, time, value: Number(value) });
                if self.last_steps.len() < MAX_NAMES || self.last_steps.contains_key(name) {
                    self.last_steps.insert(name.to_owned(), place);
                }
            }
        }
        if is_new {
            run.read_report(&report, Origin::at(time), &mut |_: &str, _: Point| {});
        }
    }
}

fn evaluation_named(word: &str) -> Option<Phase> {
    Phase::of_word(word).filter(|_| !Meaning::of(word).contains(Meaning::TRAIN))
}

/// Counters, and names that say their phase, are the same in a file of validation metrics.
fn takes_prefix(name: &str) -> bool {
    let meaning = Meaning::of(name);
    meaning.intersects(Meaning::RESULT | Meaning::UNKNOWN) && !meaning.intersects(Meaning::EVALUATION)
}
