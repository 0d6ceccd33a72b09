//! Many jobs from one spec. They are numbered through, so a job's values follow from its position. Only those that a
//! search has drawn are stored.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::SerializeDisplay;

use super::each::SOURCE_JOB;
use super::{Each, Input, SearchSpace, Table};
use crate::{ParseError, Selector};

/// The most jobs in one submit.
pub const MAX_SWEEP: u32 = 100_000;
pub(super) const INDEX: &str = "index";

pub type Axes = BTreeMap<String, Vec<String>>;

/// The product of some lists of values. A search's trial changes slowest, then the source of `each`, then the first name,
/// and the array's index fastest.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Sweep {
    #[serde(rename = "sweep", default, skip_serializing_if = "Axes::is_empty")]
    pub axes: Arc<Axes>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub array: Option<Array>,
    #[serde(default, skip_serializing_if = "SearchSpace::is_empty")]
    pub search: Arc<SearchSpace>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub trials: Option<u32>,
    /// All of these name the same jobs.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub each: BTreeMap<String, Each>,
}

impl Sweep {
    pub fn is_given(&self) -> bool {
        !self.axes.is_empty() || self.array.is_some() || !self.search.is_empty() || !self.each.is_empty()
    }

    /// The number of jobs in the sweep.
    pub fn size(&self) -> u64 {
        self.grid_size().saturating_mul(self.trials.unwrap_or(1).into())
    }

    /// The number of jobs in each trial.
    fn grid_size(&self) -> u64 {
        self.jobs_per_source().saturating_mul(self.source_count())
    }

    /// A range may have gaps, and a name many jobs, so this is right only once the server has resolved `each`.
    pub(super) fn source_count(&self) -> u64 {
        self.each.values().next().map_or(1, Each::size)
    }

    /// The jobs that `each` names.
    pub fn sources(&self) -> &[Selector] {
        self.each.values().next().map_or(&[], |each| &each.jobs)
    }

    /// The job whose files the job at `position` takes by `each`.
    pub fn source_at(&self, position: u32) -> Option<Selector> {
        let each = self.each.values().next()?;
        let index = u64::from(position).checked_div(self.jobs_per_source())?.checked_rem(each.size())?;
        each.source(u32::try_from(index).ok()?)
    }

    /// The positions of the jobs that have this source.
    pub fn positions_of(&self, source: &Selector) -> Vec<u32> {
        let run_length = self.jobs_per_source();
        let mut positions = Vec::new();
        for index in self.each.values().next().map(|each| each.indices_of(source)).unwrap_or_default() {
            for trial in 0..u64::from(self.trials.unwrap_or(1)) {
                let start = trial * self.grid_size() + index * run_length;
                positions.extend((start..start + run_length).filter_map(|position| u32::try_from(position).ok()));
            }
        }
        positions
    }

    /// What `each` adds to the `input` of the job at `position`.
    pub(super) fn inputs(&self, position: u32) -> BTreeMap<String, Input> {
        let Some(source) = self.source_at(position) else { return BTreeMap::new() };
        let input = |each: &Each| Input { job: source.clone(), glob: each.glob.clone() };
        self.each.iter().map(|(name, each)| (name.clone(), input(each))).collect()
    }

    /// The number of jobs that one source has in each trial.
    fn jobs_per_source(&self) -> u64 {
        let lengths = self.axes.values().map(|values| values.len() as u64);
        lengths.chain(self.array.map(Array::size)).fold(1, u64::saturating_mul)
    }

    /// The number of the trial, from 0, that the job at `position` belongs to.
    pub fn trial_at(&self, position: u32) -> u32 {
        u32::try_from(self.grid_size()).ok().and_then(|size| position.checked_div(size)).unwrap_or(0)
    }

