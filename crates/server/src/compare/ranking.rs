//! A comparison in two passes, since all settings of all jobs would not fit in memory. The first finds what differs and
//! the order of the jobs, and the second gives one job or group at a time.

use std::cmp::Ordering;
use std::collections::{BTreeMap, BTreeSet};

use trainyard_model::api::{CompareRequest, ComparedGroup, ComparedItem, ComparedJob, Comparison, MeanScore, Score};
use trainyard_model::metrics::{Number, Series};
use trainyard_model::spec::{Direction, FieldErrors, Goal};
use trainyard_model::{JobId, cut};

use super::groups::{self, Group};
use super::metrics::{MetricChoice, Metrics, listed};
use super::runs::{ComparisonInput, Contender, Place, Run, Values};
use super::settings::{Differences, GroupKeys, NAME, SubmitSettings, memory_of};

/// Only this many bytes of a parameter count when jobs are sorted by it.
const MAX_SORT_KEY: usize = 1000;
/// A name is also held among the columns, the directions and the winners, and in the text of the answer.
const COPIES_OF_A_NAME: usize = 4;

/// An item of the comparison that still lacks its settings.
pub(crate) enum RankedItem {
    Job(Run),
    Group(Group),
}

impl RankedItem {
    /// The job whose settings the item shows.
    pub(crate) fn lead(&self) -> &ComparisonInput {
        match self {
            Self::Job(run) => &run.job,
            Self::Group(group) => &group.lead.job,
        }
    }
}

pub(crate) struct Ranking {
    request: CompareRequest,
    differences: Differences,
    group_keys: GroupKeys,
    metrics: Metrics,
    /// That of the first job which has one.
    goal: Option<Goal>,
    runs: Vec<Run>,
    /// The indices of the metrics that are shown, once the first pass has ended.
    shown: BTreeSet<usize>,
    memory: usize,
}

impl Ranking {
    pub(crate) fn new(request: CompareRequest) -> Self {
        Self {
            group_keys: GroupKeys::without(&request.mean_over),
            request,
            differences: Differences::default(),
            metrics: Metrics::default(),
            goal: None,
            runs: Vec::new(),
            shown: BTreeSet::new(),
            memory: 0,
        }
    }

    /// The approximate memory in use, in bytes.
    pub(crate) fn memory(&self) -> usize {
        self.memory + COPIES_OF_A_NAME * self.differences.memory
    }

    /// Jobs must be added in the order of their ids.
    pub(crate) fn add(&mut self, mut job: ComparisonInput, settings: &SubmitSettings, series: Vec<Series>) {
        let settings = settings.of_job(&job);
        self.differences.add(&settings);
        let mut sort_key = self.request.sort.as_ref().and_then(|name| settings.get(name)).cloned();
        if let Some(key) = &mut sort_key {
            cut(key, MAX_SORT_KEY);
        }
        let group = if self.request.mean_over.is_empty() { 0 } else { self.group_keys.of(&settings, &job.submit_name) };

        let named = |Series { name, last, min, max, .. }| (name, Values { last: last.0, min, max });
        let mut by_name: BTreeMap<_, _> = series.into_iter().map(named).collect();
        if let Some(goal) = job.goal.take() {
            if let Some(score) = job.goal_score {
                put_goal_score(&mut by_name, &goal, score);
            }
            self.goal.get_or_insert(goal);
        }
        let values: Vec<_> =
            by_name.into_iter().map(|(name, values)| (self.note_metric(name, values), values)).collect();

        let drawn = job.drawn.iter().flat_map(|(name, value)| [name, value]);
        let texts = drawn.chain([&*job.name, &*job.submit_name]).chain(&sort_key);
        self.memory += texts.map(|text| memory_of(text)).sum::<usize>();
        self.memory += size_of::<RankedItem>() + size_of_val(values.as_slice());
        self.runs.push(Run { job, values, sort_key, group, has_diverged: false });
    }

    /// Returns the metric's index.
    fn note_metric(&mut self, name: String, values: Values) -> usize {
        if !self.metrics.has(&name) {
            self.memory += COPIES_OF_A_NAME * memory_of(&name);
        }
        let index = self.metrics.index_of(name);
        self.metrics.all[index].has_been_finite |= values.min.is_some();
        index
    }

