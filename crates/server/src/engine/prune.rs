//! Which jobs may go, and taking them off the record. What they leave on disks is noted in the same commit.

use std::collections::{BTreeMap, BTreeSet};

use trainyard_model::access::{Act, Caller};
use trainyard_model::content::Digest;
use trainyard_model::job::{Job, StateName};
use trainyard_model::node::Mode;
use trainyard_model::prune::{Litter, Part, PruneRequest, Retention};
use trainyard_model::spec::FieldErrors;
use trainyard_model::{JobId, NodeName, Timestamp, Warning, WarningKind, count, without_overlaps};

use super::Engine;
use crate::Error;
use crate::store::{Entry, Need};

/// Who prunes, and whose jobs.
#[derive(Clone)]
pub(crate) struct Scope {
    pub(crate) by: Caller,
    /// Everyone's by default.
    pub(crate) owner: Option<String>,
}

pub(crate) struct Plan {
    pub(crate) jobs: BTreeSet<JobId>,
    pub(crate) warnings: Vec<Warning>,
}

impl Engine {
    pub(crate) fn plan_prune(
        &self,
        request: &PruneRequest,
        retention: Retention,
        scope: &Scope,
        now: Timestamp,
    ) -> Result<Plan, Error> {
        let mut jobs =
            if request.names_jobs() { self.chosen(request, scope, now)? } else { self.expired(retention, scope, now)? };
        let mut warnings = self.unfinished_among(request, scope)?;
        warnings.extend(self.spare_needed(&mut jobs, &request.only)?);
        Ok(Plan { jobs, warnings })
    }

    /// Gives the jobs that it has pruned.
    pub(crate) fn prune(&mut self, mut ids: BTreeSet<JobId>, only: &[Part], act: &Act) -> Result<Vec<JobId>, Error> {
        // Jobs may have been submitted since the plan.
        self.spare_needed(&mut ids, only)?;
        for &id in &ids {
            let Some(mut entry) = self.store.entry(id)? else { continue };
            self.litter_of(&entry.job, only)?.iter().try_for_each(|litter| self.store.insert_litter(litter))?;
            if only.is_empty() {
                self.store.delete(&entry.job)?;
            } else {
                entry.job.history.push(act.clone());
                self.store.update(&[(entry.job.state().name(), entry)])?;
            }
        }
        Ok(ids.into_iter().collect())
    }

    pub(crate) fn foresee_litter(&self, ids: &[JobId], only: &[Part]) -> Result<Vec<Litter>, Error> {
        let entries = ids.iter().filter_map(|&id| self.store.entry(id).transpose());
        Ok(entries.map(|entry| self.litter_of(&entry?.job, only)).collect::<Result<Vec<_>, Error>>()?.concat())
    }

    pub(crate) fn litter(&self, after: JobId, limit: u32) -> Result<Vec<Litter>, Error> {
        Ok(self.store.litter(after, limit)?)
    }

    pub(crate) fn forget_litter(&mut self, litter: &[Litter]) -> Result<(), Error> {
        Ok(litter.iter().try_for_each(|litter| self.store.delete_litter(litter))?)
    }

    pub(crate) fn forget_environments(&mut self) -> Result<(), Error> {
        Ok(self.store.delete_unused_environments()?)
    }

    pub(crate) fn compact(&self) -> Result<(), Error> {
        Ok(self.store.compact()?)
    }

    /// Whether each is in touch. Nothing is to be cleared from one that has been removed.
    pub(crate) fn nodes_to_clear(&self) -> BTreeMap<NodeName, bool> {
        let members = self.nodes.iter().filter(|(_, it)| it.connected || it.record.mode != Mode::Removed);
        members.map(|(name, member)| (name.clone(), member.connected)).collect()
    }

    /// By owner, the trees that a data set or a job refers to, other than the jobs that count as `gone`.
    pub(crate) fn live_trees(&self, gone: &BTreeSet<JobId>) -> Result<BTreeMap<String, BTreeSet<Digest>>, Error> {
        let mut live = BTreeMap::<_, BTreeSet<_>>::new();
        for (owner, tree, first, last) in self.store.trees()? {
            let is_touched = gone.range(first..=last).next().is_some();
            if !is_touched || self.store.ids_between((first, last))?.iter().any(|(id, _)| !gone.contains(id)) {
                live.entry(owner).or_default().insert(tree);
            }
        }
        for set in self.store.data_sets(None)? {
            live.entry(set.owner).or_default().insert(set.tree.sha256);
        }
        Ok(live)
    }

    fn chosen(
        &self,
        request: &PruneRequest,
        Scope { by, owner }: &Scope,
        now: Timestamp,
    ) -> Result<BTreeSet<JobId>, Error> {
        if let Some(state) = request.states.iter().find(|state| !state.is_finished()) {
            return Err(FieldErrors::single(
                "states",
                format!("a job that is {state} cannot be pruned; cancel it first"),
            )
            .into());
        }
        let ranges = request.jobs.iter().map(|jobs| self.resolve(jobs, &by.user)).collect::<Result<Vec<_>, _>>()?;
        let ranges: Vec<_> = without_overlaps(ranges).into_iter().map(Some).collect();
        let states = if request.states.is_empty() { &StateName::FINISHED[..] } else { &request.states };
        let ends = self.ends(states, owner.as_deref(), if ranges.is_empty() { &[None] } else { &ranges })?;
        let is_old = |end: Timestamp| request.older_than.is_none_or(|age| end + age <= now);
        let older = ends.into_iter().skip(request.keep_last.unwrap_or(0) as usize);
        Ok(older.filter(|&(end, _)| is_old(end)).map(|(_, id)| id).collect())
    }

