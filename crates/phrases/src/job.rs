//! Short descriptions of a job, its progress and a sweep.

use trainyard_model::api::{Job, Run, SweepSummary};
use trainyard_model::card::Gpu;
use trainyard_model::job::StateName;
use trainyard_model::reading::Progress;
use trainyard_model::spec::{Program, shell};
use trainyard_model::{Duration, Severity, Timestamp, WaitKind, Warning, WarningKind, joined};

use crate::{Phrase, Tone};

pub trait StatePhrases {
    fn tone(self) -> Tone;
}

impl StatePhrases for StateName {
    fn tone(self) -> Tone {
        match self {
            Self::Queued | Self::Stopping => Tone::Notable,
            Self::Preparing | Self::Running => Tone::Busy,
            Self::Succeeded => Tone::Good,
            Self::Failed => Tone::Bad,
            Self::Cancelled | Self::StoppedEarly => Tone::Dim,
        }
    }
}

pub trait JobPhrases {
    /// The job's command, as one would type it.
    fn command_line(&self) -> String;
    /// How long the job ran, or has run so far, in all its attempts. The waits between them do not count.
    fn runtime(&self, now: Timestamp) -> Option<Duration>;
    /// As [`Self::runtime`], like `1m5s in 3 attempts`.
    fn runtime_with_attempts(&self, now: Timestamp) -> Option<String>;
    /// The job's GPUs, like `0,1`.
    fn cards(&self) -> Option<String>;
    /// The warnings for a list of jobs. Routine ones are the same for every job, and would crowd out what differs.
    fn notable_warnings(&self) -> impl Iterator<Item = &Warning>;
    /// Why the job has failed, was stopped or waits, or else a warning. One about an unreachable node goes first, since it puts all
    /// else in doubt.
    fn problem(&self) -> Option<Phrase>;
    /// The most useful line about a job: its problem, or else its command.
    fn detail(&self) -> Phrase;
    /// As [`Self::detail`], for a job that has ended. Its last progress goes before its command.
    fn result(&self) -> Phrase;
    fn is_held(&self) -> bool;
}

impl JobPhrases for Job {
    fn command_line(&self) -> String {
        match (&self.spec.program, self.command.last()) {
            _ if self.spec.is_interactive() => "(an interactive shell)".to_owned(),
            (Program::Shell(_), Some(line)) => line.clone(),
            _ => shell::join(&self.command),
        }
    }

    fn runtime(&self, now: Timestamp) -> Option<Duration> {
        let Run { started_at, runtime_s, total_runtime_s, .. } = self.latest;
        let ended = total_runtime_s.or(runtime_s).and_then(|it| std::time::Duration::try_from_secs_f64(it).ok());
        let is_running = runtime_s.is_none() && matches!(self.state, StateName::Running | StateName::Stopping);
        let so_far = started_at.filter(|_| is_running).map(|start| now.since(start));
        let total = ended.map(Duration::from).into_iter().chain(so_far).reduce(|ended, so_far| ended + so_far);
        total.map(|total| total.rounded_down(2))
    }

    fn runtime_with_attempts(&self, now: Timestamp) -> Option<String> {
        let runtime = self.runtime(now)?;
        Some(if self.attempt > 1 { format!("{runtime} in {} attempts", self.attempt) } else { runtime.to_string() })
    }

    fn cards(&self) -> Option<String> {
        joined(self.latest.gpus.iter().map(Gpu::label), ",")
    }

    fn notable_warnings(&self) -> impl Iterator<Item = &Warning> {
        self.warnings.iter().map(|warning| &**warning).filter(|warning| warning.kind.severity() != Severity::Routine)
    }

