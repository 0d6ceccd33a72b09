//! The server's side of the exchange with an agent.

use std::collections::BTreeMap;

use trainyard_model::event::Advance;
use trainyard_model::job::{Attempt, Ending, Event, Job, Stage};
use trainyard_model::node::{Mode, Node, Overrides};
use trainyard_model::spec::{Git, Origin, Spec};
use trainyard_model::sync::{Assignment, Local, Orders, Preparation, Report, Source, Stamp};
use trainyard_model::{AttemptId, Duration, JobId, NodeName, Selector, Timestamp};

use super::{Engine, Member};
use crate::Error;
use crate::store::NodeRecord;

/// How far the saved "last seen" may lag. A commit for each heartbeat would keep an idle database busy.
const SAVE_INTERVAL: Duration = Duration::from_secs(300);

impl Engine {
    /// A report has a stamp if it came over the network.
    pub(crate) fn take_report(&mut self, report: Report, stamp: Option<Stamp>, now: Timestamp) -> Result<(), Error> {
        let Report { node, attempts, .. } = report;
        let name = node.name.clone();
        stamp.map_or(Ok(()), |stamp| self.check_sender(&node, stamp))?;

        let known: BTreeMap<_, _> = self.work.on(&name).map(|(entry, it)| (it.id, (entry.job.id, it))).collect();
        // An attempt may start only in the boot in which it was placed, so one that was preparing has to begin anew.
        let outdated = known.values().filter(|(_, it)| it.granted_at().is_none() && it.boot_id != node.boot_id);
        let mut events: Vec<_> = outdated.map(|&(job, it)| (job, Event::Evicted(it.id))).collect();
        let mut commits = Vec::new();
        let earlier = self.nodes.get(&name).into_iter().flat_map(|member| &member.attempts);
        let earlier: BTreeMap<_, _> = earlier.map(|seen| (seen.id, seen.reading.progress)).collect();
        for seen in &attempts {
            let Some(&(job, attempt)) = known.get(&seen.id) else { continue };
            let id = seen.id;
            commits.extend(seen.commit.clone().filter(|_| attempt.stage == Stage::Placed).map(|it| (job, id, it)));
            let progress = seen.reading.progress;
            if progress != earlier.get(&id).copied().unwrap_or_default() {
                let owner = self.work.active.get(&job).map(|entry| entry.job.owner.clone());
                self.changes.advances.extend(owner.map(|owner| (owner, Advance { job, progress })));
            }
            let news = [
                (seen.preparation == Some(Preparation::Ready) && attempt.stage == Stage::Placed)
                    .then_some(Event::Prepared(id)),
                seen.slurm.clone().filter(|_| seen.slurm != attempt.slurm).map(|job| Event::Located(id, job)),
                seen.start.clone().filter(|_| attempt.start.is_none()).map(|start| Event::Started(id, start)),
                (!attempt.has_stalled && seen.has_stalled()).then_some(Event::Stalled(id)),
                seen.winding_down.then_some(Event::WindingDown(id)),
                seen.ending.clone().map(|ending| Event::Ended(id, ending)),
                seen.account.clone().map(|account| Event::Accounted(id, account)),
            ];
            events.extend(news.into_iter().flatten().map(|event| (job, event)));
        }

        let (is_new, run) = (!self.nodes.contains_key(&name), stamp.map(|stamp| stamp.run));
        let member = self.nodes.entry(name.clone()).or_insert_with(|| {
            let (mode, overrides, history) = (Mode::Open, Overrides::default(), Vec::new());
            Member::new(NodeRecord { node: node.clone(), last_seen: now, run, mode, overrides, history })
        });
        let record = &mut member.record;
        let is_due = run.is_some() && now.since(member.saved_at) > SAVE_INTERVAL;
        let is_worth_saving = is_new || is_due || record.run != run || record.node.settings != node.settings;
        let mode_before = record.mode;
        // Starting its agent again brings a node back.
        if record.mode == Mode::Removed && (record.run != run || run.is_none()) {
            record.mode = Mode::Open;
        }
        if !member.connected && run.is_some() {
            tracing::info!("node {name} is connected");
        }
        let is_news =
            !member.connected || record.node != node || member.attempts != attempts || record.mode != mode_before;
        (record.node, record.run, record.last_seen) = (node, run, now);
        (member.attempts, member.stamp, member.connected) = (attempts, stamp, true);
        if is_worth_saving {
            member.saved_at = now;
            self.store.save_node(&member.record)?;
        }
        if is_news {
            self.renew_offer(&name, now);
        }
        self.changes.nodes.insert(name);
        commits.into_iter().try_for_each(|(job, attempt, commit)| self.pin_commit(job, attempt, commit, now))?;
        events.into_iter().try_for_each(|(job, event)| self.apply(job, event, None, now))
    }

    /// The first node to resolve a `rev` does so for all attempts and the whole sweep. One that differs begins anew.
    fn pin_commit(&mut self, job: JobId, attempt: AttemptId, commit: String, now: Timestamp) -> Result<(), Error> {
        let batch = self.entry(job)?.job.batch;
        let mut spec = Spec::clone(&*self.store.shared_spec(batch)?);
        match &spec.provenance.git {
            Some(git) if git.commit != commit => self.apply(job, Event::Evicted(attempt), None, now),
            None if spec.repo.is_some() && Git::is_commit(&commit) => {
                spec.provenance.git = Some(Git { commit, dirty: false });
                Ok(self.store.replace_spec(batch, &spec)?)
            }
            _ => Ok(()),
        }
    }

