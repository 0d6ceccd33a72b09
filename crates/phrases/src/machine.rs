//! Short descriptions of a GPU and a node.

use trainyard_model::api::{GpuJob, GpuStatus, NodeState, NodeStatus};
use trainyard_model::card::Obstacle;
use trainyard_model::{Size, joined};

use crate::{Phrase, Tone};

/// The fewest bytes of memory that are worth mentioning. An idle card shows less than this in use.
const MIN_SHOWN_MEMORY: u64 = 64 << 20;

pub trait GpuPhrases {
    /// The memory in use and in all, like `18G / 24G`.
    fn memory(&self) -> Option<String>;
    /// Whether the GPU is free, and not reserved for a job that waits.
    fn is_spare(&self) -> bool;
    /// Who has the GPU, or why nobody can.
    fn describe(&self) -> Phrase;
}

impl GpuPhrases for GpuStatus {
    fn memory(&self) -> Option<String> {
        Some(format!("{} / {}", Size(self.card.memory_used?), Size(self.card.memory_total?)))
    }

    fn is_spare(&self) -> bool {
        self.free && self.kept_for.is_none()
    }

    fn describe(&self) -> Phrase {
        let Self { node_state, card, free, memory_free, jobs, kept_for, .. } = self;
        if *node_state == NodeState::Unreachable {
            let last_jobs = joined(jobs.iter().map(|job| job.id), ", ").map(|ids| format!(", and last ran job {ids}"));
            return (format!("node is unreachable{}", last_jobs.unwrap_or_default()), Tone::Bad);
        }
        let gpu_job = |GpuJob { id, name, owner, vram }: &GpuJob| {
            format!("job {id} ({name}) of {owner}{}", vram.map(|share| format!(" has {share}")).unwrap_or_default())
        };
        let foreign =
            card.foreign.as_ref().filter(|foreign| foreign.memory >= MIN_SHOWN_MEMORY).map(ToString::to_string);
        let (main, tone, foreign) = match (&card.obstacle, joined(jobs.iter().map(gpu_job), "; ")) {
            (Some(Obstacle::Broken(problem)), _) => (format!("set aside: {problem}"), Tone::Bad, None),
            (_, Some(jobs)) => (jobs, Tone::Busy, foreign),
            (Some(Obstacle::Foreign(holder) | Obstacle::Locked(holder)), None) => {
                (format!("in use: {holder}"), Tone::Notable, foreign.filter(|it| !holder.contains(it)))
            }
            (None, None) if *free => match kept_for {
                Some(job) => (format!("kept for job {job}"), Tone::Notable, foreign),
                None => ("free".to_owned(), Tone::Good, foreign),
            },
            (None, None) if *node_state != NodeState::Ready => {
                (format!("node is {node_state}"), Tone::Notable, foreign)
            }
            (None, None) => ("runs a job that is not in this queue's database".to_owned(), Tone::Notable, foreign),
        };
        let rest = (!free && *memory_free >= MIN_SHOWN_MEMORY).then(|| format!("{} left to share", Size(*memory_free)));
        ([foreign, rest].into_iter().flatten().fold(main, |line, part| format!("{line}; {part}")), tone)
    }
}

pub trait NodePhrases {
    fn describe(&self) -> Phrase;
}

impl NodePhrases for NodeStatus {
    fn describe(&self) -> Phrase {
        match self.state {
            NodeState::Ready => (self.state.to_string(), Tone::Good),
            NodeState::Unreachable => (self.state.to_string(), Tone::Bad),
            state if self.connected => (state.to_string(), Tone::Notable),
            state => (format!("{state}, unreachable"), Tone::Bad),
        }
    }
}
