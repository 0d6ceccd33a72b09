//! The wording of a report on a sweep.

use trainyard_model::api::{SweepReport, SweepRun};
use trainyard_model::job::StateName;
use trainyard_model::spec::RunMark;
use trainyard_model::{Duration, count, joined};

use crate::{DetailRow, Phrase, Tone, pairs};

pub trait SweepReportPhrases {
    /// The run of rank 1. Once the sweep has ended, that is its winner.
    fn leader(&self) -> Option<&SweepRun>;
    /// Who has won or leads, with which values. A sweep that is not ranked has no verdict.
    fn verdict(&self) -> Option<Phrase>;
    /// Like `3h2m spent of a budget of 4h, about 9h saved by stopping early`.
    fn gpu_time(&self) -> String;
    /// The estimate of the GPU time that was saved, like `about 9h`.
    fn saved(&self) -> Option<String>;
    fn missing_goal(&self) -> Option<String>;
    fn settings(&self) -> Vec<DetailRow>;
    /// What the report leaves out.
    fn omissions(&self) -> Option<String>;
}

impl SweepReportPhrases for SweepReport {
    fn leader(&self) -> Option<&SweepRun> {
        self.runs.first().filter(|run| run.rank == Some(1))
    }

    fn verdict(&self) -> Option<Phrase> {
        let metric = &self.summary.goal.as_ref().filter(|_| self.ranked)?.metric;
        let is_finished = self.finished_at.is_some();
        let Some(leader) = self.leader() else {
            return Some(if is_finished {
                (format!("no winner, since no job has succeeded with a finite {metric}"), Tone::Notable)
            } else {
                (format!("no leader yet, since no job that can win has reported {metric}"), Tone::Dim)
            });
        };
        let score = leader.score?;
        let best = score.best?;
        let (verb, tone) = if is_finished { ("won", Tone::Good) } else { ("leads", Tone::Busy) };
        let last = if score.last == best { String::new() } else { format!(" (last {})", score.last) };
        let params = pairs(&leader.params).map(|params| format!(": {params}")).unwrap_or_default();
        Some((format!("job {} {verb} with a best {metric} of {best}{last}{params}", leader.id), tone))
    }

    fn gpu_time(&self) -> String {
        let budget = self.budget.map(|budget| format!(" of a budget of {budget}")).unwrap_or_default();
        let saved = self.saved().map(|saved| format!(", {saved} saved by stopping early")).unwrap_or_default();
        format!("{} spent{budget}{saved}", gpu_time(self.gpu_time_s))
    }

    fn saved(&self) -> Option<String> {
        self.saved_gpu_time_s.map(|seconds| format!("about {}", gpu_time(seconds)))
    }

    fn missing_goal(&self) -> Option<String> {
        let missing = self.goal_missing.as_ref()?;
        let others = if missing.jobs > 1 { format!(" and {} more", missing.jobs - 1) } else { String::new() };
        Some(format!("job {}{others}: {}", missing.job, missing.warning.summary))
    }

    fn settings(&self) -> Vec<DetailRow> {
        let params = self.params.iter().map(|param| format!("{}={}", param.name, param.values));
        let more = (self.more_params > 0).then(|| format!("and {} more", self.more_params));
        let early_stop = match self.early_stop_after {
            _ if !self.early_stop => None,
            Some(RunMark::Step(step)) => Some(format!("from step {step}")),
            Some(share) => Some(format!("from {share} of a run")),
            None => Some("yes".to_owned()),
        };
        vec![
            ("goal", self.summary.goal.as_ref().map(ToString::to_string)),
            ("varies", joined(params.chain(more), " ")),
            ("trials", self.trials.map(|trials| trials.to_string())),
            ("sampler", self.sampler.zip(self.seed).map(|(sampler, seed)| format!("{sampler}, with seed {seed}"))),
            ("early stop", early_stop),
        ]
    }

    fn omissions(&self) -> Option<String> {
        let jobs: u32 = self.summary.states.values().sum();
        let pruned = self.summary.last.0 - self.summary.first.0 + 1 - jobs;
        let which = if self.ranked { "the leading " } else { "" };
        let notes = [
            (self.more_runs > 0).then(|| format!("only {which}{} of {jobs} jobs are shown", self.runs.len())),
            (self.more_curves > 0).then(|| format!("the last {} are not drawn", count(self.more_curves, "curve"))),
            (pruned > 0).then(|| format!("the figures are without {}", count(pruned, "pruned job"))),
        ];
        joined(notes.into_iter().flatten(), "; ")
    }
}

pub trait RunPhrases {
    /// Why the run has failed, was stopped or has no rank, or else how far it is.
    fn note(&self) -> Option<Phrase>;
    /// How the run's values and marks stand out. One that has gone wrong never looks good.
    fn tone(&self) -> Tone;
}

impl RunPhrases for SweepRun {
    fn note(&self) -> Option<Phrase> {
        if let Some(failure) = &self.failure {
            return Some((failure.summary.clone(), Tone::Bad));
        }
        if let Some(why) = &self.stopped_early {
            return Some((why.summary.clone(), Tone::Dim));
        }
        if self.has_gone_wrong() {
            return Some(("it has diverged, so it is not ranked".to_owned(), Tone::Bad));
        }
        let done = self.fraction.filter(|_| self.state == StateName::Running)?;
        Some((format!("{:.0}% done", (done * 100.0).floor()), Tone::Dim))
    }

    fn tone(&self) -> Tone {
        match self.state {
            _ if self.has_gone_wrong() => Tone::Bad,
            StateName::Succeeded => Tone::Good,
            _ if self.rank.is_some() => Tone::Busy,
            _ => Tone::Dim,
        }
    }
}

/// Formats a sum of GPU time, which may be above the longest [`Duration`].
pub fn gpu_time(seconds: f64) -> String {
    const DAY: f64 = 86_400.0;
    if seconds >= 100.0 * DAY {
        return format!("{:.0}d", seconds / DAY);
    }
    let time = std::time::Duration::try_from_secs_f64(seconds.round()).unwrap_or_default();
    Duration::from(time).rounded_down(2).to_string()
}
