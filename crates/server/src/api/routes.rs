//! Every route: who may use it, what handles it, and what the OpenAPI document says of it.

use std::sync::Arc;

use axum::handler::Handler;
use axum::http::Method;
use axum::routing::{MethodRouter, get, post};
use axum::{Extension, Json};
use schemars::JsonSchema;
use serde_json::{Value, json};
use trainyard_formats::log::Mark;
use trainyard_model::access::Caller;
use trainyard_model::api::{
    ArtifactsQuery, ChangeRequest, Changed, CompareRequest, DaemonStatus, DiffQuery, DryRun, EventsQuery, FileQuery,
    GpuStatus, Job, JobDiff, JobQuery, JobsQuery, Lines, LinesQuery, LogQuery, MarksQuery, MetricsQuery, NewSweep,
    NewToken, NodeStatus, NodeUpdate, OwnerUsage, Page, PointsQuery, RecipeInfo, Rerun, Resume, Submission,
    SubmitQuery, SweepQuery, SweepReport, TokenInfo, TokenRequest, Why,
};
use trainyard_model::artifact::Artifact;
use trainyard_model::content::{DataSet, Digests, MissingObjects, NewDataSet};
use trainyard_model::manifest::{Manifest, Verification};
use trainyard_model::metrics::{Sample, Series};
use trainyard_model::prune::{PruneRequest, Pruned};

use super::access::Audience::{self, Admins, Agents, Anyone, Callers, Owners, People, Submitters};
use super::input::Authenticated;
use super::openapi::{self, BodyFormat, RouteDoc};
use super::{agents, artifacts, compare, content, daemon, events, jobs, log, metrics, nodes, submit, tokens};
use crate::Services;

const BYTES: &str = "application/octet-stream";

pub(super) struct Route {
    pub(super) handler: MethodRouter<Arc<Services>>,
    pub(super) doc: RouteDoc,
}

impl Route {
    fn get<T: 'static>(path: &'static str, audience: Audience, handler: impl Handler<T, Arc<Services>>) -> Self {
        Self { handler: get(handler), doc: RouteDoc::new(Method::GET, path, audience) }
    }

    fn post<T: 'static>(path: &'static str, audience: Audience, handler: impl Handler<T, Arc<Services>>) -> Self {
        Self { handler: post(handler), doc: RouteDoc::new(Method::POST, path, audience) }
    }

    fn query<T: JsonSchema>(mut self) -> Self {
        self.doc.query = Some(T::json_schema);
        self
    }

    fn header(mut self, name: &'static str) -> Self {
        self.doc.headers.push(name);
        self
    }

    fn takes<T: JsonSchema>(self) -> Self {
        self.takes_as(BodyFormat::json::<T>())
    }

    fn takes_as(mut self, format: BodyFormat) -> Self {
        self.doc.body = Some(format);
        self
    }

    fn gives<T: JsonSchema>(self, what: &'static str) -> Self {
        self.answers(200, BodyFormat::json::<T>(), what)
    }

    /// The first answer also says what the route is for.
    fn answers(mut self, status: u16, format: BodyFormat, what: &'static str) -> Self {
        self.doc.answers.push((status, format, what));
        self
    }

    /// A slow answer has the status 200 even if it is an error: see [`keep_alive`](super::keep_alive).
    fn gives_slowly<T: JsonSchema>(self, what: &'static str) -> Self {
        self.answers(200, BodyFormat::Json(openapi::or_error::<T>), what)
    }

    fn submits<T: JsonSchema>(self, what: &'static str) -> Self {
        let route = self.query::<SubmitQuery>().header("Idempotency-Key").takes::<Submission>();
        route.answers(201, BodyFormat::json::<T>(), what).gives::<DryRun>("With dry_run, what would be queued")
    }

    fn changes_jobs(self, what: &'static str) -> Self {
        self.takes::<ChangeRequest>().gives::<Page<Changed>>(what)
    }
}

pub(super) fn table() -> Vec<Route> {
    [queue_routes(), job_routes(), content_routes(), server_routes()].into_iter().flatten().collect()
}

/// Returns every route that needs a token, like `GET /v1/jobs/{id}`.
pub fn routes() -> Vec<String> {
    let guarded = table().into_iter().map(|route| route.doc).filter(|doc| doc.audience != Anyone);
    guarded.map(|doc| format!("{} {}", doc.method, doc.path)).collect()
}

