//! Every route: who may use it, what handles it, and what the OpenAPI document says of it.

use std::sync::Arc;

use axum::handler::Handler;
use axum::http::Method;
use axum::routing::{MethodRouter, get, post};
use axum::{Extension, Json};
use schemars::JsonSchema;
use serde_json::{Value, json};
use trainyard_formats::log::Mark;
use trainyard_model::access::{Caller, Role};
use trainyard_model::api::{
    ArtifactsQuery, ChangeRequest, Changed, CompareRequest, Comparison, DaemonStatus, DryRun, EventsQuery, FileQuery,
    GpuStatus, Job, JobQuery, JobsQuery, Lines, LinesQuery, LogQuery, MarksQuery, MetricsQuery, NewSweep, NewToken,
    NodeStatus, NodeUpdate, OwnerUsage, Page, PointsQuery, RecipeInfo, Rerun, Submission, SubmitQuery, TokenInfo,
    TokenRequest, Why,
};
use trainyard_model::artifact::Artifact;
use trainyard_model::content::{DataSet, Digests, NewDataSet, Want};
use trainyard_model::manifest::{Manifest, Verification};
use trainyard_model::metrics::{Sample, Series};
use trainyard_model::prune::{PruneRequest, Pruned};

use super::access::Who;
use super::openapi::{self, Form, Manual};
use super::{
    Api, agents, compare, content, events, files, freeze, jobs, log, manifest, metrics, nodes, prune, recipes, status,
    submit, tokens,
};
use Audience::{Admins, Agents, Anyone, Callers, Owners, People, Submitters};

const BYTES: &str = "application/octet-stream";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Audience {
    /// Without a token.
    Anyone,
    Callers,
    People,
    /// Those who have jobs.
    Owners,
    /// The same, less the tokens that are limited to recipes.
    Submitters,
    Admins,
    Agents,
}

impl Audience {
    pub(super) fn roles(self) -> &'static [Role] {
        match self {
            Anyone | Callers => Role::ALL,
            People => &[Role::Admin, Role::User, Role::Viewer],
            Owners | Submitters => &[Role::Admin, Role::User],
            Admins => &[Role::Admin],
            Agents => &[Role::Node],
        }
    }
}

pub(super) struct Route {
    pub(super) method: Method,
    pub(super) path: &'static str,
    pub(super) audience: Audience,
    pub(super) handler: MethodRouter<Arc<Api>>,
    pub(super) manual: Manual,
}

impl Route {
    fn get<T: 'static>(path: &'static str, audience: Audience, handler: impl Handler<T, Arc<Api>>) -> Self {
        Self { method: Method::GET, path, audience, handler: get(handler), manual: Manual::default() }
    }

    fn post<T: 'static>(path: &'static str, audience: Audience, handler: impl Handler<T, Arc<Api>>) -> Self {
        Self { method: Method::POST, path, audience, handler: post(handler), manual: Manual::default() }
    }

    fn query<T: JsonSchema>(mut self) -> Self {
        self.manual.query = Some(T::json_schema);
        self
    }

    fn header(mut self, name: &'static str) -> Self {
        self.manual.headers.push(name);
        self
    }

    fn takes<T: JsonSchema>(self) -> Self {
        self.takes_as(Form::json::<T>())
    }

    fn takes_as(mut self, form: Form) -> Self {
        self.manual.body = Some(form);
        self
    }

    fn gives<T: JsonSchema>(self, what: &'static str) -> Self {
        self.answers(200, Form::json::<T>(), what)
    }

    /// The first answer also says what the route is for.
    fn answers(mut self, status: u16, form: Form, what: &'static str) -> Self {
        self.manual.answers.push((status, form, what));
        self
    }

    /// See [`at_length`](super::patience::at_length).
    fn gives_at_length<T: JsonSchema>(self, what: &'static str) -> Self {
        self.answers(200, Form::Json(openapi::or_error::<T>), what)
    }

    fn submits<T: JsonSchema>(self, what: &'static str) -> Self {
        let route = self.query::<SubmitQuery>().header("Idempotency-Key").takes::<Submission>();
        route.answers(201, Form::json::<T>(), what).gives::<DryRun>("With dry_run, what would be queued")
    }

    fn changes_jobs(self, what: &'static str) -> Self {
        self.takes::<ChangeRequest>().gives::<Page<Changed>>(what)
    }
}

pub(super) fn table() -> Vec<Route> {
    [of_the_queue(), of_a_job(), of_content(), of_the_lab()].into_iter().flatten().collect()
}

