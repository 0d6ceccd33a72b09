//! The tree-structured Parzen estimator (Bergstra et al., 2011), with kernels over all axes at once.
//!
//! The best trials make one density and the others a second. Of some candidates from the first, the draw is the one
//! where the first is highest against the second.

use std::cmp::Reverse;

use fastrand::Rng;
use foldhash::HashMap;

use super::history::{self, Record};
use super::parzen::Density;
use super::space::{Point, Space};
use super::{Trial, even};

const MAX_GOOD: usize = 25;
const MAX_OTHER_VALUES: usize = 8000;

pub(super) fn knob(_name: &str, default: f64) -> f64 {
    default
}

pub(super) fn draw(space: &Space<'_>, seed: u64, number: u32, earlier: &[Trial<'_>]) -> Point {
    let records = history::read(space, earlier);
    let is_tried = |point: &Point| records.contains_key(point);
    let model = if f64::from(number) < knob("START", 10.0) { None } else { Model::fit(space, &records) };
    let mut random = Rng::with_seed(even::mix(!seed, number.into()));
    model.and_then(|model| model.propose(&mut random, is_tried)).unwrap_or_else(|| {
        let point = even::draw(space, seed, number);
        space.next_untried(point.clone(), is_tried).unwrap_or(point)
    })
}

struct Model<'a> {
    good: Density<'a>,
    others: Density<'a>,
}

impl<'a> Model<'a> {
    fn fit(space: &'a Space<'a>, records: &HashMap<Point, Record>) -> Option<Self> {
        let mut ranked: Vec<_> = records.iter().filter(|(_, it)| it.has_cost).collect();
        let ended = records.values().filter(|it| it.rank().is_some()).count();
        let needed = if records.values().any(|it| it.has_finished) { knob("NEED", 5.0) } else { knob("NEEDS", 10.0) };
        if ranked.is_empty() || (ended as f64) < needed {
            return None;
        }
        let rank = |record: &Record| record.rank().unwrap_or(f64::MAX);
        ranked.sort_unstable_by(|(_, a), (_, b)| rank(a).total_cmp(&rank(b)).then(a.latest.cmp(&b.latest)));
        let count = ((ended as f64 * knob("GAMMA", 0.1)).ceil() as usize).min(MAX_GOOD).min(ranked.len());
        let mut others = ranked.split_off(count);
        others.extend(records.iter().filter(|(_, it)| !it.has_cost && (it.is_running || it.rank().is_some())));
        others.sort_unstable_by_key(|(_, it)| Reverse((it.is_running, it.latest)));
        others.truncate((MAX_OTHER_VALUES / space.axes.len().max(1)).max(100));
        let power = knob("POWER", 0.0);
        let raw = |at: usize| (at as f64 + 1.0).powf(-power);
        let norm = count as f64 / (0..count).map(raw).sum::<f64>();
        let good: Vec<_> = ranked.iter().enumerate().map(|(at, &(point, _))| (point, raw(at) * norm)).collect();
        let liar = knob("LIAR", 1.0);
        let others: Vec<_> =
            others.iter().map(|&(point, it)| (point, if it.rank().is_none() { liar } else { 1.0 })).collect();
        let width = (knob("W", 0.2)
            * (ended as f64 / 10.0).powf(-knob("WP", 0.6))
            * (space.axes.len() as f64 / 4.0).powf(knob("WD", 0.0)))
        .clamp(0.01, 0.5);
        let redraw = (knob("R", 0.5) * (ended as f64 / 10.0).powf(-knob("RP", 0.3))).clamp(0.05, 1.0);
        Some(Self {
            good: Density::new(space, &good, width, redraw, knob("GAP", 0.5)),
            others: Density::new(
                space,
                &others,
                width * knob("OW", 1.0),
                (redraw * knob("OR", 1.0)).min(1.0),
                knob("OGAP", 0.5),
            ),
        })
    }

    fn propose(&self, random: &mut Rng, is_tried: impl Fn(&Point) -> bool) -> Option<Point> {
        let best_of = |sample: &mut dyn FnMut() -> Point| {
            let untried = (0..knob("CAND", 24.0) as usize).map(|_| sample()).filter(|point| !is_tried(point));
            let scored = untried.map(|point| (self.good.log_at(&point) - self.others.log_at(&point), point));
            scored.max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, point)| point)
        };
        best_of(&mut || self.good.sample(random)).or_else(|| best_of(&mut || self.good.sample_prior(random)))
    }
}
