//! A comparison in two passes, since all settings of all jobs would not fit in memory. The first finds what differs and
//! the order of the jobs, and the second gives one job at a time.

use std::collections::{BTreeMap, BTreeSet};

use trainyard_model::api::{CompareRequest, ComparedJob, Comparison, Score};
use trainyard_model::job::StateName;
use trainyard_model::metrics::{MAX_NAMES, Number, Series};
use trainyard_model::redact::Redacted;
use trainyard_model::spec::FieldErrors;
use trainyard_model::{JobId, cut};

use super::direction::Direction;
use super::settings::{Differences, SubmitSettings, memory_of};

/// Only this many bytes of a parameter count when jobs are sorted by it.
const MAX_SORT_KEY: usize = 1000;
/// A name is also held among the columns, among the winners and in the text of the answer.
const COPIES_OF_A_NAME: usize = 4;

/// What a comparison needs of a job, besides its settings and metrics.
pub(crate) struct ComparisonInput {
    pub(crate) id: JobId,
    /// The first job of its submit.
    pub(crate) submit: JobId,
    pub(crate) name: Redacted<String>,
    pub(crate) state: StateName,
    pub(crate) gpus: u16,
}

pub(crate) struct RankingRow {
    pub(crate) job: ComparisonInput,
    /// Each score with the index of its metric in `Ranking::metrics`. For a metric with no direction, `best` holds the
    /// highest value, which only serves to sort by.
    scores: Vec<(usize, Score)>,
    /// The job's value of the parameter that the request sorts by.
    sort_key: Option<String>,
}

struct RankingMetric {
    name: String,
    direction: Option<Direction>,
}

impl RankingMetric {
    /// A lower rank is better. A run that has diverged or has no value ranks last.
    fn rank(&self, score: Score) -> f64 {
        match score.best.filter(|_| score.last.0.is_finite()) {
            Some(best) if self.direction == Some(Direction::Lower) => best.0,
            Some(best) => -best.0,
            None => f64::INFINITY,
        }
    }
}

pub(crate) struct Ranking {
    request: CompareRequest,
    differences: Differences,
    metrics: Vec<RankingMetric>,
    /// The index of each name in `metrics`.
    indices: BTreeMap<String, usize>,
    rows: Vec<RankingRow>,
    memory: usize,
}

impl Ranking {
    pub(crate) fn new(request: CompareRequest) -> Self {
        Self {
            request,
            differences: Differences::default(),
            metrics: Vec::new(),
            indices: BTreeMap::new(),
            rows: Vec::new(),
            memory: 0,
        }
    }

    /// The approximate memory in use, in bytes.
    pub(crate) fn memory(&self) -> usize {
        self.memory + COPIES_OF_A_NAME * self.differences.memory
    }

    /// Jobs must be added in the order of their ids.
    pub(crate) fn add(&mut self, job: ComparisonInput, settings: &SubmitSettings, series: Vec<Series>) {
        let settings = settings.of_job(job.id, job.gpus);
        self.differences.add(&settings);
        let mut sort_key = self.request.sort.as_ref().and_then(|name| settings.get(name)).cloned();
        if let Some(key) = &mut sort_key {
            cut(key, MAX_SORT_KEY);
            self.memory += memory_of(key);
        }
        let mut scores = Vec::with_capacity(series.len());
        for Series { name, last, min, max, .. } in series {
            let number = self.index_of(name);
            let best = if self.metrics[number].direction == Some(Direction::Lower) { min } else { max };
            scores.push((number, Score { last, best: best.map(Number) }));
        }
        self.memory += size_of::<RankingRow>() + memory_of(&job.name) + size_of_val(scores.as_slice());
        self.rows.push(RankingRow { job, scores, sort_key });
    }

    fn index_of(&mut self, name: String) -> usize {
        *self.indices.entry(name).or_insert_with_key(|name| {
            self.memory += COPIES_OF_A_NAME * memory_of(name);
            self.metrics.push(RankingMetric { name: name.clone(), direction: direction_of(&self.request, name) });
            self.metrics.len() - 1
        })
    }

    /// Ends the first pass. It gives the comparison without its items, and the rows for those in their order.
    pub(crate) fn conclude(&mut self) -> Result<(Comparison, Vec<RankingRow>), FieldErrors> {
        let mut rows = std::mem::take(&mut self.rows);
        let params = &self.differences.names;
        let sort = self.request.sort.as_ref();
        // A script may log its learning rate, which is no result.
        let results: BTreeSet<_> = self.indices.keys().filter(|name| !params.contains(*name)).collect();
        self.check_names(&results)?;

        let is_held_out = |name: &str| ["val", "eval", "test", "dev"].iter().any(|start| name.starts_with(start));
        let has_best = |name: &str| self.metrics[self.indices[name]].direction.is_some();
        let is_loss = |name: &str| name.contains("loss") && has_best(name);
        let mut metrics: Vec<_> = results.into_iter().cloned().collect();
        metrics.sort_by_cached_key(|name| (sort != Some(name), !is_loss(name), !has_best(name), !is_held_out(name)));
        match sort.or(metrics.first().filter(|name| is_loss(name))) {
            Some(param) if params.contains(param) => rows.sort_by(by_sort_key),
            Some(metric) => rows = self.by_metric(rows, self.indices[metric]),
            None => {}
        }

        let best = self.best_jobs(&rows);
        let contested = metrics.iter().filter(|name| has_best(name));
        let winners = contested.filter_map(|name| Some((name.clone(), *best.get(self.indices[name])?))).collect();
        Ok((Comparison { params: params.iter().cloned().collect(), metrics, winners, items: Vec::new() }, rows))
    }

