//! Where the readers deliver metrics.

use trainyard_formats::series::Point;

/// Is called with a metric's name and each point as it is read. A point with the same step as the one before it replaces
/// that one.
pub trait Sink: FnMut(&str, Point) {}

impl<T: FnMut(&str, Point)> Sink for T {}