/// Every route that needs a token, like `GET /v1/jobs/{id}`.
pub fn routes() -> Vec<String> {
    table().iter().filter(|it| it.audience != Anyone).map(|it| format!("{} {}", it.method, it.path)).collect()
}

fn of_the_queue() -> Vec<Route> {
    vec![
        Route::post("/v1/jobs", Owners, submit::job).submits::<Job>("Queue a job"),
        Route::post("/v1/sweeps", Submitters, submit::sweep).submits::<NewSweep>("Queue a sweep or an array"),
        Route::get("/v1/jobs", People, jobs::list).query::<JobsQuery>().gives::<Page<Job>>("List jobs, by id"),
        Route::post("/v1/jobs/cancel", Owners, jobs::cancel_many).changes_jobs("Cancel all of some jobs, or none"),
        Route::post("/v1/jobs/hold", Submitters, jobs::hold).changes_jobs("Keep waiting jobs from starting"),
        Route::post("/v1/jobs/release", Submitters, jobs::release).changes_jobs("Let held jobs start"),
        Route::post("/v1/jobs/edit", Submitters, jobs::edit)
            .changes_jobs("Give waiting jobs new needs or a new priority"),
        Route::post("/v1/compare", People, compare::jobs)
            .takes::<CompareRequest>()
            .gives_at_length::<Comparison>("Set jobs' differing parameters beside their metrics"),
        Route::get("/v1/events", People, events::stream).query::<EventsQuery>().header("Last-Event-ID").answers(
            200,
            Form::Bytes("text/event-stream"),
            "Follow what happens: `job` has an Event, `progress` an Advance, and `reset` says that some were missed",
        ),
        Route::get("/v1/recipes", People, recipes::list).gives::<Page<RecipeInfo>>("List the recipes that you may run"),
        Route::get("/v1/recipes/{name}", People, recipes::show).gives::<RecipeInfo>("Describe a recipe"),
        Route::get("/v1/usage", People, jobs::usage).gives::<Page<OwnerUsage>>("List the GPU time of each owner"),
        Route::post("/v1/prune", Submitters, prune::prune)
            .takes::<PruneRequest>()
            .gives_at_length::<Pruned>("Remove finished jobs, or their logs and files"),
    ]
}

fn of_a_job() -> Vec<Route> {
    vec![
        Route::get("/v1/jobs/{id}", People, jobs::show)
            .query::<JobQuery>()
            .gives::<Job>("Show a job, or wait for its end"),
        Route::get("/v1/jobs/{id}/why", People, jobs::why).gives::<Why>("Say why it waits, node by node"),
        Route::post("/v1/jobs/{id}/cancel", Owners, jobs::cancel).gives::<Job>("Cancel it"),
        Route::get("/v1/jobs/{id}/log", People, log::text).query::<LogQuery>().answers(
            200,
            Form::Bytes("text/plain"),
            "Read its log",
        ),
        Route::get("/v1/jobs/{id}/log/lines", People, log::lines)
            .query::<LinesQuery>()
            .gives::<Lines>("Read or search its log as lines"),
        Route::get("/v1/jobs/{id}/gpu", People, metrics::of_gpus)
            .query::<MetricsQuery>()
            .gives::<Page<Series>>("List the utilization and memory of its cards over time"),
        Route::get("/v1/jobs/{id}/log/times", People, log::marks)
            .query::<MarksQuery>()
            .gives::<Page<Mark>>("List the first byte of each second of its log"),
        Route::get("/v1/jobs/{id}/metrics", People, metrics::summary)
            .query::<MetricsQuery>()
            .gives::<Page<Series>>("List its metrics, thinned"),
        Route::get("/v1/jobs/{id}/metrics/points", People, metrics::points)
            .query::<PointsQuery>()
            .gives::<Page<Sample>>("List all points of one metric"),
        Route::get("/v1/jobs/{id}/artifacts", Callers, files::list)
            .query::<ArtifactsQuery>()
            .gives::<Page<Artifact>>("List the files that it wrote"),
        Route::get("/v1/jobs/{id}/artifacts/rest", Callers, files::rest)
            .query::<trainyard_model::artifact::RestQuery>()
            .gives::<Page<Artifact>>("List the files that the first list leaves out"),
        (Route::get("/v1/jobs/{id}/artifacts/file", Callers, files::content).query::<FileQuery>())
            .header("Range")
            .header("If-Range")
            .answers(200, Form::Bytes("*/*"), "Download one of its files")
            .answers(206, Form::Bytes("*/*"), "The range that was asked for"),
        Route::get("/v1/jobs/{id}/manifest", People, manifest::show).gives::<Manifest>("Show what produced it"),
        Route::post("/v1/jobs/{id}/verify", People, manifest::verify)
            .gives_at_length::<Verification>("Check its inputs and outputs against its manifest"),
        (Route::post("/v1/jobs/{id}/rerun", Submitters, submit::rerun).header("Idempotency-Key").takes::<Rerun>())
            .answers(201, Form::json::<Job>(), "Queue it again, with the same code, data and image"),
    ]
}

