//! Words for a job's state and times, the same in every command.

use std::time::SystemTime;

use trainyard_model::access::Act;
use trainyard_model::api::Job;
use trainyard_model::job::StateName;
use trainyard_model::reading::Progress;
use trainyard_model::slurm::SlurmJob;
use trainyard_model::spec::{Program, shell};
use trainyard_model::{Duration, Timestamp};

use super::{BAD, BUSY, Cell, DIM, GOOD, NOTABLE};

pub(crate) fn state(state: StateName) -> Cell {
    let style = match state {
        StateName::Queued | StateName::Stopping => NOTABLE,
        StateName::Preparing | StateName::Running => BUSY,
        StateName::Succeeded => GOOD,
        StateName::Failed => BAD,
        StateName::Cancelled => DIM,
    };
    Cell::styled(state, style)
}

/// As one would type it.
pub(crate) fn command(job: &Job) -> String {
    match (&job.spec.program, job.command.last()) {
        _ if trainyard_supervisor::terminal::is_shell(&job.spec) => "(an interactive shell)".to_owned(),
        (Program::Shell(_), Some(line)) => line.clone(),
        _ => shell::join(&job.command),
    }
}

/// `4711 on gpu-07`.
pub(crate) fn in_slurm(SlurmJob { job_id, host, .. }: &SlurmJob) -> Option<String> {
    Some(format!("{}{}", (*job_id)?, host.as_ref().map(|host| format!(" on {host}")).unwrap_or_default()))
}

/// How long it ran, or has run so far.
pub(crate) fn runtime(job: &Job) -> Option<Duration> {
    let measured = job.latest.runtime_s.and_then(|seconds| std::time::Duration::try_from_secs_f64(seconds).ok());
    let so_far = job.latest.started_at.filter(|_| !job.state.is_finished()).map(|start| now().since(start));
    measured.map(Duration::from).or(so_far).map(|runtime| runtime.rounded_down(2))
}

/// `███░░░░░ 45%`, or else the counter.
#[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss)]
pub(crate) fn bar(progress: &Progress) -> String {
    const WIDTH: usize = 8;
    let Some(percent) = progress.fraction.map(|fraction| (fraction.clamp(0.0, 1.0) * 100.0) as usize) else {
        // One counter only, since a column has little room.
        return Progress { epoch: progress.epoch.filter(|_| progress.step.is_none()), ..*progress }.place();
    };
    let full = percent * WIDTH / 100;
    format!("{}{} {percent}%", "█".repeat(full), "░".repeat(WIDTH - full))
}

pub(crate) fn eta(progress: &Progress) -> Option<Duration> {
    progress.eta_s.map(|seconds| Duration::from(std::time::Duration::from_secs(seconds)).rounded_down(2))
}

/// `step 1,200/5,000, loss 0.41, 38m left`.
pub(crate) fn progress(progress: &Progress) -> Option<String> {
    let place = Some(progress.place()).filter(|place| !place.is_empty());
    let parts =
        [place, progress.loss.map(|loss| format!("loss {loss}")), eta(progress).map(|eta| format!("{eta} left"))];
    parts.into_iter().flatten().reduce(|line, part| format!("{line}, {part}"))
}

/// One line on how it ended.
pub(crate) fn outcome(job: &Job) -> String {
    let after = runtime(job).map(|runtime| format!(" after {runtime}")).unwrap_or_default();
    let doom = job
        .warnings
        .iter()
        .find(|warning| ["after", "scancel"].contains(&warning.kind.as_str()))
        .map(|warning| &warning.summary);
    let cause =
        job.failure.as_ref().map(|failure| &failure.summary).or(doom).map(|it| format!(": {it}")).unwrap_or_default();
    format!("job {} ({}) {}{after}{cause}", job.id, job.name, job.state)
}

pub(crate) fn act(Act { at, user, token, action }: &Act) -> Cell {
    let token = token.as_ref().map(|token| format!(" (token {token})")).unwrap_or_default();
    format!("{}  {user}{token}: {action}", local_time(*at)).into()
}

pub(crate) fn ago(time: Timestamp) -> String {
    match now().since(time).rounded_down(1) {
        Duration::ZERO => "just now".to_owned(),
        age => format!("{age} ago"),
    }
}

pub(crate) fn local_time(time: Timestamp) -> String {
    jiff::Timestamp::from(time).to_zoned_datetime(jiff::tz::TimeZone::system()).strftime("%F %T").to_string()
}

pub(crate) fn when(time: Timestamp) -> String {
    format!("{} ({})", ago(time), local_time(time))
}

pub(crate) fn now() -> Timestamp {
    SystemTime::now().into()
}
