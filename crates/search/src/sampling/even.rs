//! Random draws that cover the space evenly: a scrambled Sobol sequence.

use fastrand::Rng;
use foldhash::HashSet;
use sobol_burley::NUM_DIMENSIONS;

use super::axis::Axis;
use super::space::{Point, Space};

/// `sobol_burley` gives this many points for one seed.
const SOBOL_LENGTH: u32 = 1 << 16;
/// The positions of `sobol_burley` are multiples of this.
const SOBOL_STEP: f64 = f32::EPSILON as f64;
/// An axis with at most this many values takes each of them once before it takes any again.
const MAX_BALANCED: u64 = 256;
/// The most trials in a row that a discrete space keeps apart. A draw goes over those before it in its round.
const MAX_ROUND: u32 = 1024;
/// How many repeats in a row are skipped, before an untried point is looked for by counting.
const MAX_SKIPS: usize = 8;

pub(super) fn draw(space: &Space<'_>, seed: u64, number: u32) -> Point {
    let Some(count) = space.count() else {
        return Sequence::new(space, seed, number).next_point();
    };
    let round = count.min(MAX_ROUND.into()) as u32;
    let mut sequence = Sequence::new(space, mix(seed, (number / round).into()), 0);
    let mut tried = HashSet::default();
    for _ in 0..number % round {
        tried.insert(sequence.next_untried(&tried));
    }
    sequence.next_untried(&tried)
}

/// A seed for one `part` of the work, which is unrelated to those of other parts and of neighbouring seeds.
pub(super) fn mix(seed: u64, part: u64) -> u64 {
    Rng::with_seed(Rng::with_seed(seed).u64(..) ^ part).u64(..)
}

struct Sequence<'a> {
    space: &'a Space<'a>,
    columns: Vec<Column>,
    index: u32,
}

impl<'a> Sequence<'a> {
    fn new(space: &'a Space<'a>, seed: u64, index: u32) -> Self {
        let columns = (0..space.axes.len() as u32).map(|dimension| Column::new(seed, dimension)).collect();
        Self { space, columns, index }
    }

    fn next_point(&mut self) -> Point {
        let index = self.index;
        self.index = index.wrapping_add(1);
        Point(self.columns.iter_mut().zip(&self.space.axes).map(|(column, axis)| column.value(axis, index)).collect())
    }

    fn next_untried(&mut self, tried: &HashSet<Point>) -> Point {
        for _ in 0..MAX_SKIPS {
            let point = self.next_point();
            if !tried.contains(&point) {
                return point;
            }
        }
        self.space.untried_from(self.next_point(), |point| tried.contains(point))
    }
}

/// One dimension of the sequence.
struct Column {
    seed: u64,
    dimension: u32,
    /// The block that was last put in order, and its indices from the lowest position to the highest.
    block: Option<u32>,
    order: Vec<u32>,
}

impl Column {
    fn new(seed: u64, dimension: u32) -> Self {
        let seed = mix(seed, (dimension / NUM_DIMENSIONS).into());
        Self { seed, dimension: dimension % NUM_DIMENSIONS, block: None, order: Vec::new() }
    }

    fn value(&mut self, axis: &Axis<'_>, index: u32) -> f64 {
        match axis.count() {
            Some(count) if count <= MAX_BALANCED && !axis.is_log() => axis.nth(self.rank_in_block(index, count as u32)),
            _ => axis.value_at(self.position(index)),
        }
    }

    /// Sobol points fall equally into 2, 4 or 8 parts, but only roughly into 3 or 5. Ranks are equal for any `size`.
    fn rank_in_block(&mut self, index: u32, size: u32) -> u64 {
        let block = index / size;
        if self.block != Some(block) {
            let mut order: Vec<u32> = (0..size).map(|offset| (block * size).wrapping_add(offset)).collect();
            order.sort_by_cached_key(|&index| self.position(index).to_bits());
            self.order = order;
            self.block = Some(block);
        }
        self.order.iter().take_while(|&&other| other != index).count() as u64
    }

    fn position(&self, index: u32) -> f64 {
        let scramble = mix(self.seed, (index / SOBOL_LENGTH).into()) as u32;
        let coarse = sobol_burley::sample(index % SOBOL_LENGTH, self.dimension, scramble);
        // Without the fine part, a range of billions would give only multiples of some power of two.
        let fine = Rng::with_seed(mix(self.seed, coarse.to_bits().into())).f64();
        f64::from(coarse) + fine * SOBOL_STEP
    }
}