    fn problem(&self) -> Option<Phrase> {
        let warning = self.notable_warnings().min_by_key(|it| it.kind != WarningKind::Node);
        let summary = self.waiting.as_ref().map(|reason| &reason.summary).or(warning.map(|it| &it.summary));
        let failure = self.failure.as_ref().map(|failure| (failure.summary.clone(), Tone::Bad));
        let early_stop = self.stopped_early.as_ref().map(|why| (why.summary.clone(), Tone::Dim));
        failure.or(early_stop).or_else(|| summary.map(|summary| (summary.clone(), Tone::Notable)))
    }

    fn detail(&self) -> Phrase {
        self.problem().unwrap_or_else(|| (self.command_line(), Tone::Dim))
    }

    fn result(&self) -> Phrase {
        self.problem().unwrap_or_else(|| (self.progress.line().unwrap_or_else(|| self.command_line()), Tone::Dim))
    }

    fn is_held(&self) -> bool {
        self.waiting.as_ref().is_some_and(|reason| reason.kind == WaitKind::Held)
    }
}

pub trait ProgressPhrases {
    fn eta(&self) -> Option<Duration>;
    fn percent(&self) -> Option<usize>;
    /// The progress in one line, like `step 1,200/5,000, loss 0.41, 38m left`.
    fn line(&self) -> Option<String>;
}

impl ProgressPhrases for Progress {
    fn eta(&self) -> Option<Duration> {
        self.eta_s.map(|seconds| Duration::from(std::time::Duration::from_secs(seconds)).rounded_down(2))
    }

    #[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss)]
    fn percent(&self) -> Option<usize> {
        self.fraction.map(|fraction| (fraction.clamp(0.0, 1.0) * 100.0) as usize)
    }

    fn line(&self) -> Option<String> {
        let place = Some(self.place()).filter(|place| !place.is_empty());
        let parts = [place, self.loss.map(|loss| format!("loss {loss}")), self.eta().map(|eta| format!("{eta} left"))];
        joined(parts.into_iter().flatten(), ", ")
    }
}

pub trait SweepPhrases {
    /// The state that stands for the whole sweep.
    fn state(&self) -> StateName;
    /// The share of the sweep's jobs that have ended.
    fn progress(&self) -> Progress;
    /// How many of its jobs are in each state, and why they wait if none runs.
    fn counts(&self) -> Phrase;
    /// As [`Self::counts`], after its best value so far.
    fn detail(&self) -> Phrase;
}

impl SweepPhrases for SweepSummary {
    fn state(&self) -> StateName {
        state_counts(self).next().map_or(StateName::Queued, |(state, _)| state)
    }

    fn progress(&self) -> Progress {
        let done: u32 = state_counts(self).filter(|(state, _)| state.is_finished()).map(|(_, jobs)| jobs).sum();
        Progress { fraction: Some(f64::from(done) / f64::from(self.last.0 - self.first.0 + 1)), ..Progress::default() }
    }

    fn detail(&self) -> Phrase {
        let (counts, tone) = self.counts();
        let best = self.best.map(|best| format!("best {} (job {}); ", best.value, best.id));
        (best.unwrap_or_default() + &counts, tone)
    }

    fn counts(&self) -> Phrase {
        let counts = joined(state_counts(self).map(|(state, jobs)| format!("{jobs} {state}")), ", ");
        let reason = self.waiting.as_ref().filter(|it| self.state() == StateName::Queued || it.kind == WaitKind::Held);
        let line = joined(counts.iter().chain(reason.map(|it| &it.summary)), "; ").unwrap_or_default();
        (line, if self.states.contains_key(&StateName::Failed) { Tone::Bad } else { Tone::Dim })
    }
}

/// How many jobs of a sweep are in each state, with the most telling state first.
fn state_counts(sweep: &SweepSummary) -> impl Iterator<Item = (StateName, u32)> {
    use StateName::{Cancelled, Failed, Preparing, Queued, Running, StoppedEarly, Stopping, Succeeded};
    let by_weight = [Running, Preparing, Stopping, Queued, Failed, Cancelled, Succeeded, StoppedEarly];
    by_weight.into_iter().filter_map(|state| Some((state, *sweep.states.get(&state)?)))
}
