//! The charts of a sweep. They are SVG in the page, so they refresh with it, and each mark is a link to its job.
//!
//! Places are given in percent. A chart then fits any width, and its text and dots keep their size.

use std::fmt::Write;

use maud::{Markup, html};
use trainyard_model::api::{SweepReport, SweepRun};
use trainyard_model::joined;
use trainyard_phrases::chart::{Chart, Mark};
use trainyard_phrases::pairs;

use super::look;
use crate::components::{empty, text};

/// The width and the height of the box in which curves are drawn before they are stretched.
const CURVE_BOX: f64 = 1000.0;

pub(super) fn sections(report: &SweepReport) -> Markup {
    let Some(curves) = Chart::of_curves(report) else {
        return html! {
            @if report.finished_at.is_none() && report.goal_missing.is_none() {
                (empty("No curves yet", &html! { "They show here once a job has reported the goal." }))
            }
        };
    };
    let by_param = report.params.iter().filter_map(|param| Chart::of_param(report, param));
    html! {
        section #curves {
            div.heading { h2 { "Curves" } (legend()) }
            (figure(&curves, &html! {
                svg viewBox={ "0 0 " (CURVE_BOX) " " (CURVE_BOX) } preserveAspectRatio="none" {
                    @for mark in &curves.marks { (curve(mark)) }
                }
            }))
        }
        section #by-param {
            h2 { "By parameter" small { "a stopped run shows the best that it had reached" } }
            div.plots {
                @for chart in by_param { (figure(&chart, &html! { @for mark in &chart.marks { (dot(mark)) } })) }
            }
        }
    }
}

fn legend() -> Markup {
    let entries = [("ranked", "succeeded or running"), ("stopped", "stopped"), ("wrong", "failed or diverged")];
    html! {
        p.legend.dim {
            span { "Leaders have their own colours" }
            @for (look, meaning) in entries { span class=(look) { span.swatch {} (meaning) } }
        }
    }
}

fn figure(chart: &Chart<'_>, marks: &Markup) -> Markup {
    html! {
        figure.card.plot {
            figcaption {
                span.clipped { (text(&chart.title)) }
                @if let Some(note) = &chart.note { small { (note) } }
            }
            svg role="img" aria-label=(text(&chart.title)) {
                @for tick in &chart.y_ticks {
                    @let y = percent(1.0 - tick.place);
                    line x2="100%" y1=(y) y2=(y) {}
                    text.y x="-8" y=(y) dy="4" { (tick.label) }
                }
                @for tick in &chart.x_ticks {
                    @let x = percent(tick.place);
                    line x1=(x) x2=(x) y2="100%" {}
                    text.x x=(x) y="100%" dy="18" { (text(&tick.label)) }
                }
                (marks)
            }
        }
    }
}

fn curve(Mark { run, points }: &Mark<'_>) -> Markup {
    let mut path = "M".to_owned();
    for (x, y) in points {
        // Writing to a string cannot fail.
        let _ = write!(path, "{:.0},{:.0} ", x * CURVE_BOX, (1.0 - y) * CURVE_BOX);
    }
    // A line of no length makes a curve of one point a dot.
    path.push_str("h0");
    let about = joined([about(run)].into_iter().chain(pairs(&run.params)), "\n").unwrap_or_default();
    html! {
        a id={ "curve-" (run.id) } class=(look(run)) href={ "/jobs/" (run.id) } tabindex="-1" {
            title { (text(&about)) }
            path.point[points.len() == 1] d=(path) {}
        }
    }
}

fn dot(Mark { run, points }: &Mark<'_>) -> Markup {
    html! {
        @for &(x, y) in points {
            a class=(look(run)) href={ "/jobs/" (run.id) } tabindex="-1" {
                title { (about(run)) }
                @if run.has_gone_wrong() {
                    text x=(percent(x)) y=(percent(1.0 - y)) dy="5" { "×" }
                } @else {
                    circle cx=(percent(x)) cy=(percent(1.0 - y)) r=(if run.rank == Some(1) { 6 } else { 4 }) {}
                }
            }
        }
    }
}

fn about(run: &SweepRun) -> String {
    let best = run.score.and_then(|score| score.best).filter(|_| !run.has_gone_wrong());
    format!("#{} {}{}", run.id, run.state, best.map(|best| format!(", best {best}")).unwrap_or_default())
}

fn percent(share: f64) -> String {
    format!("{:.1}%", share * 100.0)
}
