use std::io::{self, BufWriter, Write};

use anyhow::Result;
use trainyard_model::Selector;
use trainyard_model::compare::{CompareRequest, Comparison, Contender};
use trainyard_model::metrics::Number;

use crate::connection::Connection;
use crate::output::{self, Cell, GOOD, PLAIN, Table, job};

const EXAMPLES: &str = "\
The best of a metric is its lowest if it is named like a loss or an error, and else its highest.

Examples:
  trainyard compare @sweep
  trainyard compare 10-33 --sort val_acc
  trainyard compare 12 15 --lowest drift --csv > runs.csv";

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

impl Compare {
    pub(super) async fn execute(self, daemon: &Connection) -> Result<()> {
        let Self { jobs, sort, lowest, highest, .. } = self;
        let request = CompareRequest { jobs, sort, lowest, highest };
        let comparison = daemon.call(async |client| client.compare(&request).await).await?;
        match () {
            () if self.json => Ok(output::json(&comparison.items)?),
            () if self.csv => Ok(csv(&comparison)?),
            () => Ok(show(&comparison)?),
        }
    }
}

fn show(Comparison { items: runs, params, metrics, winners }: &Comparison) -> io::Result<()> {
    let has_names = runs.iter().any(|run| run.name != runs[0].name);
    let row = |run: &Contender| {
        let mut cells = vec![run.id.into(), if has_names { &run.name } else { "" }.into(), job::state(run.state)];
        cells.extend(params.iter().map(|name| Cell::from(run.params.get(name).map_or("-", String::as_str))));
        for metric in metrics {
            let wins = runs.len() > 1 && winners.get(metric) == Some(&run.id);
            let [last, best] = values(run, metric).map(|value| value.map_or("-".to_owned(), |it| it.to_string()));
            cells.extend([last.into(), Cell::styled(best, if wins { GOOD } else { PLAIN })]);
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

fn values(run: &Contender, metric: &str) -> [Option<Number>; 2] {
    run.metrics.get(metric).map_or([None; 2], |score| [Some(score.last), score.best])
}

fn csv(Comparison { items: runs, params, metrics, .. }: &Comparison) -> io::Result<()> {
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
            [run.id.to_string(), run.name.to_string(), run.state.to_string()]
                .into_iter()
                .chain(params)
                .chain(scores)
                .collect(),
        )?;
    }
    out.flush()
}
