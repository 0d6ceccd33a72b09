//! What a comparison says of its order, its jobs and its groups.

use trainyard_model::api::{ComparedGroup, ComparedItem, Comparison, RankBy};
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
pub fn run_state(state: StateName, has_diverged: bool) -> (&'static str, Tone) {
    let hides_it = may_succeed(state) || state == StateName::StoppedEarly;
    if has_diverged && hides_it { ("diverged", Tone::Bad) } else { (state.as_str(), state.tone()) }
}

fn may_succeed(state: StateName) -> bool {
    state == StateName::Succeeded || !state.is_finished()
}

/// Whether the job, or all that counts of the group, has succeeded or still may. No other is a winner.
pub fn is_sound(item: &ComparedItem) -> bool {
    match item {
        ComparedItem::Job(job) => may_succeed(job.state) && !job.diverged,
        ComparedItem::Group(group) => {
            !group.counted.is_empty() && !group.left_out.keys().any(|it| it.biases_the_mean())
        }
    }
}

/// How many jobs of a group enter its means: `3`, or `1 of 3 (1 failed, 1 diverged)`.
pub fn counted_runs(group: &ComparedGroup) -> String {
    let counted = group.counted.len();
    match joined(group.left_out.iter().map(|(reason, jobs)| format!("{jobs} {reason}")), ", ") {
        Some(reasons) => format!("{counted} of {} ({reasons})", group.jobs.len()),
        None => counted.to_string(),
    }
}
