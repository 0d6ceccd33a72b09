mod settings;

use std::cmp::Ordering;
use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, BufWriter, Write};

use anyhow::{Result, bail, ensure};
use serde::Serialize;
use trainyard_model::api::{JobsQuery, MAX_PAGE, MetricsQuery};
use trainyard_model::job::StateName;
use trainyard_model::metrics::{Number, Series};
use trainyard_model::{JobId, Selector, spec};

use crate::connection::Connection;
use crate::exit::Usage;
use crate::output::{self, Cell, GOOD, PLAIN, Table, job};

const EXAMPLES: &str = "\
The best of a metric is its lowest if it is named like a loss or an error, and else its highest.

Examples:
  trainyard compare @sweep
  trainyard compare 10-33 --sort val_acc
  trainyard compare 12 15 --lowest drift --csv > runs.csv";

const MAX_JOBS: usize = 10_000;
/// Parts of names.
const LOWER_IS_BETTER: [&str; 20] = [
    "err",
    "error",
    "perplexity",
    "ppl",
    "mse",
    "mae",
    "rmse",
    "mape",
    "nll",
    "kl",
    "wer",
    "cer",
    "fid",
    "lpips",
    "bpb",
    "bpc",
    "cost",
    "time",
    "latency",
    "regret",
];

/// Set the parameters in which jobs differ beside the last and best of each metric
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Compare {
    /// Ids (12), ranges (10-33), or @NAME for the latest submit with that name
    #[arg(required = true)]
    jobs: Vec<Selector>,
    /// Put the best in this metric first, or order by this parameter [default: the validation loss, or the loss]
    #[arg(long, value_name = "METRIC")]
    sort: Option<String>,
    /// Take the lowest of this metric as its best; may be repeated
    #[arg(long, value_name = "METRIC")]
    lowest: Vec<String>,
    /// Take the highest of this metric as its best; may be repeated
    #[arg(long, value_name = "METRIC")]
    highest: Vec<String>,
    /// Print CSV
    #[arg(long, conflicts_with = "json")]
    csv: bool,
    /// Print an array of jobs as JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Run {
    id: JobId,
    name: String,
    state: StateName,
    params: spec::Table,
    metrics: BTreeMap<String, Score>,
}

#[derive(Clone, Copy, Serialize)]
struct Score {
    last: Number,
    /// Of the finite values.
    best: Option<Number>,
}

impl Compare {
    pub(super) async fn execute(self, daemon: &Connection) -> Result<()> {
        let mut runs = self.fetch(daemon).await?;
        let params = names(runs.iter().flat_map(|run| run.params.keys()));
        let mut metrics = names(runs.iter().flat_map(|run| run.metrics.keys()));
        // A script may log its learning rate, which is no result.
        metrics.retain(|name| !params.contains(name));
        let named = self.sort.iter().filter(|name| !params.contains(name)).chain(&self.lowest).chain(&self.highest);
        if let Some(unknown) = named.into_iter().find(|name| !metrics.contains(name)) {
            let known = output::joined(&metrics, ", ").unwrap_or_else(|| "none yet".to_owned());
            bail!(Usage(format!("none of these jobs has a metric {unknown:?}; they have {known}")));
        }

        let is_held_out = |name: &str| ["val", "eval", "test", "dev"].iter().any(|start| name.starts_with(start));
        metrics.sort_by_key(|name| (self.sort.as_ref() != Some(name), !name.contains("loss"), !is_held_out(name)));
        match self.sort.as_ref().or(metrics.first().filter(|name| name.contains("loss"))) {
            Some(metric) if !params.contains(metric) => runs.sort_by(|a, b| self.order(metric, a, b)),
            Some(param) => runs.sort_by(|a, b| by_value(a.params.get(param), b.params.get(param))),
            None => {}
        }
        match () {
            () if self.json => Ok(output::json(&runs)?),
            () if self.csv => Ok(csv(&runs, &params, &metrics)?),
            () => Ok(self.show(&runs, &params, &metrics)?),
        }
    }

    async fn fetch(&self, daemon: &Connection) -> Result<Vec<Run>> {
        let (mut query, mut jobs) =
            (JobsQuery { jobs: self.jobs.clone(), limit: Some(MAX_PAGE), ..JobsQuery::default() }, Vec::new());
        while jobs.is_empty() || query.after.is_some() {
            ensure!(
                jobs.len() < MAX_JOBS,
                Usage(format!("compare takes up to {MAX_JOBS} jobs; name a range of these"))
            );
            let page = daemon.call(async |client| client.jobs(&query).await).await?;
            ensure!(!page.items.is_empty(), Usage("no job matches".to_owned()));
            query.after = page.next;
            jobs.extend(page.items);
        }
        let (mut runs, summary) = (Vec::new(), MetricsQuery { name: None, points: Some(0) });
        for (params, job) in settings::differing(&jobs).into_iter().zip(jobs) {
            let all = match job.attempt {
                0 => Vec::new(),
                _ => daemon.call(async |client| client.metrics(job.id, &summary).await).await?.items,
            };
            let score = |Series { name, last, min, max, .. }| {
                let best = if self.is_lower_better(&name) { min } else { max };
                (name, Score { last, best: best.map(Number) })
            };
            runs.push(Run {
                id: job.id,
                name: job.name,
                state: job.state,
                params,
                metrics: all.into_iter().map(score).collect(),
            });
        }
        Ok(runs)
    }

