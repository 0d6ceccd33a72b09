//! The page of one job.

use maud::{Markup, html};
use serde_json::json;
use trainyard_model::api::{Job, Why};
use trainyard_model::job::StateName;
use trainyard_model::reading::grouped;
use trainyard_model::{Duration, Timestamp, WarningKind, count};
use trainyard_phrases::{JobPhrases, ProgressPhrases, results, settings};

use crate::Frame;
use crate::components::{action, ago, chart_controls, empty, facts, link, natural_sort_key, state, sweep_page, text};

/// Further charts are folded away, so that the log stays near the top.
const CHARTS_SHOWN: usize = 6;

/// `metrics` are the names of its series.
pub fn job(frame: &Frame, job: &Job, why: Option<&Why>, mut metrics: Vec<String>) -> Markup {
    metrics.sort_by_cached_key(|name| (!name.contains("loss"), name.contains('/'), natural_sort_key(name)));
    let may_read = frame.caller.may_read(&job.owner);
    let content = html! {
        div #job data-live data-job=(job.id) data-state=(job.state) data-attempt=(job.attempt) {
            div.heading {
                div.name {
                    h1 { (text(&job.name)) " " (state(job.state)) }
                    p.dim {
                        "Job " (job.id) " of " (text(&job.owner)) ", submitted " (ago(job.submitted_at, frame.now))
                        @if let Some(node) = &job.latest.node { ", on " (node) }
                        @if let Some(cards) = job.cards() { ", GPU " (cards) }
                    }
                }
                (actions(frame, job))
            }
            (reasons(job, why, frame.now))
            (figures(job, frame.now))
        }
        @if may_read {
            section {
                div.heading { h2 { "Metrics" } (chart_controls()) }
                div.charts #charts data-live { (charts(job, &metrics)) }
            }
            (log(job))
            div #files data-source={ "/jobs/" (job.id) "/files" } {}
        } @else {
            (empty("The rest is for its owner", &html! {
                "Only " (text(&job.owner)) ", admins and viewers see its log, metrics and files."
            }))
        }
        div.columns #record data-live {
            section {
                h2 { "Details" } div.card { (facts(settings(job).into_iter().chain(results(job)))) }
            }
            section { h2 { "Attempts" } (attempts(job, frame.now)) }
        }
    };
    frame.page(("", &format!("{} #{}", job.name, job.id)), &format!("progress=true&job={}", job.id), &content)
}

fn actions(Frame { caller, .. }: &Frame, job: &Job) -> Markup {
    let id = job.id;
    let this = json!({ "jobs": [job.id] });
    let may_change = caller.may_change(&job.owner);
    let may_queue = caller.may_change(&job.owner) && !caller.is_limited();
    html! {
        div.actions {
            @if let Some(page) = sweep_page(job) { a.button href=(page) { "Its sweep" } }
            @if let Some(sweep) = &job.sweep {
                a.button href=(link("/compare", &[("jobs", &sweep.to_string())])) { "Compare its sweep" }
            }
            @if may_queue && job.is_held() {
                (action("Release", ("/v1/jobs/release", &this), None))
            } @else if may_queue && job.waiting.is_some() && job.state != StateName::Stopping {
                (action("Hold", ("/v1/jobs/hold", &this), None))
            }
            @if may_queue && caller.user == job.owner {
                @let question = format!("Queue job {id} ({}) again?", job.name);
                (action("Rerun", (&format!("/v1/jobs/{id}/rerun"), &json!({})), Some(&question)))
            }
            @if may_change && !job.state.is_finished() {
                (action("Cancel job", ("/v1/jobs/cancel", &this), Some(&format!("Cancel job {id} ({})?", job.name))))
            }
        }
    }
}

fn reasons(job: &Job, why: Option<&Why>, now: Timestamp) -> Markup {
    html! {
        @if let Some(failure) = &job.failure {
            div.callout.bad {
                strong { (text(&failure.summary)) }
                @if let Some(remedy) = &failure.remedy { p { "Try: " (text(remedy)) } }
                @if !failure.log.is_empty() {
                    pre tabindex="0" { (text(&failure.log.join("\n").replace('\t', "    "))) }
                }
            }
        }
        @if let Some(why) = &job.stopped_early {
            p.callout.dim { strong { "Stopped early: " } (text(&why.summary)) }
        }
        @if let Some(reason) = &job.waiting {
            div.callout.notable {
                strong { "It waits: " (text(&reason.summary)) }
                @if let Some(why) = why {
                    @if let Some(place) = why.place {
                        p {
                            "It is number " (place) " in line"
                            @if let Some(start) = why.estimated_start {
                                ", and should start in about " (start.since(now).rounded_down(2))
                            }
                            "."
                        }
                    }
                    @for node in why.nodes.iter().take(10).filter(|_| why.nodes.len() > 1) {
                        p { (node.node) ": " (text(&node.reason.summary)) }
                    }
                }
            }
        }
        @for warning in job.warnings.iter().filter(|it| it.kind != WarningKind::NoGpu) {
            p.callout.notable { (text(&warning.summary)) }
        }
        @if let Some(hang) = job.latest.hang.as_ref().filter(|hang| !hang.summary.is_empty()) {
            div #hang .callout.notable {
                strong { "Where it got stuck" }
                @for line in &hang.summary { p { (text(line)) } }
                details {
                    summary { "Full stacks" }
                    pre tabindex="0" { (text(&trainyard_phrases::stack_lines(hang).join("\n"))) }
                }
            }
        }
    }
}

