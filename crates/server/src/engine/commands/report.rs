//! Taking in an agent's report, and losing touch with an agent.
//!
//! A report carries state rather than changes, so it may be lost or repeated. The events of a job are found by
//! comparing the report with the job's record.

use std::collections::BTreeMap;
use std::sync::Arc;

use trainyard_model::event::ProgressUpdate;
use trainyard_model::job::{AttemptPart, Divergence, Ending, JobEvent, State, StopOn, StopReason};
use trainyard_model::reading::AttemptReading;
use trainyard_model::reading::FinalReport;
use trainyard_model::spec::{Git, Spec};
use trainyard_model::sync::{AttemptReport, Preparation, Report, Stamp};
use trainyard_model::{AttemptId, JobId, NodeName, Timestamp};

use crate::Error;
use crate::engine::Engine;
use crate::store::{NodeRecord, Store};

/// What a report adds to the records of jobs.
#[derive(Default)]
struct JobUpdates {
    /// The git commits to which preparing attempts have resolved their `rev`.
    commits: Vec<(JobId, AttemptId, String)>,
    events: Vec<(JobId, JobEvent)>,
    /// The readings of a goal from attempts whose start is among the events.
    first_readings: Vec<(JobId, Arc<AttemptReading>)>,
    divergences: Vec<(JobId, Divergence)>,
}

impl Engine {
    /// A report has a stamp if it came over the network.
    pub(crate) fn take_report(&mut self, report: Report, stamp: Option<Stamp>, now: Timestamp) -> Result<(), Error> {
        let _span = tracing::debug_span!("report", node = %report.node.name).entered();
        if let Some(stamp) = stamp {
            self.nodes.check_sender(&report.node, stamp, self.jobs.has_any_on(&report.node.name))?;
        }
        let updates = self.compare_with_records(&report);
        self.nodes.record_report(report.node, report.attempts, stamp, &self.store, now)?;
        for (job, attempt, commit) in updates.commits {
            self.pin_commit(job, attempt, commit, now)?;
        }
        for (job, event) in updates.events {
            self.apply(job, event, None, now)?;
        }
        for (job, divergence) in updates.divergences {
            self.stop_diverged(job, divergence, now)?;
        }
        for (job, reading) in updates.first_readings {
            if let Some(entry) = self.jobs.get(job) {
                self.tuners.see_reading(&entry.job, &reading);
            }
        }
        Ok(())
    }

    /// The node gets no more jobs, and keeps those that it has.
    pub(crate) fn disconnect_node(&mut self, name: &NodeName) {
        if let Some(record) = self.nodes.disconnect(name)
            && self.health.is_available()
        {
            save_last_seen(&self.store, record);
        }
    }

    /// Saves when each remote agent was last seen, before the server stops.
    pub(crate) fn save_connected_nodes(&self) {
        if !self.health.is_available() {
            return;
        }
        for node in self.nodes.all().filter(|node| node.is_connected() && node.is_remote()) {
            save_last_seen(&self.store, node.record());
        }
    }

    /// Also passes on the curves of goals, and the progress that differs from the node's last report.
    fn compare_with_records(&mut self, report: &Report) -> JobUpdates {
        let name = &report.node.name;
        let active: BTreeMap<_, _> =
            self.jobs.on_node(name).map(|(entry, attempt)| (attempt.id, (&entry.job, attempt))).collect();
        let node = self.nodes.get(name);

        let mut updates = JobUpdates::default();
        for (job, attempt) in active.values() {
            // An attempt may start only in the boot in which it was placed, so one that was preparing begins anew.
            if attempt.granted_at().is_none() && attempt.boot_id != report.node.boot_id {
                updates.events.push((job.id, JobEvent::StopRequested(StopReason::Eviction(attempt.id))));
            }
        }
        for reported in &report.attempts {
            let Some(&(job, attempt)) = active.get(&reported.id) else { continue };
            if attempt.granted_at().is_none()
                && !attempt.is_ready()
                && let Some(commit) = &reported.commit
            {
                updates.commits.push((job.id, attempt.id, commit.clone()));
            }
            let progress = reported.reading.progress;
            let last = node.and_then(|node| node.report_of(attempt.id));
            if progress != last.map(|last| last.reading.progress).unwrap_or_default() {
                self.events.record_progress(&job.owner, ProgressUpdate { job: job.id, progress });
            }
            match &reported.reading.goal {
                Some(_) if attempt.start().is_some() => self.tuners.see_reading(job, &reported.reading),
                Some(_) => updates.first_readings.push((job.id, Arc::clone(&reported.reading))),
                None => {}
            }
            if let (Some(divergence), None) = (reported.reading.divergence, &reported.ending) {
                updates.divergences.push((job.id, divergence));
            }
            updates.events.extend(events_in(reported, attempt).into_iter().map(|event| (job.id, event)));
        }
        updates
    }

