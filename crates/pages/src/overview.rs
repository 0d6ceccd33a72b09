//! The front page: the GPUs, and the jobs that run and wait.

use maud::{Markup, html};
use serde_json::json;
use trainyard_model::api::{GpuStatus, Job, NodeState, Page, SweepSummary};
use trainyard_model::count;
use trainyard_model::job::StateName;
use trainyard_phrases::{GpuPhrases, JobPhrases, ProgressPhrases, SweepPhrases, Tone};

use crate::Frame;
use crate::components::{action, ago, bar, class, empty, phrase, state, text, title};
use crate::history::{self, HistoryQuery};

/// With more cards, each is a small tile.
const MANY_CARDS: usize = 16;

pub struct Overview {
    pub gpus: Vec<GpuStatus>,
    pub running: Page<Job>,
    pub queue: Page<Job>,
    pub history: Page<Job>,
    pub asked: HistoryQuery,
}

pub fn overview(frame: &Frame, Overview { gpus, running, queue, history, asked }: Overview) -> Markup {
    let free = gpus.iter().filter(|gpu| gpu.is_spare()).count();
    let content = html! {
        h1.unseen { "Overview" }
        section #gpus data-live {
            h2 { "GPUs" @if !gpus.is_empty() { small { (free) " of " (gpus.len()) " free" } } }
            @if gpus.is_empty() {
                (without_gpus(frame))
            }
            div.cards.small[gpus.len() > MANY_CARDS] {
                @for gpu in &gpus { (card(frame, gpu, gpus.len() > MANY_CARDS)) }
            }
        }
        section #running data-live {
            h2 { "Running" small { (frame.status.running) } }
            @if running.items.is_empty() {
                (empty("Nothing is running", &html! {
                    "Queue a job with " code { "trainyard submit -- python train.py" }
                    ", or " a href="/submit" { "from a recipe" } "."
                }))
            } @else {
                (running_jobs(frame, &running))
            }
        }
        section #queue data-live {
            h2 { "Queue" small { (frame.status.queued) } }
            @if queue.items.is_empty() && queue.sweeps.is_empty() {
                (empty("Nothing is waiting", &html! { "A job that has to wait shows here, with the reason." }))
            } @else {
                (waiting_jobs(frame, &queue))
            }
        }
        (history::section(frame, history, &asked))
    };
    frame.page(("/", "Overview"), "progress=true", &content)
}

fn without_gpus(Frame { status, .. }: &Frame) -> Markup {
    if let Some(cluster) = status.executor.cluster() {
        empty(&format!("The GPUs are {cluster}'s"), &html! { "Jobs get theirs from the cluster." })
    } else if status.nodes.is_empty() {
        empty("No node has joined yet", &html! { code { "trainyard agent" } " makes a host one." })
    } else if status.standalone {
        empty("No GPU was found", &html! { "Jobs run on this machine's CPU." })
    } else {
        empty("No node shows a GPU", &html! { "Jobs can run with " code { "--gpus 0" } ", or on a Slurm cluster." })
    }
}

fn card(frame: &Frame, gpu: &GpuStatus, is_small: bool) -> Markup {
    let GpuStatus { node, card, jobs, .. } = gpu;
    let (words, tone) = gpu.describe();
    let is_reachable = gpu.node_state != NodeState::Unreachable;
    html! {
        article class={ "card gpu " (class(tone)) } title=[is_small.then(|| text(&words))] {
            h3 {
                @if frame.status.nodes.len() > 1 { (node) " · " } @if !is_small { "GPU " } (card.label())
                small.clipped { (text(card.name.as_deref().unwrap_or_default().trim_start_matches("NVIDIA "))) }
            }
            @if let Some(percent) = card.utilization.filter(|_| is_reachable) {
                label.gauge { span { "Use" } progress max="100" value=(percent) {} span { (percent) "%" } }
            }
            @if let Some((used, total)) = card.memory_used.zip(card.memory_total).filter(|_| is_reachable) {
                label.gauge {
                    span { "Memory" } progress max=(total) value=(used) {} span { (gpu.memory().unwrap_or_default()) }
                }
            }
            @if tone == Tone::Busy {
                @for job in jobs {
                    p.clipped title=(text(&words)) {
                        a href={ "/jobs/" (job.id) } { "#" (job.id) " " (text(&job.name)) }
                        " " span.dim { (text(&job.owner)) }
                    }
                }
            } @else {
                p class=(class(tone)) { (text(&words)) }
            }
        }
    }
}

