//! The layout around every page, and the pages that stand without it.

use maud::{DOCTYPE, Markup, html};
use trainyard_model::Timestamp;
use trainyard_model::access::{Caller, Role};
use trainyard_model::api::DaemonStatus;

use crate::assets::address;
use crate::components::text;

const SECTIONS: [(&str, &str); 4] =
    [("/", "Overview"), ("/compare", "Compare"), ("/submit", "Submit"), ("/nodes", "Nodes")];

pub struct Frame {
    pub caller: Caller,
    pub status: DaemonStatus,
    pub now: Timestamp,
}

impl Frame {
    /// Wraps `content` in the layout. `events` is the query for the event stream that makes the page refresh itself.
    pub(crate) fn page(&self, (section, title): (&str, &str), events: &str, content: &Markup) -> Markup {
        let body = html! {
            a.skip href="#main" { "Skip to the content" }
            header.top {
                (brand())
                nav aria-label="Sections" {
                    @for (path, name) in SECTIONS {
                        a href=(path) aria-current=[(path == section).then_some("page")] { (name) }
                    }
                }
                form.who method="post" action="/logout" {
                    span { (text(&self.caller.user)) @if self.caller.role != Role::User { " · " (self.caller.role) } }
                    button.quiet { "Sign out" }
                }
            }
            p #offline role="alert" hidden {
                "The connection is lost, so this page is out of date. Jobs go on. Reconnecting…"
            }
            main #main data-events=(events) {
                div #urgent data-live {
                    @for warning in self.status.warnings.iter().filter(|it| it.is_urgent()) {
                        p.callout.notable { (text(&warning.summary)) }
                    }
                }
                (content)
            }
            dialog #ask {
                form method="dialog" {
                    p {}
                    div.actions { button value="" { "Back" } button.primary value="yes" {} }
                }
            }
            dialog #picture { form method="dialog" { button aria-label="Close the picture" { img alt=""; } } }
            p #toast role="status" hidden {}
            script src=(address("uplot.js")) {}
            script src=(address("app.js")) {}
        };
        document(title, &body)
    }
}

/// A page with nothing but a message.
pub fn notice(title: &str, message: &str) -> Markup {
    standalone_page(title, &html! { p { (text(message)) } p { a href="/" { "To the overview" } } })
}

/// The sign-in form. It leads to the page `next`.
pub fn sign_in(next: &str, problem: Option<&str>) -> Markup {
    let form = html! {
        p { "Run " code { "trainyard web" } " for a link that signs you in, or paste your token." }
        form.stack method="post" action="/login" {
            input type="hidden" name="next" value=(next);
            label for="token" { "Token" }
            input #token type="password" name="token" autocomplete="current-password" placeholder="ty_…" required
                autofocus;
            @if let Some(problem) = problem { p.error role="alert" { (problem) } }
            button.primary { "Sign in" }
        }
    };
    standalone_page("Sign in", &form)
}

fn standalone_page(title: &str, content: &Markup) -> Markup {
    document(title, &html! { main.lone { (brand()) section.card { h1 { (title) } (content) } } })
}

fn brand() -> Markup {
    html! { a.brand href="/" { img src=(address("icon.svg")) alt="" width="22" height="22"; "trainyard" } }
}

fn document(title: &str, body: &Markup) -> Markup {
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta name="color-scheme" content="light dark";
                title { (text(title)) " · trainyard" }
                link rel="icon" href=(address("icon.svg"));
                link rel="stylesheet" href=(address("style.css"));
            }
            body { (body) }
        }
    }
}