fn figures(job: &Job, now: Timestamp) -> Markup {
    let progress = &job.progress;
    let counter = |at: Option<u64>, of: Option<u64>| {
        Some(format!("{}{}", grouped(at?), of.map(|of| format!(" / {}", grouped(of))).unwrap_or_default()))
    };
    let figures = [
        ("Step", counter(progress.step, progress.total_steps)),
        ("Epoch", counter(progress.epoch, progress.total_epochs)),
        ("Loss", progress.loss.map(|loss| loss.to_string())),
        ("Time", job.runtime(now).map(|runtime| runtime.to_string())),
        ("Left", progress.eta().map(|eta| eta.to_string())),
        ("Exit code", job.latest.exit_code.map(|code| code.to_string())),
    ];
    html! {
        @if figures.iter().any(|(_, value)| value.is_some()) {
            div.card.summary {
                dl.figures {
                    @for (label, value) in figures {
                        @if let Some(value) = value { div { dt { (label) } dd { (value) } } }
                    }
                }
                @if let Some(percent) = progress.percent().filter(|_| !job.state.is_finished()) {
                    progress max="100" value=(percent) aria-label="Progress" {}
                }
            }
        }
    }
}

/// The script draws into each figure, and keeps it across updates by its id.
fn charts(job: &Job, metrics: &[String]) -> Markup {
    let has_samples = job.attempts.iter().any(|attempt| attempt.run.gpu_usage.is_some());
    let series = |route: &str, name: &str| link(&format!("/v1/jobs/{}/{route}", job.id), &[("name", name)]);
    let (first, rest) = metrics.split_at(metrics.len().min(CHARTS_SHOWN));
    let chart = |name: &str| {
        html! {
            figure.card id={ "metric-" (name) } data-own data-series=(series("metrics", name)) {
                figcaption { span.clipped { (text(name)) } output {} }
            }
        }
    };
    let cards = [("utilization", "GPU use", "%"), ("memory", "GPU memory", "G")];
    html! {
        @if metrics.is_empty() && job.state.is_finished() {
            (empty("It printed no metrics", &html! {
                code { "--metric" } " and " code { "--metrics-from" } " say where to find them."
            }))
        } @else if metrics.is_empty() {
            (empty("No metrics yet", &html! {
                "Numbers like " code { "loss=0.41" } " in its output become charts here."
            }))
        }
        @for name in first { (chart(name)) }
        @for (name, title, unit) in cards.into_iter().filter(|_| has_samples) {
            figure.card id={ "gpu-" (name) } data-own data-unit=(unit) data-series=(series("gpu", name)) {
                figcaption { span { (title) } output {} }
            }
        }
        @if !rest.is_empty() {
            details {
                summary { (count(rest.len(), "more metric")) } div.charts { @for name in rest { (chart(name)) } }
            }
        }
    }
}

fn log(job: &Job) -> Markup {
    html! {
        section #log {
            div.heading {
                h2 { "Log" }
                form.controls role="search" {
                    input type="search" name="find" placeholder="Search the whole log" aria-label="Search the whole log"
                        maxlength="200";
                    select #attempt-choice name="attempt" aria-label="Attempt" data-live hidden[job.attempt < 2] {
                        option value="" { "Latest attempt" }
                        @for number in 1..job.attempt { option value=(number) { "Attempt " (number) } }
                    }
                    label { input type="checkbox" name="follow" checked; "Follow" }
                    a href={ "/v1/jobs/" (job.id) "/log" } download={ "job-" (job.id) ".log" } { "Download" }
                }
            }
            div.log tabindex="0" role="region" aria-label="The log" {
                button.quiet type="button" hidden { "Show earlier lines" }
                pre.done {}
                pre.live {}
                p.dim hidden {}
            }
        }
    }
}

fn attempts(job: &Job, now: Timestamp) -> Markup {
    html! {
        ol.card.timeline {
            @for attempt in job.attempts.iter().rev() {
                @let is_latest = attempt.attempt == job.attempt;
                @let run = &attempt.run;
                li {
                    strong { "Attempt " (attempt.attempt) } " "
                    (state(if is_latest && attempt.failure.is_none() { job.state } else { StateName::Failed }))
                    p.dim {
                        @if let Some(node) = &run.node { "on " (node) }
                        @if let Some(at) = run.started_at { ", started " (ago(at, now)) }
                        @if let Some(Ok(time)) = run.runtime_s.map(std::time::Duration::try_from_secs_f64) {
                            ", ran " (Duration::from(time).rounded_down(2))
                        }
                    }
                    @if let Some(checkpoint) = &run.resumed_from {
                        p.dim { "resumed from " (text(&checkpoint.to_string_lossy())) }
                    }
                    @if let Some(failure) = &attempt.failure { p.bad { (text(&failure.summary)) } }
                }
            }
            @for act in job.history.iter().rev() {
                li.dim { (text(&act.user)) ": " (text(&act.action)) ", " (ago(act.at, now)) }
            }
        }
    }
}
