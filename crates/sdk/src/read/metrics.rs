//! Summing up the points of a file as they are read.

use std::collections::BTreeMap;

use serde::Serialize;
use trainyard_formats::series::{Point, SeriesNumbers};
use trainyard_model::Warning;
use trainyard_model::metrics::Number;
use trainyard_model::redact::Redactor;
use trainyard_trainlog::Sink;

#[derive(Clone, Debug, Serialize)]
pub struct Metric {
    pub count: u64,
    /// The step of the first point that has one.
    pub first_step: Option<u64>,
    pub last_step: Option<u64>,
    pub last: Number,
    /// This is empty unless the request keeps the points.
    pub points: Vec<MetricPoint>,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct MetricPoint {
    pub step: Option<u64>,
    pub value: Number,
}

pub(super) struct Metrics {
    numbers: SeriesNumbers,
    /// Each metric with its last point, by its number.
    series: Vec<(Metric, Point)>,
    keeps_points: bool,
}

impl Metrics {
    pub(super) fn new(redactor: Redactor, keeps_points: bool) -> Self {
        Self { numbers: SeriesNumbers::new(redactor), series: Vec::new(), keeps_points }
    }

    pub(super) fn sink(&mut self) -> impl Sink {
        move |name: &str, point: Point| self.add(name, point)
    }

    fn add(&mut self, name: &str, point: Point) {
        // All points come from one file, so no series takes the place of another.
        let Some(number) = self.numbers.number(name, false) else { return };
        if number == self.series.len() {
            let empty = Metric { count: 0, first_step: None, last_step: None, last: point.value, points: Vec::new() };
            self.series.push((empty, point));
        }
        let (metric, last) = &mut self.series[number];
        if metric.count > 0 && point.replaces(*last) {
            metric.points.pop();
        } else {
            metric.count += 1;
        }
        if self.keeps_points {
            metric.points.push(MetricPoint { step: point.step, value: point.value });
        }
        metric.first_step = metric.first_step.or(point.step);
        metric.last_step = point.step.or(metric.last_step);
        metric.last = point.value;
        *last = point;
    }

    pub(super) fn last_of(&self, name: &str) -> Option<Number> {
        let number = self.numbers.keys().iter().position(|key| key.name == name)?;
        Some(self.series[number].0.last)
    }

    pub(super) fn warning(&self) -> Option<Warning> {
        self.numbers.warning()
    }

    pub(super) fn by_name(self) -> BTreeMap<String, Metric> {
        let names = self.numbers.keys().iter().map(|key| key.name.clone());
        names.zip(self.series.into_iter().map(|(metric, _)| metric)).collect()
    }
}
