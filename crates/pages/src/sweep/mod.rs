//! The page of a sweep.

mod charts;
mod runs;

use maud::{Markup, html};
use serde_json::json;
use trainyard_model::api::{SweepReport, SweepRun};
use trainyard_phrases::{ProgressPhrases, RunPhrases, SweepPhrases, SweepReportPhrases, Tone, gpu_time};

use crate::Frame;
use crate::components::{action, ago, class, empty, facts, link, state, text};

/// So many runs have a colour of their own, and a row among the leaders.
const LEADERS: u32 = 5;

pub fn sweep(frame: &Frame, report: &SweepReport) -> Markup {
    let summary = &report.summary;
    let ids = format!("{}-{}", summary.first, summary.last);
    let has_winner = report.finished_at.is_some() && report.leader().is_some();
    let content = html! {
        div #sweep data-live data-over[report.finished_at.is_some()] {
            div.heading {
                div.name {
                    // Some trials of a search are expected to fail, so its verdict says how it has gone.
                    h1 { (text(&summary.name)) @if !has_winner { " " (state(summary.state())) } }
                    p.dim {
                        "Jobs " (ids) " of " (text(&summary.owner)) ", submitted " (ago(summary.submitted_at, frame.now))
                        @if let Some(at) = report.finished_at { ", ended " (ago(at, frame.now)) }
                    }
                }
                (actions(frame, report, &ids))
            }
            @if let Some(warning) = report.missing_goal() {
                div.callout.bad #goal-missing role="alert" { strong { "The goal is missing" } p { (text(&warning)) } }
            }
            @if let Some((verdict, tone)) = report.verdict() {
                p #verdict class={ "callout " (class(tone)) } { (text(&verdict)) }
            }
            (figures(report))
            @if report.ranked {
                (runs::leaders(report))
                (charts::sections(report))
            } @else if summary.goal.is_some() {
                (empty("The results are for its owner", &html! {
                    "Only " (text(&summary.owner)) ", admins and viewers see its metrics."
                }))
            }
            (runs::all(report))
            section { h2 { "Settings" } div.card { (facts(report.settings())) } }
        }
    };
    frame.page(("", &format!("{} #{ids}", summary.name)), &format!("progress=true&job={ids}"), &content)
}

fn actions(Frame { caller, .. }: &Frame, report: &SweepReport, ids: &str) -> Markup {
    let summary = &report.summary;
    html! {
        div.actions {
            @if caller.may_read(&summary.owner) {
                a.button href=(link("/compare", &[("jobs", ids)])) { "Compare all metrics" }
            }
            @if caller.may_change(&summary.owner) && report.finished_at.is_none() {
                @let question = format!("Cancel all that is left of {}?", summary.name);
                (action("Cancel all", ("/v1/jobs/cancel", &json!({ "jobs": [ids] })), Some(&question)))
            }
        }
    }
}

fn figures(report: &SweepReport) -> Markup {
    let summary = &report.summary;
    let ended: u32 = summary.states.iter().filter(|(state, _)| state.is_finished()).map(|(_, jobs)| jobs).sum();
    let figures = [
        ("Jobs ended", Some(format!("{ended} / {}", summary.states.values().sum::<u32>()))),
        ("GPU time spent", Some(gpu_time(report.gpu_time_s))),
        ("Budget", report.budget.map(|budget| budget.to_string())),
        ("Saved by stopping early", report.saved()),
    ];
    html! {
        section.card.summary #figures {
            dl.figures {
                @for (label, value) in figures {
                    @if let Some(value) = value { div { dt { (label) } dd { (value) } } }
                }
            }
            @if let Some(percent) = summary.progress().percent().filter(|_| report.finished_at.is_none()) {
                progress max="100" value=(percent) aria-label="Progress" {}
            }
            p.more { (text(&summary.counts().0)) }
        }
    }
}

/// The class that gives a run its look in the charts and the tables.
fn look(run: &SweepRun) -> String {
    match (run.rank, run.tone()) {
        (Some(rank @ 1..=LEADERS), _) => format!("leader rank-{rank}"),
        (Some(_), _) => "ranked".to_owned(),
        (None, Tone::Bad) => "wrong".to_owned(),
        (None, _) => "stopped".to_owned(),
    }
}
