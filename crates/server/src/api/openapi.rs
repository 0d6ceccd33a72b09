//! The OpenAPI document, from the table of routes and the types that are on the wire.

use axum::http::Method;
use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde_json::{Map, Value, json};
use trainyard_model::api::{ErrorBody, VERSION};
use trainyard_model::event::{Event, ProgressUpdate};

use super::access::Audience;

type SchemaFn = fn(&mut SchemaGenerator) -> Schema;

/// All that the document says of one route.
pub(super) struct RouteDoc {
    pub(super) method: Method,
    pub(super) path: &'static str,
    pub(super) audience: Audience,
    pub(super) query: Option<SchemaFn>,
    pub(super) headers: Vec<&'static str>,
    pub(super) body: Option<BodyFormat>,
    pub(super) answers: Vec<(u16, BodyFormat, &'static str)>,
}

impl RouteDoc {
    pub(super) fn new(method: Method, path: &'static str, audience: Audience) -> Self {
        Self { method, path, audience, query: None, headers: Vec::new(), body: None, answers: Vec::new() }
    }
}

#[derive(Clone, Copy)]
pub(super) enum BodyFormat {
    Json(SchemaFn),
    /// Bytes of this media type.
    Bytes(&'static str),
    Nothing,
}

impl BodyFormat {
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

pub(super) fn document(routes: impl Iterator<Item = RouteDoc>) -> Value {
    // A type may be read more leniently than it is written, so only those of answers have names.
    let mut requests =
        SchemaSettings::draft2020_12().with(|settings| settings.inline_subschemas = true).into_generator();
    let answers =
        SchemaSettings::draft2020_12().with(|settings| settings.definitions_path = "/components/schemas".into());
    let mut answers = answers.for_serialize().into_generator();
    let mut paths = json!({});
    for route in routes {
        paths[route.path][route.method.as_str().to_lowercase()] = operation(&route, &mut requests, &mut answers);
    }
    // No route refers to the types of the event stream, and asking for them adds them to the named schemas.
    answers.subschema_for::<Event>();
    answers.subschema_for::<ProgressUpdate>();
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

fn operation(route: &RouteDoc, requests: &mut SchemaGenerator, answers: &mut SchemaGenerator) -> Value {
    let RouteDoc { method, path, audience, .. } = route;
    let mut answer = |form: BodyFormat, what: &str| json!({ "description": what, "content": form.content(answers) });
    let mut responses: Map<_, _> =
        route.answers.iter().map(|&(status, form, what)| (status.to_string(), answer(form, what))).collect();
    responses.insert("4XX".into(), answer(BodyFormat::json::<ErrorBody>(), "A refusal, with each bad field for a 422"));
    responses.insert(
        "5XX".into(),
        answer(BodyFormat::json::<ErrorBody>(), "The database, the disk or a node is in trouble"),
    );

    let words = path.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !["", "v1"].contains(word));
    let roles: Vec<_> = audience.roles().iter().map(ToString::to_string).collect();
    let limit = if *audience == Audience::Submitters { ", but no token that is limited to recipes" } else { "" };
    let mut operation = json!({
        "operationId": words.fold(method.as_str().to_lowercase(), |id, word| id + "_" + word),
        "summary": route.answers.first().map(|&(.., what)| what),
        "description": format!("Roles: {}{limit}.", roles.join(", ")),
        "parameters": parameters(route, requests),
        "responses": responses,
    });
    if let Some(body) = route.body {
        operation["requestBody"] = json!({ "required": true, "content": body.content(requests) });
    }
    if *audience == Audience::Anyone {
        operation["security"] = json!([]);
        operation["description"] = json!("It needs no token.");
    }
    operation
}

fn parameters(route: &RouteDoc, requests: &mut SchemaGenerator) -> Vec<Value> {
    let in_path = route.path.split('/').filter_map(|part| part.strip_prefix('{')?.strip_suffix('}')).map(|name| {
        let is_job = name == "id" && route.audience != Audience::Agents;
        let schema = if is_job { json!({ "type": "integer", "minimum": 1 }) } else { json!({ "type": "string" }) };
        json!({ "name": name, "in": "path", "required": true, "schema": schema })
    });
    let query = route.query.map(|describe| describe(requests).to_value()).unwrap_or_default();
    let in_query = query["properties"].as_object().into_iter().flatten().map(|(name, schema)| {
        let mut schema = schema.clone();
        // A query has no null: what is absent is left out.
        if let Some(kinds) = schema.get_mut("type").filter(|kinds| kinds.is_array()) {
            *kinds = kinds[0].take();
        }
        if let Some(keywords) = schema.as_object_mut() {
            keywords.retain(|_, value| !value.is_null());
        }
        let is_required = query["required"].as_array().is_some_and(|required| required.contains(&json!(name)));
        json!({ "name": name, "in": "query", "required": is_required, "schema": schema })
    });
    let in_headers =
        route.headers.iter().map(|name| json!({ "name": name, "in": "header", "schema": { "type": "string" } }));
    in_path.chain(in_query).chain(in_headers).collect()
}
