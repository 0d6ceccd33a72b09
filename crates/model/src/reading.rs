//! What is read from a run: how far it is, what is wrong, and in the end why it failed and what it made.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::artifact::Artifact;
use crate::curve::GoalCurve;
use crate::hang::Hang;
use crate::job::{Divergence, Failure};
use crate::manifest::Lookup;
use crate::metrics::Number;
use crate::saves::Saves;
use crate::{JobId, Size, Warning};

/// Null stands for unknown.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Progress {
    /// As the log shows it: within the epoch, where it counts so.
    pub step: Option<u64>,
    pub total_steps: Option<u64>,
    /// From 1.
    pub epoch: Option<u64>,
    pub total_epochs: Option<u64>,
    pub loss: Option<Number>,
    pub eta_s: Option<u64>,
    /// How much of the whole run is done, from 0 to 1.
    pub fraction: Option<f64>,
}

impl Progress {
    /// `epoch 2/3, step 1,200/5,000`, with as much as is known.
    pub fn place(&self) -> String {
        let mut parts = Vec::new();
        for (noun, current, total) in [("epoch", self.epoch, self.total_epochs), ("step", self.step, self.total_steps)]
        {
            match (current, total) {
                (Some(current), Some(total)) => parts.push(format!("{noun} {}/{}", grouped(current), grouped(total))),
                (Some(current), None) => parts.push(format!("{noun} {}", grouped(current))),
                (None, _) => {}
            }
        }
        parts.join(", ")
    }
}

/// `12,000`.
pub fn grouped(number: u64) -> String {
    if number < 1000 { number.to_string() } else { format!("{},{:03}", grouped(number / 1000), number % 1000) }
}

/// What the node has read of a running attempt so far.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct AttemptReading {
    pub progress: Progress,
    /// The warnings that hold at this moment.
    pub warnings: Vec<Warning>,
    pub gpu_usage: Option<GpuUsage>,
    /// Set if the job's sweep has a goal, and that has been read.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub goal: Option<Arc<GoalCurve>>,
    /// Set while the job is stalled, and if it has ended in a stall.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hang: Option<Arc<Hang>>,
    /// Set if the job has `stop_on`, and its loss stays not finite.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub divergence: Option<Divergence>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub saves: Saves,
}

fn is_default(saves: &Saves) -> bool {
    *saves == Saves::default()
}

/// From samples of its cards.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct GpuUsage {
    /// In bytes, on its fullest card.
    pub peak_memory: Option<u64>,
    /// In bytes: all that its smallest card has.
    pub card_memory: Option<u64>,
    /// In percent.
    pub mean_utilization: Option<f64>,
    pub samples: u64,
    /// Those of the samples in which a card did nothing.
    #[serde(default)]
    pub idle_samples: u64,
}

impl GpuUsage {
    /// The peak of memory with a fifth to spare, in whole gigabytes, because samples miss the shortest peaks.
    pub fn sufficient_vram(&self) -> Option<Size> {
        self.peak_memory.filter(|&peak| peak > 0).map(|peak| Size((peak + peak / 5).next_multiple_of(1 << 30)))
    }
}

/// The final report of an attempt, which its node sends when it has read the whole log and hashed the outputs.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct FinalReport {
    pub reading: AttemptReading,
    /// What the log says of a failure.
    pub cause: Option<Failure>,
    /// The files that matched `expect`.
    pub outputs: Vec<Artifact>,
    /// What the node's cache had, and lacked, of what the attempt needed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub cache: Vec<Lookup>,
    /// The attempt has run out of GPU memory within its share, while this job was above its own on the same card.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub crowded_by: Option<JobId>,
}
