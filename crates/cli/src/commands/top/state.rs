//! What the terminal view knows, and where its user is.

use std::collections::{BTreeMap, VecDeque};

use trainyard_model::api::{GpuStatus, Job, JobChange, Lines, SweepReport, SweepRun, SweepSummary};
use trainyard_model::metrics::Series;
use trainyard_model::{JobId, Selector, Warning};
use trainyard_phrases::Phrase;

const MAX_LOG_LINES: usize = 5000;
/// The indices of the first and the last of the three lists. The queued jobs are between them.
pub(super) const RUNNING: usize = 0;
pub(super) const FINISHED: usize = 2;

#[derive(Default)]
pub(super) struct ViewState {
    /// This is `None` until the first answer.
    pub(super) queue: Option<QueueView>,
    pub(super) gpus: Vec<GpuStatus>,
    /// The loss of each job that runs.
    pub(super) curves: BTreeMap<JobId, Series>,
    /// Why the daemon cannot be reached.
    pub(super) outage: Option<String>,

    pub(super) filter: String,
    /// The selection follows its job from one list to the next. While the job is in none, no other takes its place: a key may be
    /// on its way, and the job may be back in a moment, since the lists are fetched one by one.
    pub(super) selected: Option<Selector>,
    /// The first row that is shown of each list.
    pub(super) scrolled: [usize; 3],
    /// The sweep lies over the lists, and the job over both.
    pub(super) sweep: Option<SweepView>,
    pub(super) detail: Option<JobDetail>,
    pub(super) mode: InputMode,
    /// What has come of the last action.
    pub(super) message: Option<Phrase>,
}

#[derive(Default)]
pub(super) struct QueueView {
    /// The jobs that run, those that wait, and those that have ended lately.
    pub(super) lists: [Vec<ListItem>; 3],
    /// How many more each list has.
    pub(super) more: [u32; 3],
    /// The filter with which the lists were fetched.
    pub(super) filter: String,
    pub(super) running: usize,
    pub(super) queued: usize,
    pub(super) has_several_nodes: bool,
    pub(super) warning: Option<Warning>,
}

#[derive(Clone)]
pub(super) enum ListItem {
    Job(Box<Job>),
    Sweep(SweepSummary),
}

#[derive(Default)]
pub(super) enum InputMode {
    #[default]
    Browsing,
    Filtering,
    Confirming(String, JobAction),
    Helping,
}

pub(super) enum JobAction {
    Change(Selector, JobChange),
    /// Adds to the priority that the job has when this action's turn comes.
    ShiftPriority(Selector, i32),
    Rerun(JobId),
}

/// One job, in full.
pub(super) struct JobDetail {
    pub(super) job: Box<Job>,
    pub(super) series: Vec<Series>,
    /// The index of the series that is drawn.
    pub(super) chart_index: usize,
    pub(super) log: VecDeque<String>,
    /// The last answer, for its live lines and its end.
    pub(super) latest: Option<Lines>,
    /// How many rows the view is up from the log's end.
    pub(super) scrolled: usize,
    /// Why its log cannot be read.
    pub(super) refusal: Option<String>,
}

/// One sweep, in full.
#[derive(Default)]
pub(super) struct SweepView {
    pub(super) first: JobId,
    /// This is `None` until the first answer.
    pub(super) report: Option<SweepReport>,
    /// The selection follows its job as the ranks change.
    pub(super) selected: Option<JobId>,
    /// The first run that is shown.
    pub(super) scrolled: usize,
    /// The index of the first parameter that is drawn.
    pub(super) param_index: usize,
    /// The job that is to be opened once it has been fetched.
    pub(super) opening: Option<JobId>,
}

impl SweepView {
    fn runs(&self) -> &[SweepRun] {
        self.report.as_ref().map_or(&[], |report| &report.runs)
    }

    pub(super) fn selected_index(&self) -> Option<usize> {
        self.runs().iter().position(|run| Some(run.id) == self.selected)
    }

    pub(super) fn selected_run(&self) -> Option<&SweepRun> {
        self.runs().get(self.selected_index()?)
    }

    pub(super) fn move_by(&mut self, rows: isize) {
        let place = self.selected_index().map_or(0, |place| place.saturating_add_signed(rows));
        self.selected = self.runs().get(place).or(self.runs().last()).map(|run| run.id);
    }

    pub(super) fn turn_params(&mut self, step: isize) {
        let count = self.report.as_ref().map_or(0, |report| report.params.len()).max(1);
        self.param_index = (self.param_index + count).saturating_add_signed(step) % count;
    }

    pub(super) fn update(&mut self, report: SweepReport) {
        // The job from which the sweep was opened may be too far behind to be listed.
        if self.report.replace(report).is_none() {
            self.move_by(0);
        }
    }
}

impl ListItem {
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

impl ViewState {
    pub(super) fn items(&self) -> impl Iterator<Item = &ListItem> {
        self.queue.iter().flat_map(|queue| queue.lists.iter().flatten())
    }

    pub(super) fn selected_index(&self) -> Option<usize> {
        self.items().position(|item| Some(item.selector()) == self.selected)
    }

    pub(super) fn move_by(&mut self, rows: isize) {
        let place = self.selected_index().map_or(0, |place| place.saturating_add_signed(rows));
        self.selected = self.items().take(place.saturating_add(1)).last().map(ListItem::selector);
    }

    pub(super) fn update(&mut self, queue: QueueView) {
        let is_as_before = self.queue.replace(queue).is_some_and(|before| before.filter == self.filter);
        if !is_as_before || self.selected.is_none() {
            self.move_by(0);
        }
    }
}

impl JobDetail {
    pub(super) fn of(job: Box<Job>) -> Self {
        Self { job, series: Vec::new(), chart_index: 0, log: VecDeque::new(), latest: None, scrolled: 0, refusal: None }
    }

    pub(super) fn update(&mut self, mut answer: Lines) {
        if self.latest.as_ref().is_none_or(|last| (last.attempt, last.end) != (answer.attempt, answer.start)) {
            self.log.clear();
            self.scrolled = 0;
        }
        // Whoever has scrolled up keeps their place.
        if self.scrolled > 0 {
            self.scrolled += answer.lines.len();
        }
        self.log.extend(answer.lines.drain(..));
        self.log.drain(..self.log.len().saturating_sub(MAX_LOG_LINES));
        self.latest = Some(answer);
    }
}

#[cfg(test)]
mod tests {
    use trainyard_model::Timestamp;

    use super::*;

    fn queue(lists: [&[u32]; 3]) -> QueueView {
        let item = |&id: &u32| {
            ListItem::Sweep(SweepSummary {
                first: JobId(id),
                last: JobId(id + 99),
                name: trainyard_model::redact::Redactor::default().redact("sweep".to_owned()),
                owner: "ada".into(),
                submitted_at: Timestamp(0),
                states: BTreeMap::new(),
                waiting: None,
                goal: None,
                best: None,
            })
        };
        QueueView { lists: lists.map(|ids| ids.iter().map(item).collect()), ..QueueView::default() }
    }

    #[test]
    fn the_selection_outlasts_a_moment_between_two_lists() {
        let mut state = ViewState::default();
        let places = [queue([&[1], &[101], &[]]), queue([&[101], &[], &[]]), queue([&[101], &[], &[1]])].map(|queue| {
            state.update(queue);
            state.selected_index()
        });
        assert_eq!(places, [Some(0), None, Some(1)]);
    }
}
