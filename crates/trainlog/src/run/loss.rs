//! Choosing the figure that stands for the training's loss. Of several components none does, since each would mislead.

use crate::formats::{LossKind, Metric, Role};

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct TrainingLoss {
    whole: Option<f64>,
    component: Parts,
    objective: Parts,
}

/// The losses of one kind that a run has printed.
#[derive(Clone, Copy, Debug, Default)]
enum Parts {
    #[default]
    None,
    /// The hash of the name's stem, and the last value.
    One(u64, f64),
    Several,
}

impl Parts {
    fn add(&mut self, metric: &Metric<'_>) {
        let name = metric.stem_hash;
        *self = match *self {
            Self::One(known, _) if known != name => Self::Several,
            Self::Several => Self::Several,
            _ => Self::One(name, metric.value),
        };
    }
}

impl TrainingLoss {
    /// Takes the training's metrics of one report.
    pub(super) fn see<'a>(&mut self, metrics: impl Iterator<Item = Metric<'a>>) {
        // The first of each kind, from `Total` to `Mean`.
        let mut wholes = [None; 3];
        let mut has_component = false;
        for metric in metrics {
            match metric.role {
                Role::Loss(LossKind::Component) => {
                    has_component = true;
                    self.component.add(&metric);
                }
                Role::Loss(LossKind::Objective) => self.objective.add(&metric),
                Role::Loss(kind) => wholes[kind as usize] = wholes[kind as usize].or(Some(metric.value)),
                _ => {}
            }
        }
        // Beside a plain `loss` and no components, `total_loss` is a sum over the steps.
        let [total, whole, mean] = wholes;
        self.whole = total.filter(|_| has_component).or(whole).or(total).or(mean).or(self.whole);
    }

    pub(super) fn value(&self) -> Option<f64> {
        match (self.whole, self.component, self.objective) {
            (Some(value), ..) | (None, Parts::One(_, value), _) | (None, Parts::None, Parts::One(_, value)) => {
                Some(value)
            }
            _ => None,
        }
    }
}
