//! Which job `best@NAME` means, or why there is none.

use trainyard_model::access::Caller;
use trainyard_model::job::{Job, Standing, StateName};
use trainyard_model::spec::Goal;
use trainyard_model::{JobId, Selector};

use super::EngineView;
use super::selection::no_such_job;
use crate::Error;
use crate::store::{Filter, Store};

/// How some jobs of one sweep stand by its goal.
pub(in crate::engine) struct SweepStandings {
    goal: Goal,
    /// The best of the jobs that have succeeded.
    winner: Option<Standing>,
    /// The best of the jobs that have not finished.
    leader: Option<Standing>,
    first_succeeded: Option<JobId>,
    /// A job has succeeded with a last value that is not finite.
    has_diverged: bool,
    has_unfinished: bool,
}

/// Returns the best job among those that have succeeded until now.
pub(super) fn best_so_far(view: EngineView<'_>, best: &Selector, caller: &Caller) -> Result<JobId, Error> {
    let ranking = SweepStandings::read(view, contenders(view, best, caller)?)?;
    ranking.winner().map_err(|why| Error::Conflict(format!("{best} names no job, since {why}")))
}

/// Returns the ids among which `best` chooses, provided that they have a goal and that the caller may know their ranks.
pub(in crate::engine) fn contenders(
    view: EngineView<'_>,
    best: &Selector,
    caller: &Caller,
) -> Result<(JobId, JobId), Error> {
    let jobs = best.contenders().ok_or_else(|| no_such_job(best))?;
    let (first, last) = view.resolve(&jobs, &caller.user)?;
    let Job { batch, owner, .. } = first_on_record(view, (first, last))?;
    if first < batch.first || batch.last < last {
        return Err(Error::NotFound(format!("{best} names no job, since {jobs} are not jobs of one sweep")));
    }
    if !caller.may_read(&owner) {
        return Err(Error::Forbidden(format!("{jobs} belongs to {owner}, and so do the metrics that rank its jobs")));
    }
    if view.store.shared_spec(batch)?.goal.is_none() {
        let problem =
            format!("{best} names no job, since {jobs} has no goal; a sweep gets one like --goal min:val_loss");
        return Err(Error::NotFound(problem));
    }
    Ok((first, last))
}

fn first_on_record(view: EngineView<'_>, (first, last): (JobId, JobId)) -> Result<Job, Error> {
    let ids = view.store.page(&Filter { ids: vec![(first, last)], ..Filter::default() }, 0, 1)?;
    let id = ids.first().ok_or_else(|| no_such_job(&Selector::between(first, last)))?;
    Ok(view.entry(*id)?.job)
}

impl SweepStandings {
    /// `jobs` must have come from [`contenders`].
    pub(in crate::engine) fn read(view: EngineView<'_>, jobs: (JobId, JobId)) -> Result<Self, Error> {
        let first = first_on_record(view, jobs)?;
        let goal = view.store.shared_spec(first.batch)?.goal.clone();
        let goal = goal.ok_or_else(|| Error::NotFound(format!("job {} has no goal", first.id)))?;
        let mut ranking = Self {
            goal,
            winner: None,
            leader: None,
            first_succeeded: None,
            has_diverged: false,
            has_unfinished: false,
        };
        let mut scan = Store::scan(jobs);
        while let Some(entries) = view.store.next_entries(&mut scan)? {
            for entry in &entries {
                ranking.add(view, &entry.job);
            }
        }
        Ok(ranking)
    }

    fn add(&mut self, view: EngineView<'_>, job: &Job) {
        let direction = self.goal.direction;
        self.winner = self.winner.into_iter().chain(job.final_standing(direction)).min();
        if job.state().name() == StateName::Succeeded {
            self.first_succeeded.get_or_insert(job.id);
            self.has_diverged |= job.has_ended_with_nan_loss() || job.goal_curve(None, direction).has_diverged();
        } else if job.finished_at().is_none() {
            let report = job.active_lead().and_then(|attempt| view.nodes.report_of(attempt));
            let curve = job.goal_curve(report.map(|report| &*report.reading), direction);
            self.leader = self.leader.into_iter().chain(Standing::of(job.id, &curve, direction)).min();
            self.has_unfinished = true;
        }
    }

    /// Returns the best job, or else why there is none, in words that follow "since".
    pub(in crate::engine) fn winner(&self) -> Result<JobId, String> {
        if let Some(winner) = self.winner {
            return Ok(winner.job);
        }
        let metric = &self.goal.metric;
        let cause = match self.first_succeeded {
            None if self.has_unfinished => "none of the sweep's jobs has succeeded yet".to_owned(),
            None => "none of the sweep's jobs has succeeded".to_owned(),
            Some(_) if self.has_diverged => {
                format!("no job has succeeded with a finite last value of {metric} and of its loss")
            }
            Some(id) => format!(
                "the goal {metric} has never appeared in a job that succeeded; `trainyard metrics {id}` lists what has"
            ),
        };
        Err(match self.leader {
            Some(Standing { job, value, .. }) => format!("{cause}; job {job} leads so far, with {metric} {value}"),
            None => cause,
        })
    }
}
