//! Making one point of an evaluation that is printed batch by batch.

use crate::formats::{Count, Metric};

/// The figures of an evaluation count once this share of its batches is done, in percent. Few loops print their last.
const LEAST_PERCENT_DONE: u64 = 75;
/// The first changes of a figure are compared with the later ones.
const EARLY_CHANGES: u32 = 3;

/// The batches of the evaluation that is under way.
#[derive(Clone, Debug, Default)]
pub(super) struct Batches {
    template: u64,
    last: u64,
    stride: u64,
    is_under_way: bool,
    is_repeat: bool,
    columns: Vec<BatchColumn>,
}

#[derive(Clone, Copy, Debug, Default)]
struct BatchColumn {
    count: u32,
    sum: f64,
    last: f64,
    early_change: f64,
    late_change: f64,
}

impl Batches {
    /// Goes on to the batch `count`. Returns whether the evaluation is as good as done.
    pub(super) fn begin(&mut self, template: u64, count: Count) -> bool {
        if template != self.template || count.at < self.last {
            self.end();
        }
        self.template = template;
        self.is_repeat = count.at == self.last && self.is_under_way;
        if !self.is_repeat {
            self.stride = if self.is_under_way { count.at - self.last } else { 1 };
        }
        self.is_under_way = true;
        self.last = count.at;
        let is_nearly_done =
            |of: u64| count.at.saturating_add(1).saturating_mul(100) >= of.saturating_mul(LEAST_PERCENT_DONE);
        count.of.is_none_or(|of| is_nearly_done(of) && count.at.saturating_add(self.stride) >= of)
    }

    /// Whether `count` is the next batch of the evaluation that is under way.
    pub(super) fn goes_on(&self, template: u64, count: Count) -> bool {
        self.is_under_way && template == self.template && count.at >= self.last
    }

    pub(super) fn end(&mut self) {
        self.is_under_way = false;
        self.columns.clear();
    }

    /// Adds this batch's metric number `index`, and returns its mean over the batches so far.
    pub(super) fn mean(&mut self, index: usize, metric: &Metric<'_>) -> f64 {
        if self.columns.len() <= index {
            self.columns.resize(index + 1, BatchColumn::default());
        }
        let column = &mut self.columns[index];
        column.add(metric.value, self.is_repeat);
        match metric.bracketed {
            Some(mean) => mean,
            None if column.is_running_mean() => metric.value,
            None => column.sum / f64::from(column.count),
        }
    }
}

impl BatchColumn {
    /// A bar shows a new count first and its new figures after, so with `is_repeat` the value replaces the last.
    fn add(&mut self, value: f64, is_repeat: bool) {
        let change = (value - self.last).abs();
        if is_repeat && self.count > 0 {
            self.sum -= self.last;
        } else {
            self.count = self.count.saturating_add(1);
        }
        match self.count {
            ..=1 => {}
            count if count <= EARLY_CHANGES + 1 => self.early_change += change,
            _ => self.late_change += change,
        }
        self.sum += value;
        self.last = value;
    }

    /// A running mean settles, and the figures of single batches do not. A few values cannot tell, and pass for a mean.
    fn is_running_mean(&self) -> bool {
        let late_changes = self.count.saturating_sub(EARLY_CHANGES + 1);
        let late = self.late_change / f64::from(late_changes);
        late_changes < 2 || late <= 0.6 * self.early_change / f64::from(EARLY_CHANGES)
    }
}
