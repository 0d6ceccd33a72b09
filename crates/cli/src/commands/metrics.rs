//! `metrics`: charts and exports of a job's metrics.

use std::io::{self, BufWriter, Write};

use anyhow::Result;
use trainyard_model::api::MetricsQuery;
use trainyard_model::metrics::{Number, Sample, Series};
use trainyard_model::{JobId, Selector};
use trainyard_sdk::Connection;

use crate::exit::UsageError;
use crate::output::{self, Cell, TextTable, chart};

const EXAMPLES: &str = "\
Without names, it draws the losses and lists every metric.

Examples:
  trainyard metrics 12
  trainyard metrics 12 lr val_acc
  trainyard metrics @train --csv > curves.csv";

/// Without names, at most this many losses are drawn.
const MAX_DEFAULT_CHARTS: usize = 2;
const CHART_ROWS: usize = 10;

/// Chart a job's metrics, or export them
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct MetricsArgs {
    /// An id (12), @NAME for the latest submit with that name, best@NAME, or tag:K=V
    job: Selector,
    /// Only these metrics
    names: Vec<String>,
    /// Print every point as CSV: metric, attempt, step, time, value
    #[arg(long, conflicts_with = "json")]
    csv: bool,
    /// Print every point as JSON: an array of points under each name
    #[arg(long)]
    json: bool,
}

impl MetricsArgs {
    pub(super) async fn execute(self, connection: &Connection) -> Result<()> {
        let job = connection.one_job(&self.job).await?.id;
        let columns = output::terminal_size().map_or(80, |(columns, _)| columns.min(120));
        let points = if self.csv || self.json { 0 } else { u32::try_from(4 * columns)? };
        let query = MetricsQuery { name: None, points: Some(points), ..MetricsQuery::default() };
        let mut all = connection.call(async |client| client.metrics(job, &query).await).await?.items;

        if let Some(name) = self.names.iter().find(|name| all.iter().all(|series| series.name != **name)) {
            let known: Vec<_> = all.iter().map(|series| series.name.as_str()).collect();
            let known = if known.is_empty() { "none".to_owned() } else { known.join(", ") };
            return Err(UsageError(format!("job {job} has no metric {name:?}; it has {known}")).into());
        }
        all.retain(|series| self.names.is_empty() || self.names.contains(&series.name));
        if all.is_empty() {
            output::remark(&format!(
                "no metric has been read from job {job}; --metric and --metrics-from tell where to look"
            ));
        }
        if self.csv {
            csv(connection, job, &all).await?;
        } else if self.json {
            json(connection, job, &all).await?;
        } else if !all.is_empty() {
            show(&all, self.names.is_empty(), columns)?;
        }
        Ok(())
    }
}

fn show(all: &[Series], only_losses: bool, columns: usize) -> io::Result<()> {
    let mut drawn: Vec<_> = all.iter().filter(|series| series.count > 1 && series.min.is_some()).collect();
    if only_losses {
        let losses = drawn.iter().filter(|series| series.name.contains("loss")).count();
        drawn.sort_by_key(|series| (!series.name.contains("loss"), series.name.len()));
        drawn.truncate(losses.clamp(1, MAX_DEFAULT_CHARTS));
    }
    for series in drawn {
        writeln!(
            io::stdout(),
            "{}\n{}\n",
            output::escape_controls(&series.name),
            chart::draw(series, columns, CHART_ROWS).join("\n")
        )?;
    }
    let number = |value: Option<f64>| Cell::from(value.map(|value| Number(value).to_string()).unwrap_or_default());
    let row = |it: &Series| [it.name.as_str().into(), it.last.into(), number(it.min), number(it.max), it.count.into()];
    TextTable {
        headings: &["METRIC", "LAST", "MIN", "MAX", "POINTS"],
        elastic: &[("METRIC", 1)],
        rows: all.iter().map(row).collect(),
    }
    .print()
}

async fn csv(connection: &Connection, job: JobId, all: &[Series]) -> Result<()> {
    let mut out = BufWriter::new(io::stdout());
    writeln!(out, "metric,attempt,step,time,value")?;
    for series in all {
        let name = output::csv_text(&series.name);
        connection
            .for_each_point(job, &series.name, |Sample { attempt, step, time, value }| {
                let step = step.map(|step| step.to_string()).unwrap_or_default();
                writeln!(out, "{name},{attempt},{step},{time},{}", serde_json::to_string(&value)?.trim_matches('"'))
            })
            .await?;
    }
    Ok(out.flush()?)
}

/// The JSON is written as it arrives, since a series may have millions of points.
async fn json(connection: &Connection, job: JobId, all: &[Series]) -> Result<()> {
    let mut out = BufWriter::new(io::stdout());
    write!(out, "{{")?;
    for (at, series) in all.iter().enumerate() {
        write!(out, "{}\n  {}: [", if at > 0 { "," } else { "" }, serde_json::to_string(&series.name)?)?;
        let mut comma = "";
        connection
            .for_each_point(job, &series.name, |point| {
                write!(out, "{}\n    {}", std::mem::replace(&mut comma, ","), serde_json::to_string(&point)?)
            })
            .await?;
        write!(out, "\n  ]")?;
    }
    writeln!(out, "\n}}")?;
    Ok(out.flush()?)
}
