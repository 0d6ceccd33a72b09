//! The page that compares jobs.

use maud::{Markup, html};
use trainyard_model::api::{ComparedJob, Comparison, RankBy};
use trainyard_model::metrics::{MAX_NAMES, Number};
use trainyard_model::{count, cut};
use trainyard_phrases::comparison::{ranking, run_state};

use crate::Frame;
use crate::components::{badge, chart_controls, empty, text};

const MAX_ROWS: usize = 500;
const MAX_SHOWN_METRICS: usize = 12;
const MAX_PARAMS: usize = 50;
/// The most bytes that are shown of a parameter's name or value.
const MAX_CELL: usize = 200;
/// How many jobs the chart begins with: as many as there are colours.
const DRAWN_AT_FIRST: usize = 8;

/// As much of a comparison as its page shows.
pub struct Excerpt {
    shown: Comparison,
    /// How many jobs, parameters and metrics the whole comparison has.
    jobs: usize,
    params: usize,
    metrics: usize,
}

impl Excerpt {
    /// `columns` has no items yet.
    pub fn new(mut columns: Comparison, jobs: usize) -> Self {
        let params = columns.params.len();
        let metrics = columns.metrics.len();
        columns.params.truncate(MAX_PARAMS);
        columns.metrics.truncate(MAX_NAMES);
        Self { shown: columns, jobs, params, metrics }
    }

    pub fn has_room(&self) -> bool {
        self.shown.items.len() < MAX_ROWS
    }

    pub fn add(&mut self, mut job: ComparedJob) {
        job.params = self.shown.params.iter().filter_map(|name| job.params.remove_entry(name)).collect();
        for value in job.params.values_mut() {
            cut(value, MAX_CELL);
        }
        let metrics = self.shown.metrics.iter().take(MAX_SHOWN_METRICS);
        job.metrics = metrics.filter_map(|name| job.metrics.remove_entry(name)).collect();
        self.shown.items.push(job);
    }
}

pub fn compare(frame: &Frame, selectors: &str, by: RankBy, comparison: Option<Result<Excerpt, String>>) -> Markup {
    let content = html! {
        div.heading {
            h1 { "Compare" }
            form.controls role="search" {
                input type="search" name="jobs" value=(selectors) placeholder="10-33 or @name" aria-label="Jobs";
                select name="by" aria-label="The value that ranks a run" {
                    @for choice in RankBy::ALL {
                        option value=(choice) selected[choice == by] { "By " (choice) " value" }
                    }
                }
                button { "Compare" }
            }
        }
        @match comparison {
            None => (empty("Name some jobs", &html! {
                "Give ids, a range or the " code { "@name" } " of a sweep, "
                "or tick jobs in the " a href="/#history" { "history" } "."
            })),
            Some(Err(problem)) => p.callout.bad { (text(&problem)) },
            Some(Ok(comparison)) => (comparison_table(&comparison)),
        }
    };
    frame.page(("/compare", "Compare"), "", &content)
}

fn comparison_table(excerpt: &Excerpt) -> Markup {
    let comparison @ Comparison { items, params, metrics, directions, .. } = &excerpt.shown;
    let shown = &metrics[..metrics.len().min(MAX_SHOWN_METRICS)];
    let have_all_ended = items.iter().all(|job| job.state.is_finished());
    html! {
        section {
            div.heading {
                select #metric-choice aria-label="Metric" data-live hidden[metrics.is_empty()] {
                    @for name in metrics { option id={ "choice-" (name) } value=(name) { (text(name)) } }
                }
                (chart_controls())
            }
            figure.card #overlay { figcaption.dim { "Tick jobs to draw them. Drag across the chart to zoom." } }
        }
        section #contenders data-live data-over[have_all_ended] {
            @if !directions.is_empty() { p.dim #ranking { (text(&ranking(comparison))) } }
            div.scroller tabindex="0" role="region" aria-label="Parameters and metrics" {
                table.sortable {
                    thead {
                        tr {
                            th.pick { span.unseen { "Draw" } }
                            (heading("Job", "")) (heading("State", ""))
                            @for name in params { (heading(name, "")) }
                            @for name in shown {
                                (heading(name, "last"))
                                @if directions.contains_key(name) { (heading(name, "best")) }
                            }
                        }
                    }
                    tbody {
                        @for (at, job) in items.iter().enumerate() {
                            (row(comparison, shown, job, at < DRAWN_AT_FIRST))
                        }
                    }
                }
            }
            @if excerpt.jobs > items.len() || excerpt.metrics > shown.len() || excerpt.params > params.len() {
                p.more {
                    "These are " (items.len()) " of " (count(excerpt.jobs, "job")) ", "
                    @if excerpt.params > params.len() {
                        (params.len()) " of " (count(excerpt.params, "parameter")) ", "
                    }
                    "and " (shown.len()) " of " (count(excerpt.metrics, "metric")) ". " code { "trainyard compare --csv" }
                    " has all."
                }
            }
        }
    }
}

fn heading(name: &str, kind: &str) -> Markup {
    let mut name = name.to_owned();
    cut(&mut name, MAX_CELL);
    html! { th.figure[!kind.is_empty()] { button type="button" { (text(&name)) " " small { (kind) } } } }
}

fn row(
    Comparison { params, directions, winners, by, items, .. }: &Comparison,
    metrics: &[String],
    job: &ComparedJob,
    is_drawn: bool,
) -> Markup {
    let figure = |value: Option<Number>, wins: bool| {
        html! {
            td.figure.winner[wins] data-value=[value.map(|it| it.0)] {
                @if let Some(value) = value { (value) } @else { "–" }
            }
        }
    };
    html! {
        tr id={ "contender-" (job.id) } {
            td.pick { input type="checkbox" value=(job.id) checked[is_drawn] aria-label={ "Draw job " (job.id) }; }
            td data-value=(job.id) title=(text(&job.name)) {
                a href={ "/jobs/" (job.id) } { "#" (job.id) span.extra { " " (text(&job.name)) } }
            }
            td { (badge(run_state(job.state, job.diverged))) }
            @for name in params { td.param { (text(job.params.get(name).map_or("–", String::as_str))) } }
            @for name in metrics {
                @let score = job.metrics.get(name);
                @let wins = items.len() > 1 && winners.get(name) == Some(&job.id);
                (figure(score.map(|it| it.last), wins && *by == RankBy::Last))
                @if directions.contains_key(name) {
                    (figure(score.and_then(|it| it.best), wins && *by == RankBy::Best))
                }
            }
        }
    }
}
