//! The parameters in which the jobs of a sweep differ.

use std::collections::BTreeSet;

use trainyard_model::api::{ParamRange, SweptParam};
use trainyard_model::cut;
use trainyard_model::spec::{Distribution, Sweep, value_list};

const MAX_PARAMS: usize = 16;
const MAX_DESCRIPTION_BYTES: usize = 200;
/// A grid of more numbers than this is a range, and not a set of categories.
const MAX_NUMBER_CATEGORIES: usize = 12;
/// Such a grid has a log scale if its highest number is this many times its lowest.
const LOG_RATIO: f64 = 100.0;

/// Returns the names of the parameters that a report has.
pub(super) fn names(sweep: &Sweep) -> BTreeSet<String> {
    all(sweep).take(MAX_PARAMS).map(|(name, _)| name.to_owned()).collect()
}

/// Returns the parameters that a report has, and how many it leaves out. `sweep` must be without its secrets.
pub(super) fn describe(sweep: &Sweep) -> (Vec<SweptParam>, usize) {
    let shown = all(sweep).take(MAX_PARAMS).map(|(name, values)| values.describe(name)).collect();
    (shown, all(sweep).count().saturating_sub(MAX_PARAMS))
}

enum Values<'a> {
    Drawn(&'a Distribution),
    Listed(&'a [String]),
    Indices(u32, u32),
}

fn all(sweep: &Sweep) -> impl Iterator<Item = (&str, Values<'_>)> {
    let drawn = sweep.search.iter().map(|(name, distribution)| (name.as_str(), Values::Drawn(distribution)));
    let varying = sweep.axes.iter().filter(|(_, values)| values.len() > 1);
    let listed = varying.map(|(name, values)| (name.as_str(), Values::Listed(values)));
    let indices = sweep.array.map(|array| ("index", Values::Indices(array.first, array.last)));
    drawn.chain(listed).chain(indices)
}

impl Values<'_> {
    fn describe(&self, name: &str) -> SweptParam {
        let (mut values, range) = match *self {
            Self::Drawn(distribution @ Distribution::Range(range)) => {
                (distribution.to_string(), Some(ParamRange { low: range.low, high: range.high, log: range.is_log }))
            }
            Self::Drawn(choice @ Distribution::Choice(_)) => (choice.to_string(), None),
            Self::Listed(values) => (value_list::join(values), range_of(values)),
            Self::Indices(first, last) => {
                let is_range = (last - first) as usize >= MAX_NUMBER_CATEGORIES;
                let range = ParamRange { low: first.into(), high: last.into(), log: false };
                (format!("{first}-{last}"), is_range.then_some(range))
            }
        };
        cut(&mut values, MAX_DESCRIPTION_BYTES);
        SweptParam { name: name.to_owned(), values, range }
    }
}

fn range_of(values: &[String]) -> Option<ParamRange> {
    if values.len() <= MAX_NUMBER_CATEGORIES {
        return None;
    }
    let parse = |text: &String| text.parse().ok().filter(|number: &f64| number.is_finite());
    let numbers: Vec<f64> = values.iter().map(parse).collect::<Option<_>>()?;
    let low = numbers.iter().copied().reduce(f64::min)?;
    let high = numbers.iter().copied().reduce(f64::max)?;
    Some(ParamRange { low, high, log: low > 0.0 && high / low >= LOG_RATIO })
}