fn queue_routes() -> Vec<Route> {
    vec![
        Route::post("/v1/jobs", Owners, submit::job).submits::<Job>("Queue a job"),
        Route::post("/v1/sweeps", Submitters, submit::sweep).submits::<NewSweep>("Queue a sweep or an array"),
        Route::get("/v1/sweeps/{id}", People, jobs::sweep)
            .query::<SweepQuery>()
            .gives::<SweepReport>("Report on the sweep that this job is in: its leaders, its curves and its GPU time"),
        Route::get("/v1/jobs", People, jobs::list).query::<JobsQuery>().gives::<Page<Job>>("List jobs, by id"),
        Route::post("/v1/jobs/cancel", Owners, jobs::cancel_many).changes_jobs("Cancel all of some jobs, or none"),
        Route::post("/v1/jobs/hold", Submitters, jobs::hold).changes_jobs("Keep waiting jobs from starting"),
        Route::post("/v1/jobs/release", Submitters, jobs::release).changes_jobs("Let held jobs start"),
        Route::post("/v1/jobs/requeue", Submitters, jobs::requeue)
            .changes_jobs("Stop running jobs, and put them back in line"),
        Route::post("/v1/jobs/edit", Submitters, jobs::edit)
            .changes_jobs("Give waiting jobs new needs or a new priority, or running ones a new time limit"),
        Route::post("/v1/compare", People, compare::jobs).takes::<CompareRequest>().answers(
            200,
            BodyFormat::Json(compare::answer_schema),
            "Set jobs' differing parameters beside their metrics",
        ),
        Route::get("/v1/events", People, events::stream).query::<EventsQuery>().header("Last-Event-ID").answers(
            200,
            BodyFormat::Bytes("text/event-stream"),
            "Follow what happens: `job` has an Event, `progress` an Advance, and `reset` says that some were missed",
        ),
        Route::get("/v1/recipes", People, daemon::list_recipes)
            .gives::<Page<RecipeInfo>>("List the recipes that you may run"),
        Route::get("/v1/recipes/{name}", People, daemon::show_recipe).gives::<RecipeInfo>("Describe a recipe"),
        Route::get("/v1/usage", People, daemon::usage).gives::<Page<OwnerUsage>>("List the GPU time of each owner"),
        Route::post("/v1/prune", Submitters, daemon::prune)
            .takes::<PruneRequest>()
            .gives_slowly::<Pruned>("Remove finished jobs, or their logs and files"),
    ]
}

fn job_routes() -> Vec<Route> {
    vec![
        Route::get("/v1/jobs/{id}", People, jobs::show)
            .query::<JobQuery>()
            .gives::<Job>("Show a job, or wait for its end"),
        Route::get("/v1/jobs/{id}/why", People, jobs::why).gives::<Why>("Say why it waits, node by node"),
        Route::post("/v1/jobs/{id}/cancel", Owners, jobs::cancel).gives::<Job>("Cancel it"),
        Route::get("/v1/jobs/{id}/log", People, log::text).query::<LogQuery>().answers(
            200,
            BodyFormat::Bytes("text/plain"),
            "Read its log",
        ),
        Route::get("/v1/jobs/{id}/log/lines", People, log::lines)
            .query::<LinesQuery>()
            .gives::<Lines>("Read or search its log as lines"),
        Route::get("/v1/jobs/{id}/gpu", People, metrics::gpu_summaries)
            .query::<MetricsQuery>()
            .gives::<Page<Series>>("List the utilization and memory of its cards over time"),
        Route::get("/v1/jobs/{id}/log/times", People, log::marks)
            .query::<MarksQuery>()
            .gives::<Page<Mark>>("List the first byte of each second of its log"),
        Route::get("/v1/jobs/{id}/metrics", People, metrics::summaries)
            .query::<MetricsQuery>()
            .gives::<Page<Series>>("List its metrics, thinned"),
        Route::get("/v1/jobs/{id}/metrics/points", People, metrics::points)
            .query::<PointsQuery>()
            .gives::<Page<Sample>>("List all points of one metric"),
        Route::get("/v1/jobs/{id}/artifacts", Callers, artifacts::list)
            .query::<ArtifactsQuery>()
            .gives::<Page<Artifact>>("List the files that it wrote"),
        Route::get("/v1/jobs/{id}/artifacts/rest", Callers, artifacts::list_rest)
            .query::<trainyard_model::artifact::RestQuery>()
            .gives::<Page<Artifact>>("List the files that the first list leaves out"),
        (Route::get("/v1/jobs/{id}/artifacts/file", Callers, artifacts::download).query::<FileQuery>())
            .header("Range")
            .header("If-Range")
            .answers(200, BodyFormat::Bytes("*/*"), "Download one of its files")
            .answers(206, BodyFormat::Bytes("*/*"), "The range that was asked for"),
        Route::get("/v1/jobs/{id}/manifest", People, jobs::manifest).gives::<Manifest>("Show what produced it"),
        Route::get("/v1/jobs/{id}/diff", People, jobs::diff)
            .query::<DiffQuery>()
            .gives::<JobDiff>("Show what differs in another job"),
        Route::post("/v1/jobs/{id}/verify", People, jobs::verify)
            .gives_slowly::<Verification>("Check its inputs and outputs against its manifest"),
        (Route::post("/v1/jobs/{id}/rerun", Submitters, submit::rerun).header("Idempotency-Key").takes::<Rerun>())
            .answers(201, BodyFormat::json::<Job>(), "Queue it again, with the same code, data and image"),
        (Route::post("/v1/jobs/{id}/resume", Submitters, submit::resume).header("Idempotency-Key").takes::<Resume>())
            .answers(201, BodyFormat::json::<Job>(), "Queue a job that goes on from its checkpoint"),
    ]
}

