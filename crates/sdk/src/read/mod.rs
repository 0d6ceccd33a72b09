//! Reading a saved log or metrics file as an agent reads a job's, with no daemon.

mod input;
mod metrics;

use std::collections::BTreeMap;
use std::io::Read;
use std::path::Path;
use std::time::SystemTime;

pub use input::FileKind;
use input::Input;
use metrics::Metrics;
pub use metrics::{Metric, MetricPoint};
use serde::Serialize;
use trainyard_model::job::{Exit, ExitStatus, Failure};
use trainyard_model::reading::Progress;
use trainyard_model::redact::Redactor;
use trainyard_model::spec::{Draft, FieldErrors, Table, metric_pattern};
use trainyard_model::{Duration, FailureKind, Timestamp, Warning, WarningKind};
use trainyard_trainlog::{FileReader, Hints, LogReader};

use crate::{Environment, Error, Result};

#[derive(Clone, Debug, Default)]
pub struct ReadRequest {
    /// Without this, the file's name and first bytes decide.
    pub kind: Option<FileKind>,
    /// How the run has ended, if that is known.
    pub exit_code: Option<u8>,
    /// This and `metric` are the job keys of the same names.
    pub total_steps: Option<u64>,
    pub metric: Table,
    /// Whether every point is kept. Otherwise the memory does not grow with the file.
    pub keeps_points: bool,
}

/// What has been read from a file. It holds no secret that a job's summaries would hide.
#[derive(Clone, Debug, Serialize)]
pub struct Reading {
    pub read_as: FileKind,
    /// A saved file has no times, so the time left is unknown.
    pub progress: Progress,
    pub warnings: Vec<Warning>,
    pub failure: Option<Failure>,
    pub metrics: BTreeMap<String, Metric>,
}

/// What one of the two readers has found, besides the points.
struct Findings {
    progress: Progress,
    is_short: bool,
    skipped: Option<String>,
    failure: Option<Failure>,
}

impl ReadRequest {
    pub fn read_file(&self, path: &Path, environment: &Environment) -> Result<Reading> {
        let hints = self.hints(environment)?;
        self.read(Input::open(path, environment)?, hints)
    }

    /// `name` stands for the stream in messages.
    pub fn read_stream(&self, stream: impl Read, name: &str, environment: &Environment) -> Result<Reading> {
        let hints = self.hints(environment)?;
        self.read(Input::of_stream(stream, name)?, hints)
    }

    /// Checks the job keys as a submit does. The secrets are those that a job would inherit from `environment`.
    fn hints(&self, environment: &Environment) -> Result<Hints> {
        let mut errors = FieldErrors::default();
        Draft { total_steps: self.total_steps, metric: self.metric.clone(), ..Draft::default() }.check(&mut errors);
        errors.or(())?;
        let compile =
            |(name, pattern): (&String, &String)| Ok((name.clone(), metric_pattern(pattern).map_err(Error::Usage)?));
        Ok(Hints {
            total_steps: self.total_steps,
            patterns: self.metric.iter().map(compile).collect::<Result<_>>()?,
            redactor: Redactor::of_variables(&environment.table()),
        })
    }

    fn read(&self, input: Input<impl Read>, hints: Hints) -> Result<Reading> {
        let read_as = self.kind.unwrap_or_else(|| input.kind());
        let redactor = hints.redactor.clone();
        let mut metrics = Metrics::new(redactor.clone(), self.keeps_points);
        let Findings { mut progress, is_short, skipped, failure } = match read_as {
            FileKind::Log => self.read_log(input, hints, &mut metrics)?,
            FileKind::Metrics => self.read_metrics(input, &mut metrics)?,
        };
        progress.eta_s = None;
        if read_as == FileKind::Metrics {
            progress.loss = metrics.last_of("loss").or(progress.loss);
        }

        let mut warnings = Vec::new();
        if let Some(loss) = progress.loss.filter(|loss| !loss.0.is_finite()) {
            warnings.push(Warning::new(WarningKind::LossNotFinite, format!("the loss is {loss}")));
        }
        if let Some(problem) = skipped {
            warnings.push(Warning::new(WarningKind::BadMetrics, format!("skipped part of {problem}")));
        }
        warnings.extend(metrics.warning());
        if is_short && self.exit_code == Some(0) {
            warnings.push(Warning::new(WarningKind::EndedEarly, format!("it exited 0 at {}", progress.place())));
        }
        let warnings = warnings.into_iter().map(|warning| redactor.redact(warning).into_inner()).collect();
        Ok(Reading { read_as, progress, warnings, failure, metrics: metrics.by_name() })
    }

    fn read_log(&self, input: Input<impl Read>, hints: Hints, metrics: &mut Metrics) -> Result<Findings> {
        let now = SystemTime::now().into();
        let mut reader = LogReader::new(hints);
        let mut sink = metrics.sink();
        input.for_each_chunk(|bytes| reader.feed(bytes, now, &mut sink))?;
        reader.finish(&mut sink);
        let failure = match self.exit_code {
            Some(0) => None,
            Some(code) => Some(reader.explain(&exit_with(code, now))),
            // A cause of this kind only repeats the exit code and the last line, which any log has.
            None => Some(reader.explain(&exit_with(1, now))).filter(|failure| failure.kind != FailureKind::Exit),
        };
        Ok(Findings { progress: reader.progress(), is_short: reader.is_short(), skipped: None, failure })
    }

    fn read_metrics(&self, input: Input<impl Read>, metrics: &mut Metrics) -> Result<Findings> {
        if !self.metric.is_empty() {
            return Err(Error::usage("--metric searches a log, and this is read as a metrics file; add --as log"));
        }
        let now = SystemTime::now().into();
        let mut reader = FileReader::new(self.total_steps);
        let mut sink = metrics.sink();
        reader.open(0, &input.metrics_path());
        input.for_each_chunk(|bytes| reader.feed(0, bytes, now, &mut sink))?;
        reader.finish(now, &mut sink);
        let skipped = reader.problem().map(str::to_owned);
        Ok(Findings { progress: reader.progress(), is_short: reader.is_short(), skipped, failure: None })
    }
}

fn exit_with(code: u8, now: Timestamp) -> Exit {
    Exit::new(ExitStatus::Code(code.into()), now, Duration::ZERO)
}
