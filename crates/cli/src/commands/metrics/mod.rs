//! `metrics`: charts, plots and exports of the metrics of jobs.

mod curve;
mod export;
mod plot;
mod svg;

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Result, ensure};
use trainyard_model::api::MetricsQuery;
use trainyard_model::metrics::{MAX_NAMES, Number, Series, find_name};
use trainyard_model::{JobId, Selector, joined};
use trainyard_sdk::Connection;

use super::compare::RankFlags;
use crate::exit::UsageError;
use crate::output::{self, Cell, TextTable, chart};

const EXAMPLES: &str = "\
Without names, it draws the losses and lists every metric. A plot then has the metric that ranks the jobs, and the loss.

Examples:
  trainyard metrics 12
  trainyard metrics 12 lr val_acc
  trainyard metrics @train --csv > curves.csv
  trainyard metrics 12 15 --plot both.svg
  trainyard metrics @sweep val_loss val_acc --mean-over seed --plot curves.svg";

/// Without names, at most this many losses are drawn.
const MAX_DEFAULT_CHARTS: usize = 2;
const CHART_ROWS: usize = 10;
const MAX_JOBS: usize = 10_000;
/// Enough points of a series to see whether it has steps.
const PROBED_POINTS: u32 = 8;

/// Chart the metrics of jobs, plot them into a file, or export them
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
#[command(mut_group("RankFlags", |group| group.requires("plot")))]
pub(crate) struct MetricsArgs {
    /// Ids (12), ranges (10-33), @NAME for the latest submit with that name, best@NAME, or tag:K=V
    jobs: Selector,
    /// Only these metrics. More jobs may stand before them
    names: Vec<String>,
    /// Print every point as CSV: metric, attempt, step, time, value. With several jobs, the job comes first
    #[arg(long, conflicts_with_all = ["json", "plot"])]
    csv: bool,
    /// Print every point as JSON: an array of points under each name. With several jobs, those stand under each id
    #[arg(long, conflicts_with = "plot")]
    json: bool,
    /// Draw the curves of all the jobs into this file
    #[arg(long, value_name = "FILE.svg", value_parser = svg_file)]
    plot: Option<PathBuf>,
    #[command(flatten, next_help_heading = "With --plot")]
    rank: RankFlags,
}

fn svg_file(text: &str) -> Result<PathBuf, &'static str> {
    let is_svg = |file: &PathBuf| file.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("svg"));
    Some(text.into()).filter(is_svg).ok_or("a plot is SVG, so its name has to end in .svg")
}

impl MetricsArgs {
    pub(super) async fn execute(self, connection: &Connection) -> Result<()> {
        let mut selectors = vec![self.jobs];
        selectors.extend(self.names.iter().map_while(|word| word.parse().ok()));
        let names = &self.names[selectors.len() - 1..];
        if let Some(file) = &self.plot {
            return plot::write(connection, &self.rank.request(selectors, Vec::new()), names, file).await;
        }

        // The form of an export must not depend on how many jobs a range or a tag happens to match.
        let is_list = selectors.len() > 1 || matches!(selectors[0], Selector::Range(..) | Selector::Tag(..));
        let ids = connection.job_ids(selectors).await?;
        ensure!(
            ids.len() <= MAX_JOBS,
            UsageError(format!("metrics takes up to {MAX_JOBS} jobs; name a range of these"))
        );
        let mut jobs = JobMetrics::fetch(connection, ids).await?;
        JobMetrics::check_names(&jobs, names)?;
        for job in jobs.iter_mut().filter(|_| !names.is_empty()) {
            let wanted: Vec<_> = names.iter().filter_map(|name| Some(job.metric_like(name)?.name.clone())).collect();
            job.metrics.retain(|metric| wanted.contains(&metric.name));
        }
        if jobs.iter().all(|job| job.metrics.is_empty()) {
            let whose = if let [job] = &jobs[..] { format!("job {}", job.id) } else { "these jobs".to_owned() };
            output::remark(&format!(
                "no metric has been read from {whose}; --metric and --metrics-from tell where to look"
            ));
        }
        let by_job = is_list || jobs.len() > 1;
        if self.csv {
            export::csv(connection, &jobs, by_job).await
        } else if self.json {
            export::json(connection, &jobs, by_job).await
        } else {
            show_each(connection, &jobs, names.is_empty()).await
        }
    }
}

/// Which metrics a job has.
struct JobMetrics {
    id: JobId,
    metrics: Vec<Metric>,
}

struct Metric {
    name: String,
    has_steps: bool,
}

impl JobMetrics {
    async fn fetch(connection: &Connection, ids: Vec<JobId>) -> Result<Vec<Self>> {
        let mut jobs = Vec::new();
        for id in ids {
            let metric =
                |Series { name, points, .. }| Metric { name, has_steps: points.iter().any(|it| it.step.is_some()) };
            let metrics = thinned_series(connection, id, PROBED_POINTS).await?.into_iter().map(metric).collect();
            jobs.push(Self { id, metrics });
        }
        Ok(jobs)
    }

    /// Fails for a name that none of the jobs has.
    fn check_names(jobs: &[Self], names: &[String]) -> Result<(), UsageError> {
        let known: BTreeSet<_> = jobs.iter().flat_map(|job| &job.metrics).map(|metric| &metric.name).collect();
        let Some(name) = names.iter().find(|name| jobs.iter().all(|job| job.metric_like(name).is_none())) else {
            return Ok(());
        };
        let known = joined(known.into_iter().take(MAX_NAMES), ", ").unwrap_or_else(|| "none".to_owned());
        Err(UsageError(match jobs {
            [job] => format!("job {} has no metric {name:?}; it has {known}", job.id),
            _ => format!("none of these jobs has a metric {name:?}; they have {known}"),
        }))
    }

    /// One job may have `val_acc` from its log, and another `val/acc` from a file.
    fn metric_like(&self, name: &str) -> Option<&Metric> {
        let found = find_name(name, self.metrics.iter().map(|metric| metric.name.as_str()))?;
        self.metrics.iter().find(|metric| metric.name == found)
    }
}

async fn thinned_series(connection: &Connection, job: JobId, points: u32) -> Result<Vec<Series>> {
    let query = MetricsQuery { points: Some(points), ..MetricsQuery::default() };
    Ok(connection.call(async |client| client.metrics(job, &query).await).await?.items)
}

async fn show_each(connection: &Connection, jobs: &[JobMetrics], only_losses: bool) -> Result<()> {
    let columns = output::terminal_size().map_or(80, |(columns, _)| columns.min(120));
    for (at, job) in jobs.iter().filter(|job| !job.metrics.is_empty()).enumerate() {
        if jobs.len() > 1 {
            writeln!(io::stdout(), "{}job {}", if at > 0 { "\n" } else { "" }, job.id)?;
        }
        let mut all = thinned_series(connection, job.id, u32::try_from(4 * columns)?).await?;
        all.retain(|series| job.metrics.iter().any(|metric| metric.name == series.name));
        show(&all, only_losses, columns)?;
    }
    Ok(())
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
