//! `compare`: the parameters and metrics of several jobs, side by side.

mod csv;
mod paper;
mod terminal;

use anyhow::Result;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use paper::Markup;
use serde::Serialize;
use trainyard_client::ComparedItems;
use trainyard_model::Selector;
use trainyard_model::api::{CompareRequest, ComparedItem, Comparison, RankBy};
use trainyard_model::metrics::Mean;
use trainyard_phrases::comparison;
use trainyard_sdk::Connection;

use crate::output::{self, JsonArray};

const EXAMPLES: &str = "\
The best of a metric is its lowest if it is named like a loss or an error, and its highest if like an accuracy, a score
or a reward. Any other metric has no best, unless it is the goal, or --lowest or --highest names it.

Examples:
  trainyard compare @sweep
  trainyard compare 10-33 --sort val_acc --by last
  trainyard compare @sweep --metrics val_loss,test_acc --mean-over seed --format latex
  trainyard compare 12 15 --lowest drift --csv > runs.csv";

/// Set the parameters in which jobs differ beside the last and best of each metric
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct CompareArgs {
    /// Ids (12), ranges (10-33), @NAME for the latest submit with that name, best@NAME, or tag:K=V
    #[arg(required = true)]
    jobs: Vec<Selector>,
    /// Only these metrics, in this order
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    metrics: Vec<String>,
    #[command(flatten)]
    rank: RankFlags,
    /// Print a table for a paper
    #[arg(long, conflicts_with_all = ["csv", "json"])]
    format: Option<Markup>,
    /// Print CSV
    #[arg(long, conflicts_with = "json")]
    csv: bool,
    /// Print an array of jobs, or of groups, as JSON
    #[arg(long)]
    json: bool,
}

// The flags that order and group jobs. `metrics` has them too.
#[derive(clap::Args)]
pub(super) struct RankFlags {
    /// Put the best in this metric first, or order by this parameter [default: the goal, the validation loss, or the loss]
    #[arg(long, value_name = "METRIC")]
    sort: Option<String>,
    /// Rank each run by its best or by its last value
    #[arg(long, default_value = "best", value_parser = rank_by_parser())]
    by: RankBy,
    /// Take the lowest of this metric as its best; may be repeated
    #[arg(long, value_name = "METRIC")]
    lowest: Vec<String>,
    /// Take the highest of this metric as its best; may be repeated
    #[arg(long, value_name = "METRIC")]
    highest: Vec<String>,
    /// Take the mean of the jobs that differ only in this parameter, such as seed or index; may be repeated
    #[arg(long, value_name = "PARAM", value_delimiter = ',')]
    pub(super) mean_over: Vec<String>,
}

fn rank_by_parser() -> impl TypedValueParser<Value = RankBy> {
    PossibleValuesParser::new(["best", "last"]).map(|word| RankBy::named(&word).unwrap_or_default())
}

impl RankFlags {
    pub(super) fn request(self, jobs: Vec<Selector>, metrics: Vec<String>) -> CompareRequest {
        let Self { sort, by, lowest, highest, mean_over } = self;
        CompareRequest { jobs, sort, lowest, highest, metrics, by, mean_over }
    }
}

impl CompareArgs {
    pub(super) async fn execute(self, connection: &Connection) -> Result<()> {
        let request = self.rank.request(self.jobs, self.metrics);
        let (columns, mut items) = Items::fetch(connection, &request).await?;
        if let Some(name) = columns.ranked_by.as_ref().filter(|name| !columns.directions.contains_key(*name)) {
            output::remark(&format!(
                "{name} has no known best, so the highest comes first; --lowest or --highest gives it one"
            ));
        }
        if self.json {
            json(&columns, &mut items).await?;
        } else if self.csv {
            csv::print(&columns, &mut items).await?;
        } else if let Some(markup) = self.format {
            paper::print(&columns, &mut items, markup).await?;
        } else {
            terminal::print(&columns, &mut items).await?;
            if items.count > 1 && !columns.directions.is_empty() {
                output::remark(&comparison::ranking(&columns));
            }
        }
        items.remark_if_ungrouped(&columns);
        Ok(())
    }
}

/// The items of a comparison as they arrive.
pub(super) struct Items {
    stream: ComparedItems,
    count: usize,
    largest_group: usize,
}

impl Items {
    pub(super) async fn fetch(connection: &Connection, request: &CompareRequest) -> Result<(Comparison, Self)> {
        let (columns, stream) = connection.call(async |client| client.compare(request).await).await?;
        Ok((columns, Self { stream, count: 0, largest_group: 0 }))
    }

    pub(super) async fn next(&mut self) -> Result<Option<ComparedItem>> {
        let item = self.stream.next().await?;
        self.count += usize::from(item.is_some());
        if let Some(ComparedItem::Group(group)) = &item {
            self.largest_group = self.largest_group.max(group.jobs.len());
        }
        Ok(item)
    }

    /// Jobs that were submitted one by one often differ in their name or their output folder too.
    pub(super) fn remark_if_ungrouped(&self, Comparison { params, mean_over, .. }: &Comparison) {
        if self.count > 1 && self.largest_group == 1 {
            let others =
                if params.is_empty() { "name".to_owned() } else { trainyard_model::some_of(params) + ", name" };
            output::remark(&format!(
                "no two of these jobs differ only in {}; --mean-over takes several, such as {others}",
                mean_over.join(" and ")
            ));
        }
    }
}

/// ` (n=2)`, for a mean that some of its group's runs have no value for.
fn shortfall(item: &ComparedItem, mean: Mean) -> String {
    match item {
        ComparedItem::Group(group) if (mean.count as usize) < group.counted.len() => format!(" (n={})", mean.count),
        _ => String::new(),
    }
}

async fn json(columns: &Comparison, items: &mut Items) -> Result<()> {
    #[derive(Serialize)]
    struct Row<'a> {
        #[serde(flatten)]
        item: ComparedItem,
        ranked_by: &'a Option<String>,
        by: RankBy,
    }

    let mut array = JsonArray::default();
    while let Some(item) = items.next().await? {
        array.push(&Row { item, ranked_by: &columns.ranked_by, by: columns.by })?;
    }
    Ok(array.finish()?)
}