fn of_content() -> Vec<Route> {
    vec![
        Route::post("/v1/content/missing", Submitters, content::missing)
            .takes::<Digests>()
            .gives::<Digests>("Say which of some objects your store lacks"),
        (Route::post("/v1/content", Submitters, content::receive).takes_as(Form::Bytes(BYTES))).answers(
            204,
            Form::Nothing,
            "Store a pack of objects",
        ),
        (Route::post("/v1/jobs/{id}/content", Callers, content::send).takes::<Want>()).answers(
            200,
            Form::Bytes(BYTES),
            "Get a pack of objects from a job's snapshot or data",
        ),
        Route::get("/v1/data", People, content::list).gives::<Page<DataSet>>("List data sets"),
        Route::post("/v1/data", Submitters, content::add)
            .takes::<NewDataSet>()
            .gives_at_length::<DataSet>("Name a stored tree as a data set"),
        Route::post("/v1/data/{name}/remove", Submitters, content::remove).gives::<Page<DataSet>>("Remove a data set"),
    ]
}

fn of_the_lab() -> Vec<Route> {
    vec![
        Route::get("/healthz", Anyone, async || Json(json!({ "status": "ok" }))).gives::<Value>("Say that it runs"),
        Route::get("/openapi.json", People, async || Json(openapi::document())).gives::<Value>("Describe the API"),
        Route::get("/metrics", People, metrics::for_prometheus).answers(
            200,
            Form::Bytes("text/plain"),
            "Give figures for Prometheus",
        ),
        Route::get("/v1/whoami", Callers, async |Extension(caller): Who| Json(caller))
            .gives::<Caller>("Say who you are"),
        Route::get("/v1/daemon", People, status).gives::<DaemonStatus>("Show the server's state"),
        Route::post("/v1/daemon/freeze", Admins, freeze::until_hung_up).answers(
            200,
            Form::Bytes("text/plain"),
            "On the local socket: keep the SQLite file whole and unchanged for as long as this answer is open",
        ),
        Route::get("/v1/gpus", People, nodes::gpus).gives::<Page<GpuStatus>>("List the cards"),
        Route::get("/v1/nodes", People, nodes::list).gives::<Page<NodeStatus>>("List the nodes"),
        Route::get("/v1/nodes/{name}", People, nodes::show).gives::<NodeStatus>("Show a node"),
        Route::post("/v1/nodes/{name}/drain", Admins, nodes::drain).gives::<NodeStatus>("Start nothing more on it"),
        Route::post("/v1/nodes/{name}/resume", Admins, nodes::resume).gives::<NodeStatus>("Let it take jobs again"),
        Route::post("/v1/nodes/{name}/stop", Admins, nodes::stop)
            .gives::<NodeStatus>("Drain it, and requeue what it runs"),
        Route::post("/v1/nodes/{name}/remove", Admins, nodes::remove)
            .gives::<NodeStatus>("Give it up, and its jobs as lost"),
        Route::post("/v1/nodes/{name}/set", Admins, nodes::set)
            .takes::<NodeUpdate>()
            .gives::<NodeStatus>("Change its settings"),
        Route::get("/v1/tokens", Admins, tokens::list)
            .gives::<Page<TokenInfo>>("List the tokens, without their secrets"),
        Route::post("/v1/tokens", Admins, tokens::create).takes::<TokenRequest>().answers(
            201,
            Form::json::<NewToken>(),
            "Make a token",
        ),
        Route::post("/v1/tokens/{name}/revoke", Admins, tokens::revoke).answers(204, Form::Nothing, "End a token"),
        Route::post("/v1/agent/sync", Agents, agents::sync)
            .takes::<Value>()
            .gives::<Value>("Report a node, and get its orders"),
        (Route::post("/v1/agent/attempts/{id}", Agents, agents::upload).takes_as(Form::Bytes(BYTES)))
            .gives::<Value>("Upload an attempt's log"),
        (Route::post("/v1/agent/errands/{id}", Agents, agents::deliver).takes_as(Form::Bytes(BYTES))).answers(
            204,
            Form::Nothing,
            "Deliver a file to a waiting client",
        ),
    ]
}
