//! What one frame states, taken by itself.

mod bar;
pub(crate) mod names;
mod phrases;
mod table;
mod tokens;

use std::ops::Range;

pub(crate) use bar::{Bar, Purpose};
use names::Role;
pub(crate) use table::Table;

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
    /// It counts the epochs that are done, as in `0.25`.
    pub(crate) is_fractional: bool,
}

#[derive(Clone, Debug)]
pub(crate) struct Metric {
    name: Range<usize>,
    pub(crate) role: Role,
    pub(crate) value: f64,
}

/// Reused from frame to frame, so that reading allocates nothing.
#[derive(Clone, Debug, Default)]
#[expect(clippy::struct_excessive_bools, reason = "each is a separate fact about the frame")]
pub(crate) struct Statement {
    pub(crate) step: Option<Count>,
    pub(crate) epoch: Option<Epoch>,
    pub(crate) total_steps: Option<u64>,
    pub(crate) total_epochs: Option<u64>,
    pub(crate) metrics: Vec<Metric>,
    names: String,
    /// A word such as `Validation` says that its counters are not the training's.
    pub(crate) is_validation: bool,
    /// A counter stands in a sentence, as in `saving at epoch 3`.
    pub(crate) is_prose: bool,
    /// It recalls an earlier step.
    pub(crate) looks_back: bool,
    /// It is Lightning's, which counts epochs from 0.
    pub(crate) is_lightning: bool,
    /// It needs no further evidence: it comes from a file or a pattern that the user named, or is an epoch alone.
    pub(crate) is_vouched_for: bool,
}

impl Statement {
    pub(crate) fn clear(&mut self) {
        let (mut metrics, mut names) = (std::mem::take(&mut self.metrics), std::mem::take(&mut self.names));
        metrics.clear();
        names.clear();
        *self = Self { metrics, names, ..Self::default() };
    }

    pub(crate) fn name(&self, metric: &Metric) -> &str {
        &self.names[metric.name.clone()]
    }

    pub(crate) fn has_loss(&self) -> bool {
        self.metrics.iter().any(|metric| matches!(metric.role, Role::Loss(_)))
    }

    /// Adds a named number, whatever it turns out to be.
    pub(crate) fn add(&mut self, name: &str, value: f64) {
        let start = self.names.len();
        self.names.push_str(name);
        let role = names::role(&name.to_ascii_lowercase());
        self.take(start, role, value, value.fract() == 0.0, None);
    }

    /// Takes the name that `names` holds from `start` on.
    #[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss)]
    fn take(&mut self, start: usize, role: Role, value: f64, is_whole: bool, of: Option<u64>) {
        let count = (is_whole && value >= 0.0).then_some(value as u64);
        match role {
            // Of two counters the one with a total says more, and otherwise the first.
            Role::Step if self.step.is_none_or(|step| step.of.is_none() && of.is_some()) => {
                self.step = count.map(|at| Count { at, of }).or(self.step);
            }
            Role::Epoch if self.epoch.is_none() && value >= 0.0 && value.is_finite() => {
                self.epoch = Some(Epoch { value, of, is_fractional: !is_whole });
            }
            Role::TotalSteps => self.total_steps = count,
            Role::TotalEpochs => self.total_epochs = count,
            Role::Noise => self.is_lightning |= &self.names[start..] == "v_num",
            Role::Step | Role::Epoch => {}
            _ if of.is_some() => {}
            _ => return self.metrics.push(Metric { name: start..self.names.len(), role, value }),
        }
        self.names.truncate(start);
    }
}

/// Takes off the prefixes by which launchers say which rank printed a line: `[rank1]:`, `[default1]:`, `[rank 1]`.
pub(crate) fn split_rank(mut text: &str) -> (Option<u32>, &str) {
    let mut rank = None;
    while let Some(rest) = ["[rank", "[default", "[Rank", "[RANK"].iter().find_map(|prefix| text.strip_prefix(prefix))
        && let Some((number, rest)) = rest.split_once(']')
        && let Ok(number) = number.trim_start_matches([' ', ':']).parse()
    {
        let rest = rest.strip_prefix(':').unwrap_or(rest);
        (rank, text) = (Some(number), rest.strip_prefix(' ').unwrap_or(rest));
    }
    (rank, text)
}
