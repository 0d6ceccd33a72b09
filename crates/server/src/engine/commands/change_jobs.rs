//! Cancel, hold, release and requeue. Each changes all of its jobs, or none.

use trainyard_model::access::{Caller, HistoryEntry, Role};
use trainyard_model::api::{Changed, JobChange};
use trainyard_model::job::{Job, JobEvent, State, StopReason};
use trainyard_model::{JobId, Selector, Timestamp, without_overlaps};

use crate::Error;
use crate::engine::views::TagScope;
use crate::engine::{Engine, EngineView};
use crate::store::{JobEntry, Store};

impl Engine {
    pub(crate) fn change_jobs(
        &mut self,
        selectors: &[Selector],
        change: &JobChange,
        by: &Caller,
        now: Timestamp,
    ) -> Result<Vec<Changed>, Error> {
        let ranges = changeable_ranges(self.view(now), selectors, by)?;
        let apply: fn(&mut Job, Timestamp) -> bool = match change {
            JobChange::Cancel => |job, now| job.apply(JobEvent::StopRequested(StopReason::Cancel), now),
            JobChange::Hold => |job, now| job.apply(JobEvent::Held, now),
            JobChange::Release => |job, now| job.apply(JobEvent::Released, now),
            JobChange::Requeue => requeue,
            JobChange::Edit(edit) => return self.edit_jobs(&ranges, edit, by, now),
        };
        self.change_ranges(&ranges, by, &by.act(change.verb(), now), |entry| apply(&mut entry.job, now))
    }

    /// Changes the caller's unfinished jobs, some at a time, since all of their records may not fit in memory.
    pub(super) fn change_ranges(
        &mut self,
        ranges: &[(JobId, JobId)],
        by: &Caller,
        act: &HistoryEntry,
        mut change: impl FnMut(&mut JobEntry) -> bool,
    ) -> Result<Vec<Changed>, Error> {
        let mut outcomes = Vec::new();
        for &range in ranges {
            let mut scan = Store::scan(range);
            while let Some(mut entries) = self.store.next_entries(&mut scan)? {
                entries.retain(|entry| by.may_change(&entry.job.owner));
                for JobEntry { job, .. } in entries.extract_if(.., |entry| entry.job.finished_at().is_some()) {
                    outcomes.push(Changed { id: job.id, state: job.state().name(), changed: false });
                }
                outcomes.extend(self.update_jobs(entries, Some(act), act.at, &mut change)?);
            }
        }
        outcomes.sort_by_key(|job| job.id);
        Ok(outcomes)
    }
}

/// A job that waits is in line already, and one that is stopping has its reason.
fn requeue(job: &mut Job, now: Timestamp) -> bool {
    let is_under_way = matches!(job.state(), State::Preparing | State::Running) && !job.is_waiting();
    let Some(attempt) = job.active_lead().filter(|_| is_under_way) else { return false };
    job.apply(JobEvent::StopRequested(StopReason::Requeue(attempt.id)), now)
}

/// A range may hold other users' jobs, which are passed over, but it must hold some of the caller's.
fn changeable_ranges(view: EngineView<'_>, selectors: &[Selector], by: &Caller) -> Result<Vec<(JobId, JobId)>, Error> {
    let selected = view.select_each(selectors, by, TagScope::Own)?;
    let owner = (by.role != Role::Admin).then_some(by.user.as_str());
    for &(selector, (first, last)) in &selected {
        if by.may_change(&by.user) && view.store().has_job_between((first, last), owner)? {
            continue;
        }
        if first == last {
            return Err(Error::not_owner(&view.entry(first)?.job));
        }
        return Err(Error::Forbidden(format!("none of the jobs {selector} is yours")));
    }
    Ok(without_overlaps(selected.into_iter().map(|(_, range)| range)))
}
