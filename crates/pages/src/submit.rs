//! The page that submits a job from a recipe.

use maud::{Markup, html};
use serde_json::{Map, Value};
use trainyard_model::access::Role;
use trainyard_model::api::{GpuStatus, RecipeInfo, RecipeParam};
use trainyard_model::count;
use trainyard_model::redact::HIDDEN;
use trainyard_model::spec::{ParamType, scalar_text};
use trainyard_phrases::GpuPhrases;

use crate::Frame;
use crate::components::{empty, link, text};

pub fn submit(frame: &Frame, recipes: &[RecipeInfo], chosen: Option<&str>, gpus: &[GpuStatus]) -> Markup {
    let usable = || recipes.iter().filter(|recipe| recipe.problem.is_none());
    let recipe =
        chosen.map_or_else(|| usable().next().or(recipes.first()), |name| recipes.iter().find(|it| it.name == name));
    let content = html! {
        h1 { "Submit" }
        div.sidebar {
            nav.choices aria-label="Recipes" {
                @for other in usable().chain(recipes.iter().filter(|recipe| recipe.problem.is_some())) {
                    @let is_chosen = recipe.is_some_and(|it| it.name == other.name);
                    a href=(link("/submit", &[("recipe", &other.name)])) aria-current=[is_chosen.then_some("true")] {
                        strong { (text(&other.name)) }
                        span.dim {
                            @if other.problem.is_some() {
                                "Not set up"
                            } @else {
                                (text(other.description.as_deref().unwrap_or_default()))
                            }
                        }
                    }
                }
            }
            div {
                div #busy data-live {
                    @if !gpus.is_empty() && !gpus.iter().any(GpuStatus::is_spare) {
                        p.callout.notable {
                            "The GPUs are busy, so a job that needs one will wait."
                            @if frame.status.queued > 0 { " The queue has " (count(frame.status.queued, "job")) "." }
                        }
                    }
                }
                @match recipe {
                    _ if frame.caller.role == Role::Viewer => (empty("You can look, and not submit", &html! {
                        "Your token has the role viewer."
                    })),
                    None => (empty("There is no such recipe", &html! {
                        "A recipe is a job file in " code { "recipes/" } " beside " code { "config.toml" } "."
                    })),
                    Some(RecipeInfo { name, problem: Some(problem), .. }) => {
                        (empty(&format!("{name} cannot be used yet"), &html! { (text(problem)) }))
                    }
                    Some(recipe) => (form(frame, recipe)),
                }
            }
        }
    };
    frame.page(("/submit", "Submit"), "", &content)
}

fn form(frame: &Frame, recipe: &RecipeInfo) -> Markup {
    html! {
        form.card #recipe data-recipe=(recipe.name) novalidate {
            h2 { (text(&recipe.name)) small { (text(recipe.description.as_deref().unwrap_or_default())) } }
            div.fields {
                @if !recipe.presets.is_empty() {
                    (field("preset", "Preset", "fills in the fields below", &html! {
                        select id="field-preset" data-field="preset" aria-describedby="about-preset" {
                            option value="" { "None" }
                            @for (name, keys) in &recipe.presets {
                                option value=(name) data-params=(preset_values(keys)) {
                                    (text(name)) @if let Some(about) = keys.get("description").and_then(scalar_text) {
                                        ": " (text(&about))
                                    }
                                }
                            }
                        }
                    }))
                }
                @for param in &recipe.params { (parameter(param)) }
                (field("name", "Job name", "what the queue calls it", &html! {
                    input id="field-name" data-field="name" placeholder=(recipe.name) aria-describedby="about-name";
                }))
                @if !frame.caller.is_limited() {
                    (field("gpus", "GPUs", "the recipe's own number, if empty", &html! {
                        input id="field-gpus" data-field="gpus" type="number" min="0" aria-describedby="about-gpus";
                    }))
                }
            }
            h3 { "It will run" }
            pre #preview aria-live="polite" tabindex="0" {}
            p #problems .error role="alert" {}
            div.actions { button.primary { "Submit job" } }
        }
    }
}

/// What a preset puts in the fields. It empties those whose value is hidden, and the server fills that in.
fn preset_values(keys: &Map<String, Value>) -> Value {
    let params = keys.get("params").and_then(Value::as_object).into_iter().flatten();
    params
        .map(|(name, value)| (name, if value.to_string().contains(HIDDEN) { "".into() } else { value.clone() }))
        .collect()
}

fn parameter(param: &RecipeParam) -> Markup {
    let RecipeParam { name, declaration, default } = param;
    let key = format!("params.{name}");
    let value = param.usable_default().and_then(scalar_text);
    let hint = default.as_ref().and_then(scalar_text);
    let id = format!("field-{key}");
    let about = format!("about-{key}");
    let control = html! {
        @match declaration.kind {
            ParamType::Bool => input id=(id) data-field=(key) aria-describedby=(about) type="checkbox"
                checked[value.as_deref() == Some("true")];,
            ParamType::Choice => select id=(id) data-field=(key) aria-describedby=(about) required[default.is_none()] {
                @if default.is_none() { option value="" { "Choose…" } }
                @for choice in declaration.of.iter().filter_map(scalar_text) {
                    option value=(choice) selected[value.as_ref() == Some(&choice)] { (text(&choice)) }
                }
            },
            ParamType::Secret => input id=(id) data-field=(key) aria-describedby=(about) type="password" placeholder=[&hint]
                required[default.is_none()] autocomplete="off";,
            _ => input id=(id) data-field=(key) aria-describedby=(about) value=[&value] placeholder=[&hint]
                required[default.is_none()] autocapitalize="off" spellcheck="false";,
        }
    };
    let is_plain =
        matches!(declaration.kind, ParamType::Bool | ParamType::Choice) || declaration.expectation() == "text";
    let help = declaration.help.clone().or_else(|| (!is_plain).then(|| declaration.expectation()));
    field(&key, name, &help.unwrap_or_default(), &control)
}

fn field(key: &str, label: &str, help: &str, control: &Markup) -> Markup {
    html! {
        div.field {
            label for={ "field-" (key) } { (label) }
            (control)
            div id={ "about-" (key) } { p.dim { (text(help)) } p.error {} }
        }
    }
}
