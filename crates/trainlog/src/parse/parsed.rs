//! The result of parsing one frame.

use std::ops::Range;

use super::names::{self, NameRole};

/// A counter, with its total where that is shown.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Count {
    pub(crate) at: u64,
    pub(crate) of: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Epoch {
    pub(crate) value: f64,
    pub(crate) of: Option<u64>,
    /// Set if the value counts the epochs that are done, as `0.25` does.
    pub(crate) is_fractional: bool,
}

#[derive(Clone, Debug)]
pub(crate) struct ParsedMetric {
    pub(super) name: Range<usize>,
    pub(crate) role: NameRole,
    pub(crate) value: f64,
}

/// The counters and metrics in one frame. One value is reused from frame to frame, so that parsing allocates nothing.
#[derive(Clone, Debug, Default)]
#[expect(clippy::struct_excessive_bools, reason = "each is a separate fact about the frame")]
pub(crate) struct ParsedFrame {
    pub(crate) step: Option<Count>,
    pub(crate) epoch: Option<Epoch>,
    pub(crate) total_steps: Option<u64>,
    pub(crate) total_epochs: Option<u64>,
    pub(crate) metrics: Vec<ParsedMetric>,
    /// The names of the metrics, one after another.
    pub(super) names: String,
    /// A word such as `Validation` shows that the counters are not the training's.
    pub(crate) is_validation: bool,
    /// A counter stands in a sentence, as in `saving at epoch 3`.
    pub(crate) is_prose: bool,
    /// The frame is about an earlier step, as in `Best epoch: 2`.
    pub(crate) is_about_earlier_step: bool,
    /// The frame is from Lightning, which counts epochs from 0.
    pub(crate) is_lightning: bool,
    /// The frame is surely about training: it is from a file or a pattern that the user named, or has only an epoch.
    pub(crate) is_trusted: bool,
}

impl ParsedFrame {
    pub(crate) fn clear(&mut self) {
        let mut metrics = std::mem::take(&mut self.metrics);
        let mut names = std::mem::take(&mut self.names);
        metrics.clear();
        names.clear();
        *self = Self { metrics, names, ..Self::default() };
    }

    pub(crate) fn name(&self, metric: &ParsedMetric) -> &str {
        &self.names[metric.name.clone()]
    }

    pub(crate) fn has_loss(&self) -> bool {
        self.metrics.iter().any(|metric| matches!(metric.role, NameRole::Loss(_)))
    }

    /// Adds a named number as a counter, a total or a metric, whichever its name says.
    pub(crate) fn add(&mut self, name: &str, value: f64) {
        let start = self.names.len();
        self.names.push_str(name);
        let role = names::role(&name.to_ascii_lowercase());
        self.add_pending(start, role, value, value.fract() == 0.0, None);
    }

    /// Like [`Self::add`], for the name that has been appended to `names` at `start`. Only a metric's name stays there.
    #[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss)]
    pub(super) fn add_pending(&mut self, start: usize, role: NameRole, value: f64, is_whole: bool, of: Option<u64>) {
        let count = (is_whole && value >= 0.0).then_some(value as u64);
        match role {
            // Of two counters, the one with a total wins, and otherwise the first.
            NameRole::Step if self.step.is_none_or(|step| step.of.is_none() && of.is_some()) => {
                self.step = count.map(|at| Count { at, of }).or(self.step);
            }
            NameRole::Epoch if self.epoch.is_none() && value >= 0.0 && value.is_finite() => {
                self.epoch = Some(Epoch { value, of, is_fractional: !is_whole });
            }
            NameRole::TotalSteps => self.total_steps = count,
            NameRole::TotalEpochs => self.total_epochs = count,
            NameRole::Noise => self.is_lightning |= &self.names[start..] == "v_num",
            NameRole::Step | NameRole::Epoch => {}
            _ if of.is_some() => {}
            _ => {
                self.metrics.push(ParsedMetric { name: start..self.names.len(), role, value });
                return;
            }
        }
        self.names.truncate(start);
    }
}
