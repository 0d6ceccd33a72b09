//! A comparison as CSV, with every digit.

use std::io::{self, BufWriter, Write};

use anyhow::Result;
use trainyard_model::api::{ComparedItem, Comparison, RankBy};
use trainyard_phrases::comparison::run_state;

use super::Items;
use crate::output::{self, csv_number, job};

const VALUES: [RankBy; 2] = [RankBy::Last, RankBy::Best];

pub(super) async fn print(columns: &Comparison, items: &mut Items) -> Result<()> {
    let mut out = BufWriter::new(io::stdout());
    // The last column names the one that the rows are ranked by.
    let rank = columns.ranked_by.as_ref().map(|metric| format!("{metric}_{}", columns.by));
    let mut headings = headings(columns);
    headings.extend(rank.as_ref().map(|_| "ranked_by".to_owned()));
    writeln!(out, "{}", output::csv_line(&headings))?;
    while let Some(item) = items.next().await? {
        let mut fields = fields(columns, &item);
        fields.extend(rank.clone());
        writeln!(out, "{}", output::csv_line(&fields))?;
    }
    Ok(out.flush()?)
}

fn headings(Comparison { params, metrics, mean_over, .. }: &Comparison) -> Vec<String> {
    let (first, endings): (&[&str], &[&str]) = if mean_over.is_empty() {
        (&["id", "name", "state"], &[""])
    } else {
        (&["jobs", "name", "runs", "left_out"], &["", "_std", "_count"])
    };
    let mut headings: Vec<_> = first.iter().map(ToString::to_string).chain(params.iter().cloned()).collect();
    for metric in metrics {
        for by in VALUES {
            headings.extend(endings.iter().map(|ending| format!("{metric}_{by}{ending}")));
        }
    }
    headings
}

fn fields(Comparison { params, metrics, .. }: &Comparison, item: &ComparedItem) -> Vec<String> {
    let name = item.name().to_owned();
    let mut fields = match item {
        ComparedItem::Job(job) => vec![job.id.to_string(), name, run_state(job.state, job.diverged).0.to_owned()],
        ComparedItem::Group(group) => {
            let left_out = group.jobs.len().saturating_sub(group.counted.len());
            vec![job::id_list(&group.jobs), name, group.counted.len().to_string(), left_out.to_string()]
        }
    };
    fields.extend(params.iter().map(|name| item.params().get(name).cloned().unwrap_or_default()));
    for metric in metrics {
        for value in VALUES.map(|by| item.value(metric, by)) {
            fields.push(csv_number(value.map(|value| value.mean)));
            if matches!(item, ComparedItem::Group(_)) {
                fields.push(csv_number(value.and_then(|value| value.std)));
                fields.push(value.map_or(0, |value| value.count).to_string());
            }
        }
    }
    fields
}