    fn check_names(&self, metrics: &BTreeSet<&String>) -> Result<(), FieldErrors> {
        let CompareRequest { sort, lowest, highest, .. } = &self.request;
        let sort = sort.iter().filter(|name| !self.differences.names.contains(*name)).map(|name| ("sort", name));
        let lowest = lowest.iter().map(|name| ("lowest", name));
        let mut named = sort.chain(lowest).chain(highest.iter().map(|name| ("highest", name)));
        let Some((field, unknown)) = named.find(|(_, name)| !metrics.contains(name)) else { return Ok(()) };
        let mut known = metrics.iter().take(MAX_NAMES).map(|name| name.as_str()).collect::<Vec<_>>().join(", ");
        if metrics.is_empty() {
            known += "none yet";
        } else if metrics.len() > MAX_NAMES {
            known += " and more";
        }
        Err(FieldErrors::single(field, format!("none of these jobs has a metric {unknown:?}; they have {known}")))
    }

    fn by_metric(&self, rows: Vec<RankingRow>, metric: usize) -> Vec<RankingRow> {
        let rank = |row: &RankingRow| {
            let score = row.scores.iter().find(|(number, _)| *number == metric);
            score.map_or(f64::INFINITY, |&(_, score)| self.metrics[metric].rank(score))
        };
        let mut ranked: Vec<_> = rows.into_iter().map(|row| (rank(&row), row)).collect();
        ranked.sort_by(|a, b| a.0.total_cmp(&b.0));
        ranked.into_iter().map(|(_, row)| row).collect()
    }

    /// The best job for each metric, by index. The first of equals wins.
    fn best_jobs(&self, rows: &[RankingRow]) -> Vec<JobId> {
        let Some(first) = rows.first() else { return Vec::new() };
        let mut best = vec![(f64::INFINITY, first.job.id); self.metrics.len()];
        for row in rows {
            for &(number, score) in &row.scores {
                let rank = self.metrics[number].rank(score);
                if rank.total_cmp(&best[number].0).is_lt() {
                    best[number] = (rank, row.job.id);
                }
            }
        }
        best.into_iter().map(|(_, id)| id).collect()
    }

    /// Drops from `settings` what the second pass does not show.
    pub(crate) fn narrow(&self, settings: &mut SubmitSettings) {
        settings.keep_only(&self.differences.names);
    }

    pub(crate) fn compared_job(
        &self,
        RankingRow { job, scores, .. }: RankingRow,
        settings: &SubmitSettings,
    ) -> ComparedJob {
        let settings = settings.of_job(job.id, job.gpus);
        let differing = settings.iter().filter(|(name, _)| self.differences.names.contains(*name));
        ComparedJob {
            id: job.id,
            name: job.name,
            state: job.state,
            params: differing.map(|(name, value)| (name.clone(), value.clone())).collect(),
            metrics: scores.into_iter().map(|(number, score)| self.shown_score(number, score)).collect(),
        }
    }

    /// A metric with no direction has no best. A logged parameter is no result, and only repeats its value there.
    fn shown_score(&self, metric: usize, score: Score) -> (String, Score) {
        let RankingMetric { name, direction } = &self.metrics[metric];
        let is_parameter = self.differences.names.contains(name) && score.best == Some(score.last);
        (name.clone(), Score { best: score.best.filter(|_| direction.is_some() || is_parameter), ..score })
    }
}

fn direction_of(request: &CompareRequest, metric: &String) -> Option<Direction> {
    if request.lowest.contains(metric) {
        Some(Direction::Lower)
    } else if request.highest.contains(metric) {
        Some(Direction::Higher)
    } else {
        Direction::of_name(metric)
    }
}

/// Orders numbers by their value, and before any text.
fn by_sort_key(a: &RankingRow, b: &RankingRow) -> std::cmp::Ordering {
    let number = |row: &RankingRow| row.sort_key.as_ref().and_then(|text| text.parse().ok()).unwrap_or(f64::INFINITY);
    number(a).total_cmp(&number(b)).then_with(|| a.sort_key.cmp(&b.sort_key))
}
