//! One job of a comparison, and its place among the others.

use std::cmp::Ordering;

use trainyard_model::JobId;
use trainyard_model::api::{LeftOut, RankBy, Score};
use trainyard_model::job::StateName;
use trainyard_model::redact::Redacted;
use trainyard_model::spec::{Direction, Goal, Table};

use super::metrics::Metric;

/// What a comparison needs of a job, besides its submit's settings and its metrics.
pub(crate) struct ComparisonInput {
    pub(crate) id: JobId,
    /// The first job of its submit.
    pub(crate) submit: JobId,
    pub(crate) name: Redacted<String>,
    /// The name with its placeholders.
    pub(crate) submit_name: Redacted<String>,
    pub(crate) state: StateName,
    /// The state, or the one that a job which is being stopped will end in.
    pub(crate) fate: StateName,
    pub(crate) has_ended_with_nan_loss: bool,
    pub(crate) gpus: u16,
    /// The values that a search has drawn or a source has passed on, without secrets.
    pub(crate) drawn: Table,
    pub(crate) goal: Option<Goal>,
    /// What a finished job has on record of its goal. `best@NAME` goes by this, and it outlasts a pruned log.
    pub(crate) goal_score: Option<Score>,
}

/// What a job has reported of one metric.
#[derive(Clone, Copy)]
pub(super) struct Values {
    pub(super) last: f64,
    /// Of the finite values.
    pub(super) min: Option<f64>,
    pub(super) max: Option<f64>,
}

impl Values {
    /// Without a direction this is the highest value, which only serves to sort by.
    pub(super) fn best(self, direction: Option<Direction>) -> Option<f64> {
        if direction == Some(Direction::Lower) { self.min } else { self.max }
    }
}

pub(crate) struct Run {
    pub(super) job: ComparisonInput,
    /// By the indices of the metrics.
    pub(super) values: Vec<(usize, Values)>,
    /// The job's value of the parameter that the request sorts by.
    pub(super) sort_key: Option<String>,
    /// The same for all jobs that one mean is taken over.
    pub(super) group: u64,
    pub(super) has_diverged: bool,
}

impl Run {
    /// Why the job enters no mean.
    pub(super) fn left_out(&self) -> Option<LeftOut> {
        match self.job.fate {
            StateName::Failed => Some(LeftOut::Failed),
            StateName::Cancelled => Some(LeftOut::Cancelled),
            _ if self.has_diverged => Some(LeftOut::Diverged),
            StateName::StoppedEarly => Some(LeftOut::StoppedEarly),
            StateName::Succeeded => None,
            StateName::Queued | StateName::Preparing | StateName::Running | StateName::Stopping => {
                Some(LeftOut::Unfinished)
            }
        }
    }
}

/// These come in this order, whatever their values.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Tier {
    /// It has succeeded, or still may.
    Sound,
    /// It was stopped early, or is a group that has lost some of its runs.
    Partial,
    /// Nothing speaks against it, but it has no value of the metric.
    Unmeasured,
    /// Or it was cancelled.
    Failed,
    Diverged,
}

/// Where a job or a group stands in one metric. The lower is the better.
#[derive(Clone, Copy)]
pub(super) struct Place {
    tier: Tier,
    cost: f64,
}

impl Place {
    /// Without a direction, the highest value comes first.
    pub(super) fn new(tier: Tier, value: Option<f64>, direction: Option<Direction>) -> Self {
        match value {
            // Adding zero makes -0 and 0 equals.
            Some(value) => Self { tier, cost: direction.unwrap_or(Direction::Higher).cost(value) + 0.0 },
            None => Self { tier: tier.max(Tier::Unmeasured), cost: f64::INFINITY },
        }
    }

    pub(super) fn may_win(self) -> bool {
        self.tier == Tier::Sound
    }

    pub(super) fn order(self, other: Self) -> Ordering {
        self.tier.cmp(&other.tier).then(self.cost.total_cmp(&other.cost))
    }
}

/// A job or a group, as it is ranked.
pub(super) trait Contender {
    /// The job that stands for it.
    fn lead(&self) -> &Run;

    fn tier(&self) -> Tier;

    /// Its place in each metric that it has, by the metric's index.
    fn places(&self, metrics: &[Metric], by: RankBy) -> impl Iterator<Item = (usize, Place)>;
}

impl Contender for Run {
    fn lead(&self) -> &Run {
        self
    }

    fn tier(&self) -> Tier {
        match self.left_out() {
            _ if self.has_diverged => Tier::Diverged,
            None | Some(LeftOut::Unfinished) => Tier::Sound,
            Some(LeftOut::StoppedEarly) => Tier::Partial,
            Some(LeftOut::Failed | LeftOut::Cancelled | LeftOut::Diverged) => Tier::Failed,
        }
    }

    fn places(&self, metrics: &[Metric], by: RankBy) -> impl Iterator<Item = (usize, Place)> {
        self.values.iter().map(move |&(index, values)| {
            let direction = metrics[index].direction;
            let place = match by {
                _ if !values.last.is_finite() => Place::new(Tier::Diverged, None, direction),
                RankBy::Best => Place::new(self.tier(), values.best(direction), direction),
                RankBy::Last => Place::new(self.tier(), Some(values.last), direction),
            };
            (index, place)
        })
    }
}
