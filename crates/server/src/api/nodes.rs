use std::time::SystemTime;

use axum::extract::State;
use axum::{Extension, Json};
use serde_json::{Map, Value};
use trainyard_model::NodeName;
use trainyard_model::api::{GpuStatus, NodeChange, NodeStatus, NodeUpdate, Page};
use trainyard_model::node::Overrides;
use trainyard_model::spec::{FieldErrors, check_labels, unknown_key};

use super::Shared;
use super::access::Who;
use super::input::{Body, Id};
use crate::Error;
use crate::engine::Engine;

type Answer = Result<Json<NodeStatus>, Error>;

pub(super) async fn gpus(State(api): Shared) -> Result<Json<Page<GpuStatus>>, Error> {
    api.server.read(Engine::gpus).await.map(Page::whole).map(Json)
}

pub(super) async fn list(State(api): Shared) -> Result<Json<Page<NodeStatus>>, Error> {
    api.server.read(|engine| Ok(engine.node_statuses(SystemTime::now().into()))).await.map(Page::whole).map(Json)
}

pub(super) async fn show(State(api): Shared, Id(name): Id<NodeName>) -> Answer {
    api.server.read(move |engine| engine.node_status(&name, SystemTime::now().into())).await.map(Json)
}

pub(super) async fn drain(api: Shared, by: Who, name: Id<NodeName>) -> Answer {
    change(api, by, name, NodeChange::Drain).await
}

pub(super) async fn resume(api: Shared, by: Who, name: Id<NodeName>) -> Answer {
    change(api, by, name, NodeChange::Resume).await
}

pub(super) async fn stop(api: Shared, by: Who, name: Id<NodeName>) -> Answer {
    change(api, by, name, NodeChange::Stop).await
}

pub(super) async fn remove(api: Shared, by: Who, name: Id<NodeName>) -> Answer {
    change(api, by, name, NodeChange::Remove).await
}

pub(super) async fn set(api: Shared, by: Who, name: Id<NodeName>, body: Body) -> Answer {
    let mut keys: Map<String, Value> = body.parse()?;
    let reset = keys.remove("reset").map_or(Some(false), |reset| reset.as_bool());
    let reset = reset.ok_or_else(|| FieldErrors::single("reset", "expected true or false"))?;
    let mut errors = FieldErrors::default();
    for key in keys.keys().filter(|key| !Overrides::KEYS.contains(&key.as_str())) {
        errors.add(key, unknown_key(key, &Overrides::KEYS));
    }
    let read = |(key, value): (String, Value)| {
        let one =
            serde_json::from_value::<Overrides>(Value::from_iter([(key.clone(), value)])).map_err(|it| it.to_string());
        let one = one.and_then(|one| check_labels(one.labels.iter().flatten()).map(|()| one));
        one.map_err(|problem| errors.add(&key, problem)).unwrap_or_default()
    };
    let overrides = keys.into_iter().map(read).fold(Overrides::default(), Overrides::over);
    change(api, by, name, NodeChange::Set(errors.or(NodeUpdate { overrides, reset })?)).await
}

async fn change(State(api): Shared, Extension(by): Who, Id(name): Id<NodeName>, change: NodeChange) -> Answer {
    let make = move |engine: &mut Engine, now| engine.change_node(&name, change, &by, now).map(|()| (name, now));
    api.server.write(make, |engine, (name, now)| engine.node_status(&name, now)).await.map(Json)
}
