//! The answer to an agent's report: what to start, what to stop, and what it may let go.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::path::PathBuf;

use trainyard_model::job::{AttemptPart, Ending, Job};
use trainyard_model::node::Mode;
use trainyard_model::spec::{Origin, Spec};
use trainyard_model::sync::{Assignment, Local, Orders, Preparation, Source};
use trainyard_model::{JobId, NodeName, json_size};

use super::Engine;
use crate::Error;

/// So many of the jobs that one comes after, the nearest first, are asked what they have written.
const MAX_ANCESTORS: usize = 2000;
/// Of the assignments in one answer.
const MAX_ASSIGNED_BYTES: usize = 8 << 20;

impl Engine {
    /// What the server wants of a node, and whether its latest report leaves any of that undone.
    pub(crate) fn orders(&self, name: &NodeName) -> Result<(Orders, bool), Error> {
        let member = self.member(name)?;
        let mut reported: BTreeMap<_, _> = member.attempts.iter().map(|seen| (seen.id, seen)).collect();
        let removed = member.record.mode == Mode::Removed;
        let is_idle = self.work.on(name).next().is_none() && member.attempts.iter().all(|seen| seen.ending.is_some());
        let release_gpus = member.record.mode != Mode::Open && is_idle;
        let mut orders = Orders { revision: self.store.revision(), removed, release_gpus, ..Orders::default() };
        let mut news = member.record.node.has_released_gpus == Some(!release_gpus);
        let mut bytes = 0;

        for (entry, attempt) in self.work.on(name) {
            let (id, is_to_stop) = (attempt.id, entry.job.is_to_stop());
            let seen = reported.remove(&id);
            let is_granted = attempt.granted_at().is_some();
            let awaits_grant =
                seen.is_some_and(|seen| seen.preparation == Some(Preparation::Ready) && !seen.stop_ordered);
            news |= seen.is_none_or(|seen| is_to_stop && !seen.stop_ordered) || (is_granted && awaits_grant);
            if attempt.skips_hashes() && seen.is_some_and(|seen| !seen.skips_hashes) {
                orders.skip_hashes.push(id);
                news = true;
            }
            let may_have_run = attempt.start().is_some() || (is_granted && attempt.boot_id != member.offer.boot_id);
            match seen {
                None if may_have_run || attempt.has_ended() => orders.missing.push(id),
                // Its node has lost what it had prepared, and must not hold a GPU while it does that again.
                None if entry.terms.has_preparation && !attempt.is_preparing() => orders.unprepared.push(id),
                _ if is_to_stop => orders.stop.push(id),
                Some(_) if !(is_granted && awaits_grant) => {}
                // The node's next report gets the rest.
                _ if bytes >= MAX_ASSIGNED_BYTES => {}
                _ => {
                    let assignment = self.assignment(&entry.job, attempt)?;
                    bytes += json_size(&assignment);
                    orders.start.push(assignment);
                }
            }
        }

        // What is left is not active here. An attempt that this database never asked for stays with the agent.
        for (id, seen) in reported {
            let is_on_record = || self.store.node_of_ended(id).map(|node| node.is_some());
            match seen.ending {
                Some(Ending::Withdrawn) => orders.settled.push(id),
                Some(_) if seen.account.is_some() && is_on_record()? => orders.settled.push(id),
                // It was given up as lost when its node was removed, and may be running elsewhere by now. Or it is
                // preparing for a start that this database will never grant.
                None if seen.preparation.is_some() || is_on_record()? => {
                    news |= !seen.stop_ordered;
                    orders.stop.push(id);
                }
                _ => {}
            }
        }
        news |= !orders.settled.is_empty();
        Ok((orders, news))
    }