    fn expired(
        &self,
        Retention { keep, max_jobs, .. }: Retention,
        scope: &Scope,
        now: Timestamp,
    ) -> Result<BTreeSet<JobId>, Error> {
        if keep.is_none() && max_jobs.is_none() {
            return Ok(BTreeSet::new());
        }
        let is_due = |&(place, (end, _)): &(u32, (Timestamp, _))| {
            keep.is_some_and(|keep| end + keep <= now) || max_jobs.is_some_and(|most| place >= most)
        };
        let due =
            (0..).zip(self.ends(&StateName::FINISHED, None, &[None])?).filter(is_due).map(|(_, (_, id))| id).collect();
        let Some(owner) = &scope.owner else { return Ok(due) };
        let own = self.ends(&StateName::FINISHED, Some(owner), &[None])?.into_iter().map(|(_, id)| id);
        Ok(own.filter(|id| due.contains(id)).collect())
    }

    /// The latest first.
    fn ends(
        &self,
        states: &[StateName],
        owner: Option<&str>,
        ranges: &[Option<(JobId, JobId)>],
    ) -> Result<Vec<(Timestamp, JobId)>, Error> {
        let mut all = Vec::new();
        for state in states.iter().copied().collect::<BTreeSet<_>>() {
            ranges.iter().try_for_each(|&range| self.store.ends(state, owner, range).map(|ends| all.extend(ends)))?;
        }
        all.sort_unstable_by(|a, b| b.cmp(a));
        Ok(all)
    }

    /// A range passes over what it may not have, but a job that is named by itself gets an answer.
    fn unfinished_among(&self, request: &PruneRequest, Scope { by, owner }: &Scope) -> Result<Vec<Warning>, Error> {
        let mut warnings = Vec::new();
        for selector in &request.jobs {
            let (id, last) = self.resolve(selector, &by.user)?;
            let Some(Entry { job, .. }) = self.store.entry(id)?.filter(|_| id == last) else { continue };
            if owner.as_ref().is_some_and(|owner| *owner != job.owner) {
                return Err(Error::Forbidden(format!(
                    "job {id} belongs to {}; an admin can add --all-users",
                    job.owner
                )));
            }
            let state = Some(job.state().name()).filter(|state| !state.is_finished());
            warnings.extend(
                state.map(|state| Warning::new(WarningKind::Kept, format!("job {id} stays, since it is {state}"))),
            );
        }
        Ok(warnings)
    }

    /// A job needs its inputs for as long as it can be rerun, and what it comes after until it has finished. A job
    /// comes after those that it needs, so one pass from the latest settles a whole pipeline.
    fn spare_needed(&self, doomed: &mut BTreeSet<JobId>, only: &[Part]) -> Result<Option<Warning>, Error> {
        let Some(&from) = doomed.first().filter(|_| only.is_empty() || only.contains(&Part::Outputs)) else {
            return Ok(None);
        };
        let mut spared = Vec::new();
        for Need { by, jobs: (first, last), is_input } in self.store.needs(from)? {
            if doomed.range(first..=last).next().is_none() {
                continue;
            }
            let stays = |&(id, is_finished): &(JobId, bool)| !is_finished || (is_input && !doomed.contains(&id));
            if let Some((needy, _)) = self.store.ids_between(by)?.into_iter().find(stays) {
                spared.extend(doomed.extract_if(first..=last, |_| true).map(|id| (id, needy)));
            }
        }
        let others = (spared.len() > 1).then(|| {
            format!(", and so {} {}", if spared.len() == 2 { "does" } else { "do" }, count(spared.len() - 1, "other"))
        });
        let tell =
            |(id, needy): &(_, _)| format!("job {id} stays, since job {needy} needs it{}", others.unwrap_or_default());
        Ok(spared.first().map(|first| Warning::new(WarningKind::Kept, tell(first))))
    }

    fn litter_of(&self, job: &Job, only: &[Part]) -> Result<Vec<Litter>, Error> {
        let mut by_node = BTreeMap::<_, Vec<_>>::new();
        self.store.ended_attempts(job.id)?.into_iter().for_each(|(node, id)| by_node.entry(node).or_default().push(id));
        let litter = |(node, attempts): (NodeName, _)| {
            let there = job.lead_parts().filter(|it| it.node == node).map(|it| it.output_dir.clone());
            let output_dirs = there.collect::<BTreeSet<_>>().into_iter().collect();
            Litter { job: job.id, node, owner: job.owner.clone(), attempts, output_dirs, only: only.into() }
        };
        Ok(by_node.into_iter().map(litter).collect())
    }
}
