//! `read`: what would be read from a saved log or metrics file.

use std::io::{self, BufWriter, IsTerminal, Write};
use std::path::PathBuf;

use anyhow::Result;
use trainyard_phrases::ProgressPhrases;
use trainyard_sdk::Environment;
use trainyard_sdk::read::{FileKind, Metric, ReadRequest, Reading};

use super::key_value;
use crate::output::{self, BAD, Cell, DIM, NOTABLE, TextTable, listed};

const EXAMPLES: &str = "\
It needs no daemon, and queues nothing.

Examples:
  trainyard read slurm-4711.out
  trainyard read train.log --exit-code 137
  trainyard read train.log --metric 'bleu=BLEU score ([0-9.]+)' --json
  trainyard logs 12 --raw | trainyard read -";

/// Show the progress, metrics and cause of failure that would be read from a log
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct ReadArgs {
    /// A log or a metrics file, or - for standard input
    file: PathBuf,
    /// The code with which the run has exited [default: give a cause only if the log names one]
    #[arg(long, value_name = "N")]
    exit_code: Option<u8>,
    /// The training's length, which tells its bar from others
    #[arg(long, value_name = "N")]
    total_steps: Option<u64>,
    /// Read a number from the log: the regex's first group; may be repeated
    #[arg(long, value_name = "NAME=REGEX", value_parser = key_value)]
    metric: Vec<(String, String)>,
    /// What the file is [default: metrics for CSV, TSV, JSON lines and event files, and else log]
    #[arg(long = "as", value_name = "KIND")]
    kind: Option<KindFlag>,
    /// Print JSON, with every point
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum KindFlag {
    Log,
    Metrics,
}

impl ReadArgs {
    pub(super) fn execute(self) -> Result<()> {
        let request = ReadRequest {
            kind: self.kind.map(|kind| match kind {
                KindFlag::Log => FileKind::Log,
                KindFlag::Metrics => FileKind::Metrics,
            }),
            exit_code: self.exit_code,
            total_steps: self.total_steps,
            metric: self.metric.into_iter().collect(),
            keeps_points: self.json,
        };
        let environment = Environment::of_process();
        let reading = if self.file.as_os_str() == "-" {
            if io::stdin().is_terminal() {
                output::remark("paste the log, and end it with Ctrl-D");
            }
            request.read_stream(io::stdin().lock(), "standard input", &environment)?
        } else {
            request.read_file(&self.file, &environment)?
        };
        Ok(if self.json { json(&reading) } else { show(&reading) }?)
    }
}

/// The JSON is written as it is made, since a series may have millions of points.
fn json(reading: &Reading) -> io::Result<()> {
    let mut out = BufWriter::new(io::stdout().lock());
    serde_json::to_writer_pretty(&mut out, reading)?;
    writeln!(out)?;
    out.flush()
}

fn show(reading: &Reading) -> io::Result<()> {
    output::fields(&fields(reading))?;
    if reading.metrics.is_empty() {
        output::remark(match reading.read_as {
            FileKind::Log => "no metric was read; --metric tells where to look, and --as metrics reads CSV",
            FileKind::Metrics => "no metric was read from this metrics file; --as log reads it as a job's output",
        });
        return Ok(());
    }
    let step = |step: Option<u64>| Cell::from(step.map_or("-".to_owned(), |step| step.to_string()));
    let row = |(name, metric): (&String, &Metric)| {
        [name.into(), metric.count.into(), step(metric.first_step), step(metric.last_step), metric.last.into()]
    };
    writeln!(io::stdout())?;
    TextTable {
        headings: &["METRIC", "POINTS", "FIRST STEP", "LAST STEP", "LAST"],
        elastic: &[("METRIC", 1)],
        rows: reading.metrics.iter().map(row).collect(),
    }
    .print()
}

fn fields(Reading { progress, warnings, failure, .. }: &Reading) -> Vec<(&'static str, Cell)> {
    let percent = progress.percent().map(|percent| format!("{percent}% done"));
    let line = output::joined(progress.line().into_iter().chain(percent), ", ");
    let mut fields = vec![("progress", line.map_or_else(|| Cell::styled("unknown", DIM), Cell::from))];
    fields.extend(warnings.iter().map(|warning| ("warning", Cell::styled(&warning.summary, NOTABLE))));
    if let Some(failure) = failure {
        fields.push(("failure", Cell::styled(&failure.summary, BAD)));
        fields.push(("kind", Cell::from(&failure.kind)));
        fields.extend(failure.remedy.iter().map(|remedy| ("try", remedy.into())));
        fields.extend(listed("log", failure.log.iter().map(|line| Cell::styled(line.replace('\t', " "), DIM))));
    }
    fields
}
