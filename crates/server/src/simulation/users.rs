//! What users and admins ask of the server.

use serde_json::{Value, json};
use trainyard_model::access::{Caller, Role};
use trainyard_model::api::{JobChange, NodeChange};
use trainyard_model::spec::{Draft, Edit, FieldErrors, Provenance};
use trainyard_model::{JobId, Selector};

use super::node;
use super::server::Pending;
use super::timeline::one_in;
use crate::Server;
use crate::engine::SubmitCommand;
use crate::store::Idempotency;

/// This user's jobs run until they are stopped.
pub(super) const ENDLESS_USER: &str = "eve";

/// The `wait_for` line of the jobs that wait until they are cancelled.
pub(super) const NEVER_READY: &str = "false";

/// Each request is sent again until it has an answer.
#[derive(Clone, Debug)]
pub(super) enum UserRequest {
    Submit(&'static str, Value),
    Change(Selector, JobChange),
    Node(usize, NodeChange),
}

/// The answer to a submit is the first of its jobs.
pub(super) type SubmitAnswer = Option<JobId>;

impl UserRequest {
    /// `jobs` and `nodes` say how many there are so far.
    pub(super) fn random(jobs: u32, nodes: usize) -> Self {
        let job = || Selector::Id(JobId(fastrand::u32(jobs.saturating_sub(5).max(1)..=jobs.max(1))));
        let edit = |key: &str, value: Value| JobChange::Edit(Edit([(key.to_owned(), value)].into_iter().collect()));
        match fastrand::u8(..32) {
            0..4 => Self::Change(job(), JobChange::Cancel),
            4..6 => Self::Change(job(), JobChange::Hold),
            6..8 => Self::Change(job(), JobChange::Release),
            8 => Self::Change(job(), edit("priority", json!(fastrand::i32(-1..3)))),
            9 => Self::Change(job(), edit("gpus", json!(fastrand::u8(1..3)))),
            10..12 => Self::Node(fastrand::usize(..nodes), NodeChange::Drain),
            12 => Self::Node(fastrand::usize(..nodes), NodeChange::Stop),
            13 if one_in(2) => Self::Node(fastrand::usize(..nodes), NodeChange::Remove),
            13..19 => Self::Node(fastrand::usize(..nodes), NodeChange::Resume),
            19 => Self::Submit(ENDLESS_USER, random_keys(None)),
            _ => Self::Submit(if one_in(2) { "ada" } else { "bob" }, random_keys((jobs > 0).then(job))),
        }
    }

    pub(super) fn send(self, number: usize, server: Server) -> Pending<SubmitAnswer> {
        let caller = |user: &str, role| Caller { user: user.to_owned(), role, token: None, recipes: Vec::new() };
        let admin = caller("root", Role::Admin);
        let change = move |engine: &mut crate::engine::Engine, now| match self {
            Self::Submit(user, keys) => {
                let by = caller(user, Role::User);
                let mut errors = FieldErrors::default();
                let draft = Draft::read(keys.as_object().unwrap().clone(), &mut errors);
                let once = Some(Idempotency::new(user, &number.to_le_bytes(), b""));
                let provenance = Provenance::default();
                engine.submit(SubmitCommand { by, draft, origin: None, provenance, once, errors }, now).map(Some)
            }
            Self::Change(jobs, change) => engine.change_jobs(&[jobs], &change, &admin, now).map(|_| None),
            Self::Node(number, change) => engine.change_node(&node::name(number), change, &admin, now).map(|()| None),
        };
        Box::pin(async move { server.write(change).await })
    }
}

fn random_keys(earlier: Option<Selector>) -> Value {
    let mut keys = json!({ "shell": "true", "gpus": fastrand::u8(..3), "retries": fastrand::u8(..2) });
    if one_in(4) {
        keys["gpus"] = json!(1);
        keys["vram"] = json!(format!("{}G", fastrand::u8(6..16)));
    }
    if one_in(4) {
        keys["time_limit"] = json!("1m");
        keys["requeue"] = json!(1);
    }
    if one_in(5) {
        keys["array"] = json!("1-3");
        keys["max_running"] = json!(fastrand::u8(1..4));
    } else if one_in(6) {
        keys["array"] = json!("1-6");
    }
    if one_in(2) {
        keys["wait_for"] = json!(if one_in(5) { NEVER_READY } else { "true" });
    }
    if let Some(earlier) = earlier.filter(|_| one_in(6)) {
        keys["after"] = json!([earlier]);
    }
    keys
}
