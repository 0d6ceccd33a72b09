//! `compare`: the parameters and metrics of several jobs, side by side.

use std::io::{self, BufWriter, Write};

use anyhow::Result;
use trainyard_client::ComparedJobs;
use trainyard_model::Selector;
use trainyard_model::api::{CompareRequest, ComparedJob, Comparison};
use trainyard_model::metrics::Number;
use trainyard_sdk::Connection;

use crate::output::{self, Cell, GOOD, JsonArray, PART_SIZE, PLAIN, TextTable, job};

const EXAMPLES: &str = "\
The best of a metric is its lowest if it is named like a loss or an error, and its highest if like an accuracy, a score
or a reward. Any other metric has no best, unless --lowest or --highest names it.

Examples:
  trainyard compare @sweep
  trainyard compare 10-33 --sort val_acc
  trainyard compare 12 15 --lowest drift --csv > runs.csv";

/// Set the parameters in which jobs differ beside the last and best of each metric
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct CompareArgs {
    /// Ids (12), ranges (10-33), @NAME for the latest submit with that name, best@NAME, or tag:K=V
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

impl CompareArgs {
    pub(super) async fn execute(self, connection: &Connection) -> Result<()> {
        let Self { jobs, sort, lowest, highest, .. } = self;
        let request = CompareRequest { jobs, sort, lowest, highest };
        let (columns, runs) = connection.call(async |client| client.compare(&request).await).await?;
        if let Some(name) = &request.sort
            && columns.metrics.contains(name)
            && !columns.winners.contains_key(name)
        {
            output::remark(&format!(
                "{name} has no known best, so the highest comes first; --lowest or --highest gives it one"
            ));
        }
        if self.json {
            json(runs).await
        } else if self.csv {
            csv(&columns, runs).await
        } else {
            show(&columns, runs).await
        }
    }
}

async fn json(mut runs: ComparedJobs) -> Result<()> {
    let mut array = JsonArray::default();
    while let Some(run) = runs.next().await? {
        array.push(&run)?;
    }
    Ok(array.finish()?)
}

async fn show(columns @ Comparison { params, metrics, .. }: &Comparison, mut runs: ComparedJobs) -> Result<()> {
    const NAME_COLUMN: usize = 1;
    let scores: Vec<_> = metrics.iter().flat_map(|name| [name.as_str(), "best"]).collect();
    let headings = [vec!["ID", "NAME", "STATE"], params.iter().map(String::as_str).collect(), scores].concat();
    let before_scores = 3 + params.len();
    let elastic: Vec<_> = headings[1..before_scores].iter().filter(|it| **it != "STATE").map(|&it| (it, 1)).collect();
    let room = output::terminal_size().map_or(usize::MAX, |(columns, _)| columns);

    let mut next = runs.next().await?;
    let first = next.as_ref().map(|run| (run.id, run.name.clone()));
    let mut has_names = false;
    // How many metrics fit the terminal is settled by the first part of the table.
    let mut shown = None;
    let mut widths = Vec::new();
    while next.is_some() {
        let mut rows = Vec::new();
        let mut memory = 0;
        while memory < PART_SIZE
            && let Some(run) = next.take()
        {
            next = runs.next().await?;
            has_names |= first.as_ref().is_some_and(|(_, name)| *name != run.name);
            let is_alone = next.is_none() && first.as_ref().is_some_and(|(id, _)| *id == run.id);
            let row = row(columns, &run, is_alone);
            memory += row.iter().map(Cell::memory).sum::<usize>();
            rows.push(row);
        }
        if !has_names {
            for row in &mut rows {
                row[NAME_COLUMN] = "".into();
            }
        }
        let mut table = TextTable { headings: &headings, elastic: &elastic, rows };
        // The most telling metric is shown in any case.
        let fitting = || (table.columns_within(room).saturating_sub(before_scores) / 2).max(1).min(metrics.len());
        let shown = *shown.get_or_insert_with(fitting);
        table.headings = &headings[..before_scores + 2 * shown];
        table.print_part(&mut widths)?;
    }

    if let Some(names) = output::joined(&metrics[shown.unwrap_or(metrics.len())..], ", ") {
        output::remark(&format!("no room for {names}; --sort brings one forward, and --csv has all"));
    } else if metrics.is_empty() {
        output::remark("no metric has been read from these jobs; --metric and --metrics-from tell where to look");
    }
    Ok(())
}

fn row(Comparison { params, metrics, winners, .. }: &Comparison, run: &ComparedJob, is_alone: bool) -> Vec<Cell> {
    let mut cells = vec![run.id.into(), run.name.as_str().into(), job::state(run.state)];
    cells.extend(params.iter().map(|name| Cell::from(run.params.get(name).map_or("-", String::as_str))));
    for metric in metrics {
        let wins = !is_alone && winners.get(metric) == Some(&run.id);
        let [last, best] = values(run, metric).map(|value| value.map_or("-".to_owned(), |it| it.to_string()));
        // The table leaves out a column that is empty.
        let best = if winners.contains_key(metric) { best } else { String::new() };
        cells.extend([last.into(), Cell::styled(best, if wins { GOOD } else { PLAIN })]);
    }
    cells
}

fn values(run: &ComparedJob, metric: &str) -> [Option<Number>; 2] {
    run.metrics.get(metric).map_or([None; 2], |score| [Some(score.last), score.best])
}

async fn csv(Comparison { params, metrics, .. }: &Comparison, mut runs: ComparedJobs) -> Result<()> {
    let mut out = BufWriter::new(io::stdout());
    let mut write = |fields: Vec<String>| {
        writeln!(out, "{}", fields.iter().map(|it| output::csv_text(it)).collect::<Vec<_>>().join(","))
    };
    let scores = metrics.iter().flat_map(|name| [format!("{name}_last"), format!("{name}_best")]);
    write(["id", "name", "state"].map(String::from).into_iter().chain(params.iter().cloned()).chain(scores).collect())?;
    while let Some(run) = runs.next().await? {
        let exact = |value: Option<Number>| {
            value.map(|it| serde_json::json!(it).to_string().replace('"', "")).unwrap_or_default()
        };
        let params = params.iter().map(|name| run.params.get(name).cloned().unwrap_or_default());
        let scores = metrics.iter().flat_map(|metric| values(&run, metric).map(exact));
        write(
            [run.id.to_string(), run.name.to_string(), run.state.to_string()]
                .into_iter()
                .chain(params)
                .chain(scores)
                .collect(),
        )?;
    }
    Ok(out.flush()?)
}
