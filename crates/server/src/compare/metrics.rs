//! The metrics of a comparison: which there are, which way each is better, and which come first.

use std::collections::{BTreeMap, BTreeSet};

use trainyard_model::api::CompareRequest;
use trainyard_model::metrics::{MAX_NAMES, find_name};
use trainyard_model::spec::{Direction, FieldErrors, Goal};

use super::direction;

pub(super) struct Metric {
    pub(super) name: String,
    pub(super) direction: Option<Direction>,
    /// Some job has had a finite value of it. A loss that is never finite in any job tells nothing of divergence.
    pub(super) has_been_finite: bool,
}

impl Metric {
    pub(super) fn is_loss(&self) -> bool {
        self.name.contains("loss") && self.direction.is_some()
    }

    fn is_held_out(&self) -> bool {
        ["val", "eval", "test", "dev"].iter().any(|start| self.name.starts_with(start))
    }
}

/// Each metric is known by its index in `all`.
#[derive(Default)]
pub(super) struct Metrics {
    pub(super) all: Vec<Metric>,
    indices: BTreeMap<String, usize>,
}

/// What a request comes to, in indices of metrics.
pub(super) struct MetricChoice {
    pub(super) shown: Vec<usize>,
    pub(super) ranked_by: Option<usize>,
    pub(super) goal: Option<usize>,
}

impl Metrics {
    pub(super) fn has(&self, name: &str) -> bool {
        self.indices.contains_key(name)
    }

    /// Adds the metric if it is new.
    pub(super) fn index_of(&mut self, name: String) -> usize {
        *self.indices.entry(name).or_insert_with_key(|name| {
            self.all.push(Metric { name: name.clone(), direction: direction::of_name(name), has_been_finite: false });
            self.all.len() - 1
        })
    }

    /// Settles the directions, and what is shown and ranked by. `params` are the settings that differ.
    pub(super) fn choose(
        &mut self,
        request: &CompareRequest,
        goal: Option<&Goal>,
        params: &BTreeSet<String>,
    ) -> Result<MetricChoice, FieldErrors> {
        let goal_name = goal.and_then(|goal| goal.find_in(self.indices.keys().map(String::as_str)));
        let goal_metric = goal_name.map(|name| self.indices[name]);
        // A script may log its learning rate, which is no result.
        let is_result = |&(name, &index): &(&String, &usize)| !params.contains(name) || Some(index) == goal_metric;
        let results: BTreeMap<_, _> = self.indices.iter().filter(is_result).map(|(name, &at)| (name, at)).collect();
        let find = |field: &str, name: &String| {
            let found = find_name(name, results.keys().map(|name| name.as_str()));
            found.map(|name| self.indices[name]).ok_or_else(|| no_such_metric(field, name, &results))
        };

        if let Some((goal, index)) = goal.zip(goal_metric) {
            self.all[index].direction = Some(goal.direction);
        }
        if let Some(name) = request.highest.iter().find(|name| request.lowest.contains(name)) {
            return Err(FieldErrors::single("highest", format!("{name} is under lowest too")));
        }
        for name in &request.highest {
            self.all[find("highest", name)?].direction = Some(Direction::Higher);
        }
        for name in &request.lowest {
            self.all[find("lowest", name)?].direction = Some(Direction::Lower);
        }
        let sorted_by = request.sort.iter().find(|name| !params.contains(*name));
        let sorted_by = sorted_by.map(|name| find("sort", name)).transpose()?;

        let mut shown = request.metrics.iter().map(|name| find("metrics", name)).collect::<Result<Vec<_>, _>>()?;
        let mut seen = BTreeSet::new();
        shown.retain(|&index| seen.insert(index));
        let most_telling = if shown.is_empty() {
            // Another spelling of the goal has its values in the goal's column.
            let is_goal = |name: &str| goal.is_some_and(|goal| goal.matches(name));
            let is_own_column = |&(name, index): &(&String, usize)| Some(index) == goal_metric || !is_goal(name);
            shown = results.into_iter().filter(is_own_column).map(|(_, index)| index).collect();
            shown.sort_by_cached_key(|&index| {
                let metric = &self.all[index];
                let is_named = [sorted_by, goal_metric].map(|named| named == Some(index));
                std::cmp::Reverse((is_named, metric.is_loss(), metric.direction.is_some(), metric.is_held_out()))
            });
            shown.first().copied().filter(|&index| self.all[index].is_loss())
        } else {
            shown.iter().copied().find(|&index| self.all[index].direction.is_some())
        };
        let ranked_by = if request.sort.is_some() { sorted_by } else { goal_metric.or(most_telling) };
        Ok(MetricChoice { shown, ranked_by, goal: goal_metric })
    }
}

fn no_such_metric(field: &str, unknown: &str, known: &BTreeMap<&String, usize>) -> FieldErrors {
    let known = listed(known.keys().copied(), "none yet");
    FieldErrors::single(field, format!("none of these jobs has a metric {unknown:?}; they have {known}"))
}

/// Lists as many names as an error has room for.
pub(super) fn listed<'a>(names: impl ExactSizeIterator<Item = &'a String>, if_none: &str) -> String {
    let more = if names.len() > MAX_NAMES { " and more" } else { "" };
    trainyard_model::joined(names.take(MAX_NAMES), ", ").map_or_else(|| if_none.to_owned(), |names| names + more)
}
