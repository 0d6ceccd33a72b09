//! MLflow's REST API, and its limits.

use std::collections::BTreeMap;

use reqwest::header::CONTENT_TYPE;
use reqwest::{Client, RequestBuilder, StatusCode, Url};
use serde_json::{Value, json};
use trainyard_model::Timestamp;
use trainyard_model::api::MlflowRun;
use trainyard_model::metrics::Sample;

use crate::outbound::{self, SendError};

pub(super) const MAX_METRICS_PER_REQUEST: usize = 1000;
/// The most parameters or tags in one request. With the longest values this is still within a request's 1,000,000
/// bytes.
const MAX_PAIRS: usize = 25;
const MAX_KEY_CHARS: usize = 250;
const MAX_VALUE_BYTES: usize = 5000;
/// The file store keeps each key as a file, so `loss` clashes with `loss/a`. It reports that as a fault of its own,
/// though it never passes.
const NAME_CLASHES: [&str; 3] = ["[Errno 17]", "[Errno 20]", "[Errno 21]"];
/// A run is found again by this tag, if the server was stopped before it had noted the id of the run.
const RUN_MARK_TAG: &str = "trainyard.first_attempt";

#[derive(Clone, Debug, Default)]
pub(super) enum Login {
    #[default]
    None,
    Token(String),
    Password(String, Option<String>),
}

pub(super) struct Mlflow<'a> {
    pub(super) client: &'a Client,
    /// The address has no login in it.
    pub(super) url: &'a str,
    pub(super) login: Login,
}

impl Login {
    /// Finds the login as MLflow's own client does.
    pub(super) fn from_variables(variable: impl Fn(&str) -> Option<String>) -> Self {
        let find = |name: &str| variable(&format!("MLFLOW_TRACKING_{name}")).filter(|value| !value.is_empty());
        let password = find("USERNAME").map(|user| Self::Password(user, find("PASSWORD")));
        password.or_else(|| find("TOKEN").map(Self::Token)).unwrap_or_default()
    }

    pub(super) fn from_url(url: &Url) -> Option<Self> {
        let decode = |text: &str| percent_encoding::percent_decode_str(text).decode_utf8_lossy().into_owned();
        (!url.username().is_empty()).then(|| Self::Password(decode(url.username()), url.password().map(decode)))
    }
}

impl Mlflow<'_> {
    pub(super) async fn is_up(&self) -> bool {
        outbound::send(self.client.get(format!("{}/health", self.url))).await.is_ok()
    }

    /// Finds or creates the run with `mark`, which is unique to the job.
    pub(super) async fn open_run(
        &self,
        experiment_id: String,
        name: &str,
        mark: &str,
        at: Timestamp,
    ) -> Result<MlflowRun, SendError> {
        let filter = format!("tags.`{RUN_MARK_TAG}` = '{mark}'");
        let search = json!({ "experiment_ids": [experiment_id], "filter": filter, "max_results": 1 });
        let mut run = self.post("runs/search", &search).await?["runs"][0].clone();
        if run.is_null() {
            let tags = [json!({ "key": RUN_MARK_TAG, "value": mark })];
            let new = json!({ "experiment_id": experiment_id, "run_name": name, "start_time": at.0, "tags": tags });
            run = self.post("runs/create", &new).await?["run"].clone();
        }
        Ok(MlflowRun { url: self.url.to_owned(), experiment_id, run_id: read_id(&run["info"]["run_id"])? })
    }

    /// `kind` is `params` or `tags`.
    pub(super) async fn log_pairs(
        &self,
        run: &MlflowRun,
        kind: &str,
        pairs: impl IntoIterator<Item = (String, String)>,
    ) -> Result<(), SendError> {
        let pairs: BTreeMap<_, _> = pairs.into_iter().map(|(name, value)| (valid_key(&name), value)).collect();
        let pair = |(key, value): (&String, &String)| {
            let value = &value[..value.floor_char_boundary(MAX_VALUE_BYTES)];
            json!({ "key": key, "value": value })
        };
        let pairs: Vec<_> = pairs.iter().map(pair).collect();
        self.log(run, kind, pairs.chunks(MAX_PAIRS).collect()).await
    }

    /// Sends at most [`MAX_METRICS_PER_REQUEST`] points, each of which has a step.
    pub(super) async fn log_metrics(&self, run: &MlflowRun, points: &[(String, Sample)]) -> Result<(), SendError> {
        let metric = |(name, Sample { step, time, value, .. }): &(String, Sample)| {
            let value = match value.0 {
                finite if finite.is_finite() => json!(finite),
                other => json!(other.to_string().replace("inf", "Infinity")),
            };
            let step = step.unwrap_or(0).min(i64::MAX.cast_unsigned());
            json!({ "key": valid_key(name), "value": value, "timestamp": time.0.max(0), "step": step })
        };
        let metrics: Vec<_> = points.iter().map(metric).collect();
        self.log(run, "metrics", vec![metrics.as_slice()]).await
    }

    /// MLflow refuses a whole batch for one entry, so one that it refuses is halved until each key at fault is alone.
    /// A refusal is returned only when all else has been sent.
    async fn log(&self, run: &MlflowRun, kind: &str, mut batches: Vec<&[Value]>) -> Result<(), SendError> {
        let is_invalid =
            |outcome: &Result<(), _>| matches!(outcome, Err(SendError::Refused(StatusCode::BAD_REQUEST, _)));
        let mut result = Ok(());
        while let Some(batch) = batches.pop() {
            let mut outcome = self.log_batch(run, kind, batch).await;
            if is_invalid(&outcome) {
                if let Some(halves) = halve(batch) {
                    batches.extend(halves);
                    continue;
                }
                // Older versions take no colon.
                if let Some(name) = batch[0]["key"].as_str().filter(|name| name.contains(':')) {
                    let mut renamed = batch.to_vec();
                    for entry in &mut renamed {
                        entry["key"] = name.replace(':', "_").into();
                    }
                    outcome = self.log_batch(run, kind, &renamed).await;
                }
            }
            if is_invalid(&outcome) {
                result = outcome;
            } else {
                outcome?;
            }
        }
        result
    }

    async fn log_batch(&self, run: &MlflowRun, kind: &str, entries: &[Value]) -> Result<(), SendError> {
        self.post("runs/log-batch", &json!({ "run_id": run.run_id, kind: entries })).await.map(drop)
    }

    pub(super) async fn end_run(&self, run: &MlflowRun, status: &str, at: Timestamp) -> Result<(), SendError> {
        self.post("runs/update", &json!({ "run_id": run.run_id, "status": status, "end_time": at.0 })).await.map(drop)
    }

    /// Returns the experiment's id, and creates the experiment if need be.
    pub(super) async fn experiment(&self, name: &str) -> Result<String, SendError> {
        let query = serde_urlencoded::to_string([("experiment_name", name)]).unwrap_or_default();
        match self.send(self.client.get(self.route(&format!("experiments/get-by-name?{query}")))).await {
            Err(SendError::Refused(StatusCode::NOT_FOUND, _)) => {
                read_id(&self.post("experiments/create", &json!({ "name": name })).await?["experiment_id"])
            }
            found => read_id(&found?["experiment"]["experiment_id"]),
        }
    }

    async fn post(&self, route: &str, body: &Value) -> Result<Value, SendError> {
        self.send(self.client.post(self.route(route)).header(CONTENT_TYPE, "application/json").body(body.to_string()))
            .await
    }

    async fn send(&self, request: RequestBuilder) -> Result<Value, SendError> {
        let request = match &self.login {
            Login::None => request,
            Login::Token(token) => request.bearer_auth(token),
            Login::Password(user, password) => request.basic_auth(user, password.as_ref()),
        };
        let mut answer = outbound::exchange(request).await?;
        let has = |words: &&str| String::from_utf8_lossy(&answer.body).contains(*words);
        if answer.status == StatusCode::INTERNAL_SERVER_ERROR && NAME_CLASHES.iter().any(has) {
            answer.status = StatusCode::BAD_REQUEST;
        }
        serde_json::from_slice(&answer.into_body()?).map_err(|_| not_mlflow())
    }

    fn route(&self, route: &str) -> String {
        format!("{}/api/2.0/mlflow/{route}", self.url)
    }
}