    /// Each value that is spelled out, with its name.
    pub fn listed_values(&self) -> impl Iterator<Item = (&String, &String)> {
        let axes = self.axes.iter().map(|(name, values)| (name, values.as_slice()));
        let choices = self.search.iter().map(|(name, distribution)| (name, distribution.choices()));
        axes.chain(choices).flat_map(|(name, values)| values.iter().map(move |value| (name, value)))
    }

    pub(crate) fn listed_values_mut(&mut self) -> impl Iterator<Item = (&String, &mut String)> {
        listed_values_mut(Arc::make_mut(&mut self.axes), Arc::make_mut(&mut self.search))
    }

    /// Values that a search might draw for the job at `position`.
    pub(super) fn example_draw(&self, position: u32) -> Table {
        let trial = self.trial_at(position) as usize;
        let example = |values: &[String]| values.get(trial.checked_rem(values.len())?).cloned();
        self.search.iter().filter_map(|(name, it)| Some((name.clone(), example(&it.examples())?))).collect()
    }

    /// The values of the job at `position`, from 0, apart from those of a search.
    pub fn values(&self, mut position: u32) -> Table {
        let source = self.source_at(position).map(|source| (SOURCE_JOB.to_owned(), source.to_string()));
        let mut next_digit = |base: u64| {
            let base = u32::try_from(base).unwrap_or(u32::MAX).max(1);
            let digit = position % base;
            position /= base;
            digit
        };
        let index = self.array.map(|array| (INDEX.to_owned(), (array.first + next_digit(array.size())).to_string()));
        let values = self.axes.iter().rev().filter_map(|(name, values)| {
            Some((name.clone(), values.get(next_digit(values.len() as u64) as usize)?.clone()))
        });
        index.into_iter().chain(values).chain(source).collect()
    }
}

pub(super) fn listed_values_mut<'a>(
    axes: &'a mut Axes,
    search: &'a mut SearchSpace,
) -> impl Iterator<Item = (&'a String, &'a mut String)> {
    let axes = axes.iter_mut().map(|(name, values)| (name, values.as_mut_slice()));
    let choices = search.iter_mut().map(|(name, distribution)| (name, distribution.choices_mut()));
    axes.chain(choices).flat_map(|(name, values)| values.iter_mut().map(move |value| (name, value)))
}

/// The values of `{{index}}`, both ends included.
#[derive(Clone, Copy, Debug, PartialEq, Eq, SerializeDisplay)]
pub struct Array {
    pub first: u32,
    pub last: u32,
}

impl Array {
    fn size(self) -> u64 {
        u64::from(self.last - self.first) + 1
    }
}

impl fmt::Display for Array {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.first, self.last)
    }
}

impl FromStr for Array {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        match text.split_once('-').map(|(first, last)| (first.trim().parse(), last.trim().parse())) {
            Some((Ok(first), Ok(last))) if first <= last => Ok(Self { first, last }),
            Some((Ok(first), Ok(last))) => Err(ParseError(format!("the range {first}-{last} is empty"))),
            _ => Err(ParseError(format!("{text:?} is not a range; write it like 1-10, up to {MAX_SWEEP} jobs"))),
        }
    }
}

deserialize_from_text!(Array, "a range like \"1-10\"");

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_combination_comes_once_and_in_order() {
        let axis = |name: &str, values: &str| (name.to_owned(), values.split(',').map(Into::into).collect());
        let sweep = Sweep {
            axes: Axes::from([axis("a", "x,y"), axis("b", "p,q")]).into(),
            array: "7-8".parse().ok(),
            ..Sweep::default()
        };
        let all: Vec<String> = (0..8).map(|position| sweep.values(position).into_values().collect()).collect();
        assert_eq!((sweep.size(), all.join(" ").as_str()), (8, "xp7 xp8 xq7 xq8 yp7 yp8 yq7 yq8"));

        let searched = Sweep { trials: Some(3), ..sweep };
        assert_eq!((searched.size(), searched.trial_at(7), searched.trial_at(8)), (24, 0, 1));
        assert_eq!(searched.values(9), searched.values(1));
    }
}
