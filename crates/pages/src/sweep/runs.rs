//! The tables of a sweep's runs.

use maud::{Markup, html};
use trainyard_model::api::{SweepReport, SweepRun};
use trainyard_phrases::comparison::run_state;
use trainyard_phrases::{RunPhrases, SweepReportPhrases, gpu_time, pairs};

use super::{LEADERS, look};
use crate::components::{badge, class, text};

pub(super) fn leaders(report: &SweepReport) -> Markup {
    let leaders: Vec<_> = report.runs.iter().filter(|run| run.rank.is_some_and(|rank| rank <= LEADERS)).collect();
    html! {
        @if let Some(goal) = report.summary.goal.as_ref().filter(|_| !leaders.is_empty()) {
            section #leaders {
                h2 { "Leaders" small { "by their best " (text(&goal.metric)) } }
                (table(report, &leaders, "leader"))
            }
        }
    }
}

pub(super) fn all(report: &SweepReport) -> Markup {
    html! {
        section #runs {
            h2 { "Jobs" @if report.ranked { small { "only those that have succeeded, or still may, have a rank" } } }
            (table(report, &report.runs.iter().collect::<Vec<_>>(), "run"))
            @if let Some(omissions) = report.omissions() { p.more { "Note: " (omissions) "." } }
        }
    }
}

/// The id of each row begins with `prefix`.
fn table(report: &SweepReport, runs: &[&SweepRun], prefix: &str) -> Markup {
    html! {
        div.scroller tabindex="0" role="region" aria-label={ "The " (prefix) "s" } {
            table.jobs.runs {
                thead {
                    tr {
                        @if report.ranked { th { "Rank" } }
                        th { "Job" }
                        th { "State" }
                        @if report.ranked { th.figure { "Best" } th.figure { "Last" } }
                        @for param in &report.params { th { (text(&param.name)) } }
                        th.figure { "GPU time" }
                        th { span.unseen { "Note" } }
                    }
                }
                tbody { @for run in runs { (row(report, run, prefix)) } }
            }
        }
    }
}

fn row(report: &SweepReport, run: &SweepRun, prefix: &str) -> Markup {
    let has_won = run.rank == Some(1) && report.finished_at.is_some();
    html! {
        tr id={ (prefix) "-" (run.id) } class=(look(run)) {
            @if report.ranked { td.rank { @if let Some(rank) = run.rank { span.swatch {} (rank) } } }
            td.job { a href={ "/jobs/" (run.id) } { "#" (run.id) } }
            td { (badge(run_state(run.state, run.diverged))) }
            @if report.ranked {
                td.figure.winner[has_won].dim[run.rank.is_none()] data-label="best" {
                    @if let Some(best) = run.score.and_then(|score| score.best) { (best) }
                }
                td.figure.dim data-label="last" { @if let Some(score) = run.score { (score.last) } }
            }
            @for param in &report.params {
                @let value = text(run.params.get(&param.name).map_or("–", String::as_str));
                td.param.extra title=(value) { (value) }
            }
            td.figure.extra { @if run.gpu_time_s > 0.0 { (gpu_time(run.gpu_time_s)) } }
            td.wide {
                @if let Some(params) = pairs(&run.params) { span.narrow.clipped { (text(&params)) } }
                @if let Some((note, tone)) = run.note() { span class=(class(tone)) { (text(&note)) } }
            }
        }
    }
}
