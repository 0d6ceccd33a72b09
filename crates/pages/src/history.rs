//! The overview's list of the jobs that have ended.

use std::cmp::Reverse;

use maud::{Markup, html};
use serde::Deserialize;
use trainyard_model::JobId;
use trainyard_model::api::{Job, JobsQuery, Page};
use trainyard_model::job::StateName;
use trainyard_phrases::JobPhrases;

use crate::Frame;
use crate::components::{ago, empty, link, phrase, state, title};

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct HistoryQuery {
    q: String,
    state: String,
    user: String,
    before: Option<JobId>,
}

impl HistoryQuery {
    pub fn to_query(&self) -> JobsQuery {
        let mut query = JobsQuery { before: self.before, ..JobsQuery::typed(&self.q) };
        query.states.extend(self.state.parse::<StateName>());
        query.user = Some(self.user.trim().to_owned()).filter(|user| !user.is_empty()).or(query.user);
        query
    }

    fn is_filtered(&self) -> bool {
        [&self.q, &self.state, &self.user].iter().any(|text| !text.is_empty())
    }

    fn link(&self, before: Option<JobId>) -> String {
        let before = before.map(|job| job.to_string()).unwrap_or_default();
        let pairs = [("q", &self.q), ("state", &self.state), ("user", &self.user), ("before", &before)];
        let given: Vec<_> =
            pairs.into_iter().filter(|(_, value)| !value.is_empty()).map(|(key, it)| (key, it.as_str())).collect();
        link("/", &given) + "#history"
    }
}

pub(crate) fn section(frame: &Frame, mut history: Page<Job>, query: &HistoryQuery) -> Markup {
    history.items.sort_by_key(|job| Reverse((job.finished_at, job.id)));
    html! {
        section #history {
            div.heading { h2 { "History" } (filters(query)) }
            // The live copy is fetched without the query, so that a search is not repeated each second.
            div #results data-live[!query.is_filtered() && query.before.is_none()] {
                (results(frame, &history, query))
            }
        }
    }
}

fn filters(query: &HistoryQuery) -> Markup {
    html! {
        form.controls role="search" action="/#history" {
            input type="search" name="q" value=(query.q) placeholder="Name, id or tag=value"
                aria-label="Search the history";
            select name="state" aria-label="State" {
                option value="" { "Any state" }
                @for state in StateName::FINISHED { option selected[query.state == state.as_str()] { (state) } }
            }
            input.short name="user" value=(query.user) placeholder="Owner" aria-label="Owner";
            button { "Search" }
        }
    }
}

fn results(frame: &Frame, page: &Page<Job>, query: &HistoryQuery) -> Markup {
    let older = page.items.last().filter(|_| page.more > Some(0));
    html! {
        @if page.items.is_empty() && (query.is_filtered() || query.before.is_some()) {
            (empty("No finished job matches", &html! { a href="/#history" { "Show all" } }))
        } @else if page.items.is_empty() {
            (empty("No job has finished yet", &html! { "Results show here, and each failure with its cause." }))
        } @else {
            form action="/compare" {
                table.jobs {
                    thead {
                        tr {
                            th.pick { span.unseen { "Compare" } }
                            th.title { "Job" }
                            th.state { "State" }
                            th.wide { "Result" }
                            th.figure.extra { "Time" }
                            th.place.extra { "Ended" }
                        }
                    }
                    tbody {
                        @for job in &page.items {
                            tr id={ "ended-" (job.id) } {
                                td.pick {
                                    input type="checkbox" name="jobs" value=(job.id)
                                        aria-label={ "Compare job " (job.id) };
                                }
                                (title(job))
                                td.state { (state(job.state)) }
                                td.wide { (phrase(&job.result())) }
                                td.figure.extra { @if let Some(runtime) = job.runtime(frame.now) { (runtime) } }
                                td.place.extra.dim { @if let Some(at) = job.finished_at { (ago(at, frame.now)) } }
                            }
                        }
                    }
                }
                div.pager {
                    button { "Compare the ticked" }
                    @if query.before.is_some() { a href=(query.link(None)) { "← Newest" } }
                    @if let Some(last) = older { a rel="next" href=(query.link(Some(last.id))) { "Older →" } }
                }
            }
        }
    }
}
