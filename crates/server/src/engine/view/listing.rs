//! Which jobs a list has. Only ids are chosen here, since what the jobs hold may be too much for one turn.

use std::time::SystemTime;

use trainyard_model::access::Caller;
use trainyard_model::api::{JobsQuery, MAX_PAGE, Page, SweepSummary};
use trainyard_model::job::StateName;
use trainyard_model::{JobId, Selector, Timestamp, without_overlaps};

use super::Engine;
use crate::Error;
use crate::store::{Filter, is_folded};

const DEFAULT_PAGE: u32 = 100;

impl Engine {
    pub(crate) fn choose_jobs(&self, query: JobsQuery, caller: &Caller) -> Result<Page<JobId>, Error> {
        let is_whole =
            query.jobs.is_empty() && query.tags.is_empty() && query.search.is_none() && query.before.is_none();
        let folds = query.fold && query.recent && is_whole && query.states.iter().all(|&it| it == StateName::Queued);
        let end_of = |id| Ok::<_, Error>((self.entry(id)?.job.finished_at().unwrap_or_default(), id));
        let (name, ended_before) = (query.search, query.before.map(end_of).transpose()?);
        let ids = query.jobs.iter().map(|selector| self.resolve(selector, &caller.user)).collect::<Result<_, _>>()?;
        let mut filter =
            Filter { ids, states: query.states, owner: query.user, tags: query.tags, name, ended_before, folds };
        self.store.narrow(&mut filter)?;
        let limit = query.limit.unwrap_or(DEFAULT_PAGE).min(MAX_PAGE);
        if !query.recent {
            let mut ids = self.store.page(&filter, query.after.unwrap_or(0), limit + 1)?;
            let next = ids.get(limit as usize).and(ids.get(limit as usize - 1)).map(|id| id.0.into());
            ids.truncate(limit as usize);
            return Ok(Page { next, ..Page::whole(ids) });
        }

        let mut ids = self.store.recent(&filter, limit)?;
        let is_by_turn = query.by_turn && is_whole && filter.owner.is_none() && filter.states == [StateName::Queued];
        if is_by_turn {
            ids = self.by_turn(ids, folds, limit as usize)?;
        }
        let mut sweeps = Vec::new();
        if folds {
            let since = match () {
                () if !filter.states.is_empty() => Timestamp(i64::MAX),
                // A full page goes back only so far.
                () if ids.len() == limit as usize => self.store.earliest_end(&ids)?.unwrap_or_default(),
                () => Timestamp::default(),
            };
            sweeps = self.sweeps(&filter, since, limit, caller)?;
        }
        let matching = |sweep: &SweepSummary| {
            let states =
                sweep.states.iter().filter(|(state, _)| filter.states.is_empty() || filter.states.contains(state));
            states.map(|(_, jobs)| jobs).sum::<u32>()
        };
        sweeps.retain(|sweep| matching(sweep) > 0);
        let shown = sweeps.iter().map(matching).sum::<u32>() + u32::try_from(ids.len()).unwrap_or(limit);
        if let Some(after) = query.after {
            match ids.iter().position(|id| u64::from(id.0) == after) {
                Some(place) => ids = ids.split_off(place + 1),
                // That job has left the line, and so mostly have those before it.
                None if is_by_turn => {}
                None => ids.retain(|id| u64::from(id.0) > after),
            }
        }
        Ok(Page { items: ids, next: None, more: Some(self.store.count_beyond(&filter, shown)?), sweeps })
    }

    /// The jobs that are next in line, and then the `others`, which may be held or wait for another job.
    fn by_turn(&self, mut others: Vec<JobId>, folds: bool, limit: usize) -> Result<Vec<JobId>, Error> {
        let mut next = Vec::new();
        for id in self.work.scheduler.next_in_line(limit, SystemTime::now().into()) {
            let job = self.entry(id)?.job;
            next.extend((job.is_queued() && !(folds && is_folded(job.batch))).then_some(id));
        }
        others.retain(|id| !next.contains(id));
        Ok(next.into_iter().chain(others).take(limit).collect())
    }

    fn sweeps(
        &self,
        filter: &Filter,
        since: Timestamp,
        limit: u32,
        caller: &Caller,
    ) -> Result<Vec<SweepSummary>, Error> {
        let mut sweeps = self.store.sweeps(filter.owner.as_deref(), since, limit)?;
        for sweep in &mut sweeps {
            let Some(next) = self.store.first_queued(sweep)?.map(|id| self.entry(id)).transpose()? else { continue };
            let redactor = self.redactor(&next.job, caller)?;
            sweep.waiting = self.waiting_reason(&next, SystemTime::now().into()).map(|it| redactor.redact(it));
        }
        Ok(sweeps)
    }

    /// The first ids that the selectors name, up to `most`.
    pub(crate) fn first_ids(&self, selectors: &[Selector], caller: &Caller, most: usize) -> Result<Vec<JobId>, Error> {
        let ranges = selectors.iter().map(|it| self.resolve(it, &caller.user)).collect::<Result<Vec<_>, _>>()?;
        let mut ids = Vec::new();
        for range in without_overlaps(ranges) {
            let Ok(room @ 1..) = u32::try_from(most - ids.len()) else { break };
            ids.extend(self.store.page(&Filter { ids: vec![range], ..Filter::default() }, 0, room)?);
        }
        Ok(ids)
    }
}