fn more(page: &Page<Job>) -> Markup {
    html! {
        @if let Some(more @ 1..) = page.more {
            p.more { "and " (count(more, "more job")) ", which " code { "trainyard ls --all" } " lists" }
        }
    }
}

fn running_jobs(frame: &Frame, page: &Page<Job>) -> Markup {
    html! {
        table.jobs {
            thead {
                tr {
                    th.title { "Job" }
                    th.wide { "Progress" }
                    th.figure { "Loss" }
                    th.figure { "Left" }
                    th.figure.extra { "Time" }
                    th.place.extra { "Where" }
                }
            }
            tbody {
                @for job in &page.items {
                    tr id={ "running-" (job.id) } {
                        (title(job))
                        td.wide {
                            @if job.state == StateName::Running { (bar(&job.progress)) } @else { (state(job.state)) }
                            @if let Some(problem) = job.problem() {
                                (phrase(&problem))
                            } @else if job.progress.percent().is_some() {
                                (phrase(&(job.progress.place(), Tone::Dim)))
                            } @else {
                                (phrase(&job.detail()))
                            }
                        }
                        td.figure data-label="loss" { @if let Some(loss) = job.progress.loss { (loss) } }
                        td.figure data-label="left" { @if let Some(eta) = job.progress.eta() { (eta) } }
                        td.figure.extra { @if let Some(runtime) = job.runtime(frame.now) { (runtime) } }
                        td.place.extra {
                            span.clipped { @if let Some(node) = &job.latest.node { (node) } }
                            span.clipped.dim { @if let Some(cards) = job.cards() { "GPU " (cards) } }
                        }
                    }
                }
            }
        }
        (more(page))
    }
}

fn waiting_jobs(frame: &Frame, page: &Page<Job>) -> Markup {
    html! {
        table.jobs {
            thead {
                tr {
                    th.title { "Job" }
                    th.wide { "Why it waits" }
                    th.figure.extra { "Priority" }
                    th.place.extra { "Submitted" }
                }
            }
            tbody {
                @for job in &page.items {
                    tr id={ "queued-" (job.id) } {
                        (title(job))
                        td.wide { (text(&job.detail().0)) }
                        td.figure.extra { (job.spec.priority) }
                        td.place.extra.dim { (ago(job.submitted_at, frame.now)) }
                    }
                }
                @for sweep in &page.sweeps { (sweep_row(frame, sweep)) }
            }
        }
        (more(page))
    }
}

fn sweep_row(frame: &Frame, sweep: &SweepSummary) -> Markup {
    let ids = format!("{}-{}", sweep.first, sweep.last);
    let age = trainyard_phrases::ago(sweep.submitted_at, frame.now);
    html! {
        tr id={ "sweep-" (sweep.first) } {
            td.title {
                a.clipped href={ "/sweeps/" (sweep.first) } { span.dim { "#" (ids) } " " (text(&sweep.name)) }
                (phrase(&(format!("{} · a sweep · {age}", sweep.owner), Tone::Dim)))
            }
            td.wide { (bar(&sweep.progress())) (phrase(&sweep.detail())) }
            td.figure.extra {}
            td.place {
                @if frame.caller.may_change(&sweep.owner) {
                    @let question = format!("Cancel all that is left of {}?", sweep.name);
                    (action("Cancel all", ("/v1/jobs/cancel", &json!({ "jobs": [ids] })), Some(&question)))
                }
            }
        }
    }
}
