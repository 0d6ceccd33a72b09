//! What the terminal view knows, and where its user is.

use std::collections::{BTreeMap, VecDeque};

use trainyard_model::api::{GpuStatus, Job, JobChange, Lines, SweepSummary};
use trainyard_model::metrics::Series;
use trainyard_model::{JobId, Selector, Warning};
use trainyard_phrases::Phrase;

const MAX_LINES: usize = 5000;

#[derive(Default)]
pub(super) struct State {
    /// Absent until the first answer.
    pub(super) queue: Option<Queue>,
    pub(super) gpus: Vec<GpuStatus>,
    /// The loss of each job that runs.
    pub(super) curves: BTreeMap<JobId, Series>,
    /// Why the daemon cannot be reached.
    pub(super) outage: Option<String>,

    pub(super) filter: String,
    /// It follows its job from one list to the next. While the job is in none, no other takes its place: a key may be
    /// on its way, and the job may be back in a moment, since the lists are fetched one by one.
    pub(super) selected: Option<Selector>,
    /// The first row that is shown of each list.
    pub(super) scrolled: [usize; 3],
    pub(super) detail: Option<Detail>,
    pub(super) mode: Mode,
    /// What has come of the last order.
    pub(super) message: Option<Phrase>,
}

#[derive(Default)]
pub(super) struct Queue {
    /// Those that run, those that wait, and those that have ended lately.
    pub(super) lists: [Vec<Item>; 3],
    /// How many more each list has.
    pub(super) more: [u32; 3],
    /// What they were asked for with.
    pub(super) filter: String,
    pub(super) running: usize,
    pub(super) queued: usize,
    pub(super) has_several_nodes: bool,
    pub(super) warning: Option<Warning>,
}

#[derive(Clone)]
pub(super) enum Item {
    Job(Box<Job>),
    Sweep(SweepSummary),
}

#[derive(Default)]
pub(super) enum Mode {
    #[default]
    Browsing,
    Filtering,
    Confirming(String, Order),
    Helping,
}

pub(super) enum Order {
    Change(Selector, JobChange),
    /// By so much, from what it is when the order's turn comes.
    Prioritise(Selector, i32),
    Rerun(JobId),
}

/// One job, in full.
pub(super) struct Detail {
    pub(super) job: Box<Job>,
    pub(super) series: Vec<Series>,
    /// Of the series that is drawn.
    pub(super) place: usize,
    pub(super) log: VecDeque<String>,
    /// The last answer, for its live lines and its end.
    pub(super) latest: Option<Lines>,
    /// So many rows up from the log's end.
    pub(super) scrolled: usize,
    /// Why its log cannot be read.
    pub(super) refusal: Option<String>,
}

impl Item {
    pub(super) fn selector(&self) -> Selector {
        match self {
            Self::Job(job) => Selector::Id(job.id),
            Self::Sweep(sweep) => Selector::Range(sweep.first, sweep.last),
        }
    }

    /// Like `job 12 (train)`.
    pub(super) fn title(&self) -> String {
        match self {
            Self::Job(job) => format!("job {} ({})", job.id, job.name),
            Self::Sweep(sweep) => format!("all of the sweep {} ({})", self.selector(), sweep.name),
        }
    }
}

impl State {
    pub(super) fn items(&self) -> impl Iterator<Item = &Item> {
        self.queue.iter().flat_map(|queue| queue.lists.iter().flatten())
    }

    pub(super) fn place(&self) -> Option<usize> {
        self.items().position(|item| Some(item.selector()) == self.selected)
    }

    pub(super) fn move_by(&mut self, rows: isize) {
        let place = self.place().map_or(0, |place| place.saturating_add_signed(rows));
        self.selected = self.items().take(place.saturating_add(1)).last().map(Item::selector);
    }

    pub(super) fn take_in(&mut self, queue: Queue) {
        let is_as_before = self.queue.replace(queue).is_some_and(|before| before.filter == self.filter);
        if !is_as_before || self.selected.is_none() {
            self.move_by(0);
        }
    }
}

impl Detail {
    pub(super) fn of(job: Box<Job>) -> Self {
        Self { job, series: Vec::new(), place: 0, log: VecDeque::new(), latest: None, scrolled: 0, refusal: None }
    }

    pub(super) fn take_in(&mut self, mut answer: Lines) {
        if self.latest.as_ref().is_none_or(|last| (last.attempt, last.end) != (answer.attempt, answer.start)) {
            (self.log, self.scrolled) = (VecDeque::new(), 0);
        }
        // Whoever has scrolled up keeps their place.
        self.scrolled += if self.scrolled > 0 { answer.lines.len() } else { 0 };
        self.log.extend(answer.lines.drain(..));
        self.log.drain(..self.log.len().saturating_sub(MAX_LINES));
        self.latest = Some(answer);
    }
}

#[cfg(test)]
mod tests {
    use trainyard_model::Timestamp;

    use super::*;

    fn queue(lists: [&[u32]; 3]) -> Queue {
        let item = |&id: &u32| {
            Item::Sweep(SweepSummary {
                first: JobId(id),
                last: JobId(id + 99),
                name: trainyard_model::redact::Redactor::default().redact("sweep".to_owned()),
                owner: "ada".into(),
                submitted_at: Timestamp(0),
                states: BTreeMap::new(),
                waiting: None,
            })
        };
        Queue { lists: lists.map(|ids| ids.iter().map(item).collect()), ..Queue::default() }
    }

    #[test]
    fn the_selection_outlasts_a_moment_between_two_lists() {
        let mut state = State::default();
        let places = [queue([&[1], &[101], &[]]), queue([&[101], &[], &[]]), queue([&[101], &[], &[1]])].map(|queue| {
            state.take_in(queue);
            state.place()
        });
        assert_eq!(places, [Some(0), None, Some(1)]);
    }
}
