//! The JSON Schema of a recipe's parameters, for forms and for clients that check before they send.

use serde_json::{Map, Value, json};
use trainyard_model::api::RecipeParam;
use trainyard_model::redact::Redacted;
use trainyard_model::spec::ParamType;

pub(crate) fn of_params(name: &str, params: &[Redacted<RecipeParam>]) -> Value {
    let required: Vec<_> = params.iter().filter(|param| param.default.is_none()).map(|param| &param.name).collect();
    json!({
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": name,
        "type": "object",
        "properties": params.iter().map(|param| (param.name.clone(), property(param))).collect::<Map<_, _>>(),
        "required": required,
        "additionalProperties": false,
    })
}

fn property(param: &RecipeParam) -> Value {
    let declaration = &param.declaration;
    let is_secret = declaration.kind == ParamType::Secret;
    let kind = match declaration.kind {
        ParamType::Int => Some("integer"),
        ParamType::Float => Some("number"),
        ParamType::Bool => Some("boolean"),
        ParamType::Choice => declaration.of.iter().all(Value::is_string).then_some("string"),
        ParamType::String | ParamType::Secret | ParamType::File | ParamType::Dir => Some("string"),
    };
    let path = declaration.is_path().then(|| declaration.expectation());
    let description = declaration.help.clone().into_iter().chain(path).reduce(|help, path| format!("{help} ({path})"));
    let keywords = [
        ("type", json!(kind)),
        ("description", json!(description)),
        ("default", json!(param.usable_default())),
        ("format", json!(is_secret.then_some("password"))),
        ("writeOnly", json!(is_secret.then_some(true))),
        ("pattern", json!(declaration.pattern.as_ref().filter(|_| declaration.under.is_none()))),
        ("minimum", json!(declaration.min)),
        ("maximum", json!(declaration.max)),
        ("enum", json!(Some(&declaration.of).filter(|of| !of.is_empty()))),
    ];
    keywords.into_iter().filter(|(_, value)| !value.is_null()).collect()
}