    /// Whether a job's node has been told to start it, is in touch, and has not yet acted on a stop.
    pub(crate) fn may_yet_start(&self, id: JobId) -> bool {
        let Some(attempt) = self.work.active.get(&id).and_then(|entry| entry.job.active_lead()) else {
            return false;
        };
        let Ok(member) = self.member(&attempt.node) else { return false };
        let is_on_its_way = attempt.granted_at().is_some() && attempt.start().is_none() && !attempt.has_ended();
        // On a cluster the stop takes effect some time after the agent has it, and ends the attempt.
        let has_heard =
            attempt.external.is_none() && member.attempts.iter().any(|it| it.id == attempt.id && it.stop_ordered);
        is_on_its_way && member.connected && !has_heard
    }

    /// What the jobs that it comes after, directly or not, have written among its code.
    fn generated_before(&self, spec: &Spec) -> Result<BTreeSet<PathBuf>, Error> {
        let mut generated = BTreeSet::new();
        if spec.provenance.record.is_none() {
            return Ok(generated);
        }
        // A rerun has the record of the job that it repeats, and so needs what came before that one.
        let links = |spec: &Spec| {
            let earlier = spec.dependencies().into_iter().map(|range| (range, true));
            earlier.chain(spec.provenance.rerun_of.map(|id| ((id, id), false))).collect::<Vec<_>>()
        };
        let mut pending = VecDeque::from(links(spec));
        let mut batches = BTreeSet::new();
        let mut asked = 0;
        while let Some(((first, last), is_before)) = pending.pop_front() {
            for id in (first.0..=last.0).rev().take(MAX_ANCESTORS - asked) {
                asked += 1;
                let Some(entry) = self.store.entry(JobId(id))? else { continue };
                let exits = entry.job.lead_parts().filter_map(AttemptPart::exit).filter(|_| is_before);
                generated.extend(exits.flat_map(|exit| exit.generated.clone()));
                if batches.insert(entry.job.batch.first) {
                    pending.extend(links(&*self.store.shared_spec(entry.job.batch)?));
                }
            }
        }
        Ok(generated)
    }

    fn assignment(&self, job: &Job, attempt: &AttemptPart) -> Result<Assignment, Error> {
        let earlier = job.lead_parts().filter_map(|it| Some((it.start()?.at, it.ended_at()?))).collect();
        let (spec, mut sources) = (self.store.spec(job)?, BTreeMap::new());
        for (name, input) in &spec.input {
            let maker = self.entry(self.resolve(&input.job, &job.owner)?.0)?.job;
            let (last, cwd) = (maker.latest_lead(), self.store.spec(&maker)?.cwd.map(Into::into));
            let cwd = last.and_then(|it| it.start()?.cwd.clone()).or(cwd);
            let source = |last: &AttemptPart| Source {
                job: maker.id,
                output_dir: last.output_dir.clone(),
                cwd,
                is_here: last.node == attempt.node,
                ended_at: last.ended_at().unwrap_or_default(),
            };
            sources.extend(last.map(source).map(|source| (name.clone(), source)));
        }
        // The submitter's environment would name the folders of another host, or of none in the image.
        let node = &self.member(&attempt.node)?.offer;
        let fits = |it: &Origin| {
            spec.image.is_none() && (!spec.is_frozen() || it.site.as_ref().is_some_and(|site| self.sees(node, site)))
        };
        let origin = self.store.origin(job.batch)?.filter(fits);
        Ok(Assignment {
            node: attempt.node.clone(),
            queued_at: job.queued_at(),
            allowance: job.allowance(),
            earlier,
            failed_resumes: job.failed_resumes(),
            generated: self.generated_before(&spec)?,
            id: attempt.id,
            job: job.id,
            sweep: job.batch.sweep(),
            owner: job.owner.clone(),
            number: job.attempt_number(),
            gpus: attempt.gpus().to_vec(),
            is_granted: attempt.granted_at().is_some(),
            output_dir: attempt.output_dir.clone(),
            has_new_folder: job.lead_parts().all(|it| it.id == attempt.id || it.output_dir != attempt.output_dir),
            spec,
            origin,
            sources,
            local: Local::default(),
        })
    }
}
