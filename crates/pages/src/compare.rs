use maud::{Markup, html};
use trainyard_model::compare::{Comparison, Contender};
use trainyard_model::count;
use trainyard_model::metrics::Number;

use crate::Frame;
use crate::parts::{chart_controls, empty, state, text};

const MAX_ROWS: usize = 500;
const MAX_METRICS: usize = 12;
/// As many as there are colours.
const DRAWN: usize = 8;

pub fn compare(frame: &Frame, asked: &str, comparison: Option<Result<Comparison, String>>) -> Markup {
    let content = html! {
        div.heading {
            h1 { "Compare" }
            form.controls role="search" {
                input type="search" name="jobs" value=(asked) placeholder="10-33 or @name" aria-label="Jobs";
                button { "Compare" }
            }
        }
        @match comparison {
            None => (empty("Name some jobs", &html! {
                "Give ids, a range or the " code { "@name" } " of a sweep, "
                "or tick jobs in the " a href="/#history" { "history" } "."
            })),
            Some(Err(problem)) => p.callout.bad { (text(&problem)) },
            Some(Ok(comparison)) => (sides(&comparison)),
        }
    };
    frame.page(("/compare", "Compare"), "", &content)
}

fn sides(comparison @ Comparison { items, params, metrics, .. }: &Comparison) -> Markup {
    let shown = &metrics[..metrics.len().min(MAX_METRICS)];
    let is_over = items.iter().all(|job| job.state.is_finished());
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
        section #contenders data-live data-over[is_over] {
            div.scroller tabindex="0" role="region" aria-label="Parameters and metrics" {
                table.sortable {
                    thead {
                        tr {
                            th.pick { span.unseen { "Draw" } }
                            (heading("Job", "")) (heading("State", ""))
                            @for name in params { (heading(name, "")) }
                            @for name in shown { (heading(name, "last")) (heading(name, "best")) }
                        }
                    }
                    tbody {
                        @for (at, job) in items.iter().take(MAX_ROWS).enumerate() {
                            (row(comparison, shown, job, at < DRAWN))
                        }
                    }
                }
            }
            @if items.len() > MAX_ROWS || metrics.len() > shown.len() {
                p.more {
                    "These are " (items.len().min(MAX_ROWS)) " of " (count(items.len(), "job")) ", and "
                    (shown.len()) " of " (count(metrics.len(), "metric")) ". " code { "trainyard compare --csv" }
                    " has all."
                }
            }
        }
    }
}

fn heading(name: &str, kind: &str) -> Markup {
    html! { th.figure[!kind.is_empty()] { button type="button" { (text(name)) " " small { (kind) } } } }
}

fn row(
    Comparison { params, winners, items, .. }: &Comparison,
    metrics: &[String],
    job: &Contender,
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
            td { (state(job.state)) }
            @for name in params { td.param { (text(job.params.get(name).map_or("–", String::as_str))) } }
            @for name in metrics {
                @let score = job.metrics.get(name);
                (figure(score.map(|it| it.last), false))
                (figure(score.and_then(|it| it.best), items.len() > 1 && winners.get(name) == Some(&job.id)))
            }
        }
    }
}