    fn is_lower_better(&self, metric: &String) -> bool {
        let name = metric.to_lowercase();
        let by_name = name.contains("loss")
            || name.split(|c: char| !c.is_alphabetic()).any(|part| LOWER_IS_BETTER.contains(&part));
        self.lowest.contains(metric) || (by_name && !self.highest.contains(metric))
    }

    /// The best first, and last those that have diverged or have no value.
    fn order(&self, metric: &String, a: &Run, b: &Run) -> Ordering {
        let sign = if self.is_lower_better(metric) { 1.0 } else { -1.0 };
        let key = |run: &Run| {
            run.metrics
                .get(metric)
                .filter(|score| score.last.0.is_finite())
                .and_then(|score| score.best)
                .map_or(f64::INFINITY, |best| sign * best.0)
        };
        key(a).total_cmp(&key(b))
    }

    fn show(&self, runs: &[Run], params: &[String], metrics: &[String]) -> io::Result<()> {
        let winner =
            |metric| runs.iter().min_by(|a, b| self.order(metric, a, b)).filter(|_| runs.len() > 1).map(|run| run.id);
        let winners: Vec<_> = metrics.iter().map(winner).collect();
        let has_names = runs.iter().any(|run| run.name != runs[0].name);
        let row = |run: &Run| {
            let mut cells = vec![run.id.into(), if has_names { &run.name } else { "" }.into(), job::state(run.state)];
            cells.extend(params.iter().map(|name| Cell::from(run.params.get(name).map_or("-", String::as_str))));
            for (metric, winner) in metrics.iter().zip(&winners) {
                let [last, best] = values(run, metric).map(|value| value.map_or("-".to_owned(), |it| it.to_string()));
                cells.extend([last.into(), Cell::styled(best, if *winner == Some(run.id) { GOOD } else { PLAIN })]);
            }
            cells
        };
        let scores: Vec<_> = metrics.iter().flat_map(|name| [name.as_str(), "best"]).collect();
        let headings = [vec!["ID", "NAME", "STATE"], params.iter().map(String::as_str).collect(), scores].concat();
        let elastic: Vec<_> =
            headings[1..3 + params.len()].iter().filter(|it| **it != "STATE").map(|&it| (it, 1)).collect();
        let mut table =
            Table { headings: &headings, elastic: &elastic, rows: runs.iter().map(row).collect::<Vec<Vec<Cell>>>() };

        let (room, mut left_out) = (output::terminal_size().map_or(usize::MAX, |(columns, _)| columns), 0);
        while left_out + 1 < metrics.len() && table.width() > room {
            left_out += 1;
            table.headings = &headings[..headings.len() - 2 * left_out];
        }
        table.print()?;
        if let Some(names) = output::joined(&metrics[metrics.len() - left_out..], ", ") {
            output::remark(&format!("no room for {names}; --sort brings one forward, and --csv has all"));
        } else if metrics.is_empty() {
            output::remark("no metric has been read from these jobs; --metric and --metrics-from tell where to look");
        }
        Ok(())
    }
}

/// Each once, in order.
fn names<'a>(all: impl Iterator<Item = &'a String>) -> Vec<String> {
    all.collect::<BTreeSet<_>>().into_iter().cloned().collect()
}

fn values(run: &Run, metric: &str) -> [Option<Number>; 2] {
    run.metrics.get(metric).map_or([None; 2], |score| [Some(score.last), score.best])
}

/// Numbers by their size, and before any text.
fn by_value(a: Option<&String>, b: Option<&String>) -> Ordering {
    let number = |value: Option<&String>| value.and_then(|text| text.parse().ok()).unwrap_or(f64::INFINITY);
    number(a).total_cmp(&number(b)).then(a.cmp(&b))
}

fn csv(runs: &[Run], params: &[String], metrics: &[String]) -> io::Result<()> {
    let mut out = BufWriter::new(io::stdout());
    let mut write = |fields: Vec<String>| {
        writeln!(out, "{}", fields.iter().map(|it| output::csv_text(it)).collect::<Vec<_>>().join(","))
    };
    let scores = metrics.iter().flat_map(|name| [format!("{name}_last"), format!("{name}_best")]);
    write(["id", "name", "state"].map(String::from).into_iter().chain(params.iter().cloned()).chain(scores).collect())?;
    for run in runs {
        let exact = |value: Option<Number>| {
            value.map(|it| serde_json::json!(it).to_string().replace('"', "")).unwrap_or_default()
        };
        let params = params.iter().map(|name| run.params.get(name).cloned().unwrap_or_default());
        let scores = metrics.iter().flat_map(|metric| values(run, metric).map(exact));
        write(
            [run.id.to_string(), run.name.clone(), run.state.to_string()]
                .into_iter()
                .chain(params)
                .chain(scores)
                .collect(),
        )?;
    }
    out.flush()
}