/// Describes an error, with MLflow's own words for a refusal. No other server's answer is repeated, since any user can
/// name the address.
pub(super) fn explain(error: &SendError) -> String {
    let SendError::Refused(_, body) = error else { return error.to_string() };
    let answer = serde_json::from_slice::<Value>(body).unwrap_or_default();
    let words = answer["error_code"].as_str().and(answer["message"].as_str()).and_then(|text| text.lines().next());
    format!("{error}{}", words.map(|words| format!(": {words:.200}")).unwrap_or_default())
}

/// Splits a batch between two keys, if it has more than one. The entries of a key are together.
fn halve(batch: &[Value]) -> Option<[&[Value]; 2]> {
    let borders: Vec<_> = (1..batch.len()).filter(|&at| batch[at - 1]["key"] != batch[at]["key"]).collect();
    Some(batch.split_at(*borders.get(borders.len() / 2)?).into())
}

fn read_id(value: &Value) -> Result<String, SendError> {
    value.as_str().map(str::to_owned).ok_or_else(not_mlflow)
}

fn not_mlflow() -> SendError {
    SendError::Unavailable("it does not answer as MLflow does".to_owned())
}

/// MLflow takes few characters in a key, and none that would not be a plain path.
fn valid_key(name: &str) -> String {
    // In other scripts Rust counts signs as letters that Python does not.
    let is_allowed = |c: char| {
        let is_known =
            matches!(c, '\0'..='\u{2ff}' | '\u{386}'..='\u{52f}' | '\u{3040}'..='\u{9fff}' | '\u{ac00}'..='\u{d7a3}');
        (is_known && c.is_alphanumeric()) || "_-./ :".contains(c)
    };
    let name: String = name.chars().map(|c| if is_allowed(c) { c } else { '_' }).take(MAX_KEY_CHARS).collect();
    let is_path = !name.starts_with("..") && name.split('/').all(|part| !["", ".", ".."].contains(&part));
    if is_path { name } else { name.replace(['/', '.'], "_") }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_key_is_made_valid_and_otherwise_left_alone() {
        let keys = ["val/acc@1", "/loss", "a/../b", "..x", "Δ 損失: 1.5", "हि"].map(super::valid_key);
        assert_eq!(keys, ["val/acc_1", "_loss", "a____b", "__x", "Δ 損失: 1.5", "__"]);
    }
}