    /// Stops a job whose loss stays not finite, if its owner has asked for that and nothing else is stopping it.
    fn stop_diverged(&mut self, id: JobId, divergence: Divergence, now: Timestamp) -> Result<(), Error> {
        let Some(entry) = self.jobs.get(id).filter(|entry| *entry.job.state() == State::Running) else { return Ok(()) };
        if self.store.shared_spec(entry.job.batch)?.stop_on == Some(StopOn::Nan) {
            self.apply(id, JobEvent::StopRequested(StopReason::Divergence(divergence)), None, now)?;
        }
        Ok(())
    }

    /// The first node to resolve a `rev` does so for all attempts of the whole sweep. An attempt that has resolved it
    /// to another commit begins anew.
    fn pin_commit(&mut self, job: JobId, attempt: AttemptId, commit: String, now: Timestamp) -> Result<(), Error> {
        let batch = self.view(now).entry(job)?.job.batch;
        let spec = self.store.shared_spec(batch)?;
        match &spec.provenance.git {
            Some(git) if git.commit != commit => {
                self.apply(job, JobEvent::StopRequested(StopReason::Eviction(attempt)), None, now)
            }
            None if spec.repo.is_some() && Git::is_commit(&commit) => {
                let mut pinned = Spec::clone(&spec);
                pinned.provenance.git = Some(Git { commit, dirty: false });
                Ok(self.store.replace_spec(batch, &pinned)?)
            }
            _ => Ok(()),
        }
    }
}

/// Returns the events that bring `attempt` up to `reported`, in the order in which they have happened.
fn events_in(reported: &AttemptReport, attempt: &AttemptPart) -> Vec<JobEvent> {
    let id = attempt.id;
    let mut events = Vec::new();
    if reported.preparation == Some(Preparation::Ready) && attempt.is_preparing() {
        events.push(JobEvent::Prepared(id));
    }
    if let Some(job) = &reported.external
        && reported.external != attempt.external
    {
        events.push(JobEvent::Located(id, job.clone()));
    }
    if let (Some(start), None) = (&reported.start, attempt.start()) {
        events.push(JobEvent::Started(id, start.clone()));
    }
    if reported.has_stalled() && !attempt.has_stalled {
        events.push(JobEvent::Stalled(id));
    }
    if reported.winding_down {
        events.push(JobEvent::WindingDown(id));
    }
    if let Some(ending) = &reported.ending {
        events.push(JobEvent::Ended(id, ending.clone()));
    }
    if let Some(final_report) = &reported.final_report {
        events.push(JobEvent::Reported(id, final_report.clone()));
    } else if reported.ending == Some(Ending::Withdrawn) && attempt.has_ended() {
        // The node has lost the ending that it reported earlier, to a power loss or a failed write, and knows only that
        // nothing ran. The ending on record stands, and the node sends no final report after a withdrawal.
        let final_report = FinalReport { reading: (*reported.reading).clone(), ..FinalReport::default() };
        events.push(JobEvent::Reported(id, final_report.into()));
    }
    events
}

/// A failure is only logged here: it makes the commit fail too, which reports it.
fn save_last_seen(store: &Store, record: &NodeRecord) {
    if let Err(error) = store.save_node(record) {
        tracing::debug!(node = %record.node.name, "cannot save when the node was last seen: {error}");
    }
}