    /// Ends the first pass. It gives the comparison without its items, and those in their order.
    pub(crate) fn conclude(&mut self) -> Result<(Comparison, Vec<RankedItem>), FieldErrors> {
        self.check_mean_over()?;
        let choice = self.metrics.choose(&self.request, self.goal.as_ref(), &self.differences.names)?;
        self.shown = choice.shown.iter().copied().collect();
        let mut runs = std::mem::take(&mut self.runs);
        for run in &mut runs {
            self.align_goal(run, &choice);
            run.has_diverged = self.has_diverged(run, &choice);
        }
        let (winners, items) = if self.request.mean_over.is_empty() {
            self.rank(runs, &choice, RankedItem::Job)
        } else {
            self.rank(groups::group(runs, &self.metrics.all), &choice, RankedItem::Group)
        };

        let name_of = |&index: &usize| self.metrics.all[index].name.clone();
        let direction_of = |index: &usize| Some((name_of(index), self.metrics.all[*index].direction?));
        let comparison = Comparison {
            params: self.differences.names.iter().filter(|name| self.is_column(name)).cloned().collect(),
            metrics: choice.shown.iter().map(name_of).collect(),
            directions: choice.shown.iter().chain(&choice.ranked_by).filter_map(direction_of).collect(),
            winners: winners.iter().map(|(index, &id)| (name_of(index), id)).collect(),
            ranked_by: choice.ranked_by.as_ref().map(name_of),
            by: self.request.by,
            mean_over: self.request.mean_over.clone(),
            items: Vec::new(),
        };
        Ok((comparison, items))
    }

    fn check_mean_over(&self) -> Result<(), FieldErrors> {
        let is_unknown = |name: &&String| *name != NAME && !self.differences.knows(name);
        let Some(unknown) = self.request.mean_over.iter().find(is_unknown) else { return Ok(()) };
        let known = listed(self.differences.names.iter(), "none");
        let problem = format!("none of these jobs has a parameter {unknown:?}; they differ in {known}");
        Err(FieldErrors::single("mean_over", problem))
    }

    fn is_column(&self, setting: &String) -> bool {
        self.differences.names.contains(setting) && !self.group_keys.passes_over(setting)
    }

    /// One job may have the goal from its log as `val_acc`, and another from a file as `val/acc`. They share a column.
    fn align_goal(&self, run: &mut Run, choice: &MetricChoice) {
        let Some((goal, column)) = self.goal.as_ref().zip(choice.goal) else { return };
        let name_of = |index: usize| self.metrics.all[index].name.as_str();
        let own = goal.find_in(run.values.iter().map(|&(index, _)| name_of(index)));
        let found = run.values.iter().find(|&&(index, _)| Some(name_of(index)) == own && index != column);
        if let Some(&(_, values)) = found {
            run.values.push((column, values));
        }
    }

    fn has_diverged(&self, run: &Run, choice: &MetricChoice) -> bool {
        // `best@NAME` goes by the goal and the training's loss alone, and the first of a ranking by the goal has to be the same job.
        let is_by_goal = choice.goal.is_some() && choice.ranked_by == choice.goal && self.request.mean_over.is_empty();
        let tells = |index: usize| {
            let metric = &self.metrics.all[index];
            let is_named = [choice.ranked_by, choice.goal].contains(&Some(index));
            is_named || (!is_by_goal && metric.is_loss() && metric.has_been_finite)
        };
        (is_by_goal && run.job.has_ended_with_nan_loss)
            || run.values.iter().any(|&(index, values)| !values.last.is_finite() && tells(index))
    }

    /// Returns the winners by the indices of their metrics, and the items in their order. Equals stay in that of their ids.
    fn rank<T: Contender>(
        &self,
        mut contenders: Vec<T>,
        choice: &MetricChoice,
        into_item: fn(T) -> RankedItem,
    ) -> (BTreeMap<usize, JobId>, Vec<RankedItem>) {
        if let Some(metric) = choice.ranked_by {
            let mut placed: Vec<_> = contenders.into_iter().map(|it| (self.place_in(metric, &it), it)).collect();
            placed.sort_by(|a, b| a.0.order(b.0));
            contenders = placed.into_iter().map(|(_, contender)| contender).collect();
        } else if self.request.sort.is_some() {
            contenders.sort_by(|a, b| by_sort_key(a.lead(), b.lead()));
        } else if !choice.shown.is_empty() {
            contenders.sort_by_key(T::tier);
        }
        (self.winners(&contenders), contenders.into_iter().map(into_item).collect())
    }

