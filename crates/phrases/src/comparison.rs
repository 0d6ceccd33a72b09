//! What a comparison says of its order, its jobs and its groups.

use trainyard_model::api::{ComparedGroup, ComparedJob, Comparison, RankBy};
use trainyard_model::job::StateName;
use trainyard_model::joined;
use trainyard_model::spec::Direction;

use crate::{StatePhrases, Tone};

/// A sentence on what the order and the winners go by, like `Ranked by the best loss of each run, lowest first.`
pub fn ranking(comparison: &Comparison) -> String {
    let Comparison { by, directions, ranked_by, .. } = comparison;
    let mean = joined(&comparison.mean_over, " and ").map(|names| format!("the mean over {names} of "));
    let mean = mean.unwrap_or_default();
    let Some(metric) = ranked_by else {
        return format!("Not ranked by a metric. Winners go by {mean}the {by} value of each run.");
    };
    let direction = directions.get(metric);
    let value = if direction.is_none() && *by == RankBy::Best { "highest".to_owned() } else { by.to_string() };
    let first = if direction == Some(&Direction::Lower) { "lowest" } else { "highest" };
    format!("Ranked by {mean}the {value} {metric} of each run, {first} first.")
}

/// The job's state, or `diverged` where the state would hide that.
pub fn run_state(job: &ComparedJob) -> (&'static str, Tone) {
    let looks_sound = job.state == StateName::Succeeded || !job.state.is_finished();
    if job.diverged && looks_sound { ("diverged", Tone::Bad) } else { (job.state.as_str(), job.state.tone()) }
}

/// How many jobs of a group enter its means: `3`, or `1 of 3 (1 failed, 1 diverged)`.
pub fn counted_runs(group: &ComparedGroup) -> String {
    let counted = group.counted.len();
    match joined(group.left_out.iter().map(|(reason, jobs)| format!("{jobs} {reason}")), ", ") {
        Some(reasons) => format!("{counted} of {} ({reasons})", group.jobs.len()),
        None => counted.to_string(),
    }
}
