//! Making one point of an evaluation that is printed batch by batch.

use crate::formats::{Count, LossKind, Metric, Role};

/// The figures on an evaluation's bar count once this share of its batches is done, in percent. Its end may not be drawn.
const LEAST_PERCENT_DONE: u64 = 75;
/// The first changes of a figure are compared with the later ones.
const EARLY_CHANGES: u32 = 3;

/// One print of an evaluation's loop.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Batch {
    pub(super) count: Count,
    pub(super) is_on_bar: bool,
}

impl Batch {
    pub(super) fn in_line(count: Count) -> Self {
        Self { count, is_on_bar: false }
    }
}

/// The batches of the evaluation that is under way.
#[derive(Clone, Debug, Default)]
pub(super) struct Batches {
    template: u64,
    last: Batch,
    stride: u64,
    is_under_way: bool,
    is_repeat: bool,
    columns: Vec<BatchColumn>,
}

#[derive(Clone, Copy, Debug, Default)]
#[expect(clippy::struct_excessive_bools, reason = "each is a separate fact about the figure")]
struct BatchColumn {
    count: u32,
    sum: f64,
    last: f64,
    early_change: f64,
    late_change: f64,
    last_batch: u64,
    last_change: f64,
    /// Some change was larger than the one before.
    has_grown_wilder: bool,
    /// It has fallen further than a mean of positive figures can.
    has_plunged: bool,
    /// The bar shows each figure before it counts its batch, so its last count brings no new one.
    is_ahead: bool,
    /// The last value came with a new count, but may be that of the batch before.
    may_be_stale: bool,
}

impl Batches {
    /// Goes on to `batch`. Returns whether the evaluation is as good as done.
    pub(super) fn begin(&mut self, template: u64, batch: Batch) -> bool {
        let count = batch.count;
        if template != self.template || self.has_passed(count) {
            self.end();
        }
        self.template = template;
        self.is_repeat = count.at == self.last.count.at && self.is_under_way;
        if !self.is_repeat {
            self.stride = if self.is_under_way { count.at - self.last.count.at } else { 1 };
        }
        self.is_under_way = true;
        self.last = batch;
        let is_nearly_done =
            |of: u64| count.at.saturating_add(1).saturating_mul(100) >= of.saturating_mul(LEAST_PERCENT_DONE);
        // Lines come at a fixed stride, which shows that no other will follow.
        let is_last_print = |of: u64| count.at.saturating_add(self.stride) >= of;
        count.of.is_none_or(|of| is_last_print(of) && (!batch.is_on_bar || is_nearly_done(of)))
    }

    pub(super) fn is_under_way(&self) -> bool {
        self.is_under_way
    }

    pub(super) fn has_passed(&self, count: Count) -> bool {
        count.at < self.last.count.at
    }

    /// Whether `count` is the next batch of the evaluation that is under way.
    pub(super) fn goes_on(&self, template: u64, count: Count) -> bool {
        self.is_under_way && template == self.template && !self.has_passed(count)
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
        column.add(metric.value, self.last, self.is_repeat);
        let is_mean_expected = self.last.is_on_bar || metric.role == Role::Loss(LossKind::Mean);
        match metric.bracketed {
            Some(mean) => mean,
            None if column.is_running_mean(is_mean_expected) => metric.value,
            None => column.sum / f64::from(column.count),
        }
    }
}

impl BatchColumn {
    fn add(&mut self, value: f64, batch: Batch, is_repeat: bool) {
        let is_unchanged = self.count > 0 && value.to_bits() == self.last.to_bits();
        self.is_ahead |= batch.is_on_bar && batch.count.at == 0;
        if batch.is_on_bar && is_unchanged && (is_repeat || (self.is_ahead && batch.count.is_complete())) {
            return;
        }
        // The count of an unfinished bar may lag, so there a new figure is a new batch, unless the last was stale.
        let may_lag = batch.is_on_bar && !batch.count.is_complete();
        if is_repeat && self.count > 0 && (self.may_be_stale || !may_lag) {
            self.sum -= self.last;
        } else {
            self.count = self.count.saturating_add(1);
        }
        if self.count > 1 && !is_unchanged {
            self.note_change(value, batch.count.at);
        }
        self.may_be_stale = is_unchanged;
        self.sum += value;
        self.last = value;
        self.last_batch = batch.count.at;
    }

    #[expect(clippy::cast_precision_loss)]
    fn note_change(&mut self, value: f64, batch: u64) {
        let change = (value - self.last).abs();
        if self.count <= EARLY_CHANGES + 1 {
            self.early_change += change;
        } else {
            self.late_change += change;
        }
        self.has_grown_wilder |= self.count > 2 && change > self.last_change;
        self.last_change = change;
        let most_batches = (batch as f64 + 1.0).max(f64::from(self.count));
        self.has_plunged |= value >= 0.0 && value * most_batches < self.last * self.last_batch as f64;
    }

    /// A running mean settles, and the figures of single batches do not.
    fn is_running_mean(&self, is_expected: bool) -> bool {
        let late_changes = self.count.saturating_sub(EARLY_CHANGES + 1);
        if late_changes < 2 {
            // A few values tell little. Their mean is near the truth in either case, and the last only in one.
            return !self.has_plunged && (is_expected || (self.count > EARLY_CHANGES && !self.has_grown_wilder));
        }
        self.late_change / f64::from(late_changes) <= 0.6 * self.early_change / f64::from(EARLY_CHANGES)
    }
}
