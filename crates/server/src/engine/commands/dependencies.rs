//! What follows for waiting jobs when those that they need have ended: they go on, get their winner, or end too.

use trainyard_model::job::{AttemptPart, Batch, Job, JobEvent, StateName, StopReason};
use trainyard_model::spec::{Spec, Table};
use trainyard_model::{EarlyStop, EarlyStopKind, JobId, Selector, Timestamp, Warning, WarningKind};

use crate::Error;
use crate::engine::queue::{self, DependencyOutcome, EndedContest, EndedSource, FailedDependency};
use crate::engine::views::SweepStandings;
use crate::engine::{Engine, JobRange, references};
use crate::store::Store;

impl Engine {
    /// A job that is ended here may be needed by further ones, so this goes on until nothing is left.
    pub(super) fn settle_dependencies(&mut self, now: Timestamp) -> Result<(), Error> {
        while let Some(outcome) = self.queue.pop_dependency_outcome() {
            match outcome {
                DependencyOutcome::Failed(FailedDependency { dependent, cause, state }) => {
                    self.cancel_batch(dependent, &will_not_run(cause, state), now)?;
                }
                DependencyOutcome::ContestEnded(contest) => self.settle_contest(contest, now)?,
                DependencyOutcome::SourceEnded(ended) => self.settle_source(&ended, now)?,
            }
        }
        Ok(())
    }

    /// Returns the parameters of the job's source, if it has a source and lacks them.
    pub(super) fn missing_source_params(&self, job: &Job, now: Timestamp) -> Result<Table, Error> {
        if !job.batch.is_dependent || !job.source_params.is_empty() {
            return Ok(Table::new());
        }
        let source = self.store.shared_spec(job.batch)?.sweep.source_at(job.position());
        let Some(Selector::Id(id)) = source else { return Ok(Table::new()) };
        let Some(source) = self.store.entry(id)? else { return Ok(Table::new()) };
        references::params_as_source(self.view(now), &source.job)
    }

    fn settle_contest(&mut self, contest: EndedContest, now: Timestamp) -> Result<(), Error> {
        let EndedContest { jobs: (first, last), dependents } = contest;
        let winner = match SweepStandings::read(self.view(now), (first, last)) {
            Ok(ranking) => ranking.winner(),
            Err(Error::NotFound(problem)) => Err(problem),
            Err(error) => return Err(error),
        };
        tracing::debug!(%first, %last, winner = ?winner.as_ref().ok(), "a sweep whose best job is needed has ended");
        let best = Selector::BestOf(first, last);
        for dependent in dependents {
            // A batch that has been cancelled meanwhile may even have been pruned.
            if self.store.dependency_status((dependent.first, dependent.last))?.unfinished == 0 {
                continue;
            }
            let mut spec = Spec::clone(&*self.store.shared_spec(dependent)?);
            match &winner {
                Ok(winner) => {
                    spec.pin_winner((first, last), *winner);
                    self.store.replace_spec(dependent, &spec)?;
                    self.store.replace_needs(dependent.first, &spec)?;
                }
                Err(why) => {
                    let sweep = Selector::between(first, last);
                    let summary = format!("the sweep {sweep} has no best job for this one, since {why}");
                    let warning = Warning::new(WarningKind::NoWinner, summary);
                    if spec.prerequisites().any(|selector| *selector == best) {
                        self.cancel_batch(dependent, &warning, now)?;
                    } else {
                        let jobs = queue::jobs_of_source(dependent, &spec.sweep, &best);
                        self.change_each(&jobs, now, |job| cancel(job, &warning, now))?;
                    }
                }
            }
            self.queue.end_wait_for_winner(dependent, (first, last));
        }
        Ok(())
    }

    /// Whether a source that was stopped in its run has the file is found out by the node that fetches it.
    fn settle_source(&mut self, ended: &EndedSource, now: Timestamp) -> Result<(), Error> {
        if let Some(source) = self.store.entry(ended.source)?.map(|entry| entry.job) {
            let state = source.state().name();
            if !state.has_ended_well() {
                let warning = will_not_run(source.id, state);
                self.change_each(&ended.jobs, now, |job| cancel(job, &warning, now))?;
            } else if state == StateName::StoppedEarly
                && source.lead_parts().filter_map(AttemptPart::start).count() == 0
            {
                let summary = format!("job {} was stopped before it started", source.id);
                let stop = JobEvent::StoppedEarly(EarlyStop::new(EarlyStopKind::SourceStopped, summary));
                self.change_each(&ended.jobs, now, |job| job.apply(stop.clone(), now))?;
            }
        }
        self.queue.end_wait_for_source(ended);
        Ok(())
    }

    fn cancel_batch(&mut self, batch: Batch, why: &Warning, now: Timestamp) -> Result<(), Error> {
        tracing::debug!(first = %batch.first, last = %batch.last, kind = %why.kind, "a dependency cannot be met");
        self.change_range((batch.first, batch.last), now, |job| cancel(job, why, now))
    }

    fn change_each(
        &mut self,
        jobs: &[JobId],
        now: Timestamp,
        mut change: impl FnMut(&mut Job) -> bool,
    ) -> Result<(), Error> {
        for range in Selector::covering(jobs.iter().map(|&id| (id, id))).iter().filter_map(Selector::ends) {
            self.change_range(range, now, &mut change)?;
        }
        Ok(())
    }

    /// `change` returns whether it has changed the job.
    pub(super) fn change_range(
        &mut self,
        range: JobRange,
        now: Timestamp,
        mut change: impl FnMut(&mut Job) -> bool,
    ) -> Result<(), Error> {
        let mut scan = Store::scan(range);
        while let Some(entries) = self.store.next_entries(&mut scan)? {
            self.update_jobs(entries, None, now, |entry| change(&mut entry.job))?;
        }
        Ok(())
    }
}

fn will_not_run(cause: JobId, state: StateName) -> Warning {
    let ending = if state == StateName::Failed { "failed" } else { "was cancelled" };
    Warning::new(WarningKind::After, format!("job {cause} {ending}, so this one will not run"))
}

fn cancel(job: &mut Job, why: &Warning, now: Timestamp) -> bool {
    let is_cancelled = job.apply(JobEvent::StopRequested(StopReason::Cancel), now);
    if is_cancelled {
        job.warnings.push(why.clone());
    }
    is_cancelled
}