fn content_routes() -> Vec<Route> {
    vec![
        Route::post("/v1/content/missing", Submitters, content::missing)
            .takes::<Digests>()
            .gives::<Digests>("Say which of some objects your store lacks"),
        (Route::post("/v1/content", Submitters, content::receive).takes_as(BodyFormat::Bytes(BYTES))).answers(
            204,
            BodyFormat::Nothing,
            "Store a pack of objects",
        ),
        (Route::post("/v1/jobs/{id}/content", Callers, content::send).takes::<MissingObjects>()).answers(
            200,
            BodyFormat::Bytes(BYTES),
            "Get a pack of objects from a job's snapshot or data",
        ),
        Route::get("/v1/data", People, content::list_data_sets).gives::<Page<DataSet>>("List data sets"),
        Route::post("/v1/data", Submitters, content::add_data_set)
            .takes::<NewDataSet>()
            .gives_slowly::<DataSet>("Name a stored tree as a data set"),
        Route::post("/v1/data/{name}/remove", Submitters, content::remove_data_set)
            .gives::<Page<DataSet>>("Remove a data set"),
    ]
}

fn server_routes() -> Vec<Route> {
    vec![
        Route::get("/healthz", Anyone, async || Json(json!({ "status": "ok" }))).gives::<Value>("Say that it runs"),
        Route::get("/openapi.json", People, async || {
            Json(openapi::document(table().into_iter().map(|route| route.doc)))
        })
        .gives::<Value>("Describe the API"),
        Route::get("/metrics", People, metrics::for_prometheus).answers(
            200,
            BodyFormat::Bytes("text/plain"),
            "Give figures for Prometheus",
        ),
        Route::get("/v1/whoami", Callers, async |Extension(caller): Authenticated| Json(caller))
            .gives::<Caller>("Say who you are"),
        Route::get("/v1/daemon", People, daemon::status).gives::<DaemonStatus>("Show the server's state"),
        Route::post("/v1/daemon/freeze", Admins, daemon::freeze).answers(
            200,
            BodyFormat::Bytes("text/plain"),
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
            BodyFormat::json::<NewToken>(),
            "Make a token",
        ),
        Route::post("/v1/tokens/{name}/revoke", Admins, tokens::revoke).answers(
            204,
            BodyFormat::Nothing,
            "End a token",
        ),
        Route::post("/v1/agent/sync", Agents, agents::sync)
            .takes::<Value>()
            .gives::<Value>("Report a node, and get its orders"),
        (Route::post("/v1/agent/attempts/{id}", Agents, agents::upload).takes_as(BodyFormat::Bytes(BYTES)))
            .gives::<Value>("Upload an attempt's log"),
        (Route::post("/v1/agent/errands/{id}", Agents, agents::deliver_task_result).takes_as(BodyFormat::Bytes(BYTES)))
            .answers(204, BodyFormat::Nothing, "Deliver a file to a waiting client"),
    ]
}
