//! The tree-structured Parzen estimator (Bergstra et al., 2011), with kernels over all axes at once.
//!
//! The best trials make one density and the others a second. Of some candidates from the first, the draw is the one
//! where the first is highest against the second. Run `scripts/bench sampler` after changing a constant.

use std::cmp::Reverse;

use fastrand::Rng;
use foldhash::HashMap;

use super::history::{self, Record};
use super::parzen::{Bandwidth, Density};
use super::space::{Point, Space};
use super::{Trial, even};

/// The first trials are even draws.
const EVEN_TRIALS: u32 = 10;
/// So are later ones, until this many have ended.
const MIN_ENDED: usize = 5;
/// Losers end first, so more are needed while none has finished.
const MIN_ENDED_IF_NONE_FINISHED: usize = 10;
const GOOD_SHARE: f64 = 0.2;
const MAX_GOOD: usize = 25;
/// The weight of a good trial falls with this power of its place.
const WEIGHT_POWER: f64 = 2.0;
/// The most values in the density of the other trials, which takes most of a draw's time.
const MAX_OTHER_VALUES: usize = 8000;
const CANDIDATES: usize = 24;

type Entry<'a> = (&'a Point, &'a Record);

pub(super) fn draw(space: &Space<'_>, seed: u64, number: u32, earlier: &[Trial<'_>]) -> Point {
    let records = history::read(space, earlier);
    let is_tried = |point: &Point| records.contains_key(point);
    let model = if number < EVEN_TRIALS { None } else { Model::fit(space, &records) };
    let mut random = Rng::with_seed(even::mix(!seed, number.into()));
    if let Some(point) = model.and_then(|model| model.propose(&mut random, is_tried)) {
        return point;
    }
    space.untried_from(even::draw(space, seed, number), is_tried)
}

struct Model<'a> {
    good: Density<'a>,
    others: Density<'a>,
}

impl<'a> Model<'a> {
    /// Returns `None` while there is too little to learn from.
    fn fit(space: &'a Space<'a>, records: &HashMap<Point, Record>) -> Option<Self> {
        let ended = records.values().filter(|record| record.has_ended()).count();
        let has_finished = records.values().any(|record| record.has_finished);
        if ended < if has_finished { MIN_ENDED } else { MIN_ENDED_IF_NONE_FINISHED } {
            return None;
        }
        let (good, mut others) = split(records, ended);
        if good.is_empty() {
            return None;
        }
        others.truncate(MAX_OTHER_VALUES / space.axes.len().max(1));
        let weighted = good.iter().map(|(point, _)| *point).zip(weights(good.len()));
        Some(Self {
            good: Density::new(space, weighted, bandwidth(ended)),
            others: Density::new(space, others.iter().map(|(point, _)| (*point, 1.0)), bandwidth(ended)),
        })
    }

    /// In a discrete space, all candidates near the good trials may have been tried. Then any others compete.
    fn propose(&self, random: &mut Rng, is_tried: impl Fn(&Point) -> bool) -> Option<Point> {
        [Density::sample, Density::sample_prior].into_iter().find_map(|sample| {
            let untried = (0..CANDIDATES).map(|_| sample(&self.good, random)).filter(|point| !is_tried(point));
            let scored = untried.map(|point| (self.good.log_at(&point) - self.others.log_at(&point), point));
            scored.max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, point)| point)
        })
    }
}

/// Returns the good trials from the best, and the others from the running and the latest ones.
///
/// A running trial counts as a bad one until it has a result, which keeps the next draws away from it.
fn split(records: &HashMap<Point, Record>, ended: usize) -> (Vec<Entry<'_>>, Vec<Entry<'_>>) {
    let known = records.iter().filter(|(_, record)| record.is_running || record.has_ended());
    let (mut good, mut others): (Vec<_>, Vec<_>) = known.partition(|(_, record)| record.has_cost);
    good.sort_unstable_by(|(_, a), (_, b)| a.mean_rank().total_cmp(&b.mean_rank()).then(a.latest.cmp(&b.latest)));
    let count = (ended as f64 * GOOD_SHARE).ceil() as usize;
    others.extend(good.split_off(count.min(MAX_GOOD).min(good.len())));
    others.sort_unstable_by_key(|(_, record)| Reverse((record.is_running, record.latest)));
    (good, others)
}

/// The weights of the good trials, from the best. Their mean is 1.
fn weights(count: usize) -> impl Iterator<Item = f64> {
    let falling = (1..=count).map(|place| (place as f64).powf(-WEIGHT_POWER));
    let mean = falling.clone().sum::<f64>() / count as f64;
    falling.map(move |weight| weight / mean)
}

/// Kernels narrow as results come in, so a search first explores and then refines.
fn bandwidth(ended: usize) -> Bandwidth {
    let tens = ended as f64 / 10.0;
    Bandwidth { width: (0.18 * tens.powf(-0.75)).max(0.01), choice_redraw: (0.8 * tens.powf(-0.3)).min(1.0) }
}
