//! The parameters in which some jobs differ, beside the last and best of each of their metrics.

mod settings;

use std::cmp::Ordering;
use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
pub use settings::{options, settings};

use crate::job::StateName;
use crate::metrics::{Number, Series};
use crate::redact::Redacted;
use crate::spec::{FieldErrors, Table};
use crate::{JobId, Selector};

pub const MAX_JOBS: usize = 10_000;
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

/// The body of `POST /v1/compare`.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CompareRequest {
    pub jobs: Vec<Selector>,
    /// A metric or a parameter. By default the validation loss, or the loss.
    pub sort: Option<String>,
    /// The metrics whose lowest is their best, where their name does not say so.
    #[serde(default)]
    pub lowest: Vec<String>,
    #[serde(default)]
    pub highest: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Comparison {
    pub items: Vec<Contender>,
    pub params: Vec<String>,
    /// The most telling first.
    pub metrics: Vec<String>,
    /// For each metric, the job that is best in it.
    pub winners: BTreeMap<String, JobId>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Contender {
    pub id: JobId,
    pub name: Redacted<String>,
    pub state: StateName,
    pub params: Table,
    pub metrics: BTreeMap<String, Score>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Score {
    pub last: Number,
    /// Of the finite values.
    pub best: Option<Number>,
}

impl CompareRequest {
    pub fn score(&self, Series { name, last, min, max, .. }: Series) -> (String, Score) {
        let best = if self.is_lower_better(&name) { min } else { max };
        (name, Score { last, best: best.map(Number) })
    }

    /// Each of `items` comes with all of its [`settings`].
    pub fn compare(&self, mut items: Vec<Contender>) -> Result<Comparison, FieldErrors> {
        let differing = settings::differing(items.iter_mut().map(|it| std::mem::take(&mut it.params)).collect());
        items.iter_mut().zip(differing).for_each(|(item, params)| item.params = params);
        let params = names(items.iter().flat_map(|it| it.params.keys()));
        let mut metrics = names(items.iter().flat_map(|it| it.metrics.keys()));
        // A script may log its learning rate, which is no result.
        metrics.retain(|name| !params.contains(name));
        let sort = self.sort.as_slice().split_at(usize::from(self.sort.as_ref().is_some_and(|it| params.contains(it))));
        for (field, named) in [("sort", sort.1), ("lowest", &self.lowest), ("highest", &self.highest)] {
            if let Some(unknown) = named.iter().find(|name| !metrics.contains(name)) {
                let known = if metrics.is_empty() { "none yet".to_owned() } else { metrics.join(", ") };
                let problem = format!("none of these jobs has a metric {unknown:?}; they have {known}");
                return Err(FieldErrors::single(field, problem));
            }
        }

        let is_held_out = |name: &str| ["val", "eval", "test", "dev"].iter().any(|start| name.starts_with(start));
        metrics.sort_by_key(|name| (self.sort.as_ref() != Some(name), !name.contains("loss"), !is_held_out(name)));
        match self.sort.as_ref().or(metrics.first().filter(|name| name.contains("loss"))) {
            Some(metric) if !params.contains(metric) => items.sort_by(|a, b| self.order(metric, a, b)),
            Some(param) => items.sort_by(|a, b| by_value(a.params.get(param), b.params.get(param))),
            None => {}
        }
        let winner = |metric: &String| Some((metric.clone(), items.iter().min_by(|a, b| self.order(metric, a, b))?.id));
        Ok(Comparison { winners: metrics.iter().filter_map(winner).collect(), items, params, metrics })
    }

    fn is_lower_better(&self, metric: &String) -> bool {
        let name = metric.to_lowercase();
        let by_name = name.contains("loss")
            || name.split(|c: char| !c.is_alphabetic()).any(|part| LOWER_IS_BETTER.contains(&part));
        self.lowest.contains(metric) || (by_name && !self.highest.contains(metric))
    }

    /// The best first, and last those that have diverged or have no value.
    fn order(&self, metric: &String, a: &Contender, b: &Contender) -> Ordering {
        let sign = if self.is_lower_better(metric) { 1.0 } else { -1.0 };
        let key = |run: &Contender| {
            run.metrics
                .get(metric)
                .filter(|score| score.last.0.is_finite())
                .and_then(|score| score.best)
                .map_or(f64::INFINITY, |best| sign * best.0)
        };
        key(a).total_cmp(&key(b))
    }
}

/// Each once, in order.
fn names<'a>(all: impl Iterator<Item = &'a String>) -> Vec<String> {
    all.collect::<BTreeSet<_>>().into_iter().cloned().collect()
}

/// Numbers by their size, and before any text.
fn by_value(a: Option<&String>, b: Option<&String>) -> Ordering {
    let number = |value: Option<&String>| value.and_then(|text| text.parse().ok()).unwrap_or(f64::INFINITY);
    number(a).total_cmp(&number(b)).then(a.cmp(&b))
}
