//! The pieces that several pages have.

use maud::{Markup, html};
use serde_json::Value;
use trainyard_model::Timestamp;
use trainyard_model::api::Job;
use trainyard_model::job::StateName;
use trainyard_model::reading::Progress;
use trainyard_phrases::{DetailRow, Phrase, ProgressPhrases, StatePhrases, Tone};

/// Escapes what users and jobs have written. maud escapes markup, and this escapes characters that could reorder the
/// text around them.
pub(crate) fn text(text: &str) -> String {
    text.split('\n').map(trainyard_phrases::escape_controls).collect::<Vec<_>>().join("\n")
}

/// A key by which `sample_50` comes before `sample_100`.
pub(crate) fn natural_sort_key(name: &str) -> Vec<(usize, Vec<u8>)> {
    let runs = name.as_bytes().chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit());
    runs.map(|run| (if run[0].is_ascii_digit() { run.len() } else { usize::MAX }, run.to_vec())).collect()
}

pub(crate) fn class(tone: Tone) -> &'static str {
    match tone {
        Tone::Dim => "dim",
        Tone::Good => "good",
        Tone::Bad => "bad",
        Tone::Busy => "busy",
        Tone::Notable => "notable",
    }
}

pub(crate) fn badge((words, tone): (&str, Tone)) -> Markup {
    html! { span class={ "badge " (class(tone)) } { (words) } }
}

pub(crate) fn state(state: StateName) -> Markup {
    badge((state.as_str(), state.tone()))
}

/// A phrase that is clipped to one line, with the whole as its tooltip.
pub(crate) fn phrase((words, tone): &Phrase) -> Markup {
    html! { span class={ "clipped " (class(*tone)) } title=(text(words)) { (text(words)) } }
}

/// The cell with a job's name. Under that come a link to its sweep, its owner and its parameters.
pub(crate) fn title(job: &Job) -> Markup {
    let about = trainyard_model::joined(
        [Some(job.owner.clone()), trainyard_phrases::pairs(&job.spec.params)].into_iter().flatten(),
        " · ",
    );
    let about = text(&about.unwrap_or_default());
    html! {
        td.title {
            a.clipped href={ "/jobs/" (job.id) } { span.dim { "#" (job.id) } " " (text(&job.name)) }
            span.clipped.dim title=(about) {
                @if let Some(page) = sweep_page(job) { a href=(page) { "sweep" } " · " }
                (about)
            }
        }
    }
}

/// The address of the page of the job's sweep, if it is in one.
pub(crate) fn sweep_page(job: &Job) -> Option<String> {
    let (first, _) = job.sweep.as_ref()?.ends()?;
    Some(format!("/sweeps/{first}"))
}

pub(crate) fn ago(time: Timestamp, now: Timestamp) -> Markup {
    html! { time datetime=(time) title=(time) { (trainyard_phrases::ago(time, now)) } }
}

pub(crate) fn bar(progress: &Progress) -> Markup {
    html! {
        @if let Some(percent) = progress.percent() {
            span.bar { progress max="100" value=(percent) aria-label="Progress" {} span { (percent) "%" } }
        } @else {
            span.dim { (progress.place()) }
        }
    }
}

pub(crate) fn facts(all: impl IntoIterator<Item = DetailRow>) -> Markup {
    html! {
        dl.facts {
            @for (label, value) in all.into_iter().filter_map(|(label, value)| Some((label, value?))) {
                dt { (label) } dd { (text(&value)) }
            }
        }
    }
}

pub(crate) fn empty(title: &str, advice: &Markup) -> Markup {
    html! { div.empty { strong { (title) } p { (advice) } } }
}

/// A button that calls the API, after asking `question`.
pub(crate) fn action(label: &str, (route, body): (&str, &Value), question: Option<&str>) -> Markup {
    html! { button type="button" data-post=(route) data-body=(body) data-ask=[question.map(text)] { (label) } }
}

pub(crate) fn link(path: &str, query: &[(&str, &str)]) -> String {
    format!("{path}?{}", serde_urlencoded::to_string(query).unwrap_or_default())
}

/// The controls that apply to all charts of a page.
pub(crate) fn chart_controls() -> Markup {
    html! {
        div.controls #chart-controls {
            label { "Steps"
                select name="zoom" {
                    option value="1" { "All" }
                    option value="0.5" { "Last half" }
                    option value="0.1" { "Last tenth" }
                    option value="0.01" { "Last hundredth" }
                    option value="dragged" hidden { "As dragged" }
                }
            }
            label { "Smoothing" input type="range" name="smoothing" min="0" max="0.98" step="0.02" value="0"; }
            label { input type="checkbox" name="log"; "Log scale" }
        }
    }
}