    pub(crate) fn is_overtaken(&self, name: &NodeName, stamp: Stamp) -> bool {
        let last = self.nodes.get(name).and_then(|member| member.stamp);
        last.is_some_and(|last| last.run == stamp.run && last.sequence >= stamp.sequence)
    }

    /// Two agents under one name would each take the other's attempts for lost.
    fn check_sender(&self, node: &Node, stamp: Stamp) -> Result<(), Error> {
        let name = &node.name;
        if self.own_node.as_ref() == Some(name) {
            return Err(Error::Conflict(format!("{name} is the name of the daemon's own host")));
        }
        let Some(member) = self.nodes.get(name) else { return Ok(()) };
        let is_same_boot = (&member.offer.work_id, &member.offer.boot_id) == (&node.work_id, &node.boot_id);
        let problem = match member.stamp {
            Some(last) if last.run != stamp.run && member.connected => {
                format!(
                    "another agent is connected as {name}, from {}; each host needs a token of its own",
                    member.offer.host
                )
            }
            // The last words of a dead agent may come late, and hand back an attempt that its successor has started.
            Some(last) if stamp.began < last.began && node.cluster.is_none() && is_same_boot => {
                format!("an agent that was started later has reported as {name}; restart this one to take its place")
            }
            _ if member.offer.work_id != node.work_id && self.work.on(name).next().is_some() => format!(
                "node {name} has unfinished jobs in another work folder, on {}; start its agent there and as the same user, \
                 or give them up with `trainyard node remove {name}`",
                member.offer.host
            ),
            _ => return Ok(()),
        };
        Err(Error::Conflict(problem))
    }

    /// What the server wants of a node, and whether its latest report leaves any of that undone.
    pub(crate) fn orders(&self, name: &NodeName) -> Result<(Orders, bool), Error> {
        let member = self.member(name)?;
        let mut reported: BTreeMap<_, _> = member.attempts.iter().map(|seen| (seen.id, seen)).collect();
        let removed = member.record.mode == Mode::Removed;
        let mut orders = Orders { revision: self.store.revision(), removed, ..Orders::default() };
        let mut news = false;

        for (entry, attempt) in self.work.on(name) {
            let (id, is_to_stop) = (attempt.id, entry.job.is_to_stop());
            let seen = reported.remove(&id);
            let is_granted = attempt.granted_at().is_some();
            let awaits_grant =
                seen.is_some_and(|seen| seen.preparation == Some(Preparation::Ready) && !seen.stop_ordered);
            news |= seen.is_none_or(|seen| is_to_stop && !seen.stop_ordered) || (is_granted && awaits_grant);
            let may_have_run = attempt.start.is_some() || (is_granted && attempt.boot_id != member.offer.boot_id);
            match seen {
                None if may_have_run || attempt.ending.is_some() => orders.missing.push(id),
                // Its node has lost what it had prepared, and must not hold a GPU while it does that again.
                None if entry.terms.has_preparation && attempt.stage != Stage::Placed => orders.stop.push(id),
                _ if is_to_stop => orders.stop.push(id),
                Some(_) if !(is_granted && awaits_grant) => {}
                _ => orders.start.push(self.assignment(&entry.job, attempt)?),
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

    /// Whether the attempt was given to this node.
    pub(crate) fn is_attempt_of(&self, name: &NodeName, id: AttemptId) -> Result<bool, Error> {
        Ok(self.work.on(name).any(|(_, attempt)| attempt.id == id)
            || self.store.node_of_ended(id)?.as_ref() == Some(name))
    }

    /// Whether a job that is preparing on this node needs files of `source`.
    pub(crate) fn is_input_on(&self, name: &NodeName, source: JobId) -> Result<bool, Error> {
        for (entry, _) in self.work.on(name).filter(|(entry, it)| entry.job.batch.is_dependent && it.start.is_none()) {
            if self.store.shared_spec(entry.job.batch)?.input.values().any(|input| input.job == Selector::Id(source)) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn assignment(&self, job: &Job, attempt: &Attempt) -> Result<Assignment, Error> {
        let earlier = job.attempts().iter().filter_map(|it| Some((it.start.as_ref()?.at, it.ended_at?))).collect();
        let (spec, mut sources) = (self.store.spec(job)?, BTreeMap::new());
        for (name, input) in &spec.input {
            let maker = self.entry(self.resolve(&input.job, &job.owner)?.0)?.job;
            let (last, cwd) = (maker.attempts().last(), self.store.spec(&maker)?.cwd.map(Into::into));
            let cwd = last.and_then(|it| it.start.as_ref()?.cwd.clone()).or(cwd);
            let source = |last: &Attempt| Source {
                job: maker.id,
                output_dir: last.output_dir.clone(),
                cwd,
                is_here: last.node == attempt.node,
                ended_at: last.ended_at.unwrap_or_default(),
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
            id: attempt.id,
            job: job.id,
            sweep: job.batch.sweep(),
            owner: job.owner.clone(),
            number: u32::try_from(job.attempts().len()).unwrap_or(u32::MAX),
            gpus: attempt.gpus.clone(),
            is_granted: attempt.granted_at().is_some(),
            output_dir: attempt.output_dir.clone(),
            has_new_folder: job.attempts().iter().all(|it| it.id == attempt.id || it.output_dir != attempt.output_dir),
            spec,
            origin,
            sources,
            local: Local::default(),
        })
    }
}
