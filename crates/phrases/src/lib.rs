//! The wording for jobs, sweeps, GPUs and nodes. The commands, `top` and the pages share it, so they say the same.

pub mod chart;
pub mod comparison;
mod facts;
mod hang;
mod job;
mod machine;
mod sweep;

pub use facts::{DetailRow, pairs, results, settings};
pub use hang::stack_lines;
pub use job::{JobPhrases, ProgressPhrases, StatePhrases, SweepPhrases};
pub use machine::{GpuPhrases, NodePhrases};
pub use sweep::{RunPhrases, SweepReportPhrases, gpu_time};
use trainyard_model::{Duration, Timestamp};

/// How a text should stand out. Each view picks its own colour for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tone {
    Dim,
    Good,
    Bad,
    Busy,
    Notable,
}

pub type Phrase = (String, Tone);

pub fn ago(time: Timestamp, now: Timestamp) -> String {
    match now.since(time).rounded_down(1) {
        Duration::ZERO => "just now".to_owned(),
        age => format!("{age} ago"),
    }
}

/// Spells out the characters with which text could move the cursor, or reorder what is around it.
pub fn escape_controls(text: &str) -> String {
    let mut result = String::with_capacity(text.len());
    for c in text.chars() {
        if c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}') {
            result.extend(c.escape_default());
        } else {
            result.push(c);
        }
    }
    result
}
