//! Words for a job's state and times, the same in every command.

use std::time::SystemTime;

use trainyard_model::access::HistoryEntry;
use trainyard_model::api::Job;
use trainyard_model::job::StateName;
use trainyard_model::reading::Progress;
use trainyard_model::{JobId, Selector, Timestamp, WarningKind};
use trainyard_phrases::{JobPhrases, ProgressPhrases, StatePhrases};

use super::{Cell, toned};

pub(crate) fn state(state: StateName) -> Cell {
    toned((state, state.tone()))
}

/// `███░░░░░ 45%`, or else the counter.
pub(crate) fn bar(progress: &Progress) -> String {
    const WIDTH: usize = 8;
    let Some(percent) = progress.percent() else {
        // One counter only, since a column has little room.
        return Progress { epoch: progress.epoch.filter(|_| progress.step.is_none()), ..*progress }.place();
    };
    let full = percent * WIDTH / 100;
    format!("{}{} {percent}%", "█".repeat(full), "░".repeat(WIDTH - full))
}

/// One line on how the job ended.
pub(crate) fn outcome(job: &Job) -> String {
    let after = job.runtime_with_attempts(now()).map(|runtime| format!(" after {runtime}")).unwrap_or_default();
    let cancelled_by = job
        .warnings
        .iter()
        .find(|warning| {
            matches!(warning.kind, WarningKind::After | WarningKind::NoWinner | WarningKind::ExternalCancel)
        })
        .map(|warning| &warning.summary);
    let cause = job
        .failure
        .as_ref()
        .map(|failure| &failure.summary)
        .or(job.stopped_early.as_ref().map(|why| &why.summary))
        .or(cancelled_by)
        .map(|it| format!(": {it}"))
        .unwrap_or_default();
    format!("job {} ({}) {}{after}{cause}", job.id, job.name, job.state)
}

pub(crate) fn act(HistoryEntry { at, user, token, action }: &HistoryEntry) -> Cell {
    let token = token.as_ref().map(|token| format!(" (token {token})")).unwrap_or_default();
    format!("{}  {user}{token}: {action}", local_time(*at)).into()
}

/// Joins neighbours among sorted `ids` into ranges.
pub(crate) fn id_ranges(ids: &[JobId]) -> Vec<Selector> {
    Selector::covering(ids.iter().map(|&id| (id, id)))
}

/// Sorted `ids` as JOBS, like `1-3 7`.
pub(crate) fn id_list(ids: &[JobId]) -> String {
    super::joined(id_ranges(ids), " ").unwrap_or_default()
}

pub(crate) fn ago(time: Timestamp) -> String {
    trainyard_phrases::ago(time, now())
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
