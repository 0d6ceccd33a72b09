//! The axes of a search together, and the points between them.

use std::hash::{Hash, Hasher};

use trainyard_model::spec::{SearchSpace, Table};

use super::axis::Axis;

/// A value for each axis. None is NaN or -0, so equal points have equal bits.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Point(pub(super) Vec<f64>);

impl Eq for Point {}

impl Hash for Point {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.iter().for_each(|value| state.write_u64(value.to_bits()));
    }
}

pub(super) struct Space<'a> {
    names: Vec<&'a String>,
    pub(super) axes: Vec<Axis<'a>>,
}

impl<'a> Space<'a> {
    pub(super) fn new(space: &'a SearchSpace) -> Self {
        Self { names: space.keys().collect(), axes: space.values().map(Axis::new).collect() }
    }

    /// How many points there are, unless an axis has floats or they are too many to count.
    pub(super) fn count(&self) -> Option<u64> {
        self.axes.iter().try_fold(1u64, |count, axis| count.checked_mul(axis.count()?))
    }

    /// Each axis with the value that `point` has on it.
    pub(super) fn along(&self, point: &Point) -> impl Iterator<Item = (&Axis<'a>, f64)> {
        self.axes.iter().zip(point.0.iter().copied())
    }

    pub(super) fn point_at(&self, positions: impl Iterator<Item = f64>) -> Point {
        Point(self.axes.iter().zip(positions).map(|(axis, position)| axis.value_at(position)).collect())
    }

    /// Counts on from `point` like an odometer, to the first point that is not tried. If all are tried, or the space has
    /// no [`count`](Self::count), that is `point` itself.
    pub(super) fn untried_from(&self, mut point: Point, is_tried: impl Fn(&Point) -> bool) -> Point {
        for _ in 0..self.count().unwrap_or(0) {
            if !is_tried(&point) {
                break;
            }
            for (axis, value) in self.axes.iter().zip(&mut point.0) {
                *value = axis.after(*value);
                if *value > axis.nth(0) {
                    break;
                }
            }
        }
        point
    }

    /// Returns `None` if a value is missing, or outside of the space.
    pub(super) fn read(&self, table: &Table) -> Option<Point> {
        // Both are sorted by name, so one pass finds them all.
        let mut entries = table.iter();
        let mut values = Vec::with_capacity(self.axes.len());
        for (name, axis) in self.names.iter().zip(&self.axes) {
            let (_, text) = entries.find(|(key, _)| key == name)?;
            values.push(axis.read(text)?);
        }
        Some(Point(values))
    }

    pub(super) fn write(&self, point: &Point) -> Table {
        let texts = self.along(point).map(|(axis, value)| axis.write(value));
        self.names.iter().copied().cloned().zip(texts).collect()
    }
}