    fn place_in(&self, metric: usize, contender: &impl Contender) -> Place {
        let found = contender.places(&self.metrics.all, self.request.by).find(|&(index, _)| index == metric);
        found.map_or_else(|| Place::new(contender.tier(), None, None), |(_, place)| place)
    }

    /// The first of equals wins.
    fn winners(&self, contenders: &[impl Contender]) -> BTreeMap<usize, JobId> {
        let is_contested = |index: usize| self.shown.contains(&index) && self.metrics.all[index].direction.is_some();
        let mut best = BTreeMap::<usize, (Place, JobId)>::new();
        for contender in contenders {
            for (index, place) in contender.places(&self.metrics.all, self.request.by) {
                let is_better = best.get(&index).is_none_or(|&(other, _)| place.order(other).is_lt());
                if is_better && place.may_win() && is_contested(index) {
                    best.insert(index, (place, contender.lead().job.id));
                }
            }
        }
        best.into_iter().map(|(index, (_, id))| (index, id)).collect()
    }

    /// Drops from `settings` what the second pass does not show.
    pub(crate) fn narrow(&self, settings: &mut SubmitSettings) {
        settings.keep_only(&self.differences.names);
    }

    pub(crate) fn compared_item(&self, item: RankedItem, settings: &SubmitSettings) -> ComparedItem {
        let settings = settings.of_job(item.lead());
        let differing = settings.iter().filter(|(name, _)| self.is_column(name));
        let params = differing.map(|(name, value)| (name.clone(), value.clone())).collect();
        match item {
            RankedItem::Job(Run { job, values, has_diverged, .. }) => ComparedItem::Job(ComparedJob {
                id: job.id,
                name: job.name,
                state: job.state,
                diverged: has_diverged,
                params,
                metrics: values.into_iter().filter_map(|(index, values)| self.shown_score(index, values)).collect(),
            }),
            RankedItem::Group(Group { lead, jobs, counted, left_out, means }) => ComparedItem::Group(ComparedGroup {
                jobs,
                name: lead.job.name,
                counted,
                left_out,
                params,
                metrics: means.into_iter().filter_map(|(index, score)| self.shown_mean(index, score)).collect(),
            }),
        }
    }

    /// A metric with no direction has no best. A logged parameter is no result, and only repeats its value there.
    fn shown_score(&self, index: usize, values: Values) -> Option<(String, Score)> {
        if !self.request.metrics.is_empty() && !self.shown.contains(&index) {
            return None;
        }
        let metric = &self.metrics.all[index];
        let last = Number(values.last);
        let best = values.best(metric.direction).map(Number);
        let is_parameter = self.differences.names.contains(&metric.name) && best == Some(last);
        Some((metric.name.clone(), Score { last, best: best.filter(|_| metric.direction.is_some() || is_parameter) }))
    }

    fn shown_mean(&self, index: usize, score: MeanScore) -> Option<(String, MeanScore)> {
        let metric = &self.metrics.all[index];
        let best = score.best.filter(|_| metric.direction.is_some());
        self.shown.contains(&index).then(|| (metric.name.clone(), MeanScore { best, ..score }))
    }
}

/// Puts what a job has on record of its goal in the place of what its series says.
fn put_goal_score(by_name: &mut BTreeMap<String, Values>, goal: &Goal, Score { last, best }: Score) {
    let name = goal.find_in(by_name.keys().map(String::as_str)).unwrap_or(&goal.metric).to_owned();
    let values = by_name.entry(name).or_insert(Values { last: last.0, min: None, max: None });
    values.last = last.0;
    match goal.direction {
        Direction::Lower => values.min = best.map(|best| best.0),
        Direction::Higher => values.max = best.map(|best| best.0),
    }
}

/// Orders numbers by their value, and before any text.
fn by_sort_key(a: &Run, b: &Run) -> Ordering {
    let number = |run: &Run| run.sort_key.as_ref().and_then(|text| text.parse().ok()).unwrap_or(f64::INFINITY);
    number(a).total_cmp(&number(b)).then_with(|| a.sort_key.cmp(&b.sort_key))
}
