//! The OpenAPI document, from the table of routes and the types that are on the wire.

use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde_json::{Map, Value, json};
use trainyard_model::api::{ErrorBody, VERSION};
use trainyard_model::event::{Advance, Event};

use super::routes::{Audience, Route, table};

type Describe = fn(&mut SchemaGenerator) -> Schema;

#[derive(Default)]
pub(super) struct Manual {
    pub(super) query: Option<Describe>,
    pub(super) headers: Vec<&'static str>,
    pub(super) body: Option<Form>,
    pub(super) answers: Vec<(u16, Form, &'static str)>,
}

#[derive(Clone, Copy)]
pub(super) enum Form {
    Json(Describe),
    /// Of this media type.
    Bytes(&'static str),
    Nothing,
}

impl Form {
    pub(super) fn json<T: JsonSchema>() -> Self {
        Self::Json(SchemaGenerator::subschema_for::<T>)
    }

    fn content(self, schemas: &mut SchemaGenerator) -> Value {
        match self {
            Self::Json(describe) => json!({ "application/json": { "schema": describe(schemas) } }),
            Self::Bytes(media) => json!({ media: { "schema": { "type": "string" } } }),
            Self::Nothing => json!({}),
        }
    }
}

pub(super) fn or_error<T: JsonSchema>(schemas: &mut SchemaGenerator) -> Schema {
    json_schema!({ "anyOf": [schemas.subschema_for::<T>(), schemas.subschema_for::<ErrorBody>()] })
}

pub(super) fn document() -> Value {
    // A type may be read more leniently than it is written, so only those of answers have names.
    let mut requests = SchemaSettings::draft2020_12().with(|it| it.inline_subschemas = true).into_generator();
    let answers = SchemaSettings::draft2020_12().with(|it| it.definitions_path = "/components/schemas".into());
    let (mut answers, mut paths) = (answers.for_serialize().into_generator(), json!({}));
    for route in table() {
        paths[route.path][route.method.as_str().to_lowercase()] = operation(&route, &mut requests, &mut answers);
    }
    let _streamed = (answers.subschema_for::<Event>(), answers.subschema_for::<Advance>());
    json!({
        "openapi": "3.1.0",
        "info": { "title": "trainyard", "version": VERSION },
        "security": [{ "token": [] }],
        "paths": paths,
        "components": {
            "securitySchemes": { "token": { "type": "http", "scheme": "bearer" } },
            "schemas": answers.take_definitions(true),
        },
    })
}

fn operation(route: &Route, requests: &mut SchemaGenerator, answers: &mut SchemaGenerator) -> Value {
    let Route { method, path, audience, manual, .. } = route;
    let mut answer = |form: Form, what: &str| json!({ "description": what, "content": form.content(answers) });
    let mut responses: Map<_, _> =
        manual.answers.iter().map(|&(status, form, what)| (status.to_string(), answer(form, what))).collect();
    responses.insert("4XX".into(), answer(Form::json::<ErrorBody>(), "A refusal, with each bad field for a 422"));
    responses.insert("5XX".into(), answer(Form::json::<ErrorBody>(), "The database, the disk or a node is in trouble"));

    let words = path.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !["", "v1"].contains(word));
    let roles: Vec<_> = audience.roles().iter().map(ToString::to_string).collect();
    let limit = if *audience == Audience::Submitters { ", but no token that is limited to recipes" } else { "" };
    let mut operation = json!({
        "operationId": words.fold(method.as_str().to_lowercase(), |id, word| id + "_" + word),
        "summary": manual.answers.first().map(|&(.., what)| what),
        "description": format!("Roles: {}{limit}.", roles.join(", ")),
        "parameters": parameters(route, requests),
        "responses": responses,
    });
    if let Some(body) = manual.body {
        operation["requestBody"] = json!({ "required": true, "content": body.content(requests) });
    }
    if *audience == Audience::Anyone {
        (operation["security"], operation["description"]) = (json!([]), json!("It needs no token."));
    }
    operation
}

fn parameters(Route { path, audience, manual, .. }: &Route, requests: &mut SchemaGenerator) -> Vec<Value> {
    let in_path = path.split('/').filter_map(|part| part.strip_prefix('{')?.strip_suffix('}')).map(|name| {
        let is_job = name == "id" && *audience != Audience::Agents;
        let schema = if is_job { json!({ "type": "integer", "minimum": 1 }) } else { json!({ "type": "string" }) };
        json!({ "name": name, "in": "path", "required": true, "schema": schema })
    });
    let query = manual.query.map(|describe| describe(requests).to_value()).unwrap_or_default();
    let in_query = query["properties"].as_object().into_iter().flatten().map(|(name, schema)| {
        let mut schema = schema.clone();
        // A query has no null: what is absent is left out.
        if let Some(kinds) = schema.get_mut("type").filter(|kinds| kinds.is_array()) {
            *kinds = kinds[0].take();
        }
        schema.as_object_mut().into_iter().for_each(|keywords| keywords.retain(|_, value| !value.is_null()));
        let is_required = query["required"].as_array().is_some_and(|required| required.contains(&json!(name)));
        json!({ "name": name, "in": "query", "required": is_required, "schema": schema })
    });
    let in_headers =
        manual.headers.iter().map(|name| json!({ "name": name, "in": "header", "schema": { "type": "string" } }));
    in_path.chain(in_query).chain(in_headers).collect()
}
