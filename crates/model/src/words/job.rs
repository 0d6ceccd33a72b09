use super::{Phrase, Tone, joined};
use crate::api::{Job, SweepSummary};
use crate::card::Gpu;
use crate::job::StateName;
use crate::reading::Progress;
use crate::slurm::SlurmJob;
use crate::spec::{Program, shell};
use crate::{Duration, Remark, Timestamp};

impl StateName {
    pub fn tone(self) -> Tone {
        match self {
            Self::Queued | Self::Stopping => Tone::Notable,
            Self::Preparing | Self::Running => Tone::Busy,
            Self::Succeeded => Tone::Good,
            Self::Failed => Tone::Bad,
            Self::Cancelled => Tone::Dim,
        }
    }
}

impl Job {
    /// As one would type it.
    pub fn command_line(&self) -> String {
        match (&self.spec.program, self.command.last()) {
            _ if self.spec.is_interactive() => "(an interactive shell)".to_owned(),
            (Program::Shell(_), Some(line)) => line.clone(),
            _ => shell::join(&self.command),
        }
    }

    /// How long it ran, or has run so far.
    pub fn runtime(&self, now: Timestamp) -> Option<Duration> {
        let measured = self.latest.runtime_s.and_then(|seconds| std::time::Duration::try_from_secs_f64(seconds).ok());
        let so_far = self.latest.started_at.filter(|_| !self.state.is_finished()).map(|start| now.since(start));
        measured.map(Duration::from).or(so_far).map(|runtime| runtime.rounded_down(2))
    }

    /// Like `0,1`.
    pub fn cards(&self) -> Option<String> {
        joined(self.latest.gpus.iter().map(Gpu::label), ",")
    }

    /// That there is no GPU is the same for every job, and would crowd out what differs.
    pub fn notable_warnings(&self) -> impl Iterator<Item = &Remark> {
        self.warnings
            .iter()
            .map(|warning| &**warning)
            .filter(|warning| !["no_gpu", "may_differ"].contains(&warning.kind.as_str()))
    }

    /// Why it has failed or waits, or what is amiss. That its node is silent puts all else in doubt.
    pub fn trouble(&self) -> Option<Phrase> {
        let remark = self.waiting.as_deref().or_else(|| self.notable_warnings().min_by_key(|it| it.kind != "node"));
        let failure = self.failure.as_ref().map(|failure| (failure.summary.clone(), Tone::Bad));
        failure.or_else(|| remark.map(|remark| (remark.summary.clone(), Tone::Notable)))
    }

    /// The one line that tells most of it.
    pub fn detail(&self) -> Phrase {
        self.trouble().unwrap_or_else(|| (self.command_line(), Tone::Dim))
    }

    /// The same, for one that has ended.
    pub fn result(&self) -> Phrase {
        self.trouble().unwrap_or_else(|| (self.progress.line().unwrap_or_else(|| self.command_line()), Tone::Dim))
    }

    pub fn is_held(&self) -> bool {
        self.waiting.as_ref().is_some_and(|reason| reason.kind == "held")
    }
}

impl Progress {
    pub fn eta(&self) -> Option<Duration> {
        self.eta_s.map(|seconds| Duration::from(std::time::Duration::from_secs(seconds)).rounded_down(2))
    }

    #[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss)]
    pub fn percent(&self) -> Option<usize> {
        self.fraction.map(|fraction| (fraction.clamp(0.0, 1.0) * 100.0) as usize)
    }

    /// `step 1,200/5,000, loss 0.41, 38m left`.
    pub fn line(&self) -> Option<String> {
        let place = Some(self.place()).filter(|place| !place.is_empty());
        let parts = [place, self.loss.map(|loss| format!("loss {loss}")), self.eta().map(|eta| format!("{eta} left"))];
        joined(parts.into_iter().flatten(), ", ")
    }
}

impl SlurmJob {
    /// `4711 on gpu-07`.
    pub fn place(&self) -> Option<String> {
        Some(format!("{}{}", self.job_id?, self.host.as_ref().map(|host| format!(" on {host}")).unwrap_or_default()))
    }
}

impl SweepSummary {
    /// That which tells most of it.
    pub fn state(&self) -> StateName {
        self.counts().next().map_or(StateName::Queued, |(state, _)| state)
    }

    /// By how many of its jobs have ended.
    pub fn progress(&self) -> Progress {
        let done: u32 = self.counts().filter(|(state, _)| state.is_finished()).map(|(_, jobs)| jobs).sum();
        Progress { fraction: Some(f64::from(done) / f64::from(self.last.0 - self.first.0 + 1)), ..Progress::default() }
    }

    pub fn detail(&self) -> Phrase {
        let counts = joined(self.counts().map(|(state, jobs)| format!("{jobs} {state}")), ", ");
        let reason = self.waiting.as_ref().filter(|it| self.state() == StateName::Queued || it.kind == "held");
        let line = joined(counts.iter().chain(reason.map(|it| &it.summary)), "; ").unwrap_or_default();
        (line, if self.states.contains_key(&StateName::Failed) { Tone::Bad } else { Tone::Dim })
    }

    fn counts(&self) -> impl Iterator<Item = (StateName, u32)> {
        use StateName::{Cancelled, Failed, Preparing, Queued, Running, Stopping, Succeeded};
        let by_weight = [Running, Preparing, Stopping, Queued, Failed, Cancelled, Succeeded];
        by_weight.into_iter().filter_map(|state| Some((state, *self.states.get(&state)?)))
    }
}
