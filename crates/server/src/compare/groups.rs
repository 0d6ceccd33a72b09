//! The jobs that differ only in their seed, or the like, with the means of their metrics.

use std::collections::{BTreeMap, HashMap};

use trainyard_model::JobId;
use trainyard_model::api::{LeftOut, MeanScore, RankBy};
use trainyard_model::metrics::Mean;

use super::metrics::Metric;
use super::runs::{Contender, Place, Run, Tier, Values};

pub(crate) struct Group {
    /// The first job, without its values. Its settings and its name are those of the group.
    pub(super) lead: Run,
    pub(super) jobs: Vec<JobId>,
    pub(super) counted: Vec<JobId>,
    pub(super) left_out: BTreeMap<LeftOut, u32>,
    /// By the indices of the metrics. For one without a direction, `best` only serves to sort by.
    pub(super) means: Vec<(usize, MeanScore)>,
}

/// Returns the groups in the order of their first jobs.
pub(super) fn group(runs: Vec<Run>, metrics: &[Metric]) -> Vec<Group> {
    let mut positions = HashMap::new();
    let mut members: Vec<Vec<Run>> = Vec::new();
    for run in runs {
        let position = *positions.entry(run.group).or_insert(members.len());
        match members.get_mut(position) {
            Some(others) => others.push(run),
            None => members.push(vec![run]),
        }
    }
    members.into_iter().filter_map(|runs| Group::of(runs, metrics)).collect()
}

impl Group {
    fn of(mut runs: Vec<Run>, metrics: &[Metric]) -> Option<Self> {
        let mut counted = Vec::new();
        let mut left_out = BTreeMap::new();
        let mut by_metric = BTreeMap::<usize, Vec<Values>>::new();
        for run in &mut runs {
            let values = std::mem::take(&mut run.values);
            if let Some(reason) = run.left_out() {
                *left_out.entry(reason).or_default() += 1;
                continue;
            }
            counted.push(run.job.id);
            for (index, values) in values.into_iter().filter(|(_, values)| values.last.is_finite()) {
                by_metric.entry(index).or_default().push(values);
            }
        }
        let score = |(index, all): (usize, Vec<Values>)| Some((index, mean_score(&all, &metrics[index])?));
        let means = by_metric.into_iter().filter_map(score).collect();

        let jobs = runs.iter().map(|run| run.job.id).collect();
        let do_names_differ = runs.array_windows().any(|[a, b]| a.job.name != b.job.name);
        let mut lead = runs.into_iter().next()?;
        if do_names_differ {
            lead.job.name = lead.job.submit_name.clone();
        }
        Some(Self { lead, jobs, counted, left_out, means })
    }
}

fn mean_score(all: &[Values], metric: &Metric) -> Option<MeanScore> {
    let last: Vec<_> = all.iter().map(|values| values.last).collect();
    let best: Vec<_> = all.iter().filter_map(|values| values.best(metric.direction)).collect();
    Some(MeanScore { last: Mean::of(&last)?, best: Mean::of(&best) })
}

impl Contender for Group {
    fn lead(&self) -> &Run {
        &self.lead
    }

    fn tier(&self) -> Tier {
        if self.counted.is_empty() && !self.left_out.contains_key(&LeftOut::Unfinished) {
            Tier::Failed
        } else if self.left_out.keys().any(|reason| reason.biases_the_mean()) {
            Tier::Partial
        } else {
            Tier::Sound
        }
    }

    fn places(&self, metrics: &[Metric], by: RankBy) -> impl Iterator<Item = (usize, Place)> {
        self.means.iter().map(move |&(index, score)| {
            let mean = match by {
                RankBy::Best => score.best,
                RankBy::Last => Some(score.last),
            };
            let value = mean.map(|mean| mean.mean.0).filter(|value| value.is_finite());
            (index, Place::new(self.tier(), value, metrics[index].direction))
        })
    }
}
