//! A comparison as a table that fits the terminal.

use anyhow::Result;
use trainyard_model::api::{ComparedItem, Comparison, RankBy};
use trainyard_model::metrics::{Mean, Number};
use trainyard_phrases::comparison;

use super::{Items, shortfall};
use crate::output::{self, Cell, GOOD, NOTABLE, PART_SIZE, PLAIN, TextTable, job};

const NAME_COLUMN: usize = 1;

pub(super) async fn print(columns @ Comparison { params, metrics, .. }: &Comparison, items: &mut Items) -> Result<()> {
    let first_headings = if columns.mean_over.is_empty() { ["ID", "NAME", "STATE"] } else { ["JOBS", "NAME", "RUNS"] };
    let scores: Vec<_> = metrics.iter().flat_map(|name| [name.as_str(), "best"]).collect();
    let headings = [first_headings.into(), params.iter().map(String::as_str).collect(), scores].concat();
    let before_scores = first_headings.len() + params.len();
    let elastic: Vec<_> =
        ["NAME", "JOBS"].into_iter().chain(params.iter().map(String::as_str)).map(|it| (it, 1)).collect();
    let room = output::terminal_size().map_or(usize::MAX, |(columns, _)| columns);

    let mut next = items.next().await?;
    let first_name = next.as_ref().map(|item| item.name().to_owned());
    let mut has_names = false;
    // How many metrics fit the terminal is settled by the first part of the table.
    let mut shown = None;
    let mut widths = Vec::new();
    while next.is_some() {
        let mut rows = Vec::new();
        let mut memory = 0;
        while memory < PART_SIZE
            && let Some(item) = next.take()
        {
            next = items.next().await?;
            has_names |= first_name.as_deref() != Some(item.name());
            let row = row(columns, &item, items.count == 1);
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
        output::remark(&format!("no room for {names}; --metrics chooses which are shown, and --csv has all"));
    } else if metrics.is_empty() {
        output::remark("no metric has been read from these jobs; --metric and --metrics-from tell where to look");
    }
    Ok(())
}

fn row(columns: &Comparison, item: &ComparedItem, is_alone: bool) -> Vec<Cell> {
    let mut cells = match item {
        ComparedItem::Job(job) => {
            vec![job.id.into(), item.name().into(), output::toned(comparison::run_state(job.state, job.diverged))]
        }
        ComparedItem::Group(group) => {
            let style = if group.left_out.is_empty() { PLAIN } else { NOTABLE };
            vec![
                job::id_list(&group.jobs).into(),
                item.name().into(),
                Cell::styled(comparison::counted_runs(group), style),
            ]
        }
    };
    cells.extend(columns.params.iter().map(|name| Cell::from(item.params().get(name).map_or("-", String::as_str))));
    for metric in &columns.metrics {
        let wins = !is_alone && columns.winners.get(metric).copied() == item.id();
        for by in [RankBy::Last, RankBy::Best] {
            let text = match item.value(metric, by) {
                // The table leaves out a column that is empty.
                _ if by == RankBy::Best && !columns.directions.contains_key(metric) => String::new(),
                Some(mean) => with_spread(mean) + &shortfall(item, mean),
                None => "-".to_owned(),
            };
            cells.push(Cell::styled(text, if wins && by == columns.by { GOOD } else { PLAIN }));
        }
    }
    cells
}

/// The spread has two significant digits.
fn with_spread(Mean { mean, std, .. }: Mean) -> String {
    match std {
        Some(Number(std)) => format!("{mean} ± {}", Number(format!("{std:.1e}").parse().unwrap_or(std))),
        None => mean.to_string(),
    }
}
