//! The routes of nodes and their cards.

use axum::extract::State;
use axum::{Extension, Json};
use serde_json::{Map, Value};
use trainyard_model::NodeName;
use trainyard_model::api::{GpuStatus, NodeChange, NodeStatus, NodeUpdate, Page};
use trainyard_model::node::Overrides;
use trainyard_model::spec::{FieldErrors, check_labels, unknown_key};

use super::input::{Authenticated, Body, Id, WithServices};
use crate::Error;
use crate::engine::{Engine, views};

type NodeAnswer = Result<Json<NodeStatus>, Error>;

pub(super) async fn gpus(State(services): WithServices) -> Result<Json<Page<GpuStatus>>, Error> {
    Ok(Json(Page::whole(services.server.read(views::gpus).await?)))
}

pub(super) async fn list(State(services): WithServices) -> Result<Json<Page<NodeStatus>>, Error> {
    services.server.read(|view| Ok(Page::whole(views::node_statuses(view)))).await.map(Json)
}

pub(super) async fn show(State(services): WithServices, Id(name): Id<NodeName>) -> NodeAnswer {
    services.server.read(move |view| views::node_status(view, &name)).await.map(Json)
}

pub(super) async fn drain(services: WithServices, caller: Authenticated, name: Id<NodeName>) -> NodeAnswer {
    change(services, caller, name, NodeChange::Drain).await
}

pub(super) async fn resume(services: WithServices, caller: Authenticated, name: Id<NodeName>) -> NodeAnswer {
    change(services, caller, name, NodeChange::Resume).await
}

pub(super) async fn stop(services: WithServices, caller: Authenticated, name: Id<NodeName>) -> NodeAnswer {
    change(services, caller, name, NodeChange::Stop).await
}

pub(super) async fn remove(services: WithServices, caller: Authenticated, name: Id<NodeName>) -> NodeAnswer {
    change(services, caller, name, NodeChange::Remove).await
}

pub(super) async fn set(services: WithServices, caller: Authenticated, name: Id<NodeName>, body: Body) -> NodeAnswer {
    change(services, caller, name, NodeChange::Set(read_update(body.parse()?)?)).await
}

async fn change(
    State(services): WithServices,
    Extension(caller): Authenticated,
    Id(name): Id<NodeName>,
    change: NodeChange,
) -> NodeAnswer {
    let command = move |engine: &mut Engine, now| {
        engine.change_node(&name, change, &caller, now)?;
        Ok(name)
    };
    services.server.write_then_read(command, |view, name| views::node_status(view, &name)).await.map(Json)
}

/// Reads the keys one at a time, so that every bad one is named.
fn read_update(mut keys: Map<String, Value>) -> Result<NodeUpdate, FieldErrors> {
    let reset = match keys.remove("reset") {
        None => false,
        Some(Value::Bool(reset)) => reset,
        Some(_) => return Err(FieldErrors::single("reset", "expected true or false")),
    };
    let mut errors = FieldErrors::default();
    let mut overrides = Overrides::default();
    for (key, value) in keys {
        match read_override(&key, value) {
            Ok(one) => overrides = overrides.over(one),
            Err(problem) => errors.add(&key, problem),
        }
    }
    errors.or(NodeUpdate { overrides, reset })
}

fn read_override(key: &str, value: Value) -> Result<Overrides, String> {
    if !Overrides::KEYS.contains(&key) {
        return Err(unknown_key(key, &Overrides::KEYS));
    }
    let one: Overrides = serde_json::from_value(Value::from_iter([(key, value)])).map_err(|error| error.to_string())?;
    check_labels(one.labels.iter().flatten())?;
    Ok(one)
}
